"""What the writers have reported of one common dataset, checked and sorted by chunk."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

import vfd

from .._bridge.types import Corner, Integers
from .._values.convert import cell_of
from .._values.cut import Patch
from .._values.encode import Encoded
from .._values.hold import Change
from .array import Layout
from .notes import ATTACHED, CORNER, IN_THE_FILE, KIND, MASK, PATCH, PLACE, SIZE, unsound

# A chunk, with its changes in their order.
Unit = tuple[Corner, list[Change]]
# How much of the attachments the owner has in memory at once.
_BATCH_BYTES = 16 << 20


class Listed(NamedTuple):
    """A chunk that one writer has put in the file."""

    corner: Corner
    addr: int
    size: int
    mask: int


class Pieces:
    def __init__(self, layout: Layout, start: int, end: int) -> None:
        """The writers' space is from `start` to `end`."""
        self._layout, self._start, self._end = layout, start, end
        self._rank, self._cell = len(layout.shape), cell_of(len(layout.fill))
        self._tables = [np.empty((0, CORNER + 4 * self._rank), np.int64)]
        self._reports: list[vfd.Report] = []

    def add(self, table: Integers, report: vfd.Report) -> None:
        """In the order in which they were made."""
        if table.shape[1] != self._tables[0].shape[1] or not self._is_sound(table, report):
            raise unsound()
        self._tables.append(table)
        self._reports += [report] * len(table)

    def _is_sound(self, table: Integers, report: vfd.Report) -> bool:
        layout, (kind, _, place, size) = self._layout, table[:, :CORNER].T
        corner, start, stop, step = table[:, CORNER:].reshape(-1, 4, self._rank).transpose(1, 0, 2)
        if (table < 0).any() or not step.all():
            return False
        inside = np.minimum(layout.chunks, layout.shape - corner)
        is_inside = (corner % layout.chunks == 0) & (start < stop) & (stop <= inside)
        whole = prod(layout.chunks) * self._cell.itemsize
        fits = np.where(
            kind == PATCH,
            size == (-((start - stop) // step)).prod(1) * self._cell.itemsize,
            layout.is_chunked & ((size > 0) if layout.filters else (size == whole)),
        )
        is_there = np.where(
            kind == IN_THE_FILE,
            (self._start <= place) & (size <= self._end - place),
            size <= report.size - place,
        )
        return bool(is_inside.all() and (fits & is_there & (kind <= PATCH)).all())

    @cached_property
    def _by_chunk(self) -> tuple[Integers, Integers, Integers, Integers]:
        """The table; its rows by chunk; and for each chunk, the span of those that still count."""
        table = np.concatenate(self._tables)
        corners = table[:, CORNER : CORNER + self._rank]
        order = np.lexsort(corners.T[::-1])
        begins = np.ones(len(table), bool)
        begins[1:] = (np.diff(corners[order], axis=0) != 0).any(1)
        stops = np.append(np.flatnonzero(begins)[1:], len(table))[: len(table)]
        # A whole chunk replaces all that came before it.
        fresh = np.where(begins | (table[order, KIND] != PATCH), np.arange(len(table)), 0)
        return table, order, np.maximum.accumulate(fresh)[stops - 1], stops

    def _are_listed(self) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
        table, order, firsts, stops = self._by_chunk
        return np.asarray((stops - firsts == 1) & (table[order[firsts], KIND] == IN_THE_FILE))

    @property
    def needs_copying(self) -> bool:
        return not self._are_listed().all()

    def listed(self) -> Iterator[Listed]:
        table, order, firsts, _ = self._by_chunk
        for row in map(np.ndarray.tolist, table[order[firsts[self._are_listed()]]]):
            yield Listed(tuple(row[CORNER : CORNER + self._rank]), row[PLACE], row[SIZE], row[MASK])

    def merged(self, file: vfd.File, share: slice) -> Iterator[list[Unit]]:
        """A share of all the other chunks, some at a time."""
        table, order, firsts, stops = self._by_chunk
        others = np.flatnonzero(~self._are_listed())[share]
        batch: list[Unit] = []
        held = 0
        for first, stop in zip(firsts[others].tolist(), stops[others].tolist(), strict=True):
            rows = order[first:stop].tolist()
            corner = tuple(table[rows[0], CORNER : CORNER + self._rank].tolist())
            batch.append((corner, [self._change(file, row) for row in rows]))
            if (held := held + 512 + int(table[rows, SIZE].sum())) >= _BATCH_BYTES:
                yield batch
                batch, held = [], 0
        if batch:
            yield batch

    def _change(self, file: vfd.File, number: int) -> Change:
        row = self._by_chunk[0][number].tolist()
        source = file if row[KIND] == IN_THE_FILE else self._reports[number]
        data = source.read(row[PLACE], row[SIZE])
        if row[KIND] in (IN_THE_FILE, ATTACHED):
            return Encoded(row[MASK], data)
        spans = [row[CORNER + i * self._rank :][: self._rank] for i in (1, 2, 3)]
        counts = [len(axis) for axis in map(range, *spans)]
        return Patch(tuple(map(slice, *spans)), np.frombuffer(data, self._cell).reshape(counts))
