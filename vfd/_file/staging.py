"""Replacing a local file in one step: write a temporary beside it, then rename."""

from __future__ import annotations

import errno
import os
from contextlib import ExitStack, suppress

from vfd._driver import claims
from vfd._driver.claims import Sweeper
from vfd._driver.driver import Driver
from vfd._driver.wrapper import Wrapper, chain, core_of
from vfd._errors import OptionError, logged
from vfd._file.journal.log import discard as discard_log
from vfd._file.journal.log import require_disposable
from vfd._file.lending.folder import clear as clear_loans
from vfd._file.lock import Lock
from vfd._file.paths import UNSUPPORTED, beside, resolved, sync_folder
from vfd._file.permissions import copy_permissions, require_removable
from vfd._file.version import restamp


class Stage:
    """The temporary of one staged file. Rank 0 has it.

    What the other ranks must help to remove is added to the list `sweepers`.
    """

    def __init__(
        self, path: str, mode: str, driver: Driver, sweepers: list[Sweeper], *, locking: bool
    ) -> None:
        # realpath would make sense of "file/" and "missing/../file", which open() does not.
        os.stat(os.path.join(os.path.dirname(path), os.curdir))
        self.target = os.path.realpath(path)
        self.path = beside(self.target, "new")
        self._replaces, self._driver, self._locking = mode == "w", driver, locking
        self._sweepers = sweepers
        if not self._replaces and os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        self._old = self._lock_target()
        try:
            require_disposable(self.target)
            require_removable(self.target)
            sweepers += clear_remains(self.target, driver, locking=locking)
            self._new = Lock(self.path, "x", wanted=locking)
        except BaseException as error:
            if isinstance(error, OSError) and error.filename == self.path:
                error.filename = path
            if self._old:
                self._old.release()
            raise
        self.locked = self._new.held
        try:
            self._new.take_permissions_of(self.target)
        except BaseException:
            self.discard()
            self.release()
            raise

    def _lock_target(self) -> Lock | None:
        try:
            lock = Lock(self.target, "r+", wanted=self._locking)
        except FileNotFoundError:
            return None
        if not os.path.isfile(self.target):
            lock.release()
            raise OSError(errno.EINVAL, "only a regular file can be staged", self.target)
        return lock

    def publish(self, *, has_data: bool, sync: bool, has_new_log: bool) -> None:
        """Put the temporary in the target's place. With `sync`, its data is synced already."""
        if not self._new.is_at(self.path):
            raise OSError(errno.ESTALE, "another writer removed the staged file", self.target)
        core = core_of(self._driver) or self._driver
        files, sides = core.files(self.path), side_files(self._driver, self.path)
        if has_data and files == [self.path] and not os.path.getsize(self.path):
            raise OptionError(
                f"the {core.name} driver stored nothing in the staged file. If its paths are not "
                "local files, it must return None from local_path, and stage in Handle.commit"
            )
        copy_permissions(self.target, files + sides)
        folder = os.path.dirname(self.target)
        if not has_new_log:  # A log has noted the stamp already.
            with suppress(OSError):  # The file before the old one may have had this inode.
                restamp(self.path, os.stat(self.target).st_mtime_ns, patient=False)
        if sync:
            self._new.sync()
            for other in {os.path.dirname(file) for file in files if file != self.path}:
                sync_folder(other)
        if not has_new_log:
            discard_log(self.target)
        old = self._replace() if self._replaces else self._create()
        placed = [_rename_side(side, self.path, self.target) for side in sides]
        if sync:
            sync_folder(folder)
        if old:
            stale = [file for file in old if file not in placed]
            claims.remove([beside(self.target, "old"), *stale])

    def _create(self) -> list[str]:
        try:
            os.link(self.path, self.target)  # Unlike a rename, this never replaces.
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            # Without hard links, take the name first: the rename then replaces only our own file.
            os.close(os.open(self.target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            os.replace(self.path, self.target)
        else:
            os.unlink(self.path)
        return []

    def _replace(self) -> list[str]:
        """Returns the old file's other files, which are still to be removed."""
        self._old = self._old or self._lock_target()
        owners = claims.claims(self.target, self._driver) if self._old else []
        others, sweepers = _companions(owners, self.target), claims.sweepers(owners, self.target)
        if others:
            # If we die after the rename, this link leads the next writer to the old files.
            with suppress(OSError):
                os.link(self.target, beside(self.target, "old"))
        os.replace(self.path, self.target)
        self._sweepers += sweepers
        return others

    def discard(self) -> None:
        """Remove the temporary, unless it was published."""
        if self._new.is_at(self.path):
            self._sweepers += _remove(self.path, self.target, self._driver)

    def release(self) -> None:
        try:
            self._new.release()
        finally:
            if self._old:
                self._old.release()


class Spared:
    """An old file that mode w has set aside, so that an open which is refused can put it back.

    An empty file takes its place. Rank 0 has this.
    """

    def __init__(self, path: str, driver: Driver, owners: list[Driver], *, locking: bool) -> None:
        target = self._target = os.path.realpath(path)
        self._driver, self._old, new = driver, beside(target, "old"), beside(target, "new")
        self._sweepers = claims.sweepers(owners, target)
        self._others = _companions([d for d in owners if not isinstance(d, Wrapper)], target)
        sides = _companions([d for d in owners if isinstance(d, Wrapper)], target)
        with ExitStack() as undo:
            os.link(target, self._old)
            undo.callback(claims.remove, [self._old, new])
            self.lock = Lock(new, "x", wanted=locking)
            undo.callback(self.lock.release)
            _copy_attributes(target, new)
            copy_permissions(target, [new])
            os.replace(new, target)
            undo.pop_all()
        self._sides = [_rename_side(side, target, self._old) for side in sides]

    @staticmethod
    def suits(path: str, driver: Driver, owners: list[Driver]) -> bool:
        """Whether it is needed, and the file would stay the same to its other users.

        A bare driver refuses in `check`, so it needs this only in place of another driver's files.
        """
        core = core_of(driver) or driver
        is_bare = core is driver and all(type(owner) is type(core) for owner in owners)
        return not is_bare and Spared.is_possible(path, driver)

    @staticmethod
    def is_possible(path: str, driver: Driver) -> bool:
        if not (core_of(driver) or driver).capabilities.staged or not os.path.isfile(path):
            return False
        if not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK, effective_ids=True):
            return False
        info = os.stat(path)
        return bool(info.st_size) and info.st_nlink == 1 and os.geteuid() in (0, info.st_uid)

    def drop(self) -> list[Sweeper]:
        claims.remove([self._old, *self._others, *self._sides])
        return self._sweepers

    def put_back(self) -> list[Sweeper]:
        sweepers = []
        with logged(f"clearing {self._target!r} after a failed open"):
            sweepers = claims.clear(self._target, self._driver)
        for side in self._sides:
            _rename_side(side, self._old, self._target)
        os.replace(self._old, self._target)
        return sweepers


def _copy_attributes(source: str, file: str) -> None:
    """The extended ones, which a file that is emptied in place would keep."""
    with suppress(OSError, AttributeError):  # It has none, or this is not Linux.
        for name in os.listxattr(source):
            with suppress(OSError):
                os.setxattr(file, name, os.getxattr(source, name))


def _companions(owners: list[Driver], path: str) -> list[str]:
    others: list[str] = []
    for owner in owners:
        with logged(f"listing the old files of {path!r}"):  # Damage must not keep a new file out.
            others += claims.companions(owner, path)
    return others


def _rename_side(side: str, old: str, new: str) -> str:
    """Give a wrapper's side file the name that goes with another path."""
    folder, name = os.path.split(side)
    renamed = os.path.join(folder, name.replace(os.path.basename(old), os.path.basename(new)))
    os.replace(side, renamed)
    return renamed


def unplaced_sides(file: str, driver: Driver) -> list[str]:
    """The side files that a writer had yet to rename, after it had renamed the staged file."""
    temporary = beside(os.path.realpath(file), "new")
    if os.path.lexists(temporary):
        return []
    # The old file may have had no wrapper, so that none was chosen.
    others = [d for d in claims.claims(temporary) if isinstance(d, Wrapper)]
    return list(dict.fromkeys(s for d in (driver, *others) for s in side_files(d, temporary)))


def place_sides(file: str, driver: Driver) -> None:
    """Finish that work. Only a journal tells that they belong to the file that is there now."""
    target = os.path.realpath(file)
    for side in unplaced_sides(file, driver):
        _rename_side(side, beside(target, "new"), target)


def clear_remains(path: str, driver: Driver, *, locking: bool) -> list[Sweeper]:
    """Remove what a killed writer left beside the file. Raises if that writer is alive."""
    target, sweepers = resolved(path), []
    clear_loans(target)
    for remains in (beside(target, "new"), beside(target, "old")):
        if os.path.lexists(remains):
            # A second name of the target itself would meet our own lock.
            lock = Lock(remains, "r", wanted=locking and not _same_file(remains, target))
            try:
                sweepers += _remove(remains, target, driver)
            finally:
                lock.release()
    return sweepers


def side_files(driver: Driver, path: str) -> list[str]:
    """The files that the wrappers have named after this one."""
    wrappers = [layer for layer in chain(driver) if isinstance(layer, Wrapper)]
    found = [file for wrapper in wrappers for file in claims.side_files(wrapper, path)]
    return [file for file in found if os.path.basename(path) in os.path.basename(file)]


def _remove(remains: str, target: str, driver: Driver) -> list[Sweeper]:
    sides, sweepers = side_files(driver, remains), []
    if not _same_file(remains, target) and not os.path.islink(remains):
        sweepers = claims.clear(remains, driver)
    claims.remove([remains, *sides])
    return sweepers


def _same_file(one: str, other: str) -> bool:
    return os.path.exists(other) and os.path.samefile(one, other)
