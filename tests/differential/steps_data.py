"""Steps that read and write values. Every rank draws all ranks' accesses, and makes its own."""

import itertools
import warnings
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from .accesses import Access, brief, draw_access, draw_owners, whole
from .state import outcome
from .steps_structure import create
from .values import draw_values, is_number


def spelt_out(access, model):
    """Stock h5py broadcasts row by row, and would compress a large chunk again for each row."""
    is_slow = model.compression and model.size > 10_000 and is_number(model.dtype)
    if is_slow and access.value is not None and np.ndim(access.value) < len(access.shape):
        return replace(access, value=np.broadcast_to(access.value, access.shape))
    return access


def on_model(state, name, access):
    """Make the access on the model. Returns it with what it must give, and where that counts."""
    entry, model = state.entries[name], state.model[name]
    expected = outcome(spelt_out(access, model), model)
    if isinstance(expected, Exception):
        return access, expected, None
    if access.value is not None and not access.field:
        entry.wrote(access.where)
    return access, expected, entry.defined_at(access.where)


def plan_share(state, name, who, owned, field=None):
    """Some writes within `owned`, with reads between them."""
    plan = []
    for number in range(state.dice.pick([0, 1, 1, 2, 4, 7] if state.parallel else [1, 2, 4, 7])):
        write = number == 0 or state.dice.chance(0.55)
        how = {"write": write, "field": field, "ids": state.uses_ids}
        access = draw_access(state.dice, state.model[name], owned, **how)
        state.say(f"  {who}: {access}")
        plan.append(on_model(state, name, access))
    return plan


def _plan_lossy(state, name):
    """The ranks write all of the dataset between them, and the model writes it at once."""
    model = state.model[name]
    values = model[...] = draw_values(state.dice, model.shape, model.dtype)
    state.entries[name].wrote(...)
    owners = draw_owners(state.dice, model, state.team.size)
    state.say(f"  the ranks write {owners}")
    if not (mine := owners[state.team.rank]):
        return []
    key = tuple(slice(part.start, part.stop, part.step) for part in mine[0])
    return [(Access(key, key, values[key].shape, value=values[key]), None, None)]


def _plan(state, name, in_block):
    """Write the model, and return this rank's accesses."""
    model, definition = state.model[name], state.entries[name].definition
    if definition.lossy:
        return _plan_lossy(state, name)
    by_rank = in_block and "strings_by_rank" not in state.leave_out and state.dice.chance(0.8)
    if definition.compact or (model.dtype.hasobject and not by_rank):
        return plan_share(state, name, "all ranks", whole(model.shape))
    plans = [
        plan_share(state, name, f"rank {rank}", *owner) if owner else []
        for rank, owner in enumerate(draw_owners(state.dice, model, state.team.size))
    ]
    return plans[state.team.rank]


def _read(state, name, *, cover):
    model = state.model[name]
    for rank in range(state.team.size):
        if state.dice.chance(0.6):
            how = {"write": False, "cover": cover, "ids": state.uses_ids}
            access = draw_access(state.dice, model, whole(model.shape), **how)
            state.say(f"  rank {rank} of {name}: {access}")
            if rank == state.team.rank:
                state.perform(state.dataset(name), [on_model(state, name, access)])


def read_back(state, *names):
    state.barrier()
    for name in names:
        _read(state, name, cover=True)
    state.barrier()


def read(state):
    if name := state.choose():
        state.say(f"read {name}")
        for _ in range(3):
            _read(state, name, cover=False)
        state.barrier()


def write(state):
    if name := state.choose():
        needed = state.parallel and state.entries[name].needs_block
        in_block = not state.stock and (needed or state.dice.chance(0.45))
        state.say(f"with {name}.collective:" if in_block else f"write {name}")
        plan, dataset = _plan(state, name, in_block), state.dataset(name)
        with dataset.collective if in_block else nullcontext():
            state.perform(dataset, plan)
        del dataset  # Closing it empties its cache, unless the rank keeps it.
        read_back(state, name)


def file_block(state):
    """One collective block for several datasets, of which one may be new."""
    state.say("with f.collective:")
    written = {}
    with state.file.collective:
        for _ in range(state.dice.between(0, 3)):
            if state.dice.chance(0.3):
                create(state)
            if name := state.choose(lambda entry, model: entry not in written):
                state.say(f" write {name}")
                written[state.entries[name]] = name
                state.perform(state.dataset(name), _plan(state, name, True))
    read_back(state, *written.values())


