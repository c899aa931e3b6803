"""A file with no communicator, for a program that believes it has stock h5py."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

import vfd

from .._bridge import callbacks
from .._bridge.types import Anything, FileId
from .._core.options import Options
from .._core.session import open_sessions
from .._file import File
from .._store import sharing, watching
from .._store.serial import StockStore

# How long a journalled writer waits for readers that came while it had the file closed, or for
# another writer that lingers for them.
_PATIENCE_SECONDS = 2 * watching.LINGER_SECONDS


class SerialFile(File):
    __reduce__ = object.__reduce__  # type: ignore[assignment]  # So h5py refuses, as it does.
    comm = None  # Stock h5py has no such property, so a program's subclass may assign to it.

    @property
    def driver(self) -> str:
        name = super().driver
        return "sec2" if name == "posix" else name


class SerialOptions(Options):
    def open(self) -> vfd.File:
        if self.journal and self.mode != "r":
            self._make_way()
        mode = self.mode if self.journal or self.mode == "r" else "w"
        if (lingering := watching.take(self.path, mode)) is not None:
            return lingering
        start, waits = time.monotonic(), self.journal and mode != "r"
        while True:
            try:
                return self._open_or_reuse()
            except BlockingIOError:
                may_pass = watching.has_no_writer(self.path) or watching.is_watched(self.path)
                patience = _PATIENCE_SECONDS if may_pass else watching.MOMENT_SECONDS
                if not waits or time.monotonic() - start > patience:
                    raise BlockingIOError(errno.EAGAIN, watching.LOCKED_OUT, self.path) from None
            watching.wait_as_the_next_writer(self.path)

    def _open_or_reuse(self) -> vfd.File:
        if self.journal and self.mode == "w" and self.driver is None and _is_held(self.path):
            with suppress(FileNotFoundError, vfd.Error):  # What is damaged is replaced.
                if (file := self._open("r+")).driver.name == "posix":
                    return _emptied(file)
                file.abort()
        return self._open(self.mode)

    def _make_way(self) -> None:
        """The program's own earlier openings must not keep it from what it writes now."""
        path = os.path.realpath(self.path)
        for session in open_sessions():
            if session.options.as_stock:
                session.links.pins.pop(path, None)
        if os.path.exists(journal := watching.journal_of(path)) and not os.path.exists(path):
            writers = [each.store.absolute_path for each in open_sessions() if each.writes_alone]
            if path in map(os.path.realpath, writers) and f"{path} (deleted)" in _written_here():
                os.remove(journal)  # That of a file which the program removed, but never closed.


def _is_held(path: str) -> bool:
    """With a journal, mode w puts a new file at the path, which another link or an open temporary
    would not show. So such a file is written in place, as an empty one is."""
    with suppress(FileNotFoundError):
        info = os.stat(path)
        return not info.st_size or info.st_nlink > 1 or os.path.realpath(path) in _written_here()
    return False


def _emptied(file: vfd.File) -> vfd.File:
    try:
        file.set_eoa(0)
        file.truncate()
    except BaseException:
        file.abort()
        raise
    return file


def _written_here() -> set[str]:
    """The names of the files that this process has open for writing, where the system tells."""
    names = set()
    with suppress(OSError):
        for entry in list(os.scandir("/proc/self/fd")):
            with suppress(OSError):
                if entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    names.add(os.readlink(entry))
    return names


def format_checker(stock: Callable[[bytes], bool]) -> Callable[[bytes], bool]:
    """A new file has no signature until it is flushed, but HDF5 knows those that it has open."""
    return lambda name: sharing.is_open(os.fsdecode(name), StockStore) or stock(name)


def reopener(stock: Callable[[FileId], FileId]) -> Callable[[FileId], FileId]:
    def reopen(self: FileId) -> FileId:
        if isinstance(store := callbacks.backend_of(self), StockStore):
            store.was_shared = True
        return stock(self)

    return reopen


def handle_getter(stock: Callable[..., int]) -> Callable[..., int]:
    def get_vfd_handle(self: FileId, *arguments: Anything, **keywords: Anything) -> int:
        store = callbacks.backend_of(self)
        if isinstance(store, StockStore) and store.file.driver.name == "posix":
            return store.descriptor()
        return stock(self, *arguments, **keywords)

    return get_vfd_handle
