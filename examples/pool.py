"""`make demo`: a pool of workers writes one HDF5 file, with no MPI. One of them is killed."""

import multiprocessing
import os
import signal
import sys
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import vfd

SAMPLES, UNLUCKY = 200, 13


def work(shared, number, *, dies=False):
    with shared.create_group(f"samples/{number}") as group:
        group.create_dataset("image", data=np.full((256, 256), number), compression="gzip")
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        group.attrs["worker"] = os.getpid()
    shared["scores"][number] = number / 2


def main(path):
    print(f"3 workers write {SAMPLES} groups, and rows of one compressed array, into one file")
    with vfd.h5.File(path, "w") as file:
        scores = file.create_dataset("scores", (SAMPLES, 1000), "f4", compression="gzip")
        with file.share(scores) as shared, multiprocessing.Pool(3) as pool:
            doomed = multiprocessing.Process(target=partial(work, shared, UNLUCKY, dies=True))
            doomed.start()
            doomed.join()
            print(f"  a worker was killed in the middle of sample {UNLUCKY}, which is done again")
            pool.map(partial(work, shared), range(SAMPLES))
    with h5py.File(path) as file:
        for number in range(SAMPLES):
            assert (file[f"samples/{number}/image"][:] == number).all()
            assert (file["scores"][number] == number / 2).all()
        workers = {group.attrs["worker"] for group in file["samples"].values()}
    print(f"Stock h5py finds all the work of {len(workers)} workers in {os.path.relpath(path)}.")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1], "pool.h5"))
