"""Loading numcodecs, which the `codecs` extra brings."""

import re
from importlib import import_module
from typing import Any

FLOOR = (0, 16, 1)


def numcodecs(module: str) -> Any:
    """Another package may have installed one that is too old, and then HDF5 does the work."""
    version = import_module("numcodecs").__version__
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < FLOOR:
        raise ImportError(f"numcodecs {version} is too old: `pip install 'pyvfd[codecs]'`")
    return import_module(f"numcodecs.{module}")
