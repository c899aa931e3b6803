"""The open file: every request is checked here once, and the ranks are kept in step.

Its states, and how it ends, are in `life.py`.
"""

from __future__ import annotations

import errno
import io
import operator
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self, TypeVar, final
from zlib import crc32

from vfd._driver.driver import Driver
from vfd._driver.forwarding import Operation, hears_the_outcome
from vfd._driver.handle import Context, Handle
from vfd._errors import AddressError, DamagedError, MismatchError
from vfd._file.choosing import Journal
from vfd._file.journal.reader import JournalReader
from vfd._file.journal.writer import JournalWriter
from vfd._file.lending.lender import Lender, require_lendable
from vfd._file.lending.loan import Loan
from vfd._file.lending.reports import Report
from vfd._file.life import Life, State
from vfd._file.storage import Storage
from vfd._file.stream import Stream
from vfd._ranks import exit as _exit
from vfd._ranks import outcome
from vfd._ranks.team import Team
from vfd._request.buffers import flat
from vfd._request.checks import check_range, checked_parts, checked_vector
from vfd._request.kinds import MemType, Transfer
from vfd._request.part import Part
from vfd._request.pieces import Pieces
from vfd._request.vector import MAX_ADDRESS, Vector, as_vector

T = TypeVar("T")

_INDEPENDENT, _DEFAULT = Transfer.INDEPENDENT, MemType.DEFAULT


