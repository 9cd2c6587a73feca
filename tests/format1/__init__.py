"""Tests that the current code works with data stored in format 1."""
