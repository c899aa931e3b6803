"""Alignment in a file that stores its free space, where stock h5py corrupts its own memory."""

import h5py
import numpy as np
import pytest
from helpers import driver_named, stock_contents
from numpy.testing import assert_array_equal

import vfd


@pytest.mark.mpi(2)
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("interval", "driver", "keywords"),
    [(8, "posix", {}), (64, "posix", {"journal": True}), (512, "subfiling", {})],
)
def test_flushes_keep_the_record_of_free_space_whole(
    comm, folder, alone, interval, driver, keywords
):
    path, random = folder / f"{comm.rank * alone}.h5", np.random.default_rng(0)
    keywords = keywords | {"alignment_threshold": 1, "alignment_interval": interval}
    keywords |= {"comm": None if alone else comm, "driver": driver_named(driver)}
    expected = {f"old{number}": np.arange(number + 3) for number in range(4)}
    with vfd.h5.File(path, "w", fs_strategy="fsm", fs_persist=True, **keywords) as file:
        file.update(expected)
        del file["old1"], expected["old1"]
    with vfd.h5.File(path, "r+", **keywords) as file:
        assert file.id.get_access_plist().get_alignment() == (1 << 20, interval)
        for number in range(60):
            name, values = f"new{number}", np.arange(random.integers(1, 300))
            dataset = file.create_dataset(name, data=values, chunks=[None, True][number % 2])
            dataset.attrs["text"] = "t" * random.integers(1, 900)
            expected[name] = values
            if number % 5 == 0:
                del file[name], expected[name]
            file.flush() if number % 2 else h5py.h5f.flush(file.id)
        large = file.create_dataset("large", data=expected.setdefault("large", np.ones(1 << 17)))
        assert large.id.get_offset() % interval == 0
    with vfd.h5.File(path, comm=keywords["comm"], driver=keywords["driver"]) as file:
        assert set(file) == set(expected)
        for name, values in expected.items():
            assert_array_equal(file[name], values)
    assert set(stock_contents(path)) == {"/", *expected}


@pytest.mark.mpi(2)
def test_other_files_align_small_objects(comm, folder):
    for mode in ("w", "r+"):
        keywords = {"alignment_threshold": 1, "alignment_interval": 512}
        with vfd.h5.File(folder / "f.h5", mode, comm=comm, **keywords) as file:
            assert file.create_dataset(mode, data=[1, 2, 3]).id.get_offset() % 512 == 0
