"""The array whose rows the `access` suite reads, and the ways to store it."""

from functools import partial

import h5_contest
import numpy as np
from everyday_data import SHAPE, weather

# 43 MB, which is more than either side's cache holds.
ROWS, WIDTH = 3000, SHAPE[1]
LAYOUTS = {
    "contiguous": {},
    "automatic chunks": {"maxshape": (None, WIDTH)},
    "chunks": {"chunks": (20, WIDTH)},
    "gzip": {"chunks": (20, WIDTH), "compression": 4, "shuffle": True},
}
# The suite has many workloads, so each takes fewer turns.
TURNS = 5
reading = partial(h5_contest.reading, turns=TURNS)
writing = partial(h5_contest.writing, turns=TURNS)


def values(rows=ROWS):
    whole = weather()
    return whole[:rows] if rows <= len(whole) else np.resize(whole, (rows, WIDTH))


def filler(layout, rows=ROWS):
    return lambda file: file.create_dataset("x", data=values(rows), **LAYOUTS[layout])


def some_rows(count):
    """A sorted 4% of that many rows."""
    return np.sort(np.random.default_rng(0).permutation(count)[: count // 25])
