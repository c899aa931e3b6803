"""Groups and attributes in a file that several ranks write."""

from __future__ import annotations

import posixpath
from typing import Any

import h5py
from h5py import h5o
from h5py._hl import dims

from . import _objects
from ._alike import alike, note, store_of
from ._guard import guarded
from ._parallel_dataset import Dataset
from ._parallel_store import Writes


class Group(_objects.Group):
    create_group = alike(h5py.Group.create_group)
    create_virtual_dataset = alike(h5py.Group.create_virtual_dataset)
    move = alike(h5py.Group.move)
    __setitem__ = alike(h5py.Group.__setitem__, Writes.ALIKE)

    @guarded
    def create_dataset(self, name: Any, *arguments: Any, **keywords: Any) -> Any:
        _refuse_own_cache(keywords)
        if keywords.get("external"):
            raise NotImplementedError(
                "external storage bypasses the driver, so ranks cannot share it; leave it out"
            )
        store = store_of(self)
        holes, writes = store.before_allocating(), store.raw_writes
        note(self, "create_dataset", (name, *arguments), keywords)
        with store.writes(Writes.ALIKE):
            created = h5py.Group.create_dataset(self, name, *arguments, **keywords)
            store.zero_if_reused(created.id, holes, writes)
        given = (*arguments[2:3], keywords.get("data"), keywords.get("fillvalue"))
        store.must_compare = any(value is not None for value in given)
        return created

    @guarded
    def copy(
        self, source: Any, dest: Any, name: Any = None, *options: Any, **keywords: Any
    ) -> None:
        store = store_of(self)
        store.drain("copy")
        target = dest if isinstance(dest, h5py.Group) else self
        if not self._session.owns(target.file.id):
            _objects.Group.copy(self, source, dest, name, *options, **keywords)
            return

        def copy(*arguments: Any, **flags: Any) -> None:
            h5py.Group.copy(*arguments, **flags)
            store.must_compare = True

        # Each rank reads the source for itself, so none may write it until all have done so.
        store.wait_for_all("copy")
        alike(copy, Writes.ALIKE)(self, source, dest, name, *options, **keywords)
        origin = source if isinstance(source, h5py.HLObject) else self[source]
        path = dest if target is not dest else name or posixpath.basename(origin.name)
        store.open_everything(target.id, self._e(path))

    def require_dataset(self, *arguments: Any, **keywords: Any) -> Any:
        _refuse_own_cache(keywords)
        return super().require_dataset(*arguments, **keywords)

    @guarded
    def __delitem__(self, name: Any) -> None:
        note(self, "del", (name,), {})
        hard = isinstance(self.get(name, getlink=True), h5py.HardLink)
        target = [h5o.open(self.id, self._e(name))] if hard else []
        h5py.Group.__delitem__(self, name)
        store_of(self).deleted += target


def _refuse_own_cache(keywords: dict[str, Any]) -> None:
    if keywords.get("rdcc_nbytes") or keywords.get("rdcc_nslots") or keywords.get("dapl"):
        raise NotImplementedError(
            "a chunk cache would hide other ranks' writes; leave out rdcc_nbytes, rdcc_nslots, dapl"
        )
    # With any of them, h5py would give the dataset the default cache and not the file's.
    for name in ("rdcc_nbytes", "rdcc_nslots", "rdcc_w0", "efile_prefix", "virtual_prefix"):
        keywords.pop(name, None)


class AttributeManager(_objects.AttributeManager):
    create = alike(h5py.AttributeManager.create)
    modify = alike(h5py.AttributeManager.modify)
    __delitem__ = alike(h5py.AttributeManager.__delitem__)


class DimensionProxy(_objects.DimensionProxy):
    attach_scale = alike(dims.DimensionProxy.attach_scale)
    detach_scale = alike(dims.DimensionProxy.detach_scale)


CLASSES: dict[type, type] = _objects.CLASSES | {
    h5py.Group: Group,
    h5py.Dataset: Dataset,
    h5py.AttributeManager: AttributeManager,
    dims.DimensionProxy: DimensionProxy,
}
