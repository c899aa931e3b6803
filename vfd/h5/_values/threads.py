"""Work on this rank's share of the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

T = TypeVar("T")

# More threads gain little, and each holds a few MiB.
_MOST_THREADS = 8
# How MPICH, Open MPI and Slurm tell the number of ranks on this node.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def thread_count(ranks: int) -> int:
    """The file's `ranks` are taken to be on one node, unless the launcher says otherwise."""
    told = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    local = next((int(text) for text in told if text.isdecimal() and int(text)), ranks)
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    return max(1, min(allowed, cores // local, _MOST_THREADS))


def _started(pool: ThreadPoolExecutor, job: Callable[[], T]) -> Callable[[], T]:
    """Returns what gives the job's result. Running a job twice must do no harm."""
    try:
        return pool.submit(job).result
    except RuntimeError:  # Python is exiting, or the process may have no more threads.
        pool.shutdown()  # The job may have been queued all the same.
        return job


def in_order(
    jobs: Iterable[Callable[[], T]],
    threads: int,
    waiting: Callable[[], AbstractContextManager[None]],
) -> Iterator[T]:
    """The jobs' results, each awaited within `waiting()`.

    The jobs are made on this thread. At most `threads + 1` results are under way or in use.
    """

    def awaited(result: Callable[[], T]) -> T:
        with waiting():
            return result()

    if threads == 1:
        yield from map(awaited, jobs)
        return
    with ThreadPoolExecutor(threads, "vfd chunks") as pool:
        running: deque[Callable[[], T]] = deque()
        for job in jobs:
            running.append(_started(pool, job))
            if len(running) > threads:
                yield awaited(running.popleft())
        while running:
            yield awaited(running.popleft())
