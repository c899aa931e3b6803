"""The hosts of a job, and which of their ranks run a concentrator."""

import re
import socket
from typing import Literal, TypeVar

import vfd

T = TypeVar("T")

Rule = tuple[Literal["per_node", "stride", "total"], int]


def this_host() -> str:
    """Its name, in letters that are safe in a config."""
    return re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())


def gathered(team: vfd.Team, name: str, mine: T) -> list[T]:
    """Collective: every rank's value on rank 0, and an empty list on the others."""
    if team.comm is None or team.size == 1:
        return [mine]
    team.barrier(name)
    return team.comm.gather(mine) or []


def place_on_host(team: vfd.Team) -> int:
    """Collective: this rank's number among the ranks of its host."""
    if team.comm is None or team.size == 1:
        return 0
    team.barrier("subfiling: the hosts")
    host = team.comm.Split_type(vfd.load_mpi().COMM_TYPE_SHARED)
    place = host.rank
    host.Free()
    return int(place)


def concentrators(team: vfd.Team, rule: Rule) -> list[int]:
    """Collective: their ranks, one host after another, so that a few already spread over hosts."""
    kind, number = rule
    if team.comm is None or team.size == 1:
        return [0]
    if kind == "stride":
        return list(range(0, team.size, number))
    if kind == "total":
        number = min(number, team.size)
        return [index * team.size // number for index in range(number)]
    places = team.comm.gather(place_on_host(team)) or []
    chosen = sorted((place, rank) for rank, place in enumerate(places) if place < number)
    return team.from_first("subfiling: the concentrators", lambda: [rank for _, rank in chosen])


def listed(hosts: set[str]) -> str:
    """A phrase such as "host a" or "hosts a, b", of bounded length."""
    names = sorted(hosts)
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"host{'s' * (len(names) > 1)} {', '.join(names[:20])}{more}"
