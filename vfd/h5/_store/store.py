"""What stands behind an HDF5 file that one process writes, or that any number read."""

from __future__ import annotations

import errno
import io
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import vfd
from vfd import MemType
from vfd.kit import bounds, is_on_local_disk

from .._bridge import files
from .._bridge import library as hdf5
from .._bridge.callbacks import FAMILY_BLOCKS
from .._bridge.chunks import DEFAULT_CACHE_BYTES
from .._bridge.format import is_global_heap, read_superblock
from .._bridge.guard import state
from .._bridge.types import Bytes, FileId, PropertyList
from . import settings
from .call import Call, Writes
from .meetings import Meetings
from .overlay import Overlay
from .readahead import MetadataBlocks

_SUBFILING_BLOCK = b"Subfilin"


@dataclass(frozen=True)
class Ending:
    """How a file is closed: by which method of `vfd.File`, or by which exception."""

    method: Callable[[vfd.File], None] = vfd.File.close
    error: BaseException | None = None

    @classmethod
    def of_with(cls, error: BaseException | None) -> Self:
        """As at the end of a `with` block."""
        kind = None if error is None else type(error)
        return cls(lambda file: file.__exit__(kind, error, None), error)


DROPPED = Ending(vfd.File.close_dropped)


class MemberSizeError(vfd.OptionError):
    """A family's superblock gives a member size that its only member did not show."""

    def __init__(self, member_size: int) -> None:
        super().__init__(f"the family's superblock asks for member_size={member_size}")
        self.member_size = member_size