@final
class File:
    """One flat space of byte addresses, from 0 up to `eoa`. `vfd.open` makes it.

    A call moves every byte or raises. Allocated addresses that were never written read as zeros.
    Where a method is called collective, every rank of the file must call it, and it succeeds or
    raises on all of them. The methods that read and write take two keywords:

    transfer : Transfer or str
        "independent" (the default), "collective" or "collective_individual".
    mem_type : MemType
        A hint to the driver of what the bytes are.

    They raise `AddressError` for a request outside the allocated addresses, `OSError` if the
    storage fails, and `ValueError` once the file is closed.

    Examples
    --------
    >>> with vfd.open("example", "w", driver="memory") as f:
    ...     addr = f.allocate(5)
    ...     f.write(addr, b"hello")
    ...     f.read(addr + 1, 3)
    b'ell'
    """

    def __init__(self, storage: Storage) -> None:
        self._life = Life(storage)
        self._intent, self._team = storage.intent, storage.team
        self._use(storage)
        team = self._team
        self._independent: dict[MemType, Context] = {}  # Each is made when it is first needed.
        self._lender: Lender | None = None
        self._commits = isinstance(storage.journal, JournalWriter)
        # Whether an exit with a failure can still take work back: a journal's, or an upload.
        self._heeds_the_status = (
            self.mode != "r" and not self.staged and hears_the_outcome(storage.handle)
        )
        if self._heeds_the_status:
            outcome.watch_the_status()
        _exit.register(self._life, self._close_at_exit, uses_mpi=team.comm is not None)
        if team.comm is not None:
            otherwise = "they reached the same eoa by different calls"
            team.explain_with(lambda: [f"eoa {self._eoa}"], otherwise)

    def _use(self, storage: Storage) -> None:
        self._driver, self._eoa = storage.driver, storage.size
        self._sees_one_commit = isinstance(storage.journal, JournalReader)

    @property
    def _handle(self) -> Handle:
        return self._life.handle

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"mode {self.mode}"
        return f"<vfd.File {self.path!r} ({self._driver.name}, {state})>"

    # What was opened

    @property
    def path(self) -> str:
        """The path that was given to `vfd.open`."""
        return self._intent.path

    @property
    def mode(self) -> str:
        """What the file was opened as: r, r+, w or x. Mode a has become r+ or x."""
        return self._intent.mode

    @property
    def driver(self) -> Driver:
        """The driver in use, whether it was named or chosen."""
        return self._driver

    @property
    def team(self) -> Team:
        """The ranks that share the file."""
        return self._team

    @property
    def staged(self) -> bool:
        """Whether it was opened with `staged=True`."""
        return self._intent.staged

    @property
    def journal(self) -> Journal:
        """For a writer, the `journal` that it was opened with, or False if it is staged.

        For a reader, whether it sees one commit: it was opened with `journal=True`, or found one.
        """
        return self._sees_one_commit if self.mode == "r" else self._intent.journal

    @property
    def version(self) -> Hashable:
        """A value that names the file and the state that this reader shows.

        It can be compared, pickled, and given to `vfd.open`. Readers of one path whose versions
        are equal read the same bytes. A writer's version is that of the state which it found, and
        once it is closed that of the state which it left. Only its rank 0 has them.
        """
        version = self._life.storage.version
        return version._replace(size=self._eoa) if self.closed and self.mode != "r" else version

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child, and the file is its parent's to commit and to close."""
        return self._life.inherited

    @property
    def closed(self) -> bool:
        """Whether it has been closed, committed, aborted, or left by an exception."""
        return self._life.closed

    # Addresses

    @property
    def eoa(self) -> int:
        """The end of the allocated addresses. It starts at the stored size."""
        return self._eoa

    def set_eoa(self, eoa: int) -> None:
        """Move the end of the allocated addresses, without changing what is stored.

        It sends no message, but every rank must make the same calls.

        Raises
        ------
        AddressError
            If `eoa` is not from 0 to 2**63-1.
        """
        if not self._life.can_read:
            self._life.refuse()
        eoa = operator.index(eoa)
        if not 0 <= eoa <= MAX_ADDRESS:
            raise AddressError(f"the end of the addresses must be from 0 to 2**63-1, not {eoa}")
        if eoa > self._eoa and self._life.inherited and self.mode != "r":
            self._life.refuse()
        if self._lender is not None and eoa != self._eoa:
            raise self._is_lent()
        if self._team.size > 1:
            self._team.record(eoa)
        self._eoa = eoa

    def allocate(self, size: int, *, align: int = 1, mem_type: MemType = _DEFAULT) -> int:
        """Raise `eoa` to make room, and return the room's address. Nothing is cleared.

        It sends no message, but every rank must make the same calls.

        Parameters
        ----------
        size : int
            The number of bytes.
        align : int
            The address is a multiple of this.
        mem_type : MemType
            What the room is for.
        """
        if not self._life.can_write:
            self._life.refuse()
        size, align = operator.index(size), operator.index(align)
        if size < 0 or align < 1:
            raise AddressError(f"size must be at least 0 and align 1, not {size} and {align}")
        kind = mem_type if type(mem_type) is MemType else MemType(mem_type)
        addr = -(-self._eoa // align) * align
        self.set_eoa(addr + size)
        if self._team.size > 1:
            self._team.record(addr, kind)
        return addr

    @property
    def eof(self) -> int:
        """The stored size, now."""
        self._require_open()
        with self._life.noting():
            return self._life.extent.measure()

    # Transfers

    def read(
        self,
        addr: int,
        size: int,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> bytes:
        """Return the `size` bytes at `addr`. `File` explains the keywords and the errors."""
        # BytesIO hands over its buffer as bytes without a copy.
        result = io.BytesIO()

        def destination() -> memoryview:
            if operator.index(size) < 0:
                raise AddressError(f"the size {size} is negative")
            if size:
                check_range(operator.index(addr), operator.index(size), self._eoa)
                result.seek(size - 1)
                result.write(b"\0")
            return result.getbuffer()

        if transfer == _INDEPENDENT:
            self._require_open()
            self.read_into(addr, destination(), mem_type=mem_type)
        else:
            self._read_vector(Operation.READ, lambda: _one(addr, destination()), transfer, mem_type)
        return result.getvalue()

    def read_into(
        self,
        addr: int,
        buffer: Any,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Fill a writable, C-contiguous `buffer` with the bytes at `addr`.

        `File` explains the keywords and the errors.
        """
        if transfer != _INDEPENDENT:
            self._read_vector(Operation.READ, lambda: _one(addr, buffer), transfer, mem_type)
            return
        life = self._life
        if not life.can_read:
            life.refuse()
        context = self._independent.get(mem_type) or self._context(transfer, mem_type)
        addr, view = operator.index(addr), flat(buffer, writable=True)
        if view:
            check_range(addr, len(view), self._eoa)
            try:
                count = life.handle.read(addr, view, context)
                if count != len(view) or (life.extent.may_pad and not view[-1]):
                    life.extent.complete_read(addr, view, count, context)
            except OSError as error:
                life.note(error)
                raise

    def write(
        self,
        addr: int,
        data: Any,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Store the bytes of a C-contiguous buffer at `addr`.

        `File` explains the keywords and the errors.
        """
        if transfer != _INDEPENDENT:
            self._write_vector(Operation.WRITE, lambda: _one(addr, data), transfer, mem_type)
            return
        life = self._life
        try:
            if not life.can_write:
                life.admit_a_child()
            context = self._independent.get(mem_type) or self._context(transfer, mem_type)
            addr, view = operator.index(addr), flat(data)
            if view:
                check_range(addr, len(view), self._eoa)
                if life.turn is None:
                    life.handle.write_fully(addr, view, context)
                else:
                    life.turn.run(self._write_in_turn, addr, view, context)
        except BaseException as error:
            life.note(error, writing=True)
            raise

    def _write_in_turn(self, addr: int, view: memoryview, context: Context) -> None:
        """Another thread may have closed the file, and may commit as soon as this returns."""
        try:
            self._handle.write_fully(addr, view, context)
        except BaseException as error:
            self._life.note(error, writing=True)
            raise

    def read_vector(
        self,
        vector: Vector,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Fill the pieces of a `Vector`. `File` explains the keywords and the other errors.

        Raises
        ------
        OverlapError
            If two pieces overlap in memory.
        """
        self._read_vector(Operation.READ_VECTOR, lambda: vector, transfer, mem_type)

    def write_vector(
        self,
        vector: Vector,
        *,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Store the pieces of a `Vector`. `File` explains the keywords and the other errors.

        Raises
        ------
        OverlapError
            If two pieces overlap in the file.
        """
        self._write_vector(Operation.WRITE_VECTOR, lambda: vector, transfer, mem_type)

    def read_selection(
        self,
        *parts: Part | Pieces,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Read parts of stored arrays, each a `Part` or what its `pieces()` returns.

        `File` explains the keywords and the other errors.

        Raises
        ------
        OverlapError
            If two parts overlap in memory.
        """

        def check() -> Sequence[Pieces]:
            return self._life.extent.stored_part(checked_parts(parts, self._eoa, reading=True))

        def move(request: Sequence[Pieces], context: Context) -> None:
            self._handle.read_selection(request, context)
            self._life.extent.check_request(request)

        self._transfer(Operation.READ_SELECTION, check, move, transfer, mem_type, writing=False)

    def write_selection(
        self,
        *parts: Part | Pieces,
        transfer: Transfer | str = _INDEPENDENT,
        mem_type: MemType = _DEFAULT,
    ) -> None:
        """Write parts of stored arrays, each a `Part` or what its `pieces()` returns.

        `File` explains the keywords and the other errors.

        Raises
        ------
        OverlapError
            If two parts overlap in the file.

        Examples
        --------
        >>> mine = vfd.Selection((100, comm.size))[:, comm.rank]
        >>> f.write_selection(vfd.Part(addr, mine, np.ones(100)), transfer="collective")
        """

        def check() -> Sequence[Pieces]:
            return checked_parts(parts, self._eoa, reading=False)

        def move(request: Sequence[Pieces], context: Context) -> None:
            self._handle.write_selection(request, context)

        self._life.in_turn(
            self._transfer, Operation.WRITE_SELECTION, check, move, transfer, mem_type, True
        )

    def read_same(self, addr: int, size: int, *, mem_type: MemType = _DEFAULT) -> bytes:
        """Collective: one rank reads the `size` bytes at `addr`, and all get them.

        Raises
        ------
        MismatchError
            If the ranks ask for different bytes.
        """
        self._require_open()
        with self._team.step("read_same"):
            piece = operator.index(addr) if size else 0, operator.index(size)
        self._team.same("read_same at and of", piece)
        return self._team.from_first("read_same", lambda: self.read(*piece, mem_type=mem_type))

    def write_same(self, addr: int, data: Any, *, mem_type: MemType = _DEFAULT) -> None:
        """Collective: all ranks pass the same bytes, and one stores them at `addr`.

        Raises
        ------
        MismatchError
            If the ranks pass different bytes or addresses.
        """
        self._require_open()
        with self._life.noting(writing=True):
            with self._team.step("write_same"):
                view = flat(data)
                addr = operator.index(addr) if view else 0
            if self._team.size > 1:
                self._team.same("write_same", f"{len(view)} bytes at {addr}, CRC {crc32(view):x}")
            self._team.from_first("write_same", lambda: self.write(addr, view, mem_type=mem_type))

    def as_io(self) -> io.RawIOBase:
        """Return the file as a seekable binary stream that ends at `eoa`.

        In one process its writes raise `eoa`. Closing the stream leaves the file open.
        """
        self._require_open()
        return Stream(self, grows=self._team.size == 1)

    def _read_vector(
        self, call: Operation, given: Callable[[], Vector], transfer: Transfer | str, kind: MemType
    ) -> None:
        def check() -> Vector:
            vector = checked_vector(given(), self._eoa, reading=True)
            return as_vector(self._life.extent.stored_part([vector])) if vector.count else vector

        def move(vector: Vector, context: Context) -> None:
            self._handle.read_vector(vector, context)
            self._life.extent.check_request([vector] if vector.count else [])

        self._transfer(call, check, move, transfer, kind, writing=False)

    def _write_vector(
        self, call: Operation, given: Callable[[], Vector], transfer: Transfer | str, kind: MemType
    ) -> None:
        def check() -> Vector:
            return checked_vector(given(), self._eoa, reading=False)

        def move(vector: Vector, context: Context) -> None:
            self._handle.write_vector(vector, context)

        self._life.in_turn(self._transfer, call, check, move, transfer, kind, True)

    def _transfer(
        self,
        call: Operation,
        check: Callable[[], T],
        move: Callable[[T, Context], None],
        transfer: Transfer | str,
        mem_type: MemType,
        writing: bool,
    ) -> None:
        self._require_open()
        with self._life.noting(writing=writing):
            transfer = Transfer(transfer)
            if transfer is _INDEPENDENT:
                if writing and not self._life.can_write:
                    self._life.admit_a_child()
                context = self._context(transfer, mem_type)
                if request := check():
                    move(request, context)
                return
        name = f"{call} ({transfer})"
        # No rank moves a byte until every rank's request has passed.
        with self._collective(name, writing=writing):
            self._require_open(writing=writing)
            context, request = self._context(transfer, mem_type), check()
        with self._collective(f"the end of {name}", writing=writing):
            move(request, context)

    def _context(self, transfer: Transfer | str, mem_type: MemType) -> Context:
        if transfer != _INDEPENDENT:
            return Context(Transfer(transfer), MemType(mem_type), self._team)
        if (kind := MemType(mem_type)) not in self._independent:
            self._independent[kind] = Context(_INDEPENDENT, kind, self._team)
        return self._independent[kind]

    def _require_open(self, *, writing: bool = False) -> None:
        if not (self._life.can_write if writing else self._life.can_read):
            self._life.refuse()

    @contextmanager
    def _collective(self, name: str, *, writing: bool = False) -> Iterator[None]:
        with self._life.noting(writing=writing), self._team.step(name):
            yield

    # The stored file

    def truncate(self) -> None:
        """Collective: cut the stored file at `eoa`, or grow it to there with zeros."""
        self._life.in_turn(self._truncate)

    def _truncate(self) -> None:
        self._require_open()
        if self._lender is not None:
            raise self._is_lent()
        with self._collective("truncate"):
            self._require_open(writing=True)
        self._life.extent.forget()
        with self._collective("the end of truncate", writing=True):
            self._handle.truncate(self._eoa)

    def flush(self, *, sync: bool = True) -> None:
        """Collective: hand all that any rank has written to the storage.

        With a journal this is an atomic commit. If a write has failed on any rank since the last
        one, it raises that error instead, and closing then rolls the file back.

        Parameters
        ----------
        sync : bool
            Also wait until it is stable, as `fsync` does.
        """
        if (turn := self._life.turn) is None:
            self._flush(sync)
        else:
            turn.run(self._flush, sync)

    def _flush(self, sync: bool) -> None:
        life, commits = self._life, self._commits
        if not life.can_read or (life.inherited and life.turn):
            life.refuse()
        if self._lender is not None:
            raise self._is_lent()
        try:
            wanted: int = sync
            if self._team.comm is not None or life.failed_write is not None:
                (wanted,) = self._team.meet(
                    "flush", bool(sync), error=life.failed_write if commits else None
                )
            if commits:
                life.handle.flush(bool(wanted))  # It is made of steps already.
            elif life.can_write or life.lets_children_write:
                with self._collective("the end of flush", writing=True):
                    life.handle.flush(bool(wanted))
        except BaseException as error:
            life.note(error, writing=commits)
            raise

    def refresh(self) -> bool:
        """Collective: move a reader to the newest commit, and set `eoa` to its size.

        If the file was replaced, the reader moves to the new one. Without a journal it moves to
        the file as it is now. A writer is always at the newest state, so there it does nothing.

        Returns
        -------
        bool
            Whether there was anything newer.

        Examples
        --------
        >>> with vfd.open("results", journal=True) as f:
        ...     while not f.refresh():
        ...         time.sleep(1)
        """
        self._require_open()
        self._team.barrier("refresh")
        if self.mode != "r":
            return False
        with self._life.noting():
            storage, moved = self._life.storage.refreshed()
        self._life.use(storage)
        self._use(storage)
        return moved

    def unlock(self) -> None:
        """Collective: let go of a writer's lock, for a format that has a protocol of its own.

        Raises
        ------
        io.UnsupportedOperation
            If the file is staged or has a journal.
        """
        self._require_open(writing=True)
        if self.staged or self.journal:
            raise io.UnsupportedOperation("a staged or journalled file needs its lock")
        self._life.storage.reservation.release()

    # Independent writers

    @contextmanager
    def lend(self, collect: Callable[[list[Report]], None]) -> Iterator[Loan]:
        """Collective: for a `with` block, let any processes add to the end of the file.

        Meanwhile the file cannot be grown, cut or flushed, and closing it drops their work.

        Parameters
        ----------
        collect : callable
            As the block ends, also by an exception, every rank calls it with the borrowers' reports
            from the oldest on. By then `eoa` lies past all the space that they have allocated.

        Raises
        ------
        OptionError
            Unless the driver is posix or mpio, or subfiling, whose own ranks alone can borrow.
        """
        self._require_open(writing=True)
        if self._lender is not None:
            raise self._is_lent()
        require_lendable(self._life.storage)
        lender = self._lender = Lender(self._life.storage, self._eoa)
        try:
            yield lender.loan
        except BaseException as error:
            try:
                self._recall(lender, collect, has_failed=True)
            except Exception as other:
                error.add_note(f"As the sharing of {self.path!r} ended: {other!r}")
            raise
        self._recall(lender, collect, has_failed=False)

    def _recall(
        self, lender: Lender, collect: Callable[[list[Report]], None], *, has_failed: bool
    ) -> None:
        if self.inherited or self._lender is not lender:
            return
        try:
            with self._life.noting(writing=True):
                if not lender.await_the_ranks(has_failed=has_failed):
                    raise MismatchError("the other ranks did not come, so its work is dropped")
                end, reports, damage = lender.recall()
            self._lender = None
            self._life.extent.forget()
            if end > lender.start:
                self.set_eoa(end)
            collect(reports)
            self._team.barrier("the end of a loan: all have read the reports")
        finally:
            self._lender = None
            lender.withdraw()
        if damage is not None:
            raise damage

    def _is_lent(self) -> io.UnsupportedOperation:
        return io.UnsupportedOperation(f"{self.path!r} is shared now; make this call afterwards")

    def _withdraw(self) -> None:
        """Before the file ends in any way."""
        lender, self._lender = self._lender, None
        if lender is not None and not self.inherited:
            lender.withdraw()

    # Closing

    def close(self) -> None:
        """Collective: grow a writable file to `eoa`, and close it. It does not sync.

        A second call does nothing. With a journal it commits, as `flush` does. A staged file is
        discarded with a `RuntimeWarning`: call `commit` to keep it, or `abort` to drop it quietly.
        """
        unintended = self.staged and self._life.state is State.OPEN and not self.inherited
        self._withdraw()
        self._life.close(self._finish)
        if unintended:
            text = f"the staged file {self.path!r} was closed without commit(), and is discarded"
            warnings.warn(f"{text}; call abort() if that is meant", RuntimeWarning, stacklevel=2)

    def commit(self) -> None:
        """Collective: put a staged file in its place, synced, and close it.

        If a write to it has failed on any rank, it is discarded, and that error is raised.

        Raises
        ------
        io.UnsupportedOperation
            If the file is not staged.
        """
        self._require_open()
        if not self.staged:
            raise io.UnsupportedOperation("only a file opened with staged=True has a commit")
        self._require_open(writing=True)
        self._withdraw()
        self._life.close(self._finish, publish=True)

    def abort(self) -> None:
        """Collective: close without finishing. A staged file is discarded, a journal rolled back.

        The file is not grown to `eoa`, and the `before_close` work does not run. It works after a
        `MismatchError`, and a second call does nothing.
        """
        self._withdraw()
        self._life.abort()

    def close_dropped(self) -> None:
        """Collective: close the file for a format whose own object the program has dropped.

        An exception may have dropped it in mid-transaction, and Python does not tell. So if this
        commits anything, it warns. Once the program has exited with a failure, it rolls back.
        """
        unfinished = self._has_uncommitted_changes()
        if self._end_unasked(self._failed_exit()) and unfinished:
            text = f"{self.path!r} was never closed; its changes since flush() were committed"
            warnings.warn(f"{text}, complete or not", RuntimeWarning, stacklevel=1)

    def before_close(self, work: Callable[[], None]) -> None:
        """Have `work()` run on all ranks as the file closes, once they are known to agree.

        It is for a format's last writes. It does not run for a reader, nor when the file is
        aborted, discarded or rolled back, nor when only some ranks leave it by an exception.
        """
        self._life.last_work = work

    def at_exit(self, closer: Callable[[BaseException | None], None]) -> None:
        """Have `closer` close the file if it is still open at exit, for a format that sits on it.

        It is given the exception that is ending the program, or None.
        """
        self._life.closer = closer

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._withdraw()
        if error is None:
            self._life.close(self._finish, publish=self.staged)
        else:
            self._life.leave(error, self._finish)

    def __del__(self) -> None:
        if self._team.comm is not None or self.closed:
            return
        # It may be dropped because an exception is unwinding the stack, in mid-transaction.
        if self._has_uncommitted_changes():
            self.abort()
            text = f"{self.path!r} was never closed, so its changes since flush() are rolled back"
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        self._end_unasked(self._failed_exit())

    def _failed_exit(self) -> BaseException | None:
        return outcome.failed_exit() if self._heeds_the_status else None

    def _has_uncommitted_changes(self) -> bool:
        journal = self._life.storage.journal
        return isinstance(journal, JournalWriter) and journal.has_changes and not self.inherited

    def _close_at_exit(self) -> None:
        error = outcome.failure() if self._heeds_the_status else outcome.uncaught()
        if self._life.closer is not None:
            self._life.closer(error)
        self._end_unasked(error)

    def _end_unasked(self, error: BaseException | None) -> bool:
        """Close a file that the program left open. Returns whether it was kept."""
        self._withdraw()
        if error is not None:
            is_ours = not (self.closed or self.inherited)
            loses_work = self._has_uncommitted_changes() if self._commits else is_ours
            self._life.leave(error, self._finish)
            if loses_work and isinstance(error, SystemExit):  # Python shows no traceback for it.
                fate = "rolled back to its last flush()" if self._commits else "not committed"
                text = f"the program failed, so {self.path!r} is {fate}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)
            return False
        try:
            self.close()
        except DamagedError as damage:
            if damage.errno != errno.ENOENT:  # A scratch file may well have been removed.
                raise
            return False
        return True

    def _finish(self) -> bool:
        """Collective: the last writes. Returns whether the file has any data."""
        if self._life.last_work is not None:
            with self._collective("close: the last work"):
                self._life.last_work()

        def is_short() -> list[int]:
            self._life.require_whole()
            return [self._team.rank == 0 and self._handle.size() < self._eoa]

        with self._life.noting():
            (short,) = self._team.largest_of("close: the size", is_short)
        if short:
            with self._collective("close: growing"):
                self._handle.truncate(self._eoa)
        if self.staged:
            with self._collective("commit: syncing"):
                self._handle.flush(True)
        return self._eoa > 0


def _one(addr: int, buffer: Any) -> Vector:
    view = flat(buffer)
    return Vector([operator.index(addr)], len(view), view)
