"""The virtual file driver that HDF5 calls. Each callback hands over to a `Backend`.

The callbacks keep the contract of HDF5's own driver, sec2, with these differences:

- There is no `lock`, since `vfd.File` locks. Without it HDF5 skips its check for a writer's mark
  in the superblock, so the backend makes that check.
- There is no `get_handle`, since a file need not have a descriptor. Asking for one is an error.
- The SWMR feature is claimed only by the backend of an ordinary file, which then also sets that
  mark and lets go of the lock.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Protocol

import h5py
import numpy as np

import vfd

from . import collector, eoa, spaces
from . import library as hdf5
from .guard import state
from .library import memory_at
from .types import Bytes, Integers, ObjectId, PropertyList

# With this many chunks of so few pieces each, HDF5 lists the pieces faster than we read its spaces.
MANY_CHUNKS = 4
FEW_PIECES = 1024
_PIECES_PER_VECTOR = 1 << 17

# HDF5's family driver leaves the first name in a superblock, and we leave the second. That driver
# reads the member size under any name, but only its own name keeps other drivers from the file.
FAMILY_BLOCKS = (b"NCSAfami", b"vfd_fami")


class Backend(Protocol):
    """What stands behind one open HDF5 file."""

    eoa: int
    eof: int
    features: int
    family_block: tuple[bytes, int] | None  # Its name, and the member size.

    def set_eoa(self, eoa: int) -> None: ...
    def allocate(self, kind: vfd.MemType, size: int) -> int: ...
    def found_family_block(self, name: bytes, member_size: int) -> None: ...
    def read(self, kind: vfd.MemType, addr: int, memory: Bytes) -> None: ...
    def write(self, kind: vfd.MemType, addr: int, memory: Bytes) -> None: ...
    def write_selected(self, kind: vfd.MemType, addr: int, memory: Bytes) -> None: ...
    def read_many(self, kind: vfd.MemType, request: Sequence[vfd.Pieces]) -> None: ...
    def write_many(self, kind: vfd.MemType, request: Sequence[vfd.Pieces]) -> None: ...
    def truncate(self) -> None: ...
    def flush(self) -> None: ...
    def hold(self) -> None: ...
    def release(self) -> None: ...


# Given a path and whether to write, it returns the file's backend, or None if there is no file.
Opener = Callable[[str, bool], Backend | None]

# A transfer with this buffer moves nothing: its address and size are left in `diverted`.
_no_buffer = ctypes.create_string_buffer(8)
NO_BUFFER = ctypes.addressof(_no_buffer)
diverted: list[int] = []

_KINDS = tuple(vfd.MemType)
_backends: dict[int, Backend] = {}
_structs: dict[int, hdf5.OpenFile] = {}
_eoas: dict[int, ctypes.c_uint64] = {}


def use_on(access_list: PropertyList, opener: Opener, *, as_family: bool) -> None:
    """HDF5 opens a file that its family driver wrote only under a driver of that name."""
    hdf5.H5Pset_driver(access_list.id, _register(opener, as_family)[0], None)


def struct_of(thing: ObjectId) -> hdf5.OpenFile | None:
    """HDF5's record of the file that holds an object, if that file is one of ours."""
    if not _structs:
        return None
    number, file_id = ctypes.c_ulong(), h5py.h5i.get_file_id(thing)
    hdf5.H5Fget_fileno(file_id.id, ctypes.byref(number))
    return next((struct for struct in _structs.values() if struct.number == number.value), None)


def backend_of(thing: ObjectId) -> Backend | None:
    struct = struct_of(thing)
    return None if struct is None else _backends[ctypes.addressof(struct)]


def set_eoa(backend: Backend, address: int) -> None:
    """Move the end of the addresses, unasked by HDF5."""
    backend.set_eoa(address)
    for handle in [handle for handle, theirs in _backends.items() if theirs is backend]:
        _eoas[handle].value = backend.eoa


