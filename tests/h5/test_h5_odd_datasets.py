"""Datasets and calls that stock h5py accepts, and that a fast path could get wrong."""

import signal
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5s, h5t
from helpers import script, succeeds, tuned
from numpy.testing import assert_array_equal

import vfd

each = pytest.mark.parametrize


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


def test_an_edge_chunk_may_be_stored_without_its_padding(path):
    values = np.arange(25, dtype="i4")
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("d", (25,), "i4", chunks=(10,), compression="gzip")
        for first in 0, 10, 20:
            dataset.id.write_direct_chunk((first,), zlib.compress(values[first : first + 10]))
    with vfd.h5.File(path) as file:
        assert_array_equal(file["d"][...], values)
        assert file["d"][24] == 24


def three_bytes():
    kind = h5t.STD_I32LE.copy()
    kind.set_size(3)
    return kind


def quadruple():
    kind = h5t.IEEE_F64LE.copy()
    kind.set_size(16)
    kind.set_precision(128)
    kind.set_fields(127, 112, 15, 0, 112)
    kind.set_ebias(16383)
    return kind


@each("kind", [three_bytes, quadruple])
def test_a_type_that_numpy_lacks_is_converted(path, kind):
    values = np.array([-3.0, 0, 70_000])
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"d", kind(), h5s.create_simple((3,))).write(h5s.ALL, h5s.ALL, values)
    with vfd.h5.File(path, "r+") as file:
        assert_array_equal(np.array(file["d"], "f8"), values)
        file["d"].write_direct(-values)
    for opener in vfd.h5.File, h5py.File:
        with opener(path) as file:
            file["d"].read_direct(found := np.empty(3))
            assert_array_equal(found, -values)


def test_read_direct_leaves_what_an_unfilled_dataset_lacks(path):
    with h5py.File(path, "w") as file:
        created = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        created.set_chunk((2,))
        created.set_fill_time(h5d.FILL_TIME_NEVER)
        file.create_dataset("d", (6,), "i4", dcpl=created)[:2] = 1
    for opener in h5py.File, vfd.h5.File:
        with opener(path) as file:
            file["d"].read_direct(found := np.full(6, 9, "i4"))
            assert found.tolist() == [1, 1, 9, 9, 9, 9]


@each("chunks", [None, (2,)])
def test_a_timedelta_is_no_index(path, chunks):
    for opener in h5py.File, vfd.h5.File:
        with opener(path, "w") as file:
            dataset = file.create_dataset("d", data=np.arange(4), chunks=chunks)
            assert dataset[1] == 1
            with pytest.raises(TypeError):
                dataset[np.timedelta64(1, "s")]


def test_a_visits_function_runs_outside_our_calls(path):
    with h5py.File(path, "w") as file:
        file.update({"a/dangling": h5py.ExternalLink("missing.h5", "/"), "source": [1, 2]})
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource(file["source"])
        file.create_virtual_dataset("virtual", layout)
    seen = {}

    def look(name, thing):
        seen[name] = list(thing.values() if isinstance(thing, h5py.Group) else thing[...])

    def interrupt(name, thing):
        seen[name] = signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with vfd.h5.File(path) as file:
            file.visititems(look)
            assert seen == {"a": [None], "source": [1, 2], "virtual": [1, 2]}
            seen.clear()
            with pytest.raises(KeyboardInterrupt):
                file.visititems(interrupt)
            assert not seen
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.slow
def test_a_small_conversion_takes_little_address_space(tmp_path):
    code = """
        import resource, h5py, vfd
        with vfd.h5.File("f.h5", "w") as file:
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (500 << 20),) * 2)
            for filters in None, "gzip", "lzf":
                numbers = file.create_dataset(None, (99,), "f4", compression=filters)
                text = file.create_dataset(None, (99,), h5py.string_dtype(), compression=filters)
                numbers[:2], text[:2] = file.create_dataset(None, data=[1, 2])[...], ["a", "b"]
                print(numbers[1], text[1])
    """
    assert succeeds(script(code, cwd=tmp_path)) == "2.0 b'b'\n" * 3


@each("layout", [{}, {"chunks": (1 << 16,)}], ids=["contiguous", "chunked"])
def test_a_conversion_goes_part_by_part(path, layout):
    values, out = np.ones(1 << 20, "f8"), np.zeros(1 << 20, "i4")
    with tuned(request_bytes="256k", part_bytes="256k"), vfd.h5.File(path, "w") as file:
        dataset = file.create_dataset("d", values.shape, "f4", **layout)
        tracemalloc.start()
        try:
            dataset[...] = values
            dataset.read_direct(out)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert "HDF5" not in file.vfd_session.store.ways
    assert out.all() and peak < 2 << 20
