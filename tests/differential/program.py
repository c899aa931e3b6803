"""Draws a program's steps and runs them. A failure lists the seed and the steps so far."""

import os
import time
from contextlib import suppress

import vfd

from . import (
    steps_blocks,
    steps_data,
    steps_file,
    steps_handles,
    steps_loops,
    steps_second,
    steps_share,
    steps_structure,
)
from .invariants import assert_invariants
from .state import State

# Steps and features to do without, for narrowing a failure down: names with commas between.
# The features are `journal` and `strings_by_rank`.
LEAVE_OUT = os.environ.get("VFD_LEAVE_OUT", "").split(",")


def visit(state):
    steps_file.close(state)
    _visit(state, "r+")


def _visit(state, mode, *, new=False):
    with steps_file.serial_visit(state, mode, new=new):
        steps_structure.create(state)
        for _ in range(state.dice.between(0, 6)):
            _step(state, STOCK_STEPS)


# With their weights. Stock h5py can make the first kind too.
STOCK_STEPS = {
    steps_structure.create: 12,
    steps_structure.resize: 7,
    steps_structure.delete: 3,
    steps_structure.rename: 1,
    steps_structure.copy: 2,
    steps_structure.attributes: 5,
    steps_data.write: 22,
    steps_data.read: 6,
    steps_data.raw_chunks: 2,
    steps_data.region: 1,
    steps_file.flush: 3,
}
# Where two features meet. Each has programs of its own too.
MEETINGS = {
    steps_blocks.nested_blocks: 1,
    steps_blocks.unfinished_block: 1,
    steps_second.copy_across: 1,
    steps_second.lead_across: 1,
    steps_handles.handles: 2,
    steps_handles.stored_chunks: 1,
    steps_share.share: 2,
    steps_loops.row_loops: 2,
    steps_loops.threads: 1,
    steps_loops.tiny_datasets: 1,
}
STEPS = (
    STOCK_STEPS
    | MEETINGS
    | {
        steps_structure.resize_in_block: 1,
        steps_data.append: 4,
        steps_data.file_block: 3,
        steps_data.lone_write: 1,
        steps_file.reopen: 2,
        steps_file.disagree: 1,
        steps_file.roll_back: 2,
        visit: 2,
    }
)


def _step(state, steps):
    step = state.dice.weighted(steps) if state.entries else steps_structure.create
    if step.__name__ not in state.leave_out:
        step(state)
        assert_invariants()


class Program:
    """One program, on all ranks of `comm`, or in one process if that is None.

    A large dataset has up to `large` bytes. With `echo`, steps are printed as they begin, which
    shows them after a crash or a hang too. `favour` names a step that is then about every third,
    and `tiny_datasets` then makes dozens each time, in place of a few.
    """

    def __init__(self, comm, path, driver, seed, *, large=1 << 20, echo=False, favour=None):
        driver = vfd.get_driver(driver) if isinstance(driver, str) else driver
        self.state = State(
            comm,
            path,
            driver,
            seed,
            large,
            40 if favour == "tiny_datasets" else 4,
            LEAVE_OUT,
            echo,
        )
        self.steps = STEPS
        if favour:
            (step,) = (step for step in STEPS if step.__name__ == favour)
            self.steps = STEPS | {step: sum(STEPS.values()) // 2}
            self.state.uses_ids |= step is steps_handles.stored_chunks
        self.state.say(f"seed {seed}, {comm.size if comm else 'no'} ranks, {driver!r}")

    def run(self, steps, seconds=float("inf")):
        """Make that many steps, or fewer if they take longer than `seconds`."""
        state = self.state
        failures = state.comm and state.comm.Dup()
        try:
            self._run(steps, time.monotonic() + seconds)
        except BaseException as error:
            if state.team.rank == 0 or not isinstance(error, AssertionError):
                error.add_note("\n".join(["The program so far:", *state.log]))
            if not failures or _all_arrive(failures):
                with suppress(Exception):
                    state.file.__exit__(type(error), error, None)
            raise
        finally:
            if state.model:
                state.model.close()
        if failures:
            failures.Free()

    def _run(self, steps, deadline):
        state = self.state
        mode = steps_file.start(state)
        if state.dice.chance(0.25):
            _visit(state, mode, new=True)
        else:
            steps_file.open_file(state, mode, new=True)
        for number in range(1, steps + 1):
            if state.parallel and state.own_dice.chance(0.1):
                time.sleep(0.005)  # The others run ahead, unless a call holds them.
            _step(state, self.steps)
            if number % 10 == 0 and any(state.team.allgather(time.monotonic() > deadline)):
                break
        steps_file.close(state)


def _all_arrive(comm):
    """Closing is collective, so a rank that fails alone must not try it."""
    request, deadline = comm.Ibarrier(), time.monotonic() + 2
    while not (arrived := request.Test()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return arrived
