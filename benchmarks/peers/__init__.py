"""Other memory systems to compare with tactful, each installed in a separate virtual environment."""
