"""The set that a path stands for, or why it stands for none."""

import os
import warnings
from contextlib import suppress

from ...posix import open_file
from .config import Config, damaged, parsed
from .finder import Finder, named_by_a_stub
from .stub import Kind, Stub


def existing_set(finder: Finder, path: str) -> tuple[Stub, Config]:
    """The stub at `path` and its config as recorded, or an error that says what is there."""
    open_file(path, "r").close()
    stub = Stub.load(path)
    if stub is None:
        if fused := fused_from(finder, path):
            raise damaged(
                f"there are two copies: this file holds data of its own, as after h5fuse, and "
                f"the set of {fused[1]!r} may be older. Name no driver to read the file",
                path,
            )
        raise damaged("this is an ordinary file, not a subfiling stub; name no driver", path)
    config_path = finder.config_of(stub)
    if config_path is None:
        wanted = stub.config or f"{os.path.basename(stub.path)}.subfile_*.config"
        raise damaged(f"the config {wanted} is missing; if it is elsewhere, give config_dir", path)
    config = Config.load(config_path)
    if stub.outlived(config):
        raise damaged("this is a copy of only the stub, and its set has been replaced", path)
    if stub.kind is Kind.OURS:
        _require_unchanged_if_copied(finder, stub, config, path)
    return stub, config


def _require_unchanged_if_copied(finder: Finder, stub: Stub, config: Config, path: str) -> None:
    """A program that copies a stub believes that it has a backup. It must not get newer data."""
    home, (_, number) = os.path.dirname(stub.path), parsed(config.path)
    lags = stub.revision < config.revision
    if lags and (now := Stub.load(path)):  # A writer may have closed since the stub was read.
        lags = now.revision < config.revision
    is_first = stub.path == config.stub_path or stub.inode == number
    same_name = os.path.basename(stub.path) == os.path.basename(config.stub_path)
    came_along = same_name and os.path.dirname(config.path) == home
    if lags and (is_first or came_along):
        # A loss of power can do this too, and must not shut anybody out.
        text = f"the stub {path!r} is older than its set, and shows the newest data"
        warnings.warn(f"{text}. Only `vfd copy` makes a backup", RuntimeWarning, stacklevel=2)
        return
    # This reads the folder, so it is only for what the revisions cannot tell.
    if not (lags or is_first) and (not _is_compact(config) or (config.is_open and not came_along)):
        owner = finder.other_owners(stub, config).get(finder.relocated(stub, config).subfile_dir)
        if owner and (found := finder.config_of(owner)):
            theirs = Config.load(found)
            lags = theirs.is_open or theirs.revision > stub.revision
    if lags:
        text = "this is a copy of only the stub, and its set has been written since"
        raise damaged(f"{text}; use `vfd copy` to make a second set", path)


def _is_compact(config: Config) -> bool:
    """Whether the subfiles were beside the stub, so that a copy never turns to the original's."""
    return config.subfile_dir == os.path.dirname(config.stub_path)


def fused_from(finder: Finder, path: str) -> tuple[Stub, str] | None:
    """The set that a file was the stub of, before data was written over it."""
    path = os.path.realpath(path)
    with suppress(OSError):
        stub = Stub(Kind.EMPTY, path, os.stat(path).st_ino)
        for folder in filter(None, (*finder.config_dirs, os.path.dirname(path))):
            config = f"{folder}/{os.path.basename(path)}.subfile_{stub.inode}.config"
            if os.path.exists(config) and not named_by_a_stub(config, os.path.dirname(path)):
                return stub, config
    return None
