"""The HDF5 library that h5py loaded, and the layout of its driver class, through ctypes."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p
from ctypes import c_int64 as hid
from ctypes import c_uint64 as haddr
from typing import Any

import h5py
import numpy as np

from .types import Bytes

VERSION: tuple[int, ...] = h5py.version.hdf5_version_tuple
# The layouts below were compared with these series' headers. A newer one is tried before use.
TESTED_SERIES = {(1, 14), (2, 0)}

if VERSION < (1, 14, 2):
    raise ImportError(
        f"vfd.h5 needs HDF5 1.14.2 or later, but this h5py has HDF5 {h5py.version.hdf5_version}; "
        "install an h5py wheel from 3.10 on"
    )

# Symbols looked up through one of h5py's modules are those of its own HDF5.
_hdf5 = ctypes.PyDLL(h5py.defs.__file__)

READ_WRITE = 0x1
UNDEFINED_ADDRESS = 2**64 - 1

# The features that a driver may ask of HDF5.
AGGREGATE_METADATA = 0x1
ACCUMULATE_METADATA = 0x6
DATA_SIEVE = 0x8
AGGREGATE_SMALL_DATA = 0x10
IGNORE_DRIVER_INFO = 0x20
ALLOCATE_EARLY = 0x200
SUPPORTS_SWMR = 0x1000

# All of the process's memory as one array, so that a pointer becomes a view by a slice.
_LOWEST_POINTER = 8
_everything = memoryview((ctypes.c_uint8 * 2**62).from_address(_LOWEST_POINTER))
_memory = np.frombuffer(_everything, np.uint8)


def memory_at(pointer: int, size: int) -> Bytes:
    start = pointer - _LOWEST_POINTER
    return _memory[start : start + size]


_scalar = CFUNCTYPE(c_int, c_void_p, c_int, hid, haddr, c_size_t, c_void_p)
_vector = CFUNCTYPE(c_int, c_void_p, hid, c_uint, *[c_void_p] * 4)
_selection = CFUNCTYPE(c_int, c_void_p, c_int, hid, c_size_t, *[c_void_p] * 5)
_closing = CFUNCTYPE(c_int, c_void_p, hid, c_bool)


def _unused(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names]


class DriverClass(ctypes.Structure):
    """H5FD_class_t, as in H5FDdevelop.h."""

    _fields_ = (
        ("version", c_uint),
        ("value", c_int),
        ("name", c_char_p),
        ("maxaddr", haddr),
        ("fc_degree", c_int),
        *_unused("terminate"),
        ("sb_size", CFUNCTYPE(haddr, c_void_p)),
        ("sb_encode", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
        ("sb_decode", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p)),
        *_unused("fapl_size", "fapl_get", "fapl_copy", "fapl_free"),
        *_unused("dxpl_size", "dxpl_copy", "dxpl_free"),
        ("open", CFUNCTYPE(c_void_p, c_char_p, c_uint, hid, haddr)),
        ("close", CFUNCTYPE(c_int, c_void_p)),
        ("cmp", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("query", CFUNCTYPE(c_int, c_void_p, POINTER(ctypes.c_ulong))),
        *_unused("get_type_map"),
        ("alloc", CFUNCTYPE(haddr, c_void_p, c_int, hid, haddr)),
        *_unused("free"),
        ("get_eoa", CFUNCTYPE(haddr, c_void_p, c_int)),
        ("set_eoa", CFUNCTYPE(c_int, c_void_p, c_int, haddr)),
        ("get_eof", CFUNCTYPE(haddr, c_void_p, c_int)),
        *_unused("get_handle"),
        ("read", _scalar),
        ("write", _scalar),
        ("read_vector", _vector),
        ("write_vector", _vector),
        ("read_selection", _selection),
        ("write_selection", _selection),
        ("flush", _closing),
        ("truncate", _closing),
        *_unused("lock", "unlock", "delete", "ctl"),
        ("fl_map", c_int * 7),
    )


class OpenFile(ctypes.Structure):
    """H5FD_t, which the driver allocates and HDF5 fills in."""

    _fields_ = (
        ("driver_id", hid),
        ("driver_class", c_void_p),
        ("number", ctypes.c_ulong),
        ("access_flags", c_uint),
        ("features", ctypes.c_ulong),
        ("maxaddr", haddr),
        ("user_block", haddr),
        ("room_for_the_rest", ctypes.c_char * 200),
    )


def _succeeded(result: int, function: Any, arguments: object) -> int:
    if result < 0:
        raise RuntimeError(f"HDF5's {function.__name__} failed")
    return result


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function: Any = _hdf5[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, _succeeded
    return function


_translated = (c_void_p, c_int, hid, c_uint, *[c_void_p] * 5)
H5Dget_chunk_storage_size = _function("H5Dget_chunk_storage_size", c_int, hid, c_void_p, c_void_p)
H5FDclose = _function("H5FDclose", c_int, c_void_p)
H5FDopen = _function("H5FDopen", c_size_t, c_char_p, c_uint, hid, haddr)
H5FDregister = _function("H5FDregister", hid, c_void_p)
H5FDread_vector_from_selection, H5FDwrite_vector_from_selection = (
    _function(f"H5FD{direction}_vector_from_selection", c_int, *_translated)
    for direction in ("read", "write")
)
H5Fget_fileno = _function("H5Fget_fileno", c_int, hid, c_void_p)
H5Fget_free_sections = _function("H5Fget_free_sections", hid, hid, c_int, c_size_t, c_void_p)
H5Odecr_refcount = _function("H5Odecr_refcount", c_int, hid)
H5Oincr_refcount = _function("H5Oincr_refcount", c_int, hid)
H5Pexist = _function("H5Pexist", c_int, hid, c_char_p)
H5Pget_chunk_opts = _function("H5Pget_chunk_opts", c_int, hid, c_void_p)
H5Pget_fill_value = _function("H5Pget_fill_value", c_int, hid, hid, c_void_p)
H5Pget_filter2 = _function(
    "H5Pget_filter2", c_int, hid, c_uint, *[c_void_p] * 3, c_size_t, c_void_p, c_void_p
)
H5Pget_istore_k = _function("H5Pget_istore_k", c_int, hid, c_void_p)
H5Pget_small_data_block_size = _function("H5Pget_small_data_block_size", c_int, hid, c_void_p)
H5Pget_sym_k = _function("H5Pget_sym_k", c_int, hid, c_void_p, c_void_p)
H5Pinsert2 = _function("H5Pinsert2", c_int, hid, c_char_p, c_size_t, *[c_void_p] * 7)
H5Premove = _function("H5Premove", c_int, hid, c_char_p)
H5Pset_buffer = _function("H5Pset_buffer", c_int, hid, c_size_t, c_void_p, c_void_p)
H5Pset_driver = _function("H5Pset_driver", c_int, hid, hid, c_void_p)
H5Pset_istore_k = _function("H5Pset_istore_k", c_int, hid, c_uint)
H5Pset_selection_io = _function("H5Pset_selection_io", c_int, hid, c_int)
H5Pset_sym_k = _function("H5Pset_sym_k", c_int, hid, c_uint, c_uint)
H5Rdereference2 = _function("H5Rdereference2", hid, hid, hid, c_int, c_void_p)
H5Sget_regular_hyperslab = _function("H5Sget_regular_hyperslab", c_int, hid, *[c_void_p] * 4)
H5Sget_select_bounds = _function("H5Sget_select_bounds", c_int, hid, c_void_p, c_void_p)
H5Sget_select_npoints = _function("H5Sget_select_npoints", hid, hid)
H5Sget_select_type = _function("H5Sget_select_type", c_int, hid)
H5Sget_simple_extent_dims = _function("H5Sget_simple_extent_dims", c_int, hid, c_void_p, c_void_p)
H5Sget_simple_extent_npoints = _function("H5Sget_simple_extent_npoints", hid, hid)
H5Sis_regular_hyperslab = _function("H5Sis_regular_hyperslab", c_int, hid)
H5Ssel_iter_close = _function("H5Ssel_iter_close", c_int, hid)
H5Ssel_iter_create = _function("H5Ssel_iter_create", hid, hid, c_size_t, c_uint)
H5Ssel_iter_get_seq_list = _function(
    "H5Ssel_iter_get_seq_list", c_int, hid, c_size_t, c_size_t, *[c_void_p] * 4
)

# These two run for every chunk, so their callers check the result themselves. HDF5 2 renamed the
# first and gave it a last argument, which the older one ignores.
H5Dread_chunk: Any = _hdf5["H5Dread_chunk2" if VERSION >= (2,) else "H5Dread_chunk"]
H5Dread_chunk.argtypes = (hid, hid, *[c_void_p] * 4)
H5Dwrite_chunk: Any = _hdf5["H5Dwrite_chunk"]
H5Dwrite_chunk.argtypes = (hid, hid, c_uint, c_void_p, c_size_t, c_void_p)
