"""The HDF5 library that h5py loaded, and the layout of its driver class, through ctypes."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_void_p
from ctypes import c_int64 as hid
from ctypes import c_uint64 as haddr
from typing import Any

import h5py

# The series on which the class layout below, and the behaviour that we rely on, were tested.
_TESTED = {(1, 14): 2, (2, 0): 0}

_version = h5py.version.hdf5_version_tuple
if _version[2] < _TESTED.get(_version[:2], 2**31):
    raise ImportError(
        f"vfd.h5 works with HDF5 1.14.2 and later in 1.14, and with 2.0, but this h5py has "
        f"HDF5 {h5py.version.hdf5_version}; install an h5py wheel from 3.10 to 3.16"
    )

# Symbols looked up through one of h5py's modules are those of its own HDF5.
_hdf5 = ctypes.PyDLL(h5py.defs.__file__)

BASE_ADDRESS_OFFSET = 48  # Of `base_addr` in H5FD_t.
READ_WRITE = 0x1

AGGREGATE_METADATA = 0x1
ACCUMULATE_METADATA = 0x6
DATA_SIEVE = 0x8
AGGREGATE_SMALL_DATA = 0x10
IGNORE_DRIVER_INFO = 0x20
ALLOCATE_EARLY = 0x200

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
        *_unused("terminate", "sb_size", "sb_encode", "sb_decode"),
        *_unused("fapl_size", "fapl_get", "fapl_copy", "fapl_free"),
        *_unused("dxpl_size", "dxpl_copy", "dxpl_free"),
        ("open", CFUNCTYPE(c_void_p, c_char_p, c_uint, hid, haddr)),
        ("close", CFUNCTYPE(c_int, c_void_p)),
        ("cmp", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("query", CFUNCTYPE(c_int, c_void_p, POINTER(ctypes.c_ulong))),
        *_unused("get_type_map", "alloc", "free"),
        ("get_eoa", CFUNCTYPE(haddr, c_void_p, c_int)),
        ("set_eoa", CFUNCTYPE(c_int, c_void_p, c_int, haddr)),
        ("get_eof", CFUNCTYPE(haddr, c_void_p, c_int)),
        ("get_handle", CFUNCTYPE(c_int, c_void_p, hid, POINTER(c_void_p))),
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
H5FDregister = _function("H5FDregister", hid, c_void_p)
H5FDread_vector_from_selection, H5FDwrite_vector_from_selection = (
    _function(f"H5FD{direction}_vector_from_selection", c_int, *_translated)
    for direction in ("read", "write")
)
H5Fget_free_sections = _function("H5Fget_free_sections", hid, hid, c_int, c_size_t, c_void_p)
H5Fget_vfd_handle = _function("H5Fget_vfd_handle", c_int, hid, hid, c_void_p)
H5Pget_chunk_opts = _function("H5Pget_chunk_opts", c_int, hid, c_void_p)
H5Pget_fill_value = _function("H5Pget_fill_value", c_int, hid, hid, c_void_p)
H5Pset_buffer = _function("H5Pset_buffer", c_int, hid, c_size_t, c_void_p, c_void_p)
H5Pset_driver = _function("H5Pset_driver", c_int, hid, hid, c_void_p)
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
