"""The ranks as independent writers: groups of their own, and parts of a common dataset."""

import numpy as np

from . import refusals
from .accesses import Access, draw_owners
from .keywords import Definition
from .state import Entry
from .steps_data import on_model, read_back
from .values import draw_values

PAGED = refusals.Refusal("a share of a paged file", "page")


def _suits(entry, model):
    definition, dtype = entry.definition, model.dtype
    is_stored_plainly = not (definition.lossy or definition.compact or definition.external)
    return is_stored_plainly and model.ndim and not (dtype.hasobject or dtype.shape)


def _parts(state, name):
    """This rank's assignments. The model gets those of all ranks."""
    model, mine = state.model[name], []
    for rank, owner in enumerate(draw_owners(state.dice, model, state.team.size)):
        # Ranks that own different fields of one element would overwrite each other here.
        may_write = owner and not (owner[1] and rank)
        for _ in range(state.dice.between(0, 2) if may_write else 0):
            cut = [axis[state.dice.pick([0, 0, len(axis) // 2]) :] for axis in owner[0]]
            key = tuple(slice(axis.start, axis.stop, axis.step) for axis in cut)
            shape = tuple(map(len, cut))
            access = Access(key, key, shape, value=draw_values(state.dice, shape, model.dtype))
            state.say(f"  rank {rank} of {name}: {access}")
            if not isinstance(on_model(state, name, access)[1], Exception):
                mine += [access] * (rank == state.team.rank)
    return mine


def share(state):
    names = [name] if (name := state.choose(_suits)) else []
    state.say(f"share({names})")
    sharing = state.file.share(*names)
    found = []
    if refusals.refused(lambda: found.append(sharing.__enter__()), [PAGED]):
        return
    (shared,), made = found, []
    for rank in range(state.team.size):
        for _ in range(state.dice.between(0, 1)):
            path, values = state.new_name(), draw_values(state.dice, (3, 40), np.dtype("f4"))
            keywords = {"shape": (3, 40), "dtype": "f4", "maxshape": (None, 40), "chunks": (2, 9)}
            keywords |= {"data": values} | state.dice.pick([{}, {"compression": "gzip"}])
            state.say(f"  rank {rank} makes {path}/x")
            state.model.create_dataset(f"{path}/x", **keywords).parent.attrs["who"] = f"r{rank}"
            state.entries[f"{path}/x"] = Entry(Definition(keywords), sparse=True)
            made.append(f"{path}/x")
            if rank == state.team.rank:
                with state.checking(), shared.create_group(path) as group:
                    group.create_dataset("x", **keywords).parent.attrs["who"] = f"r{rank}"
    for access in _parts(state, name) if name else ():
        with state.checking():
            shared[name][access.key] = access.value
    sharing.__exit__(None, None, None)
    read_back(state, *names, *made)
