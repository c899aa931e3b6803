"""Vectors, selections and parts, against numpy."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import vfd
from vfd import Part, Selection, Vector

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def stored(array):
    file = vfd.open("array", "w", driver="memory", locking=False)
    file.write(file.allocate(array.nbytes), array)
    return file


def selected(selection):
    """The positions that a selection takes, as read from a file."""
    result = np.full(selection.shape, -1)
    with stored(np.arange(np.prod(selection.extent, dtype=int))) as file:
        file.read_selection(Part(0, selection, result))
    return result


@seeded
@given(st.data())
def test_indexing_composes_as_in_numpy(data):
    shape = data.draw(npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6))
    model, selection = np.arange(np.prod(shape, dtype=int)).reshape(shape), Selection(shape)
    for _ in range(2):
        key = data.draw(npst.basic_indices(model.shape, min_dims=0))
        model, selection = np.asarray(model[key]), selection[key]
    assert selection.shape == model.shape
    np.testing.assert_array_equal(selected(selection), model)


@seeded
@given(st.integers(0, 1 << 30))
def test_any_memory_pairs_with_any_file_selection_in_order(seed):
    random = np.random.default_rng(seed)

    def some():
        whole, shape = Selection((30, 30)), [(6, 10), (10, 6), (4, 15), (2, 30)][random.integers(4)]
        steps = [int(random.choice([-1, 1]) * random.integers(1, 30 // n + 1)) for n in shape]
        return [
            whole[:: steps[0], :: steps[1]][: shape[0], : shape[1]],
            whole.hyperslab((1, 2), (2, 2), (7, 6), (3, 5)),
            whole.points(np.transpose(divmod(random.permutation(900)[:60], 30))),
            whole[:4, :10] | whole[2:6, :10],
        ][random.integers(4)]

    in_file, in_memory = some(), some()
    array = np.full((30, 30), -1, order=random.choice(["C", "F"]))[:: random.choice([-1, 1])]
    expected = np.full(900, -1)
    expected[selected(in_memory).ravel()] = selected(in_file).ravel()
    with stored(np.arange(900)) as file:
        file.read_selection(Part(0, in_file, array, mem=in_memory))
    np.testing.assert_array_equal(array.ravel(), expected)


def test_hyperslabs_points_and_unions():
    whole = Selection((4, 10))
    assert selected(whole.hyperslab((1, 1), (1, 2), (1, 5), (2, 2))).tolist() == [
        [11, 12, 16, 17],
        [21, 22, 26, 27],
    ]
    assert selected(whole.points([(3, 9), (0, 1), (3, 9)])).tolist() == [39, 1, 39]
    assert selected(whole[3, ::-4] | whole[3, 4:6] | whole[0, 0]).tolist() == [0, 31, 34, 35, 39]
    assert whole.points([]).shape == (whole[:0] | whole[:0]).shape == (0,)


@pytest.mark.parametrize(
    "select, words",
    [
        (lambda s: s[0, 10], "axis 1"),
        (lambda s: s[-5], "axis 0"),
        (lambda s: s[0, 0, 0], "too many"),
        (lambda s: s[..., ...], "too many"),
        (lambda s: s[::0], "step of 0"),
        (lambda s: s[[1, 2]], "list"),
        (lambda s: s[np.ones(4, bool)], "ndarray"),
        (lambda s: s[True], "bool"),
        (lambda s: s[None], "NoneType"),
        (lambda s: s.hyperslab((0, 8), (1, 3)), "axis 1"),
        (lambda s: s.hyperslab((0, 0), (2, 1), (1, 1), (2, 1)), "overlap on axis 0"),
        (lambda s: s.hyperslab((0,), (1,)), "2 of each"),
        (lambda s: s[1:].hyperslab((0, 0), (1, 1)), "whole extent"),
        (lambda s: s.points([(0, -1)]), "axis 1"),
        (lambda s: s.points([(0.5, 1)]), "integers"),
        (lambda s: s.points([(0, 1)])[0], "further"),
        (lambda s: s | Selection((10, 4)), "one extent"),
        (lambda s: Selection((2**40, 2**40)), "fit"),
        (lambda s: Part(0, s, np.zeros((10, 4))), r"\(10, 4\)"),
        (lambda s: Part(0, s, np.zeros(50), mem=Selection(50)), "50 elements"),
        (lambda s: Part(0, s, np.zeros(50), mem=Selection(40)), "extent"),
    ],
)
def test_a_bad_selection_names_its_cause(select, words):
    with pytest.raises(vfd.SelectionError, match=words):
        select(Selection((4, 10)))


@pytest.mark.parametrize(
    "make, kind, words",
    [
        (lambda: Vector(np.array([2**63], "u8"), 1, b"x"), vfd.AddressError, "2\\*\\*63"),
        (lambda: Vector([2**64, -1], 1, b"xy"), vfd.AddressError, "2\\*\\*63"),
        (lambda: Vector([0.0], 1, b"x"), TypeError, "integers"),
        (lambda: Vector([0], -1, b"x"), ValueError, "negative"),
        (lambda: Vector([0, 9], [1, 1, 1], b"xyz"), ValueError, "2 addresses"),
        (lambda: Vector([0, 9], 2, b"xyz"), ValueError, "need 4 bytes"),
        (lambda: Vector([0] * 4, [2**62] * 3 + [2**62 + 1], b"x"), ValueError, "need"),
        (lambda: Vector([0], 2, b"xyz", offsets=[2]), ValueError, "outside the buffer"),
        (lambda: Vector([0], 2, b"xyz", offsets=[-1]), ValueError, "outside the buffer"),
        (lambda: Vector([0], 1, b"x", types=[7]), ValueError, "MemType"),
        (lambda: Vector([0], 8, np.zeros((2, 2))[:, 0]), ValueError, "contiguous"),
        (lambda: Vector([0], 8, np.zeros((2, 3), "M8[s]").T), ValueError, "contiguous"),
        (lambda: Vector([0], 8, np.array([None])), TypeError, "objects"),
        (lambda: Part(0, Selection(1), np.array([None])), TypeError, "objects"),
        (lambda: Vector.from_hdf5([0, 4], [0], [b"ab", b"cd"]), ValueError, "at least one"),
        (lambda: Vector.from_hdf5([0, 4], [2], [b"ab", b"cd"]), ValueError, "2 entries"),
    ],
)
def test_a_bad_vector_names_its_cause(make, kind, words):
    with pytest.raises(kind, match=words):
        make()


def test_a_vector_copies_its_addresses_and_takes_any_integers():
    addrs, got = np.array([250, 2], "u1"), bytearray(20)
    vector = Vector(addrs, np.int8(10), got)
    addrs[:] = 0
    with stored(np.arange(300).astype("u1")) as file:
        file.read_vector(vector)
        file.write_vector(Vector([2**70, -5], 0, b""))
    assert list(got) == [*range(250, 256), *range(4), *range(2, 12)]


def test_each_piece_reaches_a_plain_driver_with_its_type():
    seen = []

    class Recording(vfd.Handle):
        read = size = truncate = None

        def write(self, addr, data, context):
            seen.append((addr, bytes(data), context.mem_type))
            return len(data)

    vector = Vector.from_hdf5([0, 4, 8], [1, 2, 0], [b"aa", b"bb", b"cc"], [1, 6, -1])
    Recording().write_vector(vector, vfd.Context())
    assert seen == [(0, b"a", 1), (4, b"bb", 6), (8, b"cc", 6)]


@pytest.mark.parametrize(
    "parts",
    [
        lambda a: [Part(0, Selection(4), a[:4]), Part(0, Selection(4), a[3:7])],
        lambda a: [Part(0, Selection(2), a, mem=Selection(8).points([3, 3]))],
        lambda a: [Part(0, Selection((2, 2)), np.lib.stride_tricks.as_strided(a, (2, 2), (8, 8)))],
    ],
)
def test_destinations_may_not_overlap(parts):
    with stored(np.arange(8)) as file, pytest.raises(vfd.OverlapError):
        file.read_selection(*parts(np.zeros(8, int)))


def test_dates_and_scalars_move_as_their_bytes():
    dates = np.array(["2020-01-01", "2021-01-01"], "M8[D]")
    got = np.zeros_like(dates)
    with stored(dates) as file:
        file.write_selection(Part(0, Selection(2)[1], np.int64(0)))
        file.read_into(0, got)
        with pytest.raises(ValueError, match="read-only"):
            file.read_selection(Part(0, Selection(2)[1], np.int64(0)))
    assert got.astype(str).tolist() == ["2020-01-01", "1970-01-01"]


@pytest.mark.parametrize("rows", [4096, 2048 * 3])
def test_a_regular_selection_reaches_the_driver_symbolic(tmp_path, rows):
    """Spelled out, these 12 million pieces would take 100 MB for their addresses alone."""
    whole = Selection((4096, 6145))
    array = np.ones((rows, 4096 * 3072 // rows + 1), "u1")
    with vfd.open(tmp_path / "f", "w") as file:
        file.allocate(whole.size)
        tracemalloc.start()
        file.write_selection(Part(0, whole[:, :-1:2], array, mem=Selection(array.shape)[:, 1:]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert file.read(0, 4) == b"\1\0\1\0"
    assert peak < len(array.flat)
