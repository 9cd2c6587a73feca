"""The adapter contract, and its implementations for Slack, Discord and the terminal."""
