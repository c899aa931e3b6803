"""`vfd trace`: what the log driver recorded, summed up and drawn."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .common import AddParser, add_command, print_table, size_text

_COLUMNS = 64
_MOST_ROWS = 32
_SHADES = " .:-=+*#%@"


class _Line(NamedTuple):
    rank: int
    operation: str
    kind: str
    pieces: int
    nbytes: int
    seconds: float
    start: int
    stop: int
    failed: bool


def add_to(add_parser: AddParser) -> None:
    text = "sum up a log driver's file, and draw the access pattern"
    parser = add_command(add_parser, "trace", text, "vfd trace run.h5.log")
    parser.add_argument("log")
    parser.set_defaults(run=run)


def _lines(path: str) -> Iterator[_Line]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(1 << 20), ""), 1):
            if not text.strip():
                continue
            try:
                call = json.loads(text)
                yield _Line(
                    int(call["rank"]),
                    str(call["operation"]),
                    str(call["type"] or ""),
                    int(call["pieces"]),
                    int(call["bytes"]),
                    float(call["time"]),
                    int(call.get("start", 0)),
                    int(call.get("stop", 0)),
                    "error" in call,
                )
            except (ValueError, KeyError, TypeError):
                if number > 1 and not text.endswith("\n"):
                    return  # The writer was killed in mid-line.
                raise ValueError(f"{path}: line {number} is not a line of the log driver") from None


def run(given: argparse.Namespace) -> None:
    sums: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0] * 5)
    ranks = end = 0
    for line in _lines(given.log):
        row = sums[line.operation, line.kind]
        for column, value in enumerate((1, line.pieces, line.nbytes, line.seconds, line.failed)):
            row[column] += value
        ranks, end = max(ranks, line.rank + 1), max(end, line.stop)
    if not sums:
        raise ValueError(f"{given.log}: the log is empty")
    table: list[tuple[object, ...]] = [
        ("operation", "type", "calls", "pieces", "bytes", "ms", "failed")
    ]
    for key, (calls, pieces, nbytes, seconds, failed) in sorted(sums.items()):
        table.append((*key, calls, pieces, size_text(nbytes), f"{seconds * 1e3:.2f}", failed))
    print_table(table, left=2)
    if end:
        _draw(given.log, ranks, end)


def _draw(path: str, ranks: int, end: int) -> None:
    """A call's bytes are spread evenly between its first address and its last."""
    per_row, edges = -(-ranks // _MOST_ROWS), np.linspace(0, end, _COLUMNS + 1)
    maps = {way: np.zeros((-(-ranks // per_row), _COLUMNS)) for way in ("write", "read")}
    for line in _lines(path):
        if line.stop > line.start and not line.failed:
            covered = np.diff(np.clip(edges, line.start, line.stop))
            row = maps["write" if line.operation.startswith("write") else "read"][
                line.rank // per_row
            ]
            row += covered * line.nbytes / (line.stop - line.start)
    for way, grid in maps.items():
        if grid.any():
            print(f"\n{way}s by address, from 0 to {size_text(end)} ({_SHADES[-1]} is all of it)")
            shades = np.ceil(np.minimum(grid * _COLUMNS / end, 1) * (len(_SHADES) - 1) - 1e-9)
            for number, row in enumerate(shades.astype(int)):
                first, last = number * per_row, min(ranks, (number + 1) * per_row) - 1
                label = f"rank {first}" if first == last else f"ranks {first}-{last}"
                picture = "".join(_SHADES[shade] for shade in row)
                print(f"{label:>12} |{picture}| {size_text(round(grid[number].sum()))}")
