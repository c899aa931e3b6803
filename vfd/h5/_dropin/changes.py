"""Every change that `install` makes to h5py, and how the self-check tries it.

h5py's classes are changed in place, and not replaced, so it does not matter who has imported them.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import NamedTuple

import h5py
from h5py import h5d, h5f, h5fd, h5o, h5p, h5r, h5s, h5t

from .._bridge import mpi_names, private
from .._bridge.types import Anything, H5Object, PropertyList
from .._core.dataset import Dataset
from .._core.group import Group
from .._core.session import session_of
from . import high_level, low_level, mpio, serial

TESTED_H5PY = ((3, 10), (3, 16))


class Change(NamedTuple):
    owner: Anything
    name: str
    make: Callable[[Anything], Anything]  # From h5py's member, or from None if it has none.
    # Whether it works, given a file that was opened with a `libver`, and has the dataset "x".
    holds: Callable[[H5Object], object]


def _new(member: object) -> Callable[[Anything], object]:
    return lambda stock: member


def _is_ours(identifier: Anything) -> bool:
    return session_of(identifier) is not None


def _path(file: H5Object, suffix: str = "") -> bytes:
    return os.fsencode(file.filename + suffix)


def _raises(call: Callable[[], object]) -> bool:
    try:
        call()
    except ValueError as error:
        return "mpio" in str(error)
    return False


def _for_mpio() -> PropertyList:
    """The trial must not start MPI."""
    access_list: PropertyList = h5p.create(h5p.FILE_ACCESS)
    access_list.set_fapl_mpio(comm=SimpleNamespace(name="MPI_COMM_SELF"), info=None)
    return access_list


def _for_collective() -> PropertyList:
    transfer_list: PropertyList = h5p.create(h5p.DATASET_XFER)
    transfer_list.set_dxpl_mpio(h5fd.MPIO_COLLECTIVE)
    return transfer_list


def _copies_in(file: H5Object) -> bool:
    with h5py.File(_path(file, ".core"), "w", "core", backing_store=False) as stock:
        stock.copy(stock.create_group("copied"), file)
    return "copied" in file


def _closes(file: H5Object) -> bool:
    h5py.File.close(other := h5py.File(_path(file, ".3"), "w"))
    return bool(other.vfd_session.store.file.closed)


def _enters(block: Anything) -> bool:
    with block:
        return True


# fmt: off
CHANGES = (
    # Which files go through vfd.
    Change(h5py.File, "__init__", high_level.opening_ours,
           lambda f: "libver" in f.vfd_session.options.keywords),
    Change(h5f, "create", low_level.file_creator, lambda f: _is_ours(h5f.create(_path(f, ".2")))),
    Change(h5f, "open", low_level.file_opener, lambda f: _is_ours(h5f.open(_path(f)))),
    # Objects and calls that would go past our classes.
    Change(h5py.Group, "__init__", high_level.adopting,
           lambda f: isinstance(h5py.Group(f["/"].id), Group)),
    Change(h5py.Dataset, "__init__", high_level.adopting,
           lambda f: isinstance(h5py.Dataset(f["x"].id), Dataset)),
    Change(h5py.File, "close", high_level.closing_ours, _closes),
    Change(h5py.Group, "copy", high_level.following_the_destination, _copies_in),
    Change(h5f, "flush", low_level.flusher, lambda f: h5f.flush(f.id) is None),
    Change(h5d.DatasetID, "flush", low_level.as_the_dataset_does,
           lambda f: f["x"].id.flush() is None),
    Change(h5d.DatasetID, "refresh", low_level.as_the_dataset_does,
           lambda f: f["x"].id.refresh() is None),
    Change(h5d, "create", low_level.dataset_creator,
           lambda f: h5d.create(f.id, None, h5t.NATIVE_INT8, h5s.create_simple((1,)))),
    Change(h5d, "open", low_level.object_opener, lambda f: h5d.open(f.id, b"x") == f["x"].id),
    Change(h5o, "open", low_level.object_opener, lambda f: h5o.open(f.id, b"x") == f["x"].id),
    Change(h5r, "dereference", low_level.dereferencer, lambda f: f[f["x"].ref] == f["x"]),
    # What HDF5's own drivers would answer.
    Change(h5f, "is_hdf5", serial.format_checker, lambda f: h5py.is_hdf5(f.filename)),
    Change(h5f.FileID, "reopen", serial.reopener,
           lambda f: f.id.reopen() and f.vfd_session.store.was_shared),
    Change(h5f.FileID, "get_vfd_handle", serial.handle_getter,
           lambda f: os.path.samestat(os.fstat(f.id.get_vfd_handle()), os.stat(f.filename))),
    Change(h5f.FileID, "get_access_plist", mpio.access_list_getter,
           lambda f: mpio.has_our_driver(f.id.get_access_plist())),
    Change(h5p.PropFAID, "get_driver", mpio.driver_getter,
           lambda f: f.id.get_access_plist().get_driver() == h5fd.SEC2),
    # The names of a parallel build.
    Change(type(h5py.get_config()), "mpi", _new(property(lambda self: mpio.is_available())),
           lambda f: h5py.get_config().mpi == mpio.is_available()),
    Change(private.files_module, "mpi", _new(True), lambda f: "mpio" in h5py.registered_drivers()),
    Change(h5p.PropFAID, "set_fapl_mpio", _new(mpio.set_fapl_mpio),
           lambda f: _for_mpio().copy().get_driver() == h5fd.MPIO),
    Change(h5p.PropFAID, "get_fapl_mpio", _new(mpio.get_fapl_mpio),
           lambda f: _raises(f.id.get_access_plist().get_fapl_mpio)),
    Change(h5p.PropDXID, "set_dxpl_mpio", _new(mpi_names.set_dxpl_mpio),
           lambda f: mpi_names.is_collective(_for_collective().copy())),
    Change(h5p.PropDXID, "get_dxpl_mpio", _new(mpi_names.get_dxpl_mpio),
           lambda f: _for_collective().get_dxpl_mpio() == h5fd.MPIO_COLLECTIVE),
    Change(h5f.FileID, "get_mpi_atomicity", _new(mpio.get_mpi_atomicity),
           lambda f: _raises(f.id.get_mpi_atomicity)),
    Change(h5f.FileID, "set_mpi_atomicity", _new(mpio.set_mpi_atomicity),
           lambda f: _raises(lambda: f.id.set_mpi_atomicity(True))),
    Change(h5py.File, "atomic", _new(high_level.atomic),
           lambda f: _raises(lambda: h5py.File.atomic.fget(f))),
    Change(h5py.Dataset, "collective", _new(property(high_level.block_of)),
           lambda f: _enters(h5py.Dataset.collective.fget(f["x"]))),
    Change(private.dataset_module, "CollectiveContext", _new(high_level.CollectiveContext),
           lambda f: _enters(private.dataset_module.CollectiveContext(f["x"]))),
)
# fmt: on


def label(change: Change) -> str:
    return f"{change.owner.__name__.rpartition('.')[2]}.{change.name}"


def apply(undo: ExitStack) -> None:
    """`undo` is given what takes each back."""
    for owner, name, make, _ in CHANGES:
        own = vars(owner).get(name)
        mpi_names.put(owner, name, make(getattr(owner, name, None)))
        undo.callback(mpi_names.put, owner, name, own)
