"""dask's worker processes read a netCDF-4 file, whatever driver it is stored with."""

import sys

import dask
import xarray

if __name__ == "__main__":
    with (
        dask.config.set(scheduler="processes", num_workers=2),
        xarray.open_dataset(sys.argv[1], engine="vfd", chunks={"time": 2}) as ocean,
    ):
        assert ocean.heat.chunks is not None, "the values were not left to dask"
        ocean.heat.mean("x", keep_attrs=True).compute().to_netcdf("mean.nc", engine="h5netcdf")
