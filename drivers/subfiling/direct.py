"""A rank's own way to the subfiles of other ranks, for the option independent="direct"."""

import os
import threading
from contextlib import suppress
from typing import NamedTuple

import vfd
import vfd.kit

from .sets import copies, hosts, tags
from .sets.config import Config
from .subfiles import Subfiles


class _Original(NamedTuple):
    """A subfile as its concentrator has it open."""

    path: str
    host: str
    inode: int
    size: int


class DirectAccess:
    """Making one is collective. A subfile is looked at only when this rank first needs it."""

    def __init__(self, team: vfd.Team, config: Config, own: Subfiles) -> None:
        self._config, self._host = config, hosts.this_host()
        mine = {
            index: _Original(own.paths[index], self._host, found.st_ino, found.st_size)
            for index, found in own.stats().items()
        }
        parts = hosts.gathered(team, "subfiling: the open subfiles", mine)
        self._originals = team.from_first(
            "subfiling: for direct access", lambda: {i: x for p in parts for i, x in p.items()}
        )
        self.subfiles = own.without_any()
        self._verdicts: dict[int, bool] = {}
        self._looking = threading.Lock()

    def after_fork(self) -> None:
        self._looking = threading.Lock()
        self.subfiles.after_fork()

    def reaches(self, index: int) -> bool:
        """Whether `subfiles` has this subfile. The answer never changes."""
        if index not in self._verdicts:
            with self._looking:
                if index not in self._verdicts:
                    self._verdicts[index] = self._adopt(index)
        return self._verdicts[index]

    def before_shrinking(self, size: int) -> None:
        for index, old in self._originals.items():
            share = self._config.geometry.share(size, index)
            self._originals[index] = old._replace(size=min(old.size, share))
        self.subfiles.expect_only(size)

    def _adopt(self, index: int) -> bool:
        original = self._originals[index]
        with suppress(OSError):  # Its concentrator can still serve it, or tell what is wrong.
            if original.host == self._host or self._is_shared(original.path):
                return self.subfiles.adopt(index, original.path, original.inode, original.size)
        return False

    def _is_shared(self, path: str) -> bool:
        """Whether another host's subfile is the one at `path` here, with no cache between."""
        if vfd.kit.caching_file_system(path):
            return False
        if self._config.generations:
            return copies.is_current(self._config, tags.read(path))
        return os.path.dirname(path) == os.path.dirname(self._config.path)
