"""Learns facts from the messages of an owner: a small model proposes them, and code validates them."""
