"""One handle's way into the stages. Its `read` and `write` return False to decline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial

import numpy as np
from h5py import h5d

from .._bridge import chunks as hdf5_chunks
from .._bridge import collector
from .._bridge.guard import call, phil
from .._bridge.types import Array, DatasetId, PropertyList, Shape
from .._store.readahead import ExpectedChunks
from .._store.store import Store
from .chunked import Chunked
from .contiguous import Contiguous
from .convert import StoredType, stored_type
from .cut import cut, parts
from .hold import holdings_of
from .normalise import Points, Selection, size_of

# Takes a selection and its cells, and says whether it has written them.
Writer = Callable[[Selection, Array], bool]


class Pipeline:
    def __init__(self, dataset: DatasetId, layout: Contiguous | Chunked) -> None:
        self.dataset, self.layout = dataset, layout
        self.store, self.stored = layout.store, layout.stored

    def turn(self) -> AbstractContextManager[None]:
        """Everything else here is called within this. Then `layout.shape` is the present one."""
        return _FREE

    def read(self, selection: Selection, out: Array) -> bool:
        stored = self.stored
        is_direct = stored.is_bytes_of(out.dtype)
        if is_direct and selection.is_regular:
            cells = out.reshape(selection.counts).view(stored.cell)
            return self.layout.read(self.dataset, selection, cells)
        if not (is_direct or stored.converts(out.dtype) or stored.has_fields(out.dtype)):
            return False
        for part, target, cells in self._parts(selection, out, is_direct):
            if not self.layout.read(self.dataset, part, cells):
                return False
            if not is_direct:
                stored.from_cells(cells, target)
        return True

    def write(self, selection: Selection, array: Array, writer: Writer | None = None) -> bool:
        """A `writer` takes the cells in the layout's place."""
        self.store.require_unshared()
        stored, writer = self.stored, writer or partial(self.layout.write, self.dataset)
        is_direct = stored.is_bytes_of(array.dtype)
        if is_direct and selection.is_regular:
            return writer(selection, array.reshape(selection.counts).view(stored.cell))
        if not (is_direct or stored.converts(array.dtype)):
            return False
        for part, source, cells in self._parts(selection, array, is_direct):
            if not is_direct:
                stored.to_cells(source, cells)
            if not writer(part, cells):
                return False
        return True

    def write_field(self, selection: Selection, name: str, array: Array) -> bool:
        """For a dataset that nobody else writes: the other fields are read, and written back."""
        self.store.require_unshared()
        dtype = self.stored.dtype
        if dtype is None or not self.stored.has_fields(np.dtype([(name, array.dtype)])):
            return False
        for part, source, cells in self._parts(selection, array, False):
            if not self.layout.read(self.dataset, part, cells):
                return False
            cells.view(dtype)[name] = source
            if not self.layout.write(self.dataset, part, cells):
                return False
        return True

    def _parts(
        self, selection: Selection, array: Array, is_direct: bool
    ) -> Iterator[tuple[Selection, Array, Array]]:
        """Parts of a call, each with its values and with its cells, which may be the same memory.

        A copy, or an address for each element, takes memory. So such a call has several parts.
        """
        array, cell, layout = array.reshape(selection.counts), self.stored.cell, self.layout
        settings, room = self.store.settings, np.empty(0, cell)
        # Threads need long parts. Without them, what stays in the processor's cache is quickest.
        is_long = is_direct or (isinstance(layout, Chunked) and layout.stream.chain)
        most = settings.part_bytes if is_long else settings.request_bytes // 4
        if not selection.is_regular and self._lists_each_element(selection):
            most = min(most // cell.itemsize, settings.part_bytes // 64) * cell.itemsize
        elif is_direct and array.flags.c_contiguous:
            most = array.nbytes
        for part, taken in parts(selection, layout.chunks, max(1, most // cell.itemsize)):
            values = array[taken]
            if not is_direct and room.size < values.size:
                room = np.empty(values.size, cell)
            yield (
                part,
                values,
                values.view(cell) if is_direct else room[: values.size].reshape(values.shape),
            )

    def _lists_each_element(self, selection: Selection) -> bool:
        if isinstance(selection, Points):
            return True
        last, layout = selection.axes[-1], self.layout
        is_in_place = (
            isinstance(layout, Contiguous) or layout.is_common or layout.stream.reads_in_place
        )
        return is_in_place and not (isinstance(last, range) and last.step == 1 and len(last) >= 8)

    def through_hdf5(self, selection: Selection | None) -> AbstractContextManager[None]:
        """Around a call that HDF5 makes. For a read, `selection` says what it is about to want."""
        return _FREE


_FREE = nullcontext()


class ChunkedPipeline(Pipeline):
    """When a dataset's last one goes, its changed chunks are written, as HDF5 does at a close."""

    layout: Chunked

    def __init__(self, dataset: DatasetId, layout: Chunked, address: int) -> None:
        super().__init__(dataset, layout)
        self._holdings, self._address = holdings_of(layout.store), address
        layout.handles += 1
        layout.identifiers[id(dataset)] = dataset
        collector.keep_while_busy(self)

    def turn(self) -> AbstractContextManager[None]:
        return self

    def __enter__(self) -> None:
        self.layout.turn.__enter__()
        try:
            self.layout.begin(self.dataset)
        except BaseException:
            self.layout.turn.__exit__()
            raise

    def __exit__(self, *details: object) -> None:
        if self.layout.turn.depth == 1:
            self.layout.end()
        self.layout.turn.__exit__()

    @contextmanager
    def through_hdf5(self, selection: Selection | None) -> Iterator[None]:
        layout, expected = self.layout, None
        if self.store.file.mode != "r":
            layout.forget()
        if selection is not None and not layout.stream.can_read:
            expected = self._expected(selection)
        try:
            with self.store.during(expected=expected) if expected else _FREE:
                yield
        finally:
            if self.store.file.mode != "r":
                layout.forget()

    def _expected(self, selection: Selection) -> ExpectedChunks | None:
        stream, (count, cuts) = self.layout.stream, cut(selection, self.layout.chunks)
        # Looking a chunk up takes it out of HDF5's cache, where a loop of small calls needs it.
        is_cached = count * stream.chunk_bytes <= hdf5_chunks.DEFAULT_CACHE_BYTES
        is_small = is_cached and 2 * size_of(selection) < count * stream.chunk_size
        if not 1 < count <= self.store.settings.known_chunks or (
            is_small and not self.store.is_remote
        ):
            return None
        return stream.expected([each[0] for each in cuts])

    def __del__(self) -> None:
        layout, holdings = self.layout, self._holdings
        with phil, suppress(Exception):  # The file's next call raises it.
            layout.handles -= 1
            if not layout.handles and holdings.datasets.get(self._address) is layout:
                if self.store.file.mode == "r" or not layout.tiles:
                    holdings.let_go(self._address)
                else:
                    call(None, holdings.let_go, self._address)


def pipeline_of(
    store: Store,
    dataset: DatasetId,
    address: int,
    created: Callable[[], PropertyList],
    *,
    has_own_cache: bool = False,
) -> Pipeline | None:
    """None for a dataset whose values are not plain bytes in this file: HDF5 keeps those."""
    holdings = holdings_of(store)
    if isinstance(layout := holdings.datasets.get(address), Chunked) and layout.is_open:
        return ChunkedPipeline(dataset, layout, address)
    stored = stored_type(dataset.get_type())
    if stored.has_objects or (shape := dataset.shape) is None:
        return None
    if (contiguous := Contiguous(store, stored, shape)).has_space(dataset):
        return Pipeline(dataset, contiguous)
    properties = created()
    if (kind := properties.get_layout()) == h5d.CONTIGUOUS and not properties.get_external_count():
        return Pipeline(dataset, contiguous)
    if kind != h5d.CHUNKED or hdf5_chunks.leaves_edges_unfiltered(properties):
        return None
    room = dataset.get_access_plist().get_chunk_cache()[1]
    is_chosen = has_own_cache or room != store.default_cache_bytes
    layout = Chunked(store, address, stored, properties, room if is_chosen else None)
    holdings.datasets[address] = layout
    if store.file.mode != "r":
        layout.begin(dataset)
    return ChunkedPipeline(dataset, layout, address)


def new_contiguous(store: Store, dataset: DatasetId, stored: StoredType, shape: Shape) -> Pipeline:
    """For one that has just been created. Asking HDF5 about it takes as long as writing it."""
    return Pipeline(dataset, Contiguous(store, stored, shape))
