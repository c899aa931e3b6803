"""Sieving a large request on two threads, so that one copies while the other is in the kernel."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from vfd import Context, Handle
from vfd._request.pieces import bounds, clip
from vfd.kit._ranges import Request
from vfd.kit._sieve import MOST_PER_CALL, Sieve

# Fewer windows than this do not repay a thread.
_LEAST_WINDOWS = 16


class _Descriptor(Handle):
    """The second thread's handle, since the driver's own need not be safe for threads."""

    def __init__(self, fd: int, *, reading: bool) -> None:
        self._fd, self._reading = fd, reading

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        count = os.preadv(self._fd, [buffer[:MOST_PER_CALL]], addr)
        if self._reading and not count:
            raise OSError("the file was cut short")
        return count

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        return os.pwrite(self._fd, data[:MOST_PER_CALL], addr)

    def size(self) -> int:
        raise NotImplementedError

    def truncate(self, size: int) -> None:
        raise NotImplementedError


def suits(sieve: Sieve, request: Request) -> bool:
    if sieve.descriptor is None or not request:
        return False
    start, stop = bounds(request)
    if stop - start < _LEAST_WINDOWS * sieve.tuning.window or not sieve.is_dense(request):
        return False
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores != 1


def move(
    sieve: Sieve, request: Request, how: Callable[[Sieve, Request], None], *, reading: bool
) -> None:
    """The halves meet at the edge of a window, so neither touches the other's gaps."""
    assert sieve.descriptor is not None
    (start, stop), window = bounds(request), sieve.tuning.window
    middle = (start + stop) // 2 // window * window
    lower, upper = clip(request, start, middle), clip(request, middle, stop)
    second = sieve._replace(handle=_Descriptor(sieve.descriptor, reading=reading))
    outcome = None
    with ThreadPoolExecutor(1, "vfd sieve") as pool:
        with suppress(RuntimeError):  # Python is exiting, or the process may have no more threads.
            outcome = pool.submit(how, second, upper)
        how(sieve, lower)
    if outcome is None or outcome.exception():
        how(sieve, upper)  # If something is wrong, the driver's own methods say what.
