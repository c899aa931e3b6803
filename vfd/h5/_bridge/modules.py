"""h5py's private modules, as h5py itself has loaded them.

Debian's `h5py` only passes on the names of another package. To import `h5py._hl` there would load a
second copy, whose classes are not those of any object.
"""

import sys
from typing import Any

import h5py

HIGH_LEVEL: str = h5py.Group.__module__.removesuffix(".group")
phil: Any = sys.modules[f"{HIGH_LEVEL}.base"].phil
