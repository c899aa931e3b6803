"""Every use of h5py's private names, apart from the garbage collector's hook."""

from __future__ import annotations

import copyreg
import sys
from abc import ABCMeta
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from operator import getitem
from typing import Any

import h5py

from . import library as hdf5
from . import mpi_names
from .modules import HIGH_LEVEL, phil
from .types import Anything, H5Object, ObjectId, PropertyList

__all__ = ["DimensionManager", "DimensionProxy", "array_for_new_object", "phil"]

_base, _dims = import_module(f"{HIGH_LEVEL}.base"), import_module(f"{HIGH_LEVEL}.dims")
array_for_new_object: Any = _base.array_for_new_object
DimensionManager: Any = _dims.DimensionManager
DimensionProxy: Any = _dims.DimensionProxy
files_module, dataset_module = (import_module(f"{HIGH_LEVEL}.{x}") for x in ("files", "dataset"))
_CACHED = (cached_property, getattr(_base, "cached_property", cached_property))

# HDF5's own buffer for converting types has this size.
_CONVERSION_BYTES = 1 << 20


def id_of(thing: H5Object) -> Any:
    """Unlike `thing.id`, it takes no lock, and also works on attributes and dimensions."""
    return thing._id


def replace_id(thing: H5Object, identifier: ObjectId) -> None:
    thing._id = identifier


def is_an_id(thing: object) -> bool:
    return isinstance(thing, files_module._objects.ObjectID)


def has_id(thing: H5Object) -> bool:
    """False for a file that h5py failed to open."""
    return "_id" in vars(thing)


class _LateId:
    """It is asked only if the object has no identifier of its own, so others pay nothing."""

    def __get__(self, thing: H5Object, kind: type) -> Any:
        return self if thing is None else thing.vfd_bind()


class BindsLate:
    """A base for objects that can be without an identifier, until their `vfd_bind` finds one."""

    _id: Any = _LateId()

    if not hasattr(h5py.Dataset, "_dcpl"):  # Older h5py reads these as it opens a dataset.
        _dcpl = cached_property(lambda self: self._id.get_create_plist())
        _filters = cached_property(lambda self: dataset_module.filters.get_filters(self._dcpl))

    def vfd_unbind(self) -> None:
        """Drop the identifier, and all that was learnt through it."""
        known = vars(self)
        if known.pop("_id", None) is not None:
            known.get("_cache_props", {}).clear()
            for name in [x for x in known if isinstance(getattr(type(self), x, None), _CACHED)]:
                del known[name]


def encoded(group: H5Object, name: str | bytes) -> bytes:
    return bytes(group._e(name))


def creation_list(dataset: H5Object) -> PropertyList:
    """The copy that h5py keeps, since making one takes long."""
    created: PropertyList = dataset._dcpl
    return created


def keep_selections_whole(dataset: H5Object, size: int) -> None:
    """A transfer that converts more than the buffer holds calls the driver for every piece."""
    hdf5.H5Pset_buffer(dataset._dxpl.id, max(size, _CONVERSION_BYTES), None, None)


def refuse_fast_readers(when: Callable[[ObjectId], bool]) -> None:
    """h5py then reads through the identifier's own `read`."""
    stock = h5py.Dataset._fast_reader.fget

    def reader(dataset: H5Object) -> object:
        if when(dataset._id):
            raise TypeError
        return stock(dataset)

    h5py.Dataset._fast_reader = property(reader)


# h5py's methods that ask for an object's identifier, and neither keep it nor reach any values.
_HARMLESS = {
    *(
        "__init__",
        "__bool__",
        "__eq__",
        "__hash__",
        "__repr__",
        "_dcpl",
        "_extent_type",
        "_filters",
    ),
    *("shape", "ndim", "dtype", "maxshape", "mode", "filename", "libver", "userblock_size"),
    *("meta_block_size", "__len__"),
}


def asker_may_reach_values() -> bool:
    """In the property `id`: whether the code that asks for it may read or write with it."""
    asker = sys._getframe(1).f_back
    if asker is None:
        return True
    module = asker.f_globals.get("__name__", "")
    if module.startswith(HIGH_LEVEL):
        return asker.f_code.co_name not in _HARMLESS
    return not module.startswith("vfd.h5.")


def is_collective(dataset: H5Object) -> bool:
    """Whether a library has made the dataset's own transfer list collective."""
    return mpi_names.is_collective(dataset._dxpl)


class LinksKeepTheDriver:
    """A base for groups. Older h5py would open external links with HDF5's own driver."""

    _lapl = None


class StandsIn(ABCMeta):
    """Makes our class equal to the class of h5py that it extends.

    Libraries such as anndata look up `type(dataset)` in a dictionary, and would miss a subclass.
    """

    def __eq__(cls, other: object) -> bool:
        return _stands_for(cls) is _stands_for(other)

    def __hash__(cls) -> int:
        return type.__hash__(_stands_for(cls))

    # ABCMeta remembers its answers by equality, and would take h5py's own objects for ours.
    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls, subclass)


def _reduce(kind: StandsIn) -> Anything:
    """The class that we mixed into a program's own has no name to be found by, so that one goes."""
    return (getitem, (kind.__bases__[:1], 0)) if "_is_mixed" in vars(kind) else kind.__qualname__


copyreg.pickle(StandsIn, _reduce)


def mixed(bases: tuple[type, ...]) -> type:
    """A class with all of those, which passes for the first."""
    members = {"__module__": bases[0].__module__, "_is_mixed": True}
    return StandsIn(bases[0].__name__, bases, members)


def _stands_for(kind: Anything) -> Any:
    return vars(kind).get("_stands_for", kind) if isinstance(kind, StandsIn) else kind


def stand_in(ours: type, theirs: type) -> type:
    """A subclass of `ours` that is equal to `theirs`.

    Nothing may derive from it: `functools.singledispatch` cannot order two equal base classes.
    """
    # h5netcdf tells its back ends apart by the module of a dataset or a type.
    named = theirs if theirs in (h5py.Dataset, h5py.Datatype) else ours
    members = {"_stands_for": theirs, "__module__": named.__module__, "__doc__": ours.__doc__}
    return StandsIn(ours.__name__, (ours,), members)
