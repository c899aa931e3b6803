"""A group of a writer's own, made in a throwaway HDF5 file that has the real file's addresses.

That file is a *bench*. Its root and the groups above the writer's only give every object the name
that it will have. A process uses a bench for many groups, since making one takes longer than a
small group does.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

import h5py
from h5py import h5a, h5f, h5g, h5p, h5t

import vfd

from .._bridge import callbacks, collector, files, private
from .._bridge.guard import call
from .._bridge.types import Anything, FileId, H5Object, ObjectId, PropertyList
from .._core import classes, objects
from .._core.creation import NewDataset
from .._core.group import Group
from .._core.options import Options
from .._core.session import Session, open_for_hdf5
from .._parallel import allocation
from .._store.store import Ending
from .._values.hold import holdings_of
from .borrowed import BorrowedStore
from .notes import GroupNote


class Format(NamedTuple):
    """What a group must have in common with the real file."""

    share: str  # A name that no other share has.
    path: str
    user_block: int
    tree_sizes: tuple[int, int, int]
    versions: tuple[int, int]
    for_ranks: bool


@contextmanager
def own_group(
    loan: vfd.Loan, form: Format, parts: list[bytes], track_order: bool | None
) -> Iterator[H5Object]:
    """`parts` are those of the group's path."""
    with loan.borrow() as space:
        bench, is_reusable = _bench_for(form), False
        try:
            yield call(bench.session, bench.begin, space, parts, track_order)
            note, is_clean = call(bench.session, bench.finish)
            space.report(note.encoded())
            is_reusable = is_clean
        finally:
            if is_reusable:
                _idle.append(bench)
            else:
                bench.close()


_idle: list[_Bench] = []
os.register_at_fork(after_in_child=_idle.clear)


def _bench_for(form: Format) -> _Bench:
    with private.phil, collector.watching():
        while _idle:
            if (bench := _idle.pop()).form == form and bench.is_open:
                return bench
            bench.close()
        return _Bench(form)


def close_benches(form: Format) -> None:
    with private.phil:
        for bench in [bench for bench in _idle if bench.form == form]:
            _idle.remove(bench)
            bench.close()


class _Bench:
    """Call `begin` and `finish` inside the guard. After a failure it can only be closed."""

    def __init__(self, form: Format) -> None:
        self.form, self._store = form, BorrowedStore(form.path, form.user_block)
        self.session = _Session(self._store, Options(form.path, "r+"), _CLASSES)
        self._store.file.at_exit(lambda error: self.close())
        self._parts: list[bytes] = []

    @property
    def is_open(self) -> bool:
        return not self._store.file.closed and self._file.valid

    def begin(self, space: vfd.Space, parts: list[bytes], track_order: bool | None) -> H5Object:
        self._store.use(space)
        if self.session.is_opening:
            self._file = self._create()
        if parts[:-1] != self._parts[:-1] and len(self._parts) > 1:
            self._file.unlink(self._parts[0])
        self._parts, self._path = parts, b"/" + b"/".join(parts)
        self.session.own_path, self.session.may_lack_space = self._path, False
        tracks = h5py.get_config().track_order if track_order is None else track_order
        group = h5g.create(self._file, self._path, link_list(True), _creation_list(tracks))
        self._address = files.address_of(group)
        return self.session.adopt(h5py.Group(group))

    def _create(self) -> FileId:
        form, created, access = self.form, h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
        created.set_userblock(form.user_block)
        files.set_tree_sizes(created, form.tree_sizes)
        access.set_libver_bounds(*form.versions)
        callbacks.use_on(access, open_for_hdf5, as_family=False)
        file: FileId = h5f.create(os.fsencode(form.path), h5f.ACC_TRUNC, created, access)
        self.session.is_opening = False
        return file

    def finish(self) -> tuple[GroupNote, bool]:
        """Store the group, and take it off the bench. Also returns whether that is as new."""
        store, file, holdings = self._store, self._file, holdings_of(self._store)
        store.require_owner()
        store.require_sound()
        holdings.settle(forgetting=True)
        holdings.clear()
        files.close_objects(file)
        group = self._finished_group()
        is_unsure = self.form.for_ranks and (self.session.may_lack_space or holdings.is_exposed)
        lacks_space = is_unsure and allocation.unallocated_datasets(group, b".")
        files.count_link(group, +1)
        file.unlink(self._path)
        files.close_id(group)
        h5f.flush(file)
        store.require_sound()
        if store.write_out():
            files.evict_metadata(file)  # Or the next group's strings would join this one's heap.
        # The next group must not be given space that has old values, or lose the cache.
        is_clean = not (holdings.is_exposed or len(files.free_sections(file, vfd.MemType.DRAW)))
        return GroupNote(self._path, self._address, bool(lacks_space)), is_clean

    def _finished_group(self) -> ObjectId:
        group = h5g.open(self._file, b"/")
        with suppress(KeyError, ValueError):
            for part in self._parts:
                has_one_link = h5g.get_objinfo(group).nlink == 1
                if not has_one_link or group.get_num_objs() != 1 or h5a.get_num_attrs(group):
                    break
                group = h5g.open(group, part)
            else:
                if files.address_of(group) == self._address:
                    found: ObjectId = group
                    return found
        raise io.UnsupportedOperation(
            f"the writer of {self._path.decode(errors='replace')!r} has changed something outside "
            "that group, or linked to it, so nothing of the group is kept"
        )

    def close(self) -> None:
        store = self._store
        if not store.file.closed:
            store.use(None)
            with private.phil, suppress(Exception):  # Whatever mattered has been raised.
                self.session.close(lambda: files.close_everything(store), Ending(vfd.File.abort))


