"""Any index becomes a selection. One that is wrong or selects nothing is left to h5py."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import h5py
import numpy as np

from .._bridge import spaces
from .._bridge.types import Anything, Integers, Shape, SpaceId


class Grid(NamedTuple):
    """Along each axis, rising indices. Its values are an array with an axis for each."""

    axes: tuple[range | Integers, ...]
    shape: Shape  # Of what h5py gives, which has no axis for an integer.
    is_regular: bool = True  # Whether every axis is a range.

    @property
    def counts(self) -> Shape:
        return tuple(map(len, self.axes))


class Points(NamedTuple):
    """Single elements, by their positions in C order. Its values are an array of one axis."""

    positions: Integers
    extent: Shape
    is_regular: bool = False

    @property
    def shape(self) -> Shape:
        return self.positions.shape

    @property
    def counts(self) -> Shape:
        return self.positions.shape


Selection = Grid | Points


def selection_of(key: Anything, extent: Shape) -> Selection | None:
    keys = key if type(key) is tuple else () if key is Ellipsis else (key,)
    if len(keys) > len(extent):
        return _spelled_out(keys, extent)
    axes: list[range | Integers] = []
    shape, is_regular, has_a_list = [], True, False
    for index, length in zip(keys, extent, strict=False):
        kind = type(index)
        if kind is int or (kind is not slice and _is_an_integer(index)):
            if not -length <= (index := int(index)) < length:
                return None
            axes.append(range(index % length, index % length + 1))
            continue
        axis: range | Integers | None
        if kind is slice:
            try:
                axis = range(*index.indices(length))
            except (TypeError, ValueError):
                return None
            if axis.step < 0:
                return None
        elif index is Ellipsis:
            return _spelled_out(keys, extent)
        elif kind is np.ndarray and index.dtype == bool and index.ndim > 1:
            is_a_mask = len(keys) == 1 and index.shape == extent and index.any()
            return Points(np.flatnonzero(index), extent) if is_a_mask else None
        elif kind is h5py.MultiBlockSlice:
            axis, is_regular = _blocks(index, length), False
        else:
            axis, is_regular, has_a_list = (
                None if has_a_list else _listed(index, length),
                False,
                True,
            )
        if axis is None or not len(axis):
            return None
        axes.append(axis)
        shape.append(len(axis))
    rest = extent[len(keys) :]
    return None if 0 in rest else Grid((*axes, *map(range, rest)), (*shape, *rest), is_regular)


def _is_an_integer(index: Anything) -> bool:
    return isinstance(index, np.integer) and index.dtype.kind in "iu"  # A timedelta is one too.


def _spelled_out(keys: tuple[Anything, ...], extent: Shape) -> Selection | None:
    """For an index that may have `...` in it."""
    at = next((i for i, index in enumerate(keys) if index is Ellipsis), len(keys))
    before, after = keys[:at], keys[at + 1 :]
    missing = len(extent) - len(before) - len(after)
    if missing < 0 or any(index is Ellipsis for index in after):
        return None
    found = selection_of((*before, *[slice(None)] * missing, *after), extent)
    return found if isinstance(found, Grid) else None


def _listed(index: Anything, length: int) -> Integers | None:
    if type(index) is np.ndarray and index.dtype == bool:
        return np.flatnonzero(index) if index.shape == (length,) else None
    if type(index) not in (list, range, np.ndarray):
        return None
    try:
        given = np.asarray(index)
    except ValueError:
        return None
    if given.ndim != 1 or given.dtype.kind not in "iu" or not len(given):
        return None
    if given.min() < -length or given.max() >= length:
        return None
    indices: Integers = given.astype(np.int64) % length
    return indices if (indices[1:] > indices[:-1]).all() else None


def _blocks(index: Anything, length: int) -> range | Integers | None:
    try:
        start, stride, count, block = index.indices(length)
    except (TypeError, ValueError):
        return None
    return _slab(spaces.Slab(start, count, stride, block))


def _slab(slab: spaces.Slab) -> range | Integers:
    if slab.blocks == 1 or slab.block == 1:
        step = 1 if slab.blocks == 1 else slab.stride
        return range(slab.start, slab.start + slab.blocks * slab.block * step, step)
    return (slab.start + slab.stride * np.arange(slab.blocks)[:, None] + range(slab.block)).ravel()


def selection_in(space: SpaceId) -> Selection:
    """What h5py's low-level API was given. Its points may come in any order, and twice."""
    if (slabs := spaces.slabs_of(space.id, space.shape)) is None:
        return Points(spaces.positions(space.id), space.shape)
    axes = tuple(map(_slab, slabs))
    return Grid(axes, tuple(map(len, axes)), all(type(axis) is range for axis in axes))


def size_of(selection: Selection) -> int:
    return prod(selection.shape)
