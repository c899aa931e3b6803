"""`vfd.npy` in one process, against numpy's own reader and writer."""

import numpy as np
import pytest
from helpers import get, striped

import vfd

GRID = np.arange(60).reshape(3, 4, 5)
ARRAYS = {
    "plain": GRID,
    "Fortran": np.asfortranarray(GRID),
    "big-endian": GRID.astype(">f4"),
    "structured": GRID.astype(np.dtype([("a", "u1"), ("b", "f8", (2,))], align=True)),
    "any letters": GRID.astype([("größe", "i2"), ("温度", "f4")]),
    "a long header": np.zeros((1, 1, 2), [(f"field{n}", "u1") for n in range(5000)]),
    "dates": GRID.astype("M8[s]"),
    "empty": GRID[:, :0],
}


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("name", ARRAYS)
def test_both_ways_with_numpy(tmp_path, name):
    array, path = ARRAYS[name], tmp_path / "f.npy"
    vfd.npy.save(path, array)
    np.testing.assert_array_equal(np.load(path, max_header_size=1 << 20), array, strict=True)
    np.save(path, array)
    for index in (..., 0, np.s_[..., 1], np.s_[::-1, 1:], np.s_[0, ..., ::2]):
        np.testing.assert_array_equal(vfd.npy.load(path, index), array[index], strict=True)


def test_a_scalar_and_a_part_on_another_driver(tmp_path):
    vfd.npy.save(tmp_path / "f", 2.5)
    assert vfd.npy.load(tmp_path / "f") == np.load(tmp_path / "f") == 2.5
    vfd.npy.save(tmp_path / "f", [1, 2], shape=(2, 2), index=1, driver=striped(), staged=True)
    assert vfd.npy.load(tmp_path / "f").tolist() == [[0, 0], [1, 2]]


def test_objects_are_refused_and_nothing_is_lost(tmp_path):
    np.save(tmp_path / "f.npy", np.array([None]))
    before = get(tmp_path / "f.npy")
    with pytest.raises(TypeError, match="objects"):
        vfd.npy.save(tmp_path / "f.npy", np.array([None]))
    with pytest.raises(TypeError, match="objects"):
        vfd.npy.load(tmp_path / "f.npy")
    assert get(tmp_path / "f.npy") == before


@pytest.mark.parametrize("size", [0, 4, 11, 60, 128, 600])
def test_a_truncated_file_is_named(tmp_path, size):
    np.save(tmp_path / "f.npy", GRID)
    (tmp_path / "f.npy").write_bytes(get(tmp_path / "f.npy")[:size])
    with pytest.raises(vfd.DamagedError, match=r"truncated.*f\.npy"):
        vfd.npy.load(tmp_path / "f.npy", 0)


def test_another_kind_of_file(tmp_path):
    np.savez(tmp_path / "f.npz", GRID)
    with pytest.raises(ValueError, match=r"not a \.npy file"):
        vfd.npy.load(tmp_path / "f.npz")