def lone_write(state):
    """One rank writes, outside a block, what must then wait."""

    def suits(entry, model):
        return entry.needs_block and not (entry.definition.lossy or model.dtype.hasobject)

    if name := state.choose(suits):
        model, writer = state.model[name], state.dice.between(0, state.team.size - 1)
        access = Access((...,), ..., model.shape)
        access.value = draw_values(state.dice, model.shape, model.dtype)
        state.say(f"rank {writer} alone, {name}: {access}")
        if state.team.rank == writer:
            with state.checking(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* a barrier is not enough")
                access(state.dataset(name))
        on_model(state, name, access)
        if state.parallel and state.dice.chance(0.5):
            state.file.flush()
        elif state.parallel:
            with state.dataset(name).collective:
                pass
        read_back(state, name)


def append(state):
    def suits(entry, model):
        return model.shape and model.maxshape[0] is None and all(model.shape[1:])

    if name := state.choose(suits):
        append_to(state, name)
        read_back(state, name)


def append_to(state, name):
    model, entry = state.model[name], state.entries[name]
    most = state.dice.pick([1, 3, entry.definition.keywords["shape"][0] // 4 + 1])
    counts = [state.dice.between(0, most) for _ in range(state.team.size)]
    state.say(f"{name}.append, with {counts} rows")
    edges = list(itertools.accumulate(counts, initial=len(model)))
    model.resize(edges[-1], 0)
    entry.resized(model.shape, state.parallel)
    entry.wrote(slice(edges[0], None))
    shares = [draw_values(state.dice, (n, *model.shape[1:]), model.dtype) for n in counts]
    for start, rows in zip(edges, shares, strict=False):
        if rows.size:
            single = rows.size == 1 and model.dtype.hasobject
            model[start : start + len(rows)] = rows.flat[0] if single else rows
    mine = state.dataset(name).append(shares[state.team.rank])
    state.expect(lambda: mine, slice(*edges[state.team.rank :][:2]))


def raw_chunks(state):
    """Ranks write chunks that are already filtered. The model does the filtering."""

    def suits(entry, model):
        plain = not (model.dtype.hasobject or entry.definition.lossy)
        # Other filters skip some chunks, and HDF5 then reads with the mask that it saw last.
        never_skips = entry.definition.keywords.get("compression") in (None, "gzip", 9)
        return model.chunks and model.size and plain and never_skips

    if not (state.uses_ids and (name := state.choose(suits))):
        return
    model, entry, mine = state.model[name], state.entries[name], []
    in_block = not state.stock and (entry.needs_block or state.dice.chance(0.5))
    state.say(f"write_direct_chunk on {name}" + " in a block" * in_block)
    chunks = list(model.iter_chunks())
    for _ in range(min(len(chunks), state.dice.between(1, 5))):
        key = chunks.pop(state.dice.between(0, len(chunks) - 1))
        rank = state.dice.between(0, state.team.size - 1)
        state.say(f"  rank {rank}: {brief(key)}")
        shape = tuple(part.stop - part.start for part in key)
        model[key] = draw_values(state.dice, shape, model.dtype)
        entry.wrote(key)
        corner = tuple(part.start for part in key)
        skipped, stored = model.id.read_direct_chunk(corner)
        if rank == state.team.rank:
            mine.append((corner, stored, skipped))
    dataset = state.dataset(name)
    with dataset.collective if in_block else nullcontext():
        for arguments in mine:
            dataset.id.write_direct_chunk(*arguments)
    read_back(state, name)


def region(state):
    """All ranks make a region reference, and some read through it."""

    def suits(entry, model):
        return model.shape and model.size and entry.defined is None and not model.dtype.shape

    if name := state.choose(suits):
        model, dataset = state.model[name], state.dataset(name)
        key = tuple(slice(state.dice.between(0, n - 1), None) for n in model.shape)
        state.say(f"{name}[{name}.regionref[{brief(key)}]]")
        reference = dataset.regionref[key]
        if state.own_dice.chance(0.6):
            expected = outcome(lambda: model[model.regionref[key]])
            state.expect(lambda: dataset[reference], expected)
        state.barrier()
