"""A group in a file that several ranks write."""

from __future__ import annotations

import posixpath

import h5py
import numpy as np
from h5py import h5o

from .._bridge import files, private
from .._bridge.types import Anything, H5Object
from .._core import group as core
from .._core.session import guarded, session_of
from .._values.hold import settle_every_file
from .creating import last_part, refuse_what_ranks_cannot_share
from .objects import replicated
from .session import ParallelSession

_link = replicated(h5py.Group.__setitem__)


class Group(core.Group):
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

    def require_dataset(self, *arguments: Anything, **keywords: Anything) -> H5Object:
        refuse_what_ranks_cannot_share(keywords, self.vfd_session.options)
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
        theirs = getattr(target, "vfd_session", None)
        if not isinstance(theirs, ParallelSession) or theirs is session:
            session.blocks.require_none_filtered("copy")
        if theirs is not session and not session.owns(target.id):
            core.Group.copy(self, source, dest, name, *options, **keywords)
            return
        store.require_owner()
        path = dest if target is not dest else name or posixpath.basename(origin.name)
        path = private.encoded(self, path)
        parent = target.get(posixpath.dirname(path) or b".", target)
        session.describe("copy", parent.id, source, dest, name, *options, **keywords)
        # Each rank reads the source for itself, so none may write it until all have done so.
        session.blocks.land("copy")
        if (theirs := session_of(origin.id)) is not session and isinstance(theirs, ParallelSession):
            theirs.land_with(store.file.team, "copy")
        settle_every_file()
        replicated_call = session.structure.replicated(early=False, strings=True, compare=True)
        with store.during(is_copying=True), replicated_call:
            h5py.Group.copy(self, source, dest, name, *options, **keywords)
            store.steps.record("copy", posixpath.basename(path))
        # What references lead to is copied into the root group.
        follows_references = keywords.get("expand_refs") or any(options[3:4])
        session.structure.allocate_datasets(target.id, b"/" if follows_references else path)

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
        session.store.steps.record(
            "del", last_part(self, name), target and files.address_of(target)
        )
        if target is not None:
            session.store.deleted.hold(target)
