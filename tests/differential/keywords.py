"""The arguments of `h5py.File` and of `create_dataset`."""

import inspect
from dataclasses import dataclass, field

import h5py
import numpy as np
from h5py import h5d, h5p

from . import filters
from .values import NATIVE, NUMBERS, draw_type, draw_values, is_number

FILE_KEYWORDS = set(inspect.signature(h5py.File).parameters)
DATASET_KEYWORDS = set(inspect.signature(h5py._hl.dataset.make_new_dset).parameters)
LIBVERS = list(h5py._hl.files.libver_dict)

NOT_DRAWN_FOR_FILES = {
    "name": "the test gives the path",
    "mode": "the steps that open the file draw it",
    "driver": "the test gives a vfd driver",
    "kwds": "they belong to h5py's own drivers",
}
NOT_DRAWN_FOR_DATASETS = {
    "parent": "it is the group, and no keyword",
    "name": "the step that creates the dataset draws it",
}

_CACHE = {"rdcc_nbytes": [0, 2000, 1 << 22], "rdcc_nslots": [1, 521], "rdcc_w0": [0.0, 1.0]}

# From less than one element to a few chunks, so that chunks keep leaving a cache.
SMALL_CACHES = [1, 64, 300, 2000, 20_000]


def _known(keywords, names):
    return {name: value for name, value in keywords.items() if name in names}


def draw_creation(dice):
    """What is settled when a file is created."""
    libver = dice.pick([None, "latest", *LIBVERS, ("earliest", "v110"), ("v108", "latest")])
    choices = {
        "track_order": [True, True, False],
        "track_times": [True, False],
        "userblock_size": [512, 4096],
    }
    keywords = {"libver": libver} | dice.some(choices, 0.35)
    strategy = dice.pick([None] * 5 + ["page", "page", "fsm", "aggregate", "none"])
    if strategy == "page":  # With fs_persist too, HDF5's own close can spin for ever.
        keywords |= {"fs_strategy": strategy, "fs_page_size": dice.pick([512, 4096, 1 << 16])}
        if keywords.get("userblock_size"):
            keywords["userblock_size"] = keywords["fs_page_size"]
    elif strategy:
        keywords["fs_strategy"] = strategy
        keywords |= dice.some({"fs_persist": [True], "fs_threshold": [1, 100]}, 0.5)
    return _known(keywords, FILE_KEYWORDS)


def draw_access(dice, creation):
    """What may differ each time that the file is opened."""
    choices = {"locking": [True, False, "best-effort"], "meta_block_size": [0, 512, 1 << 16]}
    keywords = {"libver": creation["libver"]} | dice.some(_CACHE | choices, 0.15)
    if dice.chance(0.15):
        keywords["alignment_threshold"] = dice.pick([1, 1000])
        keywords["alignment_interval"] = dice.pick([8, 512])
    if creation.get("fs_strategy") == "page" and dice.chance(0.6):
        keywords["page_buf_size"] = creation["fs_page_size"] * dice.pick([2, 4, 64])
        keywords |= dice.some({"min_meta_keep": [25, 50], "min_raw_keep": [25, 50]}, 0.3)
    if dice.chance(0.05):
        keywords["swmr"] = False
    return keywords


@dataclass
class Definition:
    """A dataset's keywords, apart from those that are objects which cannot be used twice."""

    keywords: dict
    # A lossy filter gives a serial write's values only if each write covers whole chunks.
    lossy: bool = False
    compact: bool = False
    early: bool = False
    external: bool = False
    own_access_list: bool = False
    data_alone: bool = False
    access: dict = field(default_factory=dict)

    def for_file(self, external_path):
        if self.data_alone:
            return {"data": self.keywords["data"]}
        keywords = self.keywords | self.access | self._storage(external_path)
        if self.own_access_list:
            keywords["dapl"] = h5p.create(h5p.DATASET_ACCESS)
            keywords["dapl"].set_chunk_cache(7, 5000, 0.5)
        return keywords

    def for_model(self, external_path):
        """The model has no cache, and fills all space, so that it never shows old bytes."""
        keywords = self.keywords | self._storage(external_path)
        keywords.pop("fill_time", None)
        if not self.external:
            keywords.setdefault("dcpl", h5p.create(h5p.DATASET_CREATE))
            keywords["dcpl"].set_fill_time(h5d.FILL_TIME_ALLOC)
        if self._may_skip_fill:
            keywords["dcpl"].set_alloc_time(h5d.ALLOC_TIME_EARLY)
        return keywords

    def _storage(self, external_path):
        if self.external:
            return {"external": [(str(external_path), 16, h5py.h5f.UNLIMITED)]}
        if not (self.compact or self.early):
            return {}
        dcpl = h5p.create(h5p.DATASET_CREATE)
        dcpl.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        if self.compact:
            dcpl.set_layout(h5d.COMPACT)
        return {"dcpl": dcpl}

    @property
    def _may_skip_fill(self):
        """HDF5 fills nothing if the first write is to all elements, even to one field of them."""
        dtype = self.keywords["dtype"]
        return bool(dtype.names) and not dtype.hasobject and "chunks" not in self.keywords

    @property
    def filtered(self):
        return bool({"compression", "shuffle", "fletcher32", "scaleoffset"} & set(self.keywords))

    @property
    def never_filled(self):
        return self.keywords.get("fill_time") == "never"

    @property
    def always_filled(self):
        """Whether HDF5 promises a value for an element that nobody wrote."""
        asked = "fillvalue" in self.keywords or self.keywords.get("fill_time") == "alloc"
        return not (self.never_filled or self._may_skip_fill) and (
            asked or self.filtered or self.keywords["dtype"].hasobject
        )


