"""The cost of model calls, the daily caps on it, and the message rate limit."""
