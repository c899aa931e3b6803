"""`vfd.h5.to_netcdf` against xarray's own, and read by netCDF-C."""

import numpy as np
import pytest
from helpers import names, stock_contents

import vfd

xarray, dask = pytest.importorskip("xarray"), pytest.importorskip("dask")
each, slow = pytest.mark.parametrize, pytest.mark.slow
ENCODING = {
    "heat": {"zlib": True, "complevel": 2, "chunksizes": (4, 30, 50), "shuffle": True},
    "packed": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9, "zlib": True},
}


def weather():
    heat = np.random.default_rng(0).random((10, 60, 50))
    heat[0, 0, 0] = np.nan
    variables = {
        "heat": (("time", "y", "x"), heat, {"units": "K"}),
        "packed": (("time", "y", "x"), heat),
        "plain": (("y", "x"), heat[1].astype("f4")),
        "y": (("time", "y"), heat[:, :, 0]),
        "wet": ("x", heat[2, 0] > 0.5),
        "place": ("x", [f"p{i}" for i in range(50)]),
        "mean": 0.5,
    }
    days = np.datetime64("2020-01-01", "ns") + np.arange(10) * np.timedelta64(1, "D")
    dataset = xarray.Dataset(variables, {"time": days, "x": np.arange(50)}, {"title": "é"})
    return dataset.chunk(time=3, y=35, x=50)


def compare(folder, ours=(), **keywords):
    weather().to_netcdf(folder / "theirs.nc", engine="h5netcdf", encoding=ENCODING, **keywords)
    vfd.h5.to_netcdf(weather(), folder / "ours.nc", encoding=ENCODING, **keywords, **dict(ours))
    assert stock_contents(folder / "ours.nc") == stock_contents(folder / "theirs.nc")


def test_it_is_xarrays_file_and_netcdf_reads_it(tmp_path):
    compare(tmp_path, unlimited_dims="time")
    pytest.importorskip("netCDF4")
    with xarray.open_dataset(tmp_path / "ours.nc", engine="netcdf4") as found:
        xarray.testing.assert_allclose(found, weather(), atol=0.006)
        assert found["heat"].encoding["complevel"] == 2


@slow
def test_groups_appending_and_other_drivers(tmp_path):
    compare(tmp_path, {"driver": "subfiling"}, group="a/b")
    compare(tmp_path, group="c", mode="a")


@slow
@each("scheduler", ["processes", "cluster"])
def test_other_processes_write(tmp_path, scheduler):
    if scheduler == "cluster":
        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
        using = pytest.importorskip("distributed").Client(n_workers=2, **options)
    else:
        using = dask.config.set(scheduler="processes", num_workers=2)
    with using:
        vfd.h5.to_netcdf(weather().drop_vars("place"), tmp_path / "ours.nc", encoding=ENCODING)
    weather().drop_vars("place").to_netcdf(
        tmp_path / "theirs.nc", engine="h5netcdf", encoding=ENCODING
    )
    assert stock_contents(tmp_path / "ours.nc") == stock_contents(tmp_path / "theirs.nc")


@each(
    ("keywords", "error"),
    [
        ({}, ZeroDivisionError),
        ({"mode": "a"}, ZeroDivisionError),
        ({"format": "NETCDF3_CLASSIC"}, vfd.OptionError),
        ({"compute": False}, vfd.OptionError),
        ({"encoding": {"nothing": {}}}, KeyError),
        ({"unlimited_dims": ["nothing"]}, ValueError),
    ],
)
def test_a_failure_leaves_the_old_file(tmp_path, keywords, error):
    path, dataset = tmp_path / "f.nc", xarray.Dataset({"u": ("x", np.arange(4.0))})
    vfd.h5.to_netcdf(dataset, path)
    before = path.read_bytes()
    failing = dataset["u"].chunk(2).data.map_blocks(lambda x: x + 1 // int(x[0]), meta=np.ones(0))
    with pytest.raises(error):
        vfd.h5.to_netcdf(xarray.Dataset({"v": ("x", failing)}), path, **keywords)
    assert (path.read_bytes(), names(tmp_path)) == (before, ["f.nc"])


@slow
def test_the_classic_format_keeps_dasks_byte_strings(tmp_path):
    array = xarray.DataArray([b"ab", b"cd"], dims="x", name="code").chunk(1)
    vfd.h5.to_netcdf(array, tmp_path / "f.nc", format="NETCDF4_CLASSIC")
    with xarray.open_dataarray(tmp_path / "f.nc", engine="h5netcdf") as found:
        assert found.values.tolist() == [b"ab", b"cd"]
    with pytest.raises(ValueError, match="code"):
        vfd.h5.to_netcdf(array.assign_attrs(note=b"\xff"), tmp_path / "f.nc")
