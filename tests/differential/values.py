"""Types, random values of them, and what it means for two results to be the same."""

import os

import h5py
import numpy as np

NATIVE = [np.dtype(code) for code in ("u1", "i2", "i4", "u8", "f4", "f8")]
NUMBERS = NATIVE + [np.dtype(code) for code in (">i8", ">f4", "f2", "c8", ">c16", "g")]
OTHERS = [
    np.dtype(bool),
    h5py.enum_dtype({"red": 0, "green": 1, "blue": 2}, "i2"),
    np.dtype("S7"),
    np.dtype("V5"),
    np.dtype(("f4", (3,))),
    np.dtype([("a", "i2"), ("b", ">f8")]),
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    np.dtype([("a", "S3"), ("b", "i4", (2,)), ("c", [("x", "?"), ("y", "c8")])], align=True),
]
VARIABLE = [
    h5py.string_dtype(),
    h5py.string_dtype("ascii"),
    h5py.vlen_dtype("i4"),
    np.dtype([("a", "i4"), ("b", h5py.string_dtype())]),
]


def draw_type(dice):
    return dice.pick(dice.pick([NATIVE, NATIVE, NUMBERS, OTHERS, OTHERS, VARIABLE]))


def is_number(dtype):
    return dtype.kind in "iuf" and not dtype.metadata


def draw_values(dice, shape, dtype):
    """An array that is all zeros, compresses well, or hardly does."""
    values = np.empty(shape, dtype)
    if values.size and not dtype.hasobject:  # Padding differs by process, as in real programs.
        values.reshape(-1).view("u1")[:] = os.getpid() % 251
    _fill(dice, values, dice.pick([1, 3, 100, 1 << 30, 1 << 30]))
    return values


def _fill(dice, values, limit):
    dtype = values.dtype
    for name in dtype.names or ():
        _fill(dice, values[name], limit)
    if dtype.names:
        return
    numbers = dice.numpy.integers(0, limit, values.shape)
    if dtype.hasobject:
        for count, (place, number) in enumerate(np.ndenumerate(numbers)):
            values[place] = _variable(int(number), count, dtype)
    elif dtype.kind in "SV":
        values[...] = np.asarray(numbers).astype(f"S{dtype.itemsize}").view(dtype)
    elif h5py.check_enum_dtype(dtype) or dtype.kind == "b":
        values[...] = numbers % 3
    elif dtype.kind in "fc":
        values[...] = numbers % 60_000 / 7 * (1 - 2j if dtype.kind == "c" else 1)
    else:
        values[...] = np.asarray(numbers).astype(dtype)


def _variable(number, count, dtype):
    if text := h5py.check_string_dtype(dtype):
        return ("é" if text.encoding == "utf-8" else "e") * (number % 900) + str(number or "")
    # h5py takes rows of one length for a 2-D array, and a row of one number for that number.
    return np.arange(number % 5 * 2 + count % 2 * 3, dtype="i4") + number


def assert_same(got, expected, defined=None):
    """Equal in class, type, shape and value. `defined` says which elements count, in C order."""
    assert type(got) is type(expected), f"got {type(got)}, not {type(expected)}"
    if not isinstance(expected, np.ndarray | np.generic):
        assert got == expected, f"got {got!r}, not {expected!r}"
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, f"got the shape {got.shape}, not {expected.shape}"
    if defined is not None and expected.size and not defined.all():
        got, expected = (a.reshape(defined.size, -1)[defined.ravel()] for a in (got, expected))
        if not expected.size:
            return
    assert got.dtype == expected.dtype, f"got {got.dtype}, not {expected.dtype}"
    if expected.dtype.names:
        for name in expected.dtype.names:
            assert_same(got[name], expected[name])
    elif expected.dtype.hasobject:
        for one, other in zip(got.flat, expected.flat, strict=True):
            assert_same(one, other)
    elif got.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(got, expected)
