"""`xarray.open_dataset(path, engine="vfd")`: netCDF-4 on any driver, read lazily."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath

import xarray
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

_Path = str | os.PathLike[str]
_SIGNATURE = b"\x89HDF\r\n\x1a\n"

# The name and the version of the file that each thread has opened last.
_last = threading.local()
_time_of: Anything = vars(api).get("_get_mtime")


def _version_or_time(name: object) -> object:
    """xarray names dask arrays by a file's time, which a commit or a new ETag does not change.

    It asks once for each group. The time stays in, as another engine may open the same name later.
    """
    opened, version = getattr(_last, "opened", (None, None))
    return (version, _time_of(name)) if opened is name else _time_of(name)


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
    """Beside xarray's own keywords, each way of opening takes those of `_opened`."""

    description = "Read netCDF-4 and HDF5 files through any vfd driver"
    supports_groups = True
    # With decode_cf=False, xarray switches off the decoders that are named here.
    open_dataset_parameters = (
        "filename_or_obj", "mask_and_scale", "decode_times", "concat_characters", "decode_coords",
        "drop_variables", "use_cftime", "decode_timedelta",
    )  # fmt: skip

    def guess_can_open(self, filename_or_obj: object) -> bool:
        """HDF5 that only a driver can reach, such as a subfiling set. Plain files are others'."""
        if not isinstance(filename_or_obj, str | os.PathLike):
            return False
        path = os.path.expanduser(filename_or_obj)
        if not (os.path.isfile(path) or os.path.isdir(path)):  # Opening a pipe would wait.
            return False
        try:
            with vfd.open(path) as file:
                start = file.read(0, min(file.eoa, len(_SIGNATURE)))
                return file.driver.name != "posix" and start == _SIGNATURE
        except vfd.DamagedError:
            return True  # Opening it will say what is wrong.
        except (OSError, vfd.Error):
            return False

    def open_dataset(  # type: ignore[override]
        self, filename_or_obj: _Path, *, group: str | None = None, **keywords: Anything
    ) -> Dataset:
        with _opened(filename_or_obj, **keywords) as (_, read):
            return read(group)

    def open_groups_as_dict(  # type: ignore[override]
        self, filename_or_obj: _Path, *, group: str | None = None, **keywords: Anything
    ) -> dict[str, Dataset]:
        """As in xarray's own engines, the keys are absolute, or relative to a `group`."""
        top = PurePosixPath("/", group or "")
        with _opened(filename_or_obj, **keywords) as (manager, read):
            first = H5NetCDFStore(manager, str(top), "r").ds
            return {
                str(path.relative_to(top) if group else path): read(str(path))
                for path in _paths(first, top)
            }

    def open_datatree(  # type: ignore[override]
        self, filename_or_obj: _Path, **keywords: Anything
    ) -> xarray.DataTree:
        groups = self.open_groups_as_dict(filename_or_obj, **keywords)
        with ExitStack() as on_failure:
            for dataset in groups.values():
                on_failure.callback(dataset.close)
            tree = xarray.DataTree.from_dict(groups)
            on_failure.pop_all()
        for path, dataset in groups.items():
            tree[path].set_close(dataset.close)
        return tree


@contextmanager
def _opened(
    name: _Path,
    *,
    driver: vfd.Driver | str | None = None,
    storage_options: Mapping[str, Anything] | None = None,
    phony_dims: str | None = None,
    lock: Anything = None,
    **decoders: Anything,
) -> Iterator[tuple[CachingFileManager[Anything], Callable[[str | None], Dataset]]]:
    """The file, and a function that reads a group of it. Only a failure closes it."""
    path = os.path.expanduser(name)
    if "://" in path:
        driver = _with_options(driver or "fsspec", storage_options) if storage_options else driver
    else:
        path = os.path.abspath(path)  # A worker may have another working directory.
    locks = {} if lock is None else {"lock": lock}

    def read(group: str | None) -> Dataset:
        store = H5NetCDFStore(manager, group, "r", **locks)
        return StoreBackendEntrypoint().open_dataset(store, **decoders)

    with File(path, driver=driver) as file:
        _last.opened = name, repr(file.vfd_session.store.file.version)
        options = {"pickled": pickle.dumps(file), "phony_dims": phony_dims or "access"}
        manager = CachingFileManager(_open_netcdf, path, mode="r", kwargs=options)
        with manager.acquire_context():
            yield manager, read


def _with_options(driver: vfd.Driver | str, options: Mapping[str, Anything]) -> vfd.Driver:
    found = vfd.get_driver(driver) if isinstance(driver, str) else driver
    if found.name != "fsspec" or getattr(found, "storage_options", None):
        raise vfd.OptionError("give storage_options to the fsspec driver, or leave out driver=")
    return vfd.get_driver("fsspec", storage_options=options)


def _paths(group: Anything, path: PurePosixPath) -> Iterator[PurePosixPath]:
    yield path
    for name, child in group.groups.items():
        yield from _paths(child, path / name)
