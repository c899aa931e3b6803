"""Times both sides of each field of `vfd.kit.Tuning`. Run it under `mpiexec -n 2`, or more."""

import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
from h5py import h5s
from mpi4py import MPI

import vfd
from vfd.h5._bridge import callbacks as _callbacks
from vfd.kit import Tuning

COMM = MPI.COMM_WORLD
HUGE, SIZE = 1 << 60, 32 << 20
SIEVE = {"max_gap": HUGE, "max_sieved_piece": HUGE, "min_pieces": 1}
DIRECT = {"min_pieces": HUGE, "max_merged_piece": 0}
SHARED = {"max_local_piece": HUGE}
EXCHANGE = SHARED | {"max_exchanged_piece": HUGE, "min_read_spread": 0, "min_pieces": 1}
MERGE = SHARED | {"max_exchanged_piece": 0, "max_merged_piece": HUGE, "min_pieces_to_merge": 0}
STRIPES = {"pieces_per_stripe": 1}, {"pieces_per_stripe": HUGE}


def best(path, way, size, step, count, tuning, driver, comm):
    """Milliseconds for `count` pieces of `size`, one every `step`, which the ranks take in turn."""
    mine = slice(None) if comm is None else slice(comm.rank, None, comm.size)
    selection = vfd.Selection((count, step))[mine, :size]
    part, times = vfd.Part(0, selection, np.ones(selection.shape, "u1")), []
    driver = replace(vfd.get_driver(driver) if isinstance(driver, str) else driver, tuning=tuning)
    with vfd.open(path, "w", driver=driver, comm=comm) as file:
        file.write_same(file.allocate(count * step), bytes(count * step))
        for _ in range(5):
            began = time.perf_counter()
            getattr(file, f"{way}_selection")(part, transfer="collective")
            times.append(time.perf_counter() - began)
    return min(times) * 1e3


def compare(rule, sides, cases, driver="posix", comm=None, ways=("read", "write")):
    """Each case is (label, size, step, count). Prints the first side's time over the second's."""
    with tempfile.TemporaryDirectory() as folder:
        path = COMM.bcast(f"{folder}/f") if comm else f"{folder}/f"
        for way in ways if comm or COMM.rank == 0 else ():
            found = []
            for label, *shape in cases:
                one, other = (best(path, way, *shape, Tuning(side), driver, comm) for side in sides)
                found.append(f"{label}: {one / other:.2f}")
            if COMM.rank == 0:
                print(f"{rule}, {way}: {', '.join(found)}", flush=True)
        vfd.Team.poll(COMM.Ibarrier().Test)


def by_size(*sizes, gap=1):
    return [(size, size, size * gap, SIZE // (size * gap)) for size in sizes]


def by_count(*counts, size=64, step=128):
    return [(count, size, step, count) for count in counts]


gaps = [(gap, 64, gap, SIZE // gap) for gap in (2048, 4096, 8192, 16384, 32768)]
compare("max_gap: sieve / direct, by gap", (SIEVE, DIRECT), gaps)
sizes = [(size, size, size + 64, SIZE // size) for size in (4096, 16384, 32768, 131072)]
compare("max_sieved_piece: sieve / direct, by size", (SIEVE, DIRECT), sizes)
compare("min_pieces: sieve / direct, by count", (SIEVE, DIRECT), by_count(3, 12, 48))
for window in (1 << 18, 1 << 22):
    compare(
        f"window: {window} / 1 MiB", ({"window": window}, {"window": 1 << 20}), by_size(64, gap=2)
    )
compare(
    "max_exchanged_piece: exchange / MPI-IO, by size",
    (EXCHANGE, MERGE),
    by_size(256, 4096, 16384, 32768, 65536),
    "mpio",
    COMM,
)
compare(
    "max_local_piece: exchange / direct, by size",
    (EXCHANGE, DIRECT),
    by_size(2048, 4096, 8192, 16384, 32768),
    "mpio",
    COMM,
)
alone = {"min_read_spread": HUGE}
compare(
    f"min_read_spread: exchange / own sieve, at {COMM.size}",
    (EXCHANGE, alone),
    by_size(8),
    "mpio",
    COMM,
    ["read"],
)
compare(
    "max_merged_piece: MPI-IO / direct, by size",
    (MERGE, DIRECT),
    by_size(1 << 15, 1 << 17, 1 << 20),
    "mpio",
    COMM,
)
crowds = by_count(16, 64, 256, size=32768, step=32768)
compare("min_pieces_to_merge: MPI-IO / direct, by count", (MERGE, DIRECT), crowds, "mpio", COMM)
striped = vfd.get_driver("subfiling", stripe_size=1 << 16, subfile_count=3)
per_stripe = [
    (count, (1 << 15) // count, (1 << 16) // count, count * 256) for count in (64, 512, 4096)
]
compare("pieces_per_stripe: symbolic / spelled out", STRIPES, per_stripe, striped)


def chunked_read(rows, few_pieces):
    """Seconds for 64 chunks, each of which is `rows` pieces."""
    rule = mock.patch.object(_callbacks, "FEW_PIECES", few_pieces)
    with rule, vfd.h5.File("f", "w", driver="memory") as file:
        dataset = file.create_dataset("d", data=np.ones((rows, 64 * 8)), chunks=(rows, 8))
        # An index would take the chunk engine, which this rule has no part in.
        read = partial(dataset.id.read, h5s.ALL, h5s.ALL, np.empty(dataset.shape))
        return min(timeit.repeat(read, number=1, repeat=5))


if COMM.rank == 0:
    ratios = {n: chunked_read(n, HUGE) / chunked_read(n, 0) for n in (64, 256, 1024, 4096)}
    found = [f"{rows}: {ratio:.2f}" for rows, ratio in ratios.items()]
    print(f"FEW_PIECES: HDF5's vectors / symbolic, read: {', '.join(found)}")
