"""A file's life on several ranks: children, failed exits, refusals, locks and cut journals."""

import fcntl
import io
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from forks import Child, in_child
from helpers import driver_named, get, names, put, run, succeeds
from locks import flock_as_on_nfs

import vfd
import vfd.h5

pytestmark = pytest.mark.slow
all_drivers = pytest.mark.parametrize("driver", ["posix", "mpio", "subfiling"])


@pytest.mark.mpi(2)
@all_drivers
@pytest.mark.parametrize("journal", [False, True])
def test_a_ranks_child_is_no_rank(comm, folder, driver, journal):
    path, mine = folder / "f", 512 * comm.rank
    with vfd.open(path, "w", driver=driver_named(driver), comm=comm, journal=journal) as file:
        file.write_same(file.allocate(1024), b"1" * 1024)

        def work():
            for call in (file.flush, file.truncate, file.refresh, lambda: file.read_same(0, 1)):
                with pytest.raises(io.UnsupportedOperation):
                    call()
            try:
                assert file.read(mine, 1) == b"1"
                file.write(mine, b"2")
            except io.UnsupportedOperation:
                return b"1"
            finally:
                file.close()
            return b"2"

        expected = in_child(work)
        assert expected == (b"1" if journal else b"2") or driver == "subfiling"
        file.flush(sync=False)
    assert get(path)[mine : mine + 1] == expected


@pytest.mark.mpi(2)
def test_no_aggregator_rewrites_gaps_while_any_ranks_child_writes(comm, folder):
    def steps():
        yield rank and file.write(16, np.int64(3))

    rank, count = comm.rank, 4000
    with vfd.open(folder / "f", "w", driver="posix", comm=comm) as file:
        file.write_same(file.allocate(24 * count), bytes(24 * count))
        mine = vfd.Part(0, vfd.Selection((count, 3))[:, comm.rank], np.ones(count, "i8"))

        def reads_of_gaps():
            with mock.patch("os.preadv", wraps=os.preadv) as preadv:
                file.write_selection(mine, transfer="collective")
            return comm.allreduce(preadv.call_count)

        assert reads_of_gaps()
        with Child(steps) as child:
            child.step()
            assert not reads_of_gaps()
        assert reads_of_gaps()
    assert np.frombuffer(get(folder / "f"), "i8")[:6].tolist() == [1, 1, 3, 1, 1, 0]


class Counting(vfd.WrapperHandle):
    def write(self, addr, data, context):
        return self.inner.write(addr, data, context)


class Unforeseen(vfd.Wrapper):
    """It cannot work on ranks, and `wrap` does not show that."""

    name, handle_class = "unforeseen", Counting

    def wrap(self, inner, request):
        return self.handle_class(inner)


@pytest.mark.mpi(2)
@all_drivers
@pytest.mark.parametrize("refusal", ["wrapper", "options"])
def test_an_open_that_the_ranks_refuse_leaves_the_old_file(comm, folder, driver, refusal):
    put(folder / "f", b"precious", driver_named(driver), comm=comm)
    before = names(folder)
    comm.Barrier()
    differing = vfd.get_driver(driver, tuning=f"window={1 + comm.rank}M")
    with pytest.raises((vfd.OptionError, vfd.MismatchError)):
        new = Unforeseen(driver) if refusal == "wrapper" else differing
        vfd.open(folder / "f", "w", driver=new, comm=comm)
    assert get(folder / "f") == b"precious" and names(folder) == before


@pytest.mark.mpi(2)
@all_drivers
@pytest.mark.parametrize("kind", ["nfs", "gpfs"])
@pytest.mark.parametrize("locking", [True, False])
def test_a_live_job_is_never_rolled_back(comm, folder, driver, kind, locking):
    path, flock = folder / "f", flock_as_on_nfs if kind == "nfs" else lambda *_: None
    put(path, b"11", driver_named(driver), comm=comm)
    how = {"driver": driver, "comm": comm, "journal": True, "locking": locking}
    with mock.patch.object(fcntl, "flock", flock), vfd.open(path, "r+", **how) as file:
        file.write(comm.rank, b"2")
        with vfd.together(comm), pytest.raises(BlockingIOError):
            vfd.recover(path, comm=comm)
    assert get(path) == b"22"


