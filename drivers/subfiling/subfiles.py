"""The subfiles that one concentrator owns. No other process opens them."""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import vfd
import vfd.kit

from ..posix import LocalFile, open_file, sync_path
from .config import Config, damaged
from .damage import Survey
from .geometry import Routed

# A concentrator with more subfiles than this opens the rest for each use.
_KEPT_OPEN = 128
_MARKED_BYTES = 4096
_CONTEXT = vfd.Context()


class Subfile(LocalFile):
    def __init__(self, request: vfd.OpenRequest, tuning: vfd.kit.Tuning, least: int) -> None:
        self.path, self._least = request.path, least
        try:
            super().__init__(open_file(request.path, request.mode), request, tuning)
        except FileNotFoundError:
            text = "the subfile is missing; if the subfiles are elsewhere, give subfile_dir"
            raise damaged(text, request.path) from None

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        count = super().read(addr, buffer, context)
        if not count and addr < self._least:
            raise damaged("the subfile was cut short while it was open", self.path)
        return count

    def truncate(self, size: int) -> None:
        self._least = min(self._least, size)
        super().truncate(size)

    def survey(self) -> Survey:
        size = self.size()
        ends = (
            os.pread(self.descriptor(), _MARKED_BYTES, at)
            for at in (0, max(0, size - _MARKED_BYTES))
        )
        return Survey(size, zlib.crc32(b"".join(ends)))


class Subfiles:
    def __init__(
        self,
        config: Config,
        owned: Sequence[int],
        tuning: vfd.kit.Tuning,
        *,
        writable: bool,
        locked: bool,
    ):
        self._tuning = tuning
        self._config, self._geometry, self._owned = config, config.geometry, owned
        self._mode, self._locked = "r+" if writable else "r", locked
        self._open: dict[int, Subfile] = {}
        self._least = 0
        # A sieved write rewrites its gaps, so writes to one subfile take turns.
        self._writing = {index: threading.Lock() for index in owned}

    def create(self, permissions: int) -> None:
        for index in self._owned:
            path = self._config.subfile(index)
            with suppress(FileNotFoundError):
                os.unlink(path)  # Left on a node's own disk, where rank 0 could not clear it.
            with open_file(path, "x") as file:
                os.fchmod(file.fileno(), permissions)

    def open(self, least: int) -> None:
        """`least` is the logical size below which a short read means damage."""
        self._least = least
        for index in self._owned[:_KEPT_OPEN]:
            self._open[index] = self._opened(index)

    def _opened(self, index: int) -> Subfile:
        least = self._geometry.share(self._least, index)
        request = vfd.OpenRequest(self._config.subfile(index), self._mode, locked=self._locked)
        return Subfile(request, self._tuning, least)

    @contextmanager
    def _using(self, index: int) -> Iterator[Subfile]:
        subfile = self._open.get(index) or self._opened(index)
        try:
            yield subfile
        except OSError as error:
            error.filename = error.filename or subfile.path
            raise
        finally:
            if index not in self._open:
                subfile.close()

    def _each(self, action: Callable[[int, Subfile], object]) -> None:
        for index in self._owned:
            with self._writing[index], self._using(index) as subfile:
                action(index, subfile)

    def read(self, routed: Routed) -> None:
        for index, request in routed.items():
            with self._using(index) as subfile:
                subfile.read_selection(request, _CONTEXT)

    def write(self, routed: Routed) -> None:
        for index, request in routed.items():
            with self._writing[index], self._using(index) as subfile:
                subfile.write_selection(request, _CONTEXT)

    def read_one(self, index: int, offset: int, buffer: memoryview) -> None:
        with self._using(index) as subfile:
            subfile.read_fully(offset, buffer, _CONTEXT)

    def write_one(self, index: int, offset: int, data: memoryview) -> None:
        with self._writing[index], self._using(index) as subfile:
            subfile.write_fully(offset, data, _CONTEXT)

    def reach(self) -> int:
        """The logical size, as far as these subfiles show it."""
        reaches = [0]
        self._each(lambda i, subfile: reaches.append(self._geometry.reach(i, subfile.size())))
        return max(reaches)

    def surveys(self) -> dict[int, Survey]:
        found: dict[int, Survey] = {}
        self._each(lambda index, subfile: found.setdefault(index, subfile.survey()))
        return found

    def resize(self, size: int, *, shrink: bool) -> None:
        """Give each subfile its share of a logical size."""

        def fit(index: int, subfile: Subfile) -> None:
            share = self._geometry.share(size, index)
            if shrink or subfile.size() < share:
                subfile.truncate(share)

        self._least = min(self._least, size)
        self._each(fit)

    def sync(self) -> None:
        self._each(lambda _, subfile: subfile.flush(True))
        if self._owned:
            sync_path(self._config.subfile_dir)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
