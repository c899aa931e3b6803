"""The borrower's side of a loan."""

from __future__ import annotations

import errno
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, final

from vfd._driver.handle import Context, Handle
from vfd._errors import AddressError, OptionError
from vfd._file import paths
from vfd._file.lending.claims import Claims
from vfd._file.lending.folder import Gate, ended
from vfd._file.lending.reports import Reporter
from vfd._ranks import fork
from vfd._request.buffers import flat

# macOS refuses a system call that moves more than INT_MAX bytes.
_MOST_PER_CALL = 1 << 30


class Terms(NamedTuple):
    shown: str  # The path, for messages.
    folder: str
    file: str
    is_plain: bool  # Whether that ordinary file is the data. If not, borrowers need a `handle`.
    start: int
    page: int
    host: str
    inode: int
    is_locked: bool  # Whether the lender holds a lock for as long as it lives.


class _Borrower:
    """What a process keeps between its pieces of work."""

    def __init__(self, terms: Terms) -> None:
        self.lock = fork.thread_lock()
        self.claims = Claims(terms.folder, terms.start, terms.page)
        self.reporter = Reporter(terms.folder, terms.file)
        self.is_near = terms.host == socket.gethostname()


# Both are by a loan's folder. A child must not go on with its parent's claims.
_borrowers: dict[str, _Borrower] = {}
handles: dict[str, Handle] = {}
os.register_at_fork(after_in_child=_borrowers.clear)
os.register_at_fork(after_in_child=handles.clear)


@final
class Loan:
    """The right to write past the end of a file. `File.lend` gives it, and it can be pickled."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms

    def borrow(self) -> Space:
        """Open the file for one piece of work.

        Raises
        ------
        ValueError
            If the loan has ended. So do the methods of the `Space` from then on.
        """
        folder = self._terms.folder
        if folder not in _borrowers:
            for old in [old for old in list(_borrowers) if not os.path.isdir(old)]:
                _borrowers.pop(old, None)
            _borrowers.setdefault(folder, _Borrower(self._terms))
        return Space(self._terms, _borrowers.get(folder) or _Borrower(self._terms))


@final
class Space:
    """A borrower's way into a file, from `Loan.borrow`. Close it, or use it in a `with` block.

    Examples
    --------
    >>> with loan.borrow() as space:
    ...     space.write(addr := space.allocate(5), b"hello")
    ...     space.report(str(addr).encode())
    """

    def __init__(self, terms: Terms, borrower: _Borrower) -> None:
        self._terms, self._borrower, self._process = terms, borrower, os.getpid()
        self._lock, self._has_written = fork.thread_lock(), False
        with ExitStack() as closing:
            sees_locks = borrower.is_near and terms.is_locked
            self._gate = Gate(terms.folder, terms.shown, sees_locks=sees_locks)
            closing.callback(self._gate.close)
            with self._gate:
                self._handle = self._open(closing.callback)
            self._closing: ExitStack | None = closing.pop_all()

    def _open(self, on_close: Callable[..., object]) -> Handle:
        terms, borrower = self._terms, self._borrower
        if not terms.is_plain:
            if terms.folder not in handles:
                raise OptionError(
                    f"only the processes that opened {terms.shown!r} can write to it, since it is "
                    "not one ordinary file; use the posix or mpio driver for other workers"
                )
            return handles[terms.folder]
        fd = os.open(terms.file, os.O_RDWR)
        on_close(os.close, fd)
        if borrower.is_near and os.fstat(fd).st_ino != terms.inode:
            raise OSError(errno.ESTALE, "the file was replaced while it was shared", terms.shown)
        return _Descriptor(fd)

    def allocate(self, size: int) -> int:
        """Return the address of `size` bytes that are the caller's alone, and read as zeros."""
        self._require_open()
        if size < 1:
            raise AddressError(f"size must be at least 1, not {size}")
        with self._lock, self._borrower.lock:
            if (addr := self._borrower.claims.take(size)) is not None:
                return addr
            with self._gate as gate:
                return self._borrower.claims.claim(size, gate)

    def read_into(self, addr: int, buffer: Any) -> None:
        """Fill `buffer` from space that the caller has allocated."""
        self._require_open()
        self._handle.read_fully(addr, flat(buffer, writable=True), _ALONE)

    def write(self, addr: int, data: Any) -> None:
        """Store `data` in space that the caller has allocated."""
        self._require_open()
        if addr < self._terms.start:
            raise AddressError(f"the address {addr} is not in the space that was lent")
        with self._lock, self._gate:
            self._has_written = True
            self._handle.write_fully(addr, flat(data), _ALONE)

    def report(self, note: bytes, *attachment: Any) -> None:
        """Tell the lender of finished work. It gets all of a `Report`, or none of it.

        The buffers of the `attachment` are joined, and stay on disk until the lender reads them.
        """
        self._require_open()
        if self._has_written and self._terms.is_plain and not self._borrower.is_near:
            self._handle.flush(True)  # The lender's own sync reaches only its host's cache.
        with self._lock, self._borrower.lock, self._gate:
            self._borrower.reporter.add(note, attachment)
            self._gate.require_open()  # The lender may have given up waiting for this.

    def _require_open(self) -> None:
        if self._process != os.getpid():
            raise ended(self._terms.shown, " for this forked child, which must begin its own work")
        if self._closing is None:
            raise ValueError("the space is closed")

    def close(self) -> None:
        """Work that was not reported is dropped."""
        with self._lock:
            closing, self._closing = self._closing, None
            if closing is not None:
                closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


_ALONE = Context()


class _Descriptor(Handle):
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        return os.preadv(self._fd, (buffer[:_MOST_PER_CALL],), addr)

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        return os.pwrite(self._fd, data[:_MOST_PER_CALL], addr)

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def truncate(self, size: int) -> None:
        os.ftruncate(self._fd, size)

    def flush(self, sync: bool) -> None:
        paths.sync(self._fd)
