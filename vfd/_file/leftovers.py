"""What lies in a folder though no file there needs it: the work of `vfd clean`.

A core driver whose files can outlive their local file may have a method `strays(folder)`. Each of
its answers has the three fields of a `Leftover`.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

from vfd._driver import claims
from vfd._driver.registry import driver_classes
from vfd._errors import logged
from vfd._file.journal.log import log_path
from vfd._file.lending.folder import LENDER
from vfd._file.lock import Lock, is_open_for_writing, require_unused
from vfd._file.paths import beside

_HIDDEN = re.compile(r"\.(.+)\.vfd-(new|old|newlog|lock|share)", re.S)
# Where a writer's lock may not show, its files are kept for this long after their last change.
_QUIET_SECONDS = 24 * 3600


class Leftover(NamedTuple):
    files: list[str]  # They are removed from the last to the first.
    doubt: str | None = None  # Why they must be kept all the same.
    guard: str | None = None  # A file that no writer may have while they are removed.


def clean(folder: str, *, remove: bool, locks_show: bool) -> Iterator[Leftover]:
    """Each leftover, once it has been removed if that is asked for and nothing speaks against it.

    `locks_show` says that no other host can be writing here unseen.
    """
    folder = os.path.realpath(folder)
    found = list(_of_writers(folder, locks_show))
    for kind in driver_classes():
        strays: Callable[..., list[Leftover]] | None = getattr(kind, "strays", None)
        found += [Leftover(*stray) for stray in (strays(kind(), folder) if strays else ())]
    for leftover in found:
        with ExitStack() as held:
            try:
                doubt = leftover.doubt or _whose(leftover.files)
                if leftover.guard and not doubt:
                    held.callback((lock := Lock(leftover.guard, "r")).release)
                    if not (lock.held or _is_quiet([leftover.guard, *leftover.files])):
                        doubt = "there are no locks here, so its writer may still be running"
            except (BlockingIOError, FileNotFoundError):  # Somebody is at work on it.
                continue
            if remove and not doubt:
                _remove(leftover.files)
        yield leftover._replace(doubt=doubt)


def _of_writers(folder: str, locks_show: bool) -> Iterator[Leftover]:
    """The framework's own files, where their writer is dead."""
    names = sorted(os.listdir(folder))
    # A long name is shortened in those of the framework's files.
    files = {beside(name, "new"): os.path.join(folder, name) for name in names}
    logs = set(map(log_path, names))
    for name in names:
        path = os.path.join(folder, name)
        if name.endswith(".vfd-journal") and name not in logs:
            yield Leftover([path], "its file may have been renamed, and need it to be recovered")
        elif (match := _HIDDEN.fullmatch(name)) and not os.path.islink(path):
            file = files.get(beside(match[1], "new"), os.path.join(folder, match[1]))
            with suppress(BlockingIOError, FileNotFoundError):
                if leftover := _judged(path, match[2], file, locks_show):
                    yield leftover


def _judged(path: str, kind: str, file: str, locks_show: bool) -> Leftover | None:
    """`path` is one of the framework's files for `file`. Raises if that has a writer."""
    is_share = kind == "share"
    if os.path.isdir(path) != is_share or (is_share and os.path.lexists(file)):
        return None
    try:
        lenders = glob.glob(os.path.join(glob.escape(path), "*", LENDER))
        for locked in file, beside(file, "lock"), beside(file, "new"), log_path(file), *lenders:
            if os.path.isfile(locked):
                require_unused(locked, file)
        # A staged writer has no lock with locking=False, or if its driver takes none.
        if kind == "new" and locks_show and is_open_for_writing(path):
            return None
    except PermissionError:
        return Leftover([path], "there is no telling whether its writer is still running")
    files = [path]
    if kind in ("new", "old") and os.stat(path).st_nlink == 1:
        for owner in claims.claims(path):
            with logged(f"listing the files of {path!r}"):
                files += filter(os.path.lexists, claims.companions(owner, path))
    if not (locks_show or _is_quiet(files)):
        return Leftover(files, "it is recent, and its writer may be running on another host")
    return Leftover(files, guard=None if is_share else path)


def _whose(files: list[str]) -> str | None:
    is_ours = all(os.lstat(file).st_uid == os.geteuid() for file in files)
    return None if is_ours else "it is another user's"


def _is_quiet(files: list[str]) -> bool:
    return all(os.lstat(file).st_mtime < time.time() - _QUIET_SECONDS for file in files)


def _remove(files: list[str]) -> None:
    if os.path.isdir(files[0]):
        shutil.rmtree(files[0])
    else:
        claims.remove(files)
