"""`vfd.h5.to_netcdf`: xarray lays the file out, and dask's workers fill it through a share."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

import vfd

from ._bridge.types import Anything, H5Object
from ._file import File

if TYPE_CHECKING:
    import xarray

# h5netcdf's name for a variable that is named after a dimension, but is not its coordinate.
_NO_COORDINATE = "_nc4_non_coord_"
# How many of dask's chunks are computed at once, where the workers cannot write them.
_BLOCKS_AT_ONCE = 16


def to_netcdf(
    dataset: xarray.Dataset,
    path: str | os.PathLike[str],
    *,
    mode: str = "w",
    group: str | None = None,
    encoding: Mapping[Any, Mapping[str, Any]] | None = None,
    unlimited_dims: Iterable[Hashable] | str | None = None,
    format: str | None = None,
    invalid_netcdf: bool = False,
    **keywords: Anything,
) -> None:
    """Write an xarray dataset as `dataset.to_netcdf(path, engine="h5netcdf")` would.

    Its dask variables are computed, compressed and written by dask's workers, with no lock. On a
    driver other than posix, and for strings, the workers compute and this process writes.

    Parameters
    ----------
    dataset : xarray.Dataset
    path : path-like
    mode, group, encoding, unlimited_dims, format, invalid_netcdf
        As for xarray's `to_netcdf`.
    **keywords
        Those of `File`, such as `driver`. Without a driver the file has a journal, so a failure
        leaves what was at `path`.
    """
    h5netcdf, backends = import_module("h5netcdf"), import_module("xarray.backends")

    path, format = os.path.expanduser(path), (format or "NETCDF4").upper()
    unlimited = _unlimited(dataset, unlimited_dims)
    _check(dataset, mode, format, encoding or {}, keywords)
    if keywords.get("driver") is None and "://" not in path:
        keywords.setdefault("journal", True)
    with File(path, mode, **{"track_order": True, **keywords}) as file:
        is_new = mode == "w" or not (len(file) or len(file.attrs))
        more = {} if format == "NETCDF4" else {"format": format}
        with h5netcdf.File(
            file, "w" if is_new else "a", invalid_netcdf=invalid_netcdf, **more
        ) as netcdf:
            later = _Later()
            store = backends.H5NetCDFStore(netcdf, group, mode, **more)
            dataset.dump_to_store(store, writer=later, encoding=encoding, unlimited_dims=unlimited)
        place = file[group] if group else file
        targets = [place.get(_NO_COORDINATE + name) or place[name] for name in later.names]
        _store(file, later.arrays, targets)


def _unlimited(dataset: xarray.Dataset, given: Iterable[Hashable] | str | None) -> set[Hashable]:
    names = dataset.encoding.get("unlimited_dims") or () if given is None else given
    found: set[Hashable] = {names} if isinstance(names, str) else set(names)
    if given is not None and (unknown := found - set(dataset.dims)):
        raise ValueError(f"the dataset has no dimension {unknown.pop()!r} to be unlimited")
    return found & set(dataset.dims)


def _check(
    dataset: xarray.Dataset,
    mode: str,
    format: str,
    encoding: Mapping[Any, object],
    keywords: dict[str, Anything],
) -> None:
    """Before the file is touched. It takes those keywords of xarray's that change nothing here."""
    if mode not in ("w", "a"):
        raise vfd.OptionError(f"mode must be 'w' or 'a', not {mode!r}")
    if format not in ("NETCDF4", "NETCDF4_CLASSIC"):
        raise vfd.OptionError(f"only the formats of netCDF-4 are HDF5, and {format} is not")
    if keywords.pop("engine", None) not in (None, "h5netcdf", "netcdf4", "vfd"):
        raise vfd.OptionError("to_netcdf writes with the engine h5netcdf; leave out engine")
    if not keywords.pop("compute", True) or keywords.get("comm") is not None:
        raise vfd.OptionError("to_netcdf writes now, from one owner; leave out compute and comm")
    for name in dataset.variables:
        if not (isinstance(name, str) and name):
            raise TypeError(f"a variable's name must be a string that is not empty, not {name!r}")
    for name in encoding.keys() - dataset.variables.keys():
        raise KeyError(f"the encoding names {name!r}, which is not a variable")


class _Later:
    """As xarray's `ArrayWriter`: it writes what is in memory, and notes what dask has."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.arrays: list[Anything] = []

    def add(self, source: Anything, target: Anything) -> None:
        if hasattr(source, "dask") and source.ndim and source.size:
            self.names.append(target.variable_name)
            self.arrays.append(source)
        else:
            target[...] = np.asarray(source)


def _store(file: File, arrays: list[Anything], targets: list[H5Object]) -> None:
    common = []
    for array, target in zip(arrays, targets, strict=True):
        if array.shape != target.shape:  # Only mode a gets here, on an unlimited dimension.
            target.resize(tuple(map(max, array.shape, target.shape)))
        if file.driver == "posix" and not target.dtype.hasobject:
            common.append((array, target))
        else:
            _store_from_here(array, target)
    if common:
        with file.share(*(target for _, target in common)) as shared:
            sources, parts = [x for x, _ in common], [shared[to.name] for _, to in common]
            import_module("dask.array").store(sources, parts, lock=False)


def _store_from_here(array: Anything, target: H5Object) -> None:
    places = import_module("dask.array.core").slices_from_chunks(array.chunks)
    blocks = zip(places, array.to_delayed().flat, strict=True)
    while some := list(islice(blocks, _BLOCKS_AT_ONCE)):
        values = import_module("dask").compute(*(block for _, block in some))
        for (place, _), value in zip(some, values, strict=True):
            target[place] = value.astype(object) if value.dtype.kind in "UT" else value
