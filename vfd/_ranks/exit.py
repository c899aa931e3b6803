"""Closing what is still open when Python exits or MPI is finalised, and ending a stuck job."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from math import inf

from vfd._ranks.mpi import load_mpi, poll
from vfd._ranks.outcome import uncaught

# How long a failed rank waits for the others, who may be stuck in the program's own barrier.
GRACE_SECONDS = 10

Closer = Callable[[], None]

_closers: dict[int, tuple[Callable[[], Closer | None], bool]] = {}
_awaited: list[Callable[[float], bool]] = []
_finalize_key: int | None = None
_in_a_job = False


def register(owner: object, closer: Closer, *, uses_mpi: bool) -> None:
    global _finalize_key
    # A serial file closes when it is dropped. A collective close cannot be left to that.
    _closers[id(owner)] = (lambda: closer) if uses_mpi else weakref.WeakMethod(closer), uses_mpi
    if uses_mpi and _finalize_key is None:
        # MPI_Finalize deletes the attributes of COMM_SELF first, while MPI still works.
        mpi = load_mpi()
        _finalize_key = mpi.Comm.Create_keyval(delete_fn=lambda *_: _close_all(mpi_only=True))
        mpi.COMM_SELF.Set_attr(_finalize_key, True)
        vars(mpi)["Finalize"] = _after_closing(mpi.Finalize)


def _after_closing(finalize: Callable[[], None]) -> Callable[[], None]:
    """Close the files even earlier than `MPI_Finalize` would, where the program calls it.

    Within it, MPICH can lose a message while another thread, a concentrator's, is using MPI.
    """

    @functools.wraps(finalize)
    def close_and_finalize() -> None:
        _close_all(mpi_only=True)
        finalize()

    return close_and_finalize


def unregister(owner: object) -> None:
    _closers.pop(id(owner), None)


def watch() -> None:
    """Note that other ranks may come to wait for this process."""
    global _in_a_job
    _in_a_job = True


def await_others(done: Callable[[], bool], then: Callable[[], None]) -> None:
    """Run `then` once the other ranks have come. If they are late, go on, and do it later."""
    if poll(done, GRACE_SECONDS):
        then()
        return

    def finish(timeout: float) -> bool:
        if came := poll(done, timeout):
            then()
        return came

    if not (has_threads() and threading.main_thread().is_alive()):
        _awaited.append(finish)
        return
    thread = threading.Thread(target=finish, args=(inf,), daemon=True)
    thread.start()

    def join(timeout: float) -> bool:
        thread.join(timeout)
        return not thread.is_alive()

    _awaited.append(join)


def has_threads() -> bool:
    mpi = load_mpi()
    return bool(mpi.Query_thread() == mpi.THREAD_MULTIPLE)


def _close_all(*, mpi_only: bool = False) -> bool:
    """Close files, the newest first. False if one of them failed."""
    whole = True
    for key, (find, uses_mpi) in reversed(_closers.copy().items()):
        if (uses_mpi or not mpi_only) and key in _closers and (closer := find()):
            try:
                closer()
            except Exception:
                traceback.print_exc()
                whole = False
    while _awaited:
        if not _awaited.pop()(1):
            _abort("this rank failed, and the others never came to close its file")
    return whole


def _abort(reason: str) -> None:
    sys.stdout.flush()
    print(f"vfd: ending the job: {reason}", file=sys.stderr, flush=True)
    load_mpi().COMM_WORLD.Abort(1)


@atexit.register
def _at_exit() -> None:
    whole = _close_all()
    if not (_in_a_job or _finalize_key is not None) or load_mpi().Is_finalized():
        return
    if _finalize_key is not None:
        load_mpi().COMM_SELF.Delete_attr(_finalize_key)
    if _in_a_job and not whole:
        _abort("a file that was left open could not be closed")
    if _in_a_job and uncaught() is not None:
        # MPI_Finalize waits for all ranks, and no Python runs by then. The alarm ends this
        # process if they wait for it elsewhere, and the launcher then ends them.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(GRACE_SECONDS)


def _forget() -> None:
    """A forked child is no rank of the job."""
    global _finalize_key, _in_a_job
    _awaited.clear()
    _finalize_key, _in_a_job = None, False


os.register_at_fork(after_in_child=_forget)
