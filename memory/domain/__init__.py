"""The value types and rules of memory. Nothing here performs I/O."""
