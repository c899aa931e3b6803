"""A file with no communicator, for a program that believes it has stock h5py."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress

import vfd

from .._bridge import callbacks
from .._bridge.types import Anything, FileId
from .._core.options import Options
from .._file import File
from .._store import watching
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
            time.sleep(0.001)

    def _open_or_reuse(self) -> vfd.File:
        """With a journal, mode w replaces the file. An empty one is often a temporary that the
        program holds open, and has nothing to keep, so it is written in place."""
        if self.journal and self.mode == "w" and self.driver is None:
            with suppress(FileNotFoundError):
                if not os.path.getsize(self.path):
                    if not (file := self._open("r+")).eoa:
                        return file
                    file.abort()
        return self._open(self.mode)


def handle_getter(stock: Callable[..., int]) -> Callable[..., int]:
    def get_vfd_handle(self: FileId, *arguments: Anything, **keywords: Anything) -> int:
        store = callbacks.backend_of(self)
        if isinstance(store, StockStore) and store.file.driver.name == "posix":
            return store.descriptor()
        return stock(self, *arguments, **keywords)

    return get_vfd_handle
