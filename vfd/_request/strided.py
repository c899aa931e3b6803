"""Equal pieces on a regular grid, kept as a few numbers however many there are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from vfd._request.buffers import ITEM_LIMIT, NO_BYTES, Bytes, Integers, pointer
from vfd._request.pieces import Pieces
from vfd._request.vector import Vector

# (count, stride in the file, stride in memory), in bytes, outermost first.
Axis = tuple[int, int, int]


@final
class Strided(Pieces):
    """A grid of pieces of `size` bytes from `start`, with a `shape` and `strides` in the file.

    The strides are positive and each clears all that the later ones reach, so C order is address
    order. The framework makes these from regular selections.
    """

    def __init__(
        self, addr: int, axes: Sequence[Axis], size: int, memory: Bytes, offset: int
    ) -> None:
        merged: list[Axis] = []
        count, stop = 1, addr + size
        for n, in_file, in_memory in reversed(axes):
            if n == 1:
                continue
            if in_file < 0:
                addr, stop = addr + (n - 1) * in_file, stop + (n - 1) * in_file
                offset += (n - 1) * in_memory
                in_file, in_memory = -in_file, -in_memory
            stop += (n - 1) * in_file
            if not merged and in_file == in_memory == size:
                size *= n
                continue
            count *= n
            m, file_step, memory_step = merged[0] if merged else (0, 0, 0)
            if (in_file, in_memory) == (m * file_step, m * memory_step):
                merged[0] = (n * m, file_step, memory_step)
            else:
                merged.insert(0, (n, in_file, in_memory))
        self.size = size
        self._start, self._stop, self._count = addr, stop, count
        self._axes, self._memory, self._offset = merged, memory, offset

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of pieces along each axis."""
        return tuple(axis[0] for axis in self._axes)

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one piece to the next in the file, along each axis."""
        return tuple(axis[1] for axis in self._axes)

    @property
    def start(self) -> int:
        return self._start

    @property
    def stop(self) -> int:
        return self._stop

    @property
    def count(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return self._count * self.size

    def __repr__(self) -> str:
        return f"<vfd.Strided: {self.shape} pieces of {self.size} bytes from {self.start}>"

    def within(self, start: int, stop: int) -> list[Strided]:
        if max(start, self._start) >= min(stop, self._stop):
            return []
        return list(self._clipped(start, stop))

    def _clipped(self, start: int, stop: int) -> Iterator[Strided]:
        addr = self._start
        if start <= addr and self._stop <= stop:
            yield self
        elif not self._axes:
            skip = max(0, start - addr)
            size = min(stop, self._stop) - addr - skip
            yield Strided(addr + skip, (), size, self._memory, self._offset + skip)
        else:
            n, step, _ = self._axes[0]
            row = self._stop - addr - (n - 1) * step
            # Rows from `touched` to `beyond` meet the range; from `first` to `end` they lie in it.
            touched = max(0, (start - addr - row) // step + 1)
            beyond = min(n, -((addr - stop) // step))
            first = min(beyond, max(0, -((addr - start) // step)))
            end = max(first, min(n, (stop - addr - row) // step + 1))
            for i in range(touched, first):
                yield from self._rows(i, 1)._clipped(start, stop)
            if first < end:
                yield self._rows(first, end - first)
            for i in range(end, beyond):
                yield from self._rows(i, 1)._clipped(start, stop)

    def _rows(self, first: int, count: int) -> Strided:
        (_, in_file, in_memory), *inner = self._axes
        axes = [(count, in_file, in_memory), *inner]
        addr, offset = self._start + first * in_file, self._offset + first * in_memory
        return Strided(addr, axes, self.size, self._memory, offset)

    def next_address(self, addr: int) -> int:
        return next(self._clipped(addr, self._stop)).start

    def shifted(self, distance: int) -> Strided:
        return Strided(self._start + distance, self._axes, self.size, self._memory, self._offset)

    def _view(self, buffer: Bytes, offset: int, strides: Sequence[int]) -> NDArray[Any]:
        if self.size <= ITEM_LIMIT:
            return np.ndarray(self.shape, f"V{self.size}", buffer, offset, strides)
        return np.ndarray((*self.shape, self.size), np.uint8, buffer, offset, (*strides, 1))

    def _own_view(self) -> NDArray[Any]:
        return self._view(self._memory, self._offset, [axis[2] for axis in self._axes])

    def _packed_strides(self) -> list[int]:
        shape = self.shape
        return [self.size * prod(shape[i + 1 :]) for i in range(len(shape))]

    def copy_to(self, image: Bytes, addr: int) -> None:
        self._view(image, self._start - addr, self.strides)[...] = self._own_view()

    def copy_from(self, image: Bytes, addr: int) -> None:
        self._own_view()[...] = self._view(image, self._start - addr, self.strides)

    def over(self, buffer: Bytes = NO_BYTES) -> Strided:
        axes = list(zip(self.shape, self.strides, self._packed_strides(), strict=True))
        return Strided(self._start, axes, self.size, buffer, 0)

    def contiguous(self) -> Bytes | None:
        if [axis[2] for axis in self._axes] != self._packed_strides():
            return None
        return self._memory[self._offset : self._offset + self.nbytes]

    def unpack(self, data: Bytes) -> None:
        self._own_view()[...] = self._view(data, 0, self._packed_strides())

    def _pack(self, out: Bytes) -> None:
        self._view(out, 0, self._packed_strides())[...] = self._own_view()

    def _zero(self) -> None:
        view = self._own_view()
        view[...] = np.zeros((), view.dtype)

    def _last_byte(self) -> int:
        last = self._offset + sum((n - 1) * in_memory for n, _, in_memory in self._axes)
        return int(self._memory[last + self.size - 1])

    def _spelled_out(self) -> Vector:
        addrs = grid(self._start, [(n, in_file) for n, in_file, _ in self._axes])
        offsets = grid(self._offset, [(n, in_memory) for n, _, in_memory in self._axes])
        return Vector._unchecked(addrs, self.size, self._memory, offsets, in_order=True)

    def _in_memory(self) -> Pieces:
        axes = sorted(((n, step, step) for n, _, step in self._axes), key=lambda a: -abs(a[1]))
        reach = self.size
        for n, step, _ in reversed(axes):
            if abs(step) < reach:  # Rows interleave or overlap: only `as_strided` does that.
                return self._spelled_out()._in_memory()
            reach += (n - 1) * abs(step)
        addr = pointer(self._memory) + self._offset
        return Strided(addr, axes, self.size, self._memory, self._offset)


def grid(origin: int, axes: Sequence[tuple[int, int]]) -> Integers:
    """Every position of a grid of (count, stride) axes, in C order."""
    positions = np.array([origin], np.int64)
    for count, stride in axes:
        positions = (positions[:, None] + np.arange(count, dtype=np.int64) * stride).reshape(-1)
    return positions
