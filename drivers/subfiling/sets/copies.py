"""The copies of a set's subfiles that this host can see, and which of them are current."""

import os
from collections.abc import Collection
from dataclasses import replace

from . import tags
from .config import Config

# Asking for up to this many names one by one is cheaper than listing a folder.
FEW_NAMES = 16


def present(config: Config, folder: str, indices: Collection[int]) -> dict[int, str]:
    """The paths of those of the subfiles that lie in a folder, current or not."""
    paths = {index: os.path.join(folder, config.subfile_name(index)) for index in indices}
    if len(paths) <= FEW_NAMES:
        return {index: path for index, path in paths.items() if os.path.lexists(path)}
    names = set(names_in(folder))
    return {index: path for index, path in paths.items() if os.path.basename(path) in names}


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def is_current(config: Config, tag: tags.Tag | None) -> bool:
    if tags.ANY in config.generations:
        return True
    if tag and config.identity and tag.identity != config.identity:
        return False
    return not config.generations or (tag is not None and tag.generation in config.generations)


def relocated(config: Config, folders: list[str]) -> Config:
    """The config, with `subfile_dir` set to the first folder that has a current subfile.

    If this host sees none, that is the recorded folder, unless the search must not go there.
    """
    for folder in folders:
        for indices in ((0,), range(1, config.geometry.count)):
            paths = present(config, folder, indices).values()
            if any(is_current(config, tags.read(path)) for path in paths):
                return replace(config, subfile_dir=folder)
    return config if config.subfile_dir in folders else replace(config, subfile_dir=folders[0])
