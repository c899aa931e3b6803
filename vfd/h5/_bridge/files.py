"""What we ask of an open HDF5 file, beyond h5py's high-level API."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from functools import cache

import h5py
import numpy as np
from h5py import h5f, h5g, h5i, h5p

import vfd

from . import library as hdf5
from .callbacks import Backend, backend_of
from .types import DatasetId, FileId, Integers, ObjectId, PropertyList

_OBJECTS = h5f.OBJ_DATASET | h5f.OBJ_GROUP | h5f.OBJ_ATTR
_SMALLEST_CACHE = 1024
_SELECTIONS_OFF = 1


def address_of(thing: ObjectId) -> int:
    """Where an object's header lies, which names it on all ranks however it was reached."""
    return int(h5g.get_objinfo(thing).objno[0])


def place_of(thing: ObjectId) -> tuple[int, int]:
    """Its file's number, which HDF5 never uses twice, and its address."""
    info = h5g.get_objinfo(thing)
    return info.fileno[0], info.objno[0]


def is_linked(thing: ObjectId) -> bool:
    return bool(h5g.get_objinfo(thing).nlink)


def count_link(thing: ObjectId, change: int) -> None:
    """Raise or lower an object's count of links by one, with no link to show for it."""
    (hdf5.H5Oincr_refcount if change > 0 else hdf5.H5Odecr_refcount)(thing.id)


def open_at(file_id: FileId, address: int) -> DatasetId:
    """It may as well be a group's, which has less."""
    number = hdf5.H5Rdereference2(file_id.id, 0, 0, ctypes.byref(ctypes.c_uint64(address)))
    found: DatasetId = h5i.wrap_identifier(number)
    return found


def open_objects(backend: Backend) -> Iterator[ObjectId]:
    """Every group, dataset, attribute and stored type that is open in a file."""
    for kinds in (_OBJECTS, h5f.OBJ_DATATYPE):
        for found in h5f.get_obj_ids(h5f.OBJ_ALL, kinds):
            if (kinds == _OBJECTS or found.committed()) and backend_of(found) is backend:
                yield found


def close_everything(backend: Backend) -> None:
    """Close all that is open in a file, whoever opened it."""
    for found in open_objects(backend):
        close_id(found)
    for found in h5f.get_obj_ids(h5f.OBJ_ALL, h5f.OBJ_FILE):
        if backend_of(found) is backend:
            close_id(found)


def close_objects(file_id: FileId) -> None:
    """Close all that is open in a file that has one identifier, but the file itself."""
    for found in h5f.get_obj_ids(file_id, _OBJECTS | h5f.OBJ_DATATYPE):
        close_id(found)


def close_id(found: ObjectId) -> None:
    while found.valid:
        h5i.dec_ref(found)


def is_paged(file_id: FileId) -> bool:
    strategy = file_id.get_create_plist().get_file_space_strategy()[0]
    return bool(strategy == h5f.FSPACE_STRATEGY_PAGE)


def free_sections(file_id: FileId, kind: vfd.MemType) -> Integers:
    """Rows of (address, size), in no order. The addresses leave out the user block."""
    sections = np.empty((hdf5.H5Fget_free_sections(file_id.id, kind, 0, None), 2), np.int64)
    if len(sections):
        hdf5.H5Fget_free_sections(file_id.id, kind, len(sections), sections.ctypes.data)
    return sections


def tree_sizes(creation_list: PropertyList) -> tuple[int, int, int]:
    """The sizes of B-trees' nodes, which all objects of a file have in common."""
    sizes = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint()
    hdf5.H5Pget_sym_k(creation_list.id, *map(ctypes.byref, sizes[:2]))
    hdf5.H5Pget_istore_k(creation_list.id, ctypes.byref(sizes[2]))
    return sizes[0].value, sizes[1].value, sizes[2].value


def set_tree_sizes(creation_list: PropertyList, sizes: tuple[int, int, int]) -> None:
    hdf5.H5Pset_sym_k(creation_list.id, *sizes[:2])
    hdf5.H5Pset_istore_k(creation_list.id, sizes[2])


def small_data_bytes(access_list: PropertyList) -> int:
    """HDF5 gathers raw data below this size in blocks of this size."""
    hdf5.H5Pget_small_data_block_size(access_list.id, ctypes.byref(size := ctypes.c_uint64()))
    return size.value


@cache
def in_one_piece() -> PropertyList:
    """A transfer list with which HDF5 gives us a run of bytes, and no selection to work out."""
    transfer: PropertyList = h5p.create(h5p.DATASET_XFER)
    hdf5.H5Pset_selection_io(transfer.id, _SELECTIONS_OFF)
    return transfer


def never_evict_metadata(access_list: PropertyList) -> None:
    config = access_list.get_mdc_config()
    config.evictions_enabled = False
    config.incr_mode = config.flash_incr_mode = config.decr_mode = 0
    access_list.set_mdc_config(config)


def evict_metadata(file_id: FileId) -> None:
    """Empty the cache of a file that was flushed just now, and that otherwise never evicts."""
    usual, smallest = file_id.get_mdc_config(), file_id.get_mdc_config()
    usual.set_initial_size = smallest.set_initial_size = smallest.evictions_enabled = True
    smallest.min_size = smallest.initial_size = smallest.max_size = _SMALLEST_CACHE
    file_id.set_mdc_config(smallest)
    try:
        h5py.h5a.get_num_attrs(h5g.open(file_id, b"/"))  # HDF5 makes room at its next use.
    finally:
        file_id.set_mdc_config(usual)


def name_of(thing: ObjectId) -> bytes | None:
    name: bytes | None = h5i.get_name(thing)
    return name
