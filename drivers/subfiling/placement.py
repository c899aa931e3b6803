"""Which ranks run a concentrator."""

from typing import Literal

import vfd

Rule = tuple[Literal["per_node", "stride", "total"], int]


def concentrators(team: vfd.Team, rule: Rule) -> list[int]:
    """Their ranks, one node after another, so that a few subfiles already spread over nodes."""
    kind, number = rule
    if team.comm is None or team.size == 1:
        return [0]
    if kind == "stride":
        return list(range(0, team.size, number))
    if kind == "total":
        number = min(number, team.size)
        return [index * team.size // number for index in range(number)]
    team.barrier("subfiling: the nodes")
    node = team.comm.Split_type(vfd.load_mpi().COMM_TYPE_SHARED)
    place = node.rank
    node.Free()
    places = team.comm.gather(place) or []
    chosen = sorted((place, rank) for rank, place in enumerate(places) if place < number)
    return team.from_first("subfiling: the concentrators", lambda: [rank for _, rank in chosen])
