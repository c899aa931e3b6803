"""Parallel files that a program has dropped without closing them.

Parallel h5py closes such a file when its last reference goes. That is a collective call at a moment
which may differ between ranks, so we wait: until all ranks open the file again, or until exit.
"""

from __future__ import annotations

import errno
import warnings
from functools import partial

import vfd

from .._bridge import files
from .._bridge.private import phil
from .._parallel.session import ParallelSession
from .._serial.session import Session, sessions_of
from .._serial.store import Ending


def _writers(path: str) -> list[Session]:
    found = sessions_of(path)
    return [s for s in found if s.options.comm is not None and s.store.file.mode != "r"]


def _is_dropped(session: Session) -> bool:
    held = len(session.store.deleted) if isinstance(session, ParallelSession) else 0
    return session.file() is None and len([*files.open_objects(session.store)]) == held


def close_if_dropped(path: str, mode: str, team: vfd.Team) -> None:
    """Collective, as the file is opened again. No lock would keep a second writer out."""
    assert team.comm is not None
    with phil:
        writers = _writers(path)
        same_ranks = (vfd.load_mpi().IDENT, vfd.load_mpi().CONGRUENT)
        can_close = len(writers) == 1 and _is_dropped(writers[0])
        can_close = (
            can_close
            and team.comm.Compare(writers[0].store.file.team.comm or team.comm) in same_ranks
        )
    is_open, must_stay = team.largest(
        "looking for an earlier opening", bool(writers), not can_close
    )
    if not must_stay:
        writers[0].close(partial(files.close_everything, writers[0].store), Ending())
    elif is_open and mode != "r":
        raise BlockingIOError(
            errno.EAGAIN, "this job still has the file open; close it first", path
        )


def warn_if_dropped(path: str) -> None:
    with phil:
        if any(map(_is_dropped, _writers(path))):
            text = f"{path!r} was written in parallel and never closed, so it shows its last flush"
            warnings.warn(text, RuntimeWarning, stacklevel=3)
