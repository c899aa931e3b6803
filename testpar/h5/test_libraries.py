"""Other people's libraries, unedited, under `vfd run`. Stock h5py checks what they write.

The programs are in libraries/. Two of them write strings, which parallel h5py itself cannot.
"""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray
from helpers import ROOT, contents, get, names, put, run, stock_contents, striped, succeeds
from numpy.testing import assert_array_equal
from scipy import sparse

import vfd

pytestmark = pytest.mark.slow
each_way = pytest.mark.parametrize(
    ("ranks", "options"),
    [(3, []), (2, ["--driver", "subfiling"]), (2, ["--journal"])],
    ids=["mpio", "subfiling", "journal"],
)


def vfd_run(library, *arguments, folder, ranks=None, options=()):
    program = ROOT / "testpar" / "libraries" / f"with_{library}.py"
    command = ["-m", "vfd", "run", *options, program, *arguments]
    succeeds(run(*command, ranks=ranks, cwd=folder, limit=120))


def stock(path, options=()):
    """The file in stock h5py. It must be a subfiling set, to be joined, just if that was asked."""
    beside = [name for name in names(path.parent) if name.startswith(f"{path.name}.")]
    assert bool(beside) == ("subfiling" in options), beside
    if beside:
        stored, path = get(path), path.with_name("joined.h5")
        path.write_bytes(stored)
    return h5py.File(path)


@each_way
def test_h5netcdf_with_the_mpio_driver(tmp_path, ranks, options):
    vfd_run("h5netcdf", folder=tmp_path, ranks=ranks, options=options)
    x = np.arange(4 * ranks)
    with stock(tmp_path / "ocean.nc", options) as file:
        assert_array_equal(file["heat"], [x / 2, np.full(len(x), -1), x / 2 + 100])
        assert_array_equal(file["heat"].dims[1][0], x)
        assert_array_equal(file["surface/cover"], x % 2)
        assert h5py.check_enum_dtype(file["surface/cover"].dtype)["land"] == 1
        assert (file.attrs["title"], file["heat"].attrs["units"]) == ("an ocean", "K")


@each_way
def test_pynwb_creates_a_file_and_changes_one(tmp_path, ranks, options):
    vfd_run("pynwb", folder=tmp_path, ranks=ranks, options=options)
    # Rank 0 made the second one with a plain h5py.File, so it is an ordinary file in any case.
    for name, how in ("together.nwb", options), ("laid_out.nwb", []):
        with stock(tmp_path / name, how) as file:
            assert_array_equal(file["acquisition/voltage/data"], np.c_[:ranks] + np.arange(5))
            assert_array_equal(file["acquisition/cue/timestamps"], [0.5, 1.5])
            index = file["intervals/trials/tags_index"]
            assert file[index.attrs["target"]].asstr()[:].tolist() == ["first", "easy"]
            assert file["file_create_date"].asstr()[0].startswith("20")
            assert len(file.attrs["object_id"]) == 36


@each_way
def test_anndata_on_ranks(tmp_path, ranks, options):
    vfd_run("anndata", folder=tmp_path, ranks=ranks, options=options)
    counts = np.arange(12 * ranks).reshape(-1, 3) % 5
    with stock(tmp_path / "cells.h5ad", options) as file:
        found = anndata.io.read_elem(file["/"])
    assert_array_equal(found.X.toarray(), counts)
    assert_array_equal(found.layers["doubled"], 2 * counts)
    assert found.obs.kind.tolist() == ["B", "T"] * 2 * ranks
    assert (found.obs_names[-1], found.uns["note"]) == (f"cell{4 * ranks - 1}", "a test")


@pytest.mark.parametrize("driver", ["posix", striped()], ids=["posix", "subfiling"])
def test_anndata_in_one_process_without_vfd_run(tmp_path, driver):
    counts = np.arange(60, dtype="f4").reshape(20, 3) % 7
    cells = pd.DataFrame({"kind": pd.Categorical(list("BT") * 10)}, [f"c{n}" for n in range(20)])
    data = anndata.AnnData(sparse.csr_matrix(counts), obs=cells, layers={"dense": counts})
    with (
        vfd.h5.File(tmp_path / "ours.h5ad", "w", driver=driver) as ours,
        h5py.File(tmp_path / "theirs.h5ad", "w") as theirs,
    ):
        for file in (ours, theirs):
            anndata.io.write_elem(file, "/", data, dataset_kwargs={"compression": "gzip"})
            anndata.io.write_elem(file["layers"], "copied", file["layers/dense"])
        expected = contents(theirs)
    assert stock_contents(tmp_path / "ours.h5ad") == expected
    with vfd.h5.File(tmp_path / "ours.h5ad") as file:
        found = anndata.io.read_elem(file["/"])
        assert_array_equal(anndata.io.sparse_dataset(file["X"])[3:9].toarray(), counts[3:9])
    assert found.obs.equals(cells)
    assert_array_equal(found.layers["copied"], counts)


def test_xarray_reads_a_subfiling_set_in_the_processes_of_dask(tmp_path):
    heat = np.random.default_rng(0).random((8, 300))
    ocean = xarray.Dataset({"heat": (("time", "x"), heat, {"units": "K"})}, {"time": range(8)})
    encoding = {"heat": {"zlib": True, "chunksizes": (2, 100)}}
    ocean.to_netcdf(tmp_path / "plain.nc", engine="h5netcdf", encoding=encoding)
    put(tmp_path / "ocean.nc", (tmp_path / "plain.nc").read_bytes(), striped())
    vfd_run("xarray", "ocean.nc", folder=tmp_path)
    with stock(tmp_path / "mean.nc") as file:
        np.testing.assert_allclose(file["heat"], heat.mean(1), rtol=1e-12)
        assert file["heat"].attrs["units"] == "K"
