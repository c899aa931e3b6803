"""Group D: shapes that are not square, odd types and layouts, and emptiness."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vfd

from ._case import case
from ._trial import Trial, noise

_OFFSET = 13  # Aligned to nothing.
_STRUCTURE = np.dtype([("a", ">i2"), ("b", "<f8", (2,)), ("c", "S3")])


def _blocks(whole: vfd.Selection) -> vfd.Selection:
    return whole.hyperslab((1, 2), (3, 2), stride=(4, 5), block=(2, 3))


_POINTS = [(11, 0), (0, 12), (5, 5), (0, 0), (5, 4)]
_IN_BLOCKS = np.ix_([1, 2, 5, 6, 9, 10], [2, 3, 4, 7, 8, 9])
_UNION = np.zeros((12, 13), bool)
_UNION[1:7, 2:9] = _UNION[4::3, ::2] = True

# An extent, what to select of it, and the same for numpy where that differs.
_REGIONS: dict[str, tuple[tuple[int, ...], Callable[[vfd.Selection], vfd.Selection], Any]] = {
    "6x10": ((12, 13), lambda s: s[2:8, 1:11], np.s_[2:8, 1:11]),
    "10x6": ((12, 13), lambda s: s[1:11, 2:8], np.s_[1:11, 2:8]),
    "1x7": ((12, 13), lambda s: s[4:5, 3:10], np.s_[4:5, 3:10]),
    "3x4x5": ((5, 6, 7), lambda s: s[1:4, 2:6, 1:6], np.s_[1:4, 2:6, 1:6]),
    "reversed": ((5, 6, 7), lambda s: s[::-2, 3, 5:0:-1], np.s_[::-2, 3, 5:0:-1]),
    "blocks": ((12, 13), _blocks, _IN_BLOCKS),
    "points": ((12, 13), lambda s: s.points(_POINTS), tuple(np.transpose(_POINTS))),
    "union": ((12, 13), lambda s: s[1:7, 2:9] | s[4::3, ::2], _UNION),
    "0-d": ((), lambda s: s, ...),
}
# An array of a shape and type, laid out in some way.
_LAYOUTS: dict[str, Callable[[tuple[int, ...], Any], NDArray[Any]]] = {
    "C": lambda shape, dtype: np.zeros(shape, dtype),
    "Fortran": lambda shape, dtype: np.zeros(shape, dtype, order="F"),
    "ghost cells": lambda shape, dtype: np.zeros(np.add(shape, 4), dtype)[
        (slice(2, -2),) * len(shape)
    ],
    "backwards": lambda shape, dtype: np.flip(np.zeros(shape, dtype)),
}


def _round_trip(t: Trial, region: str, layout: str, dtype: Any) -> None:
    """Each rank has an array of its own in the file."""
    extent, select, key = _REGIONS[region]
    selection, size = select(vfd.Selection(extent)), prod(extent) * np.dtype(dtype).itemsize
    model = noise(_OFFSET + t.size * size)
    t.seed(model)
    new = noise(t.size * size, 1).view(dtype).reshape(t.size, *extent)
    for rank in range(t.size):
        model[_OFFSET:].view(dtype).reshape(new.shape)[rank, ...][key] = new[rank, ...][key]
    written, read, expected = (_LAYOUTS[layout](selection.shape, dtype) for _ in range(3))
    written[...] = expected[...] = new[t.rank, ...][key]
    with t.open("r+") as file:
        file.write_selection(vfd.Part(_OFFSET + t.rank * size, selection, written), **t.how)
        t.holds(file, model)
        file.read_selection(vfd.Part(_OFFSET + t.rank * size, selection, read), **t.how)
        ours, theirs = (array if array.base is None else array.base for array in (read, expected))
        t.equal(ours, theirs, "the array")
    t.stored(model)


@case("D region", _REGIONS, title="a selection of that shape")
def region(t: Trial, name: str) -> None:
    """Writes that region of a stored array over old bytes, at an odd address, and reads it back."""
    _round_trip(t, name, "C", "i4")


@case("D memory", ["Fortran", "ghost cells", "backwards"], title="an array laid out like that")
def memory(t: Trial, layout: str) -> None:
    """Writes a 3x4x5 region from an array that is not in C order, and reads it into another."""
    _round_trip(t, "3x4x5", layout, "i8")


@case("D type", ["big-endian", "structured"], title="elements of that type")
def element_type(t: Trial, name: str) -> None:
    """Writes a 6x10 region of such elements, and reads it back. No byte may be swapped."""
    _round_trip(t, "6x10", "Fortran", ">u2" if name == "big-endian" else _STRUCTURE)


@case("D a swapped shape, and a region outside", needs="", transfers=False)
def wrong_shapes(t: Trial) -> None:
    """A selection that does not fit its array, or its extent, must raise SelectionError."""
    with t.raises(vfd.SelectionError):
        vfd.Part(0, vfd.Selection((12, 13))[:6, :10], np.zeros((10, 6)))
    with t.raises(vfd.SelectionError):
        vfd.Selection((6, 10)).hyperslab((0, 0), (10, 6))


class _NoEmptyPieces(vfd.WrapperHandle):
    def forward(self, call: vfd.Call) -> Any:
        for pieces in call.request:
            sizes = pieces.sizes if isinstance(pieces, vfd.Vector) else pieces.nbytes
            assert np.all(sizes), f"{call.operation} was handed an empty piece"
        return super().forward(call)


@dataclass(frozen=True)
class _Watched(vfd.Wrapper):
    name = "watched"

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        return _NoEmptyPieces(inner)


@case("D size 0 on", ["all ranks", "all but the last"])
def empty(t: Trial, where: str) -> None:
    """Makes every kind of call with no bytes, or with empty pieces among real ones. Nothing else
    may change, and ranks with nothing to move must still take part.
    """
    real = where != "all ranks" and t.rank == t.size - 1
    model, far = noise(64), 2**62
    t.seed(model)
    no_rows = vfd.Selection((0, 5))
    with t.open("r+", driver=_Watched(t.driver)) as file:

        def vector(buffer: Any) -> vfd.Vector:
            return (
                vfd.Vector([8, far, 32], [8, 0, 8], buffer) if real else vfd.Vector([far], 0, b"")
            )

        def parts(array: NDArray[np.uint8]) -> list[vfd.Part]:
            nothing = vfd.Part(far, no_rows, np.broadcast_to(0, (0, 5)))
            return [nothing, vfd.Part(48, vfd.Selection(8), array)] if real else [nothing]

        new = noise(64, 1)
        file.write(0 if real else far, new[:4] if real else b"", **t.how)
        file.write_vector(vector(np.append(new[8:16], new[32:40])), **t.how)
        file.write_selection(*parts(new[48:56]), **t.how)
        file.write_vector(vfd.Vector.of([]), **t.how)
        file.write_selection(**t.how)
        if where != "all ranks":
            places = np.r_[0:4, 8:16, 32:40, 48:56]
            model[places] = new[places]
        t.holds(file, model)

        got = np.zeros(32, np.uint8)
        got[: 4 * real] = list(file.read(0 if real else -1, 4 * real, **t.how))
        file.read_into(4 if real else far, got[4:8] if real else b"", **t.how)
        file.read_vector(vector(got[8:24]), **t.how)
        file.read_selection(*parts(got[24:]), **t.how)
        file.read_vector(vfd.Vector.of([]), **t.how)
        file.read_selection(**t.how)
        t.equal(got, model[np.r_[0:16, 32:40, 48:56]] * real, "the buffer")
        file.write_same(far, b"")
        t.equal(file.read_same(far, 0), b"", "read_same")
    t.stored(model)
