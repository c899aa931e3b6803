"""The set that a path stands for, or why it stands for none."""

import os
from contextlib import suppress

from ...posix import open_file
from .config import Config, damaged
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
    return stub, config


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
