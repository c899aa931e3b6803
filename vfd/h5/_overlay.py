"""Writes that are held in memory, over what the file has."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from vfd._request.pieces import Pieces
from vfd._request.vector import Vector


class Overlay:
    """Extents that never overlap: the last write wins."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._data: list[bytes] = []

    def __bool__(self) -> bool:
        return bool(self._starts)

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return zip(self._starts, self._data, strict=True)

    def _meeting(self, start: int, stop: int) -> slice:
        first = bisect_right(self._starts, start)
        if first and self._starts[first - 1] + len(self._data[first - 1]) > start:
            first -= 1
        return slice(first, bisect_left(self._starts, stop))

    def put(self, addr: int, data: bytes) -> None:
        self.evict(addr, addr + len(data))
        place = bisect_left(self._starts, addr)
        self._starts.insert(place, addr)
        self._data.insert(place, data)

    def put_all(self, request: Sequence[Pieces]) -> None:
        for vector in Vector.batches(request):
            for addr, memory in vector:
                self.put(addr, bytes(memory))

    def evict(self, start: int, stop: int) -> None:
        met = self._meeting(start, stop)
        if met.start >= met.stop:
            return
        first, last = self._starts[met.start], self._starts[met.stop - 1]
        head = self._data[met.start][: max(0, start - first)]
        tail = self._data[met.stop - 1][stop - last :]
        kept = [(addr, data) for addr, data in ((first, head), (stop, tail)) if data]
        self._starts[met] = [addr for addr, _ in kept]
        self._data[met] = [data for _, data in kept]

    def show_in(self, request: Sequence[Pieces]) -> None:
        """Put the held bytes into a request that has just been read."""
        for pieces in request:
            met = self._meeting(pieces.start, pieces.stop)
            for addr, data in zip(self._starts[met], self._data[met], strict=True):
                for inside in pieces.within(addr, addr + len(data)):
                    inside.copy_from(np.frombuffer(data, np.uint8), addr)

    def changed_by(self, request: Sequence[Pieces]) -> list[Pieces]:
        """The bytes of a write that differ from those held here, or that are not held."""
        changes: list[Pieces] = []
        for vector in Vector.batches(request):
            new = vector.pack()
            old = ~new
            self.show_in([vector.over(old)])
            edges = np.flatnonzero(np.diff(new != old, prepend=False, append=False))
            ends = np.cumsum(vector.sizes)
            cuts = np.union1d(edges, ends)
            firsts = np.append(0, cuts[:-1])
            keep = (firsts < cuts) & (edges.searchsorted(firsts, "right") % 2 == 1)
            firsts, sizes = firsts[keep], (cuts - firsts)[keep]
            shifts = vector.addrs + vector.sizes - ends
            addrs = firsts + shifts[ends.searchsorted(firsts, "right")]
            changes += [Vector._unchecked(addrs, sizes, new, firsts)] if len(addrs) else []
        return changes
