"""A Python file object as a driver. h5py's own takes a short read or write for a whole one."""

from __future__ import annotations

import errno
import io
import os
from dataclasses import dataclass
from typing import ClassVar

import vfd

from .._bridge.types import Anything


def is_file_object(thing: object) -> bool:
    """By h5py's rule."""
    return hasattr(thing, "read") and hasattr(thing, "seek")


@dataclass(frozen=True, eq=False)
class FileObjectDriver(vfd.Driver):
    name: ClassVar[str] = "fileobj"
    capabilities = vfd.Capabilities(persistent=False)
    stream: Anything = None
    path: str = ""  # A link may ask for any other.

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        if request.path != self.path:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), request.path)
        if isinstance(self.stream, io.TextIOBase):
            raise TypeError("the file object is for text; open it in binary mode")
        for ability in "seekable", "readable", *["writable"] * (request.mode != "r"):
            if not getattr(self.stream, ability, lambda: True)():
                raise io.UnsupportedOperation(f"the file object is not {ability}")
        if request.mode != "r" and "a" in str(getattr(self.stream, "mode", "")):
            raise io.UnsupportedOperation("the file object only appends; open it with mode r+b")
        handle = _Handle(self.stream)
        if request.mode == "x" and handle.size():
            raise FileExistsError(errno.EEXIST, "the file object is not empty", request.path)
        if request.mode == "w":
            handle.truncate(0)
        return handle

    def delete(self, path: str) -> None:
        raise io.UnsupportedOperation("a file object cannot be deleted")


class _Handle(vfd.Handle):
    """Closing it leaves the object open."""

    notices_cuts = True  # Asking for the size may mean decompressing the whole stream.

    def __init__(self, stream: Anything) -> None:
        self._stream, self._has_written = stream, False

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        self._stream.seek(addr)
        if hasattr(self._stream, "readinto"):
            return int(self._stream.readinto(buffer))
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        self._has_written = True
        self._stream.seek(addr)
        count = self._stream.write(data)
        return len(data) if count is None else int(count)

    def size(self) -> int:
        self._stream.seek(0, os.SEEK_END)
        return int(self._stream.tell())

    def truncate(self, size: int) -> None:
        if size < (now := self.size()):
            self._stream.truncate(size)
        elif size > now:  # `io.BytesIO.truncate` does not grow.
            self._stream.seek(size - 1)
            self._stream.write(b"\0")

    def flush(self, sync: bool) -> None:
        if self._has_written and hasattr(self._stream, "flush"):
            self._stream.flush()

    def close(self) -> None:
        self.flush(False)
