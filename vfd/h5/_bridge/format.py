"""The little of HDF5's format on disk that we have to know."""

import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import vfd

from .types import Bytes

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A version 1 object header's modification time: message type 0x12, 8 bytes, version 1.
_OLD_TIME = re.compile(rb"(\x12\0\x08\0.\0\0\0\x01\0\0\0)....", re.S)
_STORES_TIMES = 0x20
# The nodes of a version 2 B-tree of type 8, which indexes an object's attributes by name.
_ATTRIBUTE_INDEX = (b"BTLF\0\x08", b"BTIN\0\x08")
_WRITER, _SWMR_WRITER = 0x1, 0x4
_MASK = 0xFFFFFFFF


class Superblock(NamedTuple):
    """What must be known of a file before HDF5 may write to it."""

    # Whether a writer, such as one in SWMR mode, has marked the file as open.
    has_writer: bool = False
    # The name of the driver that left a block of its own, in a version 0 or 1 superblock.
    old_driver_block: bytes | None = None
    has_swmr_writer: bool = False


def read_superblock(file: vfd.File) -> Superblock:
    return _superblock(file.read, file.eoa)


def superblock_at(path: str) -> Superblock:
    """That of an ordinary file, as it is stored. A writer may be changing it."""
    with suppress(OSError, IndexError), open(path, "rb", buffering=0) as file:
        fd = file.fileno()
        return _superblock(lambda addr, size: os.pread(fd, size, addr), os.fstat(fd).st_size)
    return Superblock()


def _superblock(read: Callable[[int, int], bytes], size: int) -> Superblock:
    """The superblock is at 0, or after a user block of 512 bytes times a power of two."""
    start = 0
    while start + 48 <= size:
        block = read(start, min(4096, size - start))
        if block.startswith(_SIGNATURE):
            version = block[8]
            if version >= 2:
                flags = block[11] & (_WRITER | _SWMR_WRITER) if version >= 3 else 0
                return Superblock(bool(flags), has_swmr_writer=bool(flags & _SWMR_WRITER))
            width = block[13]
            at = 24 + 4 * version + 3 * width
            info = start + int.from_bytes(block[at : at + width], "little")
            exists = block[at : at + width] != b"\xff" * width and info + 16 <= size
            return Superblock(old_driver_block=read(info + 8, 8) if exists else None)
        start = max(512, 2 * start)
    return Superblock()


def is_global_heap(block: bytes) -> bool:
    """Strings lie in global heaps, which HDF5 treats as metadata but labels as raw data."""
    return block.startswith(b"GCOL")


def comparable(block: bytes) -> bytes:
    """A block of metadata without the parts that may differ between ranks and do no harm."""
    if block[:5] == b"OHDR\x02" and len(block) > 22 and block[5] & _STORES_TIMES:
        return block[:6] + block[22:-4]  # Four times, and a checksum over them at the end.
    if block.startswith(_ATTRIBUTE_INDEX):
        # Reading an attribute changes its number here, which nothing uses. The attributes
        # themselves lie in another block, and are compared there.
        return block[:6]
    return _OLD_TIME.sub(rb"\1", block)


def marked_closed(block: bytes) -> bytes:
    """A version 3 superblock without its "open for writing" flag, which would keep readers out."""
    return _with_flags(block, 0) if _has_flags(block) else block


def marked_for_swmr(memory: Bytes) -> Bytes | None:
    """A superblock in SWMR mode, with both flags that readers expect. None for any other block."""
    if not (12 < len(memory) <= 144 and memory[11] & _SWMR_WRITER and _has_flags(bytes(memory))):
        return None
    return np.frombuffer(_with_flags(bytes(memory), _WRITER | _SWMR_WRITER), np.uint8)


def _has_flags(block: bytes) -> bool:
    return block[:9] == _SIGNATURE + b"\x03" and len(block) == 16 + 4 * block[9]


def _with_flags(block: bytes, flags: int) -> bytes:
    body = block[:11] + bytes([flags]) + block[12:-4]
    return body + struct.pack("<I", _lookup3(body))


def _lookup3(data: bytes) -> int:
    """Bob Jenkins's hash, which is HDF5's metadata checksum."""

    def rotated(word: int, bits: int) -> int:
        return (word << bits | word >> 32 - bits) & _MASK

    words = [(0xDEADBEEF + len(data)) & _MASK] * 3
    for start in range(0, len(data), 12):
        added = struct.unpack("<3I", data[start : start + 12].ljust(12, b"\0"))
        words = [(word + more) & _MASK for word, more in zip(words, added, strict=True)]
        if start + 12 < len(data):
            for turn, bits in enumerate((4, 6, 8, 16, 19, 4)):
                x, y, z = (turn % 3, (turn + 1) % 3, (turn + 2) % 3)
                words[x] = (words[x] - words[z]) & _MASK ^ rotated(words[z], bits)
                words[z] = (words[z] + words[y]) & _MASK
    for turn, bits in enumerate((14, 11, 25, 16, 4, 14, 24)):
        x, y = (turn + 2) % 3, (turn + 1) % 3
        words[x] = ((words[x] ^ words[y]) - rotated(words[y], bits)) & _MASK
    return words[2]
