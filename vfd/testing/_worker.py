"""One rank of a launch: runs the jobs in turn, under a watchdog."""

import faulthandler
import json
import os
import pickle
import shutil
import signal
import sys
import traceback
from pathlib import Path
from unittest import SkipTest

from vfd._ranks.mpi import load_mpi, poll

from ._runner import SKIPPED
from ._trial import Failure

# How long a failed rank waits for the others, who may be waiting for it in vain.
_PATIENCE = 3


def main(scratch: Path) -> None:
    with open(scratch / "jobs", "rb") as file:
        sys.path[:], ranks, timeout = pickle.load(file)
        comm = load_mpi().COMM_WORLD if ranks else None
        jobs = pickle.load(file)
    if comm is not None and comm.size != ranks:
        sys.exit("mpiexec and mpi4py are from different MPI libraries; set VFD_MPIEXEC")
    # The jobs' own messages can never be taken for ours.
    ours, rank = (None, 0) if comm is None else (comm.Dup(), comm.rank)
    log = scratch / f"rank-{rank}"
    with open(log, "w", buffering=1) as results, open(log.with_suffix(".stacks"), "w") as stacks:
        faulthandler.enable(stacks)
        # When one rank ends, the launcher ends the others: they too say where they were.
        faulthandler.register(signal.SIGTERM, stacks, chain=True)
        for number, job in enumerate(jobs):
            print('""', file=results)
            folder = scratch / str(number)
            folder.mkdir(exist_ok=True)
            faulthandler.dump_traceback_later(timeout, file=stacks)
            signal.setitimer(signal.ITIMER_REAL, timeout + 1)  # All have written theirs by then.
            failure = skip = ""
            try:
                job(comm, folder)
            except SkipTest as reason:
                skip = f"{SKIPPED}{reason}"
            except Failure as error:
                failure = "\n".join([str(error), *getattr(error, "__notes__", [])])
            except BaseException:
                failure = traceback.format_exc()
            print(json.dumps(failure or skip), file=results)
            if ours and not poll(ours.Ibarrier().Test, _PATIENCE if failure else timeout + 2):
                os._exit(1)
            if rank == 0:
                shutil.rmtree(folder, ignore_errors=True)
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
        faulthandler.unregister(signal.SIGTERM)
        faulthandler.enable()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
