"""What `vfd.open` was asked for, which driver is to do it, and whether that driver can."""

from __future__ import annotations

import inspect
import io
import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from vfd._driver import claims
from vfd._driver.driver import Driver
from vfd._driver.forwarding import WrapperHandle
from vfd._driver.handle import Handle, classes_named_by
from vfd._driver.registry import driver_classes, get_driver
from vfd._driver.wrapper import chain, completed, core_of, local_file
from vfd._errors import DriverNotFoundError, OptionError
from vfd._file.journal.beneath import upper_wrappers
from vfd._file.version import Version
from vfd._ranks.team import Team

Journal: TypeAlias = bool | Literal["sync"]

# The first scheme counts in a chain, such as zip::s3://bucket/a.zip.
_URL = re.compile(r"([A-Za-z][\w+.-]*)(?:::[\w+.-]+)*://")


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
    for name in names or ():
        driver = completed(driver, partial(get_driver, name))
    return completed(driver, partial(_default, path, team, existing))


def _default(path: str, team: Team, existing: bool) -> Driver:
    url = _URL.match(path)
    if url is None or os.path.isdir(path.partition("/")[0]):  # A folder's name may end in ":".
        return get_driver("posix" if team.comm is None else "mpio")
    driver = _driver_for_scheme(url[1].lower())
    # As with file://, which would show a stub or coded bytes for the data.
    if existing and (local := local_file(driver, path)) and (owners := claims.claims(local)):
        text = f"{path!r} belongs to the {owners[0].name} driver, which needs the path {local!r}"
        raise OptionError(text)
    return driver


def _driver_for_scheme(scheme: str) -> Driver:
    for wanted in scheme, "*":
        names = sorted(kind.name for kind in driver_classes() if wanted in kind.url_schemes)
        if len(names) > 1:
            raise OptionError(f"{' and '.join(names)} open {scheme} URLs; name one with driver=")
        if names:
            return get_driver(names[0])
    raise DriverNotFoundError(f"no installed driver opens {scheme} URLs")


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
    for layer in reversed(chain(driver)) if journalled else ():
        if not layer.capabilities.journal:
            text = f"the {layer.name} driver says that it cannot have a journal; leave out journal="
            raise OptionError(text)
    # A rollback would not pass through such a wrapper, so whatever it keeps would go stale.
    upper = upper_wrappers(driver) if journalled else []
    if stranded := [wrapper.name for wrapper in upper if not wrapper.above_journal]:
        raise OptionError(
            f"the journal lies beneath the {upper[-1].name} wrapper, so {stranded[0]} must too; "
            f"make it the inner driver of {upper[-1].name}, or leave out journal="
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
