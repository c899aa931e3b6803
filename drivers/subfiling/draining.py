"""Moving a set's subfiles from the nodes' own disks to the folder of its stub.

The copies are made first, and synced. One change of the config then makes them the set, and only
after that are the originals removed. So a kill at any point leaves one whole set, and draining
again finishes the work.
"""

import os

import vfd
import vfd.kit

from ..posix import sync_path
from .ledger import Ledger
from .sets import tags
from .sets.sweeping import PARTIAL_SUFFIX, Remains, Sweep, unlink

_BLOCK = 4 << 20


def drain(team: vfd.Team, ledger: Ledger, paths: list[str]) -> None:
    """Collective, on a set that has just been closed. `paths` are this rank's subfiles."""
    config = ledger.config
    if not config.generations:  # The opening has tagged the set unless it is all in place.
        return
    home = os.path.dirname(config.stub_path)
    tag = tags.Tag(str(config.identity), *config.generations)
    away = [path for path in paths if not _is_same_folder(os.path.dirname(path), home)]
    targets = [os.path.join(home, os.path.basename(path)) for path in away]
    try:
        with team.step("subfiling: copying to the stub's folder"):
            for path, target in zip(away, targets, strict=True):
                _copy(path, target, ledger.permissions())
                tags.write(target, tag, ledger.permissions(), sync=True)
            sync_path(home)
    except Exception:
        for target in targets:
            unlink(target + PARTIAL_SUFFIX, target, target + tags.SUFFIX)
        raise
    if config.subfile_dir != home:
        ledger.record(subfile_dir=home, drained_from=config.subfile_dir)
    for path in away:
        unlink(path, path + tags.SUFFIX)
    if old := ledger.config.drained_from:
        # This finds what a killed drain left, though no rank had it open now.
        name, count = os.path.basename(config.path), config.geometry.count
        folders = [] if _is_same_folder(old, home) else [old]
        Sweep(None, Remains(name, config.identity, folders, count))(team)


def _is_same_folder(folder: str, home: str) -> bool:
    """Also under another name, as a second mount gives."""
    return os.path.isdir(folder) and os.path.samefile(folder, home)


def _copy(source: str, target: str, permissions: vfd.kit.Permissions) -> None:
    """Blocks of zeros become holes."""
    with open(source, "rb") as old, open(target + PARTIAL_SUFFIX, "wb") as new:
        permissions.give(new.name)
        zeros = bytes(_BLOCK)
        while block := old.read(_BLOCK):
            if zeros.startswith(block):
                new.seek(len(block), os.SEEK_CUR)
            else:
                new.write(block)
        new.truncate()
        vfd.kit.sync(new.fileno())
    os.replace(new.name, target)
