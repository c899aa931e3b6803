"""One ordinary file, past the page cache, as HDF5's direct driver has."""

import errno
import fcntl
import io
import mmap
import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import ClassVar

import vfd
import vfd.kit

from . import posix

# A larger `st_blksize` is advice on speed, as on Lustre, and not the size of a block.
_LARGEST_BLOCK = 64 << 10


@dataclass(frozen=True)
class DirectDriver(vfd.Driver):
    """One ordinary file, with O_DIRECT, so that its bytes stay out of the page cache.

    It suits large transfers. Each small one waits for the disk. It works in one process, on Linux
    and on other systems that have O_DIRECT. Any driver for ordinary files can read the result.

    Examples
    --------
    >>> vfd.npy.save("checkpoint.npy", state, driver="direct", staged=True)
    """

    name: ClassVar[str] = "direct"
    capabilities = vfd.Capabilities(thread_safe=True, locking=True, staged=True)

    def check(self, request: vfd.OpenRequest) -> None:
        if not hasattr(os, "O_DIRECT"):
            raise io.UnsupportedOperation("this system has no O_DIRECT; use the posix driver")
        with ExitStack() as stack:
            fd = None
            with suppress(OSError):  # Opening the file itself will say what is wrong.
                fd = _trial_file(request, stack)
            if fd is not None:
                _bypass_the_cache(fd, request.path)

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        with ExitStack() as undo:
            file = undo.enter_context(posix.open_file(request.path, request.mode))
            _bypass_the_cache(file.fileno(), request.path)
            handle = DirectFile(file)
            undo.pop_all()
        return handle

    def delete(self, path: str) -> None:
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        return posix.access(path)


def _trial_file(request: vfd.OpenRequest, stack: ExitStack) -> int | None:
    """The file if it exists, or else a nameless one in the place where it is to be made."""
    if os.path.isdir(request.path):
        return None
    if os.path.exists(request.path) or request.mode in ("r", "r+"):
        fd = os.open(request.path, os.O_RDONLY | os.O_NONBLOCK)
        stack.callback(os.close, fd)
        return fd
    folder = os.path.dirname(os.path.realpath(request.path))
    return stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=folder)).fileno()


def _bypass_the_cache(fd: int, path: str) -> None:
    try:
        fcntl.fcntl(fd, fcntl.F_SETFL, fcntl.fcntl(fd, fcntl.F_GETFL) | os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        text = f"the file system of {path!r} has no direct I/O (O_DIRECT); use the posix driver"
        raise io.UnsupportedOperation(text) from None


class DirectFile(vfd.Handle):
    """It gets only whole blocks in aligned memory: the framework sees to that."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        block = os.fstat(file.fileno()).st_blksize
        self.alignment = max(mmap.PAGESIZE, block if block <= _LARGEST_BLOCK else 0)

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        return os.preadv(self._file.fileno(), (buffer[: posix.MOST_PER_CALL],), addr)

    def write(self, addr: int, data: memoryview, context: vfd.Context) -> int:
        return os.pwrite(self._file.fileno(), data[: posix.MOST_PER_CALL], addr)

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def truncate(self, size: int) -> None:
        self._file.truncate(size)

    def flush(self, sync: bool) -> None:
        if sync:  # The file's size and the drive's own cache still need it.
            vfd.kit.sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [DirectDriver]
