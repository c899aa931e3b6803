"""A dataset. Plain indices take a fast path where there is one, and all else goes to h5py."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from math import prod

import h5py
import numpy as np
from h5py import h5t

from .._bridge import private
from .._bridge.chunks import leaves_edges_unfiltered, place_the_only_chunk
from .._bridge.guard import call, state
from .._bridge.scratch import rehearse_writing
from .._bridge.types import Anything, Array, Dtype
from .._values.box import box_of, exact_dtype, is_same_type, through_hdf5, values_for
from .._values.chunked import ChunkedArray
from .._values.contiguous import ContiguousArray
from .._workarounds import unfilled
from .objects import InAFile, guarding
from .session import guarded, unopened_source


@guarding(h5py.Dataset, but=("__getitem__",))
class Dataset(InAFile, h5py.Dataset):
    # False if we have just created it as a contiguous one. Asking HDF5 takes long.
    vfd_may_be_chunked = True
    # Its shape and dtype, if `plain.create_dataset` has just made it.
    vfd_created_as: tuple[tuple[int, ...], Dtype] | None = None
    _direct: ContiguousArray | ChunkedArray | None = None

    @property
    def collective(self) -> AbstractContextManager[None]:
        """A block in which ranks read and write together. In one process it does nothing."""
        return self.vfd_session.block()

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
        rows, start = self._as_rows(rows), len(self)
        self._grow_to(start + len(rows))
        return self._put_rows(start, rows)

    def _as_rows(self, rows: Anything) -> Array:
        """Converted now, so that a bad value is met before the dataset grows."""
        dtype, inner = self.dtype, self.shape[1:]
        if not self.shape or self.chunks is None:
            raise TypeError(f"{self.name!r} cannot grow; create it with maxshape=(None, ...)")
        if not len(rows):
            return np.empty((0, *inner), dtype)
        if h5t.check_vlen_dtype(dtype) not in (None, str, bytes):
            array = _ragged(rows, (len(rows), *inner), dtype)
        elif isinstance(rows, np.ndarray) and not dtype.hasobject and rows.dtype.kind not in "OU":
            array = rows
        else:
            array = np.asarray(rows, dtype.base)
        if array.shape[1:] != inner + dtype.shape or not array.ndim:
            raise ValueError(f"rows of shape {array.shape} do not fit {self.name!r}, {self.shape}")
        array = np.ascontiguousarray(array)
        if dtype.hasobject or array.dtype != dtype.base:
            rehearse_writing(array, private.id_of(self).get_type())
        return array

    def _grow_to(self, length: int) -> None:
        if (most := self.maxshape[0]) is not None and length > most:
            raise ValueError(f"{self.name!r} may have {most} rows, so it cannot grow to {length}")
        self.resize(length, axis=0)

    def _put_rows(self, start: int, rows: Array) -> slice:
        where = slice(start, start + len(rows))
        if rows.size and rows.dtype.hasobject:
            self.write_direct(rows, dest_sel=where)  # Assignment would stack rows of equal length.
        elif rows.size:
            self[where] = rows
        return where

    # The fast paths

    @cached_property
    def _plain_dtype(self) -> Dtype | None:
        """The dtype, if the dataset is in this file, and an array of that is the stored bytes."""
        session, identifier = self.vfd_session, private.id_of(self)
        if not session.holds(identifier):
            return None
        if self.vfd_created_as:
            return self.vfd_created_as[1]
        return exact_dtype(identifier.get_type())

    def _direct_array(self) -> ContiguousArray | ChunkedArray | None:
        """Call it inside the guard. A contiguous dataset has none until it has its space."""
        if self._direct is not None or (dtype := self._plain_dtype) is None:
            return self._direct
        store, identifier = self.vfd_session.store, private.id_of(self)
        # With a user block, HDF5 gives an address even to a dataset that has no space.
        if (addr := identifier.get_offset()) is not None:
            shape = self.vfd_created_as[0] if self.vfd_created_as else identifier.shape
            size = prod(shape or ()) * dtype.itemsize
            if size == identifier.get_storage_size() and addr + size <= store.eoa:
                self._direct = ContiguousArray(store, addr, shape, dtype)
        elif self.vfd_may_be_chunked and self.chunks is not None:
            created = private.creation_list(self)
            if not leaves_edges_unfiltered(created):
                self._direct = ChunkedArray(store, identifier, created, dtype)
        return self._direct

    def __getitem__(self, key: Anything, new_dtype: Anything = None) -> Anything:
        direct, session = self._direct, self.vfd_session
        # This path never enters HDF5, so it needs no guard.
        if type(direct) is ContiguousArray and new_dtype is None:
            with private.phil:
                box = box_of(key, direct.shape)
                if box and private.id_of(self).valid and session.store.failure is None:
                    return _as_h5py_gives(direct.read(box), key)
        return call(session, session.run, self._read, key, new_dtype)

    def _read(self, key: Anything, new_dtype: Anything) -> Anything:
        if new_dtype is None and self._may_read_directly() and (direct := self._direct_array()):
            box = box_of(key, direct.shape)
            if box and (values := direct.read(box)) is not None:
                return _as_h5py_gives(values, key)
        return self._read_through_hdf5(key, new_dtype)

    def _read_through_hdf5(self, key: Anything, new_dtype: Anything) -> Anything:
        private.keep_selections_whole(self)
        values = super().__getitem__(key, new_dtype)
        self._require_sources()
        return values

    def __setitem__(self, key: Anything, value: Anything) -> None:
        with self._if_a_child_may_write():
            if not self._write_plainly(key, value):
                self._before_writing_through_hdf5()
                super().__setitem__(key, value)

    @contextmanager
    def _if_a_child_may_write(self) -> Iterator[None]:
        """A forked child's write must reach the file at once, and change nothing else."""
        store = self.vfd_session.store
        if store.file.inherited and not self._is_written_in_place:
            store.require_owner()
        store.child_is_writing = True
        try:
            yield
        finally:
            store.child_is_writing = False

    @cached_property
    def _is_written_in_place(self) -> bool:
        identifier, created = private.id_of(self), private.creation_list(self)
        if self.dtype.hasobject or created.get_nfilters() or not self.vfd_session.holds(identifier):
            return False
        if self.chunks is None:
            return identifier.get_offset() is not None and bool(identifier.get_storage_size())
        room = identifier.get_access_plist().get_chunk_cache()[1]
        count = prod(-(-n // chunk) for n, chunk in zip(self.shape, self.chunks, strict=True))
        is_uncached = room < prod(self.chunks) * self.dtype.itemsize
        return bool(is_uncached and identifier.get_num_chunks() >= count)

    def _before_writing_through_hdf5(self) -> None:
        private.keep_selections_whole(self)
        if private.id_of(self).valid and self._may_lose_its_chunk and self._may_write_directly():
            place_the_only_chunk(private.id_of(self), self.chunks)

    @cached_property
    def _may_lose_its_chunk(self) -> bool:
        return unfilled.may_lose_its_chunk(self)

    def _write_plainly(self, key: Anything, value: Anything) -> bool:
        """False if there is no fast path for it."""
        if not self._may_write_directly() or (dtype := self._plain_dtype) is None:
            return False
        direct, identifier = self._direct_array(), private.id_of(self)
        if direct is None and self.vfd_may_be_chunked:
            return False
        shape = identifier.shape if direct is None else direct.shape
        box = None if shape is None else box_of(key, shape)
        if not box or (values := values_for(box, value, dtype)) is None:
            return False
        if isinstance(direct, ChunkedArray):
            return direct.write(box, values, self._limits(shape))
        if direct is not None:
            direct.write(box, values)
        elif values.flags.c_contiguous:  # HDF5 gives the dataset its space at this first write.
            through_hdf5(identifier.write, identifier, box, box, values)
        return direct is not None or values.flags.c_contiguous

    def _may_read_directly(self) -> bool:
        return bool(private.id_of(self).valid)

    def _may_write_directly(self) -> bool:
        return bool(private.id_of(self).valid and self.vfd_session.store.file.mode != "r")

    def _limits(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """Along each axis, from where on a chunk is known to hold only the fill value."""
        return shape

    def read_direct(
        self, dest: Array, source_sel: Anything = None, dest_sel: Anything = None
    ) -> None:
        if dest_sel is not None or not self._read_chunks_into(dest, source_sel):
            private.keep_selections_whole(self)
            super().read_direct(dest, source_sel, dest_sel)
            self._require_sources()

    def _read_chunks_into(self, dest: Array, key: Anything) -> bool:
        """False if there is no fast path for it."""
        direct = self._direct_array() if self._may_read_directly() else None
        if not (
            isinstance(direct, ChunkedArray) and type(dest) is np.ndarray and dest.flags.carray
        ):
            return False
        box = box_of(... if key is None else key, direct.shape)
        if not box or list(dest.shape) != box.shape or not is_same_type(dest.dtype, direct.dtype):
            return False
        return direct.read(box, dest) is not None

    def write_direct(
        self, source: Array, source_sel: Anything = None, dest_sel: Anything = None
    ) -> None:
        values, key = _selected(source, source_sel), ... if dest_sel is None else dest_sel
        with self._if_a_child_may_write():
            if values is None or not self._write_plainly(key, values):
                self._before_writing_through_hdf5()
                super().write_direct(source, source_sel, dest_sel)

    def __array__(self, dtype: Anything = None, copy: bool | None = None) -> Anything:
        if copy is False or dtype is not None or self._plain_dtype is None or not self.size:
            return super().__array__(dtype, **({} if copy is None else {"copy": copy}))
        return np.asarray(self[...])

    def _require_sources(self) -> None:
        """HDF5 gives fill values for a source of a virtual dataset that it could not open."""
        if not (state.sought and self.is_virtual):
            return
        error, created = unopened_source(), private.creation_list(self)
        state.sought.clear()
        # A numbered series of sources ends at the first one that is missing.
        names = (created.get_virtual_filename(i) for i in range(created.get_virtual_count()))
        if error is not None and not any("%b" in name for name in names):
            raise error

    def refresh(self) -> None:
        self.vfd_session.store.metadata.clear()
        super().refresh()

    def __reduce__(self) -> tuple[Anything, ...]:
        if self.is_virtual and self.file.mode == "r":
            self._reach_the_sources()
        return operator.getitem, (self.file, self.name)

    def _reach_the_sources(self) -> None:
        """That fixes the commit of each, so that all copies of this dataset show the same."""
        for mapping in {each.file_name: each for each in self.virtual_sources()}.values():
            with suppress(OSError, ValueError, IndexError, RuntimeError, TypeError):
                self[mapping.vspace.get_select_bounds()[0]]


Dataset.append = guarded(Dataset.append)  # type: ignore[method-assign]


def _as_h5py_gives(values: Array, key: Anything) -> Anything:
    """One element is a scalar, unless a dataset with no axes is indexed with `...`."""
    if values.ndim or key is Ellipsis or (type(key) is tuple and len(key) == 1 and key[0] is ...):
        return values
    return values[()]


def _selected(source: Anything, key: Anything) -> Array | None:
    """What `write_direct` takes from its source, as a view. None if h5py has to judge it."""
    if not (isinstance(source, np.ndarray) and source.flags.c_contiguous):
        return None
    box = box_of(... if key is None else key, source.shape)
    return np.asarray(source)[box.index].reshape(box.shape) if box and box.shape else None


def _ragged(rows: Anything, shape: tuple[int, ...], dtype: Dtype) -> Array:
    array = np.empty(shape, dtype)
    for index in np.ndindex(shape):
        row = rows
        for depth, position in enumerate(index):
            if len(row) != shape[depth]:
                raise ValueError(f"the rows do not have the shape {shape}")
            row = row[position]
        array[index] = np.ascontiguousarray(row, h5t.check_vlen_dtype(dtype))
    return array
