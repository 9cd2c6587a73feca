"""Decides when the nightly job runs, and runs it for every owner who is due."""
