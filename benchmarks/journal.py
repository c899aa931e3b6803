"""What a journal costs: the same job with `journal=True` and without, in turns.

    python benchmarks/journal.py [FOLDER] [--only REGEX] [--turns N] [--driver NAME]
    mpiexec -n 2 python benchmarks/journal.py --parallel

Every run's result is read back and checked. Times are medians, from opening to closing.
"""

import argparse
import ctypes
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import vfd
import vfd.h5

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", nargs="?")
parser.add_argument("--only", default="")
parser.add_argument("--turns", type=int, default=7)
parser.add_argument("--driver")
parser.add_argument("--parallel", action="store_true")
given = parser.parse_args()

comm = vfd.load_mpi().COMM_WORLD if given.parallel else None
RANK, RANKS = (comm.rank, comm.size) if comm else (0, 1)
MOST_EXTRA_MIB = 64
ROW = 1 << 20  # Of 8-byte numbers, for each rank.
ROWS = 16 // RANKS
values = np.random.default_rng(0).random(ROW)


class Raw:
    """Rows of `width` numbers for each rank. Row i holds `values` + i, or - i once overwritten."""

    def __init__(self, path, mode, width, **how):
        self.file, self.width = vfd.open(path, mode, comm=comm, driver=given.driver, **how), width

    def append(self, row):
        self.file.write(self.file.allocate(RANKS * row.nbytes) + RANK * row.nbytes, row)

    def overwrite(self, number, row, step):
        part = vfd.Part(0, self._whole()[number, RANK, ::step], row[::step])
        self.file.write_selection(part)

    def flush(self, sync):
        self.file.flush(sync=sync)

    def row(self, number):
        row = np.empty(self.width)
        self.file.read_selection(vfd.Part(0, self._whole()[number, RANK], row))
        return row

    def _whole(self):
        return vfd.Selection((self.file.eoa // (8 * RANKS * self.width), RANKS, self.width))


class Hdf5:
    def __init__(self, path, mode, width, **how):
        self.file = vfd.h5.File(path, mode, comm=comm, driver=given.driver, **how)
        if mode == "x":
            shape = RANKS, width
            chunks = max(1, 8192 // width), 1, min(width, 1 << 17)
            self.file.create_dataset("d", (0, *shape), "f8", maxshape=(None, *shape), chunks=chunks)
        self.dataset = self.file["d"]

    def append(self, row):
        self.dataset.resize(len(self.dataset) + 1, axis=0)
        self.dataset[-1, RANK] = row

    def overwrite(self, number, row, step):
        self.dataset[number, RANK, ::step] = row[::step]

    def flush(self, sync):
        self.file.flush(sync=sync)

    def row(self, number):
        return self.dataset[number, RANK]


def appending(width, count, sync=False):
    def work(store):
        for _ in range(count):
            store.append(values[:width])
            store.flush(sync)

    return width, 0, work, lambda store: (store.row(count - 1) == values[:width]).all()


def overwriting(step):
    new, expected = -values, values.copy()
    expected[::step] *= -1

    def work(store):
        for number in range(ROWS):
            store.overwrite(number, new, step)

    return ROW, ROWS, work, lambda store: (store.row(ROWS - 1) == expected).all()


# The job, and how many times as long it may take with a journal.
JOBS = {
    "large appends": (appending(ROW, 2 * ROWS), 1.1),
    "small appends": (appending(128, 1000), 1.5),
    "small appends, synced": (appending(128, 100, sync=True), 1.5),
    "overwriting": (overwriting(1), 3),
    "overwriting every other": (overwriting(2), 3),
}


def kibibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def largest(value):
    return max(comm.allgather(value)) if comm else value


def measure(kind, job, path, journal):
    """Returns the seconds, and the MiB by which the memory rose."""
    width, rows, work, is_right = job
    store = kind(path, "x", width)
    for _ in range(rows):
        store.append(values)
    store.file.close()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, began = largest(0) or kibibytes("VmRSS"), time.perf_counter()
    store = kind(path, "r+", width, **({"journal": True} if journal else {}))
    work(store)
    store.file.close()
    result = largest(time.perf_counter() - began), largest(kibibytes("VmHWM") - before) / 1024
    store = kind(path, "r", width)
    assert is_right(store)
    store.file.close()
    vfd.delete(path, comm=comm)
    return result


def main(folder):
    say = print if RANK == 0 else lambda text: None
    say(f"{'job':32}{'plain':>10}{'journal':>10}{'ratio':>7}{'bound':>7}{'more memory':>13}")
    for label, kind in ("HDF5", Hdf5), ("raw", Raw):
        for name, (job, bound) in JOBS.items():
            if not re.search(given.only, name := f"{label}, {name}"):
                continue
            turns = [
                [measure(kind, job, Path(folder, "f"), journal) for journal in (False, True)]
                for _ in range(given.turns + 1)
            ][1:]
            plain, journalled = (statistics.median(turn[i][0] for turn in turns) for i in (0, 1))
            extra = max(turn[1][1] - turn[0][1] for turn in turns)
            met = journalled <= bound * plain and extra <= MOST_EXTRA_MIB
            say(
                f"{name:32}{1e3 * plain:7.1f} ms{1e3 * journalled:7.1f} ms{journalled / plain:7.2f}"
                f"{bound:7}{extra:9.1f} MiB{'' if met else '  missed'}"
            )


with tempfile.TemporaryDirectory(dir=given.folder) as mine:
    main(comm.bcast(mine) if comm else mine)
    largest(0)
