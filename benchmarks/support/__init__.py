"""Meters, generated data and report formatting that several benchmarks share."""
