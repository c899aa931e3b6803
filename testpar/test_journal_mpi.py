"""Journals on several ranks: a job that is killed at any system call, and readers beside it."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import crashes
import live
import numpy as np
import pytest
from helpers import ROOT, driver_named, get, names, noise, put, run, script, succeeds

import vfd
from vfd._file.journal import writer
from vfd.testing._launch import command

DRIVERS = ["posix", "mpio", "subfiling"]
slow = pytest.mark.slow


@pytest.mark.mpi(2, pytest.param(3, marks=slow))
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("ending", ["abort", "all raise", "one raises", "mismatch", "one fails"])
def test_rolling_back_on_all_ranks(comm, folder, driver, ending):
    path, last = folder / "f", comm.rank == comm.size - 1
    put(path, noise(6000), driver_named(driver), comm=comm)
    mine = vfd.Selection(6000)[comm.rank :: comm.size]
    raised = {"abort": AssertionError, "mismatch": vfd.MismatchError, "one fails": vfd.AddressError}
    with (
        pytest.raises(raised.get(ending, (KeyError, vfd.RankError))),
        vfd.open(path, "r+", driver=driver, comm=comm, journal=True) as file,
    ):
        for value in (1, 2):
            file.flush()
            part = vfd.Part(0, mine, np.full(mine.shape, value, np.uint8))
            file.write_selection(part, transfer="collective")
        file.write(file.allocate(comm.size) + comm.rank, b"x")
        if ending == "abort":
            file.abort()
            raise AssertionError
        if ending == "all raise" or (ending == "one raises" and last):
            raise KeyError
        if ending == "mismatch":
            file.allocate(comm.rank)
        if ending == "one fails" and last:
            with pytest.raises(vfd.AddressError):
                file.write(file.eoa, b"x")
        file.flush()
    comm.Barrier()
    assert "f.vfd-journal" not in names(folder) and get(path) == b"\1" * 6000


@pytest.mark.mpi(2)
@pytest.mark.parametrize("driver", DRIVERS)
def test_ranks_read_one_commit_together(comm, folder, driver):
    path, how = folder / "f", {"driver": driver_named(driver), "comm": comm, "journal": True}
    mine = vfd.Selection(4000)[comm.rank :: 2]

    def seen():
        values = np.empty(2000, np.uint8)
        reader.read_selection(vfd.Part(0, mine, values), transfer="collective")
        return set(values.tolist())

    put(path, b"\1" * 4000, **how)
    with vfd.open(path, **how) as reader, vfd.open(path, "r+", **how) as file:
        for value in (2, 3):
            file.set_eoa(10)
            file.truncate()
            assert seen() == {value - 1}
            file.set_eoa(4000)
            file.write_selection(vfd.Part(0, mine, np.full(2000, value, np.uint8)))
            assert not reader.refresh()
            file.flush()
            assert seen() == {value - 1} and reader.refresh() and seen() == {value}


@pytest.mark.mpi(2)
@pytest.mark.parametrize("driver", ["mpio", pytest.param("subfiling", marks=slow)])
@pytest.mark.parametrize("victim", [0, -1])
@pytest.mark.parametrize("every", [11, pytest.param(3, marks=slow)])
def test_failing_each_call_on_one_rank(comm, folder, driver, victim, every):
    job, path, pwrite = crashes.Raw("r+"), folder / "f", os.pwrite
    calls = commits = 0

    def write_or_fail(*arguments):
        nonlocal calls
        calls += 1
        if calls == number and comm.rank == victim % comm.size:
            crashes.fail()
        return pwrite(*arguments)

    def committed():
        nonlocal commits
        commits += 1

    number = 1 - every
    while number := number + every:
        put(path, job.old, driver_named(driver), comm=comm)
        calls = commits = 0
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "pwrite", write_or_fail)
            try:
                job.run(path, committed, comm=comm, journal=True, barrier=False)
            except (OSError, vfd.RankError):
                pass
            else:
                break
        comm.Barrier()
        with vfd.together(comm):
            if comm.rank == 0:
                crashes.check_wreck(job, path, commits)
    assert number > 10 and get(path) == job.states[-1]


@pytest.mark.parametrize("driver", ["posix", pytest.param("subfiling", marks=slow)])
def test_a_reader_beside_a_parallel_writer(tmp_path, driver):
    put(tmp_path / "f", bytes(4000), driver_named(driver))
    live.watch_a_writer(tmp_path / "f", ranks=2)


# One rank pauses before each of its system calls. All ranks are then stopped, so the folder is
# just as it would be if the job were killed, and one job gives every such state.


def pausing_job(job_name, driver, victim):
    comm, job, commits = vfd.load_mpi().COMM_WORLD, crashes.job_named(job_name), []
    ranks = comm.gather(os.getpid(), victim % comm.size)
    writer.FULL_RECORDS = 24
    if ranks:
        ask, answer = os.open("ask", os.O_WRONLY), os.open("answer", os.O_RDONLY)

        def pause(name):
            os.write(ask, f"{len(commits)} {' '.join(map(str, ranks))}\n".encode())
            os.read(answer, 1)

        crashes.at_each_call(pause)
    how = {"driver": driver_named(driver), "comm": comm, "journal": True}
    job.run(Path("run/f").absolute(), lambda: commits.append(1), **how)
    crashes.at_each_call(None)


def frozen_copy(folder, ranks):
    def is_stopped(rank):
        threads = Path(f"/proc/{rank}/task").glob("*/stat")
        return all(stat.read_text().rpartition(")")[2].split()[0] == "T" for stat in threads)

    try:
        for rank in ranks:
            os.kill(rank, signal.SIGSTOP)
        while not all(map(is_stopped, ranks)):
            time.sleep(0.0005)
        return crashes.files_of(folder)
    finally:
        for rank in ranks:
            os.kill(rank, signal.SIGCONT)


@slow
@pytest.mark.parametrize(
    "job_name, driver, victim",
    [
        *((f"raw {mode}", "mpio", victim) for mode, victim in (("w", 0), ("r+", -1))),
        *(("raw r+", "subfiling", victim) for victim in (0, -1)),
        ("raw r+", "posix", -1),
        *(("hdf5 earliest", "mpio", victim) for victim in (0, -1)),
        ("hdf5 latest", "subfiling", 0),
    ],
)
def test_a_job_that_dies_at_each_system_call(tmp_path, job_name, driver, victim):
    job, folder, wrecks = crashes.job_named(job_name), tmp_path / "run", []
    folder.mkdir()
    job.prepare(folder / "f", driver_named("posix" if driver == "mpio" else driver))
    for name in ("ask", "answer"):
        os.mkfifo(tmp_path / name)
    with (
        open(tmp_path / "ask", "r+b", buffering=0) as asks,
        open(tmp_path / "answer", "r+b", buffering=0) as answers,
        ThreadPoolExecutor(1) as pool,
    ):
        how = {"ranks": 2, "cwd": tmp_path, "limit": 300}
        running = pool.submit(run, __file__, job_name, driver, victim, **how)
        running.add_done_callback(lambda _: asks.write(b"\n"))
        while words := asks.readline().split():
            commits, *ranks = map(int, words)
            if (wreck := (commits, frozen_copy(folder, ranks))) not in wrecks[-1:]:
                wrecks.append(wreck)
            answers.write(b".")
        succeeds(running.result())
    seen = set()
    # HDF5 takes long to check, so it has every third state, unless VFD_EVERY_CALL is set.
    every = 3 if "hdf5" in job_name and not os.environ.get("VFD_EVERY_CALL") else 1
    for commits, files in wrecks[::every]:
        crashes.restore(folder, files)
        seen.add(crashes.check_wreck(job, folder / "f", commits))
    assert len(wrecks) > 10 and seen >= set(range(len(job.states) - 1))


@pytest.mark.parametrize("driver", [pytest.param("mpio", marks=slow), "subfiling"])
def test_a_real_kill_and_a_recovery_on_other_ranks(tmp_path, driver):
    put(tmp_path / "f", noise(6000), driver_named("posix" if driver == "mpio" else driver))
    start = "import os, vfd; comm = vfd.load_mpi().COMM_WORLD"
    code = f"""{start}
file = vfd.open("f", "r+", comm=comm, journal=True)
for turn in range(comm.size):
    turn == comm.size - 1 - comm.rank and file.write(1000 * comm.rank, bytes([turn]) * 3000)
    comm.Barrier()
comm.rank and os.kill(os.getpid(), 9)
comm.Barrier()
    """
    assert script(code, ranks=2, cwd=tmp_path).status != 0
    assert get(tmp_path / "f") == noise(6000)
    succeeds(script(f"{start}; assert vfd.recover('f', comm=comm)", ranks=3, cwd=tmp_path))
    assert "f.vfd-journal" not in names(tmp_path) and get(tmp_path / "f") == noise(6000)


@slow
def test_an_hdf5_run_that_is_killed_watched_and_restarted(tmp_path):
    """The demo checks every step that its reader sees."""
    launcher = command(2)
    mpiexec = launcher[: launcher.index("-n")]
    output = succeeds(run(ROOT / "examples" / "restart.py", tmp_path, *mpiexec))
    assert "3 ranks go on from step 4" in output and "step 8 is whole" in output


if __name__ == "__main__":
    pausing_job(sys.argv[1], sys.argv[2], int(sys.argv[3]))
