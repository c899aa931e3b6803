"""HDF5 files on any driver, in one process or in parallel, through the stock h5py."""

from ._dropin.install import install
from ._file import File
from ._netcdf import to_netcdf
from ._selfcheck import check_unknown_hdf5 as _check_unknown_hdf5

__all__ = ["File", "install", "to_netcdf"]

_check_unknown_hdf5()
