"""Where `vfd.h5` must do as HDF5's own driver does, or refuse before any harm."""

import contextlib
import functools
import gc
import os
import pickle
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import get, names, put, script, stock_contents, striped, succeeds
from numpy.testing import assert_array_equal

import vfd

each = pytest.mark.parametrize
LIBVERS = ["earliest", "latest"]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_page_buffer_loses_nothing():
    values = np.random.default_rng(0).random((300, 300))
    paging = {"fs_strategy": "page", "fs_page_size": 1 << 16, "page_buf_size": 1 << 18}
    with vfd.h5.File("f.h5", "w", **paging) as file:
        dataset = file.create_dataset("x", values.shape, "f8", chunks=(50, 50))
        dataset[:, :125], dataset[:, 125:] = values[:, :125], values[:, 125:]
        dataset[0] = values[0] = 7
    with vfd.h5.File("f.h5", "a", page_buf_size=1 << 18) as file:
        file["x"][1] = values[1] = 8
    with h5py.File("f.h5") as file:
        assert_array_equal(file["x"], values)


@each("libver", LIBVERS)
@each("mode", ["r", "r+", "a"])
def test_a_split_set_is_refused_and_unchanged(libver, mode):
    with h5py.File("f", "w", driver="split", libver=libver) as file:
        file["x"] = [1, 2, 3]
    before = Path("f-m.h5").read_bytes()
    with pytest.raises(OSError, match="driver"):
        vfd.h5.File("f-m.h5", mode)
    assert Path("f-m.h5").read_bytes() == before


@each("user_block", [0, 512])
def test_a_second_writer_is_refused_beside_swmr(user_block):
    with h5py.File("f.h5", "w", libver="latest", userblock_size=user_block) as file:
        file.swmr_mode = True
        before = Path("f.h5").read_bytes()
        with pytest.raises(BlockingIOError, match="marked as open"):
            vfd.h5.File("f.h5", "a")
        assert Path("f.h5").read_bytes() == before


@each(
    "variable, keyword, locks",
    [("FALSE", True, False), ("0", None, False), ("TRUE", False, True), ("junk", False, False)],
)
def test_the_locking_variable_beats_the_keyword(monkeypatch, variable, keyword, locks):
    h5py.File("f.h5", "w").close()
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", variable)
    refused = pytest.raises(BlockingIOError) if locks else contextlib.nullcontext()
    with vfd.open("f.h5", "r+"), refused:
        vfd.h5.File("f.h5", "r+", locking=keyword).close()


def test_the_file_image_is_the_file_and_there_is_no_descriptor():
    with vfd.h5.File("f.h5", "w") as file:
        file["x"] = [1, 2]
        file.flush()
        assert file.id.get_file_image() == Path("f.h5").read_bytes()
        with pytest.raises((ValueError, RuntimeError, NotImplementedError)):
            file.id.get_vfd_handle()


@each("libver", LIBVERS)
@each("first, second", [(vfd.h5.File, h5py.File), (h5py.File, vfd.h5.File)])
def test_either_extends_the_others_family_of_one_member(libver, first, second):
    family = {"driver": "family", "memb_size": 1 << 16}
    with first("p%d.h5", "w", libver=libver, **family) as file:
        file["x"] = [1, 2]
    with second("p%d.h5", "r+", **family if second is h5py.File else {"driver": "family"}) as file:
        file["y"] = np.arange(20_000)
    assert [os.path.getsize(name) for name in names(".")[:-1]] == [1 << 16] * 2
    with h5py.File("p%d.h5", **family) as file:
        assert (file["x"][1], file["y"][-1]) == (2, 19_999)


@each("libver", LIBVERS)
def test_a_joined_family_opens(libver):
    for opener in (vfd.h5.File, h5py.File):
        with opener("p%d.h5", "w", driver="family", memb_size=4096, libver=libver) as file:
            file["x"] = np.arange(2000)
        put("joined.h5", get("p%d.h5", "family"))
        with vfd.h5.File("joined.h5", "r+") as file:
            file["y"] = file["x"][-1]
        # HDF5 keeps other drivers from what its own family driver wrote.
        with opener("joined.h5") if opener is vfd.h5.File else vfd.h5.File("joined.h5") as file:
            assert file["y"][()] == 1999
        if opener is vfd.h5.File:
            assert "y" in stock_contents("joined.h5")


def test_h5pys_names_for_drivers():
    with vfd.h5.File("f.h5", "w", driver="core", block_size=4096) as file:
        file["x"] = 1
    with vfd.h5.File("f.h5", "r+", driver="core", backing_store=False) as file:
        file["lost"] = file["x"][()]
    for _ in range(2):
        vfd.h5.File("none.h5", "x", driver="core", backing_store=False).close()
    with vfd.h5.File("f.h5", driver="sec2") as file:
        assert list(file) == ["x"]
    assert names(".") == ["f.h5"]


