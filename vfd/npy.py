"""Standard `.npy` files from distributed arrays: the worked example of a format on top of vfd."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

import vfd

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["load", "save"]

_LONGEST_HEADER = 1 << 20


def save(
    path: str | os.PathLike[str],
    array: ArrayLike,
    *,
    shape: Sequence[int] | None = None,
    index: Any = None,
    driver: vfd.Driver | str | None = None,
    comm: MPI.Intracomm | None = None,
    staged: bool = False,
) -> None:
    """Write one standard `.npy` file, from one array or from a share on each rank.

    Parameters
    ----------
    path : str or path-like
        It is replaced if it exists. No suffix is added.
    array : array-like
        This rank's share, which becomes `whole[index]`. What no rank gives is zero.
    shape : tuple of int, optional
        The shape of the whole array. By default that of `array`.
    index : tuple of int, slice or ..., optional
        Where the share lies. Shares may be uneven, strided or empty.
    driver, comm, staged
        As for `vfd.open`. With `comm` the call is collective, and needs `shape` and `index`.

    Raises
    ------
    SelectionError
        If `array` does not have the shape of `whole[index]`. The old file is then untouched.
    MismatchError
        If the ranks give different shapes or dtypes.

    Examples
    --------
    >>> vfd.npy.save("a.npy", [1, 2], shape=(2, 3), index=np.s_[:, 1])
    """
    # A bad argument on any rank is found before the old file is touched.
    with vfd.together(comm) as team:
        if comm is not None and (shape is None or index is None):
            raise ValueError("with comm, give the whole array's shape and this rank's index")
        mine = np.asarray(array)
        whole = vfd.Selection(mine.shape if shape is None else shape)
        header = _header(mine.dtype, whole.extent)
        part = vfd.Part(len(header), whole[... if index is None else index], mine)
        team.same("npy.save of", (whole.extent, mine.dtype))
    with vfd.open(path, "w", driver=driver, comm=comm, staged=staged) as file:
        file.allocate(len(header) + prod(whole.extent) * mine.itemsize)
        file.write_selection(part, transfer="collective")
        file.write_same(0, header)  # Last, so that a file with a header has its data.


def load(
    path: str | os.PathLike[str],
    index: Any = ...,
    *,
    driver: vfd.Driver | str | None = None,
    comm: MPI.Intracomm | None = None,
) -> NDArray[Any]:
    """Read all or part of a `.npy` file, and return it as an array.

    Parameters
    ----------
    path : str or path-like
    index : tuple of int, slice or ..., optional
        The part to read, as in `whole[index]`. Each rank gives its own.
    driver, comm
        As for `vfd.open`. With `comm` the call is collective.

    Raises
    ------
    ValueError
        If it is not a `.npy` file.
    TypeError
        If it holds pickled Python objects.
    DamagedError
        If it is shorter than its header says.

    Examples
    --------
    >>> vfd.npy.load("a.npy", np.s_[:, 1])
    array([1, 2])
    """
    with vfd.open(path, driver=driver, comm=comm) as file:
        start, shape, fortran, dtype = _read_header(file)
        with file.team.step("npy.load: the index"):
            selection = vfd.Selection(shape)[index]
            if fortran:  # The file holds the transpose, in C order.
                keys = index if isinstance(index, tuple) else (index,)
                keys = keys if any(key is ... for key in keys) else (*keys, ...)
                selection = vfd.Selection(shape[::-1])[keys[::-1]]
            array = np.empty(selection.shape, dtype)
        file.read_selection(vfd.Part(start, selection, array), transfer="collective")
    return array.T if fortran else array


def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    text = repr(fields).encode()
    # Version 1 has a 2-byte length. Version 3 has 4 bytes, and allows UTF-8 in field names.
    version, width = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
    text += b" " * (-(len(text) + 9 + width) % npy.ARRAY_ALIGN) + b"\n"
    return bytes(npy.magic(version, 0) + len(text).to_bytes(width, "little") + text)


def _read_header(file: vfd.File) -> tuple[int, tuple[int, ...], bool, np.dtype[Any]]:
    def require(size: int) -> None:
        if file.eoa < size:
            text = f"the file is truncated: it has {file.eoa} bytes, but needs {size}"
            raise vfd.DamagedError(errno.EIO, text, file.path)

    head = file.read_same(0, min(12, file.eoa))
    if not npy.MAGIC_PREFIX.startswith(head[:6]):
        raise ValueError(f"{file.path!r} is not a .npy file")
    require(12)
    start = 10 if head[6] == 1 else 12
    length = int.from_bytes(head[8:start], "little")
    if head[6] not in (1, 2, 3) or length > _LONGEST_HEADER:
        raise ValueError(f"{file.path!r} has an unknown .npy version, or a header over 1 MiB")
    require(start + length)
    # numpy's public reader takes Latin-1 only, but it reads escapes.
    text = file.read_same(start, length).decode("utf-8" if head[6] == 3 else "latin-1")
    plain = text.encode("ascii", "backslashreplace")
    stream = io.BytesIO(len(plain).to_bytes(4, "little") + plain)
    shape, fortran, dtype = npy.read_array_header_2_0(stream, max_header_size=len(plain))
    if dtype.hasobject:
        raise TypeError(f"{file.path!r} holds pickled Python objects; read it with numpy.load")
    require(start + length + prod(shape) * dtype.itemsize)
    return start + length, shape, fortran, dtype
