"""The handle of a journalled writer: it saves before it overwrites, and `flush` commits."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vfd._driver.aligning import most_padding
from vfd._driver.handle import Context, Handle
from vfd._errors import logged
from vfd._file.journal import log as logs
from vfd._file.journal.check import survey
from vfd._file.journal.format import MOST_OLD_BYTES, Header, State, Status, first_watched
from vfd._file.journal.log import Log
from vfd._file.journal.saving import GAP_BYTES, Saver
from vfd._file.journal.tenure import Tenure
from vfd._file.journal.undo import roll_back
from vfd._ranks.owned import OwnedTeam
from vfd._request.kinds import Transfer
from vfd._request.pieces import Pieces, bounds, clip
from vfd._request.vector import MAX_ADDRESS, Vector

# At a commit, a log with a lane that has reached either of these is replaced by an empty one.
FULL_BYTES, FULL_RECORDS = 32 << 20, 1 << 14
# With fewer pieces than this, each rank of a collective write saves its own.
_MANY_PIECES = 256


class Replacement(NamedTuple):
    """For a file that is staged until its first commit, because it replaces an old one."""

    path: str  # The temporary.
    # Collective. Its arguments say whether to sync, and whether a log is there.
    publish: Callable[[bool, bool], None]
    reopen: Callable[[], Handle]  # Collective: open the file under its real name.
    has_sides: bool  # They are renamed after it, and only a log lets recovery finish that.


class JournalWriter(Handle):
    """Call `start` once the file has its real name. Until then there is nothing to save.

    `File` lets one call at a time change it, so that a commit never falls inside a write.
    """

    def __init__(
        self,
        inner: Handle,
        team: OwnedTeam,
        file: str,
        *,
        synced: bool,
        beneath: bool = False,
        replacement: Replacement | None = None,
    ) -> None:
        self._inner, self._inner_is_open = inner, True
        self._team, self._file, self._synced = team, file, synced
        self._replacement, self._beneath = replacement, beneath
        self._tenure, self._padding = Tenure(inner, file), most_padding(inner)
        self._log: Log | None = None
        self._commit = self._size = self._sampled_size = 0
        self._protected = 0  # Bytes from here on are new, or were saved when they were cut off.
        self._saver: Saver
        self._watched = MAX_ADDRESS  # The first watched address past the committed size.
        self._reach = MAX_ADDRESS  # The file may grow to here without a word to the log.
        # On this rank, since the last commit. To replace a file is to change it.
        self.has_changes = replacement is not None
        self._status_is_stable = True
        # After a failure in the log, or in a commit, the log may not protect another write.
        self._broken: BaseException | None = None
        self._has_started = self._ended_whole = self._rolled_back = False

    # Logs

    def start(self, size: int) -> None:
        """Collective: make what the file holds now the first commit."""
        if self._synced or self._beneath:  # A wrapper may have written a header.
            with self._team.step("journal: syncing the start"):
                self._inner.flush(self._synced)
        self._size, self.has_changes = size, False
        self._renew_log()

    def _renew_log(self) -> None:
        with self._team.step("journal: a new log"):
            if self._team.rank == 0:
                self._install(State.ACTIVE, self._file)
        self._join()

    def _install(self, state: State, source: str) -> None:
        """On rank 0: put an empty log in place. `source` is the file's name for now."""
        old, info = self._log, os.stat(source)
        header = Header(
            lanes=self._team.size,
            synced=self._synced,
            locked=False,
            identity=0,  # These two are the draft's to fill in.
            follows=old.header.identity if old else 0,
            first_commit=self._commit,
            stamp=info.st_mtime_ns,
            inode=info.st_ino,
        )
        status = Status(state, self._commit, self._size)
        new = Log.draft(self._file, header, status, beneath=self._beneath)
        try:
            if old:
                old.set_status(Status(State.SEALED, self._commit, self._size))
            new.install(replacing=bool(old or self._replacement))
        except BaseException:
            new.close()
            with logged(f"removing an unfinished journal of {self._file!r}"):
                logs.remove_draft(self._file)
            raise
        self._log = new
        if old:
            old.close()

    def _join(self) -> None:
        """Collective: begin to append to the log that rank 0 has installed."""
        with self._team.step("journal: opening the log"):
            if self._team.rank:
                self.let_go()
                self._log = Log.open(self._file, "r+")
            if self._log is None:
                text = f"rank {self._team.rank} cannot see the journal; it needs a shared folder"
                raise FileNotFoundError(errno.ENOENT, text, logs.log_path(self._file))
            if not self._has_started:
                self._tenure = Tenure(self._inner, self._file)
                if self._team.rank == 0:
                    self._tenure.begin(self._size)
            self._saver = Saver(self._log, self._team, self._commit)
            self._begin_transaction(self._size)
            if self._padding:  # Even a write within the file may pad its last block.
                self._grow_to(self._size)
            if self._team.rank == 0:
                self._sample(self._size)
            else:
                self._log.join(self._team.rank)
        self._has_started = True

    def _begin_transaction(self, size: int) -> None:
        if not self._size <= size <= self._watched < MAX_ADDRESS:
            self._watched = first_watched(size)
        self._size = self._protected = self._reach = size

    def _sample(self, size: int) -> None:
        self._saver.sample(self._inner, size)
        self._saver.publish()
        self._sampled_size = size

    def let_go(self) -> None:
        """Close this rank's descriptor of the log, and leave the log as it is."""
        log, self._log = self._log, None
        if log:
            log.close()

    # Reading and writing

    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        return self._inner.read(addr, buffer, context)

    def read_vector(self, request: Vector, context: Context) -> None:
        self._inner.read_vector(request, context)

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        self._inner.read_selection(request, context)

    def size(self) -> int:
        return self._inner.size()

    def write(self, addr: int, data: memoryview, context: Context) -> int:
        if self._broken is not None:
            raise self._broken
        self.has_changes = True
        if addr < self._protected:
            if len(data) > MOST_OLD_BYTES and not self._synced:
                data = data[:MOST_OLD_BYTES]  # Overwrite it while it is in the CPU's cache.
            stop = min(addr + len(data), self._protected)
            self._save(self._saver.save_range, self._inner, addr, stop, data)
        stop, tenure = addr + len(data), self._tenure
        if stop > self._watched and first_watched(addr) < stop:
            self._save(self._saver.note_new_range, addr, data, self._size)
        if stop > self._reach:
            self._grow_to(stop)
        if stop < tenure.least:
            return self._inner.write(addr, data, context)
        tenure.require_uncut()
        count = self._inner.write(addr, data, context)
        if addr + count > tenure.least:
            tenure.least = addr + count
        return count

    def write_fully(self, addr: int, data: memoryview, context: Context) -> None:
        """An append, the commonest write, goes the shortest way."""
        stop, tenure = addr + len(data), self._tenure
        if not self._reach <= addr < stop <= self._watched or self._broken is not None:
            super().write_fully(addr, data, context)
            return
        self.has_changes = True
        self._saver.log.set_reach(self._team.rank, stop + self._padding)
        self._reach = stop
        tenure.require_uncut()
        self._inner.write_fully(addr, data, context)
        tenure.least = stop

    def write_vector(self, request: Vector, context: Context) -> None:
        stop = self._prepare([request] if request.count else [], context)
        self._inner.write_vector(request, context)
        self._tenure.least = max(self._tenure.least, stop)

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        stop = self._prepare(request, context)
        self._inner.write_selection(request, context)
        self._tenure.least = max(self._tenure.least, stop)

    def _prepare(self, request: Sequence[Pieces], context: Context) -> int:
        """Returns where the request ends."""
        if self._broken is not None:
            raise self._broken
        self.has_changes |= bool(request)
        end = bounds(request)[1] if request else 0
        old = clip(request, 0, self._protected)
        count = sum(pieces.count for pieces in old)
        alone = context.transfer is Transfer.INDEPENDENT or self._team.size == 1
        waits = not alone and count >= _MANY_PIECES  # To see whether the ranks can share the work.

        def begin() -> list[int]:
            if end >= self._tenure.least:
                self._tenure.require_uncut()
            if end > self._watched:
                self._save(self._saver.note_new, request, self._size)
            if end > self._reach:
                self._grow_to(end)
            if waits:
                (start, stop), nbytes = bounds(old), sum(pieces.nbytes for pieces in old)
                return [-start, stop, nbytes + GAP_BYTES * count]
            if old:
                self._save(self._saver.save_request, self._inner, old)
            return [-MAX_ADDRESS, 0, 0]

        if alone:
            begin()
            return end
        # No rank writes before all have saved, so even where they overlap, all save the old value.
        minus_start, stop, worth = self._team.largest_of("journal: a write", begin)
        if worth:
            with self._team.step("journal: saving"):
                if stop + minus_start <= worth * self._team.size:
                    self._save_share(-minus_start, stop)
                elif waits:
                    self._save(self._saver.save_request, self._inner, old)
        return end

    def _save_share(self, start: int, stop: int) -> None:
        """Of a range that all ranks save together."""
        rank, ranks = self._team.rank, self._team.size
        first, end = (start + (stop - start) * i // ranks for i in (rank, rank + 1))
        self._save(self._saver.save_range, self._inner, first, end, b"")

    def _save(self, save: Callable[..., None], *arguments: object) -> None:
        try:
            save(*arguments)
            self._saver.publish()
        except BaseException as error:
            self._broken = error
            raise

    def _grow_to(self, size: int) -> None:
        self._saver.log.set_reach(self._team.rank, size + self._padding)
        self._reach = size

    def expect_others(self, start: int, stop: int) -> None:
        """Others write from `start` on, past the file's end and unseen, but not past `stop`."""
        self.has_changes = True
        if self._has_started and self._team.rank == 0:
            self._save(self._saver.note_unknown, start, MAX_ADDRESS)
            self._grow_to(stop)

    def truncate(self, size: int) -> None:
        if self._broken is not None:
            raise self._broken
        self.has_changes |= size != self._size
        with self._team.step("journal: saving what is cut off"):
            self._tenure.require_uncut()
            if size < self._protected:
                self._save_share(size, self._protected)
            if max(size, self._watched) < self._reach and first_watched(size) < self._reach:
                self._save(self._saver.note_unknown, max(size, self._size), self._reach)
        if size < self._protected:
            # Only now may a reader take those bytes from the log alone.
            with self._team.step("journal: noting the cut"):
                if self._team.rank == 0:
                    self._save(self._saver.note_cut, size, self._protected)
            self._protected = size
        if size > self._reach and self._team.rank == 0:
            self._grow_to(size)
        self._tenure.least = min(self._tenure.least, size)
        self._inner.truncate(size)

    # Committing

    def flush(self, sync: bool) -> None:
        try:
            if self._replacement:
                self._replace_and_go_on(self._replacement, sync or self._synced)
            elif self._commit_changes(sync or self._synced):
                self._renew_log()
        except BaseException as error:
            self._broken = error
            raise

    def _commit_changes(self, sync: bool, closing: bool = False) -> bool:
        """Collective. Returns whether the log is full."""
        saver = self._saver
        full = saver.end >= FULL_BYTES or saver.count >= FULL_RECORDS
        if self._team.comm is None:  # Steps would double a small commit's time.
            self._inner.flush(sync)
            changed = self.has_changes
            size = self._record_commit(changed, sync, closing)
        else:
            changed, full, size = self._commit_together(full, sync, closing)
        if changed:
            self._commit, self.has_changes = self._commit + 1, False
            self._begin_transaction(size)
            saver.begin(self._commit)
        return full

    def _commit_together(self, full: bool, sync: bool, closing: bool) -> tuple[bool, bool, int]:
        """Returns whether any rank has changed anything, whether any lane is full, and the size."""
        team = self._team

        def hand_over() -> tuple[int, int]:
            if team.rank:
                self._tenure.require_uncut()
            self._inner.flush(sync)
            return self.has_changes, full

        changed, full_on_any = team.largest_of("journal: flushing", hand_over)
        (size,) = team.largest_of(
            "journal: committing",
            lambda: [self._record_commit(changed, sync, closing) if team.rank == 0 else 0],
        )
        return bool(changed), bool(full_on_any), size

    def _record_commit(self, changed: int, sync: bool, closing: bool) -> int:
        """On rank 0. Returns the file's size."""
        log = self._saver.log
        size = self._tenure.checked_size(log, closing)
        if changed:
            if size > 2 * self._sampled_size:
                self._saver.begin(self._commit + 1)
                self._save(self._sample, size)
            log.set_commit(self._commit + 1, size, self._saver.end)
            self._status_is_stable = False
        if sync and not self._status_is_stable:  # An older status would undo stable data.
            log.sync()
            self._status_is_stable = True
        return size

    def _replace_and_go_on(self, replacement: Replacement, sync: bool) -> None:
        """The first commit. The log is there first, so that no reader finds the file without."""
        team = self._team
        self._size = self._close_staged(sync)
        with team.step("journal: the first log"):
            if team.rank == 0:
                self._install(State.PENDING, replacement.path)
        replacement.publish(sync, True)
        self._replacement, self.has_changes = None, False
        with team.step("journal: activating"):
            if self._log:
                self._log.set_status(Status(State.ACTIVE, 0, self._size))
        self._inner, self._inner_is_open = replacement.reopen(), True
        self._join()

    def _close_staged(self, sync: bool) -> int:
        """Drivers remember the name that they opened, so the handle cannot outlive the rename."""
        team = self._team
        with team.step("journal: flushing"):
            self._tenure.require_uncut()
            self._inner.flush(sync)
        (size,) = team.largest_of("journal: the size", lambda: [0 if team.rank else self.size()])
        try:
            with team.step("journal: committing"):
                self._inner.commit()
        finally:
            self._close_inner()
        return size

    # Ending

    def commit(self) -> None:
        try:
            if self._replacement and self._replacement.has_sides:
                self._replace_and_go_on(self._replacement, self._synced)
            elif self._replacement:
                self._close_staged(self._synced)
                self._replacement.publish(self._synced, False)
                return
            self._commit_changes(self._synced, closing=True)
        except Exception:
            with logged(f"rolling back {self._file!r} after a failed commit"):
                self.abort()
            raise
        self._ended_whole = True
        self._inner.commit()

    def abort(self) -> None:
        if not self._inner_is_open:  # The first commit failed, and nothing was written after it.
            self._ended_whole = True
            return
        try:
            self._ended_whole = not self._has_started or self._roll_back()
        finally:
            self._inner.abort()

    def _roll_back(self) -> bool:
        """What counts is the log on disk: a commit that failed may have happened all the same.

        False if somebody else has changed the file. It is then left as it is, with its log.
        """
        team, plan = self._team, None
        if team.rank:
            with logged(f"closing the journal of {self._file!r}"):
                self.let_go()  # On a network file system, that lets rank 0 see this lane.
        changed, lost = team.largest_of(
            "journal: rolling back", lambda: [self.has_changes, self._tenure.is_lost(self._log)]
        )
        if lost or not changed:
            return not lost
        with team.step("journal: reading the log"):
            if self._log:
                status = self._log.status()
                plan = self._log, status, survey(self._log, status)
        self._rolled_back = True
        roll_back(self._inner, team, plan, sync=self._synced)
        return True

    def close(self) -> None:
        try:
            self._close_inner()
            if self._ended_whole and self._log and self._team.rank == 0:
                changed = self._rolled_back or self._commit > 0
                logs.retire(self._log, self._tenure.last_stamp(changed=changed))
        finally:
            self.let_go()
            self._tenure.end()

    def _close_inner(self) -> None:
        if self._inner_is_open:
            self._inner_is_open = False
            with self._team.step("journal: closing the file"):
                self._inner.close()
