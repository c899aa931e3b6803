"""Each of two ranks has groups of its own. With parallel h5py, both must create them all."""

import time

import h5py
import numpy as np
import samples
from harness import FOLDER, contest, report, wanted
from mpi4py import MPI

is_theirs = h5py.get_config().mpi
if not is_theirs:
    import vfd

COMM, PATH, GROUPS = MPI.COMM_WORLD, FOLDER / "groups.h5", 400
MINE = range(COMM.rank, GROUPS, COMM.size)


def theirs():
    with h5py.File(PATH, "w", driver="mpio", comm=COMM) as file:
        for number in range(GROUPS):
            group = file.create_group(f"samples/{number}")
            group.attrs["label"] = f"sample {number}"
            for index in range(5):
                dataset = group.create_dataset(f"d{index}", (100,), "f8")
                if number in MINE:
                    dataset[...] = np.full(100, number + index, "f8")


def ours(count=5):
    """Returns how long the share's end and closing took."""
    with vfd.h5.File(PATH, "w", comm=COMM) as file, file.share() as shared:
        for number in MINE:
            with shared.create_group(f"samples/{number}") as group:
                samples.fill(group, number, count)
        COMM.Barrier()
        began = time.perf_counter()
    return time.perf_counter() - began


def is_right(count=5):
    with h5py.File(PATH, locking=False) as file:
        return all(samples.is_filled(file[f"samples/{n}"], n, count) for n in MINE[::9])


def remove():
    if COMM.rank == 0:
        PATH.unlink(True)


contenders = {"parallel h5py": theirs} if is_theirs else {"vfd": ours}
contest(f"2 ranks, {GROUPS} groups, write", contenders, remove, is_right, COMM, repeats=4)
for count in (5, 500) if wanted("a share's end") and not is_theirs else ():
    best = min(ours(count if COMM.rank else 5) for _ in range(2))
    assert is_right(count if COMM.rank else 5)
    if COMM.rank == 0:
        report(f"2 ranks, rank 0's ms at a share's end, {count} in each group", "vfd", best * 1e3)
COMM.Barrier()
remove()
