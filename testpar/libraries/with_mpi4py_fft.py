"""mpi4py-fft stores a distributed array, slices of it and its transform, and reads them again."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, HDF5File, newDistArray

comm = MPI.COMM_WORLD
shape = (15, 16, 17)
whole = np.random.default_rng(0).random(shape)
fft = PFFT(comm, shape, planner_effort="FFTW_ESTIMATE")
u = newDistArray(fft, forward_output=False)

fields = HDF5File("fields.h5", mode="w")
for step in range(3):
    u[:] = whole[u.local_slice()] + step
    fields.write(step, {"u": [u, (u, np.s_[:, 4, :]), (u, np.s_[5, 5, :])]})

spectrum = fft.forward(u, newDistArray(fft))
spectrum.write("spectrum.h5", "spectrum", 0)

fields.read(u, "u", step=1)
assert (u == whole[u.local_slice()] + 1).all()

# This goes through a parallel file, which rank 0 then opens by itself.
line = u.get((slice(None), 3, 2))
assert comm.rank > 0 or (line == whole[:, 3, 2] + 1).all()
