"""The datasets and accesses that `accesses.py` times, and the kinds that it sorts them into."""

import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from differential import filters, keywords
from differential.accesses import Access, draw_access, whole
from differential.steps_data import spelt_out
from differential.values import NATIVE, NUMBERS, OTHERS, draw_values, is_number


@dataclass
class Case:
    access: Access
    mode: str
    # Or else the dataset is looked up for each access.
    kept: bool

    @property
    def writes(self):
        return self.access.value is not None

    def __str__(self):
        return f"{self.access}, mode {self.mode}, {'kept' if self.kept else 'f[name] each time'}"


def _tiny(dice):
    while True:
        definition = keywords.draw_definition(dice, large=1 << 16, external=False)
        if "shape" in definition.keywords and not definition.lossy:
            # The rest are not h5py's default settings.
            return {k: v for k, v in definition.keywords.items() if k not in ("fill_time", "data")}


def _realistic(dice, most):
    """The tests' large datasets have few types and filters, to be quick. These have them all."""
    dtype = dice.pick(dice.pick([NATIVE, NATIVE, NATIVE, NUMBERS, OTHERS]))
    shape = keywords._shape(dice, dtype, dice.pick([most // 10, most]))
    drawn = {"shape": shape, "dtype": dtype}
    if dice.chance(0.75):
        drawn |= {"chunks": True} if dice.chance(0.5) else keywords._chunking(dice, shape)
        plugins = filters.general_pipelines() if dtype in NATIVE and is_number(dtype) else []
        choices = [[{}], [{}], filters.COMMON, filters.COMMON, filters.LZF + plugins]
        drawn |= dice.pick(dice.pick(choices))
    return drawn


def draw_dataset(dice, file, most):
    """A dataset `x` of up to `most` bytes, all written."""
    while True:
        drawn = _tiny(dice) if dice.chance(0.5) else _realistic(dice, most)
        if all(drawn["shape"]):
            break
    dataset = file.create_dataset("x", **drawn)
    values = draw_values(dice, dataset.shape, dataset.dtype)
    dataset[...] = values.flat[0] if values.size == 1 and values.dtype.hasobject else values
    return dataset


def draw_case(dice, dataset):
    write = dice.chance(0.4)
    access = spelt_out(draw_access(dice, dataset, whole(dataset.shape), write=write), dataset)
    return Case(access, "r+" if write or dice.chance(0.4) else "r", dice.chance(0.6))


def _filters(dataset):
    dcpl = dataset.id.get_create_plist()
    plugins = {plugin.filter_id: name for name, plugin in filters.installed_plugins().items()}
    found = [dcpl.get_filter(place) for place in range(dcpl.get_nfilters())]
    return "+".join(plugins.get(one[0]) or one[3].decode() for one in found) or "no filter"


def _type(dtype):
    if dtype.hasobject:
        return "variable length"
    if dtype.names or dtype.shape:
        return "compound" if dtype.names else "array type"
    return "native number" if dtype in NATIVE and is_number(dtype) else f"type {dtype.str}"


def _index(access):
    for part in access.key:
        if isinstance(part, h5py.MultiBlockSlice):
            return "blocks"
        if isinstance(part, list | np.ndarray):
            is_mask = np.asarray(part).dtype == bool
            return "points" if np.ndim(part) > 1 else "mask" if is_mask else "list"
    if not all(access.shape):
        return "empty"
    stepped = any(isinstance(part, slice) and (part.step or 1) > 1 for part in access.key)
    return "steps" if stepped else "slices"


def _route(access, dtype):
    if access.field:
        return "field"
    if access.value is not None and is_number(dtype):
        if np.shape(access.value) != access.shape:
            return f"{access.route} broadcast"
        if getattr(access.value, "dtype", None) != dtype:
            return f"{access.route} converted"
    return access.route


def kind_of(dataset, case):
    size = "large" if dataset.nbytes > 1 << 17 else "tiny"
    return (
        f"{size} {'chunked' if dataset.chunks else 'contiguous'}",
        _filters(dataset),
        _type(dataset.dtype),
        _index(case.access),
        _route(case.access, dataset.dtype),
        "write" if case.writes else "read",
    )
