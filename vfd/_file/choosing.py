"""What `vfd.open` was asked for, which driver is to do it, and whether that driver can."""

from __future__ import annotations

import inspect
import io
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from vfd._driver import claims
from vfd._driver.driver import Driver
from vfd._driver.forwarding import WrapperHandle
from vfd._driver.handle import Handle, classes_named_by
from vfd._driver.registry import get_driver
from vfd._driver.wrapper import completed, core_of, local_file
from vfd._errors import OptionError
from vfd._file.version import Version
from vfd._ranks.team import Team

Journal: TypeAlias = bool | Literal["sync"]


@dataclass(frozen=True)
class Intent:
    """The arguments of `vfd.open`, checked. The mode is r, r+, w or x."""

    path: str
    mode: str
    driver: Driver | None
    staged: bool = False
    locking: bool = True
    journal: Journal = False
    version: Version | None = None


def chosen(path: str, given: Driver | None, team: Team, *, existing: bool) -> Driver:
    """The driver to use: the one that was named, over those that recognise the file."""
    names = None
    if existing:
        names = team.from_first("which driver", lambda: claims.missing_layers(path, given) or None)
    driver = given
    for name in [*(names or ()), "posix" if team.comm is None else "mpio"]:
        driver = completed(driver, partial(get_driver, name))
    assert driver is not None
    return driver


def require_capabilities(driver: Driver, intent: Intent, team: Team) -> None:
    able = driver.capabilities
    if team.size > 1 and not able.parallel:
        raise OptionError(
            f"the {driver.name} driver works in one process only; leave out comm, "
            "or use mpio, posix or subfiling"
        )
    if intent.mode != "r" and not able.writable:
        raise io.UnsupportedOperation(f"the {driver.name} driver is read-only; use mode r")
    if intent.staged and not able.staged:
        raise OptionError(f"the {driver.name} driver cannot stage a file; leave out staged=True")
    if intent.staged and local_file(driver, intent.path) is None and _never_commits(driver):
        raise cannot_stage(driver)
    # A writer needs a place for the log, and must be able to stage what mode w replaces.
    journalled = intent.journal and intent.mode != "r"
    if journalled and not (able.staged and local_file(driver, intent.path) is not None):
        raise OptionError(
            f"the {driver.name} driver cannot keep a journal; leave out journal=, "
            "or use posix, mpio or subfiling"
        )


def _never_commits(driver: Driver) -> bool:
    """Whether that is plain without opening a handle, which would empty the old file.

    It is if `open` only names handle classes, and none in its whole package has a `commit`.
    """
    opener = type(core_of(driver) or driver).open
    if not classes_named_by(opener) or any(map(inspect.iscode, opener.__code__.co_consts)):
        return False  # It gets its handle from elsewhere, or defines one on the spot.
    package, kinds = opener.__module__.partition(".")[0], Handle.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    near = [kind for kind in kinds if kind.__module__.partition(".")[0] == package]
    known = [*classes_named_by(opener), *near]
    return all(kind.commit in (Handle.commit, WrapperHandle.commit) for kind in known)


def cannot_stage(driver: Driver) -> OptionError:
    return OptionError(
        f"the {driver.name} driver cannot stage this file: it has no local path to rename, and "
        "its handle has no commit; leave out staged=True"
    )
