"""Datasets in memory, in which HDF5 converts or filters values for us."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import cast

from h5py import h5d, h5f, h5p, h5s, h5t, h5z

from .chunks import Filter, can_be_copied, filters_of
from .types import Array, DatasetId, FileId, TypeId

# No filter is registered under the numbers from here on.
_UNKNOWN_FILTER = 65_000

_numbers = itertools.count()


def scratch_dataset(
    stored: TypeId, shape: tuple[int, ...], chunks: tuple[int, ...], filters: Sequence[Filter] = ()
) -> DatasetId:
    """A dataset with no chunk cache, whose file goes when it does.

    Its filters get exactly the parameters that are given. Creating a dataset would let each filter
    rework its parameters, which damages those that were reworked once before. So it is created
    with unknown filters, whose numbers are then replaced in the file's image.
    """
    properties = h5p.create(h5p.DATASET_CREATE)
    if shape:
        properties.set_chunk(chunks)
    for index, each in enumerate(filters):
        properties.set_filter(_UNKNOWN_FILTER + index, h5z.FLAG_OPTIONAL, each.parameters)
    space = h5s.create_simple(shape, (h5s.UNLIMITED,) * len(shape))
    file = _file_in_memory(None)
    dataset: DatasetId = h5d.create(file, b"scratch", stored.copy(), space, properties)
    if not filters:
        return dataset
    h5f.flush(file)
    image = file.get_file_image()
    for index, each in enumerate(filters):
        # In the oldest format, which has no checksum: number, length of the name, flags, count.
        unknown = _UNKNOWN_FILTER + index, 0, h5z.FLAG_OPTIONAL, len(each.parameters)
        known = each.number, 0, each.flags, len(each.parameters)
        image = image.replace(struct.pack("<4H", *unknown), struct.pack("<4H", *known))
    dataset = h5d.open(_file_in_memory(image), b"scratch")
    if not can_be_copied(filters) or filters_of(dataset.get_create_plist()) != tuple(filters):
        raise NotImplementedError("these filters cannot be shared out; write them in one process")
    return dataset


def rehearse_writing(array: Array, stored: TypeId) -> None:
    """Raise what h5py would raise for these values. Only objects can be wrong one by one."""
    trial = array.reshape(-1)[: None if array.dtype.hasobject else 1]
    while stored.get_class() == h5t.ARRAY:
        stored = stored.get_super()
    scratch_dataset(stored, trial.shape, trial.shape).write(h5s.ALL, h5s.ALL, trial)


def _file_in_memory(image: bytes | None) -> FileId:
    access, name = h5p.create(h5p.FILE_ACCESS), b"vfd scratch %d" % next(_numbers)
    access.set_fapl_core(backing_store=False)
    access.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    access.set_cache(0, 0, 0, 0.75)
    if image is None:
        return cast(FileId, h5f.create(name, h5f.ACC_EXCL, fapl=access))
    access.set_file_image(image)
    return cast(FileId, h5f.open(name, h5f.ACC_RDWR, fapl=access))
