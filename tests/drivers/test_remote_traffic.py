"""How many requests and bytes it takes to read a URL, counted by a web server on loopback."""

import threading
import tracemalloc
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
from helpers import noise
from web import Web

import vfd

KiB, MiB = 1 << 10, 1 << 20
ROWS, ROW = 700, 28_672
SMALL, HUGE = ROWS * ROW + 4096, 1 << 40
PERIOD = 1_000_003
PATTERN = noise(PERIOD) * 22


class Endless:
    """The bytes of a file of any size."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, span):
        start = span.start % PERIOD
        return PATTERN[start : start + min(span.stop, self.size) - span.start]


@contextmanager
def served(size):
    """The server, and a function that reads pieces and checks them."""
    with Web() as web:
        web.put("/data", b"")
        data = web.files["/data"] = Endless(size)
        with vfd.open(f"{web.url}/data", driver="fsspec") as file:

            def read(addrs, sizes):
                pieces = list(np.broadcast(np.atleast_1d(addrs), sizes))
                got = bytearray(sum(size for _, size in pieces))
                if np.ndim(addrs):
                    file.read_vector(vfd.Vector(addrs, sizes, got))
                else:
                    file.read_into(addrs, got)
                same = got == b"".join(data[addr : addr + size] for addr, size in pieces)
                assert same

            read(0, 8)
            yield web, read


def fetched(web):
    return sum(stop - start for start, stop in web.sent)


def assert_no_byte_twice(web):
    assert [(a, b) for a, b in pairwise(sorted(web.sent)) if a[1] > b[0]] == []


def whole_row(row):
    return 4096 + row * ROW, ROW


def row_in_16_chunks(row):
    band, part = divmod(row, 35)
    return 4096 + band * 35 * ROW + (np.arange(16) * 35 + part) * (ROW // 16), ROW // 16


def band_of_chunks(row):
    return 4096 + row // 35 * 35 * ROW + np.arange(16) * 35 * (ROW // 16), 35 * ROW // 16 - 100


@pytest.mark.parametrize("pieces_of", [whole_row, row_in_16_chunks, band_of_chunks])
@pytest.mark.parametrize("order", ["forwards", "backwards", 1, 2])
def test_700_rows_take_at_most_20_requests(pieces_of, order):
    rows = {"forwards": range(ROWS), "backwards": range(ROWS)[::-1]}.get(order)
    with served(SMALL) as (web, read):
        for row in rows or np.random.default_rng(order).permutation(ROWS).tolist():
            read(*pieces_of(row))
    assert len(web.record) <= 20
    assert_no_byte_twice(web)


@pytest.mark.parametrize("size", [SMALL, HUGE])
def test_a_sparse_vector_is_fetched_at_once_and_exactly(size):
    with served(size) as (web, read):
        before, web.meeting = fetched(web), threading.Barrier(40, timeout=20)
        read(np.arange(1, 41) * (size // 41), 10_000)
    assert (web.requests, fetched(web) - before) == (1 + 40, 40 * 10_000)


def test_very_many_pieces_share_requests():
    with served(SMALL) as (web, read):
        read(np.arange(2000) * 10_000, 4)
    assert web.requests <= 8


@pytest.mark.parametrize("size, count", [(SMALL, 4), (60 * MiB, 20), (HUGE, 100)])
def test_scattered_reads_fetch_little(size, count):
    with served(size) as (web, read):
        for addr in np.random.default_rng(0).integers(size - 1000, size=count).tolist():
            read(addr, 1000)
    assert fetched(web) <= (1 + count) * 96 * KiB


@pytest.mark.parametrize("rows, requests", [(3, 6), (ROWS // 2, 20)])
def test_two_scans_of_a_huge_file_read_ahead_as_far_as_they_came(rows, requests):
    with served(HUGE) as (web, read):
        for row in range(rows):
            read(HUGE // 3 + row * ROW, ROW)
            read(HUGE // 2 + row * ROW, ROW)
    assert web.requests <= 1 + requests
    assert fetched(web) <= 2 * 2 * rows * ROW + 5 * 64 * KiB
    assert_no_byte_twice(web)


@pytest.mark.parametrize("size", [48 * MiB, 49 * MiB, HUGE])
@pytest.mark.parametrize("seed", range(2))
def test_random_vectors_get_their_bytes_and_none_twice(size, seed):
    dice = np.random.default_rng(seed)
    with served(size) as (web, read):
        for _ in range(25):
            count, width = dice.integers(1, 12), 1 << dice.integers(10, 24)
            addrs = dice.integers(10 * MiB, 20 * MiB) + dice.integers(width, size=count)
            read(addrs, dice.integers(1 << dice.integers(1, 20), size=count))
    assert_no_byte_twice(web)


def test_a_file_that_just_fits_is_fetched_once():
    with served(48 * MiB) as (web, read):
        for addr in [*range(0, 48 * MiB, 12 * MiB)] * 2:
            read(addr, 12 * MiB)
    assert fetched(web) == 48 * MiB


def test_a_long_scan_keeps_the_cache_bounded_and_the_metadata_in_it():
    with served(HUGE) as (web, read):
        tracemalloc.start()
        try:
            for step in range(1, 11):
                read(step * (8 * MiB - 1000), 8 * MiB)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        read(100, 8)
    assert 32 * MiB < held < 56 * MiB  # The server may still hold its last answers.
    assert_no_byte_twice(web)
