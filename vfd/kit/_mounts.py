"""What kind of file system holds a path."""

import os
from contextlib import suppress
from functools import cache

_CACHING = {"nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "fuse"}
# These are built on FUSE, but no other host sees them.
_LOCAL_FUSE = {"fuse.fuse-overlayfs", "fuse.squashfuse", "fuse.fuse2fs"}
_LOCAL = {"ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}


def caching_file_system(path: str) -> str | None:
    """The type of the file system that holds `path`, if each host keeps its own cache of it.

    On NFS, SMB and FUSE, a host may read bytes that another has since replaced. Only Linux tells
    the type, so elsewhere the answer is always None.

    Parameters
    ----------
    path : str
        A file, which need not exist yet.

    Returns
    -------
    str or None
        A name such as ``"nfs4"`` or ``"fuse.sshfs"``, or None for any other file system.
    """
    for place in (path, os.path.dirname(path) or os.curdir) if path else ():
        with suppress(OSError, ValueError):
            kind = _type_of(os.stat(place).st_dev)
            return kind if kind.partition(".")[0] in _CACHING and kind not in _LOCAL_FUSE else None
    return None


def is_on_local_disk(path: str) -> bool:
    """Whether `path` is an existing file that only this host's page cache stands in front of.

    Only Linux tells the type of a file system, so elsewhere the answer is always False.

    Parameters
    ----------
    path : str
    """
    with suppress(OSError, ValueError):
        return _type_of(os.stat(path).st_dev) in _LOCAL
    return False


@cache
def _type_of(device: int) -> str:
    number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            if line.split()[2] == number:
                return line.partition(" - ")[2].split()[0]
    return ""
