"""Groups A and B: vectors. Rank r owns block r of N int32."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import vfd

from ._case import case
from ._trial import Trial

N = 1024

# (first element, count) within a rank's block.
Pieces = list[tuple[int, int]]

_QUARTERS = [(i * N // 4, N // 4) for i in range(4)]
_UNEVEN: list[Pieces] = [
    [(N // 2, N // 4), (N // 4, N // 8), (N // 16, N // 16)],
    [(1, N // 2 - 2), (N // 2 + 1, N // 2 - 2)],
    [(N // 2, 1)],
    [],
]
# For each rank, the pieces of one call after another.
_PATTERNS: dict[str, Callable[[int], list[Pieces]]] = {
    "whole": lambda rank: [[(0, N)]],
    "even then odd": lambda rank: [[(0, N)], []][:: -1 if rank % 2 else 1],
    "odd then even": lambda rank: [[], [(0, N)]][:: -1 if rank % 2 else 1],
    "quarters": lambda rank: [_QUARTERS],
    "uneven": lambda rank: [_UNEVEN[rank % 4]],
    "every 16th": lambda rank: [[(i, 1) for i in range(0, N, 16)]],
    "eighths": lambda rank: [[(i, N // 16) for i in range(0, N, N // 8)]],
}


def _vector(rank: int, pieces: Pieces, arrays: list[NDArray[np.int32]], form: str) -> vfd.Vector:
    addrs = [4 * (rank * N + first) for first, _ in pieces]
    if form == "short list":
        return vfd.Vector.from_hdf5(addrs, [4, 0], arrays, [vfd.MemType.DRAW, -1])
    if form == "one size":
        return vfd.Vector(addrs, 4, arrays[0].base)
    return vfd.Vector.of(zip(addrs, arrays, strict=True))


def _arrays(pieces: Pieces, form: str, backwards: bool) -> list[NDArray[np.int32]]:
    if form == "one size":
        whole = np.full(len(pieces), -1, np.int32)
        return [whole[i : i + 1] for i in range(len(pieces))]
    order = -1 if backwards else 1
    # Each has a guard element on either side, to show stray bytes.
    return [np.full(count + 2, -1, np.int32)[1:-1] for _, count in pieces[::order]][::order]


def _read(t: Trial, pattern: str, form: str = "buffers", backwards: bool = False) -> None:
    """Each rank reads pieces of its own 4096 bytes with one vector. The buffers must hold those
    pieces, and the memory on either side of each must be untouched.
    """
    model = np.arange(t.size * N, dtype=np.int32) * 65537
    t.seed(model)
    with t.open("r") as file:
        for pieces in _PATTERNS[pattern](t.rank):
            arrays = _arrays(pieces, form, backwards)
            file.read_vector(_vector(t.rank, pieces, arrays, form), **t.how)
            got, expected = list[int](), list[int]()
            for (first, count), array in zip(pieces, arrays, strict=True):
                values = model[t.rank * N + first :][:count].tolist()
                got += np.asarray(array if form == "one size" else array.base).tolist()
                expected += values if form == "one size" else [-1, *values, -1]
            t.equal(np.array(got, "i4"), np.array(expected, "i4"), "the buffers, back to back")


def _write(t: Trial, pattern: str, form: str = "buffers", backwards: bool = False) -> None:
    """Each rank writes pieces of its own 4096 bytes with one vector, over zeros. Every rank then
    reads the whole file, before and after closing it.
    """
    model = np.zeros(t.size * N, np.int32)
    with t.create(model.nbytes) as file:
        file.write(0, model if t.rank == 0 else b"")
        for turn, pieces in enumerate(_PATTERNS[pattern](t.rank)):
            for rank in range(t.size):
                for first, count in _PATTERNS[pattern](rank)[turn]:
                    place = np.arange(count) + rank * N + first
                    model[place] = (place + 1) * 65537 + turn
            arrays = _arrays(pieces, form, backwards)
            for (first, count), array in zip(pieces, arrays, strict=True):
                array[:] = model[t.rank * N + first :][:count]
            t.barrier()
            file.write_vector(_vector(t.rank, pieces, arrays, form), **t.how)
            t.holds(file, model)
    t.stored(model)


def read_backwards_on_odd_ranks(t: Trial) -> None:
    """Each rank reads the quarters of its own 4096 bytes into four buffers, with one vector."""
    _read(t, "quarters", backwards=t.rank % 2 == 1)


case("A1", ["whole"], title="read a block as one piece", needs="")(_read)
case("A2", ["even then odd"], title="some ranks read, and some have no pieces", needs="")(_read)
case("A3 quarters", title="read into four buffers", needs="")(read_backwards_on_odd_ranks)
case("A4", ["uneven"], title="read pieces that are out of order", needs="")(_read)
case("A5", ["every 16th"], ["one size", "short list"], title="read tiny pieces", needs="")(_read)
case("B1", ["whole"], title="write a block as one piece")(_write)
case("B2", ["odd then even"], title="some ranks write, and some have no pieces")(_write)
case("B3", ["quarters"], title="write from four buffers")(_write)


@case("B4 quarters backwards", title="write from buffers in falling order")
def write_backwards(t: Trial) -> None:
    """Each rank writes the quarters of its own 4096 bytes from buffers in falling order."""
    _write(t, "quarters", backwards=True)


case("B5", ["uneven"], title="write pieces that are out of order")(_write)
case("B6", ["every 16th"], ["one size", "short list"], title="write tiny pieces")(_write)
case("B7", ["eighths"], title="write eight pieces with gaps")(_write)
