"""Tests that memory stays within its audience and that erased data never returns."""
