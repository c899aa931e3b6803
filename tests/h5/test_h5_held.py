"""What this process holds of a dataset, against the other ways to see or change it."""

import tracemalloc

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vfd

each = pytest.mark.parametrize


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.h5"


@each("closed", ["a second opening", "the identifier"])
def test_a_closed_handle_says_nothing_of_the_next_dataset_at_its_address(path, closed):
    with vfd.h5.File(path, "w") as file:
        file.create_dataset("old", data=np.arange(100), chunks=(10,))
        second = vfd.h5.File(path, "r+")
        kept = second["old"]
        assert kept[3] == 3
        if closed == "the identifier":
            kept.id.close()
        second.close()
        del file["old"]
        file.create_dataset("new", (100,), "f8", chunks=(10,))[...] = np.arange(100)
    with h5py.File(path) as file:
        assert_array_equal(file["new"], np.arange(100))


@each(("kind", "given"), [(h5py.Dataset, [0]), (h5py.Datatype, np.dtype("i4"))])
def test_any_identifier_leads_to_every_datasets_values(path, kind, given):
    with vfd.h5.File(path, "w") as file:
        file["a"] = given
        wrapped = kind(file["a"].id)
        other = file.create_dataset("b", (100,), "i4", chunks=(50,), compression="gzip")
        other[:2] = 1, 2
        assert wrapped.parent["b"][:2].tolist() == [1, 2]


def test_a_virtual_dataset_is_assigned_its_own_source(path):
    with vfd.h5.File(path, "w") as file:
        source = file.create_dataset("s", data=np.arange(4), compression="gzip")
        layout, mapped = h5py.VirtualLayout((4,), "i8"), h5py.VirtualSource(source)
        layout[:2], layout[2:] = mapped[2:], mapped[:2]
        file.create_virtual_dataset("v", layout)[...] = source
        assert source[...].tolist() == [2, 3, 0, 1]


def test_rdcc_nbytes_bounds_the_memory_of_tiny_chunks(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("d", (1 << 14,), "u1", chunks=(1,))
    with vfd.h5.File(path, rdcc_nbytes=64 << 10) as file:
        dataset = file["d"]
        assert not any(dataset[number] for number in range(3))
        tracemalloc.start()
        try:
            assert not any(dataset[number] for number in range(3, 3000))
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert held < 256 << 10


@each("call", ["d[0]", "d[...]", "d.read_direct(np.zeros(4))"])
def test_a_read_of_a_closed_files_dataset_raises_what_h5py_raises(path, call):
    def raised(opener):
        with opener(path, "w") as file:
            dataset = file.create_dataset("d", (4,), "i4", compression="gzip")
            dataset[0] = 1
        with pytest.raises((ValueError, RuntimeError)) as caught:
            eval(call, {"d": dataset, "np": np})
        return caught.type

    assert raised(vfd.h5.File) is raised(h5py.File)


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_a_scan_reads_every_row_before_a_damaged_chunk(tmp_path, compression):
    values = np.arange(64 * 50).reshape(64, 50)
    with h5py.File(path := tmp_path / "f.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=(2, 50), compression=compression)
        file["d"].id.write_direct_chunk((40, 0), b"\xff" * 30)
    with vfd.h5.File(path) as file:
        dataset = file["d"]
        assert np.array_equal([dataset[row] for row in range(40)], values[:40])
        with pytest.raises(OSError):
            dataset[40]


def test_rows_across_chunks_and_close_elements_take_a_short_way(tmp_path):
    values = np.arange(4 * 30 * 50).reshape(4, 30, 50)
    with h5py.File(path := tmp_path / "f.h5", "w") as file:
        file.create_dataset("chunked", data=values, chunks=(2, 7, 8))
        file["flat"] = values
    with vfd.h5.File(path) as file:
        chunked, flat, ways = file["chunked"], file["flat"], file.vfd_session.store.ways
        chunked[0, 0, 0]
        for key in [(3, 29), np.s_[0, 8, 5:43], np.s_[2:3, 15, 8:24]]:
            assert np.array_equal(chunked[key], values[key])
        for key in [np.s_[:, 3], np.s_[1::2, 2:9, ::7], np.s_[[0, 3], :5], np.s_[1:3, :, [4, 9]]]:
            assert np.array_equal(flat[key], values[key])
        assert (ways["one row"], ways["one run"], ways["in place"]) == (3, 4, 0)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f4", "c16", "S3"])
def test_a_few_elements_of_shuffled_chunks(tmp_path, dtype):
    values = np.random.default_rng(0).integers(0, 200, (50, 70)).astype(dtype)
    with h5py.File(path := tmp_path / "f.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=(20, 30), compression=1, shuffle=True)
    with vfd.h5.File(path, rdcc_nbytes=0) as file:
        for key in [7, [3, 21, 49], np.s_[::9, 2::7], np.s_[:, [0, 69]], values == values[0, 0]]:
            assert np.array_equal(file["d"][key], values[key])


def test_a_flush_writes_only_the_changed_rows_of_unfiltered_chunks(tmp_path):
    expected, path = np.zeros((40, 12), int), tmp_path / "f.h5"
    with vfd.h5.File(path, "w") as file:
        dataset = file.create_dataset("d", data=expected, chunks=(16, 5))
        store = file.vfd_session.store
        for row in range(40):
            dataset[row] = expected[row] = np.arange(12) + row
            before = store.ways["streamed"]
            file.flush()
            assert store.ways["streamed"] == before
        dataset[14:18, [1, 7]] = expected[14:18, [1, 7]] = -np.ones((4, 2), int)
        assert store.ways["held"]
    with h5py.File(path) as file:
        assert np.array_equal(file["d"], expected)


def test_a_row_across_chunks_shows_the_changes_held_in_a_later_one(tmp_path):
    with vfd.h5.File(tmp_path / "f.h5", "w") as file:
        dataset = file.create_dataset("d", data=np.zeros(12), chunks=(3,))
        dataset[9], dataset[10], dataset[11] = 1, 2, 3
        assert file.vfd_session.store.ways["held"]
        assert dataset[...].tolist() == [0] * 9 + [1, 2, 3]
