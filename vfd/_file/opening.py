"""Opening, probing, recovering and deleting a file."""

from __future__ import annotations

import os
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from vfd._driver import claims
from vfd._driver.claims import Sweeper
from vfd._driver.driver import Access, Driver
from vfd._driver.registry import named
from vfd._driver.wrapper import Wrapper, chain, core_of, local_file
from vfd._errors import OptionError
from vfd._file.choosing import Intent, Journal, chosen
from vfd._file.file import File
from vfd._file.journal.log import discard as discard_log
from vfd._file.journal.log import require_disposable
from vfd._file.lock import Lock
from vfd._file.paths import as_path, resolved
from vfd._file.permissions import require_removable
from vfd._file.reservation import sweep
from vfd._file.staging import clear_remains
from vfd._file.storage import attach, recover_if_needed
from vfd._file.version import Version
from vfd._ranks.owned import OwnedTeam, together
from vfd._ranks.team import Team

if TYPE_CHECKING:
    from mpi4py import MPI

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_MODES = {"r": "r", "r+": "r+", "w": "w", "x": "x", "w-": "x", "a": "a"}


def open(
    path: Path,
    mode: str = "r",
    *,
    driver: Driver | str | None = None,
    comm: MPI.Intracomm | None = None,
    staged: bool = False,
    locking: bool = True,
    journal: Journal = False,
    version: Hashable | None = None,
) -> File:
    """Open a file, and return it as a `File`.

    Parameters
    ----------
    path : str, bytes or path-like
    mode : str
        As in h5py: "r" reads, "r+" also writes, "w" creates or empties, "x" (or "w-") creates
        only, and "a" is "r+" if the file exists and "x" if not.
    driver : Driver or str, optional
        By default the driver that recognises the file, or else posix, or mpio with `comm`.
    comm : mpi4py.MPI.Intracomm, optional
        The ranks that share the file. The call is then collective.
    staged : bool
        For modes w and x: the path shows the old file, whole, until `File.commit` or a clean exit
        from `with`, and then the new one.
    locking : bool
        Whether a writer keeps other writers out. Readers take no lock.
    journal : bool or "sync"
        For a writer: `flush` and `close` are atomic commits, and if the process dies the file goes
        back to the last one. With "sync" that also holds through a loss of power. For a reader:
        see one commit, even of a writer that starts later. A journal that is there is used by a
        reader, and rolled back by a writer, whatever is given here.
    version : optional
        For a reader: another reader's `File.version`, whose state this one is to show.

    Raises
    ------
    FileNotFoundError, FileExistsError
        As the mode asks.
    BlockingIOError
        If another writer has the file open.
    OptionError
        If an argument is bad, or asks for more than the driver can do.
    DamagedError
        If the stored files are incomplete or contradict each other, or their journal. With errno
        `ESTALE`, if the state that `version` names is gone.

    Examples
    --------
    >>> with vfd.open("checkpoint", "w", staged=True) as f:
    ...     f.write(f.allocate(3), b"new")
    """
    team = OwnedTeam(comm)
    try:
        try:
            intent = _checked(path, mode, driver, staged, locking, journal)
            if version is not None:
                if mode != "r" or not isinstance(version, Version):
                    raise OptionError("version is for mode r, and takes a reader's File.version")
                intent = replace(intent, version=version)
        except Exception as error:
            team.meet("open", error=error)
            raise
        if team.size > 1:
            core = core_of(intent.driver)
            where = os.path.abspath(intent.path), intent.mode, core and core.name
            team.same("open", (*where, intent.staged, intent.journal, intent.version))
        if intent.mode == "a":
            with suppress(FileNotFoundError):
                return File(attach(replace(intent, mode="r+"), team))
            intent = replace(intent, mode="x")
        return File(attach(intent, team))
    except BaseException as error:
        if isinstance(error, OSError) and isinstance(error.filename, str):
            error.filename = as_path(error.filename)  # A driver may have derived it from a URL.
        team.free()
        raise


