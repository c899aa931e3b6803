"""Whole jobs that go wrong: each must end, within its time limit, and say why."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import get, names, script, stock_contents, succeeds

import vfd

START = """
        import sys, time, helpers, vfd
        from mpi4py import MPI
        comm, driver = MPI.COMM_WORLD, helpers.striped(concentrators=2)
"""

# These each wait out the ten seconds of grace, so they run side by side.
SLOW_FAILURES = {
    "the others wait in a barrier": """
        with vfd.open("f", "w", driver=driver, comm=comm):
            assert comm.rank, "planted"
            comm.Barrier()
    """,
    "the same in HDF5": """
        with vfd.h5.File("f", "w", comm=comm) as file:
            file["x"] = 1
            assert comm.rank, "planted"
            comm.Barrier()
    """,
    "no with": """
        file = vfd.h5.File("f", "w", driver=driver, comm=comm)
        assert comm.rank, "planted"
        comm.Barrier()
    """,
    "between two files": """
        vfd.open("f", "w", comm=comm).close()
        assert comm.rank, "planted"
        vfd.open("f", "w", comm=comm).close()
    """,
    "the others come late": """
        try:
            with vfd.open("f", "w", driver=driver, comm=comm) as file:
                file.allocate(4000)
                assert comm.rank, "planted"
                comm.Barrier()
                file.write(0, bytes(4000))  # The failed rank's concentrator still serves.
                print("served", flush=True)
        except AssertionError:
            comm.Barrier()
        except vfd.RankError:
            print("RankError", flush=True)
        comm.Barrier()
        vfd.open("f", "w", comm=comm).close()
    """,
}


@pytest.fixture(scope="module")
def slow_failures(tmp_path_factory):
    with ThreadPoolExecutor(len(SLOW_FAILURES)) as pool:
        return {
            name: pool.submit(script, START + code, ranks=2, cwd=tmp_path_factory.mktemp("job"))
            for name, code in SLOW_FAILURES.items()
        }


@pytest.mark.parametrize("name", list(SLOW_FAILURES)[:-1])
def test_one_ranks_exception_ends_the_job_with_its_traceback(slow_failures, name):
    result = slow_failures[name].result()
    assert result.status != 0
    assert "AssertionError: planted" in result.output


def test_ranks_that_come_late_still_hear_of_it(slow_failures):
    assert succeeds(slow_failures["the others come late"].result()).split() == [
        "served",
        "RankError",
    ]


def test_an_uncaught_exception_in_with(tmp_path):
    code = """
        with vfd.open("f", "w", driver=driver, comm=comm):
            assert comm.rank != 1, "planted"
    """
    result = script(START + code, ranks=3, cwd=tmp_path)
    assert result.status != 0
    assert "planted" in result.output
    assert "rank 1 left the file" in result.output


@pytest.mark.parametrize("ending", ["", "MPI.Finalize()"])
def test_files_that_are_left_open(tmp_path, ending):
    code = f"""
        raw = vfd.open("raw", "w", driver=driver, comm=comm)
        raw.write(raw.allocate(3) + comm.rank, b"x")
        file = vfd.h5.File("f.h5", "w", driver=driver, comm=comm)
        file.create_dataset("d", (2,), "i4")[comm.rank] = 5
        {ending}
    """
    assert succeeds(script(START + code, ranks=2, cwd=tmp_path)) == ""
    assert get(tmp_path / "raw") == b"xx\0"
    assert stock_contents(tmp_path / "f.h5")["d"][1][2] == "[5, 5]"


def test_without_thread_multiple(tmp_path):
    code = """
        for name in "subfiling", "mpio":
            try:
                with vfd.open("f", "w", driver=name, comm=comm):
                    assert comm.rank
            except Exception as error:
                print(comm.allgather(repr(error)))
    """
    lower = "\n        import mpi4py; mpi4py.rc.thread_level = 'funneled'"
    output = succeeds(script(lower + START + code, ranks=2, cwd=tmp_path))
    assert "mpi4py.rc.thread_level = " in output
    assert "RankError" in output


def test_mpi_io_never_waits_for_our_own_lock(tmp_path):
    """Open MPI locks the bytes that it writes, which on many file systems conflicts with flock."""
    code = """
        import fcntl, locks, pytest
        fcntl.flock = locks.flock_as_on_nfs
        for how in {}, {"staged": True}:
            with vfd.open("f", "w", driver="mpio", comm=comm, **how) as file:
                file.write(file.allocate(2) + comm.rank, b"x")
                with pytest.raises(BlockingIOError):
                    vfd.open("f", "w", comm=comm)
    """
    succeeds(script(START + code, ranks=2, cwd=tmp_path, limit=30))
    assert (names(tmp_path), get(tmp_path / "f")) == (["f"], b"xx")


@pytest.mark.mpich
def test_two_nodes_get_a_concentrator_each(tmp_path):
    code = """
        for per_node in 1, 2:
            driver = vfd.get_driver("subfiling", stripe_size=512, concentrators_per_node=per_node)
            with vfd.open(f"f{per_node}", "w", driver=driver, comm=comm) as file:
                file.write(file.allocate(4000) + 1000 * comm.rank, bytes([comm.rank]) * 1000)
    """
    succeeds(script(START + code, ranks=4, cwd=tmp_path, env={"MPIR_CVAR_NUM_CLIQUES": "2"}))
    for per_node in (1, 2):
        assert len(list(tmp_path.glob(f"f{per_node}*_of_*"))) == 2 * per_node
        assert get(tmp_path / f"f{per_node}")[::1000] == bytes(range(4))


@pytest.mark.slow
@pytest.mark.parametrize("name, victim", [("mpio", 0), ("subfiling", 1)])
def test_killing_a_rank_of_a_staged_checkpoint(tmp_path, name, victim):
    code = """
        import itertools, os
        name, victim, last = sys.argv[1], *map(int, sys.argv[2:])
        agree, steps = vfd.Team._agree, itertools.count()

        def agree_or_die(*arguments, **keywords):
            if next(steps) == last and comm.rank == victim:
                os.kill(os.getpid(), 9)
            return agree(*arguments, **keywords)

        vfd.Team._agree = agree_or_die
        with vfd.h5.File("f", "w", driver=helpers.driver_named(name), comm=comm, staged=True) as f:
            f.create_dataset("d", (2, 900), "i8")[comm.rank] = last
        comm.rank or print(next(steps))
    """

    def write(last):
        result = script(START + code, name, victim, last, ranks=2, cwd=tmp_path)
        with vfd.h5.File(tmp_path / "f") as file:
            (value,) = set(file["d"][...].flat)
        return result, value

    result, value = write(-1)
    steps, files, replaced = int(succeeds(result)), len(names(tmp_path)), []
    for last in sorted({*range(5, steps, 8), *range(steps - 4, steps)}):
        before, (result, value) = value, write(last)
        assert result.status != 0 and value in (before, last)
        replaced.append(value == last)
    assert not replaced[0] and replaced[-1]
    succeeds(write(-2)[0])
    assert len(names(tmp_path)) == files
