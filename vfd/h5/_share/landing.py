"""The end of a share: the owner links the writers' groups, and lists or merges their chunks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
from h5py import h5d, h5f, h5g, h5o, h5p, h5s, h5t

import vfd

from .._bridge import callbacks, files
from .._bridge import chunks as hdf5_chunks
from .._bridge.format import marked_closed
from .._bridge.guard import state
from .._bridge.types import Array, DatasetId, FileId
from .._core.session import Session
from .._parallel.dataset_id import DatasetID, Way
from .._parallel.session import ParallelSession
from .._store.call import Writes
from .._store.overlay import Overlay
from .._store.store import Store
from .._values.chunked import Chunked
from .._values.cut import Patch
from .._values.hold import holdings_of
from .._values.normalise import Grid
from .._values.pipeline import Pipeline, pipeline_of
from .._workarounds import masks
from .array import Layout
from .notes import GroupNote, decoded, unsound
from .pieces import Pieces, Unit
from .task import link_list

# Old metadata that lies within so many bytes is rewritten by one call, which a kill cannot tear.
_ONE_WRITE_BYTES = 4 << 20
# A path that leads through an external link must make no groups in that other file.
_ONLY_HERE = h5p.create(h5p.LINK_ACCESS)
_ONLY_HERE.set_elink_acc_flags(h5f.ACC_RDONLY)


class Landing:
    """For a file that one process owns. Its methods run inside the guard."""

    def __init__(self, session: Session, file_id: FileId) -> None:
        self._session, self._store, self._file_id = session, session.store, file_id
        self._addresses: list[int] = []
        self.layouts: list[Layout] = []
        self._problems: list[Exception] = []

    def add(self, dataset: DatasetId) -> int:
        """Returns its number."""
        if (address := files.address_of(dataset)) not in self._addresses:
            self._addresses.append(address)
        return self._addresses.index(address)

    @property
    def datasets(self) -> list[DatasetId]:
        return [files.open_at(self._file_id, address) for address in self._addresses]

    def prepare(self) -> None:
        """From now on the file on disk is whole, and HDF5 has nothing to write."""
        self._store.require_sound()
        holdings_of(self._store).settle(forgetting=True)
        self._write_all(self._store.eoa)
        self._store.file.set_eoa(self._store.eoa)  # HDF5 may have given addresses back.

    def run(self, reports: list[vfd.Report]) -> None:
        store, start, end = self._store, self._store.eoa, self._store.file.eoa
        if not reports and end == start:
            return
        holdings_of(store).settle(forgetting=True)
        store.metadata.clear()
        callbacks.set_eoa(store, end)
        store.eof = max(store.eof, end)
        groups, pieces = self._sorted_out(reports, start, end)
        if groups and any(some.needs_copying for some in pieces):
            # Copying may meet a full disk or a damaged chunk, which must not cost the groups.
            self._land(groups, [], start, end)
            groups, start = [], store.eoa
        self._land(groups, pieces, start, end)
        if self._problems:
            first, more = self._problems[0], len(self._problems) - 1
            exceptions = f", but for {more} more reports that were left out" if more else ""
            first.add_note(f"All other work was added to the open file{exceptions}.")
            raise first

    def _land(self, groups: list[GroupNote], pieces: list[Pieces], old_end: int, end: int) -> None:
        with self._landing(old_end):
            both = [(self._way(x), some) for x, some in zip(self.datasets, pieces, strict=False)]
            with self._replicated("listing the writers' chunks"):
                # Before any merging, since HDF5 would use the space which that frees.
                moved = [each for way, some in both for each in self._list(way, some)]
            self._copy(moved)
            while both:
                self._merge(*both.pop(0))
            self._link(groups)
            if self._store.eoa == end:
                self._record_the_end()

    def _sorted_out(
        self, reports: list[vfd.Report], start: int, end: int
    ) -> tuple[list[GroupNote], list[Pieces]]:
        groups, pieces = [], [Pieces(layout, start, end) for layout in self.layouts]
        base = self._file_id.get_create_plist().get_userblock()
        for report in reports:
            try:
                note = decoded(report.note)
                if isinstance(note, GroupNote) and start <= base + note.address < end:
                    groups.append(note)
                elif not isinstance(note, GroupNote) and note.dataset < len(pieces):
                    pieces[note.dataset].add(note.pieces, report)
                else:
                    raise unsound()
            except vfd.DamagedError as error:
                self._problems.append(error)
        return groups, pieces

    def _way(self, dataset: DatasetId) -> Pipeline:
        address = files.address_of(dataset)
        way = pipeline_of(self._store, dataset, address, dataset.get_create_plist)
        assert way is not None
        return way

    # Groups

    def _link(self, groups: list[GroupNote]) -> None:
        """A parent comes before its members. Otherwise they keep the order of their finishing."""
        groups.sort(key=lambda note: note.path.count(b"/"))
        with self._replicated("linking the writers' groups"):
            linked = [note for note in groups if self._link_one(note)]
        self._give_space([note.path for note in linked if note.lacks_space])

    def _link_one(self, note: GroupNote) -> bool:
        shown = note.path.decode(errors="replace")
        try:
            group = files.open_at(self._file_id, note.address)
            if not isinstance(group, h5g.GroupID):
                raise unsound()
            h5o.link(group, self._file_id, note.path, link_list(note.path.isascii()), _ONLY_HERE)
        except (OSError, KeyError, RuntimeError, ValueError) as error:
            state.raise_reported()
            text = f"the group {shown!r} was left out: its path was finished twice, or is not free"
            is_taken = not isinstance(error, vfd.DamagedError | RuntimeError)
            self._problems.append(ValueError(f"{text} ({error})") if is_taken else error)
            return False
        files.count_link(group, -1)  # The writer's own link to it is gone.
        return True

    # Common datasets

    def _list(self, way: Pipeline, pieces: Pieces) -> list[tuple[int, int, int]]:
        """Returns the chunks that HDF5 has put elsewhere: where they are, where to, their size."""
        store, moved = self._store, []
        usual, chunk = store.call, None
        try:
            for chunk in pieces.listed():
                store.call = usual._replace(written=(chunk.addr, chunk.size))
                (addr,) = hdf5_chunks.place(way.dataset, [chunk.corner], [chunk.size], [chunk.mask])
                if addr != chunk.addr:
                    moved.append((chunk.addr, addr, chunk.size))
        finally:
            store.call = usual
        if chunk is not None and chunk.mask:
            masks.forget_last_chunk(way.dataset, chunk.corner)
        return moved

    def _copy(self, moved: list[tuple[int, int, int]]) -> None:
        for source, target, size in moved:
            data = np.frombuffer(self._store.file.read(source, size), np.uint8)
            self._store.write_own(target, data)

    def _merge(self, way: Pipeline, pieces: Pieces) -> None:
        self._write(way, pieces.merged(self._store.file, slice(None)))

    def _write(self, way: Pipeline, batches: Iterator[list[Unit]]) -> None:
        with way.turn():
            for batch in batches:
                if isinstance(way.layout, Chunked):
                    way.layout.stream.write(batch)
                    continue
                for grid, cells in _as_selections(batch):
                    if not way.layout.write(way.dataset, grid, cells):
                        raise OSError("a shared dataset could not be given its space")

    # The file

    @contextmanager
    def _landing(self, start: int) -> Iterator[None]:
        store = self._store
        try:
            with store.during(holds_below=start):
                yield
            state.raise_reported()
        except Exception as error:
            store.fail(error)
            raise
        self._write_all(start)

    def _write_all(self, old_end: int) -> None:
        """Flush, without a commit. What is new goes first, so that a kill leaves the old file."""
        store = self._store
        with store.during(holds_below=old_end):
            h5f.flush(self._file_id)
        store.attempt(_write_held, store, self._file_id.get_create_plist().get_userblock())
        store.require_sound()

    def _record_the_end(self) -> None:
        """HDF5 notes the end of the addresses only when it has asked us for space."""
        free = files.free_sections(self._file_id, vfd.MemType.DRAW)[:, 1]
        size = (
            int(free.max(initial=0)) + files.small_data_bytes(self._file_id.get_access_plist()) + 1
        )
        created = h5p.create(h5p.DATASET_CREATE)
        created.set_obj_track_times(False)
        created.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        created.set_fill_time(h5d.FILL_TIME_NEVER)
        with self._replicated("noting the file's size"):
            h5d.create(self._file_id, None, h5t.STD_U8LE, h5s.create_simple((size,)), created)

    def _replicated(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _give_space(self, paths: list[bytes]) -> None:
        pass


class RanksLanding(Landing):
    """All ranks link every group and list every chunk, and they divide the merging."""

    _session: ParallelSession

    def prepare(self) -> None:
        self._session.run(self._session.blocks.land, "share")
        self._session.run(self._session.store.checkpoint, "share")

    def run(self, reports: list[vfd.Report]) -> None:
        self._session.run(super().run, reports)

    @contextmanager
    def _landing(self, start: int) -> Iterator[None]:
        store = self._session.store
        with store.steps.fatal():
            yield
        store.history.add("share", "/", (), {})
        store.checkpoint("the end of a share")

    @contextmanager
    def _replicated(self, name: str) -> Iterator[None]:
        store = self._session.store
        with store.steps.together(name), store.held(strings=False):
            yield

    def _give_space(self, paths: list[bytes]) -> None:
        for path in paths:
            self._session.structure.allocate_datasets(self._file_id, path)

    def _copy(self, moved: list[tuple[int, int, int]]) -> None:
        store, team = self._session.store, self._store.file.team
        for _, target, size in moved:
            store.overlay.evict(target, target + size)
        with store.steps.together("moving chunks"), store.during(writes=Writes.OWN):
            super()._copy(moved[team.rank :: team.size])

    def _merge(self, way: Pipeline, pieces: Pieces) -> None:
        store, team, blocks = self._session.store, self._store.file.team, self._session.blocks
        address = files.address_of(way.dataset)
        store.allocated.pop(address, None)
        batches = pieces.merged(store.file, slice(team.rank, None, team.size))
        with store.steps.together("merging chunks"), store.during(writes=Writes.OWN):
            if DatasetID.taking_over(way.dataset, self._session).way is Way.OWN:
                self._write(way, batches)
            else:
                for batch in batches:
                    blocks.drafts(address).add_changes(batch)
        blocks.land("the end of merging chunks")


def _as_selections(batch: list[Unit]) -> Iterator[tuple[Grid, Array]]:
    for corner, patches in batch:
        for patch in patches:
            assert isinstance(patch, Patch)
            spans = zip(corner, patch.where, strict=True)
            axes = tuple(range(at + x.start, at + x.stop, x.step) for at, x in spans)
            yield Grid(axes, patch.cells.shape), patch.cells


def _write_held(store: Store, superblock_at: int) -> None:
    # The file is whole, so a kill should not leave it with HDF5's mark of a writer.
    store.read(vfd.MemType.SUPER, superblock_at, superblock := np.empty(48, np.uint8))
    store.overlay.put(superblock_at, marked_closed(superblock.tobytes()))
    held = list(store.overlay)
    start, stop = held[0][0], held[-1][0] + len(held[-1][1])
    if stop - start <= _ONE_WRITE_BYTES:
        whole = np.frombuffer(bytearray(store.file.read(start, stop - start)), np.uint8)
        store.overlay.show_at(start, whole)
        held = [(start, whole.tobytes())]
    for addr, data in held:
        store.file.write(addr, data)
    store.overlay = Overlay()
    store.metadata.clear()
