"""Steps with a second file: copies between the two, and links and virtual datasets across them."""

import dataclasses
from contextlib import contextmanager, nullcontext
from functools import partial

import h5py
import pytest

import vfd

from . import refusals
from .shares import Shares, each_rank_may_write, lands_alone
from .steps_data import read_back
from .steps_file import flush
from .steps_structure import can_be_copied
from .values import is_number


@contextmanager
def _second_file(state, *, together):
    """One for all ranks, or one for each. HDF5 follows links only if both files lock alike."""
    state.made += 1
    path = f"{state.path}.second{state.made}" + ("" if together else f".{state.team.rank}")
    keywords = {name: state.opened_with.get(name) for name in ("libver", "locking")}
    keywords |= {"driver": state.driver, "comm": state.comm} if together else {}
    state.say(f"other = a new file{'' if together else ' for each rank'}")
    with vfd.h5.File(path, "w", **keywords) as other:
        yield other


def _write(state, name, file=None):
    """Write the dataset under test, or else its stand-in `x` in another file."""
    handle = partial(state.dataset, name) if file is None else partial(file.__getitem__, "x")
    with nullcontext() if lands_alone(state, name) else handle().collective:
        Shares(state, name).access(handle)
    state.barrier()


def _check(state, name, lookup):
    state.expect(lambda: lookup()[()], state.model[name][()], state.entries[name].defined)
    state.barrier()


def _copy_out(state, name, other):
    model = state.model[name]
    # HDF5's own copy misses what an open dataset's sieve buffer holds, and overruns a buffer for
    # a cached chunk that is both compressed and checksummed.
    if not state.parallel and (not model.chunks or (model.fletcher32 and model.compression)):
        state.entries[name].let_go()
    if state.dice.chance(0.5):
        state.say(f"f.copy({name!r}, other, 'x')")
        state.file.copy(name, other, "x", without_attrs=True)
    else:
        state.say(f"other.copy(f[{name!r}], 'x')")
        other.copy(state.file[name], "x", without_attrs=True)


def _copy_in_block(state, name, other):
    whole_file = state.dice.chance(0.5)
    state.say(f"with {'f' if whole_file else name}.collective:")
    allowed = [refusals.COPY_IN_BLOCK] * (
        not whole_file and state.entries[name].definition.filtered
    )
    with (state.file if whole_file else state.dataset(name)).collective:
        Shares(state, name).access()
        refused = refusals.refused(lambda: _copy_out(state, name, other), allowed)
    if refused:
        _copy_out(state, name, other)


def _suits(entry, model):
    return each_rank_may_write(entry, model) and can_be_copied(entry, model)


def copy_across(state):
    """A dataset that was just written goes to another file, and may come back changed."""
    if not (name := state.choose(_suits)):
        return
    together = not state.parallel or state.dice.chance(0.8)
    with _second_file(state, together=together) as other:
        if state.parallel and together and state.dice.chance(0.5):
            _copy_in_block(state, name, other)
        else:
            _write(state, name)
            _copy_out(state, name, other)
        _check(state, name, lambda: other["x"])
        if together and state.dice.chance(0.5):
            entry, name, source = state.entries[name], state.new_name(), name
            state.say(f"write other['x'], and copy it to {name}")
            state.model.copy(source, name, without_attrs=True)
            state.entries[name] = dataclasses.replace(
                entry, defined=entry.defined_at(...), handle=None, others=[]
            )
            _write(state, name, other)
            state.file.copy(other["x"], name, without_attrs=True)
    read_back(state, name)


def _lead(state, holder, path, target, model):
    """Make `holder["lead"]` show that dataset."""
    if path != "." and state.dice.chance(0.5):
        state.say("  by an external link")
        holder["lead"] = h5py.ExternalLink(path, target)
    else:
        state.say("  by a virtual dataset")
        layout = h5py.VirtualLayout(model.shape, model.dtype)
        layout[...] = h5py.VirtualSource(path, target, model.shape, model.dtype)
        holder.create_virtual_dataset("lead", layout)


def _lead_here(state, name):
    _lead(state, state.file, ".", name, state.model[name])
    for _ in range(2):  # The second read must not show what the first one found.
        _write(state, name)
        _check(state, name, lambda: state.file["lead"])
    del state.file["lead"]


def _lead_in(state, name):
    with _second_file(state, together=True) as other:
        _lead(state, other, str(state.path), name, state.model[name])
        if state.journal and not state.parallel:  # A second opening could end its commit.
            with pytest.raises(BlockingIOError, match="has this file open"):
                other["lead"][()]
            return
        for _ in range(1 if state.parallel else 2):
            _write(state, name)
            if state.parallel:
                flush(state)
            _check(state, name, lambda: other["lead"])


def _lead_out(state, name):
    with _second_file(state, together=True) as other:
        _write(state, name)
        _copy_out(state, name, other)
        _lead(state, state.file, other.filename, "x", state.model[name])
        if state.parallel:
            other.close()
        _check(state, name, lambda: state.file["lead"])
        del state.file["lead"]


def lead_across(state):
    """Reads through a link or a virtual dataset show writes that nobody has flushed.

    But a rank opens a linked file by itself, and so can count only on what had been flushed.
    """

    def suits(entry, model):
        return _suits(entry, model) and model.shape and model.size and is_number(model.dtype)

    if name := state.choose(suits):
        way = state.dice.pick([_lead_here, _lead_in, _lead_out])
        state.say(f"{way.__name__}({name!r})")
        way(state, name)
