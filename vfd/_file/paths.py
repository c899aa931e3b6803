"""The names of the framework's own files, and what a file system may be unable to do."""

import errno
import fcntl
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# What a file system answers when it lacks a feature. 524 is the kernel's own ENOTSUPP.
UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, errno.EPERM, 524}

# The second form is for a password that has a slash in it.
_USER = re.compile(r"(?<=://)([^/:\[\s]*:(?!\d*/)\S*|[^/\s]*)@")
_QUERY = re.compile(r"(://[^?\s]*)\?\S+")


def redacted(text: str) -> str:
    """Return the text without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1?***", _USER.sub("***@", text))


class Url(str):
    """A path that may hold credentials. Messages quote a path by its repr, which hides them."""

    def __repr__(self) -> str:
        return repr(redacted(self))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self[:],)


def as_path(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> str:
    name = os.fsdecode(path)
    return Url(name) if "://" in name else name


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


def sync(fd: int) -> None:
    """Wait until an open file is stable. On macOS, `os.fsync` leaves it in the drive's cache."""
    if command := getattr(fcntl, "F_FULLFSYNC", None):
        with if_supported():
            fcntl.fcntl(fd, command)
            return
    os.fsync(fd)


def sync_folder(folder: str) -> None:
    """Make the names in a folder stable, where that is possible."""
    with if_supported(), suppress(PermissionError):  # A folder may be writable but not readable.
        fd = os.open(folder, os.O_RDONLY)
        try:
            sync(fd)
        finally:
            os.close(fd)
