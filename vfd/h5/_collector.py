"""Keeps the garbage collector from freeing an h5py id while HDF5 is at work.

Freeing one calls HDF5. Inside a callback that re-enters the library, which crashes. On a driver's
thread it waits for h5py's lock, whose holder is waiting for that thread.
"""

import gc
import weakref
from functools import cache
from typing import Any

import h5py
from h5py._objects import phil

_probe = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
_kept: list[Any] = []
_holding = False


@cache
def _every_id() -> dict[int, Any]:
    """h5py's private table of weak references to its ids, found through one of them."""
    referrers = gc.get_referrers(*weakref.getweakrefs(_probe))
    return next(found for found in referrers if isinstance(found, dict) and id(_probe) in found)


def _around_collection(phase: str, info: object) -> None:
    global _holding
    if phase == "stop":
        if _holding:
            _holding = False
            phil.release()
    elif not phil._is_owned() and phil.acquire(blocking=False):
        _holding = True  # Nobody is in HDF5, and nobody enters until the collection is over.
        _kept.clear()
    else:
        _kept[:] = [reference() for reference in list(_every_id().values())]


def let_go() -> None:
    """Call it outside HDF5."""
    _kept.clear()


def watch(on: bool) -> None:
    """The hook is in place only while one of our files is open."""
    if on and _around_collection not in gc.callbacks:
        gc.callbacks.append(_around_collection)
    elif not on and not _holding and _around_collection in gc.callbacks:
        gc.callbacks.remove(_around_collection)
