"""Steps that reach one dataset by several ways: two handles, subclasses and identifiers."""

from contextlib import nullcontext
from functools import partial
from math import prod

import h5py

from .keywords import draw_rows_definition
from .shares import Shares, each_rank_may_write, lands_alone
from .steps_data import read_back
from .steps_structure import create
from .values import assert_same


class Subclass(h5py.Dataset):
    pass


def _another(state, name, way):
    """A function that gives a further handle each time."""
    if way == "kept id":
        return partial(h5py.Dataset, state.dataset(name).id)
    if way == "h5py.Group(f.id)[name]":
        return partial(h5py.Group(state.file.id).__getitem__, name)
    if way == "f[name]":
        handle = state.file[name]
    else:
        handle = (Subclass if way == "subclass" else h5py.Dataset)(state.dataset(name).id)
    return lambda: handle


def handles(state):
    """Ordinary accesses, mixed with those through other handles, some from earlier steps."""
    if not (name := state.choose(each_rank_may_write)):
        return
    dice, entry, shares = state.dice, state.entries[name], Shares(state, name)
    in_block = not lands_alone(state, name) or dice.chance(0.4)
    ways = ["f[name]"] + ["subclass", "h5py.Dataset(ds.id)", "kept id"] * state.uses_ids
    # It goes round vfd.h5, so on ranks it can know nothing of a block.
    if state.uses_ids and not (state.parallel and in_block):
        ways.append("h5py.Group(f.id)[name]")
    way = dice.pick(ways)
    state.say(f"{name} also by {way}, and by {len(entry.others)} older" + ", in a block" * in_block)
    pool = [partial(state.dataset, name), *entry.others]
    with state.dataset(name).collective if in_block else nullcontext():
        if dice.chance(0.5):  # The new handle must see what is waiting.
            shares.access(lambda: state.own_dice.pick(pool)())
        pool.append(_another(state, name, way))
        shares.access(lambda: state.own_dice.pick([pool[0], pool[-1], *pool])(), count=4)
    if "Group" not in way and dice.chance(0.7):
        entry.others = [*entry.others[-1:], pool[-1]]
    state.barrier()
    other = state.own_dice.pick(pool)
    state.expect(lambda: other()[()], state.model[name][()], entry.defined)
    read_back(state, name)


def stored_chunks(state):
    """The first use of a dataset's identifier, to look at chunks that small writes have changed."""
    if not (state.uses_ids and (name := create(state, draw_rows_definition(state.dice)))):
        return
    model, dataset, entry = state.model[name], state.dataset(name), state.entries[name]
    with nullcontext() if lands_alone(state, name) else dataset.collective:
        Shares(state, name).access(lambda: dataset, count=4)
    state.barrier()
    state.say(f"{name}.id: get_num_chunks and read_direct_chunk")
    looks = [_count_chunks, _decode_chunks]
    for look in state.dice.pick([looks, looks[::-1]]):
        with state.checking():
            look(state, dataset, model, entry)
    state.barrier()


def _count_chunks(state, dataset, model, entry):
    got, written = dataset.id.get_num_chunks(), model.id.get_num_chunks()
    grid = prod(-(-n // chunk) for n, chunk in zip(model.shape, model.chunks, strict=True))
    # Ranks give space to chunks that nobody has written.
    assert written <= got <= (grid if state.parallel else written), f"{got} chunks, not {written}"


def _decode_chunks(state, dataset, model, entry):
    """The bytes depend on the compressor, so the model decodes them, in a dataset of its own."""
    decoder = state.model.create_dataset(None, **entry.definition.keywords)
    for number in range(min(6, model.id.get_num_chunks())):
        corner = model.id.get_chunk_info(number).chunk_offset
        skipped, stored = dataset.id.read_direct_chunk(corner)
        decoder.id.write_direct_chunk(corner, stored, skipped)
        key = tuple(slice(at, at + n) for at, n in zip(corner, model.chunks, strict=True))
        assert_same(decoder[key], model[key], entry.defined_at(key))
