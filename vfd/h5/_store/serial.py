"""The store of a file that one process has by itself: SWMR, and ending as stock h5py does."""

from __future__ import annotations

import errno
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import vfd
from vfd import MemType

from .._bridge import library as hdf5
from .._bridge.format import marked_for_swmr
from .._bridge.types import Bytes
from . import watching
from .store import DROPPED, Ending, Store


def is_ordinary(file: vfd.File) -> bool:
    """Whether other processes see each write in one file at once, as HDF5's SWMR needs."""
    return file.driver.name == "posix" and file.team.comm is None and not file.staged


class SerialStore(Store):
    def _features(self) -> int:
        has_swmr = self.file.mode == "r" or (is_ordinary(self.file) and not self.file.journal)
        return super()._features() | (hdf5.SUPPORTS_SWMR if has_swmr else 0)

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        # HDF5 leaves half of SWMR's mark, and the lock, to a driver that locks as its own do.
        if kind is not MemType.SUPER or (marked := marked_for_swmr(memory)) is None:
            super().write(kind, addr, memory)
            return
        super().write(kind, addr, marked)
        if not self.is_swmr:
            self.is_swmr = True
            self.attempt(self.file.unlock)


class SwmrSourceStore(SerialStore):
    """For a file that a link leads to, and that a SWMR writer has: nothing of it is cached here."""

    is_swmr = True

    def __init__(self, file: vfd.File) -> None:
        super().__init__(file)
        file.set_eoa(vfd.MAX_ADDRESS)  # It grows, and HDF5 tells nobody.

    def _features(self) -> int:
        return hdf5.SUPPORTS_SWMR

    def read(self, kind: MemType, addr: int, memory: Bytes) -> None:
        self.file.read_into(addr, memory, mem_type=kind)


class StockStore(SerialStore):
    """For a file that the program has opened with `h5py.File`."""

    may_be_joined = True
    _fd: int | None = None

    def begin_reading(self, *, locking: bool) -> None:
        """With no journal to follow, keep writers out as HDF5 does."""
        if self.file.journal:
            watching.announce(self.absolute_path, self.descriptor)
        elif locking and is_ordinary(self.file):
            watching.lock_shared(self.descriptor(), self.file.path)
            if os.fstat(self.descriptor()).st_size != self.eof:  # A writer has only just ended.
                raise OSError(errno.ESTALE, "the file changed as it was opened", self.file.path)

    def descriptor(self) -> int:
        """One of the file, until it closes."""
        if self._fd is None:
            self._fd = os.open(self.absolute_path, os.O_RDONLY)
            self.after_close.append(partial(os.close, self._fd))
        return self._fd

    @property
    def _has_lost_its_name(self) -> bool:
        file = self.file
        return bool(file.journal) and file.mode != "r" and not os.path.exists(self.absolute_path)

    def _flush_file(self, sync: bool) -> None:
        if self._has_lost_its_name:
            self._warn("was moved or removed while it was open, so only closing commits it now")
        else:
            super()._flush_file(sync)

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self.file.path!r} {text}", RuntimeWarning, stacklevel=1)

    def _take_from_hdf5(self) -> None:
        if not self.was_shared:  # Else the other opening goes on.
            super()._take_from_hdf5()

    def _close(self, ending: Ending) -> None:
        file = self.file
        commits = file.mode != "r" and file.journal and not file.closed and self.failure is None
        had_no_name = self._has_lost_its_name
        with _unless_removed(self.absolute_path):
            if commits and ending == Ending() and watching.is_watched(self.absolute_path):
                self._commit_and_linger()
            else:
                super()._close(ending)
        if had_no_name and not self._has_lost_its_name:
            self._warn("is the new file: what was moved or removed before its commit was the old")

    def _commit_and_linger(self) -> None:
        try:
            self.file.set_eoa(self.eof)
            if self.file.eof < self.eof:
                self.file.truncate()
            self.file.flush(sync=False)
        except BaseException:
            self.file.abort()
            raise
        watching.linger(self.absolute_path, self.file)


class LinkedStore(SerialStore):
    """For a file that an atomic writer reaches by a link. Once changed, they end together."""

    is_kept, may_be_kept, openings_by_name = False, True, 0

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        """HDF5 writes the superblock even of a file that it has only read."""
        may_be_the_same = kind is MemType.SUPER and addr + len(memory) <= self.eof
        if not (may_be_the_same and self.file.read(addr, len(memory)) == memory.tobytes()):
            super().write(kind, addr, memory)

    def attempt(self, change: Callable[..., object], *arguments: object) -> None:
        if self.may_be_kept and not self.is_kept:
            self.is_kept = True
            self.hold()
        super().attempt(change, *arguments)

    def close_hdf5(self, close_ids: Callable[[], None], ending: Ending) -> None:
        self.openings_by_name -= 1
        super().close_hdf5(close_ids, ending)

    def _take_from_hdf5(self) -> None:
        """An opening by name has closed, but the writer that links to the file goes on."""

    def let_go(self, ending: Ending) -> None:
        was_kept, self.is_kept, self.may_be_kept = self.is_kept, False, False
        if was_kept:
            self.release(ending)

    def _close(self, ending: Ending) -> None:
        """The program never closes such a file, so it is not warned for having dropped it."""
        with _unless_removed(self.absolute_path):
            super()._close(Ending() if ending is DROPPED and not self.may_be_kept else ending)


@contextmanager
def _unless_removed(path: str) -> Iterator[None]:
    """A scratch file is often removed while it is open, by itself or with its folder."""
    try:
        yield
    except vfd.DamagedError as damage:
        if damage.errno != errno.ENOENT:
            raise
    except OSError as error:
        if error.errno != errno.ESTALE or os.path.isdir(os.path.dirname(path)):
            raise
