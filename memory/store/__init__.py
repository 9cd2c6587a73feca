"""Redis storage of each owner's records, and the indexes of owners, rooms and messages."""
