"""The assistant: its reply pipeline, commands, tools and job queue, and the command line that starts it."""
