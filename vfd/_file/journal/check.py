"""Whether a log belongs to the file beside it.

Somebody may have restored a backup, or gone on writing the file with a tool that knows nothing of
journals. Rolling back would then destroy it. Names, inodes and times do not survive a copy, so the
evidence is the content: the file must be one that the log's writer could have left.
"""

from __future__ import annotations

import errno
from bisect import bisect_left
from collections import deque
from typing import NamedTuple

import numpy as np

from vfd._driver.handle import Context, Handle
from vfd._errors import DamagedError
from vfd._file.journal.format import MOST_PROBE_BYTES, Kind, Promise, Record, Status, watched
from vfd._file.journal.log import Log
from vfd._request.overlay import fill_from
from vfd._request.vector import Vector

_MOST_OF_A_KIND = 64


class Survey(NamedTuple):
    """What one pass over a log has found. Its size does not depend on the log's."""

    lasts: list[Record]  # The last record of each lane.
    probed: list[Record]  # Some records whose probes are worth comparing.
    least_size: int
    most_size: int


def survey(log: Log, status: Status) -> Survey:
    lasts, least, most = [], status.size, status.size
    # Samples, committed writes and uncommitted writes: the latest of each, and the lowest write.
    latest: list[deque[Record]] = [deque(maxlen=_MOST_OF_A_KIND) for _ in range(3)]
    lowest: dict[int, Record] = {}
    log.require_end(log.header.lanes - 1, None)
    for lane in reversed(log.lanes()):  # Rank 0 usually writes the headers, so it has last say.
        record = None
        for record in log.records(lane):
            group = 0 if record.kind == Kind.SAMPLE else 1 + (record.commit >= status.commit)
            if record.kind == Kind.CUT and record.commit >= status.commit:
                least = min(least, record.start)
            if record.probe_bytes and (group or record.commit <= status.commit):
                latest[group].append(record)
                if record.start <= lowest.get(group, record).start:
                    lowest[group] = record
        log.require_end(lane, record)
        lasts += [record] if record else []
        most = max(most, log.reach(lane))
    probed = {*lowest.values(), *(record for group in latest for record in group)}
    return Survey(lasts, sorted(probed, key=lambda record: record.start), least, most)


class _Witness:
    """The place of one probe, and which of the bytes there the log explains."""

    def __init__(self, record: Record, handle: Handle, status: Status) -> None:
        self.record, self._commit = record, status.commit
        self.start, self.stop = record.start, record.start + record.probe_bytes
        self._now = np.empty(record.probe_bytes, np.uint8)
        handle.read_fully(self.start, self._now.data, Context())
        self._committed = self._now.copy()
        self._explained_now = np.zeros(record.probe_bytes, bool)
        # Only an earlier write, or a sample, tells what the last commit held.
        tells = record.commit < status.commit or record.kind == Kind.SAMPLE
        self._explained_committed = np.full(record.probe_bytes, not tells)

    def is_touched_by(self, record: Record) -> bool:
        since = min(self.record.commit, self._commit)
        return record.commit >= since and record.start < self.stop and self.start < record.stop

    def hear(self, record: Record, probe: memoryview, old: Vector | None) -> None:
        """Take in a record, with the bytes that it would put back. The newest come first."""
        if old is not None:
            fill_from([Vector([self.start], len(self._committed), self._committed)], old)
        if record.commit >= self._commit and record.kind != Kind.SAMPLE:
            explained, found = self._explained_now, self._now
        elif record.kind != Kind.SAMPLE or record == self.record:
            explained, found = self._explained_committed, self._committed
        else:
            return
        addrs = np.arange(max(self.start, record.start), min(self.stop, record.stop))
        known = addrs < record.start + len(probe)
        explained[addrs[~known] - self.start] = True  # Past its probe, it wrote who knows what.
        written = np.asarray(probe)[addrs[known] - record.start]
        explained[addrs[known] - self.start] |= found[addrs[known] - self.start] == written

    def unexplained(self) -> int | None:
        fine = self._explained_committed & (self._explained_now | (self._now == self._committed))
        return None if fine.all() else self.start + int(fine.argmin())


class _Newcomer(_Witness):
    """A watched place past the committed size. It holds zeros, or what a record says."""

    def __init__(self, start: int, stop: int, handle: Handle, status: Status) -> None:
        place = Record(status.commit, 0, 0, 0, 0, Kind.AGAIN, stop - start, 0, start, stop, 0, 0, 0)
        super().__init__(place, handle, status)
        self._committed[:] = 0


def require_match(log: Log, status: Status, found: Survey, handle: Handle) -> None:
    """Raise `DamagedError` unless the log's writer could have left the file as it is."""
    size = handle.size()
    if size < found.least_size:
        raise _mismatch(log, f"the file has {size} bytes, but had at least {found.least_size}")
    # The reach is never synced, so after a power cut the file may be longer.
    if size > found.most_size and not log.header.synced:
        raise _mismatch(log, f"the file has {size} bytes, but had at most {found.most_size}")
    witnesses = [_Witness(record, handle, status) for record in found.probed]
    if Promise.WATCHES in log.promises:
        witnesses += [_Newcomer(*place, handle, status) for place in watched(status.size, size)]
        witnesses.sort(key=lambda witness: witness.start)
    starts = [witness.start for witness in witnesses]
    oldest = min([status.commit, *(record.commit for record in found.probed)])
    for record in log.backwards(found.lasts):
        if record.commit < oldest:
            break
        first = bisect_left(starts, record.start - MOST_PROBE_BYTES)
        near = witnesses[first : bisect_left(starts, record.stop)]
        if met := [witness for witness in near if witness.is_touched_by(record)]:
            probe = log.body(record)[: record.probe_bytes]
            undone = record.undoes and record.commit >= status.commit
            old = log.old_bytes(record) if undone else None
            for witness in met:
                witness.hear(record, probe, old)
    for witness in witnesses:
        if (addr := witness.unexplained()) is not None:
            raise _mismatch(log, f"byte {addr} of the file is not what the journal's writer left")


def _mismatch(log: Log, why: str) -> DamagedError:
    return DamagedError(
        errno.EIO,
        f"the journal does not match {log.file!r}: {why}. The file was replaced or written since "
        "its writer died, and nothing has been changed now. To keep the file as it is, remove the "
        "journal. To go back to the last commit, put back the file that the writer left",
        log.path,
    )
