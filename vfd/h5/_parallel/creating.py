"""`create_dataset` as a replicated call."""

from __future__ import annotations

import posixpath
from typing import Protocol

import numpy as np
from h5py import h5o
from numpy.lib.recfunctions import repack_fields

from .._bridge import private
from .._bridge.chunks import filters_of
from .._bridge.types import Anything, Array, H5Object, ObjectId
from .._core.creation import NewDataset
from .._core.options import Options
from . import values
from .store import ParallelStore
from .structure import Structure


class _Session(Protocol):
    store: ParallelStore
    structure: Structure
    options: Options

    def adopt(self, thing: Anything) -> Anything: ...
    def agreed(self, what: str, value: Anything) -> Anything: ...
    def describe(self, name: str, where: ObjectId, /, *given: object, **more: object) -> None: ...


def create_dataset(session: _Session, group: H5Object, new: NewDataset) -> H5Object:
    keywords, shown = new.keywords, new.data
    refuse_what_ranks_cannot_share(keywords, session.options)
    if new.data is not None:
        given = values.as_array(new.data, new.dtype)
        new = new._replace(data=session.agreed(f"create_dataset({new.name!r})", given))
        shown = shown if new.data is given else new.data
    if isinstance(keywords.get("fillvalue"), np.ndarray | np.generic):
        # h5py copies it field by field, so it must have no gaps between those.
        packed = repack_fields(np.array(keywords["fillvalue"]), recurse=True)
        keywords["fillvalue"] = values.without_padding(packed)
    arguments = [new.name, *(x for x in (new.shape, new.dtype, shown) if x is not None)]
    session.describe("create_dataset", private.id_of(group), *arguments, **keywords)
    is_shared_out = new.has_filters and getattr(new.data, "dtype", np.dtype("O")).kind in "biufc"
    new, array = new.apart_from_its_data() if is_shared_out else (new, None)
    created = _create(session, group, new)
    if array is not None:
        session.store.steps.record(values.checksum(array))
        _write_a_share(session.store, created, array)
    return created


def _create(session: _Session, group: H5Object, new: NewDataset) -> H5Object:
    store, (name, _, dtype, data, keywords) = session.store, new
    filled = data is not None or any(keywords.get(k) is not None for k in ("fillvalue", "dcpl"))
    types = (x for x in (dtype, getattr(data, "dtype", None)) if x is not None)
    strings, early = (
        filled and any(values.dtype_of(x).hasobject for x in types),
        not new.has_filters,
    )
    if name and b"/" in (path := private.encoded(group, name)).lstrip(b"/"):
        # Creating a parent can free old space, so it must come before we look for that.
        group.require_group(path.rpartition(b"/")[0])
    with session.structure.replicated(
        early=early, strings=strings, zeros=not filled, compare=filled
    ):
        created = session.adopt(new.make(group))
        identifier, plain = private.id_of(created), created.vfd_created_as
        shape, stored = (
            (plain[1], plain[0].id) if plain else (identifier.shape, identifier.get_type())
        )
        lengths = shape and tuple(map(int, shape))
        store.steps.record(identifier.address, last_part(group, name), lengths, stored.encode())
        if any(value is not None and value is not False for value in keywords.values()):
            filters = filters_of(private.creation_list(created))
            store.steps.record(created.chunks, created.maxshape, filters)
    has_its_space = (
        early and keywords.get("dcpl") is None and bool(plain or not identifier.has_objects)
    )
    store.note_created(identifier.address, has_its_space=has_its_space)
    if not name:
        store.deleted.hold(h5o.open(identifier, b"."))
    return created


def _write_a_share(store: ParallelStore, dataset: H5Object, data: Array) -> None:
    """All ranks have the data, and each compresses its share of the rows of chunks."""
    team, height = store.file.team, dataset.chunks[0]
    bands = -(-len(data) // height)
    first, stop = (bands * rank // team.size * height for rank in (team.rank, team.rank + 1))
    with dataset.collective:
        dataset[first:stop] = data[first:stop]


def last_part(group: H5Object, name: Anything) -> bytes:
    return posixpath.basename(private.encoded(group, name or "").rstrip(b"/"))


def refuse_what_ranks_cannot_share(keywords: dict[str, Anything], options: Options) -> None:
    if not keywords:
        return
    if keywords.get("external"):
        raise NotImplementedError(
            "external storage bypasses the driver, so ranks cannot share it; leave it out"
        )
    if not options.as_parallel_build and any(
        keywords.get(key) for key in ("rdcc_nbytes", "rdcc_nslots", "dapl")
    ):
        raise NotImplementedError(
            "a chunk cache would hide other ranks' writes; leave out rdcc_nbytes, rdcc_nslots, dapl"
        )
    # With any of these, h5py would give the dataset the default cache and not the file's.
    for key in ("rdcc_nbytes", "rdcc_nslots", "rdcc_w0", "dapl", "efile_prefix", "virtual_prefix"):
        keywords.pop(key, None)
