"""The life of an open file, from opening to closing, as a state machine.

Terms
-----
atomic     A file that is staged or journalled: unfinished work is never left in it.
finish     Run the format's `before_close` work, and grow the file to `eoa`.
release    Close the handle and unlock. An atomic file is *kept*, or else dropped or rolled back.
leave      Close because an exception is leaving this rank's `with` block.
break up   Close on all ranks, because some have left or closed while others went on.

    OPEN ---- a write to an atomic file fails ----> SPOILED
     |                                                |
     +------------------------------------------------+
     |-- the ranks' digests differ, or abort() --> DIVERGED ---------------+
     |                                                |                    |
     |-- an exception, on several ranks ---------> LEAVING -- break up ----+
     |                                                | all have left      |
     |-- close() or commit(), and all agree -----> FINISHING --------------+
     |                                                                     v
     +-- break up, or a close with nothing to finish ------------------> CLOSED

Invariants
----------
1. Only `_become` changes the state, and only to one that is later in `State`. CLOSED is final.
2. Calls on the file work in OPEN, SPOILED and FINISHING, and in no other state.
3. SPOILED and LEAVING are this rank's own. The others learn of them in a later step.
4. A file is kept only if, on every rank, no write has failed, the digests agree, and finishing has
   succeeded. All ranks decide that alike, and release the file together.
5. The storage is released exactly once, whatever fails on the way.
6. A rank that is leaving raises its own exception, and waits for the others for a limited time.
   If they are later than that, it goes on from LEAVING on a background thread, or at exit.
7. In a forked child, every way to end goes straight to CLOSED, and releases nothing (`fork.py`).
8. An atomic file is changed, committed or ended by one call at a time, through `turn`.
"""

from __future__ import annotations

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from typing import Any, NoReturn

from vfd._errors import MismatchError, logged
from vfd._file.extent import Extent
from vfd._file.storage import Storage
from vfd._ranks import exit as _exit
from vfd._ranks import fork
from vfd._ranks.ballot import Tally

# A child keeps what it has inherited, since dropping a handle may write or remove something.
_inherited: list[Storage] = []


class State(IntEnum):
    OPEN = 0
    SPOILED = 1
    DIVERGED = 2
    LEAVING = 3
    FINISHING = 4
    CLOSED = 5


