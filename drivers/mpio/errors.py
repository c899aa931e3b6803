"""MPI's errors as the `OSError` that the same failure gives anywhere else."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import vfd

_BY_CLASS = {
    "ERR_ACCESS": errno.EACCES,
    "ERR_BAD_FILE": errno.EINVAL,
    "ERR_FILE_EXISTS": errno.EEXIST,
    "ERR_FILE_IN_USE": errno.EBUSY,
    "ERR_NO_MEM": errno.ENOMEM,
    "ERR_NO_SPACE": errno.ENOSPC,
    "ERR_NO_SUCH_FILE": errno.ENOENT,
    "ERR_QUOTA": errno.EDQUOT,
    "ERR_READ_ONLY": errno.EROFS,
}
# These have no class of their own, but MPICH quotes the system's words.
_BY_TEXT = (errno.EFBIG, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ESTALE, errno.EINVAL)


def is_open_mpi() -> bool:
    """Its collective write reports the full count, and no error, after the disk refused it."""
    return bool(vfd.load_mpi().get_vendor()[0] == "Open MPI")


def translated(error: Any) -> OSError:
    """`error` is an `MPI.Exception`."""
    mpi, text = vfd.load_mpi(), " ".join(str(error).split())
    classes = {getattr(mpi, name): code for name, code in _BY_CLASS.items()}
    quoted = next((code for code in _BY_TEXT if os.strerror(code) in text), errno.EIO)
    code = classes.get(error.Get_error_class(), quoted)
    return OSError(code, f"{os.strerror(code)} (MPI-IO: {text})")


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except vfd.load_mpi().Exception as error:
        raise translated(error) from error
