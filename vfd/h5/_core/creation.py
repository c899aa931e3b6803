"""Creating a dataset or an attribute, in one process and on ranks.

For plain numbers this takes about half of h5py's time, which builds a type, a dataspace and a
property list for each call. Here they are built once.
"""

from __future__ import annotations

import operator
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from .._bridge import files, private
from .._bridge.chunks import is_never_filled
from .._bridge.types import Anything, Array, H5Object, PropertyList, Shape, SpaceId, TypeId
from .._values.convert import StoredType, is_number, stored_type
from .._workarounds import unfilled

_TEXT = h5py.string_dtype()


class NewDataset(NamedTuple):
    """The arguments of `create_dataset`."""

    name: Anything
    shape: Anything
    dtype: Anything
    data: Anything
    keywords: dict[str, Anything]

    @property
    def has_filters(self) -> bool:
        keywords = self.keywords
        if not keywords:
            return False
        # A level of 0, or a scale of 0, is a filter too.
        valued = (keywords.get(key) for key in ("compression", "scaleoffset"))
        if any(value is not None and value is not False for value in valued):
            return True
        created = keywords.get("dcpl")
        return any(map(keywords.get, ("shuffle", "fletcher32"))) or bool(
            created and created.get_nfilters()
        )

    @property
    def may_be_chunked(self) -> bool:
        return self.has_filters or any(map(self.keywords.get, ("chunks", "maxshape", "dcpl")))

    @property
    def _is_never_filled(self) -> bool:
        created = self.keywords.get("dcpl")
        return self.keywords.get("fill_time") == "never" or bool(
            created and is_never_filled(created)
        )

    def apart_from_its_data(self) -> tuple[NewDataset, Array | None]:
        """Data that is written afterwards takes our own way to its chunks. None if it cannot."""
        if self.data is None or isinstance(self.data, h5py.Empty) or not self.may_be_chunked:
            return self, None
        array = private.array_for_new_object(self.data, self.dtype)
        is_plain = array.dtype.kind in "biufcV" and not array.dtype.hasobject
        if not (is_plain or self._is_never_filled) or not (array.size and array.ndim):
            return self._replace(data=array), None
        try:
            array = array if self.shape is None else array.reshape(self.shape)
        except (TypeError, ValueError):
            return self, None  # h5py has its own words for it.
        shape = array.shape if self.shape is None else self.shape
        dtype = array.dtype if self.dtype is None else self.dtype
        return self._replace(shape=shape, dtype=dtype, data=None), array

    def make(self, group: H5Object) -> H5Object:
        name, form = self.name, None
        if not self.keywords and (name is None or (type(name) is str and name and "/" not in name)):
            form = _plain_form(self.shape, self.dtype, self.data)
        if not (form and form[0]):
            dataset = h5py.Group.create_dataset(group, *self[:4], **self.keywords)
            if self.keywords and self._is_never_filled and dataset.chunks:
                unfilled.protect(dataset)
            return dataset
        stored, created = _type(form[1]), _creation_list(h5py.get_config().track_order)
        path = name and private.encoded(group, name)
        identifier = h5d.create(private.id_of(group), path, stored.id, _space(*form[0]), created)
        if self.data is not None:
            identifier.write(h5s.ALL, h5s.ALL, self.data, stored.id, files.in_one_piece())
        dataset = h5py.Dataset(identifier)
        dataset.vfd_created_as = stored, form[0]
        return dataset


def as_plain_array(data: Anything) -> Array | None:
    """None unless h5py would store it just as numpy has it."""
    if type(data) not in (int, float, np.ndarray) and not isinstance(data, np.number):
        return None
    array = np.asarray(data)
    return array if is_number(array.dtype) and array.flags.c_contiguous else None


@cache
def _type(code: str) -> StoredType:
    return stored_type(h5t.py_create(np.dtype(code), logical=True))


@cache
def _text_types() -> tuple[TypeId, TypeId]:
    """In the file, and in memory."""
    return h5t.py_create(_TEXT, logical=True), h5t.py_create(_TEXT)


@cache
def _creation_list(track_order: bool) -> PropertyList:
    created: PropertyList = h5p.create(h5p.DATASET_CREATE)
    created.set_obj_track_times(False)
    created.set_attr_creation_order(track_order * (h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED))
    return created


@lru_cache(64)
def _space(*shape: int) -> SpaceId:
    space: SpaceId = h5s.create_simple(shape)
    return space


def _plain_form(shape: Anything, dtype: Anything, data: Anything) -> tuple[Shape, str] | None:
    """The shape in Python's integers, which cannot overflow, and the type's code."""
    if data is not None:
        array = as_plain_array(data) if shape is None and dtype is None else None
        return None if array is None else (array.shape, array.dtype.str)
    if type(shape) is tuple and isinstance(dtype, str | type | np.dtype):
        with suppress(TypeError, ValueError):  # h5py has its own words for it.
            if is_number(found := np.dtype(dtype)):
                return tuple(map(operator.index, shape)), found.str
    return None


def create_attribute(
    attributes: H5Object, name: Anything, data: Anything, shape: Anything, dtype: Anything
) -> None:
    """As h5py's `attrs.create`."""
    owner, encoded = private.id_of(attributes), private.encoded(attributes, name)
    array, is_text = None, type(data) is str and data.isascii() and "\0" not in data
    if shape is None and dtype is None:
        array = np.array(data, _TEXT) if is_text else as_plain_array(data)
    # Versions of h5py differ in how they replace an attribute.
    if array is None or not array.size or h5a.exists(owner, encoded):
        h5py.AttributeManager.create(attributes, name, data, shape, dtype)
        return
    stored, given = _text_types() if is_text else (_type(array.dtype.str).id,) * 2
    attribute = h5a.create(owner, encoded, stored, _space(*array.shape))
    attribute.write(array, given)
    attribute.close()
