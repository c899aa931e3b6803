"""Far-apart pieces straight between a descriptor and memory, with no Python for each.

Small reads go through Linux's `io_submit`. On an ordinary file that is synchronous: it does what a
loop of `pread` does, in half the time. Writes gain nothing from it.
"""

import ctypes
import os
import platform
import sys
import threading
from functools import cache
from itertools import repeat

import numpy as np

import vfd

from . import _rules

# The numbers of io_setup, io_submit and io_getevents, for which the C library has no functions.
_CALLS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}
# All processes of a machine share a limit on this, 65,536 by default.
_DEPTH = 256

_syscall = ctypes.CDLL(None).syscall
_syscall.restype = ctypes.c_long
_turn = threading.Lock()


def _call(*arguments: int) -> int:
    return int(_syscall(*map(ctypes.c_long, arguments)))


@cache
def _context(process: int) -> int | None:
    """One for each process, since a forked child cannot use its parent's."""
    context = ctypes.c_ulong()
    calls = _CALLS.get(platform.machine()) if sys.platform == "linux" else None
    return (
        context.value if calls and not _call(calls[0], _DEPTH, ctypes.addressof(context)) else None
    )


def write(fd: int, vector: vfd.Vector) -> bool:
    """False if a piece was short. The caller then does them all again, the careful way."""
    addrs, views = zip(*vector, strict=True)
    return sum(map(os.pwrite, repeat(fd), views, addrs)) == vector.nbytes


def read(fd: int, vector: vfd.Vector) -> bool:
    """False if a piece was short, as for `write`."""
    if _rules.worth_batching(vector) and _submitted(fd, vector):
        return True
    addrs, views = zip(*vector, strict=True)
    return sum(map(os.preadv, repeat(fd), zip(views), addrs)) == vector.nbytes


def _submitted(fd: int, vector: vfd.Vector) -> bool:
    if not _turn.acquire(blocking=False):
        return False
    try:
        context = _context(os.getpid())
        return context is not None and _read(context, fd, vector)
    finally:
        _turn.release()


def _read(context: int, fd: int, vector: vfd.Vector) -> bool:
    _, submit, get_events = _CALLS[platform.machine()]
    data, sizes = np.empty(vector.nbytes, np.uint8), vector.sizes
    # Rows of struct iocb. The opcode of a read is 0, and the descriptor shares its word.
    blocks = np.zeros((vector.count, 8), np.int64)
    blocks[:, 2], blocks[:, 4], blocks[:, 5] = fd << 32, sizes, vector.addrs
    blocks[:, 3] = data.ctypes.data + np.cumsum(sizes) - sizes
    pointers = blocks.ctypes.data + blocks.strides[0] * np.arange(vector.count)
    events = np.zeros((vector.count + 2 * _DEPTH, 4), np.int64)
    listed, answers = pointers.ctypes.data, events.ctypes.data
    for first in range(0, vector.count, _DEPTH):
        count = min(_DEPTH, vector.count - first)
        taken = max(0, _call(submit, context, count, listed + 8 * first))
        # Asking for more than was taken also clears out what an interrupted call left behind.
        found = _call(get_events, context, taken, 2 * _DEPTH, answers + 32 * first, 0)
        if not taken == found == count:
            return False
    # No read gives more than it was asked for, and a failure is negative.
    if int(events[:, 2].sum()) != vector.nbytes:
        return False
    vector.unpack(data)
    return True
