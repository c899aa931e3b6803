"""Finding the sets that have lost their stub, because a program removed it or renamed over it.

Whatever cannot be shown to be such a set is kept. So are subfiles with no config beside them: they
may be those of a set in any other folder.
"""

from __future__ import annotations

import errno
import itertools
import os
import re
import stat
import warnings
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from . import copies
from .config import NAME, Config, parsed
from .finder import Finder
from .stub import LARGEST, Kind, Stub

_PART = re.compile(r"(.*\.subfile_\d+)(\.config\.tmp|_\d+_of_\d+(\.tag|\.part)?)", re.S)
# Creating a set must not cost a look at each file of a large folder.
_MOST_GLANCED_AT = 1000
_MOST_ATTEMPTS = 5


class Stray(NamedTuple):
    files: list[str]  # The config comes first, and is to be removed last.
    doubt: str | None = None  # Why it must be kept all the same.
    stub: str | None = None  # If these are only second names of this stub's subfiles.


def strays(finder: Finder, folder: str) -> list[Stray]:
    folder = os.path.realpath(folder)
    for _ in range(_MOST_ATTEMPTS):
        survey = _Survey(finder, folder)
        found = [survey.judged(config) for config in survey.unclaimed()]
        # A stub that was renamed meanwhile may have been missed under both of its names.
        if not found or _listing(folder) == survey.inodes:
            return found
    raise OSError(errno.EBUSY, "its files keep changing; try again later", folder)


def warn_of_lost_sets(finder: Finder, new_stub: str) -> None:
    """A program that rotates its output by renaming leaves a whole set behind each time."""
    folder, own_name = os.path.split(new_stub)
    with suppress(OSError):
        with os.scandir(folder) as entries:
            names = {entry.name for entry in itertools.islice(entries, _MOST_GLANCED_AT)}
        named_after = {parsed(name)[0] for name in names if NAME.fullmatch(name)}
        if len(names) == _MOST_GLANCED_AT or named_after <= names - {own_name}:
            return
        if os.path.isfile(new_stub) and os.path.getsize(new_stub):  # A staged writer's old file.
            own_name = ""
        lost = _Survey(finder, folder, without=own_name).unclaimed()
        if any(config.checksums and os.path.dirname(config.stub_path) == folder for config in lost):
            warnings.warn(
                f"{folder!r} holds subfiling sets whose stub was removed or replaced, and they "
                "still take up room. `vfd clean` lists them. Use staged=True, `vfd mv` or "
                "`vfd rm` in place of renaming or removing a stub",
                RuntimeWarning,
                stacklevel=2,
            )


class _Survey:
    """One look at a folder."""

    def __init__(self, finder: Finder, folder: str, without: str = "") -> None:
        self._finder, self._folder = finder, folder
        self.inodes = _listing(folder)
        self.inodes.pop(without, None)
        self._parts = defaultdict[str, list[str]](list)
        self._stubs: list[Stub] = []
        self._unreadable: list[str] = []
        self._claimed: set[str | None] = set()
        self._below: list[Stub] | None = None
        if any(map(NAME.fullmatch, self.inodes)):
            for name in sorted(self.inodes):
                self._look_at(name)

    def _look_at(self, name: str) -> None:
        path = os.path.join(self._folder, name)
        if part := _PART.fullmatch(name):
            self._parts[f"{part[1]}.config"].append(path)
            return
        try:
            if _is_small(path) and not os.access(path, os.R_OK, effective_ids=True):
                self._unreadable.append(path)
            elif stub := _stub_at(path):
                self._stubs.append(stub)
                self._claimed.add(self._finder.config_of(stub))
        except FileNotFoundError:
            pass
        except OSError as error:
            if error.errno != errno.ELOOP:
                self._unreadable.append(path)

    def unclaimed(self) -> list[Config]:
        """The sound configs to which no stub here leads."""
        found = []
        for name in sorted(filter(NAME.fullmatch, self.inodes)):
            path = os.path.join(self._folder, name)
            with suppress(OSError):
                if path not in self._claimed and not os.path.islink(path):
                    found.append(Config.load(path))
        return [config for config in found if not self._may_have_a_stub(config)]

    def _may_have_a_stub(self, config: Config) -> bool:
        """HDF5's stub may be any file with the right name or inode. So may ours, once fused."""
        name, number = parsed(config.path)
        ours = {os.path.basename(stub.path) for stub in self._stubs if stub.config}
        others = {other: inode for other, inode in self.inodes.items() if other not in ours}
        if config.size is None:
            renamed = any(inode == number and ".subfile_" not in n for n, inode in others.items())
            return name in others or renamed
        path = os.path.join(self._folder, name)
        return name in others and (others[name] == number or _is_empty(path))

    def judged(self, config: Config) -> Stray:
        files = [config.path, *self._parts[os.path.basename(config.path)]]
        if stub := self._stub_with_the_same_subfiles(config):
            return Stray(files, stub=stub.path)
        return Stray(files, self._doubt(config))

    def _stub_with_the_same_subfiles(self, config: Config) -> Stub | None:
        """A killed `vfd mv` leaves second names."""
        with suppress(OSError):
            for stub in filter(None, [*self._stubs, Stub.load(config.stub_path)]):
                if stub.identity and stub.identity == config.identity:
                    path = self._finder.config_of(stub)
                    if path and not os.path.samefile(path, config.path):
                        used = self._finder.relocated(stub, Config.load(path))
                        here = self._subfiles_here(config).items()
                        if config.subfile_dir == self._folder and all(
                            file != used.subfile(i) and os.path.samefile(file, used.subfile(i))
                            for i, file in here
                        ):
                            return stub
        return None

    def _subfiles_here(self, config: Config) -> dict[int, str]:
        return copies.present(config, self._folder, range(config.geometry.count))

    def _doubt(self, config: Config) -> str | None:
        home, name = os.path.dirname(config.stub_path), os.path.basename(config.path)
        if self._unreadable:
            return f"{self._unreadable[0]!r} cannot be read, and may be its stub"
        if home != self._folder:
            # Unless the whole folder was moved or copied, this is where a stub elsewhere keeps it.
            came_along = config.subfile_dir == home and self._subfiles_here(config)
            stayed = os.path.isdir(home) and not os.path.lexists(os.path.join(home, name))
            if not came_along or stayed:
                return f"its stub may be in {home!r}"
        elif config.subfile_dir != home:
            return f"its subfiles are in {config.subfile_dir!r}, where another stub may use them"
        if config.is_open:
            return "it was never closed, so its writer may still be running"
        for stub in self._stubs:
            if stub.identity == config.identity and config.identity:
                return f"it is a copy of the set of {stub.path!r}"
        for stub in self._stubs_without_a_config():
            if stub.identity in (None, config.identity):
                return f"{stub.path!r} may be its stub"
        return None

    def _stubs_without_a_config(self) -> list[Stub]:
        """Here and in the folders below, where a plain `mv` may have put one."""
        if self._below is None:
            self._below = []
            for folder, _, names in os.walk(self._folder):
                for name in names:
                    with suppress(OSError):
                        stub = _stub_at(os.path.join(folder, name))
                        if stub and not self._finder.config_of(stub):
                            self._below.append(stub)
        return self._below


def _listing(folder: str) -> dict[str, int]:
    with os.scandir(folder) as entries:
        return {entry.name: entry.inode() for entry in entries}


def _stub_at(path: str) -> Stub | None:
    """An empty file is left out: it has nothing to go by but its name."""
    stub = Stub.load(path)
    return stub if stub and stub.kind is not Kind.EMPTY else None


def _is_small(path: str) -> bool:
    info = os.stat(path)
    return stat.S_ISREG(info.st_mode) and 0 < info.st_size <= LARGEST


def _is_empty(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)
