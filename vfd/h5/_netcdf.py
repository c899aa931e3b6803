"""`vfd.h5.to_netcdf`: xarray lays the file out, and dask's workers fill it through a share."""

from __future__ import annotations

import io
import os
from collections.abc import Hashable, Iterable, Mapping
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

import vfd

from ._bridge.types import Anything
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
    dataset : xarray.Dataset, or an xarray.DataArray with a name
    path : path-like
    mode, group, encoding, unlimited_dims, format, invalid_netcdf
        As for xarray's `to_netcdf`.
    **keywords
        Those of `File`, such as `driver`. Without a driver the file has a journal, so a failure
        leaves what was at `path`.
    """
    h5netcdf, backends = import_module("h5netcdf"), import_module("xarray.backends")

    dataset = _as_a_dataset(dataset)
    path, format = os.path.expanduser(path), (format or "NETCDF4").upper()
    unlimited = _unlimited(dataset, unlimited_dims)
    _check(dataset, mode, format, encoding or {}, keywords)
    _check_attributes(dataset, invalid_netcdf)
    if keywords.get("driver") is None and "://" not in path:
        keywords.setdefault("journal", True)
    with File(path, mode, **{"track_order": True, **keywords}) as file:
        is_new = mode == "w" or not (len(file) or len(file.attrs))
        more = {} if format == "NETCDF4" else {"format": format}
        with h5netcdf.File(
            file, "w" if is_new else "a", invalid_netcdf=invalid_netcdf, **more
        ) as netcdf:
            later = _Later(shares=file.driver == "posix")
            store = backends.H5NetCDFStore(netcdf, group, mode, **more)
            dataset.dump_to_store(store, writer=later, encoding=encoding, unlimited_dims=unlimited)
        place = file[group] if group else file
        targets = [place.get(_NO_COORDINATE + name) or place[name] for name in later.names]
        if targets:
            with file.share(*targets) as shared:
                parts = [shared[target.name] for target in targets]
                import_module("dask.array").store(later.arrays, parts, lock=False)


def _as_a_dataset(given: Anything) -> xarray.Dataset:
    library = import_module("xarray")
    if isinstance(given, library.DataArray):
        given = given.to_dataset()  # It raises if the array has no name.
    if not isinstance(given, library.Dataset):
        raise TypeError(f"to_netcdf takes a Dataset or a DataArray, not a {type(given).__name__}")
    found: xarray.Dataset = given
    return found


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
    if keywords.pop("auto_complex", None):
        raise vfd.OptionError("auto_complex is only for xarray's engine netcdf4; leave it out")
    for name in dataset.variables:
        if not (isinstance(name, str) and name):
            raise TypeError(f"a variable's name must be a string that is not empty, not {name!r}")
    for name in encoding.keys() - dataset.variables.keys():
        raise KeyError(f"the encoding names {name!r}, which is not a variable")


def _check_attributes(dataset: xarray.Dataset, invalid_netcdf: bool) -> None:
    """xarray checks their values only in its own `to_netcdf`, so that is tried in memory."""
    owners: list[tuple[Hashable, Anything]] = [("the dataset", dataset), *dataset.variables.items()]
    values = {f"{key} of {name}": x for name, owner in owners for key, x in owner.attrs.items()}
    if values:
        trial = import_module("xarray").Dataset(attrs=values)
        trial.to_netcdf(io.BytesIO(), engine="h5netcdf", invalid_netcdf=invalid_netcdf)


class _Later:
    """As xarray's `ArrayWriter`. It notes the numbers that dask has, and writes all else."""

    def __init__(self, *, shares: bool) -> None:
        self._shares = shares
        self.names: list[str] = []
        self.arrays: list[Anything] = []

    def add(self, source: Anything, target: Anything) -> None:
        # h5netcdf has rules of its own for strings and enums, and writes some only as a whole.
        is_number = source.dtype.kind in "biufc" and not source.dtype.metadata
        if not (hasattr(source, "dask") and is_number and source.ndim and source.size):
            target[...] = np.asarray(source)
        elif self._shares and source.shape == target.shape:
            self.names.append(target.variable_name)
            self.arrays.append(source)
        else:
            _store_from_here(source, target)


def _store_from_here(array: Anything, target: Anything) -> None:
    places = import_module("dask.array.core").slices_from_chunks(array.chunks)
    blocks = zip(places, array.to_delayed().flat, strict=True)
    while some := list(islice(blocks, _BLOCKS_AT_ONCE)):
        values = import_module("dask").compute(*(block for _, block in some))
        for (place, _), value in zip(some, values, strict=True):
            target[place] = value
