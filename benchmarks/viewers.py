"""Readers that keep coming back: a data loader's opens, and a viewer's polls."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import table
from h5_contest import OPENERS, prepare, remove
from harness import FOLDER, REPEATS, contest, report, wanted

import vfd

COUNT = 200


def loader(name):
    def load(opener):
        for item in items:
            with opener("r") as file:
                found.append(file["x"][item])

    items, found = np.random.default_rng(0).integers(table.ROWS, size=COUNT).tolist(), []
    prepare(table.filler("contiguous"))
    contenders = {who: partial(load, opener) for who, opener in OPENERS.items()}
    expected = table.values()[items]
    contest(
        name, contenders, found.clear, lambda: np.array_equal(found, expected), None, table.TURNS
    )
    remove()


def journal_poll(file):
    def poll():
        file.refresh()
        return file["x"][-1]

    return poll


def swmr_poll(file):
    def poll():
        dataset.refresh()
        return dataset[-1]

    dataset = file["x"]
    return poll


@contextmanager
def watching(how):
    """Yields a function that has the writer flush one more row, and times the poll for it."""

    def next_poll():
        print(file=writer.stdin, flush=True)
        number = int(writer.stdout.readline())
        began = time.perf_counter()
        row = poll()
        seconds = time.perf_counter() - began
        assert row.size and (row == number).all(), f"a poll by {how} missed row {number}"
        return seconds

    path = FOLDER / f"{how}.h5"
    launch = [sys.executable, Path(__file__).with_name("viewed.py"), path, how]
    with subprocess.Popen(
        launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as writer:
        writer.stdout.readline()
        with h5py.File(path, swmr=True) if how == "swmr" else vfd.h5.File(path) as file:
            poll = swmr_poll(file) if how == "swmr" else journal_poll(file)
            yield next_poll
        writer.communicate(timeout=60)
    assert writer.returncode == 0
    path.unlink()


def viewer(name):
    with ExitStack() as stack:
        ways = {"vfd": "journal", "h5py": "swmr"}
        polls = {who: stack.enter_context(watching(how)) for who, how in ways.items()}
        times = {who: [] for who in polls}
        for _ in range(min(table.TURNS, REPEATS)):
            for who, next_poll in polls.items():
                times[who].append(sum(next_poll() for _ in range(COUNT)))
    for who, found in times.items():
        report(name, who, min(found) * 1e3)


for title, measure in ("items, each with its own open", loader), ("polls beside a writer", viewer):
    if wanted(name := f"{COUNT} {title}, read"):
        measure(name)
