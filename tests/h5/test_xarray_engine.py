"""xarray's `engine="vfd"`, against its own h5netcdf engine."""

import os
import pickle

import fsspec
import numpy as np
import pytest
import xarray
from fsspec.implementations.memory import MemoryFileSystem
from helpers import put, script, striped, succeeds

import vfd


def forest(shift=0):
    times = np.arange("2000-01-01", "2000-01-05", dtype="M8[D]").astype("M8[ns]")
    heat = xarray.Variable(("time", "x"), np.arange(12.0).reshape(4, 3) + shift, {"units": "K"})
    heat.encoding = {"scale_factor": 0.5, "dtype": "i2", "_FillValue": -1, "zlib": True}
    heat.encoding["chunksizes"] = 1, 3
    return xarray.DataTree.from_dict(
        {
            "/": xarray.Dataset({"heat": heat}, {"time": times}, {"title": "all"}),
            "/sea": xarray.Dataset({"names": ("n", ["one", "três"]), "salt": heat * 2}),
            "/sea/deep": xarray.Dataset({"cold": ("time", np.arange(4) - shift)}),
            "/empty": xarray.Dataset(),
        }
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("xarray") / "plain.nc"
    forest().to_netcdf(path, engine="h5netcdf")
    return path


@pytest.fixture
def path(tmp_path, plain):
    put(tmp_path / "set.nc", plain.read_bytes(), striped())
    return tmp_path / "set.nc"


def is_open(path):
    links = (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd"))
    return any(os.path.realpath(link).startswith(str(path)) for link in links)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"group": "sea"}, {"group": "/sea/deep"}, {"decode_cf": False}, {"chunks": {"time": 2}}],
    ids=str,
)
@pytest.mark.parametrize("opener", [xarray.open_dataset, xarray.open_datatree, xarray.open_groups])
def test_a_set_reads_as_the_plain_file_does(path, plain, opener, keywords):
    ours, theirs = opener(path, **keywords), opener(plain, engine="h5netcdf", **keywords)
    if not isinstance(ours, dict):
        ours, theirs = {"": ours}, {"": theirs}
    assert list(ours) == list(theirs)
    for name, found in ours.items():
        with pickle.loads(pickle.dumps(found)) as copy:
            assert copy.chunksizes == theirs[name].chunksizes
            xarray.testing.assert_identical(copy.load(), theirs[name].compute())
        xarray.testing.assert_identical(found.load(), theirs[name].compute())
        found.close(), theirs[name].close()
    assert not is_open(path)


@pytest.mark.parametrize("opener", [xarray.open_dataset, xarray.open_datatree, xarray.open_groups])
@pytest.mark.parametrize("keywords", [{"group": "nowhere"}, {"misspelt": 1}], ids=str)
def test_a_failure_names_its_cause_and_closes_the_file(path, opener, keywords):
    with pytest.raises((OSError, TypeError), match=r"nowhere|misspelt") as caught:
        opener(path, engine="vfd", **keywords)
    assert caught.value and not is_open(path)


def test_only_what_needs_a_driver_is_claimed(path, plain, tmp_path):
    guess = xarray.backends.list_engines()["vfd"].guess_can_open
    put(tmp_path / "raw", b"not HDF5 at all", striped())
    os.mkfifo(tmp_path / "pipe")
    others = plain, tmp_path, tmp_path / "raw", tmp_path / "pipe", "missing", "memory://a.nc", b""
    assert guess(path) and guess(str(path)) and not any(map(guess, others))
    next(tmp_path.glob("set.nc*_2_of_3")).unlink()
    with pytest.raises(vfd.DamagedError, match="_2_of_3"):
        xarray.open_dataset(path)


def test_each_group_of_a_tree_is_named_after_its_commit(path):
    name = str(path)
    with (
        vfd.h5.File(name, "r+", journal=True) as file,
        xarray.open_datatree(name, chunks={}) as old,
    ):
        file["sea/deep/cold"][...] = 7
        file.flush()
        with xarray.open_datatree(name, chunks={}) as new:
            change = new["sea/deep/cold"].data - old["sea/deep/cold"].data
            assert list(change.compute()) == [7, 6, 5, 4]


@pytest.mark.slow
def test_a_pickled_tree_is_computed_in_another_process(path, tmp_path):
    with xarray.open_datatree(path, chunks={"time": 1}) as tree:
        (tmp_path / "pickle").write_bytes(pickle.dumps(tree))
    code = "import pickle; print(pickle.load(open('pickle', 'rb'))['sea/salt'].values.sum())"
    assert succeeds(script(code, cwd=tmp_path)).split() == ["132.0"]


class Guarded(MemoryFileSystem):
    protocol = "guarded"

    def __init__(self, password=None):
        if password != "sesame":
            raise ValueError("wrong password")
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("guarded://"))


def test_storage_options_reach_the_store(plain):
    fsspec.register_implementation("guarded", Guarded, clobber=True)
    url, options = "guarded://xarray/a.nc", {"storage_options": {"password": "sesame"}}
    Guarded("sesame").pipe_file(url, plain.read_bytes())
    with pytest.raises(ValueError, match="password"):
        xarray.open_dataset(url, engine="vfd")
    for driver in None, "fsspec":
        with xarray.open_datatree(url, engine="vfd", driver=driver, chunks={}, **options) as tree:
            xarray.testing.assert_identical(pickle.loads(pickle.dumps(tree)).load(), forest())
    with pytest.raises(vfd.OptionError, match="storage_options"):
        xarray.open_dataset(url, engine="vfd", driver="log", **options)
    xarray.open_dataset(plain, engine="vfd", **options).close()  # As h5netcdf, it ignores them.
