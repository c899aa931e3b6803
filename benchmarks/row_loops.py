"""Contests that move one row a call."""

import numpy as np
import table
from everyday_data import titled
from harness import wanted


def read_rows(name, layout, order, *, rows=table.ROWS, mode="r", **how):
    """In mode `r+` a row is written first, so that the dataset is one that is being written."""

    def read(file):
        dataset = file["x"]
        if mode == "r+":
            dataset[order[0]] = expected[0]
        for place, row in enumerate(order):
            found[place] = dataset[row]
        return found

    if wanted(titled(f"{name}, read")):
        expected = table.values(rows)[order]
        found = np.empty_like(expected)
        table.reading(
            name,
            table.filler(layout, rows),
            read,
            lambda found: np.array_equal(found, expected),
            mode=mode,
            spoil=lambda: found.fill(0),
            **how,
        )


def write_rows(name, layout, *, rows=table.ROWS, **how):
    def write(file):
        dataset = file.create_dataset("x", values.shape, "f4", **table.LAYOUTS[layout])
        for number, row in enumerate(values):
            dataset[number] = row

    if wanted(f"{name}, write"):
        values = table.values(rows)
        table.writing(name, write, lambda file: np.array_equal(file["x"], values), **how)
