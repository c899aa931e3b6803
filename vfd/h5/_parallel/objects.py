"""Attributes, dimension scales and region references in a file that several ranks write."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps

import h5py
import numpy as np

from .._bridge import files, private
from .._bridge.types import Anything, H5Object
from .._core import creation
from .._core import objects as core
from .._core.session import guarded
from . import values
from .session import ParallelSession


def replicated(
    method: Callable[..., Anything], *, strings: bool = False
) -> Callable[..., Anything]:
    """A replicated call that writes only metadata. `strings` says that it may store some."""

    @guarded
    @wraps(method)
    def on_all_ranks(self: H5Object, *arguments: Anything, **keywords: Anything) -> Anything:
        session: ParallelSession = self.vfd_session
        session.store.require_owner()
        session.describe(method.__name__, private.id_of(self), *arguments, **keywords)
        with session.store.held(strings=strings):
            result = method(self, *arguments, **keywords)
        session.store.steps.record(method.__name__, *map(_fact, (*arguments, *keywords.values())))
        return result

    return on_all_ranks


def _fact(argument: Anything) -> object:
    """What goes into the digest: the same on ranks whose calls have the same effect."""
    if isinstance(argument, h5py.HLObject):
        return files.address_of(argument.id)
    if isinstance(argument, h5py.SoftLink | h5py.ExternalLink):
        return argument.path, getattr(argument, "filename", None)
    if isinstance(argument, str | bytes):
        name = argument.encode(errors="surrogatepass") if isinstance(argument, str) else argument
        return name.rstrip(b"/").rpartition(b"/")[2]  # A path may be absolute on some ranks.
    return None


class AttributeManager(core.AttributeManager):
    vfd_session: ParallelSession

    __delitem__ = replicated(h5py.AttributeManager.__delitem__)

    @guarded
    def create(
        self, name: Anything, data: Anything, shape: Anything = None, dtype: Anything = None
    ) -> None:
        store = partial(creation.create_attribute, self, name, shape=shape, dtype=dtype)
        self._store("create", name, data, dtype, store)

    @guarded
    def modify(self, name: Anything, value: Anything) -> None:
        if name not in self:
            self.create(name, value)
            return
        dtype = None if isinstance(value, np.ndarray) else self.get_id(name).dtype
        self._store("modify", name, value, dtype, partial(h5py.AttributeManager.modify, self, name))

    def _store(
        self,
        call: str,
        name: Anything,
        data: Anything,
        dtype: Anything,
        store: Callable[[Anything], None],
    ) -> None:
        session, given = self.vfd_session, values.as_array(data, dtype)
        array = session.agreed(f"attrs.{call}({name!r})", given)
        owner, shown = private.id_of(self), data if array is given else array
        session.describe(f"attrs.{call}", owner, name, data=shown)
        strings = array.dtype.hasobject or (dtype is not None and values.dtype_of(dtype).hasobject)
        with session.store.held(strings=strings):
            store(array)
        # A dataset's id has its address at hand.
        address = getattr(owner, "address", None) or files.address_of(owner)
        session.store.steps.record(address, _fact(name), array.shape, values.checksum(array))


class DimensionProxy(core.DimensionProxy):
    attach_scale = replicated(private.DimensionProxy.attach_scale, strings=True)
    detach_scale = replicated(private.DimensionProxy.detach_scale, strings=True)
    label = property(
        core.DimensionProxy.label.fget,
        replicated(private.DimensionProxy.label.fset, strings=True),
    )


class RegionReferences:
    """As h5py's `dataset.regionref`. Making a reference stores its region in the file."""

    def __init__(self, dataset: H5Object, theirs: Anything) -> None:
        self.vfd_session: ParallelSession = dataset.vfd_session
        self._dataset, self._theirs = dataset, theirs
        self.shape, self.selection = theirs.shape, theirs.selection

    @guarded
    def __getitem__(self, key: Anything) -> Anything:
        self.vfd_session.store.require_owner()
        self.vfd_session.describe("regionref", self._dataset.id, key)
        with self.vfd_session.store.held(strings=True):
            return self._theirs[key]
