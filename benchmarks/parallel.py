"""Two ranks create, write and close a raw file, and read it again."""

import time
from functools import partial

import numpy as np
import peers
from harness import FOLDER, contest, report, wanted
from mpi4py import MPI
from shares import SHARES, block_3d, field

import vfd

COMM = MPI.COMM_WORLD
PATH = FOLDER / "parallel.bin"
SUBFILING = vfd.get_driver("subfiling")


def remove():
    if vfd.access(PATH, comm=COMM).exists:
        vfd.delete(PATH, comm=COMM)


def both_ways(name, contenders, mine, stored):
    """A contender takes the way, and moves `mine`. `stored` gives this rank's part of the file."""
    expected = mine.copy()

    def right_on_disk():
        with vfd.open(PATH) as file:
            return np.array_equal(stored(file.read(0, file.eoa)), expected)

    writes = {who: partial(run, "write") for who, run in contenders.items()}
    contest(f"{name}, write", writes, remove, right_on_disk, COMM)
    if not wanted(f"{name}, read"):
        return
    # Each reads a file of its own, since a subfiling set is of no use to the others.
    for who, run in contenders.items():
        run("write", FOLDER / who)
    reads = {who: partial(run, "read", FOLDER / who) for who, run in contenders.items()}
    contest(f"{name}, read", reads, lambda: mine.fill(0), lambda: (mine == expected).all(), COMM)
    for who in contenders:
        vfd.delete(FOLDER / who, comm=COMM)


def through_vfd(driver, size, move, way, path=PATH):
    with vfd.open(path, way[0], driver=driver, comm=COMM) as file:
        file.set_eoa(size)
        move(file, way)


def array(name, shape, key, ghosts=0, *, alone=False):
    if not wanted(f"{name}, read", f"{name}, write"):
        return
    selection = vfd.Selection(shape)[key]
    padded = np.pad(field(shape, key), ghosts)
    mine = padded[tuple(slice(ghosts, ghosts + length) for length in selection.shape)]

    def move(file, way):
        getattr(file, f"{way}_selection")(vfd.Part(0, selection, mine), transfer="collective")

    def raw(way, path=PATH):
        filetype, stride, first = MPI.DOUBLE, 8, 0
        for length, part in zip(shape[::-1], key[::-1], strict=True):
            taken = range(length)[part]
            filetype = filetype.Create_hvector(len(taken), 1, stride * taken.step)
            first, stride = first + stride * taken.start, stride * length
        filetype = filetype.Create_hindexed([1], [first]).Commit()
        inside = MPI.DOUBLE.Create_subarray(padded.shape, mine.shape, [ghosts] * mine.ndim).Commit()
        peers.mpi_io(COMM, path, way, filetype, [padded, 1, inside] if ghosts else padded)

    def limit(way, path=PATH):
        peers.plain(path, way, padded.reshape(-1)[: mine.size], COMM.rank * mine.nbytes)

    size = 8 * int(np.prod(shape))
    contenders = {"vfd": partial(through_vfd, "mpio", size, move)}
    contenders["vfd subfiling"] = partial(through_vfd, SUBFILING, size, move)
    contenders |= {} if alone else {"MPI-IO": raw}
    contenders["pwrite limit"] = limit
    both_ways(name, contenders, mine, lambda data: np.frombuffer(data).reshape(shape)[key])


def vector(name, count, size):
    if not wanted(f"{name}, read", f"{name}, write"):
        return
    addrs = (np.arange(count) * COMM.size + COMM.rank) * size
    mine = np.random.default_rng(COMM.rank).integers(1, 255, (count, size), np.uint8)

    def move(file, way):
        getattr(file, f"{way}_vector")(vfd.Vector(addrs, size, mine))

    drivers = {"vfd": "mpio", "vfd subfiling": SUBFILING}
    total = count * size * COMM.size
    contenders = {who: partial(through_vfd, driver, total, move) for who, driver in drivers.items()}
    both_ways(
        name, contenders, mine, lambda d: np.frombuffer(d, "u1").reshape(-1, size)[addrs // size]
    )


def idle(name):
    if wanted(name):
        with vfd.open(PATH, "w", driver=SUBFILING, comm=COMM):
            time.sleep(0.2)
            began = time.process_time()
            time.sleep(3)
            if COMM.rank == 0:
                report(name, "vfd subfiling", (time.process_time() - began) / 3 * 100)


for title, share in SHARES.items():
    array(f"2 ranks, {title}", (4096, 4096), share(COMM))
array("2 ranks, 3-D blocks with ghost cells", (256, 256, 256), block_3d(COMM), ghosts=2)
TALL = (40960, 4096)
array(
    "2 ranks, every second column, 10 x the rows",
    TALL,
    SHARES["every second column"](COMM),
    alone=True,
)
vector("2 ranks, independent vector 16k x 4 KiB", 1 << 14, 4096)
idle("percent of a core, open and idle")
remove()
