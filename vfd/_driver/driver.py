"""A driver: its options, what it can do, and how it opens, finds and removes a file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from vfd._driver.handle import Handle
from vfd._ranks.team import Team

if TYPE_CHECKING:
    from mpi4py import MPI


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a driver can do. These gate features, and pick its conformance cases."""

    parallel: bool = False
    writable: bool = True
    persistent: bool = True
    thread_safe: bool = False
    locking: bool = False
    staged: bool = False


@dataclass(frozen=True)
class Access:
    """What this process may do with a file."""

    exists: bool
    readable: bool
    writable: bool


@dataclass(frozen=True)
class OpenRequest:
    """What to open. `mode` is r, r+, w or x. It may gain fields."""

    path: str
    mode: str = "r"
    team: Team = field(default_factory=Team, kw_only=True, repr=False, compare=False)
    # Whether the caller wants other writers kept out, and whether the framework's lock does so.
    locking: bool = field(default=True, kw_only=True)
    locked: bool = field(default=False, kw_only=True)
    # For a staged file, `path` is a temporary that will be renamed to this.
    staged_for: str | None = field(default=None, kw_only=True)

    @property
    def comm(self) -> MPI.Intracomm | None:
        """The file's own communicator, or None in one process."""
        return self.team.comm


@dataclass(frozen=True)
class Driver(ABC):
    """Subclass it as a frozen dataclass: each field is an option, and needs a default."""

    name: ClassVar[str]

    @property
    def capabilities(self) -> Capabilities:
        """Override it with a plain class attribute."""
        return Capabilities()

    @abstractmethod
    def open(self, request: OpenRequest) -> Handle:
        """Open on every rank. Raises `FileNotFoundError` or `FileExistsError` as the mode asks."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove every file of it. Only one rank calls this."""

    def check(self, request: OpenRequest) -> None:  # noqa: B027
        """On every rank, before any file is touched: raise if `open` could not succeed."""

    def recognises(self, path: str) -> bool:
        """Whether this driver wrote what is at `path`, and no other should read it."""
        return False

    def clear(self, path: str) -> None:
        """Remove this driver's old files, if any, because `path` is about to be written anew."""
        if self.recognises(path):
            self.delete(path)

    def access(self, path: str) -> Access:
        def opens(mode: str) -> bool:
            try:
                self.open(OpenRequest(path, mode, locking=False)).close()
            except (FileNotFoundError, NotADirectoryError):
                raise
            except OSError:
                return False
            return True

        try:
            return Access(True, opens("r"), self.capabilities.writable and opens("r+"))
        except (FileNotFoundError, NotADirectoryError):
            return Access(False, False, False)

    def local_path(self, path: str) -> str | None:
        """The ordinary file that stands for `path`, which is what gets locked. None if none."""
        return path if self.capabilities.persistent else None

    def can_lock(self, path: str) -> bool:
        """Whether the framework may create and `flock` the local path before `open`."""
        return self.capabilities.locking

    def files(self, path: str) -> list[str]:
        """Every ordinary file of it, each before those that it leads to."""
        local = self.local_path(path)
        return [] if local is None else [local]

    def describe(self, path: str) -> dict[str, int | str]:
        """How it is laid out, for `vfd info`."""
        return {}

    def _core(self) -> Driver | None:
        """The driver under all wrappers, or None where that is still to be chosen."""
        return self

    def _completed(self, choose: Callable[[], Driver]) -> Driver:
        return self
