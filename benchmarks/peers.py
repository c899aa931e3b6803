"""HDF5's own vector calls, MPI-IO with derived types, and plain system calls."""

import ctypes
import os
from ctypes import c_char_p, c_int, c_int64, c_uint, c_uint64, c_void_p

import h5py
import numpy as np
from mpi4py import MPI

_hdf5 = ctypes.CDLL(h5py.defs.__file__)
_hdf5.H5FDopen.restype = c_void_p
_hdf5.H5FDopen.argtypes = (c_char_p, c_uint, c_int64, c_uint64)
_hdf5.H5FDset_eoa.argtypes = (c_void_p, c_int, c_uint64)
_hdf5.H5FDclose.argtypes = (c_void_p,)
_hdf5.H5FDread_vector.argtypes = (c_void_p, c_int64, c_uint, *[c_void_p] * 4)
_hdf5.H5FDwrite_vector.argtypes = _hdf5.H5FDread_vector.argtypes
_RAW_DATA, _READ_WRITE = 3, 1


def sec2_vector(path, way, addrs, sizes, data):
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_fapl_sec2()
    file = _hdf5.H5FDopen(os.fsencode(path), _READ_WRITE, access.id, 2**62)
    _hdf5.H5FDset_eoa(file, _RAW_DATA, os.path.getsize(path))
    sizes = np.broadcast_to(sizes, addrs.shape).copy()
    arrays = (
        np.array([_RAW_DATA, -1], "i4"),
        addrs,
        sizes,
        data.ctypes.data + np.cumsum(sizes) - sizes,
    )
    call = getattr(_hdf5, f"H5FD{way}_vector")
    assert call(file, 0, len(addrs), *(array.ctypes.data for array in arrays)) == 0
    _hdf5.H5FDclose(file)


def indexed_type(addrs, sizes):
    if np.ndim(sizes):
        return MPI.BYTE.Create_hindexed(sizes.tolist(), addrs.tolist()).Commit()
    return MPI.BYTE.Create_hindexed_block(sizes, addrs.tolist()).Commit()


def mpi_io(comm, path, way, filetype, message):
    mode = MPI.MODE_RDONLY if way == "read" else MPI.MODE_RDWR | MPI.MODE_CREATE
    file = MPI.File.Open(comm, str(path), mode)
    file.Set_view(0, MPI.BYTE, filetype)
    (file.Read_all if way == "read" else file.Write_all)(message)
    file.Close()


def plain(path, way, data, addr=0):
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    (os.preadv if way == "read" else os.pwritev)(fd, [data], addr)
    os.close(fd)


def sieve_limit(path, way):
    """The system calls of a sieve over the whole file, without its copying."""
    fd, window = os.open(path, os.O_RDWR), bytearray(1 << 20)
    for addr in range(0, os.path.getsize(path), len(window)):
        count = os.preadv(fd, [window], addr)
        if way == "write":
            os.pwrite(fd, memoryview(window)[:count], addr)
    os.close(fd)
