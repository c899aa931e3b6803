"""`make demo`: some ranks `write` a field and a checkpoint, and another number `read` them back."""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from mpi4py import MPI

import vfd

SHAPE = (1500, 2600)
comm = MPI.COMM_WORLD
action, folder = sys.argv[1], Path(sys.argv[2])
subfiling = vfd.get_driver("subfiling", stripe_size="1MiB", subfile_count=3, concentrators=2)


def field(index):
    rows, columns = np.arange(SHAPE[0])[index[0]], np.arange(SHAPE[1])[index[1]]
    return rows[:, None] + columns / 4096


def say(*words):
    if comm.rank == 0:
        print(*words, flush=True)


@contextmanager
def timed(what, name):
    """Afterwards, say how fast the field went and where its bytes are."""
    began = time.perf_counter()
    yield
    speed = 8 * np.prod(SHAPE) / 2**20 / (time.perf_counter() - began)
    with vfd.open(folder / name, comm=comm) as file:
        say(f"  {what:<50} {file.driver.name:<10} {speed:6.0f} MiB/s")
    if action == "write" and comm.rank == 0:
        for path in file.driver.files(file.path):
            say(f"      {os.path.getsize(path):>12,}  {os.path.relpath(path)}")


def write():
    folder.mkdir(parents=True, exist_ok=True)
    mine = np.s_[:, comm.rank :: comm.size]
    values = field(mine)
    say(f"{comm.size} ranks write a {SHAPE[0]} x {SHAPE[1]} field, each every {comm.size}th column")
    for name, driver in ("field.bin", "mpio"), ("striped.bin", subfiling):
        with timed("raw", name), vfd.open(folder / name, "w", driver=driver, comm=comm) as file:
            addr = file.allocate(8 * SHAPE[0] * SHAPE[1])
            part = vfd.Part(addr, vfd.Selection(SHAPE)[mine], values)
            file.write_selection(part, transfer="collective")
    for what, name, driver, layout in (
        ("HDF5", "striped.h5", subfiling, {}),
        ("HDF5 checkpoint, gzip", "checkpoint.h5", "mpio", {"compression": 1, "shuffle": True}),
    ):
        with (
            timed(what, name),
            vfd.h5.File(folder / name, "w", driver=driver, comm=comm, staged=True) as file,
        ):
            file.attrs["ranks"] = comm.size
            dataset = file.create_dataset("field", SHAPE, "f8", **layout)
            with dataset.collective:
                dataset[mine] = values


def read():
    first, stop = (rank * SHAPE[0] // comm.size for rank in (comm.rank, comm.rank + 1))
    mine = np.s_[first:stop, :]
    expected = field(mine)
    say(f"{comm.size} ranks read it back by rows, naming no driver")
    for name in ("field.bin", "striped.bin"):
        values = np.empty_like(expected)
        with timed(name, name), vfd.open(folder / name, comm=comm) as file:
            part = vfd.Part(0, vfd.Selection(SHAPE)[mine], values)
            file.read_selection(part, transfer="collective")
        np.testing.assert_array_equal(values, expected)
    for name in ("striped.h5", "checkpoint.h5"):
        with timed(name, name), vfd.h5.File(folder / name, comm=comm) as file:
            values, writers = file["field"][mine], file.attrs["ranks"]
        np.testing.assert_array_equal(values, expected)
    with h5py.File(folder / "checkpoint.h5") as file:
        np.testing.assert_array_equal(file["field"][mine], expected)
    comm.Barrier()
    say(f"Every value is right: restarted from {writers} ranks on {comm.size}, and in stock h5py.")


{"write": write, "read": read}[action]()
