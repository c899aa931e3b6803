"""Appending to one rank's lane the records that its writes need."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vfd._driver.handle import Context, Handle
from vfd._file.journal import format as stored
from vfd._file.journal.format import CELL, MOST_OLD_BYTES, MOST_PROBE_BYTES, Kind
from vfd._file.journal.log import Log
from vfd._file.journal.ranges import Ranges
from vfd._ranks.owned import OwnedTeam
from vfd._request.pieces import Pieces, bounds, clip
from vfd._request.vector import MAX_ADDRESS, Vector, as_vector

# Listing a piece and gathering it costs about as much as saving a gap of this size along with it.
GAP_BYTES = 64
# A loop over the same bytes adds this many probes to a transaction, and then nothing more.
_MOST_REPEATS = 1024
_MOST_LAYOUTS = 1 << 14
# So few pieces are saved sooner one by one than with arrays.
_FEW_PIECES = 4
# Enough for a watched place to be written byte by byte. After that it proves nothing.
_MOST_NOTES = stored.WATCHED_BYTES + 16
_SAMPLES, _SAMPLE_BYTES = 16, 128


class Saver:
    """Call `publish` after saving, and before the write: until then no record counts."""

    def __init__(self, log: Log, team: OwnedTeam, commit: int) -> None:
        self.log, self._team, self._lane = log, team, team.rank
        self._context = Context(team=team)
        self.end, self.count = stored.FIRST_RECORD_AT, 0
        self._previous_bytes = self._time = 0
        self._withheld: tuple[int, bytes] | None = None
        self._body = np.empty(stored.MOST_BODY_BYTES + 2 * CELL, np.uint8).data
        self._saved = Ranges()
        self._layouts: set[int] = set()
        self._notes = Counter[int]()
        self._commit, self._count_at_start, self._repeats = commit, 0, 0

    def begin(self, commit: int) -> None:
        """A new transaction, in which nothing has been saved."""
        self._commit = commit
        if self.count != self._count_at_start:
            self._count_at_start, self._repeats = self.count, 0
            self._saved.clear()
            self._layouts.clear()
            self._notes.clear()

    def save_range(self, handle: Handle, start: int, stop: int, new: bytes | memoryview) -> None:
        """Save all from `start` to `stop`. `new` is as much as is known of what will be there."""
        for first in range(start, stop, MOST_OLD_BYTES):
            end = min(stop, first + MOST_OLD_BYTES)
            probe = new[first - start :][: min(end - first, MOST_PROBE_BYTES)]
            if self._saved.covers(first, end):
                self._repeat(first, end, probe)
                continue
            used = self._put_probe(probe)
            old = self._body[used : used + end - first]
            handle.read_fully(first, old, self._context)
            self._append_old(first, end, used, 0, old)
            self._saved.add(first, end)

    def save_request(self, handle: Handle, request: Sequence[Pieces]) -> None:
        """On several ranks it saves no gaps: another rank may be writing them at this moment."""
        if sum(pieces.count for pieces in request) <= _FEW_PIECES:
            for addr, new in as_vector(request):
                self.save_range(handle, addr, addr + len(new), new)
            return
        gap = GAP_BYTES if self._team.size == 1 else 0
        if _is_dense(request, gap):
            self.save_range(handle, *bounds(request), _first_bytes(request))
            return
        for vector in _portions(request):
            if _is_dense([vector], gap):
                self.save_range(handle, vector.start, vector.stop, _first_bytes([vector]))
            else:
                self._save_vector(handle, vector)

    def _save_vector(self, handle: Handle, vector: Vector) -> None:
        listed = np.concatenate([vector.addrs, vector.sizes], dtype="<i8").tobytes()
        start, stop, probe = vector.start, vector.stop, _first_bytes([vector])
        if hash(listed) in self._layouts or self._saved.covers(start, stop):
            self._repeat(start, stop, probe)
            return
        used = self._put_probe(probe)
        self._body[used : used + len(listed)] = listed
        old = self._body[used + len(listed) :][: vector.nbytes]
        handle.read_vector(vector.over(np.asarray(old)), self._context)
        self._append_old(start, stop, used, vector.count, old)
        if len(self._layouts) < _MOST_LAYOUTS:
            self._layouts.add(hash(listed))

    def note_new(self, request: Sequence[Pieces], committed: int) -> None:
        """Note what is written to the watched places past the `committed` size.

        Those bytes need no undoing. But a rollback cuts them off, and must know that they are ours.
        """
        start, stop = bounds(request)
        for first, end in stored.watched(max(start, committed), stop):
            place = stored.first_watched(first)
            if self._notes[place] <= _MOST_NOTES and (inside := clip(request, first, end)):
                self._note_at(place, as_vector(inside))

    def note_new_range(self, addr: int, data: memoryview, committed: int) -> None:
        """The same for one range. Arrays would take as long as many small commits."""
        for first, end in stored.watched(max(addr, committed), addr + len(data)):
            place = stored.first_watched(first)
            if self._notes[place] <= _MOST_NOTES:
                self._note_at(place, [(first, data[first - addr : end - addr])])

    def _note_at(self, place: int, pieces: Iterable[tuple[int, memoryview]]) -> None:
        for addr, new in pieces:
            self._notes[place] += 1
            self._body[: len(new)] = new
            self._append(Kind.AGAIN, addr, addr + len(new), len(new), 0, len(new))
        if self._notes[place] > _MOST_NOTES:
            self.note_unknown(place, place + stored.WATCHED_BYTES)

    def note_unknown(self, start: int, stop: int) -> None:
        """What earlier records say of this range may no longer hold."""
        self._append(Kind.AGAIN, start, stop, 0, 0, 0)

    def note_cut(self, start: int, stop: int) -> None:
        self._append(Kind.CUT, start, stop, 0, 0, 0)

    def sample(self, handle: Handle, size: int) -> None:
        """Note what a commit holds at powers of two, where formats have headers, and throughout."""
        places = {0, *(1 << power for power in range(9, min(size.bit_length(), 21)))}
        places |= {max(0, size * i // _SAMPLES - _SAMPLE_BYTES) for i in range(1, _SAMPLES + 1)}
        reached = 0
        for start in sorted(places):
            if reached <= start < size:
                count = min(_SAMPLE_BYTES, size - start)
                handle.read_fully(start, self._body[:count], self._context)
                self._append(Kind.SAMPLE, start, reached := start + count, count, 0, count)

    def publish(self) -> None:
        """Write the first new header. The records behind it then appear all at once."""
        if self._withheld:
            offset, header = self._withheld
            self._withheld, synced = None, self.log.header.synced
            if synced:
                self.log.sync()
            self.log.write(self._lane, offset, header)
            if synced:
                self.log.sync()

    def _put_probe(self, probe: bytes | memoryview) -> int:
        if self._repeats > _MOST_REPEATS:  # A write that is not noted could falsify it.
            return 0
        self._body[: len(probe)] = probe
        return len(probe)

    def _repeat(self, start: int, stop: int, probe: bytes | memoryview) -> None:
        if self._repeats < _MOST_REPEATS:
            used = self._put_probe(probe)
            self._append(Kind.AGAIN, start, stop, used, 0, used)
        elif self._repeats == _MOST_REPEATS:
            self.note_unknown(0, MAX_ADDRESS)
        self._repeats += 1

    def _append_old(self, start: int, stop: int, probe: int, pieces: int, old: memoryview) -> None:
        used = probe + 16 * pieces
        if _all_zero(old):
            self._append(Kind.ZEROS, start, stop, probe, pieces, used)
        else:
            self._append(Kind.OLD, start, stop, probe, pieces, used + len(old))

    def _append(
        self, kind: Kind, start: int, stop: int, probe: int, pieces: int, used: int
    ) -> None:
        """The body is the first `used` bytes of `_body`."""
        body = self._body[:used]
        self._time = max(self._time, time.time_ns())
        fields = stored.RECORD.pack(
            *(self._commit, self._team.steps, self._time, kind, probe, pieces, start, stop),
            *(used, stored.checksum(body), self._previous_bytes),
        )
        header = stored.cell(fields, self.log.header.identity)
        room = stored.room_for(used)
        self._body[used:room] = stored.ZEROS[: room - used]  # The padding, and the lane's new end.
        self.log.write(self._lane, self.end + CELL, self._body[:room])
        if self._withheld is None:
            self._withheld = self.end, header
        else:
            self.log.write(self._lane, self.end, header)
        self._previous_bytes = room
        self.end += room
        self.count += 1


def _is_dense(request: Sequence[Pieces], gap: int) -> bool:
    start, stop = bounds(request)
    return stop - start <= sum(pieces.nbytes + gap * pieces.count for pieces in request)


def _first_bytes(request: Sequence[Pieces]) -> memoryview:
    """The start of the lowest piece."""
    lowest = min(request, key=lambda pieces: pieces.start)
    head = lowest.within(lowest.start, lowest.start + MOST_PROBE_BYTES)
    return next(iter(next(Vector.batches(head))))[1]


def _portions(request: Sequence[Pieces]) -> Iterator[Vector]:
    """Sorted vectors that each fit in a record."""
    for batch in Vector.batches(request):
        if batch.sizes.max() > MOST_OLD_BYTES:
            batch = batch.split(MOST_OLD_BYTES)
        ends, first = np.cumsum(batch.sizes), 0
        while first < batch.count:
            room = MOST_OLD_BYTES + (int(ends[first - 1]) if first else 0)
            end = min(int(ends.searchsorted(room, "right")), first + stored.MOST_PIECES)
            yield batch[first:end]
            first = end


def _all_zero(data: memoryview) -> bool:
    if data[0] or data[-1] or data[len(data) // 2]:
        return False
    return stored.ZEROS.startswith(data)
