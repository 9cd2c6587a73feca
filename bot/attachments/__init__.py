"""Downloads attached files and converts them to content blocks for Claude."""
