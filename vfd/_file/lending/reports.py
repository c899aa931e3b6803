"""Each process appends its reports to a file of its own: a header, the note, and the attachment."""

from __future__ import annotations

import errno
import os
import struct
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, final

from vfd._errors import DamagedError
from vfd._file.permissions import copy_permissions

# When it was made, the sizes of the note and of the attachment, and the note's checksum.
_HEADER = struct.Struct("<QQQI")
_SUFFIX = ".reports"


@final
@dataclass(frozen=True, slots=True)
class Report:
    """What a borrower has finished. A format checks it like any other input.

    Attributes
    ----------
    note : bytes
    size : int
        That of the attachment.
    """

    note: bytes
    size: int
    _file: str
    _at: int

    def read(self, start: int, size: int) -> bytes:
        """Return a part of the attachment. Raises `DamagedError` if it has no such part."""
        if not 0 <= start <= start + size <= self.size:
            raise DamagedError(errno.EIO, "a report names bytes that it does not have", self._file)
        if not size:
            return b""
        with open(self._file, "rb") as file:
            file.seek(self._at + start)
            return file.read(size)


class Reporter:
    def __init__(self, folder: str, permissions_of: str) -> None:
        self._folder, self._permissions_of = folder, permissions_of
        self._file: str | None = None
        self._time = 0

    def add(self, note: bytes, attachment: Sequence[Any]) -> None:
        self._time = max(self._time + 1, time.time_ns())
        size = sum(memoryview(part).nbytes for part in attachment)
        # Nothing may follow a report that was cut short, so a failure leaves this file for good.
        path, self._file = self._file, None
        with open(path or os.path.join(self._folder, uuid.uuid4().hex + _SUFFIX), "ab") as file:
            if path is None:
                copy_permissions(self._permissions_of, [file.name], also=0o600)
            file.write(_HEADER.pack(self._time, len(note), size, zlib.crc32(note)) + note)
            file.writelines(attachment)
        self._file = file.name


def read_all(folder: str) -> tuple[list[Report], int]:
    """The whole reports, from the oldest on, and how many were damaged."""
    names = [name for name in sorted(os.listdir(folder)) if name.endswith(_SUFFIX)]
    found: list[tuple[int, Report | None]] = []
    for path in (os.path.join(folder, name) for name in names):
        found += (some := list(_read(path)))
        if not any(report and report.size for _, report in some):
            with suppress(OSError):
                os.unlink(path)  # On a full disk, the lender needs the room.
    found.sort(key=lambda each: each[0])
    sound = [report for _, report in found if report is not None]
    return sound, len(found) - len(sound)


def _read(path: str) -> Iterator[tuple[int, Report | None]]:
    with open(path, "rb") as file:
        end = os.fstat(file.fileno()).st_size
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            when, note_size, size, checksum = _HEADER.unpack(header)
            if (at := file.tell() + note_size) + size > end:
                return  # Its writer was killed, or the disk was full.
            if not when or zlib.crc32(note := file.read(note_size)) != checksum:
                yield when, None
                return
            yield when, Report(note, size, path, at)
            file.seek(size, os.SEEK_CUR)
