"""A group, and the datasets that it opens and creates."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import h5py

from .._bridge import private
from .._bridge.types import Anything, H5Object
from .._values.hold import settle_every_file
from .creation import NewDataset, as_plain_array
from .objects import InAFile, guarding
from .session import guarded


@guarding(h5py.Group, but=("visit", "visititems", "visit_links", "visititems_links"))
class Group(InAFile, private.LinksKeepTheDriver, h5py.Group):
    def __setitem__(self, name: Anything, obj: Anything) -> None:
        self.vfd_session.store.require_owner()
        is_simple = type(name) is str and name.isascii() and name != "" and "/" not in name
        # h5py calls `create_dataset` here, which a program's subclass of the file may have changed.
        is_simple = is_simple and type(self).create_dataset is Group.create_dataset
        if is_simple and as_plain_array(obj) is not None:
            with suppress(ValueError):  # h5py takes a longer way, and has its own words for errors.
                self.vfd_session.create_dataset(self, NewDataset(name, None, None, obj, {}))
                return
        super().__setitem__(name, obj)

    def create_dataset(
        self,
        name: Anything,
        shape: Anything = None,
        dtype: Anything = None,
        data: Anything = None,
        **keywords: Anything,
    ) -> H5Object:
        return self.vfd_session.create_dataset(self, NewDataset(name, shape, dtype, data, keywords))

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
            settle_every_file()
            super().copy(source, dest, *arguments, **keywords)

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
