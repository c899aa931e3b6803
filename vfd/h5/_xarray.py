"""`xarray.open_dataset(path, engine="vfd")`: netCDF-4 on any driver, read lazily."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Iterable

from xarray import Dataset
from xarray.backends import (
    BackendEntrypoint,
    CachingFileManager,
    H5NetCDFStore,
    StoreBackendEntrypoint,
    api,
)

import vfd

from ._bridge.types import Anything
from ._file import File

# The name and the version of the file that each thread has opened last.
_last = threading.local()
_time_of: Anything = vars(api).get("_get_mtime")


def _version_or_time(name: object) -> object:
    """xarray names dask arrays by a file's time, which a commit or a new ETag does not change."""
    ours = vars(_last).pop("opened", None)
    return ours[1] if ours and ours[0] is name else _time_of(name)


vars(api)["_get_mtime"] = _version_or_time


def _open_netcdf(
    path: str, mode: str, phony_dims: str, driver: Anything = None, pickled: bytes | None = None
) -> Anything:
    """xarray calls this again in each process that needs the file. All get the same version."""
    import h5netcdf

    class NetcdfFile(h5netcdf.File):
        def close(self) -> None:
            super().close()
            file.close()  # h5netcdf leaves open a file that it was given.

    file = File(path, mode, driver=driver) if pickled is None else pickle.loads(pickled)
    return NetcdfFile(file, mode, phony_dims=phony_dims, decode_vlen_strings=True)


class Engine(BackendEntrypoint):
    description = "Read netCDF-4 and HDF5 files through any vfd driver"

    def open_dataset(  # type: ignore[override]
        self,
        filename_or_obj: str | os.PathLike[str],
        *,
        mask_and_scale: bool = True,
        decode_times: Anything = True,
        concat_characters: bool = True,
        decode_coords: Anything = True,
        drop_variables: str | Iterable[str] | None = None,
        use_cftime: bool | None = None,
        decode_timedelta: Anything = None,
        group: str | None = None,
        lock: Anything = None,
        phony_dims: str = "access",
        driver: vfd.Driver | str | None = None,
    ) -> Dataset:
        path = os.path.expanduser(filename_or_obj)
        if "://" in path:
            driver = driver or "fsspec"
        else:
            path = os.path.abspath(path)  # A worker may have another working directory.
        with File(path, driver=driver) as file:
            _last.opened = filename_or_obj, repr(file.vfd_session.store.file.version)
            options = {"pickled": pickle.dumps(file), "phony_dims": phony_dims}
            manager = CachingFileManager(_open_netcdf, path, mode="r", kwargs=options)
            store = H5NetCDFStore(manager, group, "r", **({} if lock is None else {"lock": lock}))
        return StoreBackendEntrypoint().open_dataset(
            store,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            drop_variables=drop_variables,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )
