"""`make soak`: seeded random programs, raw and HDF5, on 2 to 8 ranks until the time is up."""

import argparse
import itertools
import sys
import time
from functools import partial

import numpy as np
from h5_programs import Program

import vfd
from vfd.testing._cases_programs import shared_program
from vfd.testing._runner import run_jobs
from vfd.testing._trial import Trial

PER_LAUNCH = 20
# A filtered dataset of 10,000 tiny chunks takes minutes through concentrators that share two cores.
TIME_LIMIT = 900


def job(seed):
    """Everything follows from the seed, the number of ranks too."""
    random = np.random.default_rng(seed)
    driver = vfd.get_driver(["mpio", "posix", "subfiling"][seed % 3])
    if driver.name == "subfiling":
        driver = vfd.get_driver(
            "subfiling",
            stripe_size=int(random.choice([61, 512, 4096, 1 << 20])),
            subfile_count=int(random.integers(1, 6)),
            concentrators=int(random.integers(1, 5)),
        )
    return partial(_raw if seed % 4 == 0 else _hdf5, driver, seed)


def _raw(driver, seed, comm, folder):
    shared_program(Trial(driver, comm, folder, vfd.Transfer.INDEPENDENT), seed)


def _hdf5(driver, seed, comm, folder):
    Program(comm, folder / "f.h5", driver, seed).run(60)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0, help="the first; 0 minutes runs it alone")
    given = parser.parse_args()
    end, passed, failed = time.monotonic() + 60 * given.minutes, 0, 0
    for launch in itertools.count(given.seed // PER_LAUNCH):
        ranks, first = 2 + launch % 7, max(given.seed, launch * PER_LAUNCH)
        seeds = range(first, (launch + 1) * PER_LAUNCH if given.minutes else first + 1)
        for outcome in run_jobs({f"seed {seed}": job(seed) for seed in seeds}, ranks, TIME_LIMIT):
            passed, failed = passed + (outcome.status == "passed"), failed + bool(outcome.detail)
            if outcome.detail:
                print(f"FAILED {outcome.name} on {ranks} ranks\n{outcome.detail}", flush=True)
        print(f"{passed} passed, {failed} failed", flush=True)
        if time.monotonic() > end:
            return 1 if failed else 0


if __name__ == "__main__":
    import soak  # The ranks find the jobs under this name.

    sys.exit(soak.main())
