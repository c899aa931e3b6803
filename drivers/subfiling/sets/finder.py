"""Finding the config and the subfiles of a stub, wherever they were moved or copied.

The config is sought in these folders, in order: the option, the stub's own, its old place relative
to the stub, the variable, and its recorded place. All folders are searched for an exact name
before any is searched for a guess. Two guesses that are equally good are an error.

    stub        exact name              guesses, the best first
    ----------  ----------------------  ---------------------------------------------------------
    ours        the one that it gives   the stub's name and the same number: all files were renamed
    HDF5's      its name and inode      its inode and no stub of its own: the stub was renamed;
                                        its name, or no stub of its own: the set was copied
    superblock  its name and inode      its inode and no stub of its own; its name
    empty       its name and inode      its name

No guess takes a config that one of our stubs leads to. What may then be changed or removed:

    the stub is                                     read   write   removing it also removes
    ----------------------------------------------  -----  ------  --------------------------
    the only one that leads to the subfiles         yes    yes     the config and the subfiles
    a copy, with a config but no subfiles           yes    no      the config
    a copy, with neither                            yes    no      nothing
    such a copy, and the set has changed since      no     no      as above
    older than the set that now has its name        no     no      nothing
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass

import vfd

from . import copies, tags
from .config import NAME, Config, damaged, parsed
from .stub import Kind, Stub
from .sweeping import Remains, unlink


@dataclass(frozen=True)
class Finder:
    """Each folder is an option, which comes first, and a variable, which comes late."""

    config_dirs: tuple[str | None, str | None]
    subfile_dirs: tuple[str | None, str | None]

    def config_of(self, stub: Stub) -> str | None:
        moved = stub.config_dir and stub.home and _moved(stub.config_dir, stub.home, stub)
        option, variable = self.config_dirs
        folders = _folders(option, os.path.dirname(stub.path), moved, variable, stub.config_dir)
        name = stub.config or f"{os.path.basename(stub.path)}.subfile_{stub.inode}.config"
        for folder in folders:
            if os.path.lexists(path := os.path.join(folder, name)):
                return path
        for folder in folders:
            found = _could_match(stub, folder)
            if len(found) > 1:
                text = (
                    f"several sets could be this file's: {', '.join(found)}; move the others away"
                )
                raise damaged(text, stub.path)
            if found:
                return os.path.join(folder, found[0])
        return None

    def folders(self, stub: Stub, config: Config) -> list[str]:
        """Where the subfiles may be, in the order of the search."""
        home, recorded = os.path.dirname(config.stub_path), config.subfile_dir
        option, variable = self.subfile_dirs
        moved = _moved(recorded, home, stub) if home and recorded else None
        # Subfiles that were beside the stub move with it: a copy never turns to the original.
        original = None if recorded == home else recorded
        unmoved = recorded if config.generations and _is_at_home(stub, config) else None
        return _folders(option, unmoved, os.path.dirname(config.path), moved, variable, original)

    def relocated(self, stub: Stub, config: Config) -> Config:
        """The config, with `subfile_dir` set to where the subfiles are now."""
        return copies.relocated(config, self.folders(stub, config))

    def other_owners(self, stub: Stub, config: Config) -> dict[str, Stub]:
        """The stubs that this one may be a copy of, by the folders in which they have subfiles."""
        home, (name, number) = os.path.dirname(stub.path), parsed(config.path)
        others = {} if number == stub.inode else _our_stubs(home)
        twins = [path for path, its_config in others.items() if its_config == stub.config]
        owners: dict[str, Stub] = {}
        for path in _folders(config.stub_path, os.path.join(home, name), *twins):
            with suppress(OSError):
                other = None if os.path.samefile(path, stub.path) else Stub.load(path)
                if other is None or (found := self.config_of(other)) is None:
                    continue
                theirs = Config.load(found)
                if theirs.subfile_name(0) == config.subfile_name(0) and not other.outlived(theirs):
                    owners |= dict.fromkeys(self._used(other, theirs), other)
        return owners

    def _used(self, stub: Stub, config: Config) -> list[str]:
        """The folders that may hold this stub's subfiles, on any host. The main one is last."""
        found = self.relocated(stub, config).subfile_dir
        if not config.generations:
            return [found]
        recorded = config.subfile_dir if _is_at_home(stub, config) else None
        beside = map(os.path.dirname, (config.path, stub.path))
        return _folders(recorded or found, found, config.drained_from, *beside)[::-1]

    def remains(self, stub: Stub, config_path: str) -> Remains | None:
        """What removing the stub should remove of its set. None if even the config is another's."""
        name = os.path.basename(config_path)
        try:
            config = Config.load(config_path)
        except (FileNotFoundError, vfd.DamagedError):
            beside = map(os.path.dirname, (config_path, stub.path))
            return Remains(name, stub.identity, _folders(*self.subfile_dirs, *beside))
        used, others = self._used(stub, config), self.other_owners(stub, config)
        if stub.outlived(config) or config_path in map(self.config_of, others.values()):
            return None
        unseen, main = {}, used[-1]
        if main not in others and main != os.path.dirname(stub.path):
            for index in range(config.geometry.count):
                path = os.path.join(main, config.subfile_name(index))
                if not (os.path.lexists(path) and copies.is_current(config, tags.read(path))):
                    unseen[config.subfile_name(index)] = config.hosts[index] if config.hosts else ""
        own = [folder for folder in used if folder not in others]
        return Remains(name, config.identity, own, config.geometry.count, unseen)

    def remove(self, stub: Stub, config_path: str) -> None:
        """Remove a set from this host, as far as it is this stub's own. The config goes last."""
        if remains := self.remains(stub, config_path):
            remains.remove_here()
            unlink(f"{config_path}.tmp", config_path)


