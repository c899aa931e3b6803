"""The log file: its header and status, and reading and writing its lanes."""

from __future__ import annotations

import errno
import heapq
import io
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self
from zlib import crc32

import numpy as np

from vfd._errors import DamagedError
from vfd._file.journal import format as stored
from vfd._file.journal.format import CELL, EMPTY_CELL, Header, Kind, Promise, Record, State, Status
from vfd._file.lock import is_locked, lock_lane, lock_log, require_unused, unlock
from vfd._file.paths import UNSUPPORTED, beside, sync, sync_folder
from vfd._file.permissions import copy_permissions, require_removable
from vfd._request.vector import Vector

# A read that meets a write can see half of it. What stays wrong for this long is damage.
_PAUSES = (0, 0.001, 0.01, 0.1)
_ACTIVE = int(State.ACTIVE)
_pack_status, _pack_reach, _pack_sum = stored.STATUS.pack, stored.REACH.pack, stored.SUM.pack


def log_path(file: str) -> str:
    """It is not hidden, so that `cp NAME*` takes it along."""
    return beside(file, "journal", hidden=False)


class Log:
    """One open log. It stays readable after it has been replaced or removed."""

    def __init__(self, file: str, stream: io.FileIO, header: Header | None = None) -> None:
        self.file, self.path = file, log_path(file)
        self._stream, self._fd, self._locked = stream, stream.fileno(), False
        self.is_beneath = False  # Whether it lies beneath a wrapper.
        try:
            self.header = header or self._read_header()
        except BaseException:
            stream.close()
            raise
        self._seed = stored.seed(self.header.identity)

    @classmethod
    def open(cls, file: str, mode: str = "r") -> Log | None:
        """The log of `file`, if it has one."""
        try:
            return cls(file, io.FileIO(log_path(file), mode))
        except FileNotFoundError:
            return None

    @classmethod
    def draft(cls, file: str, header: Header, status: Status, *, beneath: bool) -> Log:
        """A new log under a temporary name, for `install` to put in place."""
        temporary = beside(file, "newlog")
        remove_draft(file)
        header = header._replace(identity=secrets.randbits(64) | 1)
        log = cls(file, io.FileIO(temporary, "x+"), header)
        try:
            log._locked, log.is_beneath = True, beneath
            header = log.header = header._replace(locked=lock_log(log._fd, temporary, file))
            copy_permissions(file, [temporary], also=0o600)  # It will hold the file's data.
            fields = stored.HEADER.pack(*header)
            version = stored.VERSION_BENEATH if beneath else stored.VERSION
            first = stored.PREFIX.pack(stored.MAGIC, version, crc32(fields)) + fields
            promises = stored.PROMISES.pack(Promise.ENDS | Promise.WATCHES)
            first = first.ljust(stored.PROMISES_AT, b"\0") + stored.cell(promises, header.identity)
            log.write(0, 0, first.ljust(stored.FIRST_RECORD_AT + CELL, b"\0"))
            if header.lanes > 1:
                log.write(header.lanes - 1, stored.FIRST_RECORD_AT, EMPTY_CELL)
            log.set_status(status)
        except BaseException:
            log.close()
            os.unlink(temporary)
            raise
        return log

    def install(self, *, replacing: bool) -> None:
        """Unless it is `replacing` one, it raises if another writer's log has come first."""
        if self.header.synced:
            self.sync()
        draft = beside(self.file, "newlog")
        if replacing or not _linked(draft, self.path):
            os.replace(draft, self.path)
        if not self.is_in_place():
            raise BlockingIOError(errno.EAGAIN, "another writer has just begun", self.file)
        if self.header.synced:
            sync_folder(os.path.dirname(self.path))

    def is_in_place(self) -> bool:
        try:
            return os.stat(self.path).st_ino == self._inode
        except FileNotFoundError:
            return False

    def was_removed(self) -> bool:
        """While it is locked no other log is put in its place, so the quickest look will do."""
        return not (os.access(self.path, os.F_OK) if self.header.locked else self.is_in_place())

    @cached_property
    def _inode(self) -> int:
        return os.fstat(self._fd).st_ino

    def claim(self) -> None:
        """Raises if its writer is alive, even one that has not locked the file itself."""
        self._locked = True
        _patiently(lambda: lock_log(self._fd, self.path, self.file))

    def join(self, lane: int) -> None:
        """For a writer's ranks after the first."""
        self._locked = True
        lock_lane(self._fd, lane, self.file)

    def has_a_writer(self) -> bool:
        """False where that cannot be told. A writer locks its log before anyone can see it."""
        return is_locked(self._fd)

    def close(self) -> None:
        if self._locked and not self._stream.closed:
            unlock(self._fd)
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def sync(self) -> None:
        getattr(os, "fdatasync", sync)(self._fd)  # macOS lacks it.

    def damaged(self, how: str) -> DamagedError:
        return DamagedError(
            errno.EIO,
            f"the journal is damaged: {how}. Nothing was changed. To use {self.file!r} as it is, "
            "perhaps with half a transaction in it, remove the journal",
            self.path,
        )

    # Bytes, by their place in a lane

    def _place(self, lane: int, offset: int) -> tuple[int, int]:
        """The position in the log, and how much of the lane lies there in one piece."""
        block, within = divmod(offset, stored.LANE_BLOCK)
        position = (block * self.header.lanes + lane) * stored.LANE_BLOCK + within
        return position, stored.LANE_BLOCK - within

    def write(self, lane: int, offset: int, data: bytes | memoryview) -> None:
        try:
            while data:
                position, room = self._place(lane, offset)
                count = os.pwrite(self._fd, data[:room], position)
                offset, data = offset + count, data[count:]
        except OSError as error:
            error.filename = self.path
            raise

    def _read(self, lane: int, offset: int, size: int) -> bytes:
        """It is short only at the end of the log."""
        position, room = self._place(lane, offset)
        data = os.pread(self._fd, min(size, room), position)
        rest = size - len(data)
        return data + self._read(lane, offset + len(data), rest) if data and rest else data

    def _read_cell(self, lane: int, offset: int, what: str) -> bytes | None:
        """Its fields, or None if it was never written."""
        for pause in _PAUSES:
            if pause:
                time.sleep(pause)
            found = self._read(lane, offset, CELL)
            if not found or found == EMPTY_CELL:
                return None
            if len(found) == CELL and stored.cell(found[:-4], self.header.identity) == found:
                return found[:-4]
        raise self.damaged(f"{what} fails its checksum")

    # The fixed fields

    def _read_header(self) -> Header:
        first = os.pread(self._fd, stored.PREFIX.size + stored.HEADER.size, 0)
        if len(first) < stored.PREFIX.size or not first.startswith(stored.MAGIC):
            raise self.damaged("it does not begin as a journal does")
        _, version, checksum = stored.PREFIX.unpack_from(first)
        self.is_beneath = version == stored.VERSION_BENEATH
        if version != stored.VERSION and not self.is_beneath:
            text = f"the journal has version {version}, and this vfd reads only 1 and 2"
            raise DamagedError(errno.EIO, f"{text}; recover the file with a newer vfd", self.path)
        fields = first[stored.PREFIX.size :]
        if len(fields) != stored.HEADER.size or crc32(fields) != checksum:
            raise self.damaged("its header fails its checksum")
        header = Header(*stored.HEADER.unpack(fields))
        if not 1 <= header.lanes <= stored.MOST_LANES:
            raise self.damaged(f"it claims to have {header.lanes} lanes")
        return header

    @cached_property
    def promises(self) -> Promise:
        fields = self._read_cell(0, stored.PROMISES_AT, "its list of promises")
        return Promise(stored.PROMISES.unpack(fields)[0] if fields else 0)

    def require_end(self, lane: int, last: Record | None) -> None:
        """Raise if the log stops before the zeros that follow a lane's last record."""
        end = last.offset + stored.room_for(last.body_bytes) if last else stored.FIRST_RECORD_AT
        if Promise.ENDS in self.promises and len(self._read(lane, end, CELL)) < CELL:
            raise self.damaged(f"it was cut short, before the end of lane {lane}")

    def lanes(self) -> range:
        """Those that begin within the log."""
        begun = -(-os.fstat(self._fd).st_size // stored.LANE_BLOCK)
        return range(min(self.header.lanes, begun))

    def status(self) -> Status:
        fields = self._read_cell(0, stored.STATUS_AT, "its status")
        status = Status(*stored.STATUS.unpack(fields)) if fields else None
        if not (status and State.ACTIVE <= status.state <= State.SEALED and status.size >= 0):
            raise self.damaged("it has no status")
        return status

    def set_status(self, status: Status) -> None:
        cell = stored.cell(stored.STATUS.pack(*status), self.header.identity)
        if os.pwrite(self._fd, cell, stored.STATUS_AT) != CELL:
            raise self._full()

    def set_commit(self, commit: int, size: int, resume: int) -> None:
        """Every commit comes here, and every append to `set_reach`, so both spare each call."""
        fields = _pack_status(_ACTIVE, commit, size, stored.NO_STAMP, resume)
        if (
            os.pwrite(self._fd, fields + _pack_sum(crc32(fields, self._seed)), stored.STATUS_AT)
            != CELL
        ):
            raise self._full()

    def _full(self) -> OSError:
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)

    def reach(self, lane: int) -> int:
        """The largest size that this lane's rank has been about to give the file."""
        fields = self._read_cell(lane, stored.REACH_AT, f"the reach of lane {lane}")
        return int(stored.REACH.unpack(fields)[0]) if fields else 0

    def set_reach(self, lane: int, size: int) -> None:
        fields, position = _pack_reach(size), lane * stored.LANE_BLOCK + stored.REACH_AT
        if os.pwrite(self._fd, fields + _pack_sum(crc32(fields, self._seed)), position) != CELL:
            raise self._full()

    # Records

    def record_at(self, lane: int, offset: int) -> Record | None:
        fields = self._read_cell(lane, offset, f"the record at {offset} of lane {lane}")
        if fields is None:
            return None
        commit, step, when, *rest = stored.RECORD.unpack(fields)
        record = Record(commit, step, when, lane, offset, *rest)
        if not (
            Kind.OLD <= record.kind <= Kind.SAMPLE
            and 0 <= record.start <= record.stop - record.probe_bytes
            and record.probe_bytes + 16 * record.pieces <= record.body_bytes
            and record.body_bytes <= stored.MOST_BODY_BYTES
        ):
            raise self.damaged(f"the record at {offset} of lane {lane} makes no sense")
        return record

    def records(self, lane: int, offset: int = stored.FIRST_RECORD_AT) -> Iterator[Record]:
        """From `offset` to the lane's present end."""
        previous = None
        while record := self.record_at(lane, offset):
            if previous not in (None, record.previous_bytes):
                raise self.damaged(f"the record at {offset} of lane {lane} is out of place")
            yield record
            previous = stored.room_for(record.body_bytes)
            offset += previous

    def backwards(self, lasts: Sequence[Record]) -> Iterator[Record]:
        """The records of all lanes up to the last of each, the newest first."""

        def lane_backwards(record: Record | None) -> Iterator[Record]:
            while record:
                yield record
                offset = record.offset - record.previous_bytes
                before = stored.FIRST_RECORD_AT <= offset < record.offset
                record = self.record_at(record.lane, offset) if before else None

        return heapq.merge(*map(lane_backwards, lasts), reverse=True)

    def body(self, record: Record) -> memoryview:
        body = memoryview(self._read(record.lane, record.offset + CELL, record.body_bytes))
        where = f"the record at {record.offset} of lane {record.lane}"
        if len(body) < record.body_bytes:
            raise self.damaged(f"it ends in the middle of {where}")
        if stored.checksum(body) != record.body_checksum:
            raise self.damaged(f"the data of {where} fails its checksum")
        return body

    def old_bytes(self, record: Record) -> Vector:
        """What a record that undoes something would write back."""
        body = self.body(record)[record.probe_bytes :]
        listed = np.frombuffer(body, "<i8", 2 * record.pieces).reshape(2, -1)
        addrs, sizes = listed if record.pieces else ([record.start], [record.stop - record.start])
        data = body[listed.nbytes :] if record.kind == Kind.OLD else stored.ZEROS
        with suppress(ValueError):
            vector = Vector(addrs, sizes, data)
            if (vector.start, vector.stop) == (record.start, record.stop):
                return vector
        raise self.damaged(f"the record at {record.offset} of lane {record.lane} makes no sense")


