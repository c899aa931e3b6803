"""Values take the stored type. From then on an element is a *cell*: so many bytes, of no type."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from h5py import h5t

from .._bridge.types import Anything, Array, Dtype, TypeId


class StoredType(NamedTuple):
    id: TypeId
    dtype: Dtype | None  # What h5py reads it as, if numpy has such a type.
    cell: Dtype
    is_exact: bool  # Whether an array of `dtype` is the stored bytes.

    @property
    def has_objects(self) -> bool:
        return self.dtype is not None and self.dtype.hasobject

    def is_bytes_of(self, dtype: Dtype) -> bool:
        """Two enums are equal to numpy, but HDF5 converts between them by name."""
        ours = self.dtype
        if not self.is_exact or ours is None or dtype != ours:
            return False
        return not dtype.metadata or dtype.metadata == ours.metadata

    def converts(self, dtype: Dtype) -> bool:
        """Whether `from_cells` and `to_cells` can. All else is left to HDF5."""
        return is_number(dtype) and isinstance(self.id, h5t.TypeIntegerID | h5t.TypeFloatID)

    def has_fields(self, dtype: Dtype) -> bool:
        """Whether `dtype` is some of the stored fields, each in its stored type."""
        ours = self.dtype.fields if self.is_exact and self.dtype is not None else None
        if not (ours and dtype.names):
            return False
        pairs = ((dtype[name], ours[name][0] if name in ours else None) for name in dtype.names)
        return all(b is not None and a == b and a.metadata == b.metadata for a, b in pairs)

    def to_cells(self, array: Array, cells: Array) -> None:
        if not (self.is_exact and self.dtype is not None and _cast(array, cells.view(self.dtype))):
            cells[...] = converted(array, h5t.py_create(array.dtype), self.id)

    def from_cells(self, cells: Array, out: Array) -> None:
        if out.dtype.names and self.dtype is not None:
            for name in out.dtype.names:
                out[name] = cells.view(self.dtype)[name]
        elif not (self.is_exact and self.dtype is not None and _cast(cells.view(self.dtype), out)):
            out[...] = converted(cells, self.id, h5t.py_create(out.dtype)).view(out.dtype)


def stored_type(stored: TypeId) -> StoredType:
    if isinstance(stored, h5t.TypeIntegerID | h5t.TypeFloatID):
        return number_type(stored.encode())
    return _judged(stored)


@lru_cache(64)
def number_type(encoded: bytes) -> StoredType:
    """Only numbers are remembered: h5py's settings change what other types are read as."""
    return _judged(h5t.decode(encoded))


def _judged(stored: TypeId) -> StoredType:
    dtype, is_exact = None, False
    with suppress(TypeError, ValueError):
        dtype = stored.dtype
        is_exact = not (dtype.hasobject or dtype.subdtype) and h5t.py_create(dtype) == stored
    return StoredType(stored, dtype, cell_of(stored.get_size()), is_exact)


@cache
def cell_of(size: int) -> Dtype:
    return np.dtype(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")


def is_number(dtype: Dtype) -> bool:
    """Integers and floats. An enum is an integer with metadata."""
    return dtype.kind in "iuf" and not (dtype.metadata or dtype.names)


def _cast(array: Array, out: Array) -> bool:
    """False unless numpy gives what HDF5 would, which clips where numpy wraps or rounds."""
    given, to = array.dtype, out.dtype
    is_lossless = np.can_cast(given, to) and (given.kind == to.kind or given.itemsize < to.itemsize)
    if not (is_lossless and to.itemsize <= 8) and (given != np.float64 or to != np.float32):
        return False
    with np.errstate(all="ignore"):
        out[...] = array
    limit = np.finfo(np.float32).max
    return bool(
        is_lossless or -limit < np.fmin.reduce(out, None) <= np.fmax.reduce(out, None) < limit
    )


def converted(array: Array, source: TypeId, target: TypeId) -> Array:
    """A copy that HDF5 has converted, as cells. Fields that `source` lacks are zero."""
    size = target.get_size()
    buffer = np.empty(array.size * max(size, array.itemsize), np.uint8)
    buffer[: array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
    is_simple = isinstance(target, h5t.TypeIntegerID | h5t.TypeFloatID)
    h5t.convert(source, target, array.size, buffer, None if is_simple else np.zeros_like(buffer))
    return buffer[: array.size * size].view(cell_of(size)).reshape(array.shape)


def as_array(value: Anything, dtype: Dtype | None) -> Array | None:
    """What h5py makes of an assigned value. None if that takes more than numpy."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if dtype is None or dtype.subdtype or dtype.kind not in "biufcV":
        return None
    return np.asarray(value, dtype)
