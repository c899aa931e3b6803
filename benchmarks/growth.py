"""Costs on ranks that must not outgrow the work: long blocks, scratch memory and empty space."""

import numpy as np
from everyday_data import COMM, share, titled
from h5_contest import writing
from harness import wanted

RECORD = np.dtype([("a", "i4"), ("b", "f8")])
# On two ranks, each holds 88 MiB of it: more than a block may copy.
WIDE = (8192, 5632)


def long_block(name, count, *, by_field):
    """Each rank changes `count` rows in one block: one field of each, or all after reading it."""
    dtype = RECORD if by_field else np.dtype("f8")
    before = np.ones((count * COMM.size, 50), dtype)
    after = before.copy()
    changed = after["b"] if by_field else after
    changed += np.arange(len(after))[:, None]

    def write(file):
        dataset = file.create_dataset("x", data=before)
        with dataset.collective:
            for row in range(COMM.rank, len(before), COMM.size):
                if by_field:
                    dataset[row, "b"] = changed[row]
                else:
                    dataset[row] = dataset[row] + row

    writing(name, write, lambda file: np.array_equal(file["x"], after))


def large_block(name, key, **layout):
    def write(file):
        dataset = file.create_dataset("x", WIDE, "f4", **layout)
        with dataset.collective:
            dataset[key] = mine

    if wanted(titled(f"{name}, write")):
        values = np.add.outer(*(np.arange(length, dtype="f4") for length in WIDE))
        mine = np.ascontiguousarray(values[key])
        writing(name, write, lambda file: np.array_equal(file["x"], values))


def nearly_empty(name, rows):
    """Each rank writes one chunk."""

    def write(file):
        dataset = file.create_dataset("x", (rows, 500_000), "f4", chunks=(500, 500), compression=4)
        with dataset.collective:
            dataset[500 * COMM.rank : 500 * (COMM.rank + 1), :500] = COMM.rank + 1

    def right(file):
        expected = np.repeat([*range(1, COMM.size + 1), 0], 500)
        return np.array_equal(file["x"][: len(expected), 499], expected) and not file["x"][-1, -1]

    writing(name, write, right)


for title, by_field in ("field writes", True), ("reads and writes", False):
    long_block(f"{title} in one block", 200, by_field=by_field)
    long_block(f"{title} in one block, 10 x as many", 2000, by_field=by_field)
scattered = np.sort(np.random.default_rng(0).permutation(WIDE[1])[share(WIDE[1])])
large_block("88 MiB block of columns", np.s_[:, share(WIDE[1])])
large_block("88 MiB block of every second column", np.s_[:, COMM.rank :: COMM.size])
large_block("88 MiB block by a list of columns", np.s_[:, scattered])
large_block("88 MiB block of chunks", share(WIDE[0]), chunks=(256, 512))
large_block("88 MiB block of gzip chunks", share(WIDE[0]), chunks=(256, 512), compression=1)
nearly_empty("nearly empty gzip dataset of 100 GB", 50_000)
nearly_empty("nearly empty gzip dataset of 1 TB", 500_000)
