"""Plain indices: integers, and slices with a step of 1. They select a box of an array."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from h5py import h5s, h5t

from .._bridge.types import Anything, Array, DatasetId, Dtype, TypeId

Index = tuple[slice, ...]


class Box(NamedTuple):
    starts: list[int]
    counts: list[int]
    shape: list[int]  # Of the result, which has no axis for an integer.

    @property
    def index(self) -> Index:  # type: ignore[override]
        return tuple(slice(a, a + n) for a, n in zip(self.starts, self.counts, strict=True))


def box_of(key: Anything, extent: tuple[int, ...]) -> Box | None:
    """None for any other index, and for one that is wrong or selects nothing. h5py takes those."""
    keys = key if type(key) is tuple else () if key is Ellipsis else (key,)
    if len(keys) > len(extent):
        return _spelled_out(keys, extent)
    starts, counts, shape = [], [], []
    for index, length in zip(keys, extent, strict=False):
        if type(index) is slice:
            try:
                start, stop, step = index.indices(length)
            except (TypeError, ValueError):
                return None
            if step != 1 or stop <= start:
                return None
            starts.append(start)
            counts.append(stop - start)
            shape.append(stop - start)
        elif (type(index) is int or isinstance(index, np.integer)) and -length <= index < length:
            starts.append(int(index) % length)
            counts.append(1)
        else:
            return _spelled_out(keys, extent) if index is Ellipsis else None
    if rest := extent[len(keys) :]:
        return (
            Box(starts + [0] * len(rest), [*counts, *rest], [*shape, *rest]) if all(rest) else None
        )
    return Box(starts, counts, shape)


def _spelled_out(keys: tuple[Anything, ...], extent: tuple[int, ...]) -> Box | None:
    """For an index that may have `...` in it."""
    at = next((i for i, index in enumerate(keys) if index is Ellipsis), len(keys))
    before, after = keys[:at], keys[at + 1 :]
    missing = len(extent) - len(before) - len(after)
    if missing < 0 or any(index is Ellipsis for index in after):
        return None
    return box_of((*before, *[slice(None)] * missing, *after), extent)


def exact_dtype(stored: TypeId) -> Dtype | None:
    """The dtype whose elements are the stored bytes. None if HDF5 has to convert them."""
    if isinstance(stored, h5t.TypeIntegerID | h5t.TypeFloatID):
        return _exact_number(stored.encode())
    return _exact_dtype(stored)


def _exact_dtype(stored: TypeId) -> Dtype | None:
    dtype: Dtype = stored.dtype
    exact = not (dtype.hasobject or dtype.subdtype) and h5t.py_create(dtype) == stored
    return dtype if exact else None


@lru_cache(64)
def _exact_number(encoded: bytes) -> Dtype | None:
    """Only numbers are remembered: h5py's settings change what other types are read as."""
    return _exact_dtype(h5t.decode(encoded))


def is_same_type(given: Dtype, stored: Dtype) -> bool:
    """Two enums are equal to numpy, but HDF5 converts between them by name."""
    return given == stored and (not given.metadata or given.metadata == stored.metadata)


def values_for(box: Box, value: Anything, dtype: Dtype) -> Array | None:
    """`value` with the box's counts as its shape. None if HDF5 has to convert or broadcast it."""
    if not isinstance(value, np.ndarray):
        if dtype.kind not in "biufc" or not isinstance(value, int | float | np.number | list):
            return None
        value = np.asarray(value, dtype)  # As h5py does.
    elif not is_same_type(value.dtype, dtype):
        return None
    array = np.asarray(value)
    if list(array.shape) == box.shape:
        return array.reshape(box.counts)
    return None if array.ndim else np.broadcast_to(array, box.counts)


def through_hdf5(
    move: Callable[..., None], dataset: DatasetId, part: Box, box: Box, values: Array
) -> None:
    """Have HDF5 move the `part` of a box's C-contiguous values, which need no conversion."""
    in_file, in_memory = dataset.get_space(), h5s.create_simple(values.shape)
    if part.counts:
        in_file.select_hyperslab(tuple(part.starts), tuple(part.counts))
    if part is not box:
        offsets = map(operator.sub, part.starts, box.starts)
        in_memory.select_hyperslab(tuple(offsets), tuple(part.counts))
    move(in_memory, in_file, values, dataset.get_type())
