"""Measurements of tactful against its targets. `python -m benchmarks` lists them."""
