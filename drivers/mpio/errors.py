"""MPI's errors as the `OSError` that the same failure gives anywhere else."""

import errno
import os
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


class as_os_errors:
    """A context manager. It is a class because it is entered for every piece."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        if error is None or not isinstance(error, (mpi := vfd.load_mpi()).Exception):
            return
        text = " ".join(str(error).split())
        classes = {getattr(mpi, name): code for name, code in _BY_CLASS.items()}
        quoted = next((code for code in _BY_TEXT if os.strerror(code) in text), errno.EIO)
        code = classes.get(error.Get_error_class(), quoted)
        raise OSError(code, f"{os.strerror(code)} (MPI-IO: {text})") from error
