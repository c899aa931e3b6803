"""The fetched bytes of a file, as extents that never overlap."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterator

from .remote_sources import Span

# Small extents are mostly metadata, which is read again. Large ones may not push them out of this
# much of the cache.
_SMALL, _RESERVED = 128 << 10, 16 << 20
# About what Python spends on an extent.
_OVERHEAD = 512


class _Queue:
    """Extents by their address, the least recently used first."""

    def __init__(self) -> None:
        self.extents: OrderedDict[int, bytes] = OrderedDict()
        self.cost = 0


class Extents:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._small, self._large = _Queue(), _Queue()

    def add(self, addr: int, data: bytes) -> None:
        queue = self._small if len(data) <= _SMALL else self._large
        queue.extents[addr] = data
        queue.cost += len(data) + _OVERHEAD
        insort(self._starts, addr)

    def within(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """Each extent that has bytes of this range, after its address. That counts as a use."""
        for place in range(max(bisect_right(self._starts, start) - 1, 0), len(self._starts)):
            addr = self._starts[place]
            if addr >= stop:
                return
            extents = (self._small if addr in self._small.extents else self._large).extents
            if addr + len(extents[addr]) > start:
                extents.move_to_end(addr)
                yield addr, extents[addr]

    def holding(self, start: int, stop: int) -> tuple[int, bytes] | None:
        """The one extent that has all of this range, if there is one."""
        for addr, data in self.within(start, start + 1):
            if stop <= addr + len(data):
                return addr, data
        return None

    def lacking(self, spans: list[Span]) -> list[Span]:
        found = []
        for start, stop in spans:
            for addr, data in self.within(start, stop):
                if start < addr:
                    found.append((start, addr))
                start = addr + len(data)
            if start < stop:
                found.append((start, stop))
        return found

    def trim(self, budget: int) -> None:
        while self._small.cost + self._large.cost > budget:
            queue = self._small if self._small.cost > _RESERVED else self._large
            addr, data = queue.extents.popitem(last=False)
            queue.cost -= len(data) + _OVERHEAD
            del self._starts[bisect_right(self._starts, addr) - 1]
