"""One row at a time, in order and at random. In one process, or on ranks."""

import numpy as np
from everyday_data import COMM, share
from row_loops import read_rows, write_rows
from table import ROWS

in_order = range(ROWS)[share(ROWS)]
read_rows("rows in order, automatic chunks", "automatic chunks", in_order)
if COMM.size > 1:
    name = "rows in order, automatic chunks being written"
    read_rows(name, "automatic chunks", in_order, mode="r+")
else:
    write_rows("rows in order, automatic chunks", "automatic chunks")
    at_random = np.random.default_rng(0).integers(ROWS, size=600).tolist()
    for layout in ("chunks", "gzip"):
        read_rows(f"rows in order, {layout}", layout, in_order)
        read_rows(f"rows at random, {layout}", layout, at_random)
