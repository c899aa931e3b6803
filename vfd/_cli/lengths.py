"""How long an HDF5 or .npy file says that it is."""

import ast
import math
from contextlib import suppress

from numpy.lib.format import descr_to_dtype

from vfd._file.file import File

_HDF5, _NPY = b"\x89HDF\r\n\x1a\n", b"\x93NUMPY"
_LONGEST_NPY_HEADER = 1 << 20


def recorded_length(file: File) -> tuple[str, int]:
    """The format, and the least size of a whole file. It is 0 where nothing records one."""
    if _read(file, 0, len(_NPY)) == _NPY:
        return ".npy", _of_npy(file)
    start = 0
    while start < file.eoa:  # A user block may come first.
        if _read(file, start, len(_HDF5)) == _HDF5:
            return "HDF5", _of_hdf5(_read(file, start, 256), start)
        start = max(512, 2 * start)
    return "", 0


def _read(file: File, start: int, size: int) -> bytes:
    return file.read(start, min(size, file.eoa - start)) if start < file.eoa else b""


def _of_hdf5(block: bytes, start: int) -> int:
    """From the superblock, as HDF5 itself tells a truncated file."""
    if len(block) < 16:
        return start + 16
    version = block[8]
    # The multi driver spreads its addresses over several files. A SWMR writer is ahead of the disk.
    if version > 3 or b"NCSAmult" in block or (version == 3 and block[11] & 0b100):
        return 0
    width, first = block[13] if version < 2 else block[9], {0: 24, 1: 28}.get(version, 12)
    if len(block) < first + 3 * width:
        return start + first + 3 * width
    base, _, end = (int.from_bytes(block[first + i * width :][:width], "little") for i in range(3))
    return end - base + start  # A user block may have been added or cut off since.


def _of_npy(file: File) -> int:
    prefix = _read(file, 0, 12)
    start = 10 if prefix[6:7] == b"\x01" else 12
    size = int.from_bytes(prefix[8:start], "little")
    if start + size <= file.eoa and size <= _LONGEST_NPY_HEADER:
        with suppress(ValueError, TypeError, SyntaxError, KeyError, RecursionError):
            text = _read(file, start, size).decode("utf-8" if prefix[6] >= 3 else "latin-1")
            header = ast.literal_eval(text)
            dtype = descr_to_dtype(header["descr"])
            if not dtype.hasobject:  # Objects are pickled, to any length.
                return start + size + int(math.prod(header["shape"])) * dtype.itemsize
    return start + size