@lru_cache(2)
def link_list(is_ascii: bool) -> PropertyList:
    """As h5py's own."""
    created: PropertyList = h5p.create(h5p.LINK_CREATE)
    created.set_create_intermediate_group(True)
    created.set_char_encoding(h5t.CSET_ASCII if is_ascii else h5t.CSET_UTF8)
    return created


@lru_cache(2)
def _creation_list(track_order: bool) -> PropertyList:
    created: PropertyList = h5p.create(h5p.GROUP_CREATE)
    created.set_obj_track_times(False)
    if track_order:
        created.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        created.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    return created


class _Session(Session):
    own_path = b""  # That of the writer's group.
    may_lack_space = False  # Whether that may have a dataset which was never written.

    def create_dataset(self, group: H5Object, new: NewDataset) -> H5Object:
        self.may_lack_space |= new.data is None
        return super().create_dataset(group, new)


class _Group(Group):
    vfd_session: _Session

    def copy(self, *arguments: Anything, **keywords: Anything) -> None:
        self.vfd_session.may_lack_space = True
        super().copy(*arguments, **keywords)

    @property
    def ref(self) -> Anything:
        name, own = files.name_of(private.id_of(self)), self.vfd_session.own_path
        if name and own.startswith(name.rstrip(b"/") + b"/"):
            raise io.UnsupportedOperation("a writer cannot refer to a group above its own")
        return super().ref


class _DimensionProxy(objects.DimensionProxy):
    def attach_scale(self, dset: H5Object) -> None:
        if not self.vfd_session.owns(private.id_of(dset)):  # HDF5 would damage that scale.
            raise io.UnsupportedOperation(
                "a writer can attach only a scale of its own group; attach others after the share"
            )
        super().attach_scale(dset)


class _File(_Group, h5py.File):
    """What a writer's objects give as their `file`."""

    @property
    def attrs(self) -> Anything:
        return self["/"].attrs

    def flush(self) -> None:
        """A writer's group is stored as its block ends."""

    def close(self) -> None:
        raise io.UnsupportedOperation("a shared file is closed by its owner")


_CLASSES = classes.CLASSES | {
    h5py.File: private.stand_in(_File, h5py.File),
    h5py.Group: private.stand_in(_Group, h5py.Group),
    private.DimensionProxy: _DimensionProxy,
}
