"""Giving unfiltered datasets all their space, so that any rank can write them by itself."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from math import prod

import numpy as np
from h5py import h5d, h5g, h5o

import vfd

from .._bridge import chunks as hdf5_chunks
from .._bridge.guard import state
from .._bridge.types import DatasetId, ObjectId, PropertyList
from .._store.store import Store
from .._values.tiles import Tile

_CHUNKS_AT_ONCE = 1 << 14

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
    return bool(dataset.get_num_chunks() >= prod(_grid(dataset.shape, created.get_chunk())))


def allocate_beyond(
    store: Store, dataset: DatasetId, created: PropertyList, old: tuple[int, ...]
) -> None:
    """A dataset that a serial program made does not give its new chunks space by itself."""
    chunks = created.get_chunk()
    fill = np.tile(hdf5_chunks.fill_element(dataset, created), prod(chunks))
    for tile in _new_tiles(_grid(old, chunks), _grid(dataset.shape, chunks), chunks):
        sizes = np.full(tile.size, len(fill))
        for addr in hdf5_chunks.place(dataset, tile.corners(), sizes, 0 * sizes).tolist():
            store.write(vfd.MemType.DRAW, addr, fill)


def _new_tiles(old: list[int], new: list[int], chunks: tuple[int, ...]) -> Iterator[Tile]:
    for axis in range(len(new)):
        ranges = (
            *map(range, old[:axis]),
            range(old[axis], new[axis]),
            *map(range, new[axis + 1 :]),
        )
        if all(ranges):
            yield from Tile(ranges, chunks).split(_CHUNKS_AT_ONCE)


def _grid(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[int]:
    return [-(-length // chunk) for length, chunk in zip(shape, chunks, strict=True)]
