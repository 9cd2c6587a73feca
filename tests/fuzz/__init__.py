"""Fuzz targets for the code that parses untrusted input."""
