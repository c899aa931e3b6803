"""Steps that all ranks make alike: creating, resizing, naming, deleting, and attributes."""

import dataclasses
from functools import partial

import h5py
import numpy as np

from . import refusals
from .accesses import brief
from .keywords import draw_definition
from .state import Entry, outcome
from .values import NUMBERS, OTHERS, draw_values


def create(state, definition=None):
    """Returns the name of the new dataset, or None if there is none."""
    # A visitor works on a copy of the file, which would share its external files with others.
    external = state.parallel or state.comm is None
    definition = definition or draw_definition(state.dice, large=state.large, external=external)
    name = state.new_name()
    beside = f"{state.path}.{state.made}"
    keywords = definition.for_file(f"{beside}.external")
    flags = [flag for flag in ("compact", "early") if getattr(definition, flag)]
    state.say(f"create_dataset({name!r}, {brief(keywords)}) {' '.join(flags)}")
    state.both(lambda file: file.require_group(name.rpartition("/")[0] or "/"))
    for_model = definition.for_model(f"{beside}.model{state.team.rank}")
    expected = outcome(partial(state.model.create_dataset, name, **for_model))
    entry, allowed = Entry(definition), refusals.of_dataset(keywords, state.parallel)

    def ours():
        dataset = state.file.create_dataset(name, **keywords)
        # HDF5 does not open a dataset again with another prefix than it is open with.
        if not (definition.lossy or any("prefix" in keyword for keyword in keywords)):
            entry.handle = dataset

    if isinstance(expected, Exception):
        if not allowed:
            state.expect(ours, expected)
    elif refusals.refused(ours, allowed):
        state.say("  refused")
        del state.model[name]
    else:
        state.entries[name] = entry
        entry.zeroed = state.parallel and not definition.never_filled
        if expected.shape is not None and not definition.always_filled:
            entry.defined = np.full(expected.shape, entry.zeroed or "data" in keywords)
        if definition.lossy:
            entry.defined = np.full(expected.shape, not state.stock)
    return name if name in state.entries else None


def _new_shape(state, name):
    first = state.entries[name].definition.keywords["shape"]
    limits = state.model[name].maxshape
    shape = list(state.model[name].shape)
    # HDF5 frees a dataset's only chunk twice if it is shrunk to nothing, and later deleted.
    least = int(state.model[name].chunks == limits)
    for axis, (length, limit) in enumerate(zip(first, limits, strict=True)):
        if state.dice.chance(0.6):
            most = length * 3 // 2 + 2
            beyond = limit is None or state.dice.chance(0.05)
            shape[axis] = state.dice.between(least, most if beyond else min(most, limit))
    return tuple(shape)


def _resizable(entry, model):
    return model.chunks and not entry.definition.lossy


def resize(state):
    if name := state.choose(_resizable):
        shape = _new_shape(state, name)
        state.say(f"{name}.resize({shape})")
        expected = outcome(state.model[name].resize, shape)
        if expected is None:
            state.dataset(name).resize(shape)
            state.entries[name].resized(shape, state.parallel)
        else:
            state.expect(lambda: state.dataset(name).resize(shape), expected)


def resize_in_block(state):
    if name := state.choose(lambda *both: _resizable(*both) and both[1].maxshape[0] is None):
        shape = (state.model[name].shape[0] + 1, *state.model[name].shape[1:])
        state.say(f"with {name}.collective: resize({shape})")
        dataset, allowed = state.dataset(name), [refusals.RESIZE_IN_BLOCK] * state.parallel
        with dataset.collective:
            if not refusals.refused(lambda: dataset.resize(shape), allowed):
                state.model[name].resize(shape)
                state.entries[name].resized(shape, state.parallel)


def delete(state):
    name = state.dice.pick([*state.entries, *(["g"] if "g" in state.model else [])])
    state.say(f"del {name}")
    for gone in [n for n in state.entries if n == name or n.startswith(f"{name}/")]:
        entry = state.entries.pop(gone)
        if state.own_dice.chance(0.3):
            state.kept.append(entry.handle)
        entry.let_go()
    del state.file[name], state.model[name]


def rename(state):
    source, name = state.dice.pick(list(state.entries)), state.new_name()
    if state.dice.chance(0.5):
        state.say(f"move({source!r}, {name!r})")
        state.both(lambda file: file.move(source, name))
        state.entries[name] = state.entries.pop(source)
    else:
        state.say(f"f[{name!r}] = f[{source!r}]")
        state.both(lambda file: file.__setitem__(name, file[source]))
        state.entries[name] = state.entries[source]


def can_be_copied(entry, model):
    # HDF5's own copy writes past a buffer for these.
    overruns = model.dtype.hasobject and model.fletcher32 and model.compression
    return not (entry.definition.external or overruns)


def copy(state):
    if source := state.choose(can_be_copied):
        name, entry = state.new_name(), state.entries[source]
        state.say(f"copy({source!r}, {name!r})")
        if not state.parallel:  # HDF5's own copy misses what an open dataset's sieve buffer holds.
            entry.let_go()
        # HDF5's own copy crashes on the attributes of a dataset that has many.
        if state.both(lambda file: file.copy(source, name, without_attrs=True)):
            defined = entry.defined_at(...)
            state.entries[name] = dataclasses.replace(
                entry, defined=defined, handle=None, others=[]
            )


def _attribute_value(dice):
    kind = dice.weighted({"text": 4, "texts": 1, "number": 2, "array": 2, "long": 1, "empty": 1})
    if kind == "text":
        return "t" * dice.between(0, 1500)
    if kind == "texts":
        return ["é" * dice.between(0, 300) for _ in range(dice.between(1, 9))]
    if kind == "array":
        return draw_values(dice, (dice.between(1, 9),), dice.pick(NUMBERS + OTHERS))
    if kind == "long":
        return draw_values(dice, (1200,), np.dtype("f8"))
    return dice.between(0, 99) if kind == "number" else h5py.Empty("f4")


def attributes(state):
    """Often enough of them for HDF5 to move them out of the header. Some ranks read between."""
    dice = state.dice
    where = dice.pick(["/", dice.pick(list(state.entries))])
    for _ in range(dice.pick([1, 1, 3, 12])):
        name, value = dice.pick("abcdefghijklmnop"), _attribute_value(dice)
        if name in state.model[where].attrs and dice.chance(0.4):
            state.say(f"del {where}.attrs[{name!r}]")
            del state.model[where].attrs[name], state.file[where].attrs[name]
        else:
            state.say(f"{where}.attrs[{name!r}] = {brief(value)}")
            state.model[where].attrs[name] = state.file[where].attrs[name] = value
        readers = [rank for rank in range(state.team.size) if dice.chance(0.2)]
        if readers and (names := sorted(state.model[where].attrs)):
            name = dice.pick(names)
            state.say(f"  ranks {readers} read {name!r}")
            if state.team.rank in readers:
                read = partial(state.file[where].attrs.__getitem__, name)
                state.expect(read, state.model[where].attrs[name])
