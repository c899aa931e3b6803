"""`flock` as NFS, SMB and macOS have it: a lock on all bytes, which byte-range locks meet."""

import fcntl
import os
import struct


def flock_as_on_nfs(fd, operation):
    writable = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    exclusive = operation & fcntl.LOCK_EX and writable
    kind = fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK
    kind = fcntl.F_UNLCK if operation & fcntl.LOCK_UN else kind
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, 0, 0, 0))