def _open(opener: Opener, name: bytes, flags: int, access_list: int, maxaddr: int) -> int | None:
    backend = opener(os.fsdecode(name), bool(flags & hdf5.READ_WRITE))
    if backend is None:
        return None
    backend.hold()
    struct = hdf5.OpenFile()
    handle = ctypes.addressof(struct)
    _backends[handle], _structs[handle] = backend, struct
    _eoas[handle] = eoa.word_of(struct)
    _eoas[handle].value = backend.eoa
    collector.watch()
    return handle


def _close(handle: int) -> None:
    del _structs[handle], _eoas[handle]
    try:
        _backends.pop(handle).release()
    except BaseException as error:  # HDF5 would be left half closed if it heard of it.
        state.report(error)
    collector.unwatch()


def _cmp(one: int, other: int) -> int:
    a, b = id(_backends[one]), id(_backends[other])
    return (a > b) - (a < b)


def _query(handle: int | None, flags: Any) -> None:
    flags[0] = _backends[handle].features if handle else 0


def _sb_encode(handle: int, name: int, block: int) -> None:
    if found := _backends[handle].family_block:
        ctypes.memmove(name, found[0], 9)  # With the zero that ends it.
        ctypes.memmove(block, found[1].to_bytes(8, "little"), 8)


def _sb_decode(handle: int, name: bytes, block: int) -> None:
    if name[:8] in FAMILY_BLOCKS:
        member_size = int.from_bytes(ctypes.string_at(block, 8), "little")
        _backends[handle].found_family_block(name[:8], member_size)


def _set_eoa(handle: int, kind: int, address: int) -> int:
    backend = _backends[handle]
    try:
        backend.set_eoa(address)
    except BaseException as error:
        state.report(error)
        return -1
    _eoas[handle].value = backend.eoa
    return 0


def _allocate(handle: int, kind: int, transfer: int, size: int) -> int:
    backend = _backends[handle]
    try:
        addr = backend.allocate(_KINDS[kind], size)
    except BaseException as error:
        state.report(error)
        return hdf5.UNDEFINED_ADDRESS
    _eoas[handle].value = backend.eoa
    return addr


def _read(handle: int, kind: int, transfer: int, addr: int, size: int, buffer: int) -> int:
    try:
        if buffer == NO_BUFFER:
            diverted[:] = addr, size
        elif size:
            _backends[handle].read(_KINDS[kind], addr, memory_at(buffer, size))
    except BaseException as error:
        state.report(error)
        return -1
    return 0


def _write(handle: int, kind: int, transfer: int, addr: int, size: int, buffer: int) -> int:
    try:
        if buffer == NO_BUFFER:
            diverted[:] = addr, size
        elif size:
            _backends[handle].write(_KINDS[kind], addr, memory_at(buffer, size))
    except BaseException as error:
        state.report(error)
        return -1
    return 0


def _array(pointer: int, count: int, dtype: Any = np.int64) -> Integers:
    values: Integers = memory_at(pointer, count * np.dtype(dtype).itemsize).view(dtype)
    return values


def _short_list(pointer: int, count: int, repeats: int, dtype: Any = np.int64) -> Integers:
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


def _move(reading: bool, handle: int, kind: int, request: Sequence[vfd.Pieces]) -> None:
    backend = _backends[handle]
    (backend.read_many if reading else backend.write_many)(_KINDS[kind], request)


def _vector(reading: bool, handle: int, transfer: int, count: int, *arrays: int) -> None:
    if not count:
        return
    kinds, addrs = _short_list(arrays[0], count, -1, np.int32), _array(arrays[1], count)
    sizes, buffers = _short_list(arrays[2], count, 0), _array(arrays[3], count)
    low = int(buffers.min())
    memory = memory_at(low, int((buffers + sizes).max()) - low)
    vector = vfd.Vector(addrs, sizes, memory, offsets=buffers - low)
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        _move(reading, handle, kind, [spaces.in_address_order(vector[kinds == kind])])


