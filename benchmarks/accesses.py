"""Times the differential tests' random accesses against stock h5py, and lists the slow kinds.

A seed gives one dataset, tiny or of a realistic size, and some accesses to it. Each is repeated
within one opening of the file, so that caches count, and its results are compared.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import h5py
from access_cases import draw_case, draw_dataset, kind_of
from differential.dice import Dice
from differential.state import outcome
from differential.values import assert_same

import vfd

ACCESSES = 8
# A turn repeats its access for about this long in stock h5py.
SECONDS, FEWEST, MOST = 0.02, 3, 300
TURNS = 3


def turn(library, path, case, repeats):
    """Seconds for each access, and the last result. A write includes its share of one flush."""
    with library.File(path, case.mode) as file:
        began = time.perf_counter()
        kept = file["x"] if case.kept else None
        for _ in range(repeats):
            result = case.access(file["x"] if kept is None else kept)
        if case.writes:
            file.flush()
        return (time.perf_counter() - began) / repeats, result


def compare(case, ours, stock, bound):
    """Our best time and stock h5py's. None if that does not accept the access."""
    trial = outcome(turn, h5py, stock, case, FEWEST)
    if isinstance(trial, Exception):
        shutil.copy(ours, stock)  # It may have written a part.
        return None
    repeats = min(max(int(SECONDS / trial[0]), FEWEST), MOST)
    mine, theirs = [], []
    # Only what looks slow is given further turns.
    while not mine or (len(mine) < TURNS and min(mine) > bound * min(theirs)):
        seconds, got = turn(vfd.h5, ours, case, repeats)
        mine.append(seconds)
        seconds, expected = turn(h5py, stock, case, repeats)
        theirs.append(seconds)
        assert_same(got, expected)
    if case.writes:
        with h5py.File(ours) as file, h5py.File(stock) as model:
            assert_same(file["x"][()], model["x"][()])
    return min(mine), min(theirs)


def measure(seed, folder, given):
    """Yields the kind of each access, how many times as long it takes us, and its description."""
    dice, ours, stock = Dice(seed), folder / "ours.h5", folder / "stock.h5"
    with h5py.File(stock, "w") as file:
        dataset = draw_dataset(dice, file, int(given.megabytes * 1e6))
        cases = [draw_case(dice, dataset) for _ in range(ACCESSES)]
        kinds = [kind_of(dataset, case) for case in cases]
        what = f"seed {seed}, {dataset.shape} in chunks of {dataset.chunks}"
    shutil.copy(stock, ours)
    for case, kind in zip(cases, kinds, strict=True):
        try:
            times = compare(case, ours, stock, given.bound)
        except Exception as error:
            error.add_note(f"{what}: {case}")
            raise
        if times:
            mine, theirs = (f"{seconds * 1e6:,.0f} µs" for seconds in times)
            yield kind, times[0] / times[1], f"{mine} against {theirs}; {what}: {case}"


def show(found, bound):
    slow = {kind: cases for kind, cases in found.items() if max(cases)[0] > bound}
    print("worst, median, slow/all: layout, filter, type, index, route, direction")
    for kind, cases in sorted(slow.items(), key=lambda item: max(item[1]), reverse=True):
        ratios, (worst, example) = [ratio for ratio, _ in cases], max(cases)
        share = f"{sum(ratio > bound for ratio in ratios)}/{len(ratios)}"
        print(f"{worst:6.1f} {median(ratios):6.1f} {share:>6}: {', '.join(kind)}\n{'':8}{example}")
    ratios = [ratio for cases in found.values() for ratio, _ in cases]
    print(
        f"{sum(ratio > bound for ratio in ratios)} of {len(ratios)} accesses, in {len(slow)} of "
        f"{len(found)} kinds, took over {bound:g} times as long as in h5py"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="0 runs the first seed alone")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--bound", type=float, default=2, help="list kinds above this ratio")
    parser.add_argument("--megabytes", type=float, default=40, help="of the largest dataset")
    parser.add_argument("--dir", help="where to put the files")
    given = parser.parse_args()
    found, seed, end = defaultdict(list), given.seed, time.monotonic() + given.seconds
    with tempfile.TemporaryDirectory(dir=given.dir) as folder:
        try:
            while seed == given.seed or time.monotonic() < end:
                for kind, ratio, example in measure(seed, Path(folder), given):
                    found[kind].append((ratio, example))
                seed += 1
        finally:
            show(found, given.bound)
            print(f"The next seed is {seed}. To repeat one: --seed N --seconds 0", file=sys.stderr)


main()
