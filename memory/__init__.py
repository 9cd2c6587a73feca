"""Long-term memory: what is stored about each owner, and the audiences to which it may be recalled."""