@pytest.mark.mpi(2)
def test_a_journal_of_ranks_that_was_cut_short_is_refused(comm, folder):
    path, copy = folder / "f", folder / f"copy {comm.rank}"
    put(path, b"1" * 2000, comm=comm)
    with vfd.open(path, "r+", comm=comm, journal=True) as file:
        file.write(1000 * comm.rank, b"2" * 1000)
        comm.Barrier()
        shutil.copy(path, copy)
        journal = Path(f"{path}.vfd-journal").read_bytes()
    for size in 8192, 1 << 19, 1 << 20, (1 << 20) + 4096, len(journal) - 64:
        Path(f"{copy}.vfd-journal").write_bytes(journal[:size])
        with pytest.raises(vfd.DamagedError):
            vfd.recover(copy)
        assert copy.read_bytes() == b"2" * 2000
    Path(f"{copy}.vfd-journal").write_bytes(journal)
    assert vfd.recover(copy) and copy.read_bytes() == b"1" * 2000


@pytest.mark.mpi(2)
@all_drivers
def test_ranks_open_a_version_together_or_all_raise(comm, folder, driver):
    path = folder / "f"
    with vfd.open(path, "w", driver=driver_named(driver), comm=comm, journal=True) as writer:
        writer.write(writer.allocate(2) + comm.rank, b"1")
        writer.flush(sync=False)
        with vfd.open(path, comm=comm) as reader:
            version = reader.version
        writer.write(comm.rank, b"2")
        writer.flush(sync=False)
        assert get(path, comm=comm, version=version) == get(path, version=version) == b"11"
        comm.Barrier()
    with pytest.raises(vfd.DamagedError):
        get(path, comm=comm, version=version)


@pytest.mark.mpi(2)
@all_drivers
def test_closed_files_on_ranks_hold_no_descriptors(comm, folder, driver):
    kept, counts = [], []
    for _ in range(3):
        with vfd.h5.File(folder / "f", "w", driver=driver, comm=comm, journal=True) as file:
            file["x"] = [1]
            file.flush()
        kept.append(file)
        counts.append(len(names("/dev/fd")))
    assert counts[1] == counts[2]


JOB = """
import os, sys, h5py
from mpi4py import MPI
comm = MPI.COMM_WORLD
def opened(name):
    return h5py.File(name, "w", driver="mpio", comm=comm)
"""
HALF_A_STEP = """
def main(status):
    global f
    f = opened("f")
    f.create_dataset("a", (2,), "i4")[comm.rank] = 1
    f.flush()
    f["a"][comm.rank] = 2
    return status
"""


def job(tmp_path, code, *flags):
    (tmp_path / "job.py").write_text(JOB + code)
    return run("-m", "vfd", "run", *flags, "job.py", ranks=2, cwd=tmp_path)


def test_a_job_commits_nothing_at_exit_if_one_rank_fails(tmp_path):
    result = job(tmp_path, HALF_A_STEP + "sys.exit(main(comm.rank))", "--journal")
    assert result.status, result.output
    with vfd.h5.File(tmp_path / "f") as file:
        assert file["a"][:].tolist() == [1, 1], result.output


@pytest.mark.parametrize("flags", [["--journal"], ["--driver", "subfiling"]], ids=str)
def test_a_scratch_file_that_was_dropped_and_removed_does_not_fail_the_next_open(tmp_path, flags):
    code = """
opened("scratch").create_dataset("x", (4,), "i4")
comm.Barrier()
comm.rank or os.remove("scratch")
comm.Barrier()
with opened("result") as f:
    f["y"] = [1]
"""
    succeeds(job(tmp_path, code, *flags))
    with vfd.h5.File(tmp_path / "result") as file:
        assert file["y"][0] == 1
