"""Renaming a file together with all that is kept for it.

Every other file is first given its new name as well. One rename of the driver's local file then
moves the whole, and the old names go last. So a kill leaves one whole file, and at worst some names
that nothing uses.

A core driver with files of its own needs one of two methods, or else its files cannot be moved:

names_at(source, target)    each file's new name, if the files know nothing of their names
mover(source, target)       a context manager that moves the others, while the local file is
                            renamed inside it
"""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress

from vfd._driver import claims
from vfd._driver.claims import Sweeper
from vfd._driver.driver import Driver
from vfd._driver.wrapper import Wrapper, chain, core_of, local_file
from vfd._errors import DamagedError, OptionError, logged
from vfd._file.journal.log import Log, log_path, remove_draft, require_disposable
from vfd._file.journal.log import discard as discard_log
from vfd._file.lock import Lock
from vfd._file.paths import UNSUPPORTED, beside, sync, sync_folder
from vfd._file.permissions import copy_permissions, require_removable
from vfd._file.reservation import sweep
from vfd._file.staging import clear_remains, unplaced_sides
from vfd._ranks.team import Team

_INSTEAD = "use `vfd copy`, and then `vfd rm`"


def move(source: str, target: str, driver: Driver, *, replace: bool) -> None:
    """`driver` is the whole chain that reads `source`."""
    with ExitStack() as held:
        sweepers = _Move(source, target, driver, held, replace).run()
    sweep(Team(), sweepers)


class _Move:
    """Making one takes the locks, and raises all that can be foreseen."""

    def __init__(
        self, source: str, target: str, driver: Driver, held: ExitStack, replace: bool
    ) -> None:
        self._source, self._target, self._driver = source, target, driver
        self._old, self._new = _local(driver, source), _local(driver, target)
        _require_renamable(self._old, self._new)
        self._sweepers: list[Sweeper] = []
        if self._new == log_path(self._old):
            raise _part_of_the_source(self._new)
        self._lock(held)
        self._spare_the_journal()
        self._plan()
        self._replaced = self._in_the_way()
        if self._replaced and not replace:
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), self._replaced[0])

    def _lock(self, held: ExitStack) -> None:
        def hold(path: str) -> bool:
            if found := os.path.isfile(path):
                held.callback(Lock(path, "r").release)
            return found

        hold(self._old)
        holds_target = hold(self._new)
        for file in self._old, self._new:
            require_disposable(file)
            require_removable(file)
            if os.path.lexists(share := beside(file, "share")):
                text = "its file was left while it was shared; open that for writing first"
                raise OSError(errno.EBUSY, f"{text}, or run `vfd clean` if it is gone", share)
            self._sweepers += clear_remains(file, self._driver, locking=True)
        # Any writer of the target looks for a staged one, so posing as that keeps them all out.
        self._marker = beside(self._new, "new")
        held.callback(Lock(self._marker, "x").release)
        held.callback(claims.remove, [self._marker])
        if not holds_target:
            hold(self._new)  # One may have come just before.

    def _spare_the_journal(self) -> None:
        """Raise if the file could no longer be recovered afterwards."""
        if os.path.lexists(log_path(self._old)):
            if unplaced_sides(self._old, self._driver):
                text = "its writer died before it had renamed its side files; run `vfd recover`"
                raise OSError(errno.EBUSY, text, self._source)
        elif not os.path.lexists(self._new) and _is_journal_of(self._old, self._new):
            raise OptionError(
                f"{log_path(self._new)!r} seems to be the journal of {self._source!r}. If so, "
                "a plain `mv` brings the two together again; if not, remove it"
            )

    def _plan(self) -> None:
        source, core = self._source, core_of(self._driver) or self._driver
        self._around: AbstractContextManager[None] = nullcontext()
        self._links: dict[str, str] = {}
        self._own = {*map(_entry, self._driver.files(source))}
        if mover := getattr(core, "mover", None):
            self._around = mover(source, self._target)
        elif names_at := getattr(core, "names_at", None):
            names = {
                _entry(old): _entry(new) for old, new in names_at(source, self._target).items()
            }
            self._links = {old: new for old, new in names.items() if old != self._old}
        elif {*map(_entry, core.files(source))} - {self._old}:
            raise OptionError(f"the {core.name} driver cannot rename its files; {_INSTEAD}")
        # A writer changes these in place, so a second name that a kill has left would be a danger.
        self._copies = {side: self._renamed(side) for side in self._side_files()}
        if os.path.lexists(log_path(self._old)):
            self._copies[log_path(self._old)] = log_path(self._new)
        self._own |= self._copies.keys()
        for new in self._new, *self._links.values(), *self._copies.values():
            if new in self._own:
                raise _part_of_the_source(new)

    def _side_files(self) -> list[str]:
        """Those that lie elsewhere stay there, unless the file cannot be read without them."""
        found, name = [], os.path.basename(self._source)
        for wrapper in (layer for layer in chain(self._driver) if isinstance(layer, Wrapper)):
            for side in map(_entry, claims.side_files(wrapper, self._source)):
                is_named_after_it = name in os.path.basename(side)
                if is_named_after_it and os.path.dirname(side) == os.path.dirname(self._old):
                    found.append(side)
                elif is_named_after_it and wrapper.recognises(self._source):
                    raise OptionError(f"its side file {side!r} is in another folder; {_INSTEAD}")
        return found

    def _renamed(self, side: str) -> str:
        name, old, new = map(os.path.basename, (side, self._source, self._target))
        return os.path.join(os.path.dirname(self._new), name.replace(old, new, 1))

    def _in_the_way(self) -> list[str]:
        """The files of the old target, and any others that have one of the new names."""
        self._owners = claims.claims(self._new, self._driver)
        found = [self._new, log_path(self._new), *self._links.values(), *self._copies.values()]
        for owner in self._owners:
            with logged(f"listing the old files of {self._target!r}"):
                found += claims.companions(owner, self._new)
        if hasattr(core := core_of(self._driver) or self._driver, "names_at"):
            found += core.files(self._target)
        files = [file for file in dict.fromkeys(map(_entry, found)) if os.path.lexists(file)]
        if not os.path.lexists(self._new):  # Pass over what a killed move of this file has left.
            twins = {new: old for old, new in (self._links | self._copies).items()}
            files = [f for f in files if f not in twins or not _is_alike(twins[f], f)]
        return [file for file in files if file not in self._own]

    def run(self) -> list[Sweeper]:
        self._sweepers += claims.sweepers(self._owners, self._new)
        if self._links or not isinstance(self._around, nullcontext):
            _require_hard_links(self._marker, beside(self._new, "old"))
        with self._around:
            self._make_way()
            try:
                self._add_new_names()
                os.replace(self._old, self._new)
            finally:
                self._drop_spare_names()
        claims.remove(self._replaced)
        return self._sweepers

    def _make_way(self) -> None:
        """The old target stays to the last, unless it could be taken together with our files."""
        log, others = log_path(self._new), [file for file in self._replaced if file != self._new]
        has_sides = any(isinstance(owner, Wrapper) for owner in self._owners)
        is_numbered = hasattr(core_of(self._driver), "names_at") and others
        if self._links or self._copies or has_sides or is_numbered or log in others:
            claims.remove([self._new])
            if log in others:
                discard_log(self._new)
            claims.remove(others)
            others = []
        self._replaced = others

    def _add_new_names(self) -> None:
        for old, new in self._links.items():
            with suppress(FileExistsError):
                os.link(old, new, follow_symlinks=False)
        for old, new in self._copies.items():
            _copy(old, new, beside(self._new, "newlog"))
        sync_folder(os.path.dirname(self._new))

    def _drop_spare_names(self) -> None:
        names, has_moved = self._links | self._copies, not os.path.lexists(self._old)
        remove_draft(self._new)
        if has_moved:
            for file in self._new, self._old:
                sync_folder(os.path.dirname(file))
            remove_draft(self._old)
        claims.remove(list(names if has_moved else names.values()))


