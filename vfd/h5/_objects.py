"""h5py's classes, with every call that may reach storage guarded and every result ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import h5py
from h5py import h5d, h5p
from h5py._hl import dims

from ._guard import guarded, state
from ._session import Session
from ._sharing import unopened_source

C = TypeVar("C", bound=type)

_SPECIAL = ("__getitem__", "__setitem__", "__delitem__", "__contains__", "__len__", "__array__")
_PROPERTIES = ("attrs", "dims", "parent", "name", "ref", "is_scale", "label")


def guarding(theirs: type) -> Callable[[C], C]:
    """Guard each public method that h5py's class defines, in our version where we have one."""

    def decorate(ours: C) -> C:
        for name in {*vars(theirs), *_PROPERTIES}:
            member = getattr(ours, name, None)
            if name in _PROPERTIES and isinstance(member, property):
                getter, setter = (f and guarded(f) for f in (member.fget, member.fset))
                setattr(ours, name, property(getter, setter, doc=member.__doc__))
            elif callable(member) and (name in _SPECIAL or not name.startswith("_")):
                setattr(ours, name, guarded(member))
        return ours

    return decorate


class _Object:
    _session: Session
    _id: Any

    @property
    def file(self) -> Any:
        session = self._session
        # Making a file object takes longer than reading a small dataset, and h5py asks each time.
        file = None if session.follows_links else session.file()
        return (
            file
            if file is not None and file._id.valid and self._id.valid
            else session.adopt(h5py.File(self._id))
        )


@guarding(h5py.Group)
class Group(_Object, h5py.Group):
    _lapl = None  # Older h5py's own would open external links with HDF5's plain driver.

    def __getitem__(self, name: Any) -> Any:
        return self._with_best_cache(super().__getitem__(name), name)

    def get(self, name: Any, default: Any = None, *arguments: Any, **keywords: Any) -> Any:
        found = super().get(name, default, *arguments, **keywords)
        return found if found is default else self._with_best_cache(found, name)

    def create_dataset(self, name: Any, *arguments: Any, **keywords: Any) -> Any:
        created = super().create_dataset(name, *arguments, **keywords)
        own_cache = any(key.startswith(("rdcc", "dapl")) for key in keywords)
        if own_cache or not (keywords.get("chunks") or keywords.get("maxshape")):
            return created
        return self._with_best_cache(created, name)

    def copy(self, source: Any, dest: Any, *arguments: Any, **keywords: Any) -> None:
        """The copy is a change to the destination's file, whose rules it must follow."""
        if isinstance(dest, Group) and dest._session is not self._session:
            origin = source if isinstance(source, h5py.HLObject) else self[source]
            dest.copy(origin, dest, *arguments, **keywords)
        else:
            super().copy(source, dest, *arguments, **keywords)

    def _with_best_cache(self, found: Any, name: Any) -> Any:
        """HDF5 sends many chunks in one call only when they bypass its chunk cache.

        Filtered chunks keep the cache, since each miss costs them a decompression.
        """
        if (
            type(found) is not h5py.Dataset
            or not (self._session.chooses_cache and isinstance(name, str | bytes) and name)
            or found._id.get_offset() is not None  # Much quicker than asking for the layout.
            or found._dcpl.get_layout() != h5d.CHUNKED
            or found._dcpl.get_nfilters()
        ):
            return found
        found.id.close()
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(0, 0, 0.75)
        return h5py.Dataset(h5d.open(self.id, self._e(name), access), readonly=found._readonly)

    @guarded
    def _names(self, backwards: bool) -> list[Any]:
        return list(super().__reversed__() if backwards else super().__iter__())

    def __iter__(self) -> Iterator[Any]:
        yield from self._names(False)

    def __reversed__(self) -> Iterator[Any]:
        yield from self._names(True)


@guarding(h5py.Dataset)
class Dataset(_Object, h5py.Dataset):
    __module__ = h5py.Dataset.__module__  # h5netcdf tells its back ends apart by this.

    @property
    def collective(self) -> AbstractContextManager[None]:
        """As in parallel h5py. With one writer or none, there is nothing to do."""
        return nullcontext()

    def __getitem__(self, *arguments: Any, **keywords: Any) -> Any:
        values = super().__getitem__(*arguments, **keywords)
        self._require_sources()
        return values

    def read_direct(self, *arguments: Any, **keywords: Any) -> None:
        super().read_direct(*arguments, **keywords)
        self._require_sources()

    def _require_sources(self) -> None:
        """HDF5 gives fill values for a source that it could not open."""
        if not (state.sought and self.is_virtual):
            return
        error = unopened_source()
        state.sought.clear()
        # A numbered series of sources ends at the first one that is missing.
        names = (self._dcpl.get_virtual_filename(i) for i in range(self._dcpl.get_virtual_count()))
        if error is not None and not any("%b" in name for name in names):
            raise error


@guarding(h5py.Datatype)
class Datatype(_Object, h5py.Datatype):
    __module__ = h5py.Datatype.__module__


@guarding(h5py.AttributeManager)
class AttributeManager(h5py.AttributeManager):
    @guarded
    def _names(self) -> list[Any]:
        return list(super().__iter__())

    def __iter__(self) -> Iterator[Any]:
        yield from self._names()


@guarding(dims.DimensionManager)
class DimensionManager(dims.DimensionManager):
    pass


@guarding(dims.DimensionProxy)
class DimensionProxy(dims.DimensionProxy):
    def items(self) -> list[tuple[str, Any]]:
        return [(name, self._session.adopt(scale)) for name, scale in super().items()]


CLASSES: dict[type, type] = {
    h5py.Group: Group,
    h5py.Dataset: Dataset,
    h5py.Datatype: Datatype,
    h5py.AttributeManager: AttributeManager,
    dims.DimensionManager: DimensionManager,
    dims.DimensionProxy: DimensionProxy,
}