class Life:
    """The state of one file, and the ways in which it ends.

    It never holds on to the `File`, which must be free to close itself when it is dropped. So the
    methods are handed `finish`, which finishes the file and returns whether it has any data.
    """

    def __init__(self, storage: Storage) -> None:
        self.use(storage)
        self._team = storage.team
        self._path, self._writable = storage.intent.path, storage.intent.mode != "r"
        self._atomic = storage.intent.staged or bool(storage.intent.journal)
        self.state = State.OPEN
        # What follows from the state, kept at hand for the quickest calls.
        self.can_read, self.can_write = True, self._writable
        self.failed_write: BaseException | None = None
        self._agreed, self.inherited = True, False
        self.turn = fork.Turn() if self._writable and self._atomic else None
        self.last_work: Callable[[], None] | None = None
        self.closer: Callable[[BaseException | None], None] | None = None
        lands = storage.driver.capabilities.parallel or storage.handle.serves_forks
        self.lets_children_write = self._writable and not self._atomic and lands
        if self._writable or self._team.comm is not None:  # Any other is the child's own copy.
            fork.watch(self)
        if self._team.comm is not None:
            self._team.on_mismatch, self._team.on_breakup = self._diverge, self._break_up

    def use(self, storage: Storage) -> None:
        self.storage, self.handle = storage, storage.handle
        self.extent = Extent(storage.handle, storage.size, reader=storage.intent.mode == "r")

    def inherit(self) -> None:
        if not self.inherited and self.state is not State.CLOSED:
            self.inherited = True
            _inherited.append(self.storage)
            self._become(self.state)

    def _become(self, state: State) -> None:
        self.state = max(self.state, state)
        usable = self.state in (State.OPEN, State.SPOILED, State.FINISHING)
        self.can_read, self.can_write = usable, usable and self._writable and not self.inherited
        if self.state is State.CLOSED:
            self.lets_children_write, self.last_work, self.closer = False, None, None
            self.failed_write = None  # Its traceback holds the data that was being written.
            _exit.unregister(self)

    @property
    def closed(self) -> bool:
        return self.state in (State.LEAVING, State.CLOSED)

    @property
    def ending(self) -> bool:
        """Whether closing has begun, so that another close has nothing to do."""
        return self.state >= State.LEAVING

    # Errors

    def refuse(self) -> NoReturn:
        """Say why a call is not possible now."""
        if self.closed:
            raise ValueError(f"{self._path!r} is closed")
        if not self._agreed:
            raise MismatchError(f"the ranks differed on {self._path!r}; it can only be closed")
        if not self._writable:
            raise io.UnsupportedOperation(f"{self._path!r} is open for reading only; use mode r+")
        allowed = "write to allocated space" if self.lets_children_write else "read it"
        raise io.UnsupportedOperation(
            f"{self._path!r} was opened by another process, and a forked child may only {allowed}"
        )

    def admit_a_child(self) -> None:
        """For a write of bytes, where `can_write` is false."""
        if not (self.can_read and self.lets_children_write):
            self.refuse()
        fork.before_writing_an_inherited_file()

    def note(self, error: BaseException, *, writing: bool = False) -> None:
        """Every failed call comes here: the error gets the file's name, and may spoil the file."""
        if isinstance(error, OSError) and error.errno in errno.errorcode and not error.filename:
            error.filename = self._path
        if writing and self._atomic and self.failed_write is None and self.can_write:
            self.failed_write = error
            self._become(State.SPOILED)

    @contextmanager
    def noting(self, *, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.note(error, writing=writing)
            raise

    def require_whole(self) -> None:
        """Raise what keeps this rank from committing, if anything does."""
        if self.failed_write is not None:
            raise self.failed_write
        if not self._agreed:
            self.refuse()

    def _diverge(self) -> None:
        self._agreed = False
        self._team.stop_comparing_digests()
        self._become(State.DIVERGED)

    # The ways to end

    @contextmanager
    def between_calls(self) -> Iterator[None]:
        """Wait for another thread's write. A signal handler that has interrupted one is refused."""
        with self.turn.lock if self.turn else nullcontext():
            if self.turn:
                self.turn.require_free()
            yield

    def in_turn(self, call: Callable[..., Any], /, *arguments: Any) -> None:
        self.turn.run(call, *arguments) if self.turn else call(*arguments)

    def _has_nothing_to_end(self) -> bool:
        if self.inherited:
            self._become(State.CLOSED)
        return self.ending

    def close(self, finish: Callable[[], bool], *, publish: bool = False) -> None:
        """Collective. `publish` is for a staged file, which is otherwise dropped."""
        with self.between_calls():
            if not self._has_nothing_to_end():
                self._close(finish, publish)

    def _close(self, finish: Callable[[], bool], publish: bool) -> None:
        keep = self._writable and (publish or (self._agreed and not self.storage.intent.staged))
        with self._releasing_on_failure():
            name, error = "commit" if publish else "close", self.failed_write if keep else None
            (aborted,) = self._team.meet(name, not self._agreed, error=error, closing=True)
            if aborted and self._agreed:
                raise MismatchError(f"only some ranks aborted {self._path!r}; all or none must")
            has_data = keep and self._finish(finish)
        self._release(keep=keep, has_data=has_data)

    def abort(self) -> None:
        """Collective: release the file as it is, or drop it if it is atomic."""
        with self.between_calls():
            if not self._has_nothing_to_end():
                self._diverge()
                self._close(lambda: False, publish=False)

    def leave(self, error: BaseException, finish: Callable[[], bool]) -> None:
        """Close because of this rank's exception, which must be the one that its caller sees."""
        with self.between_calls():
            if not self._has_nothing_to_end():
                self._leave(error, finish)

    def _leave(self, error: BaseException, finish: Callable[[], bool]) -> None:
        if self._team.size > 1:
            ballot = self._team.announce_leaving()
            self._become(State.LEAVING)
            _exit.unregister(self)
            _exit.await_others(ballot.done, lambda: self._after_leaving(ballot.tally(), finish))
            return
        try:
            with self._releasing_on_failure():
                self._finish_unless_atomic(finish)
            self._release(keep=False)
        except Exception as other:
            if other is not error:
                error.add_note(f"Closing {self._path!r} failed too: {other!r}")

    def _after_leaving(self, tally: Tally, finish: Callable[[], bool]) -> None:
        if not tally.all_left:
            self._break_up()
            return
        if tally.same_digest:
            with logged(f"finishing {self._path!r} after an exception"):
                self._finish_unless_atomic(finish)
        self._diverge()
        with logged(f"closing {self._path!r} after an exception"):
            self._release(keep=False)

    def _break_up(self) -> None:
        self._diverge()
        with logged(f"closing {self._path!r} after some ranks left it"):
            if _exit.has_threads():
                self._release(keep=False)
            elif self.state is not State.CLOSED:
                # A late rank that left finishes closing on a background thread, which needs
                # MPI_THREAD_MULTIPLE. Without that, skip the collective close and only unlock.
                self._become(State.CLOSED)
                self.storage.release_alone()

    def _finish_unless_atomic(self, finish: Callable[[], bool]) -> None:
        if self._writable and self._agreed and not self._atomic:
            self._finish(finish)

    def _finish(self, finish: Callable[[], bool]) -> bool:
        self.require_whole()
        self._become(State.FINISHING)
        return finish()

    @contextmanager
    def _releasing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with logged(f"releasing {self._path!r} after a failed close"):
                self._release(keep=False)
            raise

    def _release(self, *, keep: bool, has_data: bool = False) -> None:
        if self.state is State.CLOSED:
            return
        self._become(State.CLOSED)
        try:
            with self.noting():
                self.storage.release(keep=keep, has_data=has_data)
        finally:
            self.use(self.storage.emptied())
            self._team.free()