def linking_files(folder):
    with h5py.File(f"{folder}/source.h5", "w") as file:
        file["d"] = np.arange(6)
    layout = h5py.VirtualLayout((6,), "i8")
    layout[:] = h5py.VirtualSource("source.h5", "d", (6,))
    with h5py.File(f"{folder}/f.h5", "w") as file:
        file["link"] = h5py.ExternalLink("source.h5", "d")
        file.create_virtual_dataset("virtual", layout)


def test_the_siblings_of_a_url_and_of_a_symbolic_links_target():
    os.mkdir("real")
    linking_files("real")
    os.symlink("real/f.h5", "f.h5")
    for name in ("f.h5", "source.h5"):
        put(f"memory://siblings/{name}", get(f"real/{name}"), "fsspec")
    for path, driver in ("memory://siblings/f.h5", "fsspec"), ("f.h5", None):
        with vfd.h5.File(path, driver=driver) as file:
            assert file["link"][:].tolist() == file["virtual"][:].tolist() == list(range(6))


def test_a_reader_of_a_file_that_is_emptied_raises():
    with h5py.File("f.h5", "w") as file:
        file["x"] = np.arange(1, 100_001)
    with vfd.h5.File("f.h5") as file:
        dataset = file["x"]
        os.truncate("f.h5", 0)
        for key in (-1, np.s_[::2]):
            with pytest.raises(vfd.DamagedError):
                dataset[key]


def test_the_collector_is_switched_only_under_h5pys_lock():
    with vfd.h5.File("f.h5", "w") as file:
        waiting = threading.Thread(target=len, args=(file,))
        with h5py._objects.phil:
            waiting.start()
            waiting.join(0.05)
            assert gc.isenabled()
        waiting.join()
    assert gc.isenabled()


def test_libraries_find_our_objects_by_h5pys_classes():
    table = {h5py.File: "file", h5py.Group: "group", h5py.Dataset: "dataset"}
    describe = functools.singledispatch(lambda thing: "other")
    describe.register(h5py.HLObject, lambda thing: "object")
    with vfd.h5.File("f.h5", "w") as file, h5py.File("stock.h5", "w") as stock:
        things = [file, file.create_group("g"), file.create_dataset("d", data=[1])]
        assert [table[type(thing)] for thing in things] == list(table.values())
        assert set(map(describe, things)) == {"object"}
        assert isinstance(file, vfd.h5.File)
        assert not isinstance(stock, vfd.h5.File)
        assert not isinstance(file["g"], h5py.File)


def test_a_reader_is_pickled_as_its_name():
    with vfd.h5.File("f.h5", "w", driver=striped()) as file:
        file["g/d"] = [1, 2, 3]
        with pytest.raises(TypeError, match="mode r"):
            pickle.dumps(file["g/d"])
    with vfd.h5.File("f.h5") as file:
        Path("pickled").write_bytes(pickle.dumps((file, file["g"], file["g/d"])))
    os.mkdir("elsewhere")
    code = """
        import pickle
        file, group, dataset = pickle.load(open("../pickled", "rb"))
        print(list(file), list(group), dataset[:])
    """
    assert succeeds(script(code, cwd="elsewhere")) == "['g'] ['d'] [1 2 3]\n"


def test_append():
    with vfd.h5.File("f.h5", "w") as file:
        grid = file.create_dataset("grid", (0, 2), "i4", maxshape=(3, 2), compression="gzip")
        assert [grid.append(rows) for rows in ([[1, 2]], [], np.ones((2, 2)))] == [
            slice(0, 1), slice(1, 1), slice(1, 3),
        ]  # fmt: skip
        ragged = file.create_dataset("ragged", (0,), h5py.vlen_dtype("i4"), maxshape=(None,))
        ragged.append([[1, 2], [3, 4]])
        text = file.create_dataset("text", (0,), h5py.string_dtype(), maxshape=(None,))
        text.append(["a", "bc"])
        for dataset, rows in (grid, [[1, 2]]), (grid, [1, 2]), (text, [5]), (text, ["a\0"]):
            with pytest.raises((ValueError, TypeError)):
                dataset.append(rows)
    with h5py.File("f.h5") as file:
        assert file["grid"][:].tolist() == [[1, 2], [1, 1], [1, 1]]
        assert [row.tolist() for row in file["ragged"]] == [[1, 2], [3, 4]]
        assert file["text"][:].tolist() == [b"a", b"bc"]


