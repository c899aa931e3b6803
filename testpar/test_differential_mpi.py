"""Random programs on several ranks, against stock h5py. `VFD_PROGRAMS` says how many slow ones.

test_h5_parallel.py has the quick ones.
"""

import os

import pytest
from differential import Program
from helpers import driver_named


@pytest.mark.slow
@pytest.mark.mpi(2, 3, 4)
@pytest.mark.parametrize("seed", range(int(os.environ.get("VFD_PROGRAMS", 12))))
def test_a_random_program_matches_stock_h5py(comm, folder, seed):
    driver = driver_named(["mpio", "posix", "subfiling"][seed % 3])
    Program(comm, folder / "f.h5", driver, [seed, comm.size]).run(40)
