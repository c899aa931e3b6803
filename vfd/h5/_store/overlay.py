"""Writes that are held in memory, over what the file has."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

import vfd

from .._bridge.types import Bytes


class Overlay:
    """Extents that never overlap: the last write wins."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._data: list[bytes] = []
        # The addresses of extents that are only a part of what was written.
        self._cut: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._starts)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return zip(self._starts, self._data, strict=True)

    def uncut(self) -> Iterator[tuple[int, bytes]]:
        """The writes of which nothing has been overwritten or evicted."""
        return (extent for extent in self if extent[0] not in self._cut)

    def _meeting(self, start: int, stop: int) -> range:
        first = bisect_right(self._starts, start)
        if first and self._starts[first - 1] + len(self._data[first - 1]) > start:
            first -= 1
        return range(first, bisect_left(self._starts, stop))

    def meets(self, start: int, stop: int) -> bool:
        return bool(self._meeting(start, stop))

    def put(self, addr: int, data: bytes) -> None:
        starts = self._starts
        place = bisect_left(starts, addr)
        follows = not place or starts[place - 1] + len(self._data[place - 1]) <= addr
        if not follows or (place < len(starts) and starts[place] < addr + len(data)):
            self.evict(addr, addr + len(data))
            place = bisect_left(starts, addr)
        self._starts.insert(place, addr)
        self._data.insert(place, data)
        self._cut.discard(addr)

    def put_all(self, request: Sequence[vfd.Pieces]) -> None:
        for vector in vfd.Vector.batches(request):
            for addr, memory in vector:
                self.put(addr, bytes(memory))

    def evict(self, start: int, stop: int) -> None:
        met = self._meeting(start, stop)
        if not met:
            return
        first, last = self._starts[met[0]], self._starts[met[-1]]
        head = self._data[met[0]][: max(0, start - first)]
        tail = self._data[met[-1]][stop - last :]
        kept = [(addr, data) for addr, data in ((first, head), (stop, tail)) if data]
        self._starts[met.start : met.stop] = [addr for addr, _ in kept]
        self._data[met.start : met.stop] = [data for _, data in kept]
        self._cut.update(addr for addr, _ in kept)

    def show_at(self, addr: int, memory: Bytes) -> int:
        """Put the held bytes into `memory`, which stands for the file from `addr` on.

        Returns how many there were.
        """
        shown = 0
        for index in self._meeting(addr, addr + len(memory)):
            offset = self._starts[index] - addr
            data = memoryview(self._data[index])[max(0, -offset) : len(memory) - offset]
            memory.data[max(0, offset) : max(0, offset) + len(data)] = data
            shown += len(data)
        return shown

    def show_in(self, request: Sequence[vfd.Pieces]) -> None:
        """Put the held bytes into a request that has just been read."""
        for pieces in request:
            for index in self._meeting(pieces.start, pieces.stop):
                addr, data = self._starts[index], self._data[index]
                for inside in pieces.within(addr, addr + len(data)):
                    inside.copy_from(np.frombuffer(data, np.uint8), addr)