@each("staged, journal, words", [(True, False, "was discarded"), (False, True, "was dropped")])
def test_an_exception_says_what_it_cost(staged, journal, words):
    h5py.File("f.h5", "w").close()
    with pytest.raises(KeyError) as caught:  # noqa: SIM117
        with vfd.h5.File("f.h5", "w", staged=staged, journal=journal) as file:
            file["x"] = 1
            raise KeyError
    assert words in " ".join(caught.value.__notes__)
    assert list(stock_contents("f.h5")) == ["/"]


@each("broken", [False, True])
def test_a_newer_hdf5_is_tried_and_refused_only_if_that_fails(monkeypatch, broken):
    from vfd.h5 import _selfcheck

    monkeypatch.setattr("vfd.h5._bridge.library.TESTED_SERIES", set())
    calls, stock_read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda *a: calls.append(a) or stock_read(*a) + broken
    )
    refused = pytest.raises(ImportError, match="did not read back")
    with refused if broken else contextlib.nullcontext():
        _selfcheck.check_unknown_hdf5()
    assert calls


def test_a_mounted_files_dataset_is_its_own():
    with vfd.h5.File("a.h5", "w") as outer, vfd.h5.File("b.h5", "w") as inner:
        outer["x"], inner["x"] = np.arange(8), 100 + np.arange(8)
        outer.create_group("m")
        h5py.h5f.mount(outer.id, b"m", inner.id)
        assert (outer["x"][1], outer["m/x"][1]) == (1, 101)
        h5py.h5f.unmount(outer.id, b"m")


def test_the_chunk_engines_array_owns_its_data():
    with vfd.h5.File("f.h5", "w") as file:
        assert file.create_dataset("d", data=np.ones((2, 8)), chunks=(1, 2))[0].flags.owndata


def test_abort_rolls_back_whatever_else_has_the_file_open():
    with h5py.File("f.h5", "w") as file:
        file["d"], file["link"] = [0], h5py.ExternalLink("f.h5", "d")
    file = vfd.h5.File("f.h5", "r+", journal=True)
    other = file.id.reopen()
    file["link"][:] = 1
    assert file["d"][0] == 1
    file.abort()
    assert not other.valid
    with h5py.File("f.h5") as file:
        assert file["d"][0] == 0


def test_an_exit_that_costs_work_warns():
    with (
        pytest.warns(RuntimeWarning, match="was dropped"),
        pytest.raises(SystemExit),
        vfd.h5.File("f.h5", "w", journal=True),
    ):
        raise SystemExit


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("track_order", [False, True])
@pytest.mark.parametrize("user_block", [0, 512])
def test_plain_objects_are_h5pys_to_the_byte(tmp_path, libver, track_order, user_block):
    """They are created without h5py's own methods."""
    values = [3, 2.5, 2**63, np.float16(1), np.arange(6, dtype=">u2").reshape(2, 3), np.ones(0)]
    values += [np.arange(8)[::2], True, np.ones(2, h5py.enum_dtype({"a": 1}))]
    config = h5py.get_config()
    for kind in h5py.File, vfd.h5.File:
        config.track_order = track_order
        try:
            with kind(
                tmp_path / kind.__module__, "w", libver=libver, userblock_size=user_block
            ) as file:
                for number, value in enumerate(values):
                    file[f"given é{number}"] = file.attrs[f"é{number}"] = value
                    made = file.create_dataset(f"{number}", (2, 3), np.asarray(value).dtype)
                    made.attrs["a"] = made.attrs["a"] = value
                    assert not made[1].any()
                    made[1] = np.ones(3, made.dtype)
                narrow = file.create_dataset("narrow", tuple(np.int8([100, 100])), "q")
                narrow[0, 0], narrow[99, 1] = 1, 2
                assert narrow[99].dtype.char == file["narrow"][99].dtype.char
                for shape, dtype in ((-1,), "f4"), ((2,), "no type"), ((2,), "f4"):
                    with pytest.raises((OverflowError, TypeError, ValueError, RuntimeError)):
                        file.create_dataset("0", shape, dtype)
        finally:
            config.track_order = False
    ours, theirs = (path.read_bytes() for path in tmp_path.iterdir())
    assert ours == theirs


@pytest.mark.parametrize("text", ["", "plain", "é", "x" * 70_000], ids=len)
def test_a_text_attribute_is_stored_as_h5py_stores_it(tmp_path, text):
    found = []
    for library in (h5py, vfd.h5):
        with library.File(tmp_path / "f.h5", "w") as file:
            file.attrs["a"] = text
        with h5py.File(tmp_path / "f.h5") as file:
            stored = file.attrs.get_id("a")
            found.append((file.attrs["a"], stored.shape, stored.get_type().encode()))
    assert found[0] == found[1]
