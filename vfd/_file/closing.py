"""How an open file ends: closed, committed, or left by an exception, on all ranks alike."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import NoReturn, Self

from vfd._driver.driver import Driver
from vfd._driver.handle import Handle
from vfd._errors import MismatchError
from vfd._file.reservation import Reservation
from vfd._ranks import exit as _exit
from vfd._ranks.team import Tally, Team


class Lifetime:
    """The half of `File` that holds the handle, the lock and the team, and lets go of them."""

    def __init__(
        self,
        path: str,
        mode: str,
        driver: Driver,
        handle: Handle,
        team: Team,
        reservation: Reservation,
        size: int,
        *,
        staged: bool,
    ) -> None:
        self._path, self._mode, self._driver, self._staged = path, mode, driver, staged
        self._handle = handle
        self._team, self._reservation = team, reservation
        self._eoa = size
        self._closed = False
        self._failed_write: BaseException | None = None
        self._process = os.getpid()
        self._last_work: Callable[[], None] | None = None
        self._closer: Callable[[BaseException | None], None] | None = None
        _exit.register(self, self._end, uses_mpi=team.comm is not None)
        if team.comm is not None:
            team._journal = lambda: [f"eoa {self._eoa}"]
            team._on_breakup = self._break_up

    @property
    def path(self) -> str:
        return self._path

    @property
    def mode(self) -> str:
        """r, r+, w or x: what the file was opened as."""
        return self._mode

    @property
    def driver(self) -> Driver:
        return self._driver

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def team(self) -> Team:
        """The ranks that share the file."""
        return self._team

    @property
    def staged(self) -> bool:
        """Whether it was opened with `staged=True`."""
        return self._staged

    def before_close(self, work: Callable[[], None]) -> None:
        """Have `work` run on all ranks as the file closes, once they are known to agree.

        It does not run for a reader, nor when the file is aborted, discarded or broken up.
        """
        self._last_work = work

    def at_exit(self, closer: Callable[[BaseException | None], None]) -> None:
        """Have `closer` close the file if it is still open at exit, for a format that sits on it.

        It is given the exception that is ending the program, or None.
        """
        self._closer = closer

    def abort(self) -> None:
        """Collective: close without finishing. A staged file is discarded."""
        self._team._diverged = True
        self._close(publish=False)

    def __repr__(self) -> str:
        state = "closed" if self._closed else f"mode {self._mode}"
        return f"<vfd.File {self._path!r} ({self._driver.name}, {state})>"

    def close(self) -> None:
        """Collective: grow the file to `eoa`, and close it. A staged file is discarded."""
        self._close(publish=False)

    def commit(self) -> None:
        """Collective: put a staged file in its place, synced, and close it."""
        self._require_open()
        if not self._staged:
            raise io.UnsupportedOperation("only a file opened with staged=True has a commit")
        self._close(publish=True)

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self._close(publish=self._staged)
        else:
            self._leave(error)

    def __del__(self) -> None:
        if self._team.comm is None and self._process == os.getpid():
            self.close()

    def _end(self, error: BaseException | None) -> None:
        if self._closer is not None:
            self._closer(error)
        if error is None:
            self.close()
        else:
            self._leave(error)

    def _close(self, *, publish: bool, first: Callable[[], None] | None = None) -> None:
        """`first` is the last work of a format on top, once all ranks are known to be here."""
        if self._closed:
            return
        try:
            failure = self._failed_write if publish else None
            self._team._agree("commit" if publish else "close", error=failure, closing=True)
            if publish and self._team._diverged:
                self._refuse()
            self._finish(publish, first)
        except BaseException:
            with suppress(Exception):
                self._release()
            raise
        self._release(publish=publish)

    def _finish(self, publish: bool, first: Callable[[], None] | None) -> None:
        if self._mode == "r" or self._team._diverged or (self._staged and not publish):
            return
        if first := first or self._last_work:
            first()
        with self._collective("close: the size"):
            short = self._team.rank == 0 and self._handle.size() < self._eoa
        with self._collective("close: growing"):
            if self._team.largest("close: whether to grow", short)[0]:
                self._handle.truncate(self._eoa)
        if publish:
            with self._collective("commit: syncing"):
                self._handle.flush(True)

    def _leave(self, error: BaseException, first: Callable[[], None] | None = None) -> None:
        """Close because of this rank's exception, which must be the one that its caller sees."""
        if self._closed:
            return
        if self._team.size == 1:
            try:
                self._close(publish=False, first=first)
            except Exception as other:
                if other is not error:
                    error.add_note(f"Closing {self._path!r} failed too: {other!r}")
            return
        done, result = self._team._begin("leave", closing=True, leaving=True)
        self._closed = True
        _exit.unregister(self)
        _exit.await_others(done, lambda: self._after_leaving(result(), first))

    def _after_leaving(self, tally: Tally, first: Callable[[], None] | None) -> None:
        self._closed = False
        with suppress(Exception):
            if not tally.all_left:
                self._break_up()
                return
            with suppress(Exception):
                if tally.same_digest:
                    self._finish(False, first)
            self._team._diverged = True
            self._release()

    def _break_up(self) -> None:
        """Close on all ranks, because some have left or closed while others went on."""
        self._team._diverged = True
        with suppress(Exception):
            # A rank that left may be late, and only with threads can it still join a close.
            self._release(together=_exit.has_threads())

    def _release(self, *, publish: bool = False, together: bool = True) -> None:
        if self._closed:
            return
        self._closed, self._last_work, self._closer = True, None, None
        _exit.unregister(self)
        if not together:
            self._reservation.release()
            return
        try:
            with self._collective("close: the handle"):
                self._handle.close()
            with self._collective("close: publishing"):
                if publish:
                    self._reservation.publish()
        finally:
            try:
                with self._collective("close: unlocking"):
                    self._reservation.release()
            finally:
                self._team._free()

    # Errors

    def _require_open(self, *, writing: bool = False) -> None:
        if self._closed or self._team._diverged or (writing and self._mode == "r"):
            self._refuse()

    def _refuse(self) -> NoReturn:
        if self._closed:
            raise ValueError(f"{self._path!r} is closed")
        if self._team._diverged:
            raise MismatchError(f"the ranks differed on {self._path!r}; it can only be closed")
        raise io.UnsupportedOperation(f"{self._path!r} is open for reading only; use mode r+")

    def _name(self, error: BaseException, *, writing: bool = False) -> None:
        if isinstance(error, OSError) and error.errno in errno.errorcode and not error.filename:
            error.filename = self._path
        if writing and self._staged:
            self._failed_write = self._failed_write or error

    @contextmanager
    def _naming(self, *, writing: bool = False) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._name(error, writing=writing)
            raise

    @contextmanager
    def _collective(self, name: str, *, writing: bool = False) -> Iterator[None]:
        with self._naming(writing=writing), self._team.step(name):
            yield
