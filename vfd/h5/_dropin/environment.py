"""The variables that HDF5 reads only as it starts.

A program sets them and then imports h5py. But under `vfd run` HDF5 has started by then.
"""

from __future__ import annotations

import os

from h5py import h5pl

from .._core.options import locking_variable

_locking_at_the_start = locking_variable()
_plugins = os.environ.get("HDF5_PLUGIN_PATH", "")


def late_keywords() -> dict[str, bool]:
    """For a file that stock h5py opens."""
    locking = locking_variable()
    return {} if locking in (None, _locking_at_the_start) else {"locking": bool(locking)}


def catch_up() -> None:
    global _plugins
    if (plugins := os.environ.get("HDF5_PLUGIN_PATH", "")) != _plugins:
        _plugins = plugins
        for folder in reversed([*filter(None, plugins.split(os.pathsep))]):
            h5pl.prepend(os.fsencode(folder))
