"""Logs and metrics, neither of which contains message text."""
