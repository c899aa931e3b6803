"""`xarray.open_dataset(path, engine="vfd")`: netCDF-4 on any driver, read lazily."""

from __future__ import annotations

import os
from collections.abc import Iterable

from xarray import Dataset
from xarray.backends import (
    BackendEntrypoint,
    CachingFileManager,
    H5NetCDFStore,
    StoreBackendEntrypoint,
)

import vfd

from ._bridge.types import Anything
from ._file import File


def _open_netcdf(path: str, mode: str, driver: vfd.Driver | None, phony_dims: str) -> Anything:
    """xarray calls this again in each process that needs the file."""
    import h5netcdf

    class NetcdfFile(h5netcdf.File):
        def close(self) -> None:
            super().close()
            file.close()  # h5netcdf leaves open a file that it was given.

    file = File(path, mode, driver=driver)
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
        options = {"driver": driver, "phony_dims": phony_dims}
        manager = CachingFileManager(_open_netcdf, path, mode="r", kwargs=options)
        return StoreBackendEntrypoint().open_dataset(
            H5NetCDFStore(manager, group, "r", **({} if lock is None else {"lock": lock})),
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            drop_variables=drop_variables,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )
