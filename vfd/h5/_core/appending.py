"""The rows that `Dataset.append` is given. They are converted before the dataset grows."""

from __future__ import annotations

import numpy as np
from h5py import h5t

from .._bridge import private
from .._bridge.scratch import rehearse_writing
from .._bridge.types import Anything, Array, Dtype, H5Object, Shape


def as_rows(dataset: H5Object, rows: Anything) -> Array:
    dtype, shape = dataset.dtype, dataset.shape
    if not shape or dataset.chunks is None:
        raise TypeError(f"{dataset.name!r} cannot grow; create it with maxshape=(None, ...)")
    if not len(rows):
        return np.empty((0, *shape[1:]), dtype)
    if h5t.check_vlen_dtype(dtype) not in (None, str, bytes):
        array = _ragged(rows, (len(rows), *shape[1:]), dtype)
    elif isinstance(rows, np.ndarray) and not dtype.hasobject and rows.dtype.kind not in "OU":
        array = rows
    else:
        array = np.asarray(rows, dtype.base)
    if array.shape[1:] != shape[1:] + dtype.shape or not array.ndim:
        raise ValueError(f"rows of shape {array.shape} do not fit {dataset.name!r}, {shape}")
    array = np.ascontiguousarray(array)
    if dtype.hasobject or array.dtype != dtype.base:
        rehearse_writing(array, private.id_of(dataset).get_type())
    return array


def grow_to(dataset: H5Object, length: int) -> None:
    if (most := dataset.maxshape[0]) is not None and length > most:
        raise ValueError(f"{dataset.name!r} may have {most} rows, so it cannot grow to {length}")
    dataset.resize(length, axis=0)


def put_rows(dataset: H5Object, start: int, rows: Array) -> slice:
    where = slice(start, start + len(rows))
    if rows.size and rows.dtype.hasobject:
        dataset.write_direct(rows, dest_sel=where)  # Assignment would stack rows of equal length.
    elif rows.size:
        dataset[where] = rows
    return where


def _ragged(rows: Anything, shape: Shape, dtype: Dtype) -> Array:
    array = np.empty(shape, dtype)
    for index in np.ndindex(shape):
        row = rows
        for depth, position in enumerate(index):
            if len(row) != shape[depth]:
                raise ValueError(f"the rows do not have the shape {shape}")
            row = row[position]
        array[index] = np.ascontiguousarray(row, h5t.check_vlen_dtype(dtype))
    return array
