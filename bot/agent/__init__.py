"""The reply pipeline and its stages. Start at `pipeline.py`."""
