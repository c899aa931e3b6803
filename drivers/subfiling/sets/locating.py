"""Giving each subfile of an existing set to a rank that can see its current copy."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import vfd

from . import copies, hosts, tags
from .config import Config, damaged


class Copy(NamedTuple):
    """One file that has a subfile's name."""

    rank: int
    host: str
    path: str
    tag: tags.Tag | None


Sightings = dict[int, list[Copy]]


def locate(
    team: vfd.Team, config: Config, search: Callable[[], list[str]], ranks: list[int]
) -> list[Copy]:
    """Collective: the copy to use for each subfile. `search` gives this rank's folders.

    First each concentrator in `ranks` looks for its usual share. That finds all on a shared file
    system, or if the job is placed as the writer was. Then all hosts look for what is left.
    """
    everything, seen = range(config.geometry.count), defaultdict[int, list[Copy]](list)

    def collect(name: str, wanted: Collection[int]) -> None:
        mine = _look(team.rank, config, search(), wanted) if wanted else {}
        for sightings in hosts.gathered(team, name, mine):
            for index, found in sightings.items():
                seen[index] += found

    def lacking() -> list[int]:
        return [i for i in everything if not any(copies.is_current(config, c.tag) for c in seen[i])]

    def first_result() -> tuple[list[int], list[Copy]]:
        missing = lacking()
        return missing, [] if missing else _choose(config, seen)

    usual = everything[ranks.index(team.rank) :: len(ranks)] if team.rank in ranks else ()
    collect("subfiling: looking", usual)
    missing, chosen = team.from_first("subfiling: what was found", first_result)
    if not missing:
        return chosen
    looks = hosts.place_on_host(team) == 0 or team.rank in ranks
    collect("subfiling: looking on all hosts", missing if looks else ())
    present = set(hosts.gathered(team, "subfiling: the job's hosts", hosts.this_host()))

    def second_result() -> list[Copy]:
        if missing := lacking():
            raise _explained(copies.relocated(config, search()), missing, seen, present)
        return _choose(config, seen)

    return team.from_first("subfiling: what all hosts found", second_result)


def _look(rank: int, config: Config, folders: list[str], indices: Collection[int]) -> Sightings:
    """This host's copies of some subfiles, up to the first that is current."""
    if not config.generations:
        # With no generation to compare, subfiles from different folders might not go together.
        folders = [copies.relocated(config, folders).subfile_dir]
    wanted, found, host = set(indices), defaultdict(list), hosts.this_host()
    for folder in folders:
        for index, path in copies.present(config, folder, wanted).items():
            tag = tags.read(path)
            found[index].append(Copy(rank, host, path, tag))
            if copies.is_current(config, tag):
                wanted.remove(index)
    return found


def _choose(config: Config, seen: Sightings) -> list[Copy]:
    """Where several ranks see a current copy, the one with the fewest subfiles so far gets it."""
    chosen, load = [], Counter[int]()
    for index in range(config.geometry.count):
        current = [copy for copy in seen[index] if copies.is_current(config, copy.tag)]
        chosen.append(min(current, key=lambda copy: load[copy.rank]))
        load[chosen[-1].rank] += 1
    return chosen


def _explained(
    config: Config, missing: list[int], seen: Sightings, present: set[str]
) -> vfd.DamagedError:
    index, text = missing[0], "the subfile is missing"
    if len(missing) > 1:
        text += f", with {len(missing) - 1} more"
    away = config.hosts and config.subfile_dir != os.path.dirname(config.stub_path)
    written_on = {config.hosts[i] for i in missing} if away else set()
    if absent := written_on - present:
        text += (
            f": the set needs {hosts.listed(absent)}, which this job lacks. Run on all of the "
            "set's hosts (commands take --parallel), and consider `vfd drain`"
        )
    elif written_on:
        text += f" from {hosts.listed(written_on)}"
    for copy in seen[index][:1]:
        why = "is from another writing" if copy.tag else f"lacks its {tags.SUFFIX} file"
        text += f". The copy {copy.path!r} on {copy.host} {why}"
    return damaged(
        f"{text}. If the subfiles are elsewhere, give subfile_dir", config.subfile(index)
    )
