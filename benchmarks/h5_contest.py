"""Runs one h5py program with each library that this process has.

In one process those are `vfd.h5` and stock h5py. On several ranks it is `vfd.h5` or parallel h5py,
which cannot share a process, so the runner starts the script for each.
"""

from contextlib import nullcontext
from functools import partial

import h5py
from everyday_data import COMM, titled
from harness import FOLDER, contest

PATH = FOLDER / "everyday.h5"
PEER = h5py.get_config().mpi

if PEER:
    OPENERS = {"parallel h5py": partial(h5py.File, PATH, driver="mpio", comm=COMM)}
else:
    import vfd

    OPENERS = {"vfd": partial(vfd.h5.File, PATH, comm=COMM if COMM.size > 1 else None)}
    if COMM.size == 1:
        OPENERS["h5py"] = partial(h5py.File, PATH)


def block(dataset):
    return dataset.collective if COMM.size > 1 else nullcontext()


def remove():
    if COMM.rank == 0:
        PATH.unlink(True)


def prepare(fill):
    """Have stock h5py write the file, so that all contenders start from the same one."""
    COMM.Barrier()
    if COMM.rank == 0:
        with h5py.File(PATH, "w") as file:
            fill(file)
    COMM.Barrier()


def _contest(name, run, reset, check, stored=None, *, turns=15, only=None):
    contenders = {
        who: partial(run, opener) for who, opener in OPENERS.items() if only in (None, who)
    }
    # On several ranks there are several launches, so each takes fewer turns.
    contest(titled(name), contenders, reset, check, COMM, turns if COMM.size == 1 else 5, stored)
    remove()


def writing(name, write, right, *, mode="w", reset=remove, **how):
    """`write(file)` is timed with opening and closing. `right(file)` gets a stock h5py file."""

    def run(opener):
        with opener(mode) as file:
            write(file)

    def check():
        with h5py.File(PATH, locking=False) as file:
            return COMM.rank > 0 or right(file)

    _contest(f"{name}, write", run, reset, check, lambda: PATH.stat().st_size, **how)


def reading(name, fill, read, right, *, mode="r", spoil=lambda: None, **how):
    """`read(file)` is timed with opening and closing. `right` gets what it returns.

    If `read` fills an array that exists, `spoil` must wipe that.
    """
    found = []

    def reset():
        found.clear()
        spoil()

    def run(opener):
        with opener(mode) as file:
            found.append(read(file))

    prepare(fill)
    _contest(f"{name}, read", run, reset, lambda: right(found[0]), **how)
