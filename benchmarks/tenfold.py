"""Costs in one process that must not outgrow the work: time and scratch memory."""

import numpy as np
import table
from harness import report, wanted
from row_loops import read_rows, write_rows

# Ten times this is 216 MB, so a copy of it cannot hide within the bound on memory.
ROWS = 1500
OURS = {"only": "vfd"}


def one_call(name, layout, rows, key, dtype):
    def read(file):
        return file["x"][key] if dtype == "f4" else file["x"].astype(dtype)[key]

    def right(found):
        return found.dtype == dtype and np.array_equal(found, expected)

    if wanted(f"{name}, read"):
        expected = table.values(rows)[key]
        table.reading(name, table.filler(layout, rows), read, right, **OURS)
        report(
            f"{name}: MiB of the result", "vfd", expected.size * np.dtype(dtype).itemsize / 2**20
        )


for rows, suffix in (ROWS, ""), (10 * ROWS, ", 10 x the rows"):
    read_rows(f"a loop over rows{suffix}", "automatic chunks", range(rows), rows=rows, **OURS)
    write_rows(f"a loop over rows{suffix}", "automatic chunks", rows=rows, **OURS)
    one_call(f"a list of rows{suffix}", "gzip", rows, table.some_rows(rows).tolist(), "f4")
    for layout in ("contiguous", "chunks"):
        one_call(f"float32 as float64, {layout}{suffix}", layout, rows, ..., "f8")
