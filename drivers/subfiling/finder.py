"""Finding the config and the subfiles of a stub, wherever they were moved or copied."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import vfd

from .config import NAME, Config, damaged
from .stub import Stub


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

    def load(self, stub: Stub, config_path: str) -> Config:
        """The config, with `subfile_dir` set to where the subfiles are now."""
        config = Config.load(config_path)
        home, recorded = os.path.dirname(config.stub_path), config.subfile_dir
        option, variable = self.subfile_dirs
        moved = _moved(recorded, home, stub) if home and recorded else None
        # Subfiles that were beside the stub move with it: a copy never turns to the original.
        original = None if recorded == home else recorded
        beside = os.path.dirname(config_path)
        folders = _folders(option, beside, moved, variable, original)
        candidates = [replace(config, subfile_dir=folder) for folder in folders]
        return next(
            (found for found in candidates if any(map(os.path.lexists, found.subfiles()))),
            candidates[0],
        )

    def other_owner(self, stub: Stub, config: Config) -> str | None:
        """The stub that this one was copied from, if both lead to the same subfiles."""
        home, (name, number) = os.path.dirname(stub.path), _parsed(config.path)
        others = {} if number == stub.inode else _our_stubs(home)
        twins = [path for path, its_config in others.items() if its_config == stub.config]
        for path in _folders(config.stub_path, os.path.join(home, name), *twins):
            with suppress(OSError):
                other = None if os.path.samefile(path, stub.path) else Stub.load(path)
                if other is None or (found := self.config_of(other)) is None:
                    continue
                theirs = self.load(other, found)
                if theirs.subfile(0) == config.subfile(0) and not other.outlived(theirs):
                    return path
        return None

    def remove(self, stub: Stub, config_path: str) -> None:
        """Remove a set, as far as it is this stub's own. The config goes last."""
        try:
            config = self.load(stub, config_path)
        except (FileNotFoundError, vfd.DamagedError):
            folders = _folders(os.path.dirname(config_path), os.path.dirname(stub.path))
            subfiles = _named_like(config_path, _folders(*self.subfile_dirs, *folders))
        else:
            if stub.outlived(config):
                return
            subfiles = config.subfiles()
            if other := self.other_owner(stub, config):
                subfiles, theirs = [], Stub.load(other)
                if theirs and self.config_of(theirs) == config_path:
                    return
        for path in (*subfiles, f"{config_path}.tmp", config_path):
            with suppress(FileNotFoundError):
                os.unlink(path)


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
    configs = {e.name: _parsed(e.name) for e in _entries(folder) if NAME.fullmatch(e.name)}
    if not configs:
        return []
    own_name = os.path.basename(stub.path)
    if stub.config:  # All of the set's files were given another name.
        wanted = own_name, _parsed(stub.config)[1]
        return [config for config, found in configs.items() if found == wanted]
    home = os.path.dirname(stub.path)
    ours = set(_our_stubs(home).values())
    configs = {config: found for config, found in configs.items() if config not in ours}
    by_name = [config for config, (name, _) in configs.items() if name == own_name]
    if stub.size is None:  # An empty file has nothing but its name: inodes are soon reused.
        return sorted(by_name)
    # A set whose stub was renamed keeps the inode. If it was copied too, it only lacks a stub.
    orphans = [c for c, (name, _) in configs.items() if not _has_stub(folder, home, name)]
    by_inode = [config for config in orphans if configs[config][1] == stub.inode]
    return sorted(by_inode or by_name + (orphans if stub.names_driver else []))


def _has_stub(folder: str, home: str, name: str) -> bool:
    """Whether the file of that name may be the stub of a config that does not have its inode."""
    stub = Stub.load(os.path.join(home, name))
    if stub is None or stub.config:
        return False
    return not os.path.exists(os.path.join(folder, f"{name}.subfile_{stub.inode}.config"))


def _parsed(config_path: str) -> tuple[str, int]:
    match = NAME.fullmatch(os.path.basename(config_path))
    assert match
    return match["stub"], int(match["number"])


def _named_like(config_path: str, folders: Iterable[str]) -> list[str]:
    stem = re.escape(os.path.basename(config_path).removesuffix(".config"))
    entries = (entry for folder in folders for entry in _entries(folder))
    return [entry.path for entry in entries if re.fullmatch(rf"{stem}_\d+_of_\d+", entry.name)]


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
