"""A driver: its options, what it can do, and how it opens, finds and removes a file."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from vfd._driver.handle import Context, Handle
from vfd._ranks.team import Team

if TYPE_CHECKING:
    from mpi4py import MPI


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a driver can do. These gate features, and pick its conformance cases.

    Attributes
    ----------
    parallel : bool
        Several ranks may share a file.
    writable : bool
        It has the modes that write.
    persistent : bool
        A file outlives the process.
    thread_safe : bool
        Threads may be in a handle at once. If not, they take turns.
    locking : bool
        A second writer is kept out: by the framework's lock on `local_path`, or by the driver.
    staged : bool
        It has `staged=True`: by the framework's renaming of `local_path` or, where that is None,
        by its handle's `commit` and `abort`.
    journal : bool
        It may have a journal, if it is also `staged` and has a local path. After a kill at any
        call, the file must then open, bytes that were not being written must read as before, and
        `truncate` and `write` must be able to mend the rest.
    """

    parallel: bool = False
    writable: bool = True
    persistent: bool = True
    thread_safe: bool = False
    locking: bool = False
    staged: bool = False
    journal: bool = True


@dataclass(frozen=True)
class Access:
    """Whether a file `exists`, and is `readable` and `writable` for this process."""

    exists: bool
    readable: bool
    writable: bool


@dataclass(frozen=True)
class OpenRequest:
    """What a driver is to open. It may gain fields.

    Attributes
    ----------
    path, mode : str
        The mode is r, r+, w or x.
    team : Team
        The ranks that open the file together.
    locking, locked : bool
        Whether the caller wants other writers kept out, and whether the framework's lock does so.
    staged_for : str or None
        For a staged file, the path that it will have. With a local path, `path` is a temporary
        file that the framework renames. Without one the two are equal, and the driver must leave
        the old data in place until its handle's `commit`.
    durable : bool
        The file must survive a loss of power at any moment, as with `journal="sync"`. A driver
        that rewrites files of its own, such as an index, must then sync each change to them.
    """

    path: str
    mode: str = "r"
    team: Team = field(default_factory=Team, kw_only=True, repr=False, compare=False)
    locking: bool = field(default=True, kw_only=True)
    locked: bool = field(default=False, kw_only=True)
    staged_for: str | None = field(default=None, kw_only=True)
    durable: bool = field(default=False, kw_only=True)

    @property
    def comm(self) -> MPI.Intracomm | None:
        """The file's own communicator, or None in one process."""
        return self.team.comm

    @property
    def context(self) -> Context:
        """For a handle's own transfers in a call that comes with none, such as `truncate`."""
        return Context(team=self.team)


@dataclass(frozen=True)
class Driver(ABC):
    """Decides where the bytes of a file live.

    Subclass it as a frozen dataclass with a class variable `name`, and define `open` and `delete`.
    Each field is an option, and needs a default. `open` and `check` run on all ranks, and the
    other methods on rank 0 alone.

    The class variable `url_schemes`, such as `("s3",)`, lists the URLs that it opens when no driver
    is named. "*" stands for those that no other driver lists.

    Examples
    --------
    >>> @vfd.register
    ... @dataclass(frozen=True)
    ... class Mine(vfd.Driver):
    ...     name = "mine"
    ...     block_size: int = 4096
    ...     def open(self, request): return MyHandle(request, self.block_size)
    ...     def delete(self, path): os.unlink(path)
    """

    name: ClassVar[str]
    url_schemes: ClassVar[tuple[str, ...]] = ()

    @property
    def capabilities(self) -> Capabilities:
        """What the driver can do. Override it with a plain class attribute."""
        return Capabilities()

    @abstractmethod
    def open(self, request: OpenRequest) -> Handle:
        """Open on every rank. Raises `FileNotFoundError` or `FileExistsError` as the mode asks."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove all that stores `path`. Raises `FileNotFoundError` if there is nothing."""

    def check(self, request: OpenRequest) -> None:  # noqa: B027
        """On every rank, before any file is touched: raise if `open` could not succeed."""

    def recognises(self, path: str) -> bool:
        """Whether this driver wrote what is at `path`, and no other should read it."""
        return False

    def clear(self, path: str) -> None:
        """Remove this driver's old files, if any, because `path` is about to be written anew."""
        if self.recognises(path):
            self.delete(path)

    def sweeper(self, path: str) -> Callable[[Team], None] | None:
        """How to remove the parts of `path` that rank 0 cannot reach, such as on other nodes.

        Rank 0 asks the driver that recognises `path`, just before its files are removed or
        replaced. The answer must be picklable. All ranks call it with their team, once rank 0 has
        removed what it can.
        """
        return None

    def access(self, path: str) -> Access:
        """Whether `path` exists, and may be read and written. By default it tries to open it."""

        def opens(mode: str) -> bool:
            try:
                with closing(self.open(OpenRequest(path, mode, locking=False))) as handle:
                    if mode != "r":
                        handle.abort()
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
        """The ordinary file that stands for `path`, or None if there is none.

        The framework locks that file, stages it, and clears away what another driver keeps for it.
        It does so only for a driver that overrides this method, or has the capability `locking` or
        `staged`, since the paths of any other may be keys of some store.
        """
        return path if self.capabilities.persistent else None

    def can_lock(self, path: str) -> bool:
        """Whether the framework may create and `flock` the local path before `open`."""
        return self.capabilities.locking

    def files(self, path: str) -> list[str]:
        """The paths of all ordinary files that store `path`.

        List a file before those that it refers to, since they are removed in reverse order.
        """
        local = self.local_path(path)
        return [] if local is None or not os.path.lexists(local) else [local]

    def describe(self, path: str) -> dict[str, int | str]:
        """Facts about how `path` is laid out, for `vfd info`."""
        return {}
