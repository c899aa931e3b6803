"""A group, and the datasets that it opens and creates."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator

import h5py
import numpy as np
from h5py import h5d, h5p

from .._bridge import private
from .._bridge.types import Anything, H5Object
from .._workarounds import unfilled
from . import plain
from .objects import InAFile, guarding
from .session import guarded

# Each of these gives a dataset a filter, unless it is None or False.
FILTER_KEYWORDS = ("compression", "shuffle", "fletcher32", "scaleoffset")


@guarding(h5py.Group, but=("visit", "visititems", "visit_links", "visititems_links"))
class Group(InAFile, private.LinksKeepTheDriver, h5py.Group):
    def __getitem__(self, name: Anything) -> H5Object:
        return self._with_best_cache(super().__getitem__(name), name)

    def get(
        self, name: Anything, default: Anything = None, *arguments: Anything, **keywords: Anything
    ) -> Anything:
        found = super().get(name, default, *arguments, **keywords)
        own_access = any(arguments[2:]) or any(key.startswith("elink") for key in keywords)
        return found if found is default or own_access else self._with_best_cache(found, name)

    def __setitem__(self, name: Anything, obj: Anything) -> None:
        self.vfd_session.store.require_owner()
        super().__setitem__(name, obj)

    def create_dataset(
        self,
        name: Anything,
        shape: Anything = None,
        dtype: Anything = None,
        data: Anything = None,
        **keywords: Anything,
    ) -> H5Object:
        if not keywords:
            created = self.vfd_session.adopt(plain.create_dataset(self, name, shape, dtype, data))
            created.vfd_may_be_chunked = False
            return created
        if not any(keywords.get(key) for key in ("chunks", "maxshape", "dcpl", *FILTER_KEYWORDS)):
            return super().create_dataset(name, shape, dtype, data, **keywords)
        # Data that is assigned afterwards can go through the chunk engine.
        later = is_stored_as_given(data, shape, dtype)
        given = (data.shape, data.dtype, None) if later else (shape, dtype, data)
        if unfilled.is_asked_for(keywords):
            created = unfilled.create_dataset(self, name, *given, **keywords)
        else:
            created = super().create_dataset(name, *given, **keywords)
        if not any(key.startswith(("rdcc", "dapl")) for key in keywords):
            created = self._with_best_cache(created, name)
        if later:
            self.vfd_session.adopt(created)[...] = data
        return created

    def copy(
        self, source: Anything, dest: Anything, *arguments: Anything, **keywords: Anything
    ) -> None:
        """The copy is a change to the destination's file, whose rules it must follow."""
        if isinstance(dest, Group) and dest.vfd_session is not self.vfd_session:
            origin = source if isinstance(source, h5py.HLObject) else self[source]
            dest.copy(origin, dest, *arguments, **keywords)
        else:
            if isinstance(dest, Group) or not isinstance(dest, h5py.Group):
                self.vfd_session.store.require_owner()
            super().copy(source, dest, *arguments, **keywords)

    def _with_best_cache(self, found: Anything, name: Anything) -> Anything:
        """HDF5 sends many chunks in one call only when they bypass its chunk cache.

        Filtered chunks keep the cache, since each miss costs them a decompression. A dataset
        of one chunk keeps it too, because HDF5 can lose that chunk without it.
        """
        if (
            type(found) is not h5py.Dataset
            or not (self.vfd_session.chooses_cache and isinstance(name, str | bytes) and name)
            or found.id.get_offset() is not None  # Much quicker than asking for the layout.
            or private.creation_list(found).get_layout() != h5d.CHUNKED
            or private.creation_list(found).get_nfilters()
            or found.chunks == found.maxshape
        ):
            return found
        found.id.close()
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(0, 0, 0.75)
        return private.reopened(found, h5d.open(self.id, private.encoded(self, name), access))

    # The program's function runs between our calls, and not inside one. While HDF5 walks a file it
    # cannot flush, and a signal would have to wait.

    def visit(self, func: Callable[[Anything], Anything]) -> Anything:
        return _first_result(map(func, self._listed(h5py.Group.visit)))

    def visititems(self, func: Callable[[Anything, H5Object], Anything]) -> Anything:
        return _first_result(func(name, self[name]) for name in self._listed(h5py.Group.visit))

    def visit_links(self, func: Callable[[Anything], Anything]) -> Anything:
        return _first_result(map(func, self._listed(h5py.Group.visit_links)))

    def visititems_links(self, func: Callable[[Anything, Anything], Anything]) -> Anything:
        names = self._listed(h5py.Group.visit_links)
        return _first_result(func(name, self.get(name, getlink=True)) for name in names)

    @guarded
    def _listed(self, walk: Callable[..., None]) -> list[Anything]:
        names: list[Anything] = []
        walk(self, names.append)
        return names

    @guarded
    def _names(self, backwards: bool) -> list[Anything]:
        return list(super().__reversed__() if backwards else super().__iter__())

    def __iter__(self) -> Iterator[Anything]:
        yield from self._names(False)

    def __reversed__(self) -> Iterator[Anything]:
        yield from self._names(True)

    def __reduce__(self) -> tuple[Anything, ...]:
        return operator.getitem, (self.file, self.name)


def _first_result(results: Iterable[Anything]) -> Anything:
    return next((result for result in results if result is not None), None)


def is_stored_as_given(data: Anything, shape: Anything, dtype: Anything) -> bool:
    """Whether `create_dataset` is given an array of numbers that needs no conversion."""
    return (
        isinstance(data, np.ndarray)
        and data.dtype.kind in "biufc"
        and bool(data.size and data.ndim)
        and (shape is None or (isinstance(shape, tuple) and shape == data.shape))
        and (dtype is None or (isinstance(dtype, np.dtype | str | type) and _is_just(dtype, data)))
    )


def _is_just(dtype: Anything, data: Anything) -> bool:
    wanted = np.dtype(dtype)
    return bool(wanted == data.dtype and wanted.metadata == data.dtype.metadata)
