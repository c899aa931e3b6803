"""Some of the rows in one call: by a list, a mask or a step."""

import numpy as np
import table
from harness import wanted


def pick(name, layout, key):
    if wanted(f"{name}, read"):
        expected = table.values()[key]
        table.reading(
            name,
            table.filler(layout),
            lambda file: file["x"][key],
            lambda found: np.array_equal(found, expected),
        )


chosen = table.some_rows(table.ROWS)
for layout in ("contiguous", "chunks", "gzip"):
    pick(f"list of 4% of the rows, {layout}", layout, chosen.tolist())
    pick(f"mask of 4% of the rows, {layout}", layout, np.isin(np.arange(table.ROWS), chosen))
pick("every fifth row, chunks", "chunks", np.s_[::5])
pick("every seventh row, gzip", "gzip", np.s_[::7])
