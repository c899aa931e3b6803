"""Calls that all ranks make alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import h5py

from ._guard import guarded
from ._parallel_store import ParallelStore, Writes


def store_of(owner: Any) -> ParallelStore:
    store: ParallelStore = owner._session.store
    return store


def alike(method: Callable[..., Any], how: Writes = Writes.HELD) -> Callable[..., Any]:
    """A call that all ranks make alike. If it stores data at once, it may reuse space."""

    def noted(self: Any, *arguments: Any, **keywords: Any) -> Any:
        store = store_of(self)
        if how is Writes.ALIKE:
            store.before_allocating()
        note(self, method.__name__, arguments, keywords)
        with store.writes(how):
            return method(self, *arguments, **keywords)

    return guarded(noted)


def note(owner: Any, name: str, arguments: Any, keywords: dict[str, Any]) -> None:
    where = h5py.h5i.get_name(owner._id)
    prefix = "attrs." if isinstance(owner, h5py.AttributeManager) else ""
    store_of(owner).journal.add(prefix + name, where and owner._d(where), arguments, keywords)
