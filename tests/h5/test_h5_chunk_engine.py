"""The fast paths: that they are taken, give what h5py gives, and meet damage with an error."""

import json
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vfd

each = pytest.mark.parametrize
FILTERS = [{}, {"compression": 1}, {"compression": 4, "shuffle": True}, {"compression": "lzf"}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


def raw_calls(path, direction):
    with open(f"{path}.log") as log:
        calls = map(json.loads, log)
        return [c for c in calls if c["type"] == "DRAW" and c["operation"].startswith(direction)]


@each("filters", FILTERS)
@each("tile_bytes", [300, 5000, 1 << 21])
@each("user_block", [0, 512])
def test_random_boxes_agree_with_numpy(path, monkeypatch, filters, tile_bytes, user_block):
    """Small tiles bring in the threads, and every way in which a tile can cut a box."""
    sizes = ("job_bytes", "request_bytes", "part_bytes", "cache_bytes", "ahead_bytes")
    small = [f"{name}={tile_bytes}" for name in sizes] + [f"chunks_at_once={tile_bytes // 40}"]
    monkeypatch.setenv("VFD_H5_TUNING", ",".join(small))
    random, model = np.random.default_rng(0), np.full((23, 9, 14), 5, ">i2")

    def box():
        starts, stops = random.integers(0, 5, (2, 3))
        return tuple(map(slice, starts, model.shape - stops))

    with vfd.h5.File(path, "w", userblock_size=user_block) as file:
        layout = {"chunks": (4, 2, 5), "maxshape": (None, 9, 14), "fillvalue": 5}
        dataset = file.create_dataset("d", model.shape, model.dtype, **layout, **filters)
        for _ in range(6):
            key = box()
            assert_array_equal(dataset[key], model[key], strict=True)
            key = box()
            dataset[key] = model[key] = random.integers(0, 99, model[key].shape).astype(">i2")
            dataset[3, 1::2] = model[3, 1::2] = random.integers(99)  # Through HDF5's cache.
        dataset[...] = model
        dataset.resize(25, axis=0)
    with h5py.File(path) as file:
        assert_array_equal(file["d"][:23], model)
        assert (file["d"][23:] == 5).all()


@each("filters", FILTERS)
def test_many_chunks_move_in_a_few_requests(path, filters):
    values = np.random.default_rng(0).integers(0, 9, (160, 160))
    with vfd.h5.File(path, "w", driver="log") as file:
        file.create_dataset("d", data=values, chunks=(10, 10), **filters)
    # HDF5 applies lzf, and writes each chunk once, as it leaves its cache.
    assert 0 < len(raw_calls(path, "write")) <= (256 if filters == FILTERS[-1] else 2)
    with vfd.h5.File(path, driver="log") as file:
        file["d"].read_direct(found := np.empty_like(values))
        assert_array_equal([file["d"][...], found], [values] * 2)
    assert 0 < len(raw_calls(path, "read")) <= 4


def test_metadata_is_read_in_blocks(path):
    with h5py.File(path, "w") as file:
        file.update({str(number): number for number in range(500)})
    with vfd.h5.File(path, driver="log") as file:
        assert {dataset.shape for dataset in file.values()} == {()}
    assert path.with_suffix(".h5.log").read_text().count('"read"') <= 6


DAMAGE = {
    "garbage": lambda good: b"not deflate",
    "cut short": lambda good: good[:-9],
    "a flipped bit": lambda good: good[:20] + bytes([good[20] ^ 1]) + good[21:],
    "too few bytes": lambda good: zlib.compress(bytes(100)),
    "a bomb": lambda good: zlib.compress(bytes(100 << 20)),
    "far too long": lambda good: good + bytes(1 << 20),
}


@each("damage", DAMAGE)
@each("key", [np.s_[...], np.s_[1, 3:5]])
def test_a_damaged_chunk_raises_within_bounded_memory(path, damage, key):
    with h5py.File(path, "w") as file:
        values = np.arange(40_000).reshape(2, -1)
        dataset = file.create_dataset("d", data=values, chunks=(1, 20_000), compression="gzip")
        dataset.id.write_direct_chunk(
            (1, 0), DAMAGE[damage](dataset.id.read_direct_chunk((1, 0))[1])
        )
    with vfd.h5.File(path, rdcc_nbytes=0) as file:
        tracemalloc.start()
        with pytest.raises(vfd.DamagedError, match=r"f\.h5"):
            file["d"][key]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 << 20
        assert_array_equal(file["d"][0], values[0])


@each("dtype", ["f4", ">i8", "?", "c8", "S3", [("a", "u1"), ("b", "f8")]])
@each("shape", [(), (4,), (3, 4)])
def test_small_indices_give_what_h5py_gives(path, dtype, shape):
    keys = [(), ..., (...,), 0, -1, (0, ...), (..., 1), (1, 2), np.int8(1), 9, True, None, 1.0]
    keys += [np.s_[1:3], np.s_[3:1], np.s_[:99], np.s_[1, 1:], (..., ...), (0, 0, 0), [0, 1]]

    def outcomes(file):
        for key in keys:
            try:
                found = file["d"][key]
                yield type(found), found.dtype, found.shape, found.tolist()
            except Exception as error:
                yield type(error)

    with h5py.File(path, "w") as file:
        file["d"] = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
        expected = list(outcomes(file))
    with vfd.h5.File(path) as file:
        kept = {"d": file["d"]}
        assert list(outcomes(file)) == list(outcomes(kept)) == expected
    with pytest.raises((ValueError, RuntimeError, OSError)):
        kept["d"][...]


@each("libver", [None, "latest"])
def test_number_types_that_share_a_dtype_are_told_apart(path, libver):
    narrow, biased = h5py.h5t.STD_I32LE.copy(), h5py.h5t.IEEE_F32LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(5)
    biased.set_ebias(120)
    values = np.array([-7, 0, 300])
    with h5py.File(path, "w", libver=libver) as file:
        file["named"] = np.dtype(">i4")
        types = ["<i4", h5py.Datatype(narrow), file["named"], "<f4", h5py.Datatype(biased)]
        for number, dtype in enumerate(types):
            file.create_dataset(f"d/{number}", (3,), dtype)[...] = values
    with vfd.h5.File(path, "r+") as file:
        for dataset in file["d"].values():
            assert_array_equal(dataset[...], values)
            dataset[...] = -values.astype(dataset.dtype)
    with h5py.File(path) as file:
        assert_array_equal(list(file["d"].values()), [-values] * 5)


def unfilled_chunk(shape):
    created = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    created.set_chunk(shape)
    created.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return created


@each("cache", [None, 0])
@each("call", ["id", "assignment", "write_direct", "data", "list", "flat", "other type"])
def test_the_only_chunk_of_an_unfilled_dataset_is_kept(path, cache, call):
    """Stock h5py loses it with no chunk cache."""
    values = np.arange(12).reshape(4, 3)
    data = {
        "data": values,
        "list": values.tolist(),
        "flat": values.ravel(),
        "other type": values.astype("f4"),
    }.get(call)
    with vfd.h5.File(path, "w", libver="latest", rdcc_nbytes=cache) as file:
        file.create_dataset("d", (4, 3), values.dtype, data, dcpl=unfilled_chunk((4, 3)))
        if call == "id":
            file["d"].id.write(h5py.h5s.ALL, h5py.h5s.ALL, values)
        elif call == "assignment":
            file["d"][:] = values
        elif call == "write_direct":
            file["d"].write_direct(values)
    with h5py.File(path) as file:
        assert_array_equal(file["d"], values)


def test_the_only_chunk_of_an_unfilled_dataset_from_stock_h5py_is_kept(path):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("d", (3,), "i8", dcpl=unfilled_chunk((3,)))
    with vfd.h5.File(path, "r+", rdcc_nbytes=0) as file:
        file["d"][:] = np.array([1, 2, 3], "f4")
    with h5py.File(path) as file:
        assert_array_equal(file["d"], [1, 2, 3])


def test_an_unfilled_dataset_that_was_never_written_can_be_read(path):
    with vfd.h5.File(path, "w", libver="latest", rdcc_nbytes=0) as file:
        file.create_dataset("d", (9000,), "i8", dcpl=unfilled_chunk((9000,)))
    with h5py.File(path) as file:
        assert_array_equal(file["d"], np.zeros(9000))


def test_data_that_does_not_fit_an_unfilled_dataset_creates_nothing(path):
    with vfd.h5.File(path, "w") as file:
        with pytest.raises(ValueError, match="incompatible with data"):
            file.create_dataset("d", (3,), "i8", [1, 2], dcpl=unfilled_chunk((3,)))
        assert "d" not in file
