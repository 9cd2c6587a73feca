"""The interface between the core and a platform. To write an adapter, start with `protocols.py`."""
