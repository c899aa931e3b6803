"""What a parallel build of h5py keeps in property lists, and a way into its compiled classes."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable

from h5py import h5fd, h5p

from . import library as hdf5
from .types import PropertyList

# Properties of our own in HDF5's lists, so that they are copied along with a list.
_COLLECTIVE = b"vfd collective"
_MARK = b"vfd mpio %d"

_has_been_set = False
# As it is before `install` changes it.
driver_of: Callable[[PropertyList], int] = h5p.PropFAID.get_driver


def is_collective(transfer_list: PropertyList) -> bool:
    return _has_been_set and bool(hdf5.H5Pexist(transfer_list.id, _COLLECTIVE))


def has_mark(properties: PropertyList, number: int) -> bool:
    return bool(hdf5.H5Pexist(properties.id, _MARK % number))


def set_mark(properties: PropertyList, number: int, wanted: bool) -> None:
    _set(properties, _MARK % number, wanted)


def _set(properties: PropertyList, name: bytes, wanted: bool) -> None:
    if hdf5.H5Pexist(properties.id, name):
        hdf5.H5Premove(properties.id, name)
    if wanted:
        hdf5.H5Pinsert2(properties.id, name, 0, *[None] * 7)


def set_dxpl_mpio(self: PropertyList, xfer_mode: int) -> None:
    global _has_been_set
    if xfer_mode not in (h5fd.MPIO_COLLECTIVE, h5fd.MPIO_INDEPENDENT):
        raise ValueError(f"{xfer_mode!r} is neither MPIO_COLLECTIVE nor MPIO_INDEPENDENT")
    _has_been_set = True
    _set(self, _COLLECTIVE, xfer_mode == h5fd.MPIO_COLLECTIVE)


def get_dxpl_mpio(self: PropertyList) -> int:
    return int(h5fd.MPIO_COLLECTIVE if is_collective(self) else h5fd.MPIO_INDEPENDENT)


def put(owner: object, name: str, member: object) -> None:
    """Set a member of a module or a class, or with None remove it."""
    try:
        delattr(owner, name) if member is None else setattr(owner, name, member)
    except TypeError:  # A compiled class refuses, but its dictionary can be reached.
        (members,) = gc.get_referents(vars(owner))
        members.pop(name) if member is None else members.update({name: member})
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
