"""What a thread that compresses costs the others, and what saving on one gains."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np
import table
from harness import FOLDER, REPEATS, contest, report, wanted

import vfd

INPUT, OUTPUT = FOLDER / "input.h5", FOLDER / "output.h5"
LIBRARIES = {"vfd": vfd.h5, "h5py": h5py}
GZIP = {"chunks": (300, 360), "compression": 4, "shuffle": True}
# The rows of each step of a simulation.
STEPS = [np.s_[start : start + 300] for start in range(0, table.ROWS, 300)]


def holds(expected):
    with h5py.File(OUTPUT) as file:
        return np.array_equal(file["x"], expected)


def longest_wait(library):
    """The longest time between two calls on another file, and that of the whole write."""

    def save():
        with library.File(OUTPUT, "w") as file:
            file.create_dataset("x", data=values, **GZIP)

    values = table.values()
    OUTPUT.unlink(True)
    with h5py.File(INPUT) as file, ThreadPoolExecutor(1) as pool:
        dataset, ticks = file["x"], [time.perf_counter()]
        saving = pool.submit(save)
        while not saving.done():
            time.sleep(0.001)
            assert dataset[0, 0] == values[0, 0]
            ticks.append(time.perf_counter())
        saving.result()
    assert holds(values)
    return np.diff(ticks).max(), ticks[-1] - ticks[0]


def waits(name):
    turns = {who: [] for who in LIBRARIES}
    for _ in range(min(3, REPEATS)):
        for who, library in LIBRARIES.items():
            turns[who].append(longest_wait(library))
    for who, found in turns.items():
        wait, whole = min(found, key=lambda turn: turn[0] / turn[1])
        report(f"{name}: longest wait in ms", who, wait * 1e3)
        report(f"{name}: longest wait over the write's time", who, wait / whole)


def advance(field):
    """About as much work as it is for one core to compress the field."""
    for _ in range(20):
        field = field + np.sin(field) / 1000
    return field


def simulate(library, *, background):
    with (
        h5py.File(INPUT) as source,
        library.File(OUTPUT, "w") as file,
        ThreadPoolExecutor(1) as pool,
    ):
        dataset, saving = file.create_dataset("x", source["x"].shape, "f4", **GZIP), None
        for rows in STEPS:
            field = advance(source["x"][rows])
            if not background:
                dataset[rows] = field
                continue
            if saving:  # At most one step's output waits.
                saving.result()
            saving = pool.submit(dataset.__setitem__, rows, field)
        if saving:
            saving.result()


def output(name):
    expected = np.concatenate([advance(table.values()[rows]) for rows in STEPS])
    contenders = {
        who + ", background" * background: partial(simulate, library, background=background)
        for who, library in LIBRARIES.items()
        for background in (False, True)
    }
    contest(name, contenders, lambda: OUTPUT.unlink(True), lambda: holds(expected), repeats=3)


for name, measure in (
    ("beside a thread that compresses", waits),
    ("computing and saving, write", output),
):
    if wanted(name):
        with h5py.File(INPUT, "w") as file:
            file["x"] = table.values()
        measure(name)
INPUT.unlink(True)
OUTPUT.unlink(True)
