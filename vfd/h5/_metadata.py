"""The little of HDF5's on-disk format that we have to know."""

import re
import struct

from vfd._file.file import File

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# A version 1 object header's modification time: message type 0x12, 8 bytes, version 1.
_OLD_TIME = re.compile(rb"(\x12\0\x08\0.\0\0\0\x01\0\0\0)....", re.S)
_STORES_TIMES = 0x20
_MASK = 0xFFFFFFFF


def superblock_version(file: File) -> int | None:
    """The superblock is at 0, or after a user block of 512 bytes times a power of two."""
    addr = 0
    while addr + 9 <= file.eoa:
        if (head := file.read(addr, 9)).startswith(_SIGNATURE):
            return head[8]
        addr = max(512, 2 * addr)
    return None


def without_times(block: bytes) -> bytes:
    """An object header without its timestamps, which differ from rank to rank."""
    if block[:5] == b"OHDR\x02" and block[5] & _STORES_TIMES:
        return block[:6] + block[22:-4]  # Four times, and a checksum over them at the end.
    return _OLD_TIME.sub(rb"\1", block)


def marked_closed(block: bytes) -> bytes:
    """A version 3 superblock without its "open for writing" flag, which would keep readers out."""
    if block[:9] != _SIGNATURE + b"\x03" or len(block) != 16 + 4 * block[9]:
        return block
    body = block[:11] + b"\0" + block[12:-4]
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
