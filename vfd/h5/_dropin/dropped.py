"""Parallel files that a program has dropped without closing them.

Parallel h5py closes such a file when its last reference goes. That is a collective call at a moment
which may differ between ranks, so we wait until the same ranks open a file again, or until exit.
"""

from __future__ import annotations

import errno
import gc
import warnings
from functools import partial

from h5py import h5i

import vfd

from .._bridge import files
from .._bridge.private import phil
from .._core.session import Session, open_sessions
from .._parallel.store import ParallelStore
from .._store.store import DROPPED


def _sessions() -> list[Session]:
    return [
        session
        for session in open_sessions()
        if session.options.as_parallel_build and not session.store.file.inherited
    ]


def _writers(path: str) -> list[Session]:
    return [s for s in _sessions() if s.store.file.mode != "r" and s.is_of(path, None)]


def _is_dropped(session: Session) -> bool:
    store = session.store
    if not isinstance(store, ParallelStore):
        return not store.is_open_in_hdf5
    # A parallel store keeps one identifier of the file, and one of each deleted object.
    if h5i.get_ref(store.file_id) > 1:
        return False
    return len([*files.open_objects(store)]) == len(store.deleted)


def _free_cycles(path: str) -> None:
    """An object of the file may be out of the program's reach, and still wait for the collector."""
    if _writers(path):
        gc.collect()


def close_dropped(path: str, mode: str, team: vfd.Team) -> None:
    """Collective, as `path` is being opened."""
    comm, mpi = team.comm, vfd.load_mpi()
    assert comm is not None
    _free_cycles(path)
    with phil:
        comms = ((session, session.store.file.team.comm) for session in _sessions())
        ours = [s for s, theirs in comms if theirs and comm.Compare(theirs) == mpi.CONGRUENT]
        in_use = {number for number, session in enumerate(ours) if not _is_dropped(session)}
    if not team.largest("looking for dropped files", len(in_use) == len(ours))[0]:
        in_use = in_use.union(*comm.allgather(in_use))
        for session in (s for number, s in enumerate(ours) if number not in in_use):
            session.close(partial(files.close_everything, session.store), DROPPED)
    if mode != "r" and _writers(path):  # There is no lock to keep this second writer out.
        text = "this job still has the file open; close it first"
        raise BlockingIOError(errno.EAGAIN, text, path)


def warn_if_dropped(path: str) -> None:
    _free_cycles(path)
    with phil:
        if any(map(_is_dropped, _writers(path))):
            text = f"{path!r} was written in parallel and never closed, so it shows its last flush"
            warnings.warn(text, RuntimeWarning, stacklevel=4)
