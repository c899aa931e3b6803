"""Where a dataset's chunks lie, and space for new ones, with no data passing through HDF5.

HDF5 is asked to read or write a whole chunk with a buffer that our callbacks recognise. They
note the address, and move nothing. A chunk is named by its corner: the index of its first element.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np
from h5py import h5d

from . import library as hdf5
from .callbacks import NO_BUFFER, diverted
from .guard import state
from .types import Array, Bytes, DatasetId, Integers, PropertyList

_ANY_SIZE = 1 << 62
# HDF5 tells no more of a filter's parameters than this.
_MOST_PARAMETERS = 256


class Filter(NamedTuple):
    number: int
    flags: int
    parameters: tuple[int, ...]


class Places(NamedTuple):
    """For each chunk: its address, its stored size, and a bit for each filter that it skipped.

    The size is 0 for a chunk that was not found, because it has no space or its index is damaged.
    """

    addrs: Integers
    sizes: Integers
    masks: Integers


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


def fill_element(dataset: DatasetId, creation_list: PropertyList) -> Bytes:
    """The fill value in the stored type."""
    stored = dataset.get_type()
    element = np.zeros(stored.get_size(), np.uint8)
    if creation_list.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        hdf5.H5Pget_fill_value(creation_list.id, stored.id, element.ctypes.data)
    return element


def locate(dataset: DatasetId, corners: Integers) -> Places:
    """Look chunks up. HDF5 first writes and forgets any copy of them in its cache."""
    identifier, masks = dataset.id, np.zeros(len(corners), np.uint32)
    corners, room = np.ascontiguousarray(corners), np.full(len(corners), _ANY_SIZE, np.int64)
    diverted.clear()
    for corner, mask, size in zip(
        _pointers(corners), _pointers(masks), _pointers(room), strict=True
    ):
        if hdf5.H5Dread_chunk(identifier, 0, corner, mask, NO_BUFFER, size) < 0:
            state.raise_reported()
            diverted.extend((0, 0))
    addrs, sizes = np.array(diverted, np.int64).reshape(len(corners), 2).T
    return Places(addrs, sizes, masks.astype(np.int64))


def place(dataset: DatasetId, corners: Integers, sizes: Integers, masks: Integers) -> Integers:
    """Give unfiltered or new chunks space, and return their addresses. The caller writes there."""
    identifier, corners = dataset.id, np.ascontiguousarray(corners)
    diverted.clear()
    for corner, size, mask in zip(_pointers(corners), sizes.tolist(), masks.tolist(), strict=True):
        if hdf5.H5Dwrite_chunk(identifier, 0, mask, corner, size, NO_BUFFER) < 0:
            state.raise_reported()
            raise OSError(f"HDF5 could not give a chunk of {size} bytes its space")
    return np.array(diverted, np.int64).reshape(len(corners), 2)[:, 0]


def place_the_only_chunk(dataset: DatasetId, shape: tuple[int, ...]) -> None:
    """Give a dataset's only chunk its space, and leave that unwritten.

    If HDF5 does so itself, in a write that bypasses its cache, it never stores the address.
    """
    if all(dataset.shape) and not dataset.get_storage_size():
        size = np.array([prod(shape) * dataset.get_type().get_size()])
        place(dataset, np.zeros((1, len(shape)), np.int64), size, 0 * size)


def replace(
    dataset: DatasetId, corners: Integers, sizes: Integers, masks: Integers, old: Places
) -> Integers:
    """As `place`, for filtered chunks that `locate` found at `old`."""
    # HDF5 keeps a chunk's old filter mask unless its size changes, so change that first.
    stuck = (old.sizes == sizes) & (old.masks != masks)
    place(dataset, corners[stuck], sizes[stuck] + 1, masks[stuck])
    addrs = place(dataset, corners, sizes, masks)
    if masks[-1] or old.masks[-1]:
        forget_last_chunk(dataset, corners[-1])
    return addrs


def forget_last_chunk(dataset: DatasetId, corner: Integers) -> None:
    """HDF5 remembers the last chunk that it wrote with its old filter mask: look up another."""
    other = np.zeros(len(corner), np.uint64)
    if not corner.any():
        chunks = dataset.get_create_plist().get_chunk()
        axis = int(np.argmax(np.greater(dataset.get_space().get_simple_extent_dims(True), chunks)))
        other[axis] = chunks[axis]
    with suppress(RuntimeError):  # It need not exist.
        size = ctypes.byref(ctypes.c_uint64())
        hdf5.H5Dget_chunk_storage_size(dataset.id, other.ctypes.data, size)


def _pointers(rows: Array) -> range:
    start, step = rows.ctypes.data, max(1, rows[:1].nbytes)
    return range(start, start + len(rows) * step, step)
