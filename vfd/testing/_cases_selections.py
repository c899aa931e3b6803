"""Group C: selections of two int32 arrays, each rank taking its share, for every memory type."""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import vfd

from ._case import case
from ._trial import Trial


class View(NamedTuple):
    """An array's shape, and an index into it."""

    shape: tuple[int, ...]
    key: tuple[slice, ...]

    @property
    def selection(self) -> vfd.Selection:
        return vfd.Selection(self.shape)[self.key]


def _share(t: Trial, style: str, rank: int) -> View:
    """A rank's elements in the file. The shares of all styles are equally large."""
    ranks = t.size
    rows, columns = (4, 8) if ranks < 3 else (2 * ranks, 4 * ranks)
    count, height = rows * columns // ranks, rows // ranks
    every, across = slice(rank, None, ranks), 2 - ranks % 2
    down = slice(rank // across, None, ranks // across)
    key = {
        "1-D contiguous": (slice(rank * count, (rank + 1) * count),),
        "1-D strided": (every,),
        "2-D contiguous": (slice(rank * height, (rank + 1) * height), slice(None)),
        "2-D by row": (every, slice(None)),
        "2-D by column": (slice(None), every),
        "2-D by both": (down, slice(rank % across, None, across)),
    }[style]
    return View((rows, columns) if len(key) == 2 else (rows * columns,), key)


def _memory(t: Trial, style: str, phase: int = 1) -> View:
    """Like a share, but twice as wide where it is strided, so that it has gaps on one rank too."""
    shape, key = _share(t, style, t.rank)
    return View(
        tuple(2 * length if s.step else length for length, s in zip(shape, key, strict=True)),
        tuple(slice(2 * s.start + phase, None, 2 * s.step) if s.step else s for s in key),
    )


def _round_trip(
    t: Trial, memory: list[View], styles: list[str], *, one_array: bool = False
) -> None:
    """One call, with a part for each memory view and file style, each at an address of its own."""
    model = np.zeros((2, prod(_share(t, styles[0], 0).shape)), np.int32)

    def arrays(first: int, step: int) -> list[NDArray[np.int32]]:
        made = [
            first + step * np.arange(prod(v.shape), dtype="i4").reshape(v.shape) for v in memory
        ]
        return made[:1] * 2 if one_array else made

    def parts(values: list[NDArray[np.int32]]) -> list[vfd.Part]:
        return [
            vfd.Part(addr, _share(t, style, t.rank).selection, array, mem=view.selection)
            for addr, style, array, view in zip(addrs, styles, values, memory, strict=False)
        ]

    with t.open("w") as file:
        addrs = [file.allocate(row.nbytes, mem_type=vfd.MemType.DRAW) for row in model]
        for mem_type in vfd.MemType:
            written = arrays(1_000_000 * mem_type + 10_000 * t.rank + 1, 1)
            file.write_selection(*parts(written), mem_type=mem_type, **t.how)
            read, expected = arrays(-1, 0), arrays(-1, 0)
            for number, (view, style) in enumerate(zip(memory, styles, strict=True)):
                mine = expected[number][view.key] = written[number][view.key]
                for rank, values in enumerate(t.gather(mine)):
                    share = _share(t, style, rank)
                    target = model[number].reshape(share.shape)[share.key]
                    target[...] = values.reshape(target.shape)
            t.holds(file, model)
            file.read_selection(*parts(read), mem_type=mem_type, **t.how)
            t.equal(np.concatenate(read, None), np.concatenate(expected, None), "the arrays")
    t.stored(model)


_TITLE = "the layouts in memory and in the file"
_LINES = ["1-D contiguous", "1-D strided"]
_PLANES = ["2-D contiguous", "2-D by row", "2-D by column", "2-D by both"]


@case("C9", ["1-D strided"], ["2-D by both"], title=_TITLE)
@case("C10", ["2-D by both"], ["1-D strided"], title=_TITLE)
@case("C5-8", ["2-D contiguous", "2-D by both"], _PLANES, title=_TITLE)
@case("C1-4", _LINES, _LINES, title=_TITLE)
def one_part(t: Trial, in_memory: str, in_file: str) -> None:
    """Each rank writes its share of an array as a selection, and reads it back, once with each
    memory type. Cells that are not selected must stay as they were.
    """
    _round_trip(t, [_memory(t, in_memory)], [in_file])


@case("C11 two parts from two arrays")
def two_arrays(t: Trial) -> None:
    """One call writes selections of two arrays at two addresses, and one call reads them back."""
    styles = ["1-D strided", "2-D by column"]
    _round_trip(t, [_memory(t, style) for style in styles], styles)


@case("C12 two parts from one array")
def one_array(t: Trial) -> None:
    """One call writes two interleaved selections of one array, and one call reads them back."""
    memory = [_memory(t, "2-D by column", phase) for phase in (0, 1)]
    _round_trip(t, memory, ["2-D by row", "2-D by column"], one_array=True)