def _selection(
    reading: bool, handle: int, kind: int, transfer: int, count: int, *arrays: int
) -> None:
    """Each entry is a memory space, a file space, an address, an element's size and a buffer."""
    if count == 1:
        entries = [[ctypes.c_int64.from_address(array).value for array in arrays]]
        if piece := spaces.as_one_piece(*entries[0]):
            backend = _backends[handle]
            (backend.read if reading else backend.write_selected)(_KINDS[kind], *piece)
            return
    else:
        table = np.stack(
            [_array(array, count) for array in arrays[:3]]
            + [_short_list(array, count, 0) for array in arrays[3:]]
        )
        if count >= MANY_CHUNKS and _listed_by_hdf5(reading, handle, kind, transfer, table):
            return
        entries = table.T.tolist()
    request: list[vfd.Pieces] = []
    listed = 0
    for pieces in (pieces for entry in entries for pieces in spaces.pieces_of(*entry)):
        request.append(pieces)
        listed += pieces.count if isinstance(pieces, vfd.Vector) else 0
        if listed >= _PIECES_PER_VECTOR:
            _move(reading, handle, kind, request)
            request, listed = [], 0
    if request:
        _move(reading, handle, kind, request)


def _listed_by_hdf5(reading: bool, handle: int, kind: int, transfer: int, table: Integers) -> bool:
    """Have HDF5 call back with vectors of bounded length, if its chunks have few pieces each."""
    if _structs[handle].user_block:
        return False  # HDF5 would add the user block's size to the addresses a second time.
    count = table.shape[1]
    samples = (spaces.pieces_of(*table[:, index].tolist()) for index in (0, count // 2))
    most = max(1, *(sum(pieces.count for pieces in sample) for sample in samples))
    if most > FEW_PIECES:
        return False
    translate = (
        hdf5.H5FDread_vector_from_selection if reading else hdf5.H5FDwrite_vector_from_selection
    )
    step = max(1, _PIECES_PER_VECTOR // most)
    for first in range(0, count, step):
        rows = table[:, first : first + step]
        translate(handle, kind, transfer, rows.shape[1], *(row.ctypes.data for row in rows))
    return True


def _flush(handle: int, transfer: int, closing: bool) -> None:
    if not closing:
        _backends[handle].flush()


def _catching(callback: Callable[..., int | None], failed: int = -1) -> Callable[..., int]:
    def entry(*arguments: object) -> int:
        try:
            return callback(*arguments) or 0
        except BaseException as error:
            state.report(error)
            return failed

    return entry


@cache
def _register(opener: Opener, as_family: bool) -> tuple[int, hdf5.DriverClass]:
    """The driver's id, and its class, which keeps the callbacks alive."""
    callbacks: dict[str, Callable[..., int]] = {
        "open": _catching(partial(_open, opener), failed=0),
        "close": _catching(_close),
        "cmp": _catching(_cmp),
        "query": _catching(_query),
        "sb_size": lambda handle: 8 if _backends[handle].family_block else 0,
        "sb_encode": _catching(_sb_encode),
        "sb_decode": _catching(_sb_decode),
        "set_eoa": _set_eoa,
        "alloc": _allocate,
        "get_eof": lambda handle, kind: _backends[handle].eof,
        "read": _read,
        "write": _write,
        "read_vector": _catching(partial(_vector, True)),
        "write_vector": _catching(partial(_vector, False)),
        "read_selection": _catching(partial(_selection, True)),
        "write_selection": _catching(partial(_selection, False)),
        "flush": _catching(_flush),
        "truncate": _catching(lambda handle, transfer, closing: _backends[handle].truncate()),
    }
    name, value = (b"family", 510) if as_family else (b"vfd", 511)
    driver = hdf5.DriverClass(version=1, value=value, name=name, maxaddr=vfd.MAX_ADDRESS)
    driver.fc_degree, driver.get_eoa = h5py.h5f.CLOSE_WEAK, eoa.getter()
    # As HDF5's own drivers: freed metadata is reused only for metadata, and raw data for raw data.
    raw = (vfd.MemType.DRAW, vfd.MemType.GHEAP)
    driver.fl_map[:] = [vfd.MemType.DRAW if kind in raw else vfd.MemType.SUPER for kind in _KINDS]
    for field in driver._fields_:
        if field[0] in callbacks:
            setattr(driver, field[0], field[1](callbacks[field[0]]))
    return int(hdf5.H5FDregister(ctypes.byref(driver))), driver
