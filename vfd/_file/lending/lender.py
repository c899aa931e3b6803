"""The lender's side of a loan."""

from __future__ import annotations

import errno
import mmap
import os
import socket
from contextlib import suppress

from vfd._errors import DamagedError, OptionError
from vfd._file.journal.writer import JournalWriter
from vfd._file.lending import claims, reports
from vfd._file.lending.folder import Folder, shut
from vfd._file.lending.loan import Loan, Terms, handles
from vfd._file.lending.reports import Report
from vfd._file.paths import beside
from vfd._file.storage import Storage
from vfd._ranks.mpi import poll
from vfd._request.vector import MAX_ADDRESS

# Whether any process can write the driver's bytes by itself. Other drivers cannot be lent.
_IS_PLAIN = {"posix": True, "mpio": True, "subfiling": False}
# How long a rank that has failed lets the others go on, and then waits for them to notice.
PATIENCE_SECONDS = 60


def require_lendable(storage: Storage) -> None:
    if storage.driver.name not in _IS_PLAIN:
        raise OptionError(
            f"a file cannot be shared with the {storage.driver.name} driver; use posix or mpio, or "
            "subfiling for the file's own ranks, with no wrapper"
        )


class Lender:
    """Making one is collective, and so is `recall`."""

    def __init__(self, storage: Storage, eoa: int) -> None:
        self._storage, self._team = storage, storage.team
        self._folder: Folder | None = None
        self._terms: Terms | None = None
        self._was_shut = False
        try:
            terms = self._terms = self._team.from_first("lend", lambda: self._begin(eoa))
            with self._team.step("lend: the folder"):
                if not os.path.isdir(terms.folder):
                    text = f"rank {self._team.rank} cannot see the file's folder"
                    raise FileNotFoundError(errno.ENOENT, text, terms.shown)
                self._tell_the_journal(terms.start, MAX_ADDRESS)
        except BaseException:
            self.withdraw()
            raise
        if not terms.is_plain:
            handles[terms.folder] = storage.handle
        self.loan, self.start = Loan(terms), terms.start
        comm = self._team.comm
        self._arrivals = comm.Dup() if comm is not None and comm.size > 1 else None

    def _begin(self, eoa: int) -> Terms:
        storage, page = self._storage, mmap.PAGESIZE
        assert storage.file is not None
        stage = beside(os.path.realpath(storage.file), "new")
        file = stage if storage.has_stage and os.path.exists(stage) else storage.file
        is_plain, inode = _IS_PLAIN[storage.driver.name], os.stat(file).st_ino
        if is_plain and inode != storage.inode:
            text = "the file was moved or replaced while it was open, so it cannot be shared"
            raise OSError(errno.ESTALE, text, storage.intent.path)
        start = -(-max(eoa, storage.handle.size(), 1) // page) * page
        folder = self._folder = Folder(storage.file, file)
        where = storage.intent.path, folder.path, file, is_plain
        who = socket.gethostname(), inode, folder.is_locked
        return Terms(*where, start, page, *who)

    def _tell_the_journal(self, start: int, stop: int) -> None:
        if isinstance(journal := self._storage.journal, JournalWriter):
            journal.expect_others(start, stop)

    def await_the_ranks(self, *, has_failed: bool) -> bool:
        """False if this rank has failed, and the others do not come. They may be waiting for it."""
        if self._arrivals is None:
            return True
        self._arrival = self._arrivals.Ibarrier()
        if not has_failed or poll(self._arrival.Test, PATIENCE_SECONDS):
            return True
        assert self._terms is not None
        shut(self._terms.folder, patient=False)
        return bool(poll(self._arrival.Test, PATIENCE_SECONDS))

    def recall(self) -> tuple[int, list[Report], DamagedError | None]:
        """Returns where the claims end, the reports, and an error if some are damaged."""
        terms, team = self._terms, self._team
        assert terms is not None

        def collect() -> tuple[int, list[Report], int]:
            find_the_end = claims.end_of_all if shut(terms.folder) else claims.seal
            self._was_shut = True
            return find_the_end(terms.folder, terms.start), *reports.read_all(terms.folder)

        team.barrier("the end of a loan")
        if self._arrivals is not None:
            self._arrival.Wait()
            self._arrivals.Free()
        end, found, damaged = team.from_first("the end of a loan: the reports", collect)
        with team.step("the end of a loan: the size"):
            self._tell_the_journal(terms.start, end)
            if end > terms.start:
                self._storage.handle.truncate(end)
        with suppress(OSError):  # Opening a file has a network file system drop what it has cached.
            os.close(os.open(terms.file, os.O_RDONLY))
        text = f"the reports of {damaged} writers are damaged, and some of their work is lost"
        return end, found, DamagedError(errno.EIO, text, terms.shown) if damaged else None

    def withdraw(self) -> None:
        """Needs no other rank."""
        if self._terms is not None:
            handles.pop(self._terms.folder, None)
        folder, self._folder = self._folder, None
        if folder is not None:
            folder.remove(patient=not self._was_shut)
