"""A `get_eoa` callback that runs no Python. HDF5 calls it about five times for each chunk.

The `get_eoa` of HDF5's own driver, sec2, only returns one word of the structure that it is given.
So we borrow it, and keep the end of the addresses in that word of our own structure.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache

from h5py import h5p

from . import library as hdf5

_WORDS = ctypes.sizeof(hdf5.OpenFile) // 8
_Words = ctypes.c_uint64 * _WORDS


@cache
def getter() -> Callable[[int, int], int]:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fapl_sec2()
    file = hdf5.H5FDopen(os.fsencode(os.devnull), 0, access.id, hdf5.UNDEFINED_ADDRESS)
    if not file:
        raise OSError(f"HDF5 could not open {os.devnull}")
    sec2 = hdf5.DriverClass.from_address(hdf5.OpenFile.from_address(file).driver_class)
    # A copy of the pointer: the field itself is a view of HDF5's memory.
    found: Callable[[int, int], int] = type(sec2.get_eoa).from_buffer_copy(sec2.get_eoa)
    hdf5.H5FDclose(file)
    return found


@cache
def _place() -> int:
    """If each word holds its own number, the getter tells which one it reads."""
    numbered = _Words(*range(_WORDS))
    return range(_WORDS).index(getter()(ctypes.addressof(numbered), 0))


def word_of(struct: hdf5.OpenFile) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_buffer(struct, 8 * _place())
