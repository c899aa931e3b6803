"""Steps that open, flush and close the file, or that hand it to a serial program for a while."""

from contextlib import contextmanager
from math import prod
from pathlib import Path

import h5py
import pytest
from helpers import get, put

import vfd

from . import refusals
from .accesses import brief
from .keywords import SMALL_CACHES, draw_access, draw_creation
from .state import Alone
from .steps_data import read
from .values import draw_values


def start(state):
    """Make the model. Returns the mode in which to create the file."""
    state.creation = draw_creation(state.dice)
    format_ = {name: state.creation.get(name) for name in ("libver", "track_order")}
    state.model = h5py.File(
        f"{state.path}.model", "w", "core", backing_store=False, rdcc_nbytes=0, **format_
    )
    # h5py takes a strategy only in a mode that always creates.
    return state.dice.pick(["w", "x", "w-", "w" if "fs_strategy" in state.creation else "a"])


def _stored(state):
    return get(state.path, locking=False) if state.path.exists() else None


def open_file(state, mode, *, new=False):
    """Open with drawn keywords. After a refusal, which must change nothing, draw again."""
    dice = state.dice
    while True:
        keywords = draw_access(dice, state.creation) | (state.creation if new else {})
        if not state.parallel and dice.chance(0.25):
            keywords["rdcc_nbytes"] = dice.pick(SMALL_CACHES)
        if mode == "r" and dice.chance(0.05):
            keywords["swmr"] = True
        journals = state.driver.name in ("posix", "mpio", "subfiling")
        state.journal = journals and "journal" not in state.leave_out and dice.chance(0.3)
        if state.journal:
            keywords["journal"] = True
        state.say(f"vfd.h5.File({mode!r}, {brief(keywords)})")
        allowed = refusals.of_file(keywords, state.parallel and mode != "r")
        before = _stored(state) if allowed else None
        state.barrier()

        def opening(keywords=keywords):
            state.file = vfd.h5.File(
                state.path, mode, driver=state.driver, comm=state.comm, **keywords
            )

        if not refusals.refused(opening, allowed):
            state.opened_with = keywords
            return
        state.say("  refused")
        with state.checking():
            assert _stored(state) == before, "a refused open changed the file"
        state.barrier()


def _forget_handles(state):
    state.kept.clear()
    for entry in state.entries.values():
        entry.let_go()


@contextmanager
def _plain_copy(state):
    """The file as an ordinary one, whatever its driver, and for this rank alone."""
    copy = Path(f"{state.path}.copy{state.team.rank}")
    if (stored := _stored(state)) is not None:
        copy.write_bytes(stored)
    yield copy
    copy.unlink()


def close(state):
    """Close the file, and have stock h5py check all of it."""
    state.say("close")
    state.file.close()
    _forget_handles(state)
    if state.team.rank == 0:
        with state.checking(), _plain_copy(state) as copy, h5py.File(copy) as file:
            state.check_everything(file)
    state.barrier()


def flush(state):
    state.say("flush")
    state.file.flush()


def reopen(state):
    close(state)
    if state.dice.chance(0.5):
        open_file(state, "r")
        for _ in range(3):
            read(state)
        if state.own_dice.chance(0.5):
            state.check_everything(state.file)
        state.file.close()
        _forget_handles(state)
    open_file(state, state.dice.pick(["r+", "a"]))


@contextmanager
def serial_visit(state, mode, *, new=False):
    """Within this, the steps are those of a serial program: stock h5py's, or one on `vfd.h5`.

    Every rank makes them on a copy of its own, and so draws the same. Rank 0's copy is put back.
    """
    team, state.stock = state.team, not state.parallel or state.dice.chance(0.7)
    keywords = draw_access(state.dice, state.creation) | (state.creation if new else {})
    if state.stock:  # HDF5's own page buffer can lose a write to a dataset that has no cache.
        keywords.pop("page_buf_size", None)
    state.say(f"alone: {'h5py' if state.stock else 'vfd.h5'}.File({mode!r}, {brief(keywords)})")
    with _plain_copy(state) as copy:
        state.barrier()
        state.team = Alone()
        with (h5py if state.stock else vfd.h5).File(copy, mode, **keywords) as state.file:
            yield
            state.barrier()
        _forget_handles(state)
        with h5py.File(copy) as file:
            for name, entry in state.entries.items():
                entry.sparse |= _partly_allocated(file[name])
        state.team, state.stock = team, False
        if team.rank == 0:
            put(state.path, copy.read_bytes(), state.driver)
    state.barrier()
    open_file(state, "r+")


def _partly_allocated(dataset):
    if not dataset.chunks:
        return False
    grid = (-(-n // chunk) for n, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return 0 < dataset.id.get_num_chunks() < prod(grid)


def disagree(state):
    """After a flush the ranks part ways, amid calls that reuse space. The flush must stand."""
    if not (state.parallel and (victim := state.choose())):
        return
    rank, ranks = state.team.rank, state.team.size
    culprit, size = state.dice.between(0, ranks - 1), max(1, state.model[victim].size)
    state.say(f"flush, del {victim}, an attribute that differs on rank {culprit}, a new dataset")
    state.file.flush()
    _forget_handles(state)
    with pytest.raises(vfd.MismatchError), state.file as file:
        del file[victim]
        file.attrs["rank"] = rank == culprit
        file.create_dataset("reuses", (size,), "i8")[rank::ranks] = -1
    reopen(state)


def roll_back(state):
    """With a journal, an exception undoes all since the last flush, overwritten values too."""
    name = state.choose(lambda entry, model: not entry.definition.external)
    if not (state.journal and name):
        return
    state.say(f"flush, overwrite {name}, shrink or delete it, raise")
    model = state.model[name]
    values = draw_values(state.dice, model.shape, model.dtype)
    state.file.flush()
    with pytest.raises(ZeroDivisionError), state.file as file:
        dataset = state.dataset(name)
        if model.size and not model.dtype.hasobject:
            with dataset.collective:
                dataset[...] = values
        if model.chunks:
            dataset.resize(len(model) // 2, 0)
        else:
            del file[name]
        file["new"] = range(999)
        raise ZeroDivisionError
    reopen(state)
