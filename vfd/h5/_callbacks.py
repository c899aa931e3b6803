"""The virtual file driver that HDF5 calls. Each callback hands over to a `Store`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import h5py
import numpy as np

from vfd._request.buffers import Integers, region
from vfd._request.kinds import MemType
from vfd._request.pieces import BATCH_PIECES
from vfd._request.vector import MAX_ADDRESS, Vector

from . import _collector
from . import _library as hdf5
from ._guard import state
from ._sharing import open_linked, release
from ._spaces import pieces_of, whole_size
from ._store import Store

# With this many chunks of so few pieces each, HDF5 spells them out faster than we read its spaces.
MANY_CHUNKS = 4
FEW_PIECES = 1024

_KINDS = tuple(MemType)
_stores: dict[int, Store] = {}
_structs: dict[int, Any] = {}


def store_of(file_id: Any) -> Store | None:
    """The store under an open HDF5 file, if it is one of ours."""
    if file_id.get_access_plist().get_driver() != _driver_id():
        return None
    handle = ctypes.c_void_p()
    hdf5.H5Fget_vfd_handle(file_id.id, 0, ctypes.byref(handle))
    return _stores[handle.value or 0]


def use_on(access_list: Any) -> None:
    hdf5.H5Pset_driver(access_list.id, _driver_id(), None)


def _open(name: bytes, flags: int, access_list: int, maxaddr: int) -> int | None:
    session = state.session
    if session is not None and session.opening:
        store: Store | None = session.store
    else:
        store = open_linked(os.fsdecode(name), bool(flags & hdf5.READ_WRITE), session)
    if store is None:
        return None
    store.users += 1
    struct = ctypes.create_string_buffer(256)  # HDF5 fills in its H5FD_t, which is smaller.
    handle = ctypes.addressof(struct)
    _stores[handle], _structs[handle] = store, struct
    _collector.watch()
    return handle


def _close(handle: int) -> None:
    del _structs[handle]
    store = _stores.pop(handle)
    try:
        release(store)
    except BaseException as error:
        state.report(error)
    _collector.unwatch()


def _cmp(one: int, other: int) -> int:
    a, b = id(_stores[one]), id(_stores[other])
    return (a > b) - (a < b)


def _query(handle: int | None, flags: Any) -> None:
    flags[0] = _stores[handle].features() if handle else 0


def _get_handle(handle: int, access_list: int, result: Any) -> None:
    result[0] = handle


def _get_eoa(handle: int, kind: int) -> int:
    return _stores[handle].file._eoa


def _set_eoa(handle: int, kind: int, eoa: int) -> None:
    _stores[handle].set_eoa(eoa)


def _get_eof(handle: int, kind: int) -> int:
    return _stores[handle].eof


def _read(handle: int, kind: int, transfer: int, addr: int, size: int, buffer: int) -> None:
    if size:
        _stores[handle].read(_KINDS[kind], addr, region(buffer, size))


def _write(handle: int, kind: int, transfer: int, addr: int, size: int, buffer: int) -> None:
    if size:
        _stores[handle].write(_KINDS[kind], addr, region(buffer, size))


def _array(pointer: int, count: int, dtype: Any = np.int64) -> Integers:
    values: Integers = region(pointer, count * np.dtype(dtype).itemsize).view(dtype)
    return values


def _long_list(pointer: int, count: int, repeats: int, dtype: Any = np.int64) -> Integers:
    """A list may end at the entry that means "the same from here on": read no page beyond it."""
    size = np.dtype(dtype).itemsize
    values, done = np.empty(count, np.int64), 0
    while done < count:
        at = pointer + done * size
        page = _array(at, min(count - done, (4096 - at % 4096) // size), dtype)
        values[done : done + len(page)] = page
        if len(ends := np.flatnonzero(page == repeats)):
            values[done + ends[0] :] = values[done + ends[0] - 1]
            break
        done += len(page)
    return values


def _vector(reading: bool, handle: int, transfer: int, count: int, *arrays: int) -> None:
    if not count:
        return
    kinds, addrs = _long_list(arrays[0], count, -1, np.int32), _array(arrays[1], count)
    sizes, buffers = _long_list(arrays[2], count, 0), _array(arrays[3], count)
    low = int(buffers.min())
    memory = region(low, int((buffers + sizes).max()) - low)
    vector = Vector._unchecked(addrs.copy(), sizes, memory, buffers - low)
    store = _stores[handle]
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        request = [vector[kinds == kind]._sorted()]
        (store.read_many if reading else store.write_many)(_KINDS[kind], request)


def _write_selection(handle: int, *arguments: int) -> None:
    with nullcontext() if state.depth else _stores[handle].low_level_write():
        _selection(False, handle, *arguments)


def _selection(
    reading: bool, handle: int, kind: int, transfer: int, count: int, *arrays: int
) -> None:
    if count == 1:
        entries = [[ctypes.c_int64.from_address(array).value for array in arrays]]
        memory_space, file_space, addr, itemsize, buffer = entries[0]
        if elements := whole_size(memory_space, file_space):
            (_read if reading else _write)(
                handle, kind, transfer, addr, elements * itemsize, buffer
            )
            return
    else:
        table = np.stack(
            [_array(array, count) for array in arrays[:3]]
            + [_long_list(array, count, 0) for array in arrays[3:]]
        )
        if count >= MANY_CHUNKS and _spelled_out_by_hdf5(reading, handle, kind, transfer, table):
            return
        entries = table.T.tolist()
    request = [pieces for entry in entries for pieces in pieces_of(*entry)]
    if request:
        store = _stores[handle]
        (store.read_many if reading else store.write_many)(_KINDS[kind], request)


def _spelled_out_by_hdf5(
    reading: bool, handle: int, kind: int, transfer: int, table: Integers
) -> bool:
    """Have HDF5 call back with vectors of bounded length, if its chunks have few pieces each."""
    if ctypes.c_uint64.from_address(handle + hdf5.BASE_ADDRESS_OFFSET).value:
        return False  # HDF5 would add the user block's size to the addresses a second time.
    count = table.shape[1]
    samples = (pieces_of(*table[:, index].tolist()) for index in (0, count // 2))
    most = max(1, *(sum(pieces.count for pieces in sample) for sample in samples))
    if most > FEW_PIECES:
        return False
    translate = (
        hdf5.H5FDread_vector_from_selection if reading else hdf5.H5FDwrite_vector_from_selection
    )
    step = max(1, BATCH_PIECES // most)
    for first in range(0, count, step):
        rows = table[:, first : first + step]
        translate(handle, kind, transfer, rows.shape[1], *(row.ctypes.data for row in rows))
    return True


def _flush(handle: int, transfer: int, closing: bool) -> None:
    if not closing:
        _stores[handle].flush()


def _truncate(handle: int, transfer: int, closing: bool) -> None:
    _stores[handle].truncate()


def _for_hdf5(callback: Callable[..., int | None], failed: int | None) -> Callable[..., int | None]:
    def entry(*arguments: object) -> int | None:
        try:
            return callback(*arguments) or 0
        except BaseException as error:
            state.report(error)
            return failed

    return entry


_CALLBACKS: dict[str, Callable[..., int | None]] = {
    "open": _open,
    "close": _close,
    "cmp": _cmp,
    "query": _query,
    "get_eoa": _get_eoa,
    "set_eoa": _set_eoa,
    "get_eof": _get_eof,
    "get_handle": _get_handle,
    "read": _read,
    "write": _write,
    "read_vector": partial(_vector, True),
    "write_vector": partial(_vector, False),
    "read_selection": partial(_selection, True),
    "write_selection": _write_selection,
    "flush": _flush,
    "truncate": _truncate,
}
# HDF5 opens a file that its family driver wrote only under a class of that name.
_class = hdf5.DriverClass(version=1, value=511, name=b"family", maxaddr=MAX_ADDRESS)


@cache
def _driver_id() -> int:
    _class.fc_degree = h5py.h5f.CLOSE_WEAK
    # As HDF5's own drivers: freed metadata is reused only for metadata, and raw data for raw data.
    raw = (MemType.DRAW, MemType.GHEAP)
    _class.fl_map[:] = [MemType.DRAW if kind in raw else MemType.SUPER for kind in MemType]
    prototypes: dict[str, Any] = {field[0]: field[1] for field in _class._fields_}
    for name, callback in _CALLBACKS.items():
        setattr(_class, name, prototypes[name](_for_hdf5(callback, None if name == "open" else -1)))
    return int(hdf5.H5FDregister(ctypes.byref(_class)))
