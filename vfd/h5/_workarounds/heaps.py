"""Making all ranks put a new string in the same place, whichever strings each has read.

HDF5 keeps strings and other variable-length values in global heaps. It puts a new one in the first
heap with room in a list, and every read reorders that list. A heap leaves the list only when it
leaves the metadata cache. So before a call that may store such a value, every rank empties its
cache, and then loads the one heap that was used last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from h5py import h5r, h5s

from .._bridge import files
from .._bridge.types import Anything, FileId
from .._store.store import Store


class Heaps:
    def __init__(self, store: Store, file_id: FileId, flush: Callable[[], None]) -> None:
        self._store, self._file_id, self._flush = store, file_id, flush
        # A region reference lies in a heap, so following this one loads the heap that it is in.
        self._anchor: Anything = None

    @contextmanager
    def in_agreed_order(self) -> Iterator[None]:
        self._flush()
        files.evict_metadata(self._file_id)
        if self._anchor is not None:
            h5r.get_obj_type(self._anchor, self._file_id)
        before = self._store.eoa
        yield
        if self._anchor is None or self._store.eoa != before:  # There may be a new heap.
            space = h5s.create_simple((1,))
            self._anchor = h5r.create(self._file_id, b"/", h5r.DATASET_REGION, space)
