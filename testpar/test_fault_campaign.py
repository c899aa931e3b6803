"""Each storage call of a job fails in turn. The job ends with that error, or the right data."""

import errno
import itertools

import numpy as np
import pytest
from helpers import driver_named, get, stock_contents

import vfd

FIELD = np.arange(40 * 3000).reshape(40, 3000)


def raw_job(path, driver, comm):
    with vfd.open(path, "w", driver=driver, comm=comm, staged=True) as file:
        file.allocate(FIELD.nbytes + 4)
        width = 3000 // comm.size
        block = slice(comm.rank * width, (comm.rank + 1) * width)
        for index in np.s_[:4, comm.rank :: comm.size], np.s_[4:, block]:
            mine = vfd.Selection(FIELD.shape)[index]
            file.write_selection(vfd.Part(0, mine, FIELD[index]), transfer="collective")
            got = np.zeros(mine.shape, int)
            file.read_selection(vfd.Part(0, mine, got), transfer="collective")
            assert (got == FIELD[index]).all()
        file.write_same(FIELD.nbytes, b"ab")
        file.flush(sync=False)
    assert get(path) == FIELD.tobytes() + b"ab\0\0"


def hdf5_job(path, driver, comm):
    values, mine = FIELD[:6, :30], np.s_[:, comm.rank :: comm.size]
    with vfd.h5.File(path, "w", driver=driver, comm=comm) as file:
        file["alike"] = values
        file.create_dataset("own", values.shape, int)[mine] = values[mine]
        file.attrs["title"] = "text"
        file.flush()
        for name, keywords in ("together", {}), ("gzip", {"compression": "gzip"}):
            dataset = file.create_dataset(name, (9, 30), int, chunks=(4, 16), **keywords)
            with dataset.collective:
                dataset[:6, mine[1]] = values[mine]
        dataset.resize(6, axis=0)
    with vfd.h5.File(path, "r+", driver=driver, comm=comm) as file:
        file["together"].resize(6, axis=0)
        assert (file["gzip"][mine] == values[mine]).all()
    found = stock_contents(path)
    assert all(found[name][1][2] == repr(values.tolist()) for name in found if name != "/")


@pytest.mark.mpi(2)
@pytest.mark.parametrize("job", [raw_job, hdf5_job])
@pytest.mark.parametrize("driver", ["mpio", "subfiling"])
@pytest.mark.parametrize("culprit", [0, -1])
def test_failing_each_call_in_turn(comm, folder, job, driver, culprit):
    for number in itertools.count(1):
        plan = {"fail_at": number, "ranks": culprit, "errno": "ENOSPC"}
        error = None
        try:
            job(folder / "f", vfd.get_driver("faults", inner=driver_named(driver), **plan), comm)
        except (OSError, vfd.RankError) as caught:
            error = caught
        outcomes = comm.allgather(error)
        if not any(outcomes):
            break
        assert all(outcomes), outcomes
        # After an independent call, only the rank that made it has the cause.
        for found in outcomes[culprit], *(e for e in outcomes if isinstance(e, OSError)):
            assert (found.errno, "injected" in str(found)) == (errno.ENOSPC, True), outcomes
    assert number > 6
