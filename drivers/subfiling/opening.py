"""Creating a set, or opening an existing one, on all ranks."""

from __future__ import annotations

import itertools
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import vfd
import vfd.kit

from ..posix import open_file
from .ledger import Ledger, random_name
from .sets import damage, hosts
from .sets.config import Config, damaged
from .sets.existing import existing_set
from .sets.finder import Finder, named_by_a_stub
from .sets.geometry import Geometry
from .sets.locating import locate
from .sets.strays import warn_of_lost_sets
from .sets.stub import Kind, Stub
from .sets.sweeping import Sweep, note_path
from .subfiles import Subfiles

# Readers take no lock, so a writer may change the set while one is opening it.
_MOST_ATTEMPTS = 50


class OpenSet(NamedTuple):
    ledger: Ledger
    own: Subfiles
    owners: list[int]  # For each subfile, the rank of its concentrator.


@dataclass(frozen=True)
class Opener:
    """Its methods are collective. `ranks` are the concentrators that the options ask for."""

    request: vfd.OpenRequest
    finder: Finder
    ranks: list[int]
    tuning: vfd.kit.Tuning

    def create(
        self, geometry: Geometry, config_dir: str | None, subfile_dir: str | None
    ) -> OpenSet:
        team, ranks = self.request.team, self.ranks[: geometry.count]
        owners = [ranks[index % len(ranks)] for index in range(geometry.count)]
        owned = [index for index, rank in enumerate(owners) if rank == team.rank]
        all_hosts = hosts.gathered(team, "subfiling: a new set", hosts.this_host())

        def propose() -> tuple[Stub, Config, bool]:
            with open_file(self.request.path, self.request.mode) as file:
                inode = os.fstat(file.fileno()).st_ino
            stub = Stub(Kind.EMPTY, os.path.realpath(self.request.path), inode)
            final = self.request.staged_for or stub.path
            home, name = os.path.split(final)
            path = os.path.join(
                os.path.realpath(config_dir or home), f"{name}.subfile_{inode}.config"
            )
            folder = os.path.realpath(subfile_dir or home)
            config = Config(
                path, geometry, len(ranks), final, folder, 0, identity=random_name(), revision=1
            )
            if _needs_tags(home, {folder}, set(all_hosts)):
                on_hosts = tuple(all_hosts[rank] for rank in owners)
                config = replace(config, generations=(random_name(), random_name()), hosts=on_hosts)
            if not self.request.staged_for and _is_abandoned(config):
                self.finder.remove(stub, config.path)
            warn_of_lost_sets(self.finder, final)
            return stub, config, os.path.exists(note_path(final))

        stub, config, has_note = team.from_first("subfiling: the set", propose)
        if has_note:
            Sweep(note_path(config.stub_path))(team)
        config = self._with_free_name(config, stub.inode, owned)
        paths = {index: config.subfile(index) for index in owned}
        own = Subfiles(geometry, paths, self.request, self.tuning)
        ledger = Ledger(self.request, stub.path, config, own)
        with ExitStack() as undo:
            undo.callback(own.close)
            ledger.create()
            with team.step("subfiling: opening"):
                own.open(0)
            undo.pop_all()
        return OpenSet(ledger, own, owners)

    def _with_free_name(self, config: Config, inode: int, owned: list[int]) -> Config:
        """The number is the stub's inode, unless a set that may still be in use has that name."""
        team, stem = self.request.team, config.path.removesuffix(f"{inode}.config")
        for number in itertools.count(inode):
            config = replace(config, path=f"{stem}{number}.config")
            names = [config.subfile(index) for index in owned] + [config.path] * (team.rank == 0)
            if not team.largest("subfiling: a free name", any(map(os.path.lexists, names)))[0]:
                break
        return config

    def reopen(self, *, always_tagged: bool = False) -> OpenSet:
        team, path, attempts = self.request.team, self.request.path, _MOST_ATTEMPTS
        stub, config = team.from_first(
            "subfiling: the set", lambda: existing_set(self.finder, path)
        )
        while True:
            try:
                return self._reopen(stub, config, always_tagged)
            except vfd.DamagedError:
                before, attempts = config, attempts - 1
                stub, config = team.from_first(
                    "subfiling: whether it has changed", lambda: existing_set(self.finder, path)
                )
                if config == before or not attempts or self.request.mode != "r":
                    raise

    def _reopen(self, stub: Stub, config: Config, always_tagged: bool) -> OpenSet:
        team, writing = self.request.team, self.request.mode != "r"
        ranks = self.ranks[: config.geometry.count]
        found = locate(team, config, partial(self.finder.folders, stub, config), ranks)
        owners, folders = [c.rank for c in found], {os.path.dirname(c.path) for c in found}
        paths = {index: copy.path for index, copy in enumerate(found) if copy.rank == team.rank}
        own = Subfiles(config.geometry, paths, self.request, self.tuning)
        joined = replace(config, concentrators=len(set(owners)))
        ledger = Ledger(self.request, stub.path, joined, own)
        size = damage.promised_size(stub, config)

        def decide_on_tags() -> bool:
            self._require_sole_owner(stub, config, folders)
            has_tags = bool(config.generations) or any(copy.tag for copy in found)
            home, on_hosts = os.path.dirname(stub.path), {copy.host for copy in found}
            away = always_tagged and folders != {home}
            return has_tags or away or _needs_tags(home, folders, on_hosts)

        with ExitStack() as undo:
            undo.callback(own.close)
            with team.step("subfiling: opening"):
                own.open(size)
            ledger.check(stub)
            if writing:
                tagged = team.from_first("subfiling: whose set it is", decide_on_tags)
                ledger.take_over(size, found, tagged=tagged)
            undo.pop_all()
        return OpenSet(ledger, own, owners)

    def _require_sole_owner(self, stub: Stub, config: Config, folders: set[str]) -> None:
        for folder, other in self.finder.other_owners(stub, config).items():
            if folder in folders:
                text = f"only the stub was copied, and writing would change {other.path!r}"
                raise damaged(f"{text}; use `vfd copy`", self.request.path)


def _needs_tags(home: str, folders: set[str], on_hosts: set[str]) -> bool:
    """Whether hosts might each have a copy of their own. The stub's folder is shared by all."""
    if folders == {home}:
        return False
    if len(on_hosts) > 1 or len(folders) > 1:
        return True
    (folder,) = folders
    with suppress(OSError):
        within = os.path.commonpath([home, folder]) == home
        return not (within and os.stat(home).st_dev == os.stat(folder).st_dev)
    return True


def _is_abandoned(new: Config) -> bool:
    """Whether a set beside the stub has the new one's name, though no stub leads to it."""
    home = os.path.dirname(new.stub_path)
    if not (home == os.path.dirname(new.path) == new.subfile_dir and os.path.lexists(new.path)):
        return False
    with suppress(vfd.DamagedError):
        old = Config.load(new.path)
        here = (old.stub_path, old.subfile_dir) == (new.stub_path, home)
        return here and not named_by_a_stub(new.path, home)
    return False
