"""HDF5 files on any driver, in one process or in parallel, through the stock h5py."""

from ._file import File

__all__ = ["File"]
