"""Creating datasets and attributes of plain numbers, as h5py does but in about half its time.

h5py builds a type, a dataspace and a property list for each call. These are built once.
"""

from __future__ import annotations

import operator
from contextlib import suppress
from functools import cache, lru_cache

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from .._bridge import private
from .._bridge.types import Anything, Array, Dtype, H5Object, PropertyList, SpaceId, TypeId


def is_plain(dtype: Dtype) -> bool:
    """Integers and floats. An enum is an integer with metadata."""
    return dtype.kind in "iuf" and not (dtype.metadata or dtype.names)


def as_plain_array(data: Anything) -> Array | None:
    """None unless h5py would store it just as numpy has it."""
    if type(data) not in (int, float, np.ndarray) and not isinstance(data, np.number):
        return None
    array = np.asarray(data)
    return array if is_plain(array.dtype) and array.flags.c_contiguous else None


@cache
def _type(code: str) -> TypeId:
    return h5t.py_create(np.dtype(code), logical=True)


@cache
def _dtype(code: str) -> Dtype:
    """What h5py reads that type as."""
    dtype: Dtype = _type(code).dtype
    return dtype


@cache
def _creation_list(track_order: bool) -> PropertyList:
    created = h5p.create(h5p.DATASET_CREATE)
    created.set_obj_track_times(False)
    created.set_attr_creation_order(track_order * (h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED))
    return created


@lru_cache(64)
def _space(*shape: int) -> SpaceId:
    return h5s.create_simple(shape)


def _plain_form(shape: Anything, dtype: Anything, data: Anything) -> tuple[Anything, str] | None:
    """The shape in Python's integers, which cannot overflow, and the type's code."""
    if data is not None:
        array = as_plain_array(data) if shape is None and dtype is None else None
        return None if array is None else (array.shape, array.dtype.str)
    if type(shape) is tuple and isinstance(dtype, str | type | np.dtype):
        with suppress(TypeError, ValueError):  # h5py has its own words for it.
            if is_plain(found := np.dtype(dtype)):
                return tuple(map(operator.index, shape)), found.str
    return None


def create_dataset(
    group: H5Object, name: Anything, shape: Anything, dtype: Anything, data: Anything
) -> H5Object:
    """As h5py's `create_dataset` with no further keywords."""
    form = _plain_form(shape, dtype, data) if type(name) is str and "/" not in name else None
    if not (form and name and form[0]):
        return h5py.Group.create_dataset(group, name, shape, dtype, data)
    stored, created = _type(form[1]), _creation_list(h5py.get_config().track_order)
    path = private.encoded(group, name)
    identifier = h5d.create(private.id_of(group), path, stored, _space(*form[0]), created)
    if data is not None:
        identifier.write(h5s.ALL, h5s.ALL, data, stored)
    dataset = h5py.Dataset(identifier)
    dataset.vfd_created_as = form[0], _dtype(form[1])
    return dataset


def create_attribute(
    attributes: H5Object, name: Anything, data: Anything, shape: Anything, dtype: Anything
) -> None:
    """As h5py's `attrs.create`."""
    owner, encoded = private.id_of(attributes), private.encoded(attributes, name)
    array = as_plain_array(data) if shape is None and dtype is None else None
    # Versions of h5py differ in how they replace an attribute.
    if array is None or not array.size or h5a.exists(owner, encoded):
        h5py.AttributeManager.create(attributes, name, data, shape, dtype)
        return
    stored = _type(array.dtype.str)
    attribute = h5a.create(owner, encoded, stored, _space(*array.shape))
    attribute.write(array, stored)
    attribute.close()
