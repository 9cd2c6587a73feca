"""The nightly job for one owner: expiry, learning, episodes, summaries and reconciliation."""
