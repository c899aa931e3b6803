"""Reading a URL: concurrent range requests, for only the bytes that are not yet in a cache."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

import vfd
import vfd.kit

from .remote_extents import Extents
from .remote_sources import Source, Span
from .remote_spans import ReadAhead, covering, joined

_CACHE = 48 << 20
# A read is planned in windows of addresses, and fetched in rounds of about as many bytes.
_WINDOW = 16 << 20
# A longer span is cut, since several connections are quicker than one.
_REQUEST = 4 << 20


class RangeReader(vfd.Handle):
    """Reads the version of a file that was there at opening, or raises."""

    def __init__(self, source: Source) -> None:
        self._source, self._size = source, source.size
        self._cache, self._keeps_all = Extents(), source.size <= _CACHE
        self._ahead = ReadAhead(source.size, self._keeps_all)
        self._ranges_work = False

    def content_tag(self) -> str | None:
        return self._source.tag

    def size(self) -> int:
        return self._size

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        count = max(0, min(len(buffer), self._size - addr))
        if held := self._cache.holding(addr, addr + count):
            start, data = held
            buffer[:count] = memoryview(data)[addr - start : addr - start + count]
        elif count:
            self.read_vector(vfd.Vector([addr], count, buffer), context)
        return count

    def read_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        if request and (held := self._cache.holding(*vfd.kit.bounds(request))):
            _fill(request, *held)
            return
        # Windows that lie far apart share a round, or a sparse read would wait for each in turn.
        waiting: list[tuple[Sequence[vfd.Pieces], list[Span]]] = []
        lacking: list[Span] = []
        total = 0
        for window in vfd.kit.windows(request, _WINDOW):
            needed, worthwhile = covering(window)
            waiting.append((window, needed))
            if self._cache.lacking(needed):
                more = self._cache.lacking(worthwhile)
                lacking += more
                total += sum(stop - start for start, stop in more)
            if total >= _WINDOW:
                self._round(waiting, lacking)
                waiting, lacking, total = [], [], 0
        self._round(waiting, lacking)

    def _round(
        self, waiting: list[tuple[Sequence[vfd.Pieces], list[Span]]], lacking: list[Span]
    ) -> None:
        try:
            if lacking:
                spans = self._cache.lacking(self._ahead.widened(joined(lacking)))
                self._fetch([part for span in spans for part in _cut(*span)])
            for window, needed in waiting:
                for addr, data in dict(e for s in needed for e in self._cache.within(*s)).items():
                    _fill(vfd.kit.clip(window, addr, addr + len(data)), addr, data)
        finally:
            if not self._keeps_all:
                self._cache.trim(_CACHE)

    def _fetch(self, spans: list[Span]) -> None:
        # A server that ignores ranges would send the whole file for each, so one goes first.
        for batch in [spans] if self._ranges_work else filter(None, [spans[:1], spans[1:]]):
            for (start, _), answer in zip(batch, self._source.fetch(batch), strict=True):
                if len(answer) == self._size:
                    self._cache, self._keeps_all = Extents(), True
                    self._cache.add(0, answer)
                    return
                self._cache.add(start, answer)
            self._ranges_work = True

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        raise io.UnsupportedOperation("read-only")

    def truncate(self, size: int) -> None:
        raise io.UnsupportedOperation("read-only")

    def close(self) -> None:
        self._cache = Extents()


def _cut(start: int, stop: int) -> list[Span]:
    """Parts of equal size, so that a span just over the limit leaves no scrap."""
    parts = max(1, round((stop - start) / _REQUEST))
    edges = [start + (stop - start) * part // parts for part in range(parts + 1)]
    return list(pairwise(edges))


def _fill(request: Sequence[vfd.Pieces], addr: int, data: bytes) -> None:
    for pieces in request:
        pieces.copy_from(np.frombuffer(data, np.uint8), addr)
