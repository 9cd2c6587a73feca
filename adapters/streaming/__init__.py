"""Streams Markdown into platform messages that have a size limit."""