def _part_of_the_source(path: str) -> OptionError:
    return OptionError(f"{path!r} is part of the source; move it to another name")


def _local(driver: Driver, path: str) -> str:
    local = local_file(driver, path)
    if local is None or "://" in local:
        raise OptionError(f"only local files can be moved, and {path!r} is none; {_INSTEAD}")
    # realpath would make sense of "file/" and "missing/../file", which rename() does not.
    os.stat(os.path.join(os.path.dirname(local), os.curdir))
    if os.path.islink(local):
        raise OptionError(f"{path!r} is a symbolic link; give the file that it leads to")
    return _entry(local)


def _entry(path: str) -> str:
    """One spelling for each name in a folder."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _require_renamable(old: str, new: str) -> None:
    found = os.stat(old)
    if os.path.exists(new) and os.path.samefile(old, new):
        raise OptionError(f"{old!r} and {new!r} are the same file")
    if os.path.lexists(new) and not (os.path.isfile(old) and os.path.isfile(new)):
        raise OptionError(f"{new!r} exists, and only an ordinary file can replace another")
    is_apart = os.stat(os.path.dirname(old)).st_dev != os.stat(os.path.dirname(new)).st_dev
    try:
        # Two mounts of one device are apart too. Linux says so before it looks for the file.
        os.rename(beside(old, f"no-such-file-{found.st_ino}"), beside(new, "no-such-file"))
    except OSError as error:
        is_apart |= error.errno == errno.EXDEV
    if is_apart:
        raise OSError(errno.EXDEV, f"it is on another file system; {_INSTEAD}", new)


def _is_journal_of(file: str, name: str) -> bool:
    """Whether the journal of `name` was written for `file`, before something renamed that."""
    with suppress(DamagedError, PermissionError), Log.open(name) or nullcontext() as log:
        return bool(log and log.header.inode == os.stat(file).st_ino)
    return False


def _require_hard_links(file: str, spare: str) -> None:
    try:
        os.link(file, spare)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        text = f"its file system has no hard links; {_INSTEAD}"
        raise OSError(error.errno, text, os.path.dirname(file)) from None
    os.unlink(spare)


def _is_alike(one: str, other: str) -> bool:
    return os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False)


def _copy(old: str, new: str, draft: str) -> None:
    claims.remove([draft])
    with open(old, "rb") as source, open(draft, "xb") as copy:
        copy_permissions(old, [draft])
        shutil.copyfileobj(source, copy)
        copy.flush()
        sync(copy.fileno())
    os.replace(draft, new)
