"""Collective blocks within each other, and blocks that all ranks leave by an exception."""

from contextlib import suppress

import pytest

from .shares import Shares, each_rank_may_write, lands_alone
from .steps_data import read_back
from .steps_file import reopen
from .values import draw_values


class Planned(Exception):
    """All ranks raise it, and all catch it."""


def _block(state, target):
    """The block of that dataset, or the file's for None."""
    state.say(f" with {target or 'f'}.collective:")
    return (state.dataset(target) if target else state.file).collective


def _body(state, shares, around):
    """Accesses and inner blocks. `around` has the targets of the blocks that are open."""
    dice = state.dice
    actions = [dice.pick(["access", "block"]) if len(around) < 3 else "access"]
    if len(around) == 1:
        actions = ["access"] * dice.between(0, 1) + ["block"] * dice.between(1, 2) + ["access"]
    for action in actions:
        name = dice.pick(list(shares))
        if action == "block":
            target = dice.pick([name, name, name, None])
            with suppress(Planned), _block(state, target):
                _body(state, shares, [*around, target])
                if dice.chance(0.4):
                    state.say("  raise")
                    raise Planned
            state.say(f" end of {target or 'f'}.collective")
        elif name in around or None in around or lands_alone(state, name):
            shares[name].access()


def nested_blocks(state):
    """All writes land in order, also those of an inner block that was not finished."""
    if not (first := state.choose(each_rank_may_write)):
        return
    second = state.choose(lambda e, m: each_rank_may_write(e, m) and e is not state.entries[first])
    names = [first, second] if second else [first]
    shares, target = {name: Shares(state, name) for name in names}, state.dice.pick([*names, None])
    state.say("nested blocks")
    with _block(state, target):
        _body(state, shares, [target])
    read_back(state, *names)


def _lose_writes(state, name):
    """The exception must leave the file too: a close that came later would report the loss."""
    model = state.model[name]
    values = draw_values(state.dice, model.shape, model.dtype)
    state.say(f"all ranks overwrite {name}, and raise from its block and from the file")
    with pytest.raises(Planned), state.file, _block(state, state.dice.pick([name, None])):
        single = values.size == 1 and values.dtype.hasobject
        state.dataset(name)[...] = values.flat[0] if single else values
        raise Planned
    reopen(state)


def unfinished_block(state):
    """An outermost block keeps its plain writes. On ranks it loses compressed ones and strings."""

    def suits(entry, model):
        return each_rank_may_write(entry, model) and model.size and not model.dtype.shape

    if not (name := state.choose(suits)):
        return
    if lands_alone(state, name):
        shares = Shares(state, name)
        with suppress(Planned), _block(state, state.dice.pick([name, None])):
            shares.access()
            state.say("  raise")
            raise Planned
        if state.dice.chance(0.5):
            shares.access()
        read_back(state, name)
    elif not (state.journal or state.entries[name].sparse):
        _lose_writes(state, name)
