"""The low-level names of a parallel build of h5py, added to the stock one's compiled classes."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Callable
from typing import Any

import h5py
from h5py import h5f, h5fd, h5p

from . import library as hdf5
from .types import FileId, PropertyList

# Properties of our own in HDF5's lists, so that they are copied along with a list.
_COLLECTIVE = b"vfd collective"
_MPIO = b"vfd mpio %d"

# The communicator and the hints of each call of `set_fapl_mpio`.
_mpio_settings: list[tuple[Any, Any]] = []
_added = False


def is_collective(transfer_list: PropertyList) -> bool:
    return _added and bool(hdf5.H5Pexist(transfer_list.id, _COLLECTIVE))


def mpio_settings(access_list: PropertyList) -> tuple[Any, Any] | None:
    """The communicator and hints that `set_fapl_mpio` gave an access list."""
    for number in reversed(range(len(_mpio_settings))) if access_list is not None else ():
        if hdf5.H5Pexist(access_list.id, _MPIO % number):
            return _mpio_settings[number]
    return None


def _mark(properties: PropertyList, name: bytes, wanted: bool) -> None:
    if hdf5.H5Pexist(properties.id, name):
        hdf5.H5Premove(properties.id, name)
    if wanted:
        hdf5.H5Pinsert2(properties.id, name, 0, *[None] * 7)


def set_fapl_mpio(self: PropertyList, comm: Any, info: Any = None) -> None:
    settings = comm, dict(info.items()) if info else None
    if not _mpio_settings or _mpio_settings[-1][0] is not comm or _mpio_settings[-1] != settings:
        _mpio_settings.append(settings)
    _mark(self, _MPIO % (len(_mpio_settings) - 1), True)


def _get_fapl_mpio(self: PropertyList) -> tuple[Any, Any]:
    from mpi4py import MPI

    if (settings := mpio_settings(self)) is None:
        raise ValueError("this access list is not set to the mpio driver")
    return settings[0].Dup(), MPI.Info.Create(settings[1] or {})


def _set_dxpl_mpio(self: PropertyList, xfer_mode: int) -> None:
    if xfer_mode not in (h5fd.MPIO_COLLECTIVE, h5fd.MPIO_INDEPENDENT):
        raise ValueError(f"{xfer_mode!r} is neither MPIO_COLLECTIVE nor MPIO_INDEPENDENT")
    _mark(self, _COLLECTIVE, xfer_mode == h5fd.MPIO_COLLECTIVE)


def _get_dxpl_mpio(self: PropertyList) -> int:
    return int(h5fd.MPIO_COLLECTIVE if is_collective(self) else h5fd.MPIO_INDEPENDENT)


def add_all(file_of: Callable[[FileId], Any]) -> None:
    """`file_of` gives the high-level file of an identifier, or None if it is not a parallel one."""
    global _added
    _added = True
    get_driver, get_access_plist = h5p.PropFAID.get_driver, h5f.FileID.get_access_plist

    def access_list_of(self: FileId) -> PropertyList:
        access_list: PropertyList = get_access_plist(self)
        if (file := file_of(self)) is not None:
            set_fapl_mpio(access_list, file.comm)
        return access_list

    def parallel_file(identifier: FileId) -> Any:
        if (file := file_of(identifier)) is None:
            raise ValueError("only a file that was opened with driver='mpio' has an atomic mode")
        return file

    _add(type(h5py.get_config()), mpi=property(lambda self: True))
    _add(h5p.PropDXID, set_dxpl_mpio=_set_dxpl_mpio, get_dxpl_mpio=_get_dxpl_mpio)
    _add(
        h5p.PropFAID,
        set_fapl_mpio=set_fapl_mpio,
        get_fapl_mpio=_get_fapl_mpio,
        get_driver=lambda self: h5fd.MPIO if mpio_settings(self) else get_driver(self),
    )
    _add(
        h5f.FileID,
        get_access_plist=access_list_of,
        get_mpi_atomicity=lambda self: parallel_file(self).atomic,
        set_mpi_atomicity=lambda self, atomicity: setattr(parallel_file(self), "atomic", atomicity),
    )


def _add(kind: type, **members: object) -> None:
    """A compiled class refuses `setattr`, but its dictionary can be reached."""
    (attributes,) = gc.get_referents(vars(kind))
    attributes.update(members)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
