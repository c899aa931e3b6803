"""Keeps the garbage collector from freeing an h5py id while HDF5 is at work.

Freeing one calls HDF5. Inside a callback that re-enters the library, which crashes. On a driver's
thread it waits for h5py's lock, whose holder is waiting for that thread.
"""

import gc
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import compress
from typing import Any

import h5py

from .modules import phil

_probe = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
_kept: list[Any] = []
_watchers = 0
_calling_hdf5 = weakref.WeakSet[object]()


@cache
def _every_id() -> dict[int, Any]:
    """h5py's private table of weak references to its ids, found through one of them."""
    referrers = gc.get_referrers(*weakref.getweakrefs(_probe))
    return next(found for found in referrers if isinstance(found, dict) and id(_probe) in found)


def live_ids(kind: Any) -> list[Any]:
    found = (reference() for reference in list(_every_id().values()))
    return [each for each in found if isinstance(each, kind) and each.valid]


class _Phases:
    """The collector calls `getattr(phases, phase, info)`.

    No Python runs for "stop": a Ctrl-C that came during the collection would be swallowed there.
    """

    # `tuple` stands for a function that does nothing, and is not written in Python.
    after: Callable[[], object] = tuple
    stop = property(operator.methodcaller("after"))

    @property
    def start(self) -> None:
        self.after = tuple
        if not _watchers:
            return
        if not phil._is_owned() and phil.acquire(blocking=False):
            self.after = phil.release  # Nobody is in HDF5, nor enters until the collection is over.
            _kept.clear()
        else:
            # An id that is being freed right now is still in the table, but no longer tracked.
            ids = (reference() for reference in list(_every_id().values()))
            things = [*filter(gc.is_tracked, ids), *_calling_hdf5]
            _kept[:] = {id(thing): thing for thing in things}.values()
            self.after = partial(operator.setitem, _kept, slice(None), _unused())


def _unused() -> Iterator[Any]:
    """What only `_kept` holds. The rest must leave it, or a file would outlive its last use.

    It is evaluated when it is read, and without Python. The list, `compress` and the call of
    `getrefcount` have a reference each.
    """
    return compress(_kept, map(partial(operator.ge, 3), map(sys.getrefcount, _kept)))


def keep_while_busy(thing: object) -> None:
    """For an object of ours that calls HDF5 as it is freed."""
    _calling_hdf5.add(thing)


def watch() -> None:
    """Until `unwatch`: for each of our open files, and for each call on one."""
    global _watchers
    _watchers += 1


def unwatch() -> None:
    global _watchers
    _watchers -= 1


@contextmanager
def watching() -> Iterator[None]:
    """For whoever holds h5py's lock outside a call, and may wait for a driver's thread."""
    watch()
    try:
        yield
    finally:
        unwatch()


def let_go() -> None:
    """Call it outside HDF5."""
    _kept.clear()


gc.callbacks.append(partial(getattr, _Phases()))
