"""Giving a set another name, or another folder on its file system.

No data is copied. The subfiles get second names and a second config, the stub turns to that in one
write, and only after it has been renamed do the old names go. So the stub always leads to a whole
set. What lies beside the stub moves with it, and what lies elsewhere stays in its folder.
"""

from __future__ import annotations

import errno
import itertools
import os
from contextlib import suppress
from dataclasses import replace

import vfd
import vfd.kit

from ...posix import sync_path
from . import copies, tags
from . import stub as stubs
from .config import Config, damaged, parsed
from .existing import existing_set
from .finder import Finder, named_by_a_stub
from .stub import Kind
from .sweeping import unlink


class Move:
    """Enter it, rename the stub, and leave it. If the stub was not renamed, all is put back."""

    def __init__(self, finder: Finder, source: str, target: str) -> None:
        stub, recorded = existing_set(finder, source)
        old = finder.relocated(stub, recorded)
        self._stub, self._old, self._target = stub, old, os.path.realpath(target)
        if {"\n", "\r"} & set(self._target):
            raise vfd.OptionError(f"a subfiling config cannot hold the line break in {target!r}")
        if other := finder.other_owners(stub, recorded).get(old.subfile_dir):
            text = f"it shares its subfiles with {other.path!r}, as only the stub was copied"
            raise damaged(f"{text}; remove the copy first", source)
        if stub.kind is Kind.OURS and os.stat(source).st_nlink > 1:
            text = "the stub has a hard link, which would lose its set; use `vfd copy`"
            raise OSError(errno.EMLINK, text, source)
        home, new_home = os.path.dirname(stub.path), os.path.dirname(self._target)
        config_dir, subfile_dir = (
            new_home if folder == home else folder
            for folder in (os.path.dirname(old.path), old.subfile_dir)
        )
        # Until the stub has moved, the new config names the place where it is.
        new = replace(old, stub_path=stub.path, subfile_dir=subfile_dir)
        missing = [path for path in old.subfiles() if not _is_current(old, path)]
        if missing and (old.subfile_dir == home or not old.generations):
            text = "the subfile is missing. If the subfiles are elsewhere, give subfile_dir"
            raise damaged(text, missing[0])
        # Subfiles on other hosts keep their names, and so the config must keep its own.
        self._renames_subfiles = not missing
        self._new = self._with_free_name(new, config_dir)
        self._links = self._links_to(self._new)
        self._permissions = vfd.kit.Permissions(source)

    def _with_free_name(self, new: Config, folder: str) -> Config:
        """HDF5 finds a set by its stub's name and inode. Only our own stub can do without that."""
        name, number = os.path.basename(self._target), self._stub.inode
        if not self._renames_subfiles:
            name, number = parsed(self._old.path)
        for free in itertools.count(number):
            new = replace(new, path=os.path.join(folder, f"{name}.subfile_{free}.config"))
            if self._is_free(new):
                break
            if self._stub.kind is not Kind.OURS or not self._renames_subfiles:
                raise FileExistsError(errno.EEXIST, "another set has this name", new.path)
        return new

    def _is_free(self, new: Config) -> bool:
        """What a killed move of this same set has left does not count."""
        if new.path != self._old.path and os.path.lexists(new.path):
            try:
                found = Config.load(new.path)
            except vfd.DamagedError:
                return False
            is_ours = (found.identity, found.stub_path) == (new.identity, new.stub_path)
            if not is_ours or named_by_a_stub(new.path, os.path.dirname(self._target)):
                return False
        for old, path in self._links_to(new).items():
            with suppress(FileNotFoundError):
                if not os.path.samestat(os.lstat(old), os.lstat(path)):
                    return False
        return True

    def _links_to(self, new: Config) -> dict[str, str]:
        pairs = zip(self._old.subfiles(), new.subfiles(), strict=True)
        return {
            old + suffix: path + suffix
            for old, path in pairs
            for suffix in ("", tags.SUFFIX)
            if old != path and os.path.lexists(old + suffix)
        }

    def __enter__(self) -> None:
        new, is_ours = self._new, self._stub.kind is Kind.OURS
        try:
            # A config tells `vfd clean` whose the links are, so it comes first. But HDF5's stub
            # does not name its config, and might take one whose subfiles are still to come.
            if is_ours and new.path != self._old.path:
                new.save(self._permissions, sync=True)
            for old, path in self._links.items():
                with suppress(FileExistsError):
                    os.link(old, path, follow_symlinks=False)
            if not is_ours or new.path == self._old.path:
                new.save(self._permissions, sync=True)
            for folder in {os.path.dirname(path) for path in (new.path, *self._links.values())}:
                sync_path(folder)
            self._point(self._stub.path, new)
        except BaseException:
            self._put_back()
            raise

    def __exit__(self, *details: object) -> None:
        if not self._has_moved():
            self._put_back()
            return
        final = replace(self._new, stub_path=self._target)
        final.save(self._permissions, sync=True)
        self._point(self._target, final)
        unlink(*self._links)
        if self._old.path != final.path:
            unlink(f"{self._old.path}.tmp", self._old.path)

    def _has_moved(self) -> bool:
        with suppress(FileNotFoundError):
            return os.stat(self._target).st_ino == self._stub.inode
        return False

    def _put_back(self) -> None:
        old = self._old
        if self._new.path == old.path:
            replace(old, stub_path=self._stub.path).save(self._permissions, sync=True)
        now = stubs.Stub.load(self._stub.path)
        if now and now.config_path != self._stub.config_path:
            self._point(self._stub.path, old)
        unlink(*self._links.values())
        if self._new.path != old.path:
            unlink(self._new.path)

    def _point(self, path: str, config: Config) -> None:
        """The stub keeps its time, as any file does that is moved. It may be read-only."""
        if self._stub.kind is not Kind.OURS:
            return
        before = os.stat(path)
        is_protected = not os.access(path, os.W_OK, effective_ids=True)
        if is_protected:
            os.chmod(path, before.st_mode | 0o200)
        try:
            stubs.save(path, config)
        finally:
            if is_protected:
                os.chmod(path, before.st_mode)
        with suppress(PermissionError):
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        sync_path(path)


def _is_current(config: Config, subfile: str) -> bool:
    return os.path.lexists(subfile) and copies.is_current(config, tags.read(subfile))
