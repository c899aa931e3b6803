"""A dataset. Its values go through the stages of `_values`, and what those decline through h5py."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from math import prod

import h5py
import numpy as np

from .._bridge import files, private
from .._bridge.chunks import is_never_filled
from .._bridge.guard import call, phil, state
from .._bridge.types import Anything, Array, Shape
from .._store.call import Writes
from .._values.chunked import Chunked
from .._values.contiguous import Contiguous
from .._values.convert import StoredType, as_array
from .._values.cut import as_index
from .._values.hold import holdings_of, settle_every_file
from .._values.normalise import Grid, Selection, selection_of, size_of
from .._values.pipeline import Pipeline, new_contiguous, pipeline_of
from .._workarounds import unfilled
from .objects import InAFile, guarding
from .session import guarded, unopened_source


@guarding(h5py.Dataset, but=("__getitem__", "__setitem__", "flush", "refresh"))
class Dataset(InAFile, h5py.Dataset):
    # Its type and shape, if we have just created it as a contiguous one.
    vfd_created_as: tuple[StoredType, Shape] | None = None
    _layout: Contiguous | Chunked | None = None  # That of `vfd_pipeline`, once it has been used.

    @property
    def collective(self) -> AbstractContextManager[None]:
        """A block in which ranks read and write together. In one process it does nothing."""
        return self.vfd_session.block()

    @guarded
    def append(self, rows: Anything) -> slice:
        """Grow axis 0, and write `rows` there.

        With `comm` it is collective: each rank gives any number of rows, and they are stored in
        rank order.

        Parameters
        ----------
        rows : array_like
            Its shape is the dataset's, but for axis 0.

        Returns
        -------
        slice
            Where this rank's rows are along axis 0.

        Raises
        ------
        ValueError
            If the rows have another shape, or the dataset may not grow that far. It is unchanged.
        """
        if isinstance(rows, h5py.Dataset):
            rows = rows[...]
        # One turn, so that no other thread is given the same rows.
        with way.turn() if (way := self._way()) else nullcontext():
            return self.vfd_session.append(self, rows)

    @cached_property
    def vfd_pipeline(self) -> Pipeline | None:
        """Ask inside the guard, while the dataset is open."""
        session, identifier = self.vfd_session, private.id_of(self)
        store, address = session.place_of(identifier)
        if store is None or store.is_swmr:
            return None
        if self.vfd_created_as:
            found: Pipeline | None = new_contiguous(store, identifier, *self.vfd_created_as)
        else:
            created, has_own_cache = (
                partial(private.creation_list, self),
                session.options.sets_cache,
            )
            found = pipeline_of(store, identifier, address, created, has_own_cache=has_own_cache)
        self._layout = found.layout if found else None
        return found

    def _way(self) -> Pipeline | None:
        # In SWMR mode only HDF5 writes values before the index that leads readers to them.
        way = self.vfd_pipeline if private.id_of(self).valid else None
        return None if way is None or way.store.is_swmr else way

    def vfd_unbind(self) -> None:
        self._layout = None
        super().vfd_unbind()

    # Reading

    def __getitem__(self, key: Anything, new_dtype: Anything = None) -> Anything:
        if (layout := self._layout) is not None and new_dtype is None:
            with phil:  # The short way takes the guard only where it needs HDF5.
                identifier = private.id_of(self)
                is_open = identifier.valid and layout.store.failure is None
                if is_open and (values := layout.peek(identifier, key)) is not None:
                    return values if values.ndim else _as_h5py_gives(values, key)
        session = self.vfd_session
        return call(session, session.run, self._read, key, new_dtype)

    def _read(self, key: Anything, new_dtype: Anything) -> Anything:
        is_first = self._layout is None
        if (way := self._way()) is None:
            return self._through_hdf5(None, None, super().__getitem__, key, new_dtype)
        if (
            is_first
            and new_dtype is None
            and (values := way.layout.peek(way.dataset, key)) is not None
        ):
            return values if values.ndim else _as_h5py_gives(values, key)
        if _fields_in(key):
            return super().__getitem__(key, new_dtype)  # It comes back here, with their dtype.
        with way.turn():
            selection = selection_of(key, way.layout.shape)
            dtype = way.stored.dtype if new_dtype is None else np.dtype(new_dtype)
            if selection and dtype is not None and not (dtype.hasobject or dtype.subdtype):
                out = (np.zeros if dtype.names else np.empty)(selection.shape, dtype)
                if way.read(selection, out):
                    return out if out.ndim else _as_h5py_gives(out, key)
            return self._through_hdf5(way, selection, super().__getitem__, key, new_dtype)

    def read_direct(
        self, dest: Array, source_sel: Anything = None, dest_sel: Anything = None
    ) -> None:
        if (way := self._way()) is None:
            self._through_hdf5(None, None, super().read_direct, dest, source_sel, dest_sel)
            return
        with way.turn():
            selection = selection_of(... if source_sel is None else source_sel, way.layout.shape)
            out = _view(dest, dest_sel, selection)
            # HDF5 leaves in `dest` what such a dataset does not have.
            is_filled = isinstance(way.layout, Contiguous) or not is_never_filled(
                private.creation_list(self)
            )
            suits = out is not None and out.flags.writeable and is_filled
            if selection and out is not None and suits and way.read(selection, out):
                return
            self._through_hdf5(way, selection, super().read_direct, dest, source_sel, dest_sel)

    # Writing

    def __setitem__(self, key: Anything, value: Anything) -> None:
        layout, session = self._layout, self.vfd_session
        if type(layout) is Chunked and layout.tiles and session.writes_alone:
            with phil:  # The short way takes the guard only where it needs HDF5.
                if private.id_of(self).valid and self._poke(layout, key, value):
                    return
        call(session, session.run, self._assign, key, value)

    def _poke(self, layout: Chunked, key: Anything, value: Anything) -> bool:
        grid, stored = selection_of(key, layout.shape), layout.stored
        if type(grid) is not Grid or not grid.is_regular or not isinstance(value, _AT_HAND):
            return False
        array = _fitted(as_array(value, stored.dtype), grid, layout.chunks)
        if array is None or not stored.is_bytes_of(array.dtype):
            return False
        return layout.poke(grid, array.view(stored.cell).reshape(grid.counts))

    def _assign(self, key: Anything, value: Anything) -> None:
        if isinstance(value, h5py.Dataset) and value.shape is not None:
            # Read later, it would take a second turn, and hold chunks that HDF5 is changing.
            value = value[...]
        if (way := self._way()) is None or way.store.file.mode == "r":
            self._through_hdf5(None, None, super().__setitem__, key, value, writing=True)
            return
        names = _fields_in(key)
        if names:
            index = tuple(x for x in key if not isinstance(x, str)) if type(key) is tuple else ()
            array = value if type(value) is np.ndarray and len(names) == 1 else None
        else:
            index, array = key, as_array(value, way.stored.dtype)
        with way.turn():
            selection = selection_of(index, way.layout.shape)
            is_chunked = isinstance(way.layout, Chunked)
            fitted = selection and _fitted(
                array, selection, way.layout.chunks if is_chunked else ()
            )
            write = self.vfd_session.write
            if selection and fitted is not None and write(self, way, selection, fitted, *names):
                return
            given = value if array is None or names else array
            self._through_hdf5(way, selection, super().__setitem__, key, given, writing=True)

    def write_direct(
        self, source: Array, source_sel: Anything = None, dest_sel: Anything = None
    ) -> None:
        arguments = super().write_direct, source, source_sel, dest_sel
        if (way := self._way()) is None or way.store.file.mode == "r":
            self._through_hdf5(None, None, *arguments, writing=True)
            return
        with way.turn():
            selection = selection_of(... if dest_sel is None else dest_sel, way.layout.shape)
            array = _view(source, source_sel, selection)
            if (
                selection
                and array is not None
                and self.vfd_session.write(self, way, selection, array)
            ):
                return
            self._through_hdf5(way, selection, *arguments, writing=True)

    def resize(self, size: Anything, axis: Anything = None) -> None:
        if (way := self._way()) is None or not isinstance(way.layout, Chunked):
            super().resize(size, axis)
            return
        with way.turn():
            old, grows = way.layout.shape, False
            with suppress(TypeError, ValueError, IndexError):
                grows = all(map(operator.ge, size, old)) if axis is None else int(size) >= old[axis]
            if not grows:
                way.layout.forget()
            super().resize(size, axis)
            way.layout.resized(private.id_of(self).shape)

    # What the stages decline

    def _through_hdf5(
        self,
        way: Pipeline | None,
        selection: Selection | None,
        method: Callable[..., Anything],
        *arguments: Anything,
        writing: bool = False,
    ) -> Anything:
        session, identifier = self.vfd_session, private.id_of(self)
        if not identifier.valid:
            return method(*arguments)
        session.store.ways["HDF5"] += 1
        if way is None:
            if writing:
                session.store.require_owner()
            if self.is_virtual:
                settle_every_file()
            elif writing and self.chunks and session.writes_alone:
                unfilled.protect(self)
            result = method(*arguments)
            self._require_sources()
            return result
        store, layout = way.store, way.layout
        if writing:
            has_space = isinstance(layout, Contiguous) and layout.has_space(identifier)
            if store.file.journal or store.file.staged or not has_space:
                store.require_owner()
        if writing and isinstance(layout, Chunked) and session.writes_alone:
            unfilled.protect(self)
        if selection and not (isinstance(layout, Chunked) and layout.stream.chain):
            size = size_of(selection) * 2 * way.stored.cell.itemsize
            private.keep_selections_whole(self, min(size, 2 * store.settings.part_bytes))
        with way.through_hdf5(None if writing else selection):
            if not (writing and store.file.inherited):
                return method(*arguments)
            with store.during(writes=Writes.OWN):
                return method(*arguments)

    def _require_sources(self) -> None:
        """HDF5 gives fill values for a source of a virtual dataset that it could not open."""
        if not self.is_virtual:
            return
        if self.vfd_session.options.as_stock:
            state.sought.clear()
            return
        if holdings_of(self.vfd_session.store).waiting:
            raise NotImplementedError(
                "its sources may have writes waiting: read it after the block"
            )
        error, created = unopened_source(), private.creation_list(self)
        state.sought.clear()
        # A numbered series of sources ends at the first one that is missing.
        names = (created.get_virtual_filename(i) for i in range(created.get_virtual_count()))
        if error is not None and not any("%b" in name for name in names):
            raise error

    def flush(self) -> None:
        """Write out what is held of the dataset. In SWMR mode with a journal, that is a commit."""
        if self.vfd_session.store.commits_datasets:
            self.file.flush()
        else:
            self._flush()

    @guarded
    def _flush(self) -> None:
        self._forget()
        super().flush()

    def refresh(self) -> None:
        """See what a writer has added. Beside a journal, the whole file moves on."""
        session = self.vfd_session
        file = session.store.file
        follows = file.mode == "r" and (file.journal or file.team.comm is None)
        if follows and not session.options.is_left_to_hdf5:
            opened = session.file()
            has_moved = (self.file if opened is None else opened).refresh()
            private.id_of(self)  # It may be gone.
            if has_moved or file.journal:
                return
        self._refresh()

    @guarded
    def _refresh(self) -> None:
        self._forget()
        store, _ = self.vfd_session.place_of(private.id_of(self))
        (store or self.vfd_session.store).metadata.clear()
        super().refresh()
        if isinstance(self._layout, Chunked):
            self._layout.resized(private.id_of(self).shape)

    def _forget(self) -> None:
        if way := self._way():
            holdings_of(way.store).forget(files.address_of(private.id_of(self)))

    def __reduce__(self) -> tuple[Anything, ...]:
        if self.is_virtual and self.file.mode == "r":
            # That fixes the commit of each source, so all copies of this dataset show the same.
            for mapping in {each.file_name: each for each in self.virtual_sources()}.values():
                with suppress(OSError, ValueError, IndexError, RuntimeError, TypeError):
                    self[mapping.vspace.get_select_bounds()[0]]
        return operator.getitem, (self.file, self.name)


# Values that become an array with no call to anything else, such as another dataset.
_AT_HAND = (np.ndarray, np.generic, int, float, list, tuple)


def _fields_in(key: Anything) -> tuple[str, ...]:
    if type(key) is tuple:
        return tuple([x for x in key if isinstance(x, str)])
    return (key,) if isinstance(key, str) else ()


def _as_h5py_gives(values: Array, key: Anything) -> Anything:
    """One element is a scalar, unless a dataset with no axes is indexed with `...`."""
    is_ellipsis = key is Ellipsis or (type(key) is tuple and len(key) == 1 and key[0] is ...)
    return values if is_ellipsis else values[()]


def _fitted(array: Array | None, selection: Selection, chunks: Shape) -> Array | None:
    """With the selection's shape, as far as h5py broadcasts."""
    shape = selection.shape
    if array is None or array.shape == shape:
        return array
    if selection.is_regular:
        while array.ndim > len(shape) and len(array) == 1:
            array = array.reshape(array.shape[1:])
    elif array.ndim or not (len(shape) == 1 or prod(shape) <= prod(chunks)):
        return None
    with suppress(ValueError):
        return np.broadcast_to(array, shape)
    return None


def _view(array: Anything, key: Anything, selection: Selection | None) -> Array | None:
    """The part of an array that `read_direct` or `write_direct` uses. None if h5py has to judge."""
    if not (selection and isinstance(array, np.ndarray) and array.flags.c_contiguous):
        return None
    part = selection_of(... if key is None else key, array.shape)
    if not (part and part.is_regular and part.shape == selection.shape):
        return None
    return np.asarray(array)[(*as_index(part), ...)].reshape(part.shape)
