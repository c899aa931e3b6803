"""The beginning and the end of a share."""

from __future__ import annotations

import io
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod

import h5py
from h5py import h5d

import vfd

from .._bridge import chunks as hdf5_chunks
from .._bridge import files, private
from .._bridge.guard import call, require_no_call
from .._bridge.scratch import scratch_dataset
from .._bridge.types import DatasetId, FileId, H5Object, Shape
from .._core.session import Session
from .._parallel.session import ParallelSession
from .._values.convert import stored_type
from .array import Layout
from .landing import Landing, RanksLanding
from .shared import Shared, parts_of
from .task import Format, close_benches

_SLAB_BYTES = 4 << 20


@contextmanager
def lend(file: H5Object, datasets: Sequence[H5Object | str]) -> Iterator[Shared]:
    session: Session = file.vfd_session
    store, file_id = session.store, private.id_of(file)
    require_no_call()
    if not file_id.valid:
        raise ValueError("the file is closed")
    if store.file.mode == "r" or not session.owns(file_id):
        raise io.UnsupportedOperation("only a file that was opened for writing can be shared")
    store.require_owner()
    kind = RanksLanding if isinstance(session, ParallelSession) else Landing
    landing = kind(session, file_id)
    with store.file.team.step("share"):
        found = [file[each] if isinstance(each, str | bytes) else each for each in datasets]
        form = call(session, _format_of, session, file_id)
        numbers = [call(session, landing.add, _identifier(session, each)) for each in found]
    paths = [x if isinstance(x, str | bytes) else x.name for x in datasets]
    store.file.team.same("share", [files.address_of(each) for each in landing.datasets])
    call(session, landing.prepare)
    with store.file.team.step("share: the datasets"):
        landing.layouts = [
            call(session, _layout_of, number, dataset, file_id)
            for number, dataset in enumerate(landing.datasets)
        ]
    layouts = {
        b"/".join(parts_of(path)): landing.layouts[number]
        for path, number in zip(paths, numbers, strict=True)
    }
    lent = ExitStack()

    def begin() -> Shared:
        loan = lent.enter_context(store.file.lend(landing.run))
        lent.callback(setattr, store, "end_share", None)
        lent.callback(close_benches, form)
        store.end_share = lambda closer: lent.close() if closer is session else None
        return Shared(loan, form, layouts)

    # Inside the guard a signal waits, so Ctrl-C cannot come between the reports and their landing.
    try:
        yield call(session, begin)
    except BaseException as error:
        call(session, lent.__exit__, type(error), error, error.__traceback__)
        raise
    call(session, lent.close)


def _format_of(session: Session, file_id: FileId) -> Format:
    created, store = file_id.get_create_plist(), session.store
    if files.is_paged(file_id):
        raise vfd.OptionError('a file with fs_strategy="page" cannot be shared')
    if created.get_sizes() != (8, 8):
        raise vfd.OptionError("a file with addresses of less than 8 bytes cannot be shared")
    if store.is_swmr:
        raise io.UnsupportedOperation("a file in SWMR mode cannot be shared; give it a journal")
    if store.is_in_any_block:
        raise io.UnsupportedOperation("a share cannot begin inside a collective block")
    stored = created.get_userblock(), files.tree_sizes(created)
    versions = file_id.get_access_plist().get_libver_bounds()
    return Format(
        uuid.uuid4().hex, store.absolute_path, *stored, versions, store.file.team.size > 1
    )


def _identifier(session: Session, dataset: H5Object) -> DatasetId:
    if not isinstance(dataset, h5py.Dataset):
        raise TypeError(f"share() takes datasets or their names, not {dataset!r}")
    identifier: DatasetId = private.id_of(dataset)
    if not (identifier.valid and session.owns(identifier) and dataset.name):
        raise ValueError(f"{dataset!r} is not a dataset with a name in this file")
    created = identifier.get_create_plist()
    if stored_type(identifier.get_type()).has_objects:
        why = "has values of variable length, or references"
    elif not identifier.shape:
        why = "has no axes"
    elif created.get_layout() not in (h5d.CHUNKED, h5d.CONTIGUOUS) or created.get_external_count():
        why = "is neither chunked nor contiguous in this file"
    elif dataset.chunks and hdf5_chunks.leaves_edges_unfiltered(created):
        why = "leaves edge chunks unfiltered"
    else:
        return identifier
    raise TypeError(f"{dataset.name!r} {why}, so it cannot be shared; give each writer a group")


def _layout_of(number: int, dataset: DatasetId, file_id: FileId) -> Layout:
    created, stored, shape = dataset.get_create_plist(), dataset.get_type().copy(), dataset.shape
    fill = hdf5_chunks.fill_element(stored, created).tobytes()
    if created.get_layout() != h5d.CHUNKED:
        return Layout(
            number, shape, stored.encode(), False, _slab(shape, len(fill)), (), fill, None
        )
    chunks, filters = created.get_chunk(), hdf5_chunks.filters_of(created)
    if not all(vfd.get_codec(each.number, each.parameters) for each in filters):
        scratch_dataset(stored, chunks, chunks, filters)  # If that fails, say so before any work.
    # HDF5 asks us where a chunk goes only if it has no place for it: none that the chunk had, and
    # none in its block of small data. It would also move the chunk to meet an alignment.
    access = file_id.get_access_plist()
    is_listed = not dataset.get_storage_size() and access.get_alignment()[1] == 1
    least = files.small_data_bytes(access) if is_listed else None
    return Layout(number, shape, stored.encode(), True, chunks, filters, fill, least)


def _slab(shape: Shape, item: int) -> Shape:
    """A part of a contiguous dataset that is one run of bytes."""
    slab = [max(1, length) for length in shape]
    for axis in range(len(slab)):
        slab[axis] = max(1, min(slab[axis], _SLAB_BYTES // (prod(slab[axis + 1 :]) * item)))
    return tuple(slab)