def _checked(
    path: Path, mode: str, driver: Driver | str | None, staged: bool, locking: bool, journal: object
) -> Intent:
    name, given = as_path(path), named(driver)
    core_of(given)  # A wrapper's inner driver may be misspelt.
    if mode not in _MODES:
        raise OptionError(f"invalid mode {mode!r}; use one of {', '.join(_MODES)}")
    if staged and _MODES[mode] not in ("w", "x"):
        raise OptionError(f"staged=True replaces a whole file: use mode w or x, not {mode}")
    if isinstance(journal, str) and journal.strip().lower() == "sync":
        kind: Journal = "sync"
    elif journal in (None, False, True):
        kind = bool(journal)
    else:
        raise OptionError(f'journal must be False, True or "sync", not {journal!r}')
    # A staged file is atomic already.
    return Intent(name, _MODES[mode], given, bool(staged), locking, not staged and kind)


def recover(
    path: Path, *, driver: Driver | str | None = None, comm: MPI.Intracomm | None = None
) -> bool:
    """Roll a file back to its last commit, and remove the journal that a dead writer left.

    Afterwards it is an ordinary file, which any tool can read. Opening it for writing does the
    same. If the recovery is killed, it can be run again.

    Parameters
    ----------
    path, driver, comm
        As for `vfd.open`.

    Returns
    -------
    bool
        Whether there was a journal. If not, nothing is done.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    BlockingIOError
        If its writer is still alive.
    DamagedError
        If the journal is damaged, or does not belong to the file. Nothing is changed then.

    Examples
    --------
    >>> vfd.recover("results.h5")
    True
    """
    team = OwnedTeam(comm)
    try:
        with team.step("recover"):
            intent = Intent(as_path(path), "r+", named(driver))
        team.same("recover", os.path.abspath(intent.path))
        return recover_if_needed(intent, team)
    finally:
        team.free()


def access(
    path: Path, *, driver: Driver | str | None = None, comm: MPI.Intracomm | None = None
) -> Access:
    """Tell whether a file exists, and may be read and written.

    Parameters
    ----------
    path, driver
        As for `vfd.open`.
    comm : mpi4py.MPI.Intracomm, optional
        The call is then collective, and rank 0 looks for all.

    Returns
    -------
    Access
        With the fields `exists`, `readable` and `writable`.
    """
    with together(comm) as team:
        return team.from_first("access", lambda: driver_of(path, driver).access(as_path(path)))


def delete(
    path: Path, *, driver: Driver | str | None = None, comm: MPI.Intracomm | None = None
) -> None:
    """Remove a file, with all the files that its driver keeps for it, and its journal.

    Parameters
    ----------
    path, driver
        As for `vfd.open`.
    comm : mpi4py.MPI.Intracomm, optional
        The call is then collective, and also reaches files on the other ranks' own disks.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    BlockingIOError
        If a writer has it open.
    """
    with together(comm) as team:
        left = team.from_first("delete", lambda: _delete(as_path(path), driver_of(path, driver)))
        sweep(team, left)


def driver_of(path: Path, driver: Driver | str | None) -> Driver:
    """The driver that would read `path` in one process."""
    return chosen(as_path(path), named(driver), Team(), existing=True)


def _delete(path: str, driver: Driver) -> list[Sweeper]:
    local, sweepers = local_file(driver, path), []
    with ExitStack() as stack:
        if local is not None and driver.capabilities.locking:
            if os.access(local, os.R_OK):
                stack.callback(Lock(local, "r").release)
            sweepers += clear_remains(local, driver, locking=True)
        if local == path and os.path.islink(path):  # Only the link goes.
            driver.delete(path)
            return sweepers
        if local is not None:
            require_disposable(resolved(local))
            require_removable(local)
        owners = [owner for owner in claims.claims(path, driver) if owner in chain(driver)]
        wrappers = [owner for owner in owners if isinstance(owner, Wrapper)]
        sides = [file for wrapper in wrappers for file in claims.side_files(wrapper, path)]
        sweepers += claims.sweepers(owners, path)
        if local == path and not owners:
            # What a driver still keeps for data that replaced its stub.
            sweepers += claims.clear(path, driver)
        driver.delete(path)
        claims.remove(sides)
        if local is not None:
            discard_log(resolved(local))
    return sweepers
