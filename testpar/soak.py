"""`make soak`: seeded random programs, raw and HDF5, in one process and on 2 to 8 ranks,
and random lifetimes of files among several processes."""

import argparse
import itertools
import sys
import time
from functools import partial

import numpy as np
from differential import Program
from lifetimes.lifetime import Lifetime

import vfd
from vfd.testing._cases_programs import shared_program
from vfd.testing._runner import run_jobs
from vfd.testing._trial import Trial

PER_LAUNCH = 20
# For each launch in turn. None is one process without MPI.
RANKS = [2, None, 3, 4, None, 2, 5, None, 3, 6, None, 2, 7, None, 4, 8, None]
STEPS, SECONDS_A_PROGRAM, TIME_LIMIT = 80, 15, 120
STEPS_OF_A_LIFETIME = 200


def job(seed, ranks):
    """Everything follows from the seed, the number of ranks too."""
    if ranks is None and seed % 4 < 2:
        return partial(_lifetime, seed)
    random = np.random.default_rng(seed)
    name = ["mpio" if ranks else "posix", "posix", "subfiling"][seed % 3]
    driver, large = vfd.get_driver(name), int(random.choice([1 << 20, 1 << 20, 4 << 20, 16 << 20]))
    if name == "subfiling":
        stripe = int(random.choice([61, 512, 4096, 1 << 20]))
        large = min(large, 4096 * stripe)  # Tiny stripes are slow.
        driver = vfd.get_driver(
            "subfiling",
            stripe_size=stripe,
            subfile_count=int(random.integers(1, 6)),
            concentrators=int(random.integers(1, 5)),
        )
    return (
        partial(_raw, driver, seed)
        if ranks and seed % 5 == 0
        else partial(_hdf5, driver, seed, large)
    )


def _raw(driver, seed, comm, folder):
    shared_program(Trial(driver, comm, folder, vfd.Transfer.INDEPENDENT), seed)


def _hdf5(driver, seed, large, comm, folder):
    program = Program(comm, folder / "f.h5", driver, seed, large=large, echo=True)
    program.run(STEPS, SECONDS_A_PROGRAM)


def _lifetime(seed, comm, folder):
    Lifetime(seed).run(STEPS_OF_A_LIFETIME)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0, help="the first; 0 minutes runs it alone")
    given = parser.parse_args()
    end, passed, failed = time.monotonic() + 60 * given.minutes, 0, 0
    for launch in itertools.count(given.seed // PER_LAUNCH):
        ranks, first = RANKS[launch % len(RANKS)], max(given.seed, launch * PER_LAUNCH)
        seeds = range(first, (launch + 1) * PER_LAUNCH if given.minutes else first + 1)
        jobs = {f"seed {seed}": job(seed, ranks) for seed in seeds}
        for outcome in run_jobs(jobs, ranks, TIME_LIMIT):
            passed, failed = passed + (outcome.status == "passed"), failed + bool(outcome.detail)
            if outcome.detail:
                print(
                    f"FAILED {outcome.name} on {ranks or 'no'} ranks\n{outcome.detail}", flush=True
                )
            if time.monotonic() > end:
                break
        print(f"{passed} passed, {failed} failed", flush=True)
        if time.monotonic() > end:
            return 1 if failed else 0


if __name__ == "__main__":
    import soak  # The ranks find the jobs under this name.

    sys.exit(soak.main())
