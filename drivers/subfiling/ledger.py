"""Keeping a set's config and tags true, from its opening to its close.

A *generation* is a random name for one state of the subfiles. The config lists the generations
that are current, and each subfile's tag has one. Wherever a writer is killed, these hold:

1. The tag of each subfile that the writer used has a generation that the config lists.
2. Once a byte has changed, the config lists no generation from before that opening.
3. Once the set is closed, the config does not list the generation that it had while it was open.
4. The subfiles hold at least the size that the config gives.

A set in the stub's own folder has no generations and no tags: all hosts see the same one copy.
"""

from __future__ import annotations

import os
import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Any

import vfd
import vfd.kit

from ..posix import sync_path
from .sets import damage, hosts, stub, tags
from .sets.config import Config
from .sets.locating import Copy
from .subfiles import Subfiles


def random_name() -> str:
    return secrets.token_hex(8)


class Ledger:
    """All methods are collective. Only rank 0 writes the config, and only its copy is complete."""

    def __init__(
        self, request: vfd.OpenRequest, stub_path: str, config: Config, own: Subfiles
    ) -> None:
        self._team, self._stub_path, self._own = request.team, stub_path, own
        self.config = config
        # Whether somebody may rely on the set to survive a power cut. From then on, changes to
        # the config and the tags must reach the disks in order.
        self._durable = self._always_durable = request.durable
        self._names_synced = self._was_left_open = False
        self._permissions: vfd.kit.Permissions | None = None

    def create(self) -> None:
        """The stub leads to the config, and that to the subfiles, wherever a writer is killed."""

        def begin() -> vfd.kit.Permissions:
            stub.save(self._stub_path, self.config)
            self._save(self.config)
            return self.permissions()

        permissions = self._permissions = self._team.from_first("subfiling: the config", begin)
        with self._team.step("subfiling: creating"):
            self._own.create(permissions)
            self._write_tags(0, permissions)

    def check(self, found_stub: stub.Stub) -> None:
        """Raise on all ranks unless the subfiles are the whole of the set."""
        surveys = self._surveys()
        with self._team.step("subfiling: checking"):
            if self._team.rank == 0:
                damage.check(found_stub, self.config, surveys)

    def take_over(self, size: int, found: list[Copy], *, tagged: bool) -> None:
        """Begin a new writing of an existing set, on the copies that were `found`."""
        old, folders = self.config, [os.path.dirname(copy.path) for copy in found]
        self._was_left_open = old.is_open
        folder = old.subfile_dir if old.subfile_dir in folders else folders[0]
        # A drain was killed just before it said so, or the subfiles were copied here by hand.
        drained = folder == os.path.dirname(old.stub_path) != old.subfile_dir and old.generations

        def announce() -> Config:
            new = (random_name(), random_name()) if tagged else ()
            config = replace(
                old,
                stub_path=self._stub_path,
                subfile_dir=folder,
                drained_from=old.subfile_dir if drained else old.drained_from,
                size=size,
                checksums=None,
                identity=old.identity or random_name(),
                generations=(*new, *(old.generations or (tags.ANY,))) if tagged else (),
                hosts=tuple(copy.host for copy in found) if tagged else (),
            )
            self._save(config)
            stub.save(self._stub_path, config)
            return config

        self._durable |= tagged
        self.config = self._team.from_first("subfiling: taking over", announce)
        if tagged:
            with self._team.step("subfiling: tagging"):
                self._write_tags(0, self.permissions())
            self.record(generations=self.config.generations[:2])

    def before_shrinking(self, size: int) -> None:
        self.record(size=min(size, self.config.size or 0))

    def flush(self, sync: bool) -> None:
        self._durable |= sync
        size, _ = self._settle(sync)
        config = replace(self.config, size=size)
        if self._team.rank == 0 and size != self.config.size:
            config.update_size()
        self.config = config
        if sync and self._team.rank == 0:
            paths = [config.path]
            if not self._names_synced:
                paths += [self._stub_path, *map(os.path.dirname, (config.path, self._stub_path))]
            for path in filter(os.path.exists, dict.fromkeys(paths)):
                sync_path(path)
            self._names_synced = True

    def close(self, *, changed: bool) -> None:
        size, changed = self._settle(sync=False, changed=changed or self._was_left_open)
        checksums = tuple(survey.checksum for survey in self._surveys())
        if self.config.generations:
            with self._team.step("subfiling: the last tags"):
                self._write_tags(1, self.permissions())
        closed = replace(
            self.config, size=size, checksums=checksums, generations=self.config.generations[1:]
        )
        with self._team.step("subfiling: recording"):
            if self._team.rank == 0:
                closed = self._revised(closed) if changed else closed
                self._save(closed)
        self.config = closed

    def _revised(self, config: Config) -> Config:
        """The stub goes first, so that it never lags. The program may have moved it away."""
        with suppress(FileNotFoundError, PermissionError, vfd.DamagedError):
            found = stub.Stub.load(self._stub_path)
            if found and found.identity == config.identity:
                revised = replace(config, revision=config.revision + 1)
                stub.save(self._stub_path, revised)
                if self._durable:
                    sync_path(self._stub_path)
                return revised
        return config

    def record(self, **changes: Any) -> None:
        """Change fields of the config."""
        config = replace(self.config, **changes)
        with self._team.step("subfiling: recording"):
            if self._team.rank == 0 and config != self.config:
                self._save(config)
        self.config = config

    def permissions(self) -> vfd.kit.Permissions:
        """The stub's. The program may have removed that while the set was open."""
        if self._permissions is None or os.path.exists(self._stub_path):
            self._permissions = vfd.kit.Permissions(self._stub_path)
        return self._permissions

    def _save(self, config: Config) -> None:
        config.save(self.permissions(), sync=self._durable)
        self._names_synced = False
        if self._always_durable or (self._durable and config.generations):
            sync_path(os.path.dirname(config.path))

    def _write_tags(self, which: int, permissions: vfd.kit.Permissions) -> None:
        """An open set lists two generations: 0 for while it is open, and 1 for afterwards."""
        if self.config.generations:
            tag = tags.Tag(str(self.config.identity), self.config.generations[which])
            self._own.tag(tag, permissions, sync=self._durable)

    def _surveys(self) -> list[damage.Survey]:
        """That of every subfile, on rank 0."""
        parts = hosts.gathered(self._team, "subfiling: surveying", self._own.surveys())
        return [survey for _, survey in sorted(item for part in parts for item in part.items())]

    def _settle(self, sync: bool, changed: bool = False) -> tuple[int, bool]:
        """Grow every subfile to its share, so that from now on a short one is a damaged one.

        Returns the size, and whether any rank has `changed` the set.
        """
        size, on_any = self._team.largest("subfiling: the size", self._own.reach(), changed)
        with self._team.step("subfiling: settling"):
            self._own.grow(size, promised=self.config.size or 0)
            if sync:
                self._own.sync(tagged=bool(self.config.generations))
        return size, bool(on_any)
