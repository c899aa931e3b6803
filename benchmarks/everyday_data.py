"""The sizes and values of the everyday workloads, which HDF5 and ADIOS2 share."""

from functools import cache

import numpy as np
from mpi4py import MPI

COMM = MPI.COMM_WORLD
SHAPE = (3600, 3600)
DATASETS, ROW = 600, 100
SLICES, SLICE = 5000, 8
STEPS, FRAME = 80, (400, 400)


def titled(name):
    return f"{COMM.size} ranks, {name}" if COMM.size > 1 else name


def share(length):
    """This rank's part of an axis."""
    return slice(COMM.rank * length // COMM.size, (COMM.rank + 1) * length // COMM.size)


ROWS, COLUMNS = (share(SHAPE[0]), slice(0, SHAPE[1])), (slice(0, SHAPE[0]), share(SHAPE[1]))


@cache
def weather():
    """About 50 MB of `float32`: a smooth field with noise, which gzip shrinks by about half."""
    y, x = (np.linspace(0, 12, length, dtype="f4") for length in SHAPE)
    noise = np.random.default_rng(0).standard_normal(SHAPE, "f4")
    return 280 + 20 * np.outer(np.sin(y), np.cos(x)) + noise / 50


def frames(steps, shape):
    return np.resize(weather(), (steps, *shape))


def small_arrays(count):
    """For each dataset, a row for each rank."""
    return np.arange(count * COMM.size * ROW, dtype="f4").reshape(count, COMM.size, ROW)


def slice_corners():
    limits = (SHAPE[0], SHAPE[1] - SLICE)
    return np.random.default_rng(COMM.rank).integers(limits, size=(SLICES, 2)).tolist()


def right_slices(found):
    expected = [weather()[row, column : column + SLICE] for row, column in slice_corners()]
    return np.array_equal(np.reshape(found, (-1, SLICE)), expected)
