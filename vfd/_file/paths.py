"""The names of the framework's own files, and what a file system may be unable to do."""

import errno
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# What a file system answers when it lacks a feature. 524 is the kernel's own ENOTSUPP.
UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, errno.EPERM, 524}


def beside(target: str, suffix: str, *, hidden: bool = True) -> str:
    """The path of the framework's file `.NAME.vfd-SUFFIX` for the file NAME."""
    folder, slash, name = target.rpartition(os.sep)
    if len(name) > 50 and len(os.fsencode(name)) > 200:  # Leave room for the suffix.
        name = f"{name[:48]}{zlib.crc32(os.fsencode(name)):08x}"
    return f"{folder}{slash}{'.' * hidden}{name}.vfd-{suffix}"


def resolved(path: str) -> str:
    """An absolute path that is not a symbolic link. It is much quicker than `realpath`."""
    if os.path.islink(path):
        return os.path.realpath(path)
    return path if path.startswith(os.sep) else os.path.join(os.getcwd(), path)


@contextmanager
def if_supported() -> Iterator[None]:
    """For a nicety that some file systems lack, and that finished data must not be lost over."""
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def sync_folder(folder: str) -> None:
    """Make the names in a folder stable, where that is possible."""
    with if_supported(), suppress(PermissionError):  # A folder may be writable but not readable.
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def copy_permissions(source: str, files: list[str], also: int = 0) -> None:
    """Give files the owner and the permissions of `source`, if that exists."""
    with suppress(FileNotFoundError):
        old = os.stat(source)
        for file in files:
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Giving a file away takes privileges.
                    os.chown(file, *owner)
            with if_supported():
                os.chmod(file, stat.S_IMODE(old.st_mode) | also)
