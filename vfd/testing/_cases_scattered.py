"""Group H: requests large enough, and of enough kinds, to meet each of a driver's methods."""

from collections.abc import Callable

import numpy as np

import vfd
from vfd._request.buffers import Integers

from ._trial import Trial, case, noise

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


@case("H vector", _VECTORS)
def vector(t: Trial, name: str) -> None:
    """The ranks take the pieces in turn, in a shuffled order, over old bytes and past the end."""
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


@case("H selection", ["columns", "column blocks", "a few columns", "rows"])
def selection(t: Trial, name: str) -> None:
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
