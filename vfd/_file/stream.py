"""A `File` as a seekable binary stream."""

from __future__ import annotations

import io
import operator
from typing import TYPE_CHECKING, Any

from vfd._request.buffers import flat

if TYPE_CHECKING:
    from vfd._file.file import File


class Stream(io.RawIOBase):
    """It ends at `eoa`. Closing it leaves the file open."""

    def __init__(self, file: File, *, grows: bool) -> None:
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
