"""A dataset that several ranks write: by themselves, in a collective block, or alike."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5d

from vfd._request.pieces import Pieces

from . import _library as hdf5
from . import _objects
from ._alike import alike, note, store_of
from ._chunks import ChunkWriter, fill_chunk
from ._guard import call, guarded, state
from ._parallel_store import Writes

# HDF5 keeps a selection whole through a type conversion only if it fits this buffer.
_CONVERSION_BYTES = 1 << 30


class _Block:
    """What a rank has written to one dataset since its collective block began."""

    def __init__(self, chunks: ChunkWriter | None) -> None:
        self.queue: list[Pieces] = []
        self.chunks = chunks


class Dataset(_objects.Dataset):
    __module__ = _objects.Dataset.__module__

    make_scale = alike(h5py.Dataset.make_scale)

    @property
    def _block(self) -> _Block | None:
        # By object, not by Python wrapper: h5netcdf makes a new one for every access.
        blocks = store_of(self).blocks
        return blocks.get(self.id) if blocks else None

    @cached_property
    def _is_shared(self) -> bool:
        """Whether its values are metadata, or point into it. All ranks then write them alike."""
        if self._dcpl.get_layout() == h5d.VIRTUAL or self._dcpl.get_external_count():
            raise NotImplementedError(
                f"{self.name!r} is stored in other files, which ranks cannot write through this "
                "one; write to those files"
            )
        return bool(self.dtype.hasobject or self._dcpl.get_layout() == h5d.COMPACT)

    @property
    def _needs_owners(self) -> bool:
        """Whether writing a chunk may allocate it, which only all ranks together can do."""
        if self.chunks is None or self._dcpl.get_nfilters():
            return self.chunks is not None
        known, key = store_of(self).allocated, hash(self.id)
        if key not in known:
            known[key] = self.id.get_num_chunks() >= prod(_grid(self.shape, self.chunks))
        return not known[key]

    @guarded
    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(key, value, partial(h5py.Dataset.__setitem__, self, key, value))

    @guarded
    def write_direct(self, source: Any, source_sel: Any = None, dest_sel: Any = None) -> None:
        write = partial(h5py.Dataset.write_direct, self, source, source_sel, dest_sel)
        chunked = self._block is not None and self._block.chunks is not None
        value = source[source_sel] if chunked and source_sel is not None else source
        self._write(... if dest_sel is None else dest_sel, value, write)

    def _write(self, key: Any, value: Any, write: Callable[[], None]) -> None:
        store, block = store_of(self), self._block
        if self._is_shared:
            note(self, "write", (key, value), {})
            with store.writes(Writes.HELD):
                write()
        elif block is not None and block.chunks is not None:
            block.chunks.add(key, value)
        elif block is None and self._needs_owners:
            kind = "has filters" if self._dcpl.get_nfilters() else "has chunks without space"
            raise NotImplementedError(
                f"{self.name!r} {kind}, so one rank cannot write it alone: "
                "have all ranks write inside `with dataset.collective:`"
            )
        else:
            hdf5.H5Pset_buffer(self._dxpl.id, _CONVERSION_BYTES, None, None)
            known = len(state.errors)
            with store.writes(Writes.OWN, block.queue if block else None):
                write()
            if block is not None and store.failure is not None:
                del state.errors[known:]  # All ranks hear of it when the block ends.

    @guarded
    def __getitem__(self, key: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._reading(key) as source:
            return _objects.Dataset.__getitem__(source, key, *arguments, **keywords)

    @guarded
    def read_direct(self, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> None:
        with self._reading(... if source_sel is None else source_sel) as source:
            _objects.Dataset.read_direct(source, dest, source_sel, dest_sel)

    @contextmanager
    def _reading(self, key: Any) -> Iterator[Any]:
        """What to read from, so that a rank sees its own writes of the block that it is in."""
        block = self._block
        if block is None:
            yield self
        elif block.chunks is None:
            with store_of(self).writes(Writes.ALIKE, block.queue):
                yield self
        else:
            with block.chunks.preview(key) as preview:
                yield self._session.adopt(preview)

    @property
    @contextmanager
    def collective(self) -> Iterator[None]:
        """All ranks enter. Each makes any number of reads and writes, which land as it ends."""
        if self._block is not None:
            yield
            return
        session, store, key = self._session, store_of(self), self.id
        name = f"the end of a collective block on {self.name!r}"
        owners = call(session, lambda: not self._is_shared and self._needs_owners)
        block = store.blocks[key] = _Block(ChunkWriter(self, store) if owners else None)
        try:
            yield
        except BaseException:
            if store.blocks.pop(key, None):
                with suppress(Exception):  # A failure is kept, for the next call to raise.
                    call(session, store.abandon, block)
            raise
        if not store.blocks.pop(key, None):
            return  # The file was closed in the block.
        if block.chunks is not None:
            call(session, block.chunks.write, name)
        else:
            call(session, store.write_together, name, block.queue)

    @guarded
    def resize(self, size: Any, axis: int | None = None) -> None:
        if self._block is not None:
            raise NotImplementedError("resize a dataset outside its collective block")
        note(self, "resize", (size,), {} if axis is None else {"axis": axis})
        store, old = store_of(self), self.shape
        new = _new_shape(old, size, axis)
        fits = self.chunks is not None and new is not None and len(new) == len(old)
        if not (
            fits and all(m is None or 0 <= n <= m for n, m in zip(new, self.maxshape, strict=True))
        ):
            h5py.Dataset.resize(self, size, axis)  # It raises, and in its own words.
            return
        kept = tuple(map(min, old, new))
        if kept != old:
            # HDF5 frees chunks, and rewrites those at the edge, which others may still be writing.
            store.wait_for_all(f"shrinking {self.name!r} to {kept}")
            store.commit("shrinking", partial(self.id.set_extent, kept))
        if kept != new:
            complete = not self._needs_owners
            store.before_allocating()
            with store.writes(Writes.ALIKE):
                self.id.set_extent(new)
                store.allocated.pop(hash(self.id), None)
                if complete and self._needs_owners and not self.dtype.hasobject:
                    self._allocate_beyond(kept)

    def _allocate_beyond(self, old: tuple[int, ...]) -> None:
        """A dataset that a serial program made does not give its new chunks space by itself."""
        fill, before = fill_chunk(self).tobytes(), _grid(old, self.chunks)
        for index in itertools.product(*map(range, _grid(self.shape, self.chunks))):
            if any(i >= n for i, n in zip(index, before, strict=True)):
                self.id.write_direct_chunk(tuple(np.multiply(index, self.chunks).tolist()), fill)
        store_of(self).allocated[hash(self.id)] = True

    def flush(self) -> None:
        self.file.flush()

    def refresh(self) -> None:
        """Nothing is cached that another rank could have changed."""


def _grid(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[int]:
    return [-(-length // chunk) for length, chunk in zip(shape, chunks, strict=True)]


def _new_shape(old: tuple[int, ...], size: Any, axis: int | None) -> Any:
    if axis is None:
        return tuple(map(int, size))
    return (*old[:axis], int(size), *old[axis + 1 :]) if 0 <= axis < len(old) else None