class Store:
    """HDF5's callbacks on a `vfd.File`.

    HDF5 is never told that a write failed, since it could then neither go on nor close. The error
    is raised by the h5py call instead, and by every later one. Meanwhile metadata is held in
    memory, so that HDF5 finds what it expects until the file is closed.
    """

    default_cache_bytes = DEFAULT_CACHE_BYTES  # HDF5's, where the program has chosen none.
    # `swmr_mode = True` turns on HDF5's own SWMR or, with a journal, a commit at `ds.flush()`.
    is_swmr = False
    commits_datasets = False

    def __init__(self, file: vfd.File) -> None:
        self.file = file
        is_local = file.driver.local_path(file.path) is not None and "://" not in file.path
        is_relative = is_local and not os.path.isabs(file.path)
        self.absolute_path = os.path.join(os.getcwd(), file.path) if is_relative else file.path
        self.eoa, self.eof = 0, file.eoa
        self.failure: BaseException | None = None
        self.overlay = Overlay()
        self.metadata = MetadataBlocks(file)
        self.call, self.settings = Call(), settings.current()
        # At a URL a request costs a round trip, so each asks for all that it can.
        self.is_remote = "://" in file.path
        self.request_bytes = (
            self.settings.remote_request_bytes if self.is_remote else self.settings.request_bytes
        )
        self.ways = Counter[str]()  # How often values have taken each way, for tests and profiles.
        self.after_close: list[Callable[[], object]] = []
        self.end_share: Callable[[object], None] | None = None  # While it is shared.
        self.meetings: Meetings | None = None
        self._open_blocks = self.blocks_begun = 0
        self.was_shared = False  # Whether more than one opening has used it.
        self._users = 0
        self._failure_was_raised = self._finished = False
        self.family_block: tuple[bytes, int] | None = None
        self._member_size = int(_geometry(file).get("member_size", 0))
        if self._member_size and not file.eoa:
            self.family_block = FAMILY_BLOCKS[1], self._member_size
        self.features = self._features()
        file.before_close(self._finish)

    @cached_property
    def few_pieces(self) -> int:
        """How many scattered pieces move sooner one by one than as a vector."""
        if self.is_remote:
            return 1
        is_near = self.file.driver.name in ("posix", "mpio") and is_on_local_disk(
            self.absolute_path
        )
        return self.settings.few_pieces * (6 if is_near else 1)

    def _features(self) -> int:
        """Those of sec2, but a writer goes without the sieve buffer and the accumulator.

        Both can hold a dataset's values, and would write them back over what was written past HDF5.
        """
        features = hdf5.AGGREGATE_METADATA | hdf5.AGGREGATE_SMALL_DATA
        buffers = hdf5.DATA_SIEVE | hdf5.ACCUMULATE_METADATA
        return features | (buffers if self.file.mode == "r" else 0)

    def check_superblock(self) -> None:
        """Before HDF5 opens an existing file for writing."""
        superblock, path = read_superblock(self.file), self.file.path
        if superblock.has_writer:
            text = "the file is marked as open for writing; if its writer has gone, use h5clear -s"
            raise BlockingIOError(errno.EAGAIN, text, path)
        name = superblock.old_driver_block
        if name == _SUBFILING_BLOCK or (name in FAMILY_BLOCKS and not self._member_size):
            # HDF5 would write it back blank, so it is dropped, which neither driver minds. A newer
            # superblock keeps its block intact, and asking the same there crashes HDF5.
            self.features |= hdf5.IGNORE_DRIVER_INFO
        elif name and name.strip(b"\0") and name not in FAMILY_BLOCKS:
            text = f"the file needs HDF5's driver {name.decode('latin-1')!r}; use stock h5py"
            raise OSError(errno.ENOTSUP, text, path)

    def found_family_block(self, name: bytes, member_size: int) -> None:
        unsure = self.file.mode != "r" and self._member_size and self.eof <= member_size
        if unsure and getattr(self.file.driver, "member_size", 0) is None:
            raise MemberSizeError(member_size)
        self.family_block = name, self._member_size or member_size

    def configure(self, access_list: PropertyList) -> None:
        """Adjust the file access list before HDF5 opens the file."""
        # HDF5's page buffer can lose writes, also on its own driver. We read ahead in its place.
        access_list.set_page_buffer_size(0, 0, 0)

    def opened(self, file_id: FileId) -> None:
        """HDF5 has opened the file."""
        self.metadata.clear()  # A reader sees the file as it is when it first looks inside.
        if self.file.team.size > 1:
            self.meetings = Meetings(self.file.team, self.settings)
            self.after_closing_as_owner(self.meetings.after_close)
        elif self.file.mode == "r+" and 0 < self.eoa < self.eof:
            self.truncate()  # What a killed writer left there would show in new datasets.

    def after_closing_as_owner(self, work: Callable[[], object]) -> None:
        self.after_close.append(lambda: self.file.inherited or work())

    @contextmanager
    def during(self, **changes: Any) -> Iterator[None]:
        """Change what the callbacks know of the call."""
        before, self.call = self.call, self.call._replace(**changes)
        try:
            yield
        finally:
            self.call = before

    # Collective blocks

    def enter_block(self) -> None:
        self.blocks_begun += not self._open_blocks
        self._open_blocks += 1

    def leave_block(self) -> None:
        self._open_blocks -= 1

    @property
    def is_in_any_block(self) -> bool:
        return bool(self._open_blocks)

    @property
    def is_in_a_block(self) -> bool:
        return bool(self._open_blocks) and self.call.may_wait

    @property
    def may_meet(self) -> bool:
        return self.meetings is not None and self.is_in_a_block and not self.file.inherited

    def _all_move_now(self, request: Sequence[vfd.Pieces], *, writing: bool) -> bool:
        if self.meetings is None or not self.may_meet:
            return False
        block, place = self.blocks_begun, self._place()
        return self.meetings.all_move_now(request, writing=writing, block=block, place=place)

    def _place(self) -> int:
        return 0

    # Failure

    def attempt(self, change: Callable[..., object], *arguments: object) -> None:
        """Change the file, unless a change has failed before."""
        if self.failure is None:
            try:
                change(*arguments)
            except BaseException as error:
                self.failure = error
                if self._raises_at_once():
                    self._failure_was_raised = True
                    state.report(error)

    def fail(self, error: BaseException) -> None:
        """Note an error that the caller is raising."""
        self.failure, self._failure_was_raised = error, True

    def _raises_at_once(self) -> bool:
        """Under the low-level API nothing can be raised, so the next call does it."""
        return bool(state.depth)

    def require_sound(self) -> None:
        if self.failure is not None:
            self._failure_was_raised = True
            raise self.failure

    def before_call(self) -> None:
        """An h5py call begins."""
        if self.failure is not None and self._users:
            self.require_sound()

    # HDF5's callbacks

    def set_eoa(self, eoa: int) -> None:
        # The file's own eoa falls only when it is truncated, so that we may read ahead.
        if eoa > self.file.eoa and self.failure is None and not self.file.inherited:
            self.file.set_eoa(eoa)
        self.eoa = eoa

    def allocate(self, kind: MemType, size: int) -> int:
        if kind is MemType.DRAW and (written := self.call.written) and written[1] == size:
            return written[0]
        addr = self.eoa
        self.set_eoa(addr + size)
        return addr

    def read(self, kind: MemType, addr: int, memory: Bytes) -> None:
        held = self.overlay.show_at(addr, memory) if self.overlay else 0
        if held == len(memory):
            return
        if kind is not MemType.DRAW:
            self.metadata.read(kind, addr, memory)
        elif not (self.call.expected and self.call.expected.serve(addr, memory)):
            self.file.read_into(addr, memory, mem_type=kind)
        if held:
            self.overlay.show_at(addr, memory)

    def write(self, kind: MemType, addr: int, memory: Bytes) -> None:
        if self.file.inherited:
            if kind is MemType.DRAW and self.call.writes is Writes.OWN:
                self.write_for_a_child([vfd.Vector([addr], len(memory), memory)])
            else:  # HDF5 is making room in its caches, whose contents are the parent's to write.
                self.overlay.put(addr, memory.tobytes())
            return
        if addr < self.call.holds_below and kind is not MemType.DRAW:
            self.overlay.put(addr, memory.tobytes())
            return
        self.eof = max(self.eof, addr + len(memory))
        self.attempt(lambda: self.file.write(addr, memory, mem_type=kind))
        self.metadata.update(addr, memory.data)
        if self.failure and (kind is not MemType.DRAW or is_global_heap(bytes(memory[:4]))):
            self.overlay.put(addr, memory.tobytes())

    def write_selected(self, kind: MemType, addr: int, memory: Bytes) -> None:
        """A selection that is a single piece. It comes from the program, and not from a cache."""
        if self.file.inherited:
            self.write_for_a_child([vfd.Vector([addr], len(memory), memory)])
        else:
            self.write(kind, addr, memory)

    def write_for_a_child(self, request: Sequence[vfd.Pieces]) -> None:
        """A failure is this write's alone, since the child has nothing to finish."""
        write_request(self.file, request)

    def require_owner(self) -> None:
        """Before a change that would stay in a forked child's memory, or disturb a share."""
        if self.end_share:
            self.require_unshared()
        if self.file.inherited:
            raise io.UnsupportedOperation(
                f"{self.file.path!r} was opened by another process. A forked child may read it, "
                "and may assign numbers to unfiltered datasets that have their space"
            )

    def require_unshared(self) -> None:
        if self.end_share and not self.file.inherited:
            raise io.UnsupportedOperation(
                f"{self.file.path!r} is shared now: write through the share, or after it has ended"
            )

    def read_many(self, kind: MemType, request: Sequence[vfd.Pieces]) -> None:
        if self._all_move_now(request, writing=False):
            self.file.read_selection(*request, transfer="collective", mem_type=kind)
            self.overlay.show_in(request)
        else:
            self.read_alone(request, kind)

    def read_alone(self, request: Sequence[vfd.Pieces], kind: MemType = MemType.DRAW) -> None:
        if len(request) == 1 and isinstance(request[0], vfd.Vector):
            self.file.read_vector(request[0], mem_type=kind)
        elif (
            len(request) == 1 == request[0].count and (data := request[0].contiguous()) is not None
        ):
            self.file.read_into(request[0].start, data, mem_type=kind)
        else:
            self.file.read_selection(*request, mem_type=kind)
        self.overlay.show_in(request)

    def write_many(self, kind: MemType, request: Sequence[vfd.Pieces]) -> None:
        if self.file.inherited:
            self.write_for_a_child(request)
            return
        start, stop = bounds(request)
        self.eof = max(self.eof, stop)
        self.attempt(write_request, self.file, request, kind)
        self.metadata.forget(start, stop)

    def truncate(self) -> None:
        if self.eoa != self.eof and not (self.file.inherited or self.end_share):
            self.metadata.forget(self.eoa, self.eof)
            self.attempt(self.file.set_eoa, self.eoa)
            self.attempt(self.file.truncate)
            self.eof = self.eoa

    def flush(self) -> None:
        # HDF5 also calls this for a single object, when the file as a whole is not fit to commit.
        if not (self.file.journal or self.file.inherited or self.end_share):
            self.attempt(lambda: self.file.flush(sync=False))

    # Our own calls

    def write_own(self, addr: int, memory: Bytes) -> None:
        """Write values of a dataset past HDF5."""
        self.write_selected(MemType.DRAW, addr, memory)

    def write_many_own(self, request: Sequence[vfd.Pieces]) -> None:
        self.write_many(MemType.DRAW, request)

    def flush_all(self, flush_hdf5: Callable[[], None], sync: bool) -> None:
        self.require_sound()
        self.require_unshared()
        if self.file.inherited:
            self.file.flush(sync=sync)
            return
        flush_hdf5()
        if sync or self.file.journal:
            self._flush_file(sync)

    def _flush_file(self, sync: bool) -> None:
        self.attempt(lambda: self.file.flush(sync=sync))

    def start_again(self) -> None:
        """The file has moved to a newer commit, and HDF5 is about to open it anew."""
        self.eoa, self.eof = 0, self.file.eoa
        self.metadata.clear()

    # Closing

    @property
    def is_open_in_hdf5(self) -> bool:
        """For a file with `comm`, which its session holds too."""
        return self._users > 1

    def hold(self) -> None:
        self._users += 1

    def release(self, ending: Ending = DROPPED) -> None:
        """The last user closes the file."""
        self._users -= 1
        if not self._users:
            try:
                self.file.close() if self.file.inherited else self._close(ending)
            finally:
                self.metadata.clear()
                self.overlay = Overlay()
                while self.after_close:
                    self.after_close.pop()()
            if ending.error is None and not self._failure_was_raised:
                self.require_sound()

    def close_hdf5(self, close_ids: Callable[[], None], ending: Ending) -> None:
        """Have HDF5 close its objects and the file."""
        try:
            try:
                self.finish_sharing(state.caller)
            finally:
                close_ids()
        finally:
            file = self.file
            if self._users > 1 and file.mode != "r" and (file.staged or file.journal):
                self._take_from_hdf5()

    def finish_sharing(self, session: object) -> None:
        """If the session that began a share closes inside it, the finished work is kept."""
        if self.end_share and not self.file.inherited:
            self.end_share(session)

    def _take_from_hdf5(self) -> None:
        files.close_everything(self)  # Another identifier must not get to decide the ending.
        if self._users > 1:
            # A call that meets damage can leak an object. HDF5 then never flushes or closes.
            self._users = 1
            if self.failure is None:
                text = "HDF5 did not let go of the file, so its last changes cannot be kept"
                self.fail(vfd.DamagedError(errno.EIO, text, self.file.path))

    def _close(self, ending: Ending) -> None:
        if not self.file.closed:
            if self.failure is None:
                self.file.set_eoa(self.eof)  # Closing grows the file to there.
            ending.method(self.file)

    def _finish(self) -> None:
        self.require_sound()
        self._finished = True

    def dropped_work(self) -> str | None:
        """What a file that was closed by an exception has lost."""
        if self.file.mode == "r" or self._finished or self.file.inherited or not self.file.closed:
            return None
        if self.file.staged:
            return f"The staged file {self.file.path!r} was discarded."
        return f"What was written to {self.file.path!r} since its last flush was dropped."


def write_request(
    file: vfd.File, request: Sequence[vfd.Pieces], kind: MemType = MemType.DRAW
) -> None:
    """Hand a request to the file in its simplest form."""
    if len(request) == 1 == request[0].count and (data := request[0].contiguous()) is not None:
        file.write(request[0].start, data, mem_type=kind)
    elif len(request) == 1 and isinstance(request[0], vfd.Vector):
        file.write_vector(request[0], mem_type=kind)
    else:
        file.write_selection(*request, mem_type=kind)


def innermost(driver: vfd.Driver | str | None) -> vfd.Driver | None:
    """The driver under all wrappers, or None where that is still to be chosen."""
    while isinstance(driver, vfd.Wrapper):
        driver = driver.inner
    return vfd.get_driver(driver) if isinstance(driver, str) else driver


def _geometry(file: vfd.File) -> dict[str, int | str]:
    """That of a family which is being written, since its superblock records the member size."""
    driver = innermost(file.driver)
    is_family = driver is not None and driver.name == "family"
    return file.driver.describe(file.path) if is_family and file.mode != "r" else {}
