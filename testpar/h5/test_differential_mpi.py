"""Random programs on several ranks, against stock h5py. `VFD_PROGRAMS` says how many slow ones.

test_h5_parallel.py has the quick ones.
"""

import os

import pytest
from differential import MEETINGS, Program
from helpers import driver_named

DRIVERS = ["mpio", "posix", "subfiling"]
STEPS = [step.__name__ for step in MEETINGS if step.__name__ != "threads"]


@pytest.mark.slow
@pytest.mark.mpi(2, 3, 4)
@pytest.mark.parametrize("seed", range(int(os.environ.get("VFD_PROGRAMS", 12))))
def test_a_random_program_matches_stock_h5py(comm, folder, seed):
    driver = driver_named(DRIVERS[seed % 3])
    Program(comm, folder / "f.h5", driver, [seed, comm.size]).run(40)


@pytest.mark.slow
@pytest.mark.mpi(2, 3)
@pytest.mark.parametrize("step", STEPS)
def test_a_program_that_favours_one_step_matches_stock_h5py(comm, folder, step):
    driver = DRIVERS[(STEPS.index(step) + comm.size) % 3]
    seed = [comm.size, len(driver), *step.encode()]
    Program(comm, folder / "f.h5", driver_named(driver), seed, favour=step).run(20)
