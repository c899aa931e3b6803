"""Each rank writes its part of a netCDF-4 file, and then adds a time step to it."""

import h5netcdf
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
mine = slice(4 * comm.rank, 4 * (comm.rank + 1))
x = np.arange(4 * comm.size)

with h5netcdf.File("ocean.nc", "w", driver="mpio", comm=comm) as f:
    f.attrs["title"] = "an ocean"
    f.dimensions = {"time": None, "x": len(x)}
    f.create_variable("x", ("x",), "i4")[mine] = x[mine]
    heat = f.create_variable("heat", ("time", "x"), "f8", fillvalue=-1.0, chunks=(1, 3))
    heat.attrs["units"] = "K"
    f.resize_dimension("time", 2)
    heat[0, mine] = x[mine] / 2
    kind = f.create_enumtype(np.uint8, "kind_t", {"sea": 0, "land": 1, "unknown": 9})
    cover = f.create_group("surface").create_variable("cover", ("x",), kind, fillvalue=9)
    cover[mine] = (x[mine] % 2).astype("u1")

with h5netcdf.File("ocean.nc", "a", driver="mpio", comm=comm) as f:
    f.resize_dimension("time", 3)
    f["heat"][2, mine] = f["heat"][0, mine] + 100

with h5netcdf.File("ocean.nc", "r", driver="mpio", comm=comm) as f:
    assert f["heat"].dimensions == ("time", "x")
    assert f["heat"][2].tolist() == (x / 2 + 100).tolist()
