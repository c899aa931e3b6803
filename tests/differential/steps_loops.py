"""Steps with many small calls: loops over rows, threads, and crowds of tiny datasets."""

import threading
from contextlib import nullcontext
from functools import partial

import numpy as np

from .accesses import Access, whole
from .keywords import draw_rows_definition
from .shares import lands_alone
from .steps_data import append_to, on_model, plan_share, read_back
from .steps_file import reopen
from .steps_structure import create
from .values import NUMBERS, draw_values

THREAD_SECONDS = 50


def _loop(state, name, *, write):
    """A rank writes only its own rows, but reads all, so that it meets what it has read before."""
    dice, model, team = state.dice, state.model[name], state.team
    start = dice.pick([0, dice.between(0, len(model)), max(0, len(model) - 8)])
    rows = list(range(start, min(start + 8, len(model))))
    if len(model) and dice.chance(0.4):
        rows = dice.numpy.integers(len(model), size=8).tolist()
    in_block = write and (not lands_alone(state, name) or dice.chance(0.2))
    state.say(f"  {'write' if write else 'read'} rows {rows}" + " in a block" * in_block)
    plan = []
    for row in rows:
        value = draw_values(dice, model.shape[1:], model.dtype) if write else None
        planned = on_model(state, name, Access((row,), row, model.shape[1:], value=value))
        if not write or row % team.size == team.rank:
            plan.append(planned)
    dataset = state.dataset(name)
    with dataset.collective if in_block else nullcontext():
        state.perform(dataset, plan)
    state.barrier()


def _shrink_and_regrow(state, name):
    """What was cut off must not come back from a cache."""
    model, length = state.model[name], len(state.model[name])
    for rows in state.dice.between(max(0, length - 10), length), length + state.dice.between(0, 3):
        state.say(f"  resize({rows}, 0)")
        model.resize(rows, 0)
        state.dataset(name).resize(rows, 0)
        state.entries[name].resized(model.shape, state.parallel)


def row_loops(state):
    def suits(entry, model):
        grows = model.shape and model.maxshape[0] is None and all(model.shape[1:])
        return grows and not model.dtype.hasobject and model.nbytes < 1 << 16

    name = state.choose(suits) or create(state, draw_rows_definition(state.dice))
    if not name:
        return
    state.say(f"loops over {name}")
    between = [_shrink_and_regrow, append_to, partial(_loop, write=True)]
    _loop(state, name, write=state.dice.chance(0.6))
    for _ in range(state.dice.between(1, 2)):
        state.dice.pick(between)(state, name)
        state.barrier()
        _loop(state, name, write=state.dice.chance(0.3))
    read_back(state, name)


def threads(state):
    """In one process, each thread has a dataset to itself, and one more only flushes."""
    if state.comm is not None:
        return
    names, jobs = {}, [lambda: [state.file.flush() for _ in range(2)]]
    state.say("threads")
    for number in range(state.dice.between(2, 3)):
        if name := state.choose(lambda entry, _: entry not in names and not entry.definition.lossy):
            names[state.entries[name]] = name
            plan = plan_share(
                state, name, f"thread {number}, {name}", whole(state.model[name].shape)
            )
            jobs.append(partial(state.perform, state.dataset(name), plan))
    start = threading.Barrier(len(jobs))

    def run(job):
        with state.checking():
            start.wait(THREAD_SECONDS)
            job()

    started = [threading.Thread(target=run, args=(job,), daemon=True) for job in jobs]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join(THREAD_SECONDS)
        assert not thread.is_alive(), "a thread hangs"
    read_back(state, *names.values())


def _add_tiny(state):
    dice = state.dice
    ours, model = state.file.require_group("tiny"), state.model.require_group("tiny")
    count = dice.between(state.crowd // 2, state.crowd)
    state.say(f"{count} tiny datasets with attributes, of which some replace older ones")
    for _ in range(count):
        name = f"t{dice.between(0, 3 * state.crowd)}"
        values = draw_values(dice, dice.pick([(), (1,), (3,), (2, 5)]), dice.pick(NUMBERS))
        layout = {"compression": 1} if values.ndim and dice.chance(0.2) else {}
        label = dice.pick([len(model), "t" * dice.between(0, 50), np.arange(3.0)])
        for group in model, ours:
            if name in group:
                del group[name]
            group.create_dataset(name, data=values, **layout).attrs["label"] = label


def tiny_datasets(state):
    """Each close checks them all. So they are mostly deleted again, to keep later steps quick."""
    _add_tiny(state)
    for _ in range(1 if state.crowd < 10 else state.dice.between(1, 3)):
        reopen(state)
        _add_tiny(state)
    with state.checking():
        state.check_tree(state.file["tiny"], state.model["tiny"])
    state.barrier()
    if state.dice.chance(0.7):
        state.say("del tiny")
        del state.file["tiny"], state.model["tiny"]
