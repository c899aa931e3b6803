"""A rank's own writes to unfiltered datasets, kept until its collective block ends."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence

import vfd
from vfd.kit import first_overlap, totals

from .._bridge.types import Bytes
from .._store.store import write_request
from .spool import Spool

# Pieces of this size gain nothing from waiting for other ranks' pieces.
_LARGE_PIECE = 32 << 10
# Nor do a block's first few pieces, and a block with no others ends in a single step.
_FEW_PIECES = 8
# Pieces of this size cost less to write alone than to keep in a temporary file.
_COARSE_PIECE = 4 << 10

_Entry = Callable[[], tuple[vfd.Pieces, Bytes]]


class Queue:
    def __init__(self, file: vfd.File, spool: Spool, round_bytes: int) -> None:
        self._file, self._spool, self._most = file, spool, round_bytes
        self.clear()

    def clear(self) -> None:
        self._rounds: list[list[_Entry]] = []
        self._round_bytes = self._small_pieces = 0
        # The edges of the stretches that hold queued pieces: start, stop, start, stop and so on.
        self._edges: list[int] = []

    @property
    def rounds(self) -> int:
        return len(self._rounds)

    def meets(self, start: int, stop: int) -> bool:
        place = bisect_right(self._edges, start)
        return place % 2 == 1 or bisect_left(self._edges, stop) > place

    def _gains_nothing(self, count: int, size: int) -> bool:
        if size >= count * (_LARGE_PIECE if self._spool.has_room(size) else _COARSE_PIECE):
            return True
        self._small_pieces += count
        return self._small_pieces <= _FEW_PIECES

    def follows(self, request: Sequence[vfd.Pieces]) -> bool:
        """Whether it may have to come after something that is queued."""
        return bool(self._edges) and any(self.meets(p.start, p.stop) for p in request)

    def passes(self, addr: int, size: int) -> bool:
        """Whether one piece may be written at once."""
        return self._gains_nothing(1, size) and not self.meets(addr, addr + size)

    def write(self, request: Sequence[vfd.Pieces]) -> None:
        if self._gains_nothing(*totals(request)) and not self.follows(request):
            write_request(self._file, request)
            return
        for pieces in request:
            first = bisect_left(self._edges, pieces.start)
            last = bisect_right(self._edges, pieces.stop)
            self._edges[first:last] = [pieces.start] * (1 - first % 2) + [pieces.stop] * (
                1 - last % 2
            )
            for part in _parts(pieces, self._most // 3):
                self._keep(part)

    def _keep(self, pieces: vfd.Pieces) -> None:
        """A copy, since the caller may reuse its array before the block ends."""
        size = _weight(pieces)
        if not self._rounds or self._round_bytes >= self._most:
            self._rounds.append([])
            self._round_bytes = 0
        self._rounds[-1].append(self._spool.keep((pieces.over(), pieces.pack()), size))
        self._round_bytes += size

    def take(self) -> Iterator[list[vfd.Pieces]]:
        """Empty the queue, a round at a time."""
        rounds = self._rounds[::-1]
        self.clear()
        while rounds:
            yield [layout.over(data) for layout, data in (entry() for entry in rounds.pop())]

    def write_alone(self) -> None:
        for request in self.take():
            write_in_order(self._file, request)


def write_in_order(file: vfd.File, request: Sequence[vfd.Pieces]) -> None:
    """In one call, unless some pieces overlap: then one by one, so that the last write wins."""
    if request and first_overlap(request) is None:
        write_request(file, request)
        return
    for pieces in request:
        write_request(file, [pieces])


def _weight(pieces: vfd.Pieces) -> int:
    return pieces.nbytes + (16 * pieces.count if isinstance(pieces, vfd.Vector) else 0)


def _parts(pieces: vfd.Pieces, most: int) -> Iterator[vfd.Pieces]:
    """Cut at round addresses, so that the ranks' interleaved shares are cut at the same ones."""
    if _weight(pieces) <= most or pieces.nbytes == 1:
        yield pieces
        return
    start, stop = pieces.start, pieces.stop
    bits = (start ^ (stop - 1)).bit_length() - 1
    middle = (stop - 1) >> bits << bits
    for half in (*pieces.within(start, middle), *pieces.within(middle, stop)):
        yield from _parts(half, most)
