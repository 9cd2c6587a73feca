"""Reads the prompts and Lua scripts that are stored beside the modules that use them."""

from functools import cache
from pathlib import Path


@cache
def read_resource(module_file: str, name: str) -> str:
    """Return the text of the file `name` in the directory of `module_file`, which is the caller's `__file__`."""
    return Path(module_file).with_name(name).read_text(encoding="utf-8")
