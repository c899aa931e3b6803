"""The stored form of a journal. All numbers are little-endian."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from enum import IntEnum, IntFlag
from typing import NamedTuple
from zlib import crc32

import numpy as np

MAGIC = b"vfd undo journal"
# The second differs only in lying beneath a wrapper, through which nobody may roll it back.
VERSION, VERSION_BENEATH = 1, 2

# The lanes take turns in the log, a block each. Every lane keeps its first page for fixed fields.
LANE_BLOCK = 1 << 20
PROMISES_AT, STATUS_AT, REACH_AT, FIRST_RECORD_AT = 256, 512, 1024, 4096
# Each fixed field and each record's header fills one cell, so none straddles a sector.
CELL = 64
EMPTY_CELL = bytes(CELL)

MOST_LANES = 1 << 24
MOST_PROBE_BYTES = 256
MOST_OLD_BYTES = 512 << 10
MOST_PIECES = 1 << 14
MOST_BODY_BYTES = MOST_PROBE_BYTES + 16 * MOST_PIECES + MOST_OLD_BYTES
ZEROS = bytes(MOST_OLD_BYTES)

# A sealed log with this stamp was replaced by the next one, or its file was thrown away.
NO_STAMP = -1


class Header(NamedTuple):
    """It follows the magic, the version and its checksum, and never changes."""

    lanes: int
    synced: int  # Whether the writer had journal="sync".
    locked: int  # Whether its writer holds a lock on it for as long as it lives.
    identity: int  # Random, and never 0.
    follows: int  # The identity of the log that this one replaced, or 0.
    first_commit: int
    stamp: int  # The file's, when the writer began.
    inode: int


class Promise(IntFlag):
    """What a log's writer has done beyond the least, which a check of the log may rely on."""

    ENDS = 1  # The zeros that end each lane are stored, so a log that was cut short lacks some.
    WATCHES = 2  # Each write to a watched place past the committed size has a record.


WATCHED_BYTES = 64


def first_watched(addr: int) -> int:
    """The first watched place that ends after `addr`: 0, or a power of two from 512 on."""
    return 0 if addr < WATCHED_BYTES else max(512, 1 << (addr - WATCHED_BYTES).bit_length())


def watched(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """What a range has of each watched place."""
    while start < stop and (place := first_watched(start)) < stop:
        yield max(start, place), min(stop, start := place + WATCHED_BYTES)


class State(IntEnum):
    ACTIVE = 1
    PENDING = 2  # It is for a file that is about to be renamed into place. It has no records.
    SEALED = 3


class Status(NamedTuple):
    state: int
    commit: int
    size: int
    stamp: int = NO_STAMP  # The file's, once the writer has ended.
    resume: int = FIRST_RECORD_AT  # All records of lane 0 before this are older than the commit.


class Kind(IntEnum):
    OLD = 1  # The body has the old bytes.
    ZEROS = 2  # The old bytes were all zero.
    AGAIN = 3  # Bytes that are new, or were saved before, are written. There is nothing to undo.
    CUT = 4  # The file is cut at `start`. Other records have the bytes.
    SAMPLE = 5  # The probe is what the file holds at `commit`.


class Record(NamedTuple):
    """A record's header, and where it is. Records sort in the order in which they were made."""

    commit: int  # The last commit before it.
    step: int  # How many steps the writer's ranks had taken together.
    time: int  # Nanoseconds since 1970, taken after the old bytes were read.
    lane: int
    offset: int
    kind: int
    probe_bytes: int
    pieces: int  # How many the body lists. With none, it is about all of `start` to `stop`.
    start: int
    stop: int
    body_bytes: int
    body_checksum: int
    previous_bytes: int  # The room that the lane's previous record takes, to walk backwards.

    @property
    def undoes(self) -> bool:
        return self.kind <= Kind.ZEROS


PREFIX = struct.Struct("<16sII")
HEADER = struct.Struct("<IHHQQqqQ")
STATUS = struct.Struct("<Iqqqq24x")
PROMISES = struct.Struct("<I56x")
REACH = struct.Struct("<q52x")
RECORD = struct.Struct("<qqqHHIqqIII")
SUM = struct.Struct("<I")


def seed(identity: int) -> int:
    """Checksums start from the log's identity, so that no other log's cell passes."""
    return identity & 0xFFFFFFFF


def cell(fields: bytes, identity: int) -> bytes:
    """Add the checksum."""
    return fields + SUM.pack(crc32(fields, seed(identity)))


def room_for(body_bytes: int) -> int:
    """What a record takes in its lane: its header, and its body padded to whole cells."""
    return CELL + (-(-body_bytes // CELL) or 1) * CELL


def checksum(body: memoryview) -> int:
    """CRC-32 of the sums of the whole 4 KiB pages, then of the rest: it is ten times as quick."""
    whole = len(body) & -4096
    if len(body) < 4 * 4096:
        return crc32(body)
    sums = np.frombuffer(body[:whole], "<u8").reshape(-1, 512).sum(axis=1, dtype="<u8")
    return crc32(body[whole:], crc32(sums.data))
