"""Values that all ranks give, for an attribute or a dataset."""

from __future__ import annotations

import warnings
import zlib
from math import prod

import h5py
import numpy as np
from h5py import h5t

from .._bridge.private import array_for_new_object
from .._bridge.types import Anything, Array, Dtype
from .._core.creation import as_plain_array
from .steps import Steps

# x86's long double has 10 bytes, and whatever was in memory after those.
_LONG_DOUBLE_BYTES = 10 if np.finfo(np.longdouble).nmant == 63 else np.dtype("g").itemsize


def as_array(data: Anything, dtype: Anything) -> Anything:
    """The array that h5py would make of `data`, with no stray bytes. `Empty` stays as it is."""
    if isinstance(data, h5py.Empty):
        return data
    if dtype is None and (array := as_plain_array(data)) is not None:
        return without_padding(array)
    return without_padding(
        array_for_new_object(data, None if dtype is None else dtype_of(dtype).base)
    )


def dtype_of(given: Anything) -> Dtype:
    """What h5py makes of `dtype=`."""
    dtype: Dtype = np.dtype(given.dtype if isinstance(given, h5py.Datatype | h5t.TypeID) else given)
    return dtype


def without_padding(array: Array) -> Array:
    """Zero the bytes that belong to no value, which differ between ranks."""
    dtype = array.dtype
    if dtype.names is None and dtype.char not in "gG":
        return array
    clean = np.zeros(array.shape, dtype)
    if dtype.names is not None:
        for name in dtype.names:
            clean[name] = without_padding(array[name])
        return clean
    clean[...] = array
    parts = clean.reshape(-1).view(np.uint8).reshape(-1, np.dtype("g").itemsize)
    (parts if dtype.isnative else parts[:, ::-1])[:, _LONG_DOUBLE_BYTES:] = 0
    return clean


def checksum(value: Anything) -> int:
    """Equal on ranks that have the same value. References count as equal."""
    if not isinstance(value, np.ndarray):
        return zlib.crc32(
            value.encode(errors="surrogatepass") if isinstance(value, str) else _raw(value)
        )
    if value.dtype.kind == "V" and value.dtype.names and value.dtype.hasobject:
        return zlib.crc32(np.array([checksum(value[name]) for name in value.dtype.names]).data)
    if value.dtype.hasobject:
        return zlib.crc32(np.array([*map(checksum, value.flat)], np.int64).data)
    return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)


def _raw(value: Anything) -> bytes:
    return value if isinstance(value, bytes) else repr(value).encode()


def has_references(dtype: Dtype) -> bool:
    if dtype.names:
        return any(has_references(dtype[name]) for name in dtype.names)
    inner = h5t.check_vlen_dtype(dtype.base)
    if isinstance(inner, np.dtype):
        return has_references(inner)
    return h5t.check_ref_dtype(dtype.base) is not None


class FirstRankWins:
    """For `differing="first"`."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._has_warned = steps, False

    def choose(self, what: str, value: Anything) -> Anything:
        """Collective: rank 0's value. Ranks that differ in `what`, or in the shape, raise."""
        if not isinstance(value, np.ndarray) or has_references(value.dtype):
            return value  # A reference cannot be sent. The next commit compares it.
        mine = hash((checksum(value), value.itemsize, ord(value.dtype.kind))) >> 2
        most, least = self._steps.largest(f"{what} with shape {value.shape}", mine, -mine)
        if most == -least:
            return value
        from mpi4py.util import pkl5  # It sends over 2 GiB. Importing it starts MPI.

        first = pkl5.Intracomm(self._steps.team.comm).bcast(value)
        if not self._has_warned and self._steps.team.rank == 0:
            text = f"the ranks' values differ in {what}; here and from now on, rank 0's are kept"
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        self._has_warned = True
        return first


def as_written(elements: Array, kind: Anything) -> Array:
    """Elements as `Transfer.elements` gives them, with no stray bytes."""
    if elements.dtype.hasobject:
        return without_padding(elements)
    dtype = kind.dtype
    if dtype.base.itemsize != elements.shape[-1] // max(1, prod(dtype.shape)):
        return elements
    return without_padding(elements.view(dtype.base)).view(np.uint8)
