"""Meeting a handle's `alignment`, so that whatever lies above it can move any bytes.

A *block* is `alignment` bytes at a multiple of that.

Invariants
----------
1. The handle's `read` and `write` get whole blocks, in memory that begins at such a multiple.
2. Between calls the file has its true size. A write that ends inside the last block pads it with
   zeros and then cuts those off, so a kill can leave less than a block of zeros too many.
3. One call runs at a time, since calls may share a block. They also share one *window* of memory.
"""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from vfd._driver.forwarding import Call, WrapperHandle
from vfd._driver.handle import Context, Handle
from vfd._errors import OptionError
from vfd._ranks.fork import Turn
from vfd._request.buffers import Bytes
from vfd._request.kinds import Transfer
from vfd._request.pieces import Pieces, bounds
from vfd._request.vector import Vector
from vfd._request.windows import windows

WINDOW = 16 << 20
_HUGE_PAGE = 2 << 20
# Such storage is slow to begin a transfer, so a gap of this size costs less than another call.
_GAP = 64 << 10


def aligned(handle: Handle, mode: str, ranks: int) -> Handle:
    """The handle itself if it needs no alignment, or else one over it that needs none."""
    # A released handle may have something else of that name.
    alignment = getattr(handle, "alignment", None)
    if not isinstance(alignment, int | np.integer) or alignment <= 1:
        return handle
    if ranks > 1 and mode != "r":
        raise OptionError(
            f"{type(handle).__name__} has an alignment, so ranks would undo each other's writes "
            "to one block; its driver must not say parallel=True"
        )
    return Aligned(handle)


def most_padding(handle: Handle | None) -> int:
    """How many zeros too many a kill can leave at the end of the file."""
    total = 0
    while isinstance(handle, Handle):
        total += handle.block - 1 if isinstance(handle, Aligned) else 0
        handle = getattr(handle, "inner", None)
    return total


class Aligned(WrapperHandle):
    def __init__(self, inner: Handle) -> None:
        super().__init__(inner)
        self.block = int(inner.alignment)
        self._width = max(1, WINDOW // self.block) * self.block
        self._window = np.empty(0, np.uint8)
        self._turn, self._owner = Turn(), os.getpid()

    def forward(self, call: Call) -> object:
        return self._turn.run(super().forward, call)

    def close(self) -> None:
        self._window = np.empty(0, np.uint8)
        super().close()

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        return self._turn.run(self._read, addr, np.asarray(buffer), context)

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        # All of it: after a short count, a wrapper would encode all the rest again.
        self.write_vector(Vector([addr], len(data), data), context)
        return len(data)

    def read_vector(self, request: Vector, context: Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def write_vector(self, request: Vector, context: Context) -> None:
        self.write_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self._turn.run(self._move, request, self._read_group, context)

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self._turn.run(self._move, request, self._write_group, context)

    # One piece

    def _read(self, addr: int, buffer: Bytes, context: Context) -> int:
        buffer = buffer[: self._width - addr % self._width]
        if self._is_aligned(addr, buffer):
            return self._load(addr, buffer, context)
        first, image = self._image(addr, stop := addr + len(buffer))
        count = max(0, min(first + self._load(first, image, context), stop) - addr)
        buffer[:count] = image[addr - first :][:count]
        return count

    def _in_place(self, group: Sequence[Pieces]) -> Bytes | None:
        """The caller's memory, if it is one piece that can move with no copy."""
        memory = group[0].contiguous() if len(group) == 1 == group[0].count else None
        return memory if memory is not None and self._is_aligned(group[0].start, memory) else None

    def _is_aligned(self, addr: int, memory: Bytes) -> bool:
        return not (
            addr % self.block or len(memory) % self.block or memory.ctypes.data % self.block
        )

    # Groups of pieces, each within a window

    def _move(
        self,
        request: Sequence[Pieces],
        move: Callable[[Sequence[Pieces], Context], None],
        context: Context,
    ) -> None:
        context = replace(context, transfer=Transfer.INDEPENDENT)
        for window in windows(request, self._width):
            for group in _close_together(window):
                move(group, context)

    def _read_group(self, group: Sequence[Pieces], context: Context) -> None:
        if (memory := self._in_place(group)) is not None:
            self._load_padded(group[0].start, memory, context)
            return
        first, image = self._image(*bounds(group))
        self._load_padded(first, image, context)
        for pieces in group:
            pieces.copy_from(image, first)

    def _write_group(self, group: Sequence[Pieces], context: Context) -> None:
        if (memory := self._in_place(group)) is not None:
            self._store(group[0].start, memory, context)
            return
        (start, stop), block = bounds(group), self.block
        first, image = self._image(start, stop)
        end = first + len(image)
        size = max(stop, self.inner.size()) if stop < end else end
        if len(image) <= _GAP or sum(pieces.nbytes for pieces in group) < stop - start:
            self._load_padded(first, image, context)
        else:
            if first < start:
                self._load_padded(first, image[:block], context)
            if stop < end:
                self._load_padded(end - block, image[-block:], context)
        for pieces in group:
            pieces.copy_to(image, first)
        self._store(first, image, context)
        if size < end:
            self.inner.truncate(size)

    # Whole blocks

    def _image(self, start: int, stop: int) -> tuple[int, Bytes]:
        """The address of the blocks that hold a range, and memory for them."""
        first = start - start % self.block
        size = stop - first + -stop % self.block
        if len(self._window) < size:
            # Numpy asks for huge pages for a large array, and the system pins those much sooner.
            room, page = (self._width, _HUGE_PAGE) if size > _HUGE_PAGE else (size, 1)
            memory = np.empty(room + page + self.block, np.uint8)
            for boundary in page, self.block:
                memory = memory[-memory.ctypes.data % boundary :]
            self._window = memory[:room]
        return first, self._window[:size]

    def _load(self, addr: int, image: Bytes, context: Context) -> int:
        """Returns how many bytes there were before the end of the file."""
        done = 0
        while done < len(image) and (
            count := self.inner.read(addr + done, image[done:].data, context)
        ):
            if count % self.block and addr + done + count >= self.inner.size():
                return done + count
            done += self._whole_blocks(count, len(image) - done, "read")
        return done

    def _load_padded(self, addr: int, image: Bytes, context: Context) -> None:
        image[self._load(addr, image, context) :] = 0

    def _store(self, addr: int, image: Bytes, context: Context) -> None:
        if os.getpid() != self._owner:
            raise io.UnsupportedOperation("a forked child could undo its parent's write to a block")
        while len(image):
            count = self.inner.write(addr, image.data, context)
            count = self._whole_blocks(count, len(image), "write")
            addr, image = addr + count, image[count:]

    def _whole_blocks(self, count: int, most: int, call: str) -> int:
        """What counts of a short transfer. The rest of its last block is moved again."""
        if not isinstance(count, int | np.integer) or not self.block <= count <= most:
            text = f"{type(self.inner).__name__}.{call} returned {count!r} for {most} bytes"
            raise OSError(errno.EIO, f"{text}, in blocks of {self.block}")
        return count - count % self.block


def _close_together(request: Sequence[Pieces]) -> Iterator[Sequence[Pieces]]:
    """Cut at wide gaps, unless those are narrow on average."""
    start, stop = bounds(request)
    if stop - start <= sum(pieces.nbytes + _GAP * pieces.count for pieces in request):
        yield request
        return
    for vector in Vector.batches(request):
        wide = np.flatnonzero(np.diff(vector.addrs) - vector.sizes[:-1] > _GAP) + 1
        for first, end in zip([0, *wide], [*wide, vector.count], strict=True):
            yield [vector[first:end]]
