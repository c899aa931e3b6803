"""One handle's way into the stages. Its `read` and `write` return False to decline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np
from h5py import h5d

from .._bridge import chunks as hdf5_chunks
from .._bridge import collector
from .._bridge.guard import call
from .._bridge.types import Array, DatasetId, PropertyList, Shape
from .._store.readahead import ExpectedChunks
from .._store.store import Store
from .chunked import Chunked
from .contiguous import Contiguous
from .convert import StoredType
from .cut import Index, cut, parts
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
        stored, out = self.stored, out.reshape(selection.counts)
        is_direct = stored.is_bytes_of(out.dtype)
        if not (is_direct or stored.converts(out.dtype) or stored.has_fields(out.dtype)):
            return False
        for part, taken in self._parts(selection, out, is_direct):
            target = out[taken]
            cells = target.view(stored.cell) if is_direct else np.empty(part.counts, stored.cell)
            if not self.layout.read(self.dataset, part, cells):
                return False
            if not is_direct:
                stored.from_cells(cells, target)
        return True

    def write(self, selection: Selection, array: Array, writer: Writer | None = None) -> bool:
        """A `writer` takes the cells in the layout's place."""
        stored, array = self.stored, array.reshape(selection.counts)
        is_direct = stored.is_bytes_of(array.dtype)
        if not (is_direct or stored.converts(array.dtype)):
            return False
        for part, taken in self._parts(selection, array, is_direct):
            cells = array[taken].view(stored.cell) if is_direct else stored.to_cells(array[taken])
            if not (
                writer(part, cells) if writer else self.layout.write(self.dataset, part, cells)
            ):
                return False
        return True

    def write_field(self, selection: Selection, name: str, array: Array) -> bool:
        """For a dataset that nobody else writes: the other fields are read, and written back."""
        stored, array = self.stored, array.reshape(selection.counts)
        if stored.dtype is None or not stored.has_fields(np.dtype([(name, array.dtype)])):
            return False
        for part, taken in self._parts(selection, array, False):
            cells = np.empty(part.counts, stored.cell)
            if not self.layout.read(self.dataset, part, cells):
                return False
            cells.view(stored.dtype)[name] = array[taken]
            if not self.layout.write(self.dataset, part, cells):
                return False
        return True

    def _parts(
        self, selection: Selection, array: Array, is_direct: bool
    ) -> Iterator[tuple[Selection, Index]] | list[tuple[Selection, Index]]:
        """A copy, or an address for each element, takes memory. So such a call goes in parts."""
        most = self.store.settings.part_bytes // max(array.itemsize, self.stored.cell.itemsize)
        if not selection.is_regular and self._lists_each_element(selection):
            most //= 8
        elif is_direct and (selection.is_regular or array.flags.c_contiguous):
            most = array.size
        if array.size <= most:
            return [(selection, (...,))]
        return parts(selection, self.layout.chunks, max(1, most))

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
        """HDF5 applies these filters one chunk at a time, but the chunks are fetched together."""
        stream, (count, cuts) = self.layout.stream, cut(selection, self.layout.chunks)
        # Looking a chunk up takes it out of HDF5's cache, where a loop of small calls needs it.
        is_cached = count * stream.chunk_bytes <= hdf5_chunks.DEFAULT_CACHE_BYTES
        is_small = is_cached and 2 * size_of(selection) < count * stream.chunk_size
        is_far = self.store.few_pieces == 1
        if not 1 < count <= self.store.settings.known_chunks or (is_small and not is_far):
            return None
        places = filter(None, stream.directory.locate(self.dataset, [each[0] for each in cuts]))
        return ExpectedChunks(self.store.file, list(places), self.store.request_bytes)

    def __del__(self) -> None:
        with suppress(Exception):  # The file's next call raises it.
            call(None, self._let_go)

    def _let_go(self) -> None:
        self.layout.handles -= 1
        if not self.layout.handles and self._holdings.datasets.get(self._address) is self.layout:
            self._holdings.let_go(self._address)


def pipeline_of(
    store: Store,
    dataset: DatasetId,
    address: int,
    stored: StoredType,
    created: Callable[[], PropertyList],
    *,
    has_own_cache: bool = False,
) -> Pipeline | None:
    """None for a dataset whose values are not plain bytes in this file: HDF5 keeps those."""
    holdings = holdings_of(store)
    if isinstance(layout := holdings.datasets.get(address), Chunked):
        return ChunkedPipeline(dataset, layout, address)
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
    return ChunkedPipeline(dataset, layout, address)


def new_contiguous(store: Store, dataset: DatasetId, stored: StoredType, shape: Shape) -> Pipeline:
    """For one that has just been created. Asking HDF5 about it takes as long as writing it."""
    return Pipeline(dataset, Contiguous(store, stored, shape))