def draw_definition(dice, *, large, external):
    """`large` is about the most bytes of a large dataset."""
    kind = dice.weighted({"bare": 6, "small": 30, "large": 4, "lossy": 4, "scalar": 1, "null": 1})
    if kind == "null":
        return Definition({"dtype": dice.pick(NATIVE)})
    if kind == "bare":  # With no other keyword, numbers are created by a fast path.
        dtype = np.dtype(dice.pick(NUMBERS))
        shape = _shape(dice, dtype, None)
        data = {"data": draw_values(dice, shape, dtype)} if dice.chance(0.4) else {}
        return Definition({"shape": shape, "dtype": dtype} | data, data_alone=bool(data))
    if kind == "lossy":
        types, pipeline = dice.pick(filters.special_pipelines())
        shape, dtype = (
            (16 * dice.between(1, 3), 32 * dice.between(1, 2)),
            np.dtype(dice.pick(types)),
        )
        keywords = {"shape": shape, "dtype": dtype, "chunks": (16, 32)}
        return Definition(keywords | pipeline, lossy=True)
    dtype = dice.pick(NATIVE) if kind == "large" else draw_type(dice)
    shape = () if kind == "scalar" else _shape(dice, dtype, large if kind == "large" else None)
    made = Definition({"shape": shape, "dtype": dtype})
    if shape and dice.chance(0.65):
        made.keywords |= _chunking(dice, shape) | _pipeline(dice, dtype, kind == "large")
    elif external and shape and all(shape) and is_number(dtype) and dice.chance(0.15):
        made.external = True
    elif shape:  # h5py drops the creation list of a scalar.
        made.compact = np.prod(shape) * dtype.itemsize < 20_000 and dice.chance(0.1)
    made.early = not made.external and dice.chance(0.08)
    if made.external or (dtype.names and not shape) or (not dtype.shape and dice.chance(0.4)):
        made.keywords["data"] = draw_values(dice, shape, dtype)
    if not (dtype.hasobject or made.external):
        if (is_number(dtype) or dtype.names) and dice.chance(0.4):
            made.keywords["fillvalue"] = draw_values(dice, (), dtype)
        times = dice.some({"fill_time": ["alloc", "ifset", "never"]}, 0.15)
        # Stock h5py loses a dataset's only chunk if it is neither filled nor cached.
        if "maxshape" in made.keywords or made.keywords.get("chunks") not in (True, shape):
            made.keywords |= _known(times, DATASET_KEYWORDS)
    made.keywords |= dice.some({"track_times": [True, False], "track_order": [True, False]}, 0.3)
    made.access = dice.some(_CACHE | {"efile_prefix": [b"."], "virtual_prefix": [b"."]}, 0.04)
    made.own_access_list = dice.chance(0.03)
    return made


def draw_rows_definition(dice):
    """A small table of numbers that can grow, whose chunks have several rows."""
    shape = (dice.between(4, 30), *dice.pick([(), (1,), (7,), (40,), (3, 5)]))
    chunks = (dice.between(2, 4), *(dice.pick([n, dice.between(1, n)]) for n in shape[1:]))
    keywords = {"shape": shape, "dtype": dice.pick(NATIVE), "maxshape": (None, *shape[1:])}
    keywords |= {"chunks": dice.pick([chunks, chunks, True]), "fillvalue": dice.pick([0, 7])}
    return Definition(keywords | dice.pick(dice.pick([[{}], filters.COMMON])))


def _shape(dice, dtype, large):
    rank = dice.pick([1, 1, 2, 2, 2, 3, 4])
    if large:
        side = int((large / dtype.itemsize) ** (1 / rank))
        return tuple(dice.between(side // 2, side) for _ in range(rank))
    most = [20, 6, 3, 2] if dtype.hasobject else dice.pick([[6, 6, 6, 3], [3000, 90, 20, 7]])
    return tuple(dice.between(1, most[rank - 1]) * dice.chance(0.98) for _ in range(rank))


def _chunking(dice, shape):
    """At most a few hundred chunks, so that no program takes long."""
    across = dice.pick([2, 4, [60, 10, 4, 3][len(shape) - 1]])
    chunks = tuple(dice.between(max(1, -(-n // across)), max(1, n)) for n in shape)
    if dice.chance(0.3):  # Rows of chunks that span the other axes.
        chunks = (chunks[0], *(max(1, n) for n in shape[1:]))
    keywords = {"chunks": True if dice.chance(0.1) else chunks}
    # With newer formats, each of these has another kind of chunk index.
    limits = [(None, *shape[1:])] * 2 + [(None,) * len(shape), tuple(2 * n + 1 for n in shape)]
    return keywords | dice.some({"maxshape": limits}, 0.75)


def _pipeline(dice, dtype, large):
    choices = [[{}], [{}], filters.COMMON, filters.COMMON]
    if not large:
        choices.append(filters.LZF)
    if dtype in NATIVE and is_number(dtype) and not large:
        choices += [filters.general_pipelines() or [{}]] * 2
    return dice.pick(dice.pick(choices))
