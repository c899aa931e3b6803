"""What independent writers store. Their worker processes import this, and so it starts nothing."""

from functools import cache

import h5py
import numpy as np

SIDE, CHUNKS, BAND = 3600, (360, 360), 720


def fill(group, number, count=5):
    for index in range(count):
        group[f"d{index}"] = np.full(100, number + index, "f8")
    group.attrs["label"] = f"sample {number}"


def is_filled(group, number, count=5):
    values = [group[f"d{index}"][-1] - index for index in range(count)]
    return values == [number] * len(group) and group.attrs["label"] == f"sample {number}"


def into_a_share(shared, number):
    with shared.create_group(f"samples/{number}") as group:
        fill(group, number)


def into_a_file(folder, number):
    with h5py.File(folder / f"{number}.h5", "w") as file:
        fill(file, number)


def an_empty_group(shared, number):
    with shared.create_group(f"samples/{number}") as group:
        group.attrs["number"] = number


def hundred_chunks(shared, number):
    shared["x"][100 * number : 100 * (number + 1)] = number


@cache
def _first_band():
    x, y = np.ogrid[: 1 : BAND * 1j, : 6 : SIDE * 1j]
    noise = np.random.default_rng(0).normal(0, 0.01, (BAND, SIDE))
    return (np.sin(x + y) + noise).astype("f4")


def band(block_id):
    """Rows of a smooth field with noise. Making them takes next to no time."""
    return _first_band() + np.float32(block_id[0])


def warm_up(_):
    import vfd.h5  # noqa: F401  (Parallel h5py's environment has none.)

    band((0,))
