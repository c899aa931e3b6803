"""The three keepers of address ranges, each against a plain model of every byte."""

import numpy as np
import pytest

import vfd
from vfd._file.journal import ranges
from vfd.h5._parallel import holes
from vfd.h5._store.overlay import Overlay

seeds = pytest.mark.parametrize("seed", range(3))
SIZE = 60


def spans(random, count):
    for start in random.integers(0, SIZE, count).tolist():
        yield start, min(SIZE, start + int(random.integers(1, 12)))


@seeds
def test_an_overlay_shows_the_last_write_of_each_byte(seed):
    random, overlay, model = np.random.default_rng(seed), Overlay(), np.zeros(SIZE, np.uint8)
    for number, (start, stop) in enumerate(spans(random, 80), 1):
        if number % 3:
            model[start:stop] = random.integers(1, 256, stop - start)
            overlay.put(start, model[start:stop].tobytes())
        else:
            model[start:stop] = 0
            overlay.evict(start, stop)
        assert sum(len(data) for _, data in overlay) == np.count_nonzero(model)
        ((low, high),) = spans(random, 1)
        shown = overlay.show_at(low, memory := np.zeros(high - low, np.uint8))
        assert memory.tolist() == model[low:high].tolist() and shown == np.count_nonzero(memory)
        overlay.show_in([vfd.Vector([3, 20, 41], 10, memory := np.zeros(30, np.uint8))])
        assert memory.tolist() == [*model[3:13], *model[20:30], *model[41:51]]


def test_an_overlay_knows_which_writes_are_whole():
    overlay = Overlay()
    assert not overlay
    overlay.put_all([vfd.Vector([0, 10], 4, b"aaaabbbb")])
    overlay.put(1, b"c")
    assert list(overlay) == [(0, b"a"), (1, b"c"), (2, b"aa"), (10, b"bbbb")]
    assert list(overlay.uncut()) == [(1, b"c"), (10, b"bbbb")]
    overlay.put(2, b"dd")
    assert (2, b"dd") in overlay.uncut()


@seeds
def test_holes_are_subtracted(seed):
    def drawn():
        edges = np.unique(random.integers(0, SIZE, random.integers(0, 20)))
        kept = random.permutation(len(edges[1:]))[: len(edges) // 2]  # Some of them touch.
        return holes.extents(edges[kept], np.diff(edges)[kept])

    def addresses(extents):
        return [addr for start, stop in extents.tolist() for addr in range(start, stop)]

    random = np.random.default_rng(seed)
    for _ in range(50):
        some, others = drawn(), drawn()
        left = holes.without(some, others)
        assert addresses(left) == sorted({*addresses(some)} - {*addresses(others)})
        assert (left[:, 0] < left[:, 1]).all()


@seeds
def test_ranges_cover_what_was_added(seed):
    random, kept, model = np.random.default_rng(seed), ranges.Ranges(), np.zeros(SIZE, bool)
    for start, stop in spans(random, 15):
        kept.add(start, stop)
        model[start:stop] = True
        for low, high in spans(random, 40):
            assert kept.covers(low, high) == model[low:high].all()
    kept.clear()
    assert not kept.covers(start, stop)


def test_too_many_ranges_are_forgotten_and_never_made_up(monkeypatch):
    monkeypatch.setattr(ranges, "_MOST_EDGES", 4)
    kept = ranges.Ranges()
    for start in range(0, 8, 2):
        kept.add(start, start + 1)
    assert [addr for addr in range(8) if kept.covers(addr, addr + 1)] == [6]
