"""The interface through which memory calls a language model, and the handling of invalid output."""