def _linked(draft: str, path: str) -> bool:
    """Rename, and never replace. False where there are no hard links."""
    try:
        os.link(draft, path)
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        return False
    os.unlink(draft)
    return True


def _patiently(attempt: Callable[[], object]) -> None:
    """A reader's `has_a_writer` holds a lock for an instant."""
    for pause in _PAUSES[1:]:
        with suppress(BlockingIOError):
            attempt()
            return
        time.sleep(pause)
    attempt()


def require_disposable(file: str) -> None:
    """Raise if `file` has a log that is in use, or that this user could not remove."""
    with suppress(FileNotFoundError):
        require_unused(log_path(file), file)
        require_removable(log_path(file))


def discard(file: str) -> None:
    """Remove the log of a file that is being replaced or deleted, whatever is in it."""
    if os.path.lexists(log_path(file)):
        require_disposable(file)
        with suppress(DamagedError, PermissionError):
            if log := Log.open(file, "r+"):
                with log:
                    log.claim()
                    log.set_status(Status(State.SEALED, -1, 0))  # Its readers have lost track.
        with suppress(FileNotFoundError):
            os.unlink(log_path(file))
    remove_draft(file)


def remove_draft(file: str) -> None:
    if os.path.lexists(draft := beside(file, "newlog")):
        os.unlink(draft)


def retire(log: Log, stamp: int) -> None:
    """Seal and remove a log that has nothing to undo. `stamp` is the one that the file has now."""
    log.set_status(log.status()._replace(state=State.SEALED, stamp=stamp))
    if log.header.synced:
        log.sync()
    if log.is_in_place():
        remove_draft(log.file)
        os.unlink(log.path)
