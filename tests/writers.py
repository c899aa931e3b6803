"""Random programs for independent writers, which stock h5py can also run one after another."""

import shutil
from functools import partial

import h5py
import numpy as np
from helpers import contents, get

TASKS = 6
TYPES = ["i2", ">i4", "f8", "u1", "S5", "c8", [("a", "i2"), ("b", "f4")], h5py.string_dtype()]
LAYOUTS = [
    {},
    {"chunks": True},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf"},
    {"compression": 1, "maxshape": (None, None), "chunks": (3, 50)},
    {"maxshape": (None, 900), "chunks": (2, 7)},
]
COMMON = {
    "plain": {"dtype": ">f8"},
    "chunked": {"dtype": "i4", "chunks": (8, 100), "fillvalue": 3},
    "deep/gzip": {"dtype": "f4", "chunks": (7, 130), "compression": 4, "fletcher32": True},
    "tiny chunks": {"dtype": "i2", "chunks": (5, 9), "compression": 4, "fillvalue": -1},
    "lzf": {"dtype": "i8", "chunks": (4, 300), "compression": "lzf", "maxshape": (None, None)},
    "written": {"dtype": "f8", "chunks": (6, 100), "compression": 1, "data": np.ones((90, 300))},
    "records": {"dtype": [("a", "i2"), ("b", "f4")], "chunks": (9, 150)},
}


def values(rng, shape, dtype):
    numbers, dtype = rng.integers(0, 30_000, shape), np.dtype(dtype)
    return numbers.astype(str).astype(object) if dtype.hasobject else numbers.astype(dtype)


def change(group, rng, steps=14):
    """Changes within a group, which may have had some before."""
    for _ in range(steps):
        names = sorted(name for name in group if isinstance(group.get(name), h5py.Dataset))
        name, action = f"n{rng.integers(1 << 30)}" + "é" * rng.integers(2), rng.integers(11)
        old = group[names[rng.integers(len(names))]] if names else None
        if action < 3 or old is None:
            shape, dtype = (rng.integers(4, 40), rng.integers(50, 400)), TYPES[rng.integers(8)]
            shape = (4, 50) if np.dtype(dtype).hasobject else shape
            layout = LAYOUTS[rng.integers(len(LAYOUTS))]
            group.create_dataset(name, shape, dtype, values(rng, shape, dtype), **layout)
        elif action == 3:
            old[1::2, 3:40:3] = values(rng, old[1::2, 3:40:3].shape, old.dtype)
        elif action == 4 and old.maxshape[0] is None:
            old.resize(rng.integers(3, 30), axis=0)
        elif action == 5 and not old.attrs:
            del group[old.name]
        elif action == 6:
            old.attrs.update({f"a{i}": f"text {rng.random()}" for i in range(rng.integers(1, 12))})
            group.attrs[name] = old.ref
        elif action == 7:
            change(group.create_group(f"{name}/inner", track_order=True), rng, 3)
        elif action == 8:
            group.copy(old, name, without_attrs=True)
        elif action == 9:
            group[name] = np.dtype("i2")
            group.create_dataset(f"{name} typed", (5, 50), group[name], fillvalue=4)
            group[f"{name} link"] = h5py.SoftLink(group[name].name)
        else:
            group[name] = scale = values(rng, (6, 60), "f4")
            group[name].attrs["first"] = scale[0, 0]
            assert group[name].parent.name == group.name


def create_common(file):
    for name, keywords in COMMON.items():
        file.create_dataset(name, (90, 300), **keywords)
    return [file[name] for name in COMMON]


def task(target, seed, number):
    """`target` is a share, or else a stock file."""
    rng, path = np.random.default_rng([seed, number]), f"tasks/{number % 2}/é{number}"
    if isinstance(target, h5py.File):
        change(target.create_group(path), rng)
    else:
        with target.create_group(path) as group:
            change(group, rng)
    # Its own rows, in which its own writes overlap.
    edges = [0, *sorted(np.random.default_rng(seed).integers(0, 90, TASKS - 1)), 90]
    first, stop = edges[number : number + 2]
    for name, keywords in COMMON.items():
        is_number = np.dtype(keywords["dtype"]).names is None
        for _ in range(rng.integers(1, 4)):
            low, high = sorted(rng.integers(0, 301, 2))
            key = [
                np.s_[first:stop],
                np.s_[first:stop, ...],
                np.s_[first:stop, low:high],
                np.s_[first : stop : rng.integers(1, 4), low :: rng.integers(1, 9)],
                np.s_[first, low:] if first < stop else np.s_[0:0],
            ][rng.integers(5)]
            shape = np.empty((90, 300))[key].shape
            given = "f8" if is_number and rng.random() < 0.5 else keywords["dtype"]
            is_scalar = is_number and rng.random() < 0.2
            target[name][key] = 7 if is_scalar else values(rng, shape, given)


def share_out(file, seed, mapping):
    with file.share(*create_common(file)) as shared:
        list(mapping(partial(task, shared, seed), range(TASKS)))


def write_alone(path, seed, **keywords):
    with h5py.File(path, "w", **keywords) as file:
        create_common(file)
        for number in range(TASKS):
            task(file, seed, number)


def all_of(file):
    layouts = {}

    def note(name, thing):
        if isinstance(thing, h5py.Dataset):
            layouts[name] = thing.chunks, thing.maxshape, thing.compression, thing.dtype
        layouts[name, "links"] = h5py.h5o.get_info(thing.id).rc

    file.visititems(note)
    return layouts, contents(file)


def require_alike(ours, theirs, seed):
    """As they are, and after stock h5py has gone on to change both."""
    plain = theirs.with_name("plain.h5")
    plain.write_bytes(get(ours))
    changed = shutil.copy(theirs, theirs.with_name("changed.h5"))
    for turn in range(2):
        with h5py.File(plain, "r+") as one, h5py.File(changed, "r+") as other:
            assert all_of(one) == all_of(other)
            for file in () if turn else (one, other):
                del file["tasks/0/é0"]
                file["deep/gzip"][5:50, 100:] = 2
                for group in file["tasks/1"].values():
                    change(group, np.random.default_rng(seed), 8)
