"""Where a dataset's chunks lie, and space for new ones, with no data passing through HDF5.

HDF5 is asked to read or write a whole chunk with a buffer that our callbacks recognise. They
note the address, and move nothing. A chunk is named by its corner: the index of its first element.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from h5py import h5d, h5p

from . import library as hdf5
from .callbacks import NO_BUFFER, diverted
from .guard import state
from .types import Bytes, Corner, DatasetId, PropertyList, TypeId

DEFAULT_CACHE_BYTES: int = h5p.create(h5p.FILE_ACCESS).get_cache()[2]
_ANY_SIZE = 1 << 62
# HDF5 tells no more of a filter's parameters than this.
_MOST_PARAMETERS = 256
# The arguments of a look-up, made once. h5py's lock keeps other threads from them.
_index, _mask, _size = (ctypes.c_uint64 * 33)(), ctypes.c_uint(), ctypes.c_size_t()
_INDEX, _MASK, _SIZE = map(ctypes.addressof, (_index, _mask, _size))


class Filter(NamedTuple):
    number: int
    flags: int
    parameters: tuple[int, ...]


# A chunk's address, its stored size, and a bit for each filter that it has skipped.
Place = tuple[int, int, int]


def filters_of(creation_list: PropertyList) -> tuple[Filter, ...]:
    """The pipeline, in the order in which it is applied to a chunk that is written."""
    found = []
    for index in range(creation_list.get_nfilters()):
        flags, count = ctypes.c_uint(), ctypes.c_size_t(_MOST_PARAMETERS)
        values = (ctypes.c_uint * _MOST_PARAMETERS)()
        outputs = ctypes.byref(flags), ctypes.byref(count), values
        number = hdf5.H5Pget_filter2(creation_list.id, index, *outputs, 0, None, None)
        found.append(Filter(number, flags.value, tuple(values[: count.value])))
    return tuple(found)


def can_be_copied(filters: Sequence[Filter]) -> bool:
    return all(len(each.parameters) < _MOST_PARAMETERS for each in filters)


def leaves_edges_unfiltered(creation_list: PropertyList) -> bool:
    options = ctypes.c_uint()
    hdf5.H5Pget_chunk_opts(creation_list.id, ctypes.byref(options))
    return bool(options.value)


def is_never_filled(creation_list: PropertyList) -> bool:
    is_undefined = creation_list.fill_value_defined() == h5d.FILL_VALUE_UNDEFINED
    return bool(is_undefined or creation_list.get_fill_time() == h5d.FILL_TIME_NEVER)


def fill_element(stored: TypeId, creation_list: PropertyList) -> Bytes:
    """What an element that was never written reads as, in the stored type."""
    element = np.zeros(stored.get_size(), np.uint8)
    is_given = creation_list.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if is_given and not is_never_filled(creation_list):
        hdf5.H5Pget_fill_value(creation_list.id, stored.id, element.ctypes.data)
    return element


def locate(dataset: DatasetId, corners: Sequence[Corner]) -> list[Place | None]:
    """None for a chunk that has no space, or whose index is damaged.

    HDF5 first writes and forgets any copy of the chunks in its cache.
    """
    identifier, rank = dataset.id, len(corners[0])
    places: list[Place | None] = []
    for corner in corners:
        _index[:rank], _size.value = corner, _ANY_SIZE  # type: ignore[call-overload]
        if hdf5.H5Dread_chunk(identifier, 0, _INDEX, _MASK, NO_BUFFER, _SIZE) < 0:
            state.raise_reported()
            places.append(None)
        else:
            places.append((diverted[0], diverted[1], _mask.value))
    return places


def place(
    dataset: DatasetId, corners: Sequence[Corner], sizes: list[int], masks: list[int]
) -> list[int]:
    """Give unfiltered or new chunks space, and return their addresses. The caller writes there."""
    identifier, rank, addrs = dataset.id, len(corners[0]), []
    for corner, size, mask in zip(corners, sizes, masks, strict=True):
        _index[:rank] = corner  # type: ignore[call-overload]
        if hdf5.H5Dwrite_chunk(identifier, 0, mask, _INDEX, size, NO_BUFFER) < 0:
            state.raise_reported()
            raise OSError(f"HDF5 could not give a chunk of {size} bytes its space")
        addrs.append(diverted[0])
    return addrs


def look_up(dataset: DatasetId, corner: Corner) -> None:
    with suppress(RuntimeError):  # It need not exist.
        index, size = (ctypes.c_uint64 * len(corner))(*corner), ctypes.c_uint64()
        hdf5.H5Dget_chunk_storage_size(dataset.id, index, ctypes.byref(size))
