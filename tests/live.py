"""A journalled writer in another process, on any number of ranks, and a reader that watches it."""

import errno
import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from helpers import run, succeeds

import vfd
from vfd._file.journal import writer

COMMITS = int(os.environ.get("VFD_LIVE_COMMITS", 20))  # How many the reader must see.


def length_at(step):
    return 500 + step * 37 % 400


def write(path, comm):
    """Each commit has another length, and its number in every element."""
    writer.FULL_RECORDS = 100
    with vfd.open(path, "r+", comm=comm, journal=True) as file:
        rank, ranks = file.team.rank, file.team.size
        for step in itertools.count(1):
            file.set_eoa(8 * length_at(step))
            file.truncate()
            # Each element is written twice, by different ranks, with only a barrier between.
            for turn, value in enumerate((-1, step)):
                share = vfd.Selection(length_at(step))[(rank + turn) % ranks :: ranks]
                transfer = "collective" if step % 3 == turn else "independent"
                part = vfd.Part(0, share, np.full(share.shape, value))
                file.write_selection(part, transfer=transfer)
                if comm:
                    comm.Barrier()
            file.flush(sync=False)
            if file.team.from_first("stop", Path(f"{path}.enough").exists):
                break
    if rank == 0:
        print(step)


def look(reader):
    """The commit that the reader shows, each time that it reads."""
    try:
        reads = [np.frombuffer(reader.read(0, reader.eoa), np.int64) for _ in range(3)]
    except vfd.DamagedError as error:
        assert error.errno == errno.ESTALE, error
        return None
    (step,) = set(np.concatenate(reads).tolist())
    assert len(reads[0]) == length_at(step)
    return step


def watch_a_writer(path, ranks):
    """`path` holds commit 0. The writer goes on until one reader has seen enough commits."""
    seen = [0]
    with vfd.open(path, journal=True) as reader, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(run, __file__, path, ranks or "", ranks=ranks, limit=60 + COMMITS)
        try:
            while len(seen) < COMMITS and not writing.done():
                reader.refresh()
                if (step := look(reader)) not in (None, seen[-1]):
                    assert step > seen[-1]
                    seen.append(step)
                    with vfd.open(path) as another:
                        assert another.journal and look(another) not in range(step)
        finally:
            Path(f"{path}.enough").touch()
        last = int(succeeds(writing.result()))
        reader.refresh()
        assert look(reader) == last and len(seen) == COMMITS


if __name__ == "__main__":
    signal.alarm(60 + COMMITS)  # In case the reader has died.
    write(sys.argv[1], vfd.load_mpi().COMM_WORLD if sys.argv[2] else None)
