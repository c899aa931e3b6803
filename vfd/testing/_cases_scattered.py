"""Group H: requests large enough, and of enough kinds, to meet each of a driver's methods."""

from collections.abc import Callable

import numpy as np

import vfd
from vfd._request.buffers import Integers

from ._case import alone, case
from ._sparse import FORMS, reach, read_as
from ._trial import Trial, noise

_SIZE = 5 << 19
Draw = Callable[[np.random.Generator, int], Integers]


def _each(size: int) -> Draw:
    return lambda random, count: np.full(count, size)


def _between(least: int, most: int) -> Draw:
    return lambda random, count: random.integers(least, most, count)


def _mostly(usual: int, rare: int) -> Draw:
    return lambda random, count: np.where(random.random(count) < 0.02, rare, usual)


# The most pieces, their sizes, and the gaps between them.
_VECTORS: dict[str, tuple[int, Draw, Draw]] = {
    "fine": (2000, _each(64), _each(640)),
    "ragged": (2000, _between(1, 120), _between(0, 1200)),
    "adjacent": (2000, _between(1, 900), _each(0)),
    "clustered": (600, _each(24), _mostly(40, 600_000)),
    "far apart": (200, _each(8), _between(9000, 20_000)),
    "coarse": (200, _between(5000, 20_000), _between(0, 9000)),
    "large": (200, _between(40_000, 200_000), _between(0, 2)),
    "whole": (4, _each(1 << 20), _each(1)),
    "mixed": (2000, _mostly(10, 70_000), _each(3)),
}


@case("H vector", _VECTORS, title="pieces of that kind")
def vector(t: Trial, name: str) -> None:
    """Writes up to 2000 such pieces with one shuffled vector, over old bytes and past the end, and
    reads them back. The ranks take the pieces in turn.
    """
    (count, draw_sizes, draw_gaps), random = _VECTORS[name], np.random.default_rng(1)
    sizes = draw_sizes(random, count)
    ends = np.cumsum(sizes + draw_gaps(random, count))
    addrs, sizes = (ends - sizes)[ends <= _SIZE], sizes[ends <= _SIZE]
    model, new = noise(_SIZE), noise(_SIZE, 1)
    stored = int(addrs[-1]) * 2 // 3
    t.seed(model[:stored])
    model[stored:] = 0
    expected, got = np.full(_SIZE, 0xFF, np.uint8), np.full(_SIZE, 0xFF, np.uint8)
    for number, (addr, size) in enumerate(zip(addrs, sizes, strict=True)):
        model[addr : addr + size] = new[addr : addr + size]
        if number % t.size == t.rank:
            expected[addr : addr + size] = new[addr : addr + size]
    mine = random.permutation(np.arange(t.rank, len(addrs), t.size))
    addrs, sizes = addrs[mine], sizes[mine]
    with t.open("r+") as file:
        file.set_eoa(_SIZE)
        file.write_vector(vfd.Vector(addrs, sizes, new, offsets=addrs), **t.how)
        t.holds(file, model)
        file.read_vector(vfd.Vector(addrs, sizes, got, offsets=addrs), **t.how)
        t.equal(got, expected, "the buffer")


@case(
    "H selection",
    ["columns", "column blocks", "a few columns", "rows"],
    title="each rank's share of a table",
)
def selection(t: Trial, name: str) -> None:
    """Each rank writes its share of a table of 6000 columns over old bytes, and reads it back."""
    shape = (4, 6000) if name == "columns" else (40, 6000)
    width = shape[1] // t.size

    def share(rank: int) -> tuple[slice, slice]:
        return {
            "columns": np.s_[:, rank :: t.size + 1],
            "column blocks": np.s_[:, rank * width : (rank + 1) * width - 1],
            "a few columns": np.s_[:, 3 * rank : 3 * rank + 2],
            "rows": np.s_[rank :: t.size, :],
        }[name]

    model, new = (noise(8 * shape[0] * shape[1], s).view("u8").reshape(shape) for s in (0, 1))
    t.seed(model)
    for rank in range(t.size):
        model[share(rank)] = new[share(rank)]
    mine = vfd.Selection(shape)[share(t.rank)]
    with t.open("r+") as file:
        file.write_selection(vfd.Part(0, mine, new, mem=mine), **t.how)
        t.holds(file, model)
        got = np.zeros(mine.shape, "u8")
        file.read_selection(vfd.Part(0, mine, got), **t.how)
        t.equal(got, new[share(t.rank)], "the array")


@alone("H one transfer of 33 MiB")
def one_large_transfer(t: Trial) -> None:
    """Writes that much in one call, or what the driver can afford, and reads it in one call."""
    size = min((33 << 20) + 5, reach(t).size)
    model = np.resize(noise(1_000_003), size)
    with t.create(size) as file:
        file.write(0, model[:3])
        file.write(3, model[3:])
    t.reopens_as(model)


@alone("H reads of many sizes, in no order", needs="")
def scattered_reads(t: Trial) -> None:
    """Reads a file of 2.5 MiB at round addresses and at random ones, and across its end."""
    model, random = (
        np.append(noise(_SIZE - 3), np.zeros(1 << 20, np.uint8)),
        np.random.default_rng(0),
    )
    t.seed(model[: _SIZE - 3])
    addrs = [2**power + step for power in range(9, 22) for step in (-1, 0)]
    addrs += [_SIZE - 4, _SIZE - 3, _SIZE, *random.integers(_SIZE, size=20)]
    with t.open("r") as file:
        t.equal(file.eof, _SIZE - 3, "the stored size")
        file.set_eoa(len(model))
        for turn, addr in enumerate(random.permutation(addrs).tolist()):
            got = np.full(random.choice([1, 2, 100, 4096, 70_000]), 0xFF, np.uint8)
            read_as(FORMS[turn % 3], file, addr, got)
            t.equal(got, model[addr : addr + len(got)], "the file", addr)
