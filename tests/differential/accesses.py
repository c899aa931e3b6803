"""Reads and writes: which elements, by what kind of index, and through which of h5py's calls.

`vfd.h5` serves plain slices in the stored type by itself, and leaves the rest to HDF5, which has
caches. So about half of all accesses are plain, and the rest reach the same elements in other ways.
"""

from dataclasses import dataclass

import h5py
import numpy as np

from .values import draw_values, is_number


@dataclass
class Access:
    key: tuple
    # The same elements as an index for numpy, and the shape in which h5py gives them.
    where: object
    shape: tuple
    route: str = "index"
    field: str | None = None
    value: object = None

    def __call__(self, dataset):
        return self._read(dataset) if self.value is None else self._write(dataset)

    def _read(self, dataset):
        if self.route == "index":
            return dataset[self._index]
        if self.route == "converted":
            return dataset.astype("f8")[self._index]
        if self.route == "array":
            return np.asarray(dataset)
        out = np.zeros(self.shape, dataset.dtype)
        if self.route == "direct":
            dataset.read_direct(out, self.key)
        else:
            dataset.id.read(*self._spaces(dataset), out)
        return out

    def _write(self, dataset):
        value = self.value.copy() if self.route != "index" else self.value
        if self.route == "index":
            dataset[self._index] = value
            return
        if self.route == "direct":
            dataset.write_direct(value, None, self.key)
        elif self.route == "ghosts":  # From the inside of a larger array.
            inside = (1, *(slice(1, -1) for _ in self.shape))
            value = np.zeros([3, *(length + 2 for length in self.shape)], value.dtype)
            value[inside] = self.value
            dataset.write_direct(value, inside, self.key)
        else:
            dataset.id.write(*self._spaces(dataset), value)
        value[...] = np.zeros((), value.dtype)  # A caller may use its array again at once.

    @property
    def _index(self):
        key = (*self.key, self.field) if self.field else self.key
        return key[0] if len(key) == 1 else key

    def _spaces(self, dataset):
        space = dataset.id.get_space()
        starts, steps = zip(*((part.start, part.step) for part in self.key), strict=True)
        space.select_hyperslab(starts, self.shape, steps)
        return h5py.h5s.create_simple(self.shape), space

    def __repr__(self):
        what = "read" if self.value is None else f"write {brief(self.value)}"
        return f"{what} at {brief(self._index)} by {self.route}"


def brief(thing):
    """A short text for a step's arguments."""
    if isinstance(thing, np.ndarray) and thing.ndim:
        return f"<{thing.dtype} {thing.shape}>"
    if isinstance(thing, slice):
        parts = thing.start, thing.stop, *([] if thing.step is None else [thing.step])
        return ":".join("" if part is None else str(part) for part in parts)
    if isinstance(thing, tuple):
        return f"({', '.join(map(brief, thing))}{',' * (len(thing) == 1)})"
    if isinstance(thing, dict):
        return ", ".join(f"{name}={brief(value)}" for name, value in thing.items())
    text = repr(thing)
    return text if len(text) < 120 else f"{text[:60]}... ({len(text)} characters)"


def whole(shape):
    return [range(length) for length in shape]


def draw_access(dice, dataset, owned, *, write, field=None, cover=False, ids=True):
    """An access within `owned`, which has a range for each axis. With `cover`, to all of it.

    Without `ids`, it does not touch the dataset's identifier.
    """
    shape, dtype = dataset.shape, dataset.dtype
    kind = dice.weighted({"plain": 12, "stepped": 3, "fancy": 3, "points": 1, "id": 3, "bad": 1})
    simple = shape and all(owned) and not (field or dtype.shape or dtype.hasobject)
    if kind in ("points", "id", "bad") and (not simple or (cover and kind != "id")):
        kind = "plain"
    if kind == "id" and not ids:
        kind = "stepped"
    ranges = owned if cover else [_part(dice, own, kind) for own in owned]
    if kind == "points":
        access = _points(dice, shape, ranges)
    elif kind == "id":
        key = tuple(slice(part.start, part.stop, part.step) for part in ranges)
        access = Access(key, _grid(ranges), tuple(map(len, ranges)), "id")
    else:
        access = _by_axis(dice, shape, ranges, kind)
        if simple and kind != "bad" and all(access.shape) and dice.chance(0.15):
            access.route = dice.pick(["direct", "ghosts"]) if write else "direct"
    access.field = field
    if write:
        access.value = _value(dice, access, dtype[field] if field else dtype)
    elif access.route == "index" and not field and dice.chance(0.15):
        if dtype.names:
            access.field = dice.pick(dtype.names)
        elif is_number(dtype):
            access.route = "converted"
    elif kind == "plain" and simple and ranges == whole(shape) and dice.chance(0.3):
        access = Access((), ..., shape, "array")
    return access