def _is_at_home(stub: Stub, config: Config) -> bool:
    return os.path.dirname(stub.path) == os.path.dirname(config.stub_path)


def named_by_a_stub(config_path: str, folder: str) -> bool:
    """Whether a stub of ours in `folder`, perhaps renamed, leads to this config."""
    return os.path.basename(config_path) in _our_stubs(folder).values()


def _our_stubs(folder: str) -> dict[str, str]:
    """The name of its config for each. This reads every small file, so it is for rare cases."""
    found = {}
    for entry in _entries(folder):
        with suppress(vfd.DamagedError):
            stub = None if ".subfile_" in entry.name else Stub.load(entry.path)
            if stub and stub.config:
                found[entry.path] = stub.config
    return found


def _could_match(stub: Stub, folder: str) -> list[str]:
    """The configs in a folder that suit a stub best, once its exact one was not found."""
    configs = {e.name: parsed(e.name) for e in _entries(folder) if NAME.fullmatch(e.name)}
    if not configs:
        return []
    own_name = os.path.basename(stub.path)
    if stub.config:  # All of the set's files were given another name.
        wanted = own_name, parsed(stub.config)[1]
        return [config for config, found in configs.items() if found == wanted]
    home = os.path.dirname(stub.path)
    ours = set(_our_stubs(home).values())
    configs = {config: found for config, found in configs.items() if config not in ours}
    by_name = [config for config, (name, _) in configs.items() if name == own_name]
    if stub.kind is Kind.EMPTY:  # An empty file has nothing but its name: inodes are soon reused.
        return sorted(by_name)
    # A set whose stub was renamed keeps the inode. If it was copied too, it only lacks a stub.
    orphans = [c for c, (name, _) in configs.items() if not _has_stub(folder, home, name)]
    by_inode = [config for config in orphans if configs[config][1] == stub.inode]
    return sorted(by_inode or by_name + (orphans if stub.kind is Kind.HDF5 else []))


def _has_stub(folder: str, home: str, name: str) -> bool:
    """Whether the file of that name may be the stub of a config that does not have its inode."""
    stub = Stub.load(os.path.join(home, name))
    if stub is None or stub.kind is Kind.OURS:
        return False
    return not os.path.exists(os.path.join(folder, f"{name}.subfile_{stub.inode}.config"))


def _moved(folder: str, home: str, stub: Stub) -> str:
    """Where `folder` is now, if it has moved together with the stub from `home`."""
    return os.path.join(os.path.dirname(stub.path), os.path.relpath(folder, home))


def _folders(*paths: str | None) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if path))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
