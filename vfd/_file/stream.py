"""A `File` as a seekable binary stream."""

from __future__ import annotations

import io
import operator
from typing import Any, Protocol

from vfd._request.buffers import flat

_FIRST_GUESS = 256  # At the length of a line.


class _File(Protocol):
    """What a stream uses of a `vfd.File`."""

    @property
    def mode(self) -> str: ...
    @property
    def eoa(self) -> int: ...
    def set_eoa(self, eoa: int) -> None: ...
    def read(self, addr: int, size: int) -> bytes: ...
    def read_into(self, addr: int, buffer: Any) -> None: ...
    def write(self, addr: int, data: Any) -> None: ...
    def truncate(self) -> None: ...


class Stream(io.RawIOBase):
    """It ends at `eoa`. Closing it leaves the file open."""

    def __init__(self, file: _File, *, grows: bool) -> None:
        self._file, self._grows, self._position = file, grows, 0

    def _require_open(self) -> None:
        if self.closed:
            raise ValueError("the stream is closed")

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return self._file.mode != "r"

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._require_open()
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.eoa}
        if whence not in origins:
            raise ValueError(f"whence must be 0, 1 or 2, not {whence}")
        position = origins[whence] + operator.index(offset)
        if position < 0:
            # zipfile and others probe for a file's start by catching OSError, as real files raise.
            raise io.UnsupportedOperation(f"cannot seek to {position}, before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        self._require_open()
        view = flat(buffer, writable=True)[: max(0, self._file.eoa - self._position)]
        self._file.read_into(self._position, view)
        self._position += len(view)
        return len(view)

    def readall(self) -> bytes:
        self._require_open()
        data = self._file.read(self._position, max(0, self._file.eoa - self._position))
        self._position += len(data)
        return data

    def readline(self, size: int | None = -1, /) -> bytes:
        """Read in blocks, and keep none of them, since a write could put it out of date."""
        self._require_open()
        left = max(0, self._file.eoa - self._position)
        if size is not None and size >= 0:
            left = min(left, size)
        line, guess = bytearray(), _FIRST_GUESS
        while len(line) < left and not line.endswith(b"\n"):
            block = bytearray(min(guess, left - len(line)))
            self._file.read_into(self._position + len(line), block)
            line += block[: block.find(b"\n") + 1 or None]
            guess = min(4 * guess, 1 << 20)
        self._position += len(line)
        return bytes(line)

    def write(self, data: Any) -> int:
        self._require_open()
        view = flat(data)
        end = self._position + len(view)
        if view and self._grows and self.writable() and end > self._file.eoa:
            self._file.set_eoa(end)
        self._file.write(self._position, view)
        self._position = end
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self._require_open()
        if not (self._grows and self.writable()):
            raise io.UnsupportedOperation("only a writable file in one process has this truncate")
        self._file.set_eoa(self._position if size is None else size)
        self._file.truncate()
        return self._file.eoa
