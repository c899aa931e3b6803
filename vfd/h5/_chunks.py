"""A collective block on a filtered dataset: each chunk gets one owner, which compresses it."""

from __future__ import annotations

import ctypes
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5s
from numpy.typing import NDArray

from vfd._ranks.mpi import poll

from . import _library as hdf5
from ._parallel_store import ParallelStore, Writes
from ._patches import Corner, Patch, chunked_like, patches, places, scratch, select, transfer

# What one rank compresses between two exchanges.
_ROUND_BYTES = 16 << 20
_PATCH_TAG = 30010


def fill_chunk(dataset: Any) -> NDArray[np.uint8]:
    """A chunk of the fill value, as rows of bytes."""
    stored = dataset.id.get_type()
    element = np.zeros(stored.get_size(), np.uint8)
    if dataset._dcpl.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        hdf5.H5Pget_fill_value(dataset._dcpl.id, stored.id, element.ctypes.data)
    return np.tile(element, (*dataset.chunks, 1))


class ChunkWriter:
    def __init__(self, dataset: Any, store: ParallelStore) -> None:
        options = ctypes.c_uint()
        hdf5.H5Pget_chunk_opts(dataset._dcpl.id, ctypes.byref(options))
        if options.value:
            raise NotImplementedError(
                f"{dataset.name!r} leaves its edge chunks unfiltered; write it in one process"
            )
        self._dataset, self._store, self._team = dataset, store, store.team
        self._patches: dict[Corner, list[Patch]] = defaultdict(list)
        self._fill = fill_chunk(dataset)

    @property
    def pending(self) -> bool:
        return bool(self._patches)

    def add(self, key: Any, value: Any) -> None:
        for corner, patch in patches(self._dataset, key, value):
            self._patches[corner].append(patch)

    def _patched(self, corner: Corner, changes: list[Patch]) -> NDArray[np.uint8]:
        chunk = self._fill.copy()
        if not any(p.fields is None and p.values.size == chunk.size for p in changes):
            transfer(self._dataset.id.read, self._dataset, corner, chunk)
        for patch in changes:
            patch.apply(chunk)
        return chunk

    @contextmanager
    def preview(self, key: Any) -> Iterator[Any]:
        """A copy of the chunks that `key` touches, with this rank's writes in them."""
        dataset, (selection, _) = self._dataset, select(self._dataset, key)
        if not (self._patches and selection.nselect):
            yield dataset
            return
        no_values = np.empty((selection.nselect, 0), np.uint8)
        with scratch(dataset, dataset.shape, chunked_like(dataset)) as copy:
            for corner, _, _ in places(dataset, selection, no_values):
                chunk = self._patched(corner, self._patches.get(corner, []))
                transfer(copy.id.write, copy, corner, chunk)
            yield copy

    def write(self, name: str) -> None:
        """Collective."""
        store, comm = self._store, self._team.comm
        assert comm is not None
        store.wait_for_all(name)
        writers: dict[Corner, list[int]] = defaultdict(list)
        for rank, corners in enumerate(comm.allgather(list(self._patches))):
            for corner in corners:
                writers[corner].append(rank)
        if not writers:
            return
        # A chunk that changes size moves, and the file on disk must not be left pointing at it.
        flushed = h5py.h5o.get_info(self._dataset.id).addr + store.user_block < store.committed
        if flushed:
            store.commit("before rewriting chunks")
        store.before_allocating()
        owners = _owners(writers, self._team.size)
        for turn in _turns(owners, max(1, _ROUND_BYTES // self._fill.nbytes)):
            self._write_turn({corner: (owners[corner], writers[corner]) for corner in turn})
        store.allocated.pop(hash(self._dataset.id), None)
        if flushed:
            store.commit("after rewriting chunks")

    def _write_turn(self, turn: dict[Corner, tuple[int, list[int]]]) -> None:
        store, comm = self._store, self._team.comm
        assert comm is not None
        changes = self._gathered(turn)
        with store.together("compressing chunks"):
            mine = self._compressed(changes)
        sizes = {corner: (mask, len(data)) for corner, (mask, data) in mine.items()}
        for theirs in comm.allgather(sizes):
            sizes |= theirs
        with store.together("writing chunks"):
            blank = np.empty(max(size for _, size in sizes.values()), np.uint8)
            # All ranks write every chunk, to allocate alike. Only the owner's bytes go to the file.
            for corner in turn:
                mask, size = sizes[corner]
                with store.writes(Writes.DROPPED):
                    if self._dataset._dcpl.get_nfilters():
                        self._prepare(corner, mask, size, blank)
                with store.writes(Writes.OWN if corner in mine else Writes.DROPPED):
                    data = mine[corner][1] if corner in mine else blank[:size]
                    self._dataset.id.write_direct_chunk(corner, data, mask)
            self._forget(corner)

    def _forget(self, last: Corner) -> None:
        """HDF5 remembers the last chunk that it wrote with its old filter mask: look up another."""
        dataset, other = self._dataset, np.zeros(len(last), np.uint64)
        if not any(last):
            limits = zip(dataset.maxshape, dataset.chunks, strict=True)
            axis = int(np.argmax([limit is None or limit > chunk for limit, chunk in limits]))
            other[axis] = dataset.chunks[axis]
        with suppress(RuntimeError):  # It need not exist.
            size = ctypes.byref(ctypes.c_uint64())
            hdf5.H5Dget_chunk_storage_size(dataset.id.id, other.ctypes.data, size)

    def _prepare(self, corner: Corner, mask: int, size: int, blank: NDArray[np.uint8]) -> None:
        """HDF5 keeps a chunk's old filter mask unless its size changes, so change that first."""
        if mask or size >= self._fill.nbytes:
            self._dataset.id.write_direct_chunk(corner, blank[:1], mask)

    def _gathered(self, turn: dict[Corner, tuple[int, list[int]]]) -> dict[Corner, list[Patch]]:
        """Send each patch to its chunk's owner, in one message for each pair of ranks."""
        comm, me = self._team.comm, self._team.rank
        assert comm is not None
        outgoing: dict[int, dict[Corner, list[Patch]]] = defaultdict(dict)
        for corner, (owner, writers) in turn.items():
            if me in writers:
                outgoing[owner][corner] = self._patches.pop(corner)
        changes: dict[Corner, list[Patch]] = defaultdict(list, outgoing.pop(me, {}))
        sends = [comm.isend(parcel, owner, _PATCH_TAG) for owner, parcel in outgoing.items()]
        senders = {rank for owner, writers in turn.values() if owner == me for rank in writers}
        for sender in sorted(senders - {me}):
            for corner, theirs in comm.recv(source=sender, tag=_PATCH_TAG).items():
                changes[corner] += theirs
        poll(lambda: all(send.Test() for send in sends))
        return changes

    def _compressed(self, changes: dict[Corner, list[Patch]]) -> dict[Corner, tuple[int, bytes]]:
        """Each chunk's filter mask and bytes. HDF5 itself filters them, so any filter works."""
        dataset, found = self._dataset, {}
        properties, origin = dataset._dcpl.copy(), (0,) * len(dataset.chunks)
        properties.set_alloc_time(h5d.ALLOC_TIME_INCR)
        with scratch(dataset, dataset.chunks, properties) as one:
            for corner, patches_in_it in changes.items():
                chunk = self._patched(corner, patches_in_it)
                one.id.write(h5s.ALL, h5s.ALL, chunk, dataset.id.get_type())
                found[corner] = one.id.read_direct_chunk(origin)
        return found


def _owners(writers: dict[Corner, list[int]], ranks: int) -> dict[Corner, int]:
    """A rank that wrote to the chunk, unless each of those has its share of the work already."""
    share, load, spare = -(-len(writers) // ranks), Counter[int](), 0
    owners = {}
    for corner in sorted(writers):
        owner = min(writers[corner], key=load.__getitem__)
        if load[owner] >= share:
            while load[spare] >= share:
                spare += 1
            owner = spare
        owners[corner] = owner
        load[owner] += 1
    return owners


def _turns(owners: dict[Corner, int], most: int) -> list[list[Corner]]:
    """The chunks in rounds, in each of which a rank owns at most `most`."""
    turns: dict[int, list[Corner]] = defaultdict(list)
    load = Counter[int]()
    for corner, owner in owners.items():
        turns[load[owner] // most].append(corner)
        load[owner] += 1
    return [turns[number] for number in sorted(turns)]
