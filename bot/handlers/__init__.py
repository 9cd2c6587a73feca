"""Handlers that turn platform events into jobs, and that run each kind of job."""
