"""Which way a call takes. Values would be right on any, so nothing else notices a lost one."""

import json
from collections import Counter
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import tuned
from numpy.testing import assert_array_equal

import vfd
from vfd.h5._values.hold import holdings_of

each = pytest.mark.parametrize
VALUES = np.arange(64 * 64, dtype="f4").reshape(64, 64)
PLAIN, GZIP = {"chunks": (16, 16)}, {"chunks": (16, 16), "compression": 1}
KEYS = {
    "all": ...,
    "box": np.s_[3:40, 5:50],
    "step": np.s_[::3, 1::5],
    "list": np.s_[[1, 20, -1], :],
    "unsigned list": np.s_[:, np.array([2, 40], "u8")],
    "row mask": np.arange(64) % 7 == 0,
    "mask": VALUES % 5 == 0,
    "blocks": h5py.MultiBlockSlice(1, 9, 4, 2),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


@pytest.fixture
def file(path):
    with vfd.h5.File(path, "w") as file:
        yield file


def ways(file):
    """Those taken since the last time of asking."""
    counted = file.vfd_session.store.ways
    taken = +counted
    counted.clear()
    return taken


@each("layout", [{}, PLAIN, GZIP], ids=["contiguous", "chunked", "gzip"])
@each("key", KEYS)
def test_no_index_or_number_type_is_left_to_hdf5(file, layout, key):
    dataset, key = file.create_dataset("d", data=VALUES, **layout), KEYS[key]
    found = dataset[key]
    dataset[key] = -found
    assert_array_equal(dataset.astype("f8")[key], -found)
    dataset[key] = found.astype("i2")
    dataset.read_direct(out := np.empty_like(found), key)
    dataset.write_direct(out, dest_sel=key)
    assert_array_equal(dataset[...], VALUES)
    taken = ways(file)
    assert taken and "HDF5" not in taken


def test_fields_and_broadcasts_are_not_left_to_hdf5(file):
    dataset = file.create_dataset("d", (4, 6), "i4,f8", chunks=(3, 3))
    dataset[...] = np.ones(6, dataset.dtype)
    dataset["f1"] = np.full((4, 6), 2.5)
    assert (dataset["f0"] == 1).all() and (dataset["f1"] == 2.5).all()
    assert "HDF5" not in ways(file)


@each("keywords", [{"dtype": h5py.string_dtype()}, {"dtype": "S1", "compression": "lzf"}])
def test_what_the_stages_decline_is_counted(file, keywords):
    dataset = file.create_dataset("d", (4,), **keywords)
    dataset[1] = b"x"
    assert dataset[1] == b"x" and ways(file) == Counter(HDF5=2)


@each("layout", [{}, PLAIN], ids=["contiguous", "chunked"])
def test_one_run_is_read_by_its_address(path, layout):
    with h5py.File(path, "w") as file:
        file.create_dataset("d", data=VALUES, **layout)
    with vfd.h5.File(path) as file:
        dataset = file["d"]
        assert dataset[0, 0] == 0
        ways(file)
        assert_array_equal(dataset[40, 17:30], VALUES[40, 17:30])
        assert ways(file) == {"one run": 1}


@each("layout", [{}, PLAIN], ids=["contiguous", "chunked"])
def test_a_lone_unfiltered_write_goes_in_place(file, layout):
    dataset = file.create_dataset("d", data=VALUES, **layout)
    ways(file)
    dataset[40, 17:30] = 0
    assert ways(file) == {"in place": 1}


@each("layout", [PLAIN, GZIP], ids=["chunked", "gzip"])
def test_whole_chunks_are_streamed_and_not_held(file, layout):
    dataset = file.create_dataset("d", data=VALUES, **layout)
    assert ways(file) == {"streamed": 1} and not holdings_of(file.vfd_session.store).cache.tiles
    assert_array_equal(dataset[...], VALUES)


@each("layout", [PLAIN, GZIP], ids=["chunked", "gzip"])
def test_a_loop_over_rows_meets_each_chunk_about_once(file, layout):
    dataset = file.create_dataset("d", VALUES.shape, "f4", **layout)
    for number, row in enumerate(VALUES):
        dataset[number] = row
    written = ways(file)
    dataset.flush()
    ways(file)
    assert_array_equal(list(dataset), VALUES)
    for taken in written, ways(file):
        assert taken["held"] >= 60 and taken["loaded"] <= 4 and taken["streamed"] <= 9


def test_a_call_within_what_is_held_takes_no_turn(file):
    dataset = file.create_dataset("d", data=VALUES, **GZIP)
    dataset[0] = 1
    ways(file)
    with mock.patch.object(type(dataset.vfd_pipeline), "turn", side_effect=AssertionError):
        dataset[1, 2:9] = 5
        assert dataset[1, 3] == dataset[1][3] == 5
    assert ways(file) == {"held": 3}


def test_a_readers_chunks_outlast_its_handles(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("d", data=VALUES, **GZIP)
    with vfd.h5.File(path) as file:
        assert [file["d"][row, 0] for row in range(16)] == list(VALUES[:16, 0])
        assert ways(file)["loaded"] == 1


ORDINARY = [
    *("d.shape, d.ndim, d.size, d.nbytes, d.dtype, d.maxshape", "len(d), d.len(), len(f)"),
    *("d.chunks, d.compression, d.shuffle, d.fillvalue, d.is_virtual, d.external", "list(d)"),
    *("repr(d), repr(f), repr(f['/']), repr(d.attrs)", "d.name, d.parent, d.file, f[d.ref]"),
    *("d.attrs.update(a=1, b='x'), dict(d.attrs), dict(f.attrs)", "list(d.iter_chunks())"),
    *("[(axis.label, len(axis)) for axis in d.dims], repr(d.dims)", "np.asarray(d)"),
    *("bool(d), bool(f), hash(d), d == f['d'], d != f", "f.mode, f.filename, f.libver, f.driver"),
    *("list(f), list(f.items()), 'd' in f, f.get('d')", "f.visititems(lambda *found: None)"),
    *("f.create_group('g').create_dataset('x', data=[1])", "f.require_dataset('d', d.shape, 'f4')"),
    "(s := f.create_dataset('s', (64,), 'f4')).make_scale(), d.dims[0].attach_scale(s)",
    *("d.resize(80, axis=0), d.append(np.ones((1, 64)))", "f.flush(), d.flush()"),
]


@each("use", ORDINARY)
def test_ordinary_use_leaves_the_cache_on(file, use):
    dataset = file.create_dataset("d", data=VALUES, maxshape=(None, 64), **GZIP)
    eval(use, {"f": file, "d": dataset, "np": np})
    ways(file)
    for column in range(8):
        dataset[0, column] = 1
    taken = ways(file)
    assert taken["held"] == 8 and "HDF5" not in taken


@each("owner", ["d", "/"])
def test_an_identifier_ends_the_holding(file, owner):
    dataset = file.create_dataset("d", data=VALUES, **GZIP)
    dataset[0, 0] = 7
    assert file[owner].id.valid
    ways(file)
    dataset[0, 1] = 8
    assert dataset[0, :2].tolist() == [7, 8] and ways(file) == Counter(HDF5=2)


@each("room", [0, 2 << 10, 8 << 10])
@each("layout", [{}, {"compression": 1}], ids=["chunked", "gzip"])
def test_rdcc_nbytes_bounds_what_is_held(path, layout, room):
    values, most = np.arange(1 << 12, dtype="i4").reshape(-1, 64), 0
    with vfd.h5.File(path, "w", rdcc_nbytes=room) as file:
        dataset = file.create_dataset("d", values.shape, "i4", chunks=(4, 64), **layout)
        cache = dataset.vfd_pipeline.layout.cache
        for number in [*range(len(values)), *range(0, len(values), 5)]:
            dataset[number] = values[number]
            assert_array_equal(dataset[number // 2], values[number // 2])
            most = max(most, sum(tile.cells.nbytes for tile in cache.tiles))
    assert most <= room and bool(most) == bool(room)


@each("layout", [{}, {"compression": 1}], ids=["chunked", "gzip"])
@each("key", [[3, 200, 201, 500], np.s_[5::170]], ids=["list", "step"])
def test_a_list_or_step_reads_only_its_chunks(path, layout, key):
    values = np.random.default_rng(0).integers(0, 99, (512, 256))
    with h5py.File(path, "w") as file:
        stock = file.create_dataset("d", data=values, chunks=(8, 256), **layout)
        corners = {(row - row % 8, 0) for row in np.arange(512)[key].tolist()}
        stored = sum(stock.id.get_chunk_info_by_coord(corner).size for corner in corners)
    with vfd.h5.File(path, driver="log") as file:
        assert_array_equal(file["d"][key], values[key])
    with open(f"{path}.log") as log:
        calls = [call for call in map(json.loads, log) if call["type"] == "DRAW"]
    assert 0 < sum(call["bytes"] for call in calls) <= stored


def test_plain_numbers_are_created_without_h5pys_routines(file):
    with (
        mock.patch.object(h5py.Group, "create_dataset", side_effect=LookupError),
        mock.patch.object(h5py.AttributeManager, "create", side_effect=LookupError),
    ):
        file.create_dataset("shaped", (3, 4), "f4")
        dataset = file.create_dataset("given", data=VALUES)
        dataset.attrs["plain text"] = "words"
        dataset.attrs["number"] = 1.5
        dataset.attrs.create("array", np.arange(3))
        with pytest.raises(LookupError):
            file.create_dataset("text", data="words")
        with pytest.raises(LookupError):
            dataset.attrs["text"] = "wörds"
    with mock.patch("vfd.h5._core.dataset.pipeline_of", side_effect=AssertionError):
        assert_array_equal(dataset[...], VALUES)
    assert list(file) == ["given", "shaped"] and list(dataset.attrs) == [
        "array",
        "number",
        "plain text",
    ]


def test_tuning_is_read_as_people_type_it(path, monkeypatch):
    monkeypatch.setenv("VFD_H5_TUNING", " Cache-Bytes = 4M, threads=3,small_bytes=2k,")
    with vfd.h5.File(path, "w") as file:
        store = file.vfd_session.store
        assert (store.settings.threads, store.settings.small_bytes) == (3, 2048)
        assert holdings_of(store).cache.least == 4 << 20


@each(
    ("name", "value", "words"),
    [
        ("cache", "1M", "no 'cache'; use threads, cache_bytes"),
        ("threads", "many", "threads=many is not a count or a size"),
        ("threads", "-1", "threads=-1 is not a count or a size"),
        ("threads", "", "threads= is not a count or a size"),
        ("job_bytes", "0", "job_bytes must be above 0"),
    ],
)
def test_wrong_tuning_is_named(path, name, value, words):
    with tuned(**{name: value}), pytest.raises(vfd.OptionError, match=words):
        vfd.h5.File(path, "w")
