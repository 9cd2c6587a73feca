"""Shared support for platform API calls: caching, rate limiting, background tasks and the write guard."""
