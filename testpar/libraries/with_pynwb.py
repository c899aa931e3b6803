"""Ranks fill two NWB files: one that they create together, and one that rank 0 has laid out."""

from datetime import UTC, datetime

import numpy as np
from hdmf.backends.hdf5 import H5DataIO
from mpi4py import MPI
from pynwb import NWBHDF5IO, NWBFile, TimeSeries

comm = MPI.COMM_WORLD


def session():
    start = datetime(2020, 1, 2, tzinfo=UTC)
    nwb = NWBFile(session_description="a session", identifier="one", session_start_time=start)
    empty = H5DataIO(shape=(comm.size, 5), dtype=np.dtype("i8"), maxshape=(None, 5))
    nwb.add_acquisition(TimeSeries(name="voltage", data=empty, unit="V", rate=100.0))
    nwb.add_acquisition(TimeSeries(name="cue", data=[1.0, 2.0], unit="s", timestamps=[0.5, 1.5]))
    nwb.add_trial(start_time=0.0, stop_time=1.0, tags=["first", "easy"])
    return nwb


with NWBHDF5IO("together.nwb", "w", comm=comm) as io:
    io.write(nwb := session())
    nwb.acquisition["voltage"].data.dataset[comm.rank] = comm.rank + np.arange(5)

if comm.rank == 0:
    with NWBHDF5IO("laid_out.nwb", "w") as io:
        io.write(session())
comm.Barrier()

with NWBHDF5IO("laid_out.nwb", "r+", comm=comm) as io:
    io.read().acquisition["voltage"].data[comm.rank] = comm.rank + np.arange(5)

for path in ("together.nwb", "laid_out.nwb"):
    with NWBHDF5IO(path, "r", comm=comm) as io:
        nwb = io.read()
        assert nwb.acquisition["voltage"].data[:, 0].tolist() == list(range(comm.size))
        assert list(nwb.trials["tags"][0]) == ["first", "easy"]
