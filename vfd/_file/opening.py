"""Opening, probing and deleting a file."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from vfd._driver import claims as _claims
from vfd._driver.driver import Access, Driver, OpenRequest
from vfd._driver.handle import Handle
from vfd._driver.registry import get_driver
from vfd._errors import OptionError
from vfd._file.file import File
from vfd._file.lock import Lock
from vfd._file.reservation import Reservation
from vfd._file.staging import clear_remains
from vfd._ranks.team import Team, together

if TYPE_CHECKING:
    from mpi4py import MPI

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_MODES = {"r": "r", "r+": "r+", "w": "w", "x": "x", "w-": "x", "a": "a"}
_MOST_REPLACEMENTS = 20


def open(
    path: Path,
    mode: str = "r",
    *,
    driver: Driver | str | None = None,
    comm: MPI.Intracomm | None = None,
    staged: bool = False,
    locking: bool = True,
) -> File:
    """Open a file. The modes are h5py's: r, r+, w, x (or w-) and a. With `comm`, collective."""
    team = Team(comm)
    try:
        with team.step("open"):
            name, given = os.fsdecode(path), named(driver)
            if mode not in _MODES:
                raise OptionError(f"invalid mode {mode!r}; use one of {', '.join(_MODES)}")
            if staged and _MODES[mode] not in ("w", "x"):
                raise OptionError(f"staged=True replaces a whole file: use mode w or x, not {mode}")
        mode, core = _MODES[mode], given and given._core()
        team.same("open", (os.path.abspath(name), mode, core and core.name, bool(staged)))
        if mode in ("r", "r+", "a"):
            with suppress(FileNotFoundError) if mode == "a" else nullcontext():
                return _open_existing(name, "r" if mode == "r" else "r+", given, team, locking)
        return _open(name, "x" if mode == "a" else mode, given, team, staged, locking, tuple)
    except BaseException:
        team._free()
        raise


def _open_existing(path: str, mode: str, given: Driver | None, team: Team, locking: bool) -> File:
    """Start again if a staged writer replaces the file meanwhile: it could be half of each."""

    def inode() -> int | None:
        with suppress(OSError):
            return os.stat(path).st_ino if team.rank == 0 else None
        return None

    def require_the_same() -> None:
        if inode() != before:
            raise OSError(errno.ESTALE, "the file was replaced while it was being opened", path)

    tries = _MOST_REPLACEMENTS
    while True:
        before, tries = inode(), tries - 1
        try:
            return _open(path, mode, given, team, False, locking, require_the_same)
        except OSError:
            if not (tries and team.largest("open: whether to try again", inode() != before)[0]):
                raise


def _open(
    path: str,
    mode: str,
    given: Driver | None,
    team: Team,
    staged: bool,
    locking: bool,
    confirm: Callable[[], object],
) -> File:
    driver = _chosen(path, given, team, existing=mode in ("r", "r+"))
    request = OpenRequest(
        path, mode, team=team if driver.capabilities.parallel else Team(), locking=locking
    )
    with team.step("open: the driver"):
        _require_capabilities(driver, mode, team, staged)
        driver.check(request)
    reservation = Reservation()
    handle: Handle | None = None
    try:
        location, driver_mode, locked, staged_for = team.from_first(
            "open: the lock",
            lambda: reservation.take(path, mode, driver, staged=staged, locking=locking),
        )
        request = replace(
            request, path=location, mode=driver_mode, locked=locked, staged_for=staged_for
        )
        with team.step("open: the handle"):
            handle = driver.open(request)
        with team.step("open: the size"):
            size = handle.size() if team.rank == 0 else 0
            confirm()
        size = team._broadcast(size, 0)
    except Exception:
        # A step, so that ranks without a handle meet those whose close is collective.
        with suppress(Exception), team.step("open: giving up"):
            if handle is not None:
                handle.close()
        with suppress(Exception), team.step("open: cleaning up"):
            reservation.undo(driver)
        raise
    return File(path, mode, driver, handle, team, reservation, size, staged=bool(staged))


def named(driver: Driver | str | None) -> Driver | None:
    return driver if driver is None or isinstance(driver, Driver) else get_driver(driver)


def _chosen(path: str, given: Driver | None, team: Team, *, existing: bool) -> Driver:
    """The driver to use: the one that was named, or that recognises the file, or the default."""
    core = given and given._core()

    def ask() -> str | None:
        if core is not None:
            _claims.refuse_foreign(path, core)
            return None
        owner = _claims.owner(path)
        return owner.name if owner else None

    claimed = team.from_first("which driver", ask) if existing else None

    def choose() -> Driver:
        return get_driver(claimed or ("posix" if team.comm is None else "mpio"))

    return choose() if given is None else given._completed(choose)


def _require_capabilities(driver: Driver, mode: str, team: Team, staged: bool) -> None:
    able = driver.capabilities
    if team.size > 1 and not able.parallel:
        raise OptionError(
            f"the {driver.name} driver works in one process only; leave out comm, "
            "or use mpio, posix or subfiling"
        )
    if mode != "r" and not able.writable:
        raise io.UnsupportedOperation(f"the {driver.name} driver is read-only; use mode r")
    if staged and not able.staged:
        raise OptionError(f"the {driver.name} driver cannot stage a file; leave out staged=True")


def access(
    path: Path, *, driver: Driver | str | None = None, comm: MPI.Intracomm | None = None
) -> Access:
    """Whether a file exists, and may be read and written. With `comm`, rank 0 looks for all."""
    with together(comm) as team:
        return team.from_first("access", lambda: driver_of(path, driver).access(os.fsdecode(path)))


def delete(
    path: Path, *, driver: Driver | str | None = None, comm: MPI.Intracomm | None = None
) -> None:
    """Remove every file of it, unless a writer has it open. With `comm`, rank 0 does so."""
    with together(comm) as team:
        team.from_first("delete", lambda: _delete(os.fsdecode(path), driver_of(path, driver)))


def driver_of(path: Path, driver: Driver | str | None) -> Driver:
    """The driver that would read `path` in one process."""
    return _chosen(os.fsdecode(path), named(driver), Team(), existing=True)


def _delete(path: str, driver: Driver) -> None:
    local, core = driver.local_path(path), driver._core()
    assert core is not None
    with ExitStack() as stack:
        if local is not None and driver.capabilities.locking:
            if os.access(local, os.R_OK):
                stack.callback(Lock(local, "r").release)
            clear_remains(local, core, locking=True)
        if local == path and not os.path.islink(path) and not core.recognises(path):
            _claims.clear(path, core)  # What a driver still keeps for data that replaced its stub.
        driver.delete(path)
