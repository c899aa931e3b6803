"""Giving unfiltered datasets all their space, so that any rank can write them by itself."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from itertools import islice, product, repeat
from math import prod

import numpy as np
from h5py import h5d, h5g, h5o

import vfd

from .._bridge import chunks as hdf5_chunks
from .._bridge.guard import state
from .._bridge.types import DatasetId, ObjectId, PropertyList, Shape
from .._store.store import Store
from .._values.convert import stored_type

# The versions of the last few files that were closed here with nothing unallocated in them.
_closed_here = deque[Hashable](maxlen=16)


def remember_as_allocated(file: vfd.File) -> None:
    _closed_here.append(file.version)


def is_known_as_allocated(file: vfd.File) -> bool:
    """Were this wrong, a write would be refused: each dataset is also checked for itself."""
    return file.version in _closed_here


def unallocated_datasets(location: ObjectId, path: bytes) -> list[bytes]:
    """Those at or under `path` that a serial program created and never wrote."""
    names = [path]
    if isinstance(top := h5o.open(location, path), h5g.GroupID):
        h5o.visit(top, lambda name: names.append(path + b"/" + name))
    found = []
    for name in names:
        # The name may be a group's. A damaged dataset fails alike for whoever opens it later.
        with suppress(KeyError, OSError, TypeError, ValueError):
            if _has_no_space(h5d.open(location, name)):
                found.append(name)
        state.raise_reported()
    return found


def is_early(created: PropertyList) -> bool:
    """Whether HDF5 gives the dataset all its space, also when it grows."""
    return bool(created.get_alloc_time() == h5d.ALLOC_TIME_EARLY)


def _has_no_space(dataset: DatasetId) -> bool:
    if dataset.get_offset() is not None and dataset.get_storage_size():
        return False
    created = dataset.get_create_plist()
    if created.get_nfilters() or is_early(created):
        return False
    in_this_file = created.get_layout() != h5d.VIRTUAL and not created.get_external_count()
    return in_this_file and dataset.get_space_status() == h5d.SPACE_STATUS_NOT_ALLOCATED


def has_all_its_space(dataset: DatasetId, created: PropertyList) -> bool:
    """For an unfiltered dataset. Counting its chunks takes long, so the caller keeps the answer."""
    if is_early(created):
        return True
    if created.get_layout() != h5d.CHUNKED:
        return bool(dataset.get_storage_size() or not prod(dataset.shape or (0,)))
    starts = list(map(range, repeat(0), dataset.shape, created.get_chunk()))
    if dataset.get_num_chunks() < prod(map(len, starts)):
        return False
    corners = product(*starts)  # The count may include chunks that lie beyond the shape.
    while some := list(islice(corners, 4096)):
        if None in hdf5_chunks.locate(dataset, some):
            return False
    return True


def has_objects(dataset: DatasetId) -> bool:
    return stored_type(dataset.get_type()).has_objects


def allocate_beyond(store: Store, dataset: DatasetId, created: PropertyList, old: Shape) -> None:
    """A dataset that a serial program made does not give its new chunks space by itself."""
    chunks, shape = created.get_chunk(), dataset.shape
    fill = np.tile(hdf5_chunks.fill_element(dataset.get_type(), created), prod(chunks))
    before, after = (list(map(range, repeat(0), each, chunks)) for each in (old, shape))
    for axis in range(len(shape)):
        new = after[axis][len(before[axis]) :]
        for corner in product(*before[:axis], new, *after[axis + 1 :]):
            (addr,) = hdf5_chunks.place(dataset, [corner], [len(fill)], [0])
            store.write(vfd.MemType.DRAW, addr, fill)
