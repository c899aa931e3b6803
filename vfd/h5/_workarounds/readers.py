"""Two of h5py's calls go to HDF5 without asking a dataset's identifier, and so past waiting writes.

One is the reader behind `h5py.Dataset.__getitem__`, which a program's own subclass also has. The
other is `h5o.copy`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps

from h5py import h5o

from .._bridge import private
from .._bridge.types import Anything, ObjectId


@cache
def make_them_ask(before_copying: Callable[[ObjectId], None]) -> None:
    """For the rest of this process. A reader is refused for an id whose `has_waiting_writes`."""
    private.refuse_fast_readers(lambda identifier: getattr(identifier, "has_waiting_writes", False))
    stock = h5o.copy

    @wraps(stock)
    def copy(src_loc: ObjectId, *arguments: Anything, **keywords: Anything) -> None:
        before_copying(src_loc)
        stock(src_loc, *arguments, **keywords)

    h5o.copy = copy