def _grid(ranges):
    return np.ix_(*(np.arange(part.start, part.stop, part.step) for part in ranges))


def _part(dice, own, kind):
    if own and dice.chance(0.6):
        start = dice.between(0, len(own) - 1)
        least = 0 if kind == "plain" and dice.chance(0.1) else 1
        own = own[start : start + dice.between(least, dice.pick([1, 8, len(own)]))]
    return own[:: dice.between(1, 3)] if kind != "plain" else own


def _points(dice, shape, ranges):
    chosen = np.zeros(shape, bool)
    lengths = tuple(map(len, ranges))
    chosen[_grid(ranges)] = dice.numpy.random(lengths) < min(0.5, 300 / np.prod(lengths))
    return Access((chosen,), chosen, (int(chosen.sum()),))


def _by_axis(dice, shape, ranges, kind):
    key = [_spelling(dice, part, length) for part, length in zip(ranges, shape, strict=True)]
    axis = dice.between(0, max(0, len(shape) - 1))
    if kind == "fancy" and shape and 0 < len(ranges[axis]) < 500:
        part = ranges[axis]
        blocks = h5py.MultiBlockSlice(part.start, part.step, len(part))
        flags = np.isin(np.arange(shape[axis]), list(part))
        key[axis] = dice.pick([list(part), np.array(part), flags, blocks])
    if kind == "bad":
        key[axis] = dice.pick([shape[axis], -shape[axis] - 1, slice(None, None, -1), 0.5])
    kept = [not isinstance(part, int | np.integer) for part in key]
    result = tuple(len(part) for part, keep in zip(ranges, kept, strict=True) if keep)
    full = [isinstance(part, slice) and part == slice(None) for part in key]
    if key and full[-1] and dice.chance(0.7):
        key[-1:] = dice.pick([[], [...]])
    elif key and full[0] and dice.chance(0.5):
        key[0] = ...
    return Access(tuple(key), _grid(ranges), result)


def _spelling(dice, part, length):
    """One of the ways to write a range as an index."""
    if len(part) == 1 and dice.chance(0.7):
        return dice.pick([part[0], part[0], part[0] - length, np.int64(part[0])])
    if not part:
        return dice.pick([slice(0, 0), slice(length, None)])
    if part == range(length) and dice.chance(0.7):
        return slice(None)
    start, stop = part[0], part[-1] + 1
    start = dice.pick([start, start or None, start - length])
    stop = dice.pick([stop, None, stop + 5] if stop == length else [stop, stop - length])
    return slice(start, stop, dice.pick([None, None, 1]) if part.step == 1 else part.step)


def _value(dice, access, dtype):
    form = dice.weighted(
        {"stored": 12, "converted": 2, "number": 2, "row": 1, "view": 2, "list": 1}
    )
    if form == "converted" and is_number(dtype):
        dtype = np.dtype(dice.pick(["i2", dtype.newbyteorder()]))
    values = draw_values(dice, access.shape, dtype)
    if access.route != "index":
        return values
    if dtype.hasobject:
        return values.flat[0] if values.size == 1 else values
    sliced = all(isinstance(part, slice | int | np.integer) or part is ... for part in access.key)
    if is_number(dtype) and values.size and sliced:
        if form == "number":
            return dice.pick([dice.between(0, 100), values.flat[0]])
        if form == "row" and values.ndim > 1:
            return values[0]
        if form == "list" and values.size < 1000:
            return values.tolist()
    if form == "view" and values.ndim:
        return dice.pick([values[::-1], np.asfortranarray(values)])
    return values


def draw_owners(dice, dataset, ranks, *, by_field=True):
    """For each rank, its ranges and its field, or None. No value belongs to two ranks."""
    shape, dtype = dataset.shape, dataset.dtype
    owners = [None] * ranks
    if by_field and dtype.names and not dtype.hasobject and dice.chance(0.4):
        for rank, name in zip(range(ranks), dtype.names, strict=False):
            owners[rank] = whole(shape), name
    elif not shape or dice.chance(0.1):
        owners[dice.between(0, ranks - 1)] = whole(shape), None
    else:
        axis, interleaved = dice.between(0, len(shape) - 1), dice.chance(0.25)
        length = shape[axis]
        cuts = sorted(dice.between(0, length) for _ in range(ranks - 1))
        if dataset.chunks and dice.chance(0.4):
            cuts = [cut - cut % dataset.chunks[axis] for cut in cuts]
        cuts = [0, *cuts, length]
        for rank in range(ranks):
            owned = whole(shape)
            owned[axis] = range(rank, length, ranks) if interleaved else range(*cuts[rank:][:2])
            owners[rank] = owned, None
    return owners
