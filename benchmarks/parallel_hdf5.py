"""Two ranks create, write and close an HDF5 file: with vfd, or with a parallel build of h5py.

The two cannot share a process, so the runner starts this for each.
"""

import h5py
import numpy as np
from harness import FOLDER, contest, wanted
from mpi4py import MPI
from shares import SHARES, block_3d, field

COMM = MPI.COMM_WORLD
PATH = FOLDER / "parallel.h5"

if h5py.get_config().mpi:
    WHO, File = "parallel h5py", h5py.File
else:
    from vfd.h5 import File

    WHO = "vfd"


def work(name, shape, key, *, ghosts=0, count=1, **layout):
    name = f"2 ranks, h5 {name}, write"
    if not wanted(name):
        return
    padded = np.pad(field(shape, key), ghosts)
    inside = tuple(slice(ghosts, length - ghosts) for length in padded.shape)

    def write():
        with File(PATH, "w", driver="mpio", comm=COMM) as file:
            for number in range(count):
                dataset = file.create_dataset(f"d{number}", shape, "f8", **layout)
                with dataset.collective:
                    dataset.write_direct(padded, inside, key)

    def right():
        with h5py.File(PATH, locking=False) as file:
            return len(file) == count and all(
                (d[...][key] == padded[inside]).all() for d in file.values()
            )

    def remove():
        if COMM.rank == 0:
            PATH.unlink(True)

    contest(name, {WHO: write}, remove, right, COMM, repeats=4)
    remove()


for title, share in SHARES.items():
    work(title, (4096, 4096), share(COMM))
work("3-D blocks with ghost cells", (256, 256, 256), block_3d(COMM), ghosts=2)
work("gzip", (4096, 4096), SHARES["rows"](COMM), chunks=(256, 512), compression=1, shuffle=True)
work("500 small datasets", (2, 100), (slice(COMM.rank, COMM.rank + 1), slice(None)), count=500)
