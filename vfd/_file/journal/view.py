"""One commit of a file, as seen through the records of all that has changed since."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from vfd._errors import DamagedError
from vfd._file.journal import format as stored
from vfd._file.journal.format import NO_STAMP, Kind, Record, State, Status
from vfd._file.journal.log import Log
from vfd._file.journal.ranges import Ranges
from vfd._file.version import Version
from vfd._request.overlay import fill_from
from vfd._request.pieces import Pieces, bounds
from vfd._request.vector import Vector

# Past either of these a reader has fallen too far behind. The records of the transaction that
# follows its commit are never too many, since there may be no newer commit to go to.
MOST_RECORDS, MOST_LOGS = 1 << 17, 64
_TOO_MANY = "Too much has changed since its commit"
_KEPT_LOADED = 32


class Behind(DamagedError):
    """The reader can no longer tell what its commit held."""


def is_about(log: Log, status: Status, file: os.stat_result) -> bool:
    """False for a log whose writer has ended, or whose file has not arrived yet."""
    if status.state == State.PENDING:
        # Inodes are used again, so that alone could name the old file's copy.
        return (file.st_ino, file.st_mtime_ns) == (log.header.inode, log.header.stamp)
    return status.state == State.ACTIVE or (status.stamp == NO_STAMP and status.commit >= 0)


class View:
    """`log` is the one that `position` names, and `fd` is open on the file.

    `earlier` is a view of an older commit, which saves searching the log from its start.
    `beneath` says whether the logs must lie beneath a wrapper, or is None if any will do.
    """

    def __init__(
        self,
        file: str,
        fd: int,
        position: Version,
        log: Log | None,
        earlier: View | None,
        beneath: bool | None = None,
    ) -> None:
        self.position, self._beneath = position, beneath
        self.uncut = position.size  # From here on, the file has been cut and the log has it all.
        self.aliases = {(position.log, position.number)}  # Other logs may name this commit too.
        self.starts: dict[int, int] = {}  # For each lane of the first log, how much is older.
        self._file, self._fd = file, fd
        self._index = np.empty((5, 64), np.int64)  # Each record's start, stop, log, lane, offset.
        self._count = 0
        self._covered = Ranges()
        self._waiting: list[Record] = []
        self._logs: list[Log] = []  # Those that the index refers to. The last is being followed.
        self._loaded: dict[tuple[int, ...], Vector] = {}
        self._stamp = NO_STAMP if log else position.number
        self._lost: str | None = None
        if log:
            if earlier and earlier.position.log == position.log:
                self.starts = dict(earlier.starts)
            self._follow(log, position.number, self.starts | {0: position.resume})

    @property
    def log(self) -> Log | None:
        """The one that is being followed, if there has been any."""
        return self._logs[-1] if self._logs else None

    def close(self) -> None:
        self._count = 0
        self._loaded.clear()
        self._waiting.clear()
        while self._logs:
            self._logs.pop().close()

    def lay_over(self, request: Sequence[Pieces]) -> None:
        """Put the commit's bytes into what was just read, wherever they have been changed."""
        start, stop = bounds(request)
        index = self._index[:, : self._count]
        for entry in index[:, (index[0] < stop) & (index[1] > start)].T.tolist()[::-1]:
            if any(pieces.within(entry[0], entry[1]) for pieces in request):
                fill_from(request, self._old_bytes(*entry[2:]))

    def has_records(self, start: int, stop: int) -> bool:
        index = self._index[:, : self._count]
        return bool(self._count and ((index[0] < stop) & (index[1] > start)).any())

    def _old_bytes(self, *place: int) -> Vector:
        if place not in self._loaded:
            if len(self._loaded) >= _KEPT_LOADED:
                del self._loaded[next(iter(self._loaded))]
            log = self._logs[place[0]]
            if (record := log.record_at(*place[1:])) is None:
                raise log.damaged("a record has vanished")
            self._loaded[place] = log.old_bytes(record)
        return self._loaded[place]

    # Following the logs

    def catch_up(self) -> None:
        """Take in all records that were published before this call."""
        looked_again = False
        while self._lost is None:
            status = None
            if self._logs:
                status = self._logs[-1].status()  # First: if it is sealed, the scan misses nothing.
                self._scan(self._logs[-1])
                if status.state != State.SEALED:
                    return
                self._stamp = status.stamp
            if self._move_on(status):
                looked_again = False
            elif self._is_unchanged(status):
                return
            elif looked_again:
                self.give_up("The file has been changed, and the journal of that is gone")
            else:
                looked_again = True  # A writer may have begun, or ended, just now.
        self.give_up(self._lost)

    def _move_on(self, last: Status | None) -> bool:
        """Go on to the log that continues what has been followed, if that is the one in place."""
        log = Log.open(self._file)
        if log is None:
            return False
        header, ended = log.header, self._logs[-1].header.identity if self._logs else None
        if header.follows:
            continues = header.follows == ended
        else:
            continues = (header.stamp, header.inode) == (self._stamp, os.fstat(self._fd).st_ino)
        if not continues or header.identity == ended:
            log.close()
            return False
        if last is None or (ended, last.commit) in self.aliases:
            self.aliases.add((header.identity, header.first_commit))
        self._follow(log, 0, {})
        return True

    def _is_unchanged(self, last: Status | None) -> bool:
        if last and last.stamp == NO_STAMP:  # Its successor is not in place yet.
            return last.commit >= 0 and self._logs[-1].is_in_place()
        if last and (self._logs[-1].header.identity, last.commit) in self.aliases:
            self.aliases.add((0, last.stamp))
        return os.fstat(self._fd).st_mtime_ns == self._stamp

    def _follow(self, log: Log, commit: int, offsets: dict[int, int]) -> None:
        if self._logs and not (self._index[2, : self._count] == len(self._logs) - 1).any():
            self._logs.pop().close()
        self._logs.append(log)
        self._since, self._offsets = commit, offsets
        if self._beneath not in (None, log.is_beneath):
            self.give_up("A writer has its journal on the other side of a wrapper")
        if len(self._logs) > MOST_LOGS:
            self.give_up(f"It would have to keep over {MOST_LOGS} journals open")

    def give_up(self, why: str) -> NoReturn:
        self._lost = why
        self.close()
        raise Behind(errno.ESTALE, f"this reader has fallen too far behind; call refresh(). {why}")

    def _scan(self, log: Log) -> None:
        """Lanes are read one after another, so a record can be found before an earlier one.

        A second pass finds all that is earlier than what the first found. The rest has to wait.
        """
        self._find_records(log)
        if not self._waiting:
            return
        newest = max(self._waiting)
        if log.header.lanes > 1:
            self._find_records(log)
        for record in sorted(record for record in self._waiting if record <= newest):
            self._accept(record)
        self._waiting = [record for record in self._waiting if record > newest]

    def _find_records(self, log: Log) -> None:
        for lane in log.lanes() if log.header.lanes > 1 else (0,):
            for record in log.records(lane, self._offsets.get(lane, stored.FIRST_RECORD_AT)):
                following = record.offset + stored.room_for(record.body_bytes)
                if record.commit < self._since:
                    self.starts[lane] = following
                elif self._matters(record):
                    self._waiting.append(record)
                self._offsets[lane] = following
                if len(self._waiting) > MOST_RECORDS and self._is_later(record):
                    self.give_up(_TOO_MANY)

    def _is_later(self, record: Record) -> bool:
        """Whether there has been another commit between this view's and the record."""
        return (self._logs[-1].header.identity, record.commit) not in self.aliases

    def _matters(self, record: Record) -> bool:
        if record.kind == Kind.CUT:
            return record.start < self.uncut
        stop = min(record.stop, self.position.size)
        return (
            record.undoes and record.start < stop and not self._covered.covers(record.start, stop)
        )

    def _accept(self, record: Record) -> None:
        if not self._matters(record):
            return
        if record.kind == Kind.CUT:
            self.uncut = record.start
            return
        if self._count >= MOST_RECORDS and self._is_later(record):
            self.give_up(_TOO_MANY)
        if self._count == self._index.shape[1]:
            self._index = np.concatenate([self._index, self._index], axis=1)
        entry = record.start, record.stop, len(self._logs) - 1, record.lane, record.offset
        self._index[:, self._count] = entry
        self._count += 1
        if not record.pieces:
            self._covered.add(record.start, record.stop)
