"""Reading a URL: merged and concurrent range requests, with a cache for small reads."""

from __future__ import annotations

import io
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

import vfd
import vfd.kit

from .remote_sources import Source

# A request costs a round trip, so the file is fetched in whole blocks, neighbours together.
_BLOCK = 64 << 10
_BLOCKS_PER_REQUEST = 64
_CACHED_BLOCKS = 256
# What is fetched at once.
_WINDOW = 16 << 20


class RangeReader(vfd.Handle):
    """Reads the version of a file that was there at opening, or raises."""

    def __init__(self, source: Source) -> None:
        self._source, self._size = source, source.size
        self._cache: OrderedDict[int, memoryview] = OrderedDict()
        self._whole: memoryview | None = None
        self._ranges_work = False

    def content_tag(self) -> str | None:
        return self._source.tag

    def size(self) -> int:
        return self._size

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        count = max(0, min(len(buffer), self._size - addr))
        number, offset = divmod(addr, _BLOCK)
        if count and number in self._cache and offset + count <= _BLOCK:
            self._cache.move_to_end(number)
            buffer[:count] = self._cache[number][offset : offset + count]
        elif count:
            self.read_vector(vfd.Vector([addr], count, buffer), context)
        return count

    def read_vector(self, request: vfd.Vector, context: vfd.Context) -> None:
        self.read_selection([request] if request.count else [], context)

    def read_selection(self, request: Sequence[vfd.Pieces], context: vfd.Context) -> None:
        for window in vfd.kit.windows(request, _WINDOW):
            wanted = [inside[0].start // _BLOCK for inside in vfd.kit.windows(window, _BLOCK)]
            for number, block in self._blocks(wanted).items():
                for pieces in vfd.kit.clip(window, number * _BLOCK, (number + 1) * _BLOCK):
                    pieces.copy_from(np.frombuffer(block, np.uint8), number * _BLOCK)

    def _blocks(self, wanted: list[int]) -> dict[int, memoryview]:
        found = {number: self._cache[number] for number in wanted if number in self._cache}
        runs: list[range] = []
        for number in (number for number in wanted if number not in found):
            if runs and runs[-1].stop == number and len(runs[-1]) < _BLOCKS_PER_REQUEST:
                runs[-1] = range(runs[-1].start, number + 1)
            else:
                runs.append(range(number, number + 1))
        spans = [(run.start * _BLOCK, min(run.stop * _BLOCK, self._size)) for run in runs]
        for run, data in zip(runs, self._fetch(spans), strict=True):
            for place, number in enumerate(run):
                found[number] = data[place * _BLOCK : (place + 1) * _BLOCK]
                if len(run) <= 2:  # Large reads would push out the metadata that is read again.
                    self._cache[number] = found[number]
        while len(self._cache) > _CACHED_BLOCKS:
            self._cache.popitem(last=False)
        return found

    def _fetch(self, spans: list[tuple[int, int]]) -> list[memoryview]:
        if self._whole is not None or not spans:
            return [self._whole[start:stop] for start, stop in spans] if self._whole else []
        if len(spans) > 1 and not self._ranges_work:
            # A server that ignores ranges would send the whole file for each.
            return self._fetch(spans[:1]) + self._fetch(spans[1:])
        answers = self._source.fetch(spans)
        for answer in answers:
            if len(answer) == self._size:
                self._whole = memoryview(answer)
                return self._fetch(spans)
        self._ranges_work = True
        return [memoryview(answer) for answer in answers]

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        raise io.UnsupportedOperation("read-only")

    def truncate(self, size: int) -> None:
        raise io.UnsupportedOperation("read-only")

    def close(self) -> None:
        self._cache.clear()
        self._whole = None
