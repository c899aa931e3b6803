"""Work on this rank's share of the cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# More threads gain little, and each holds a few MiB.
_MOST_THREADS = 8
# How MPICH, Open MPI and Slurm tell the number of ranks on this node.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def thread_count(ranks: int) -> int:
    """The file's `ranks` are taken to be on one node, unless the launcher says otherwise."""
    if not threading.main_thread().is_alive():
        return 1  # Python is exiting, and starts no more threads.
    told = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    local = next((int(text) for text in told if text.isdecimal() and int(text)), ranks)
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    return max(1, min(allowed, cores // local, _MOST_THREADS))


def under_way(threads: int) -> int:
    """The most jobs of `in_order` that have been made, and whose results are not yet done with."""
    return 1 if threads == 1 else threads + 1


def in_order(jobs: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """The jobs' results. The jobs are made on this thread, only a few ahead of their results."""
    if threads == 1:
        yield from (job() for job in jobs)
        return
    with ThreadPoolExecutor(threads, "vfd chunks") as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) == under_way(threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
