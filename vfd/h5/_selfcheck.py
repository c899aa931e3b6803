"""A quick trial of an HDF5 that is newer than those whose headers we have read."""

import io

import h5py
import numpy as np

import vfd

from ._bridge import callbacks
from ._bridge import library as hdf5
from ._file import File

_USER_BLOCK = 512


def check_unknown_hdf5() -> None:
    if hdf5.VERSION[:2] in hdf5.TESTED_SERIES:
        return
    try:
        _try_every_callback()
    except Exception as error:
        raise ImportError(
            f"vfd.h5 does not work with HDF5 {h5py.version.hdf5_version} ({error!r}); "
            "install a newer vfd, or h5py 3.16"
        ) from error


def _try_every_callback() -> None:
    """Write a file in memory by each of our paths, and have stock h5py read it."""
    path, expected = "vfd's self-check", np.arange(96, dtype="i4").reshape(8, 12)
    layouts: dict[str, dict[str, object]] = {
        "plain": {},
        "chunked": {"chunks": (2, 4)},
        "gzip": {"compression": "gzip"},
    }
    with File(path, "w", driver="memory", userblock_size=_USER_BLOCK) as file:
        struct = callbacks.struct_of(file.id)
        features = file.vfd_session.store.features
        if struct is None or (struct.user_block, struct.features) != (_USER_BLOCK, features):
            raise RuntimeError("the layout of H5FD_t has changed")
        for name, layout in layouts.items():
            dataset = file.create_dataset(name, data=-expected, **layout)
            dataset[:, ::2], dataset[:, 1::2] = expected[:, ::2], expected[:, 1::2]
        found = [file[name][...] for name in layouts]
    with vfd.open(path, driver="memory") as stored:
        image = io.BytesIO(stored.read(0, stored.eoa))
    vfd.delete(path, driver="memory")
    with h5py.File(image) as stock:
        found += [stock[name][...] for name in layouts]
    if not all(np.array_equal(values, expected) for values in found):
        raise RuntimeError("a file did not read back as it was written")
