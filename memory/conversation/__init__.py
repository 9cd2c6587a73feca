"""The recent messages of a thread or DM, and the rolling summary of its earlier messages."""
