"""The subfiles that one rank has open."""

from __future__ import annotations

import errno
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import vfd
import vfd.kit

from ..posix import LocalFile, open_file, sync_path
from .sets import hosts, tags
from .sets.config import damaged
from .sets.damage import Survey
from .sets.geometry import Geometry, Routed

# A concentrator with more subfiles than this opens the rest for each use.
_KEPT_OPEN = 128
# A subfile's checksum covers this much at either end.
_END_BYTES = 4096
_CONTEXT = vfd.Context()


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Add the file to an error, and the host too if it is a disk that is full."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOSPC:
            text = f"{error.strerror} on host {hosts.this_host()}"
            raise OSError(error.errno, text, path) from None
        error.filename = error.filename or path
        raise


class Subfile(LocalFile):
    def __init__(self, request: vfd.OpenRequest, tuning: vfd.kit.Tuning, least: int) -> None:
        self.path, self._least, self._writable = request.path, least, request.mode != "r"
        try:
            file = open_file(request.path, request.mode)
        except FileNotFoundError:
            raise damaged("the subfile is missing", request.path) from None
        super().__init__(file, request, tuning)
        # A handle on the same descriptor, for when other processes may be writing the gaps.
        self.sparing_gaps = LocalFile(file, replace(request, locked=False), tuning)

    def read(self, addr: int, buffer: memoryview, context: vfd.Context) -> int:
        count = super().read(addr, buffer, context)
        if not count and addr < self._least:
            raise damaged("the subfile was cut short while it was open", self.path)
        return count

    def size(self) -> int:
        size = super().size()
        if not self._writable:  # A reader must not be given zeros for bytes that it has seen.
            self._least = max(self._least, size)
        return size

    def truncate(self, size: int) -> None:
        self.expect_only(size)
        super().truncate(size)

    def expect_only(self, size: int) -> None:
        self._least = min(self._least, size)

    def survey(self) -> Survey:
        size = self.size()
        ends = (
            os.pread(self.descriptor(), _END_BYTES, at) for at in (0, max(0, size - _END_BYTES))
        )
        return Survey(self.path, size, zlib.crc32(b"".join(ends)))


class Subfiles:
    """`paths` gives each subfile by its index."""

    def __init__(
        self,
        geometry: Geometry,
        paths: Mapping[int, str],
        request: vfd.OpenRequest,
        tuning: vfd.kit.Tuning,
    ) -> None:
        self.paths, self._geometry, self._tuning = dict(paths), geometry, tuning
        self._request = request
        self._mode, self._locked = "r" if request.mode == "r" else "r+", request.locked
        self._open: dict[int, Subfile] = {}
        self._least = 0
        self._names_synced = False
        # A subfile that is not kept open has a handle for each use, and they must take turns.
        self._writing = {index: threading.Lock() for index in paths}

    def after_fork(self) -> None:
        self._writing = {index: threading.Lock() for index in self.paths}

    def create(self, permissions: vfd.kit.Permissions) -> None:
        for path in self.paths.values():
            with _naming(path), open_file(path, "x"):
                permissions.give(path)

    def tag(self, tag: tags.Tag, permissions: vfd.kit.Permissions, *, sync: bool) -> None:
        for path in self.paths.values():
            with _naming(path + tags.SUFFIX):
                tags.write(path, tag, permissions, sync=sync)
        if sync:
            self._sync_folders()

    def open(self, least: int) -> None:
        """`least` is the logical size below which a short read means damage."""
        self._least = least
        for index in list(self.paths)[:_KEPT_OPEN]:
            self._open[index] = self._opened(index)

    def without_any(self) -> Subfiles:
        """An empty collection with the same settings, to `adopt` subfiles into."""
        return Subfiles(self._geometry, {}, self._request, self._tuning)

    def adopt(self, index: int, path: str, inode: int, least: int) -> bool:
        """Add another rank's subfile, unless the file at `path` is no longer that one."""
        subfile = Subfile(vfd.OpenRequest(path, self._mode), self._tuning, least)
        same = os.fstat(subfile.descriptor()).st_ino == inode
        if same:
            self._writing[index] = threading.Lock()
            self.paths = self.paths | {index: path}  # Another thread may be going through them.
        if same and len(self._open) < _KEPT_OPEN:
            self._open[index] = subfile
        else:
            subfile.close()
        return same

    def expect_only(self, size: int) -> None:
        """The file is about to be cut to a logical size by another rank."""
        for index, subfile in list(self._open.items()):
            subfile.expect_only(self._geometry.share(size, index))

    def _opened(self, index: int) -> Subfile:
        request = vfd.OpenRequest(self.paths[index], self._mode, locked=self._locked)
        return Subfile(request, self._tuning, self._geometry.share(self._least, index))

    @contextmanager
    def _using(self, index: int) -> Iterator[Subfile]:
        subfile = self._open.get(index) or self._opened(index)
        try:
            with _naming(subfile.path):
                yield subfile
        finally:
            if index not in self._open:
                subfile.close()

    def _each(self, action: Callable[[int, Subfile], object]) -> None:
        for index in self.paths:
            with self._writing[index], self._using(index) as subfile:
                action(index, subfile)

    def read(self, routed: Routed) -> None:
        for index, request in routed.items():
            with self._using(index) as subfile:
                subfile.read_selection(request, _CONTEXT)

    def write(self, routed: Routed, *, spare_gaps: bool) -> None:
        for index, request in routed.items():
            with self._writing[index], self._using(index) as subfile:
                (subfile.sparing_gaps if spare_gaps else subfile).write_selection(request, _CONTEXT)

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

    def newest(self) -> int:
        """The latest time at which any of them was modified."""
        return max((found.st_mtime_ns for found in self.stats().values()), default=0)

    def stats(self) -> dict[int, os.stat_result]:
        found: dict[int, os.stat_result] = {}
        self._each(lambda index, subfile: found.setdefault(index, os.fstat(subfile.descriptor())))
        return found

    def surveys(self) -> dict[int, Survey]:
        found: dict[int, Survey] = {}
        self._each(lambda index, subfile: found.setdefault(index, subfile.survey()))
        return found

    def resize(self, size: int) -> None:
        """Give each subfile its share of a logical size."""
        self._least = min(self._least, size)
        self._each(lambda index, subfile: subfile.truncate(self._geometry.share(size, index)))

    def grow(self, size: int, *, promised: int) -> None:
        """Likewise, but cut nothing, and never put zeros in place of what was `promised`."""

        def fit(index: int, subfile: Subfile) -> None:
            found = os.fstat(subfile.descriptor())
            if not found.st_nlink:
                text = "the subfile was removed while it was being written"
                raise vfd.DamagedError(errno.ENOENT, text, subfile.path)
            if found.st_size < self._geometry.share(promised, index):
                raise damaged("the subfile was cut short while it was open", subfile.path)
            if found.st_size < (share := self._geometry.share(size, index)):
                subfile.truncate(share)

        self._each(fit)

    def sync_data(self) -> None:
        self._each(lambda _, subfile: subfile.flush(True))

    def sync(self, *, tagged: bool) -> None:
        self.sync_data()
        if not self._names_synced:
            for path in self.paths.values() if tagged else ():
                sync_path(path + tags.SUFFIX)
            self._sync_folders()

    def _sync_folders(self) -> None:
        for folder in {os.path.dirname(path) for path in self.paths.values()}:
            sync_path(folder)
        self._names_synced = True

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
