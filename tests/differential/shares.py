"""Writes to one dataset at several points of a step, between which the ranks do not meet."""

from .accesses import draw_access, draw_owners
from .steps_data import on_model


def each_rank_may_write(entry, model):
    """In a block, at least. Lossy and compact datasets have rules of their own."""
    return not (entry.definition.lossy or entry.definition.compact)


def lands_alone(state, name):
    """Whether a rank's write to it needs no block."""
    waits = state.entries[name].needs_block or state.model[name].dtype.hasobject
    return not (state.parallel and waits)


class Shares:
    """Each rank keeps its elements throughout, so that the order of the ranks cannot matter."""

    def __init__(self, state, name):
        self.state, self.name = state, name
        self.owners = draw_owners(state.dice, state.model[name], state.team.size)

    def access(self, handle=None, count=2):
        """Some writes and reads by each rank. `handle()` gives the dataset for each of them."""
        state, name, dice = self.state, self.name, self.state.dice
        for rank, owner in enumerate(self.owners):
            for number in range(dice.between(1, count) if owner else 0):
                write = number == 0 or dice.chance(0.5)
                how = {"write": write, "field": owner[1], "ids": state.uses_ids}
                access = draw_access(dice, state.model[name], owner[0], **how)
                state.say(f"  rank {rank} of {name}: {access}")
                planned = on_model(state, name, access)
                if rank == state.team.rank:
                    state.perform(handle() if handle else state.dataset(name), [planned])
