"""What `vfd.h5.File` is given, checked before any file is touched."""

from __future__ import annotations

import os
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import h5py

import vfd

from .._bridge.types import Anything
from .._store import settings, watching
from .file_object import FileObjectDriver, is_file_object
from .links import Journal, Pins

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["Journal", "Options", "locking_variable", "no_swmr"]

_CACHE_KEYWORDS = ("rdcc_nbytes", "rdcc_nslots", "rdcc_w0")
_LOCKING = {"none": True, "true": True, "best-effort": True, "false": False}
# As in HDF5, the variable beats the keyword, and any other value of it is ignored.
_LOCKING_VARIABLE = {"FALSE": False, "0": False, "TRUE": True, "1": True, "BEST_EFFORT": True}


@dataclass
class Options:
    path: Anything
    mode: str
    driver: Anything = None
    comm: MPI.Intracomm | None = None
    staged: bool = False
    journal: Journal = False
    differing: str = "raise"
    keywords: dict[str, Anything] = field(default_factory=dict)  # For h5py.
    # Whether the program was written for a parallel build of h5py, and expects what that does.
    as_parallel_build: bool = False
    # Such a program may set this, and read it back. See `File.atomic`.
    atomic: bool = False
    hints: dict[str, str] = field(default_factory=dict)  # And these, for MPI-IO.
    locking: bool = True
    # For h5py's core driver with no backing store: the file is a copy in memory, until it closes.
    is_temporary: bool = False
    # For a reader that is to show what another does: that one's version, and those of its links.
    version: Hashable | None = None
    pins: Pins = field(default_factory=dict)
    # Whether the program called `h5py.File` with no communicator, and expects what that does.
    as_stock: bool = False
    wants_the_newest: bool = False  # For a refresh, which must join no other reader.
    swmr: bool = False  # What a reader has asked for.
    # A reader beside a SWMR writer is HDF5's own, on its own driver.
    is_left_to_hdf5: bool = False

    def check(self, team: vfd.Team) -> None:
        """Raise for what is wrong, and bring the rest into its plain form."""
        if is_file_object(self.path):
            self._use_file_object()
        self.path, keywords = os.fsdecode(self.path), self.keywords
        settings.current()  # A bad one must be met before the file is emptied.
        self.differing = str(self.differing).strip().lower()
        if self.differing not in ("raise", "first"):
            raise vfd.OptionError(f"differing must be 'raise' or 'first', not {self.differing!r}")
        # HDF5 refuses a second opening that differs in this, which only a stock program expects.
        asked = keywords.get("locking") if self.as_stock else keywords.pop("locking", None)
        if (asked := str(asked).lower()) not in _LOCKING:
            raise vfd.OptionError(f"locking must be True, False or 'best-effort', not {asked!r}")
        variable = locking_variable()
        self.locking &= _LOCKING[asked] if variable is None else variable
        self.locking &= not self.as_parallel_build
        self.driver = self._our_driver()
        if self.mode == "r":  # h5py has its own warning for any other.
            self.swmr |= bool(keywords.pop("swmr", False))
        if team.size > 1 and self.mode != "r":
            self._check_caches()
        if self.mode == "a":
            keywords.pop("page_buf_size", None)  # It suits only a paged file, and we use none.
        if keywords and self.mode in ("w", "w-", "x", "a"):
            # h5py finds a bad keyword too late to spare the old file, so it tries one in memory.
            name = os.path.join(os.devnull, "rehearsal")
            tried = {key: value for key, value in keywords.items() if key != "swmr"}
            h5py.File(name, self.mode, "core", backing_store=False, **tried).close()

    def _use_file_object(self) -> None:
        if self.driver not in (None, "fileobj") or self.journal or self.staged:
            raise vfd.OptionError("a file object takes no driver, journal or staged; give a path")
        stream, self.path = self.path, ascii(self.path)
        self.driver = FileObjectDriver(stream, self.path)

    @property
    def is_a_file_object(self) -> bool:
        return isinstance(self.driver, FileObjectDriver)

    @property
    def sets_cache(self) -> bool:
        return self.keywords.get("rdcc_nbytes") is not None

    def _check_caches(self) -> None:
        if self.as_parallel_build:
            for name in (*_CACHE_KEYWORDS, "page_buf_size"):
                self.keywords.pop(name, None)
        if self.keywords.get("rdcc_nbytes") or self.keywords.get("page_buf_size"):
            raise vfd.OptionError(
                "a chunk cache or page buffer would hide other ranks' writes; "
                "leave out rdcc_nbytes and page_buf_size"
            )

    def _our_driver(self) -> vfd.Driver | None:
        """h5py's names for drivers, and their keywords, mean ours."""
        driver, keywords = self.driver, self.keywords
        name = driver.strip().lower() if isinstance(driver, str) else driver
        if "info" in keywords and name in (None, "mpio"):
            return vfd.get_driver("mpio", hints=keywords.pop("info") or None)
        if name == "family" and "memb_size" in keywords:
            return vfd.get_driver("family", member_size=keywords.pop("memb_size") or None)
        if name == "core" and name not in vfd.available_drivers():
            for hint in ("block_size", "write_tracking", "page_size"):
                keywords.pop(hint, None)
            self.is_temporary = not keywords.pop("backing_store", True) and self.mode != "r"
            return vfd.get_driver("memory", backing_store=not self.is_temporary)
        if name == "ros3" and name not in vfd.available_drivers():
            raise vfd.OptionError("in place of ros3, give the URL and no driver: fsspec reads it")
        if name == "direct":  # The framework finds the alignment, and has its own buffer.
            for hint in ("alignment", "block_size", "cbuf_size"):
                keywords.pop(hint, None)
        if name in ("sec2", "stdio") and name not in vfd.available_drivers():
            return vfd.get_driver("posix")
        return (
            driver if driver is None or isinstance(driver, vfd.Driver) else vfd.get_driver(driver)
        )

    def open(self) -> vfd.File:
        if self.is_temporary and self.mode in ("r+", "a"):
            with suppress(FileNotFoundError), vfd.open(self.path) as stored:  # noqa: SIM117
                with vfd.open(self.path, "w", driver=self.driver) as copy:
                    copy.write(copy.allocate(stored.eoa), stored.read(0, stored.eoa))
        watching.take(self.path, "r" if self.mode == "r" else "w")
        return self._open(self.mode)

    def _open(self, mode: str) -> vfd.File:
        return vfd.open(
            self.path,
            mode,
            driver=self.driver,
            comm=self.comm,
            staged=self.staged,
            locking=self.locking,
            journal=self.journal,
            version=self.version,
        )


def locking_variable() -> bool | None:
    return _LOCKING_VARIABLE.get(os.environ.get("HDF5_USE_FILE_LOCKING", ""))


def no_swmr(file: vfd.File) -> vfd.OptionError:
    kind = "a staged file" if file.staged else f"the {file.driver.name} driver"
    kind = "a file with comm" if file.team.comm is not None else kind
    return vfd.OptionError(
        f"HDF5's SWMR needs an ordinary file in one process, and not {kind}; use journal=True"
    )
