"""End-to-end tests that run the installed `tactful` command as real processes."""
