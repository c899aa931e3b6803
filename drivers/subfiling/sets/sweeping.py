"""Removing an old set's subfiles from the disks of all hosts that take part.

What lies on the other hosts is noted in a list beside the stub, and a later job that writes the
same name removes it. Without that note, a subfile could not be told from that of a set whose stub
was moved away and is still in use.
"""

from __future__ import annotations

import json
import logging
import os
import re
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

import vfd

from . import copies, hosts, tags
from .config import NAME, subfile_name

# Hosts that never come back must not make the list grow for ever.
_MOST_NOTED = 100
PARTIAL_SUFFIX = ".part"


@dataclass(frozen=True)
class Remains:
    """The subfiles of one set in some folders."""

    config_name: str
    identity: str | None
    folders: list[str]
    # None if the config is damaged.
    count: int | None = None
    # The subfiles that rank 0 did not see, by name, each with its host or "" if that is unknown.
    unseen: dict[str, str] = field(default_factory=dict)

    def remove_here(self) -> list[str]:
        """Remove this host's copies, of any generation, and return their names."""
        removed = []
        for folder in self.folders:
            for name in self._names_in(folder):
                path = os.path.join(folder, name)
                tag = tags.read(path)
                if tag is None or self.identity in (None, tag.identity):
                    removed += [name] * os.path.lexists(path)
                    unlink(path + PARTIAL_SUFFIX, path, path + tags.SUFFIX)
        return removed

    def _names_in(self, folder: str) -> set[str]:
        if self.count and self.count <= copies.FEW_NAMES:
            return {subfile_name(self.config_name, i, self.count) for i in range(self.count)}
        stem = re.escape(self.config_name.removesuffix(".config"))
        pattern = re.compile(rf"({stem}_\d+_of_\d+)(\{tags.SUFFIX}|\{PARTIAL_SUFFIX})?")
        return {match[1] for match in map(pattern.fullmatch, copies.names_in(folder)) if match}


@dataclass(frozen=True)
class Sweep:
    """What `Driver.sweeper` answers. `note_path` is the list of what is left, if one is kept."""

    note_path: str | None
    remains: Remains | None = None

    def __call__(self, team: vfd.Team) -> None:
        earlier = team.from_first("subfiling: what earlier jobs left", self._load)
        everything = [*earlier, self.remains] if self.remains else earlier
        if not everything:
            return
        reports = hosts.gathered(team, "subfiling: sweeping", _sweep_host(team, everything))
        if team.rank == 0:
            reached = {host for host, _ in filter(None, reports)}
            removed = {name for _, names in filter(None, reports) for name in names}
            left = [_still_left(remains, reached, removed) for remains in everything]
            self._save([remains for remains in left if any(remains.unseen.values())])
            if self.remains and left[-1].unseen:
                _warn(left[-1])

    def _load(self) -> list[Remains]:
        if self.note_path is None:
            return []
        try:
            with open(self.note_path) as file:
                return [_checked(Remains(**fields)) for fields in json.load(file)]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError, AttributeError) as error:
            logging.getLogger("vfd").warning("ignoring %s: %r", self.note_path, error)
            return []

    def _save(self, left: list[Remains]) -> None:
        if self.note_path and left:
            with open(self.note_path, "w") as file:
                json.dump([asdict(remains) for remains in left[-_MOST_NOTED:]], file)
        elif self.note_path:
            unlink(self.note_path)


def note_path(stub_path: str) -> str:
    folder, name = os.path.split(stub_path)
    return os.path.join(folder, f".{name}.vfd-left")


def unlink(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def _sweep_host(team: vfd.Team, everything: list[Remains]) -> tuple[str, list[str]] | None:
    """Collective: one rank of each host removes, and reports. A failure counts as not reached."""
    if hosts.place_on_host(team) == 0:
        try:
            return hosts.this_host(), [name for old in everything for name in old.remove_here()]
        except OSError as error:
            logging.getLogger("vfd").warning("cannot remove an old subfile: %s", error)
    return None


def _still_left(remains: Remains, reached: set[str], removed: set[str]) -> Remains:
    unseen = remains.unseen.items()
    left = {n: host for n, host in unseen if not (host in reached if host else n in removed)}
    return replace(remains, unseen=left)


def _checked(remains: Remains) -> Remains:
    texts = [remains.identity, *remains.folders, *remains.unseen.values()]
    well_formed = isinstance(remains.folders, list) and all(isinstance(t, str) for t in texts)
    name, count = remains.config_name, remains.count
    if not (well_formed and isinstance(count, int) and NAME.fullmatch(name) and "/" not in name):
        raise ValueError("an entry does not describe a set")
    return remains


def _warn(left: Remains) -> None:
    known = set(filter(None, left.unseen.values()))
    where = hosts.listed(known) if known else "other hosts"
    later = " A job there that writes the same name removes them." if known else ""
    warnings.warn(
        f"could not reach {where} to remove {len(left.unseen)} old subfiles, such as "
        f"{next(iter(left.unseen))!r} in {left.folders[-1]!r}.{later}",
        RuntimeWarning,
        stacklevel=2,
    )
