"""Flat byte views of memory, and copies of many pieces between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

NO_BYTES: Bytes = np.empty(0, np.uint8)

# Pieces up to this size are copied as numpy items; for larger ones a loop costs nothing.
ITEM_LIMIT = 16 << 10
# A gather makes a temporary. This bounds it.
_GATHER_BYTES = 4 << 20


def flat(buffer: Any, *, writable: bool = False) -> memoryview:
    """View a caller's buffer as bytes, or say why it cannot be."""
    if isinstance(buffer, np.ndarray) and buffer.dtype.kind in "MmVOT":
        # The buffer protocol refuses dates, and would hand out object pointers.
        refuse_objects(buffer)
        if buffer.flags.c_contiguous and buffer.nbytes:
            buffer = np.asarray(buffer).reshape(-1).view(np.uint8)
        else:
            buffer = buffer.view(f"V{buffer.itemsize}")
    view = memoryview(buffer)
    if not view.nbytes:
        return memoryview(bytearray())
    if not view.c_contiguous:
        raise ValueError(
            "the buffer is not C-contiguous; use numpy.ascontiguousarray, or a selection call"
        )
    if writable and view.readonly:
        raise ValueError("the destination is read-only; read into a bytearray or a writable array")
    return view.cast("B")


def as_bytes(buffer: Any) -> Bytes:
    return np.frombuffer(flat(buffer), np.uint8)


def refuse_objects(array: NDArray[Any]) -> None:
    if array.dtype.hasobject:
        raise TypeError(
            f"dtype {array.dtype} holds Python objects, which have no bytes to store; "
            "convert it to a fixed-size dtype"
        )


def pointer(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class _Region:
    def __init__(self, start: int, size: int, owner: object, readonly: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (start, readonly),
        }


def region(start: int, size: int, owner: object = None, *, readonly: bool = False) -> Bytes:
    """View `size` bytes at a machine address, keeping `owner` alive."""
    return np.asarray(_Region(start, size, owner, readonly))


def spanning(buffers: Sequence[Bytes]) -> tuple[Bytes, Integers]:
    """One view that reaches over separate buffers, and where each begins in it.

    Many buffers can then be indexed like one. What lies between them may not be mapped, so the
    view is only ever touched piece by piece, and never leaves the framework.
    """
    starts = np.array([pointer(buffer) for buffer in buffers], np.int64)
    low = int(starts.min())
    high = int((starts + [len(buffer) for buffer in buffers]).max())
    readonly = not all(buffer.flags.writeable for buffer in buffers)
    return region(low, high - low, buffers, readonly=readonly), starts - low


def copy_pieces(
    target: Bytes, to: Integers, source: Bytes, at: Integers, sizes: Integers | int
) -> None:
    """For each i, copy `sizes[i]` bytes from `source[at[i]:]` to `target[to[i]:]`."""
    if isinstance(sizes, int):
        if sizes:
            _copy_equal(target, to, source, at, sizes)
        return
    large = sizes > ITEM_LIMIT
    if large.any():
        for t, a, size in zip(*(x[large].tolist() for x in (to, at, sizes)), strict=True):
            target[t : t + size] = source[a : a + size]
        to, at, sizes = to[~large], at[~large], sizes[~large]
    # A head and a tail of the next lower power of two cover any size, so a few groups do.
    powers = np.frexp(sizes.astype(np.float32))[1]
    for power in np.flatnonzero(np.bincount(powers)).tolist():
        if not power:  # Empty pieces.
            continue
        size = 1 << (power - 1)
        group = np.flatnonzero(powers == power)
        t, a, rest = to[group], at[group], sizes[group] - size
        _copy_equal(target, t, source, a, size)
        if rest.any():
            _copy_equal(target, t + rest, source, a + rest, size)


def _copy_equal(target: Bytes, to: Integers, source: Bytes, at: Integers, size: int) -> None:
    if size > ITEM_LIMIT or len(to) < 4:
        for t, a in zip(to.tolist(), at.tolist(), strict=True):
            target[t : t + size] = source[a : a + size]
        return
    targets, sources = _items(target, size), _items(source, size)
    step = max(1, _GATHER_BYTES // size)
    for first in range(0, len(to), step):
        batch = slice(first, first + step)
        targets[_index(to[batch])] = sources[_index(at[batch])]


def _items(memory: Bytes, size: int) -> NDArray[Any]:
    """Item i is the `size` bytes from offset i."""
    return np.ndarray((len(memory) - size + 1,), f"V{size}", memory, strides=(1,))


def _index(offsets: Integers) -> slice | Integers:
    """Evenly spaced offsets as a slice, which needs no temporary."""
    first, last = int(offsets[0]), int(offsets[-1])
    step, uneven = divmod(last - first, max(1, len(offsets) - 1))
    if step > 0 and not uneven and (offsets[1:] - offsets[:-1] == step).all():
        return slice(first, last + 1, step)
    return offsets
