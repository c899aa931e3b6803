"""A group in a file that several ranks write."""

from __future__ import annotations

import posixpath

import h5py
import numpy as np
from h5py import h5o
from numpy.lib.recfunctions import repack_fields

from .._bridge import files, private
from .._bridge.chunks import filters_of
from .._bridge.types import Anything, H5Object
from .._core import group as serial
from .._core import plain
from .._core.options import Options
from .._core.session import guarded
from . import values
from .objects import replicated
from .session import ParallelSession

_link = replicated(h5py.Group.__setitem__)


class Group(serial.Group):
    vfd_session: ParallelSession

    create_group = replicated(h5py.Group.create_group)
    create_virtual_dataset = replicated(h5py.Group.create_virtual_dataset, strings=True)
    move = replicated(h5py.Group.move)

    @guarded
    def __setitem__(self, name: Anything, obj: Anything) -> None:
        if isinstance(obj, h5py.HLObject | h5py.SoftLink | h5py.ExternalLink | np.dtype):
            _link(self, name, obj)
            return
        if name in self:
            raise OSError(f"Unable to create link (name already exists): {name!r}")
        self.create_dataset(name, data=obj)

    @guarded
    def create_dataset(
        self,
        name: Anything,
        shape: Anything = None,
        dtype: Anything = None,
        data: Anything = None,
        **keywords: Anything,
    ) -> H5Object:
        session = self.vfd_session
        _refuse_what_ranks_cannot_share(keywords, session.options)
        shown = data
        if data is not None:
            given = values.as_array(data, dtype)
            data = session.agreed(f"create_dataset({name!r})", given)
            shown = shown if data is given else data
        if isinstance(keywords.get("fillvalue"), np.ndarray | np.generic):
            # h5py copies it field by field, so it must have no gaps between those.
            packed = repack_fields(np.array(keywords["fillvalue"]), recurse=True)
            keywords["fillvalue"] = values.without_padding(packed)
        arguments = [name, *(x for x in (shape, dtype, shown) if x is not None)]
        session.describe("create_dataset", self.id, *arguments, **keywords)
        if not (_has_filters(keywords) and serial.is_stored_as_given(data, shape, dtype)):
            return self._create(name, shape, dtype, data, keywords)
        created = self._create(name, data.shape, data.dtype, None, keywords)
        session.store.steps.record(values.checksum(data))
        self._write_a_share(created, data)
        return created

    def _create(
        self, name: Anything, shape: Anything, dtype: Anything, data: Anything, keywords: Anything
    ) -> H5Object:
        store = self.vfd_session.store
        filled = data is not None or any(keywords.get(k) is not None for k in ("fillvalue", "dcpl"))
        types = (x for x in (dtype, getattr(data, "dtype", None)) if x is not None)
        strings = filled and any(values.dtype_of(x).hasobject for x in types)
        early = not _has_filters(keywords)
        if name and b"/" in (path := private.encoded(self, name)).lstrip(b"/"):
            # Creating a parent can free old space, so it must come before we look for that.
            self.require_group(path.rpartition(b"/")[0])
        with store.replicated(early=early, strings=strings, zeros=not filled, compare=filled):
            if keywords:
                created = h5py.Group.create_dataset(self, name, shape, dtype, data, **keywords)
            else:
                created = plain.create_dataset(self, name, shape, dtype, data)
            identifier = private.id_of(self.vfd_session.adopt(created))
            shape, dtype = created.vfd_created_as or (identifier.shape, identifier.dtype)
            stored = dtype.str if plain.is_plain(dtype) else identifier.get_type().encode()
            lengths = shape and tuple(map(int, shape))
            store.steps.record(identifier.address, _last_part(self, name), lengths, stored)
            if any(value is not None and value is not False for value in keywords.values()):
                store.steps.record(*_properties(created))
        has_its_space = early and keywords.get("dcpl") is None and not dtype.hasobject
        store.note_created(identifier.address, has_its_space=has_its_space)
        if not name:
            store.deleted.hold(h5o.open(identifier, b"."))
        return created

    def _write_a_share(self, dataset: H5Object, data: Anything) -> None:
        """All ranks have the data, and each compresses its share of the rows of chunks."""
        team, height = self.vfd_session.store.file.team, dataset.chunks[0]
        bands = -(-len(data) // height)
        first, stop = (bands * rank // team.size * height for rank in (team.rank, team.rank + 1))
        with dataset.collective:
            dataset[first:stop] = data[first:stop]

    def require_dataset(self, *arguments: Anything, **keywords: Anything) -> H5Object:
        _refuse_what_ranks_cannot_share(keywords, self.vfd_session.options)
        return super().require_dataset(*arguments, **keywords)

    @guarded
    def copy(
        self,
        source: Anything,
        dest: Anything,
        name: Anything = None,
        *options: Anything,
        **keywords: Anything,
    ) -> None:
        session, store = self.vfd_session, self.vfd_session.store
        origin = source if isinstance(source, h5py.HLObject) else self[source]
        target = dest if isinstance(dest, h5py.Group) else self
        session.blocks.require_none_filtered("copy")
        if getattr(target, "vfd_session", None) is not session and not session.owns(target.id):
            session.blocks.require_nothing_waiting()
            serial.Group.copy(self, source, dest, name, *options, **keywords)
            return
        store.require_owner()
        path = dest if target is not dest else name or posixpath.basename(origin.name)
        path = private.encoded(self, path)
        parent = target.get(posixpath.dirname(path) or b".", target)
        session.describe("copy", parent.id, source, dest, name, *options, **keywords)
        # Each rank reads the source for itself, so none may write it until all have done so.
        session.blocks.land("copy")
        store.is_copying = True
        try:
            with store.replicated(early=False, strings=True, compare=True):
                h5py.Group.copy(self, source, dest, name, *options, **keywords)
                store.steps.record("copy", posixpath.basename(path))
        finally:
            store.is_copying = False
        # What references lead to is copied into the root group.
        follows_references = keywords.get("expand_refs") or any(options[3:4])
        store.allocate_datasets(target.id, b"/" if follows_references else path)

    @guarded
    def __delitem__(self, name: Anything) -> None:
        session = self.vfd_session
        session.describe("del", self.id, name)
        with session.store.held(strings=False):
            hard = isinstance(self.get(name, getlink=True), h5py.HardLink)
            target = h5o.open(self.id, private.encoded(self, name)) if hard else None
            if target is not None:
                session.require_own(target, name)
            h5py.Group.__delitem__(self, name)
        session.store.steps.record("del", _last_part(self, name), hard and files.address_of(target))
        if target is not None:
            session.store.deleted.hold(target)


def _last_part(group: H5Object, name: Anything) -> bytes:
    return posixpath.basename(private.encoded(group, name or "").rstrip(b"/"))


def _has_filters(keywords: Anything) -> bool:
    if not keywords:
        return False
    named = any(keywords.get(key) not in (None, False) for key in ("shuffle", "fletcher32"))
    # A level of 0, or a scale of 0, is a filter too.
    valued = (keywords.get(key) for key in ("compression", "scaleoffset"))
    created = keywords.get("dcpl")
    return (
        named
        or any(x is not None and x is not False for x in valued)
        or bool(created and created.get_nfilters())
    )


def _properties(dataset: H5Object) -> tuple[object, ...]:
    filters = filters_of(private.creation_list(dataset))
    return dataset.chunks, dataset.maxshape, filters


def _refuse_what_ranks_cannot_share(keywords: dict[str, Anything], options: Options) -> None:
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
