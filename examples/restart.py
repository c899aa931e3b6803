"""`make demo`: a run is killed in mid-step while another process watches, and then restarts.

    python examples/restart.py FOLDER MPIEXEC...

Heat spreads along a rod. Each step overwrites the temperatures, appends to a history and flushes.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

import vfd
import vfd.h5

CELLS, STEPS, FATAL_STEP = 6000, 8, 5


def exact(step):
    """The temperatures after so many steps, worked out in one go."""
    rod = np.sin(np.arange(CELLS) / 50.0)
    for _ in range(step):
        rod = spread(rod)
    return rod


def spread(rod):
    return (np.roll(rod, 1) + 2 * rod + np.roll(rod, -1)) / 4


def simulate(path, fatal_step):
    """On each rank of the job. It goes on from whatever step the file has reached."""
    comm = vfd.load_mpi().COMM_WORLD
    mine = np.s_[comm.rank * CELLS // comm.size : (comm.rank + 1) * CELLS // comm.size]
    with vfd.h5.File(path, "r+", comm=comm, journal=True) as file:
        rod, peaks = file["temperature"], file["peaks"]
        if comm.rank == 0:
            print(f"{comm.size} ranks go on from step {len(peaks)}", flush=True)
        for step in range(len(peaks) + 1, STEPS + 1):
            new = spread(rod[...])
            comm.Barrier()  # All have read the old temperatures.
            peaks.resize(step, axis=0)
            rod[mine] = new[mine]
            if comm.rank == comm.size - 1:
                if step == fatal_step:
                    print(f"rank {comm.rank} is killed in the middle of step {step}", flush=True)
                    os.kill(os.getpid(), signal.SIGKILL)
                peaks[-1] = new.max()
            file.flush()
            time.sleep(0.1)


def checked_step(file):
    step = len(file["peaks"])
    np.testing.assert_array_equal(file["temperature"][...], exact(step))
    np.testing.assert_array_equal(file["peaks"][...], [exact(i + 1).max() for i in range(step)])
    return step


def run_and_watch(file, command):
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    os.set_blocking(job.stdout.fileno(), False)
    shown = None
    while True:
        ended = job.poll() is not None
        for line in (job.stdout.buffer.read() or b"").decode().splitlines():
            if line.startswith(("rank ", "2 ranks", "3 ranks")):  # Not the launcher's lament.
                print(f"  job:     {line}")
        if file.refresh() and (step := checked_step(file)) != shown:
            print(f"  watcher: step {(shown := step)} is whole", flush=True)
        if ended:
            return job.returncode
        time.sleep(0.02)


def main(folder, *mpiexec):
    path = Path(folder, "rod.h5")
    path.parent.mkdir(parents=True, exist_ok=True)
    with vfd.h5.File(path, "w") as file:
        file["temperature"] = exact(0)
        file.create_dataset("peaks", (0,), "f8", maxshape=(None,))

    def job(ranks, fatal_step):
        return [*mpiexec, "-n", ranks, sys.executable, __file__, "simulate", path, str(fatal_step)]

    print("A journalled run is killed while a second process watches it")
    with vfd.h5.File(path, journal=True) as file:
        assert run_and_watch(file, job("2", FATAL_STEP)) != 0
        assert checked_step(file) == FATAL_STEP - 1
        print(f"It has left {', '.join(sorted(p.name for p in path.parent.glob('rod.*')))}")
        assert run_and_watch(file, job("3", 0)) == 0
    with h5py.File(path) as file:
        assert checked_step(file) == STEPS
    print(f"Stock h5py finds all {STEPS} steps, exactly as if nothing had happened.")


if sys.argv[1] == "simulate":
    simulate(sys.argv[2], int(sys.argv[3]))
else:
    main(*sys.argv[1:])
