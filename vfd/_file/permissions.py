"""Who may use a file, carried over to its replacement and to the files that go with it."""

from __future__ import annotations

import errno
import os
import stat
import struct
from contextlib import suppress
from typing import final

from vfd._file.paths import UNSUPPORTED, if_supported

# Linux keeps an access control list as a version, and entries of a tag, rights and an id.
_ACL, _ACL_VERSION = "system.posix_acl_access", struct.pack("<I", 2)
_ENTRY, _NO_ID = struct.Struct("<HHI"), 0xFFFFFFFF
_OWNER, _GROUP, _MASK, _OTHERS = ((tag, _NO_ID) for tag in (0x01, 0x04, 0x10, 0x20))
_NAMED_USER, _NAMED_GROUP = 0x02, 0x08
_READ_WRITE = 0o6

_Entries = dict[tuple[int, int], int]


@final
class Permissions:
    """The owner, group, mode and access control list (ACL) that a file has now. It can be pickled.

    Parameters
    ----------
    path : str

    Examples
    --------
    >>> vfd.kit.Permissions(request.path).give(f"{request.path}.index")
    """

    def __init__(self, path: str) -> None:
        info = os.stat(path)
        self._user, self._group, self._mode = info.st_uid, info.st_gid, stat.S_IMODE(info.st_mode)
        self._acl = _acl_of(path)

    def give(self, path: str, *, also: int = 0) -> None:
        """Give the same rights to a file of one's own, and `also` these bits to its owner.

        Where this process may not give it the owner or the group, an ACL names them in their place.
        """
        info = os.stat(path)
        if (info.st_uid, info.st_gid) != (self._user, self._group):
            for owner in ((-1, self._group), (self._user, -1)):
                with suppress(OSError):  # Giving a file away takes privileges.
                    os.chown(path, *owner)
            info = os.stat(path)
        mode, acl = self._mode | also, self._acl_for(info)
        if acl and _set_acl(path, acl):
            mode = mode & ~0o070 | acl[_MASK] << 3
        else:
            _set_acl(path, {})  # The folder may have given it one.
            if acl:
                mode = mode & ~0o070 | (acl[_GROUP] & acl[_MASK]) << 3
        with if_supported():
            os.chmod(path, mode)

    def _acl_for(self, new: os.stat_result) -> _Entries:
        owner, group, others = (self._mode >> shift & 7 for shift in (6, 3, 0))
        acl = self._acl or {_OWNER: owner, _GROUP: group, _MASK: group, _OTHERS: others}
        added = {}
        if new.st_gid != self._group and (members := acl[_GROUP] & group) != others:
            added = {(_NAMED_GROUP, self._group): members, _GROUP: members & others}
        # The old owner is taken to be in the file's group.
        if new.st_uid != self._user and owner & _READ_WRITE & ~(acl[_GROUP] & group):
            added[_NAMED_USER, self._user] = owner
        if not added:
            return self._acl
        # The mask must let the new entries through, so first apply it to the old ones.
        acl = {who: may if who in (_OWNER, _OTHERS) else may & group for who, may in acl.items()}
        return acl | added | {_MASK: group | added.get((_NAMED_USER, self._user), 0)}


def _acl_of(path: str) -> _Entries:
    with suppress(OSError, AttributeError):  # It has none, or this is not Linux.
        entries = _ENTRY.iter_unpack(os.getxattr(path, _ACL)[len(_ACL_VERSION) :])
        return {(tag, who): may for tag, may, who in entries}
    return {}


def _set_acl(path: str, acl: _Entries) -> bool:
    """An empty one removes it. False if the file cannot have one."""
    entries = (_ENTRY.pack(tag, may, who) for (tag, who), may in sorted(acl.items()))
    try:
        os.setxattr(path, _ACL, _ACL_VERSION + b"".join(entries))
    except (OSError, AttributeError) as error:
        if isinstance(error, OSError) and error.errno not in UNSUPPORTED | {errno.ENODATA}:
            raise
        return False
    return True


def copy_permissions(source: str, files: list[str], also: int = 0) -> None:
    """If `source` exists."""
    with suppress(FileNotFoundError):
        permissions = Permissions(source)
        for file in files:
            permissions.give(file, also=also)


def require_removable(path: str) -> None:
    """Raise now if the folder will not let this user remove or replace the file later."""
    with suppress(FileNotFoundError):
        folder = os.path.dirname(path) or os.curdir
        file, holder = os.lstat(path), os.stat(folder)
        if holder.st_mode & stat.S_ISVTX and os.geteuid() not in (0, file.st_uid, holder.st_uid):
            text = "it is another user's, in a folder where only its owner may remove or replace it"
            raise PermissionError(errno.EPERM, text, path)
        if not os.access(folder, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, "its folder may not be changed", path)
