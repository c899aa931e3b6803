"""What a codec plugin implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from typing import Any

    from numpy.typing import NDArray

    Buffer = bytes | bytearray | memoryview | NDArray[Any]


class Codec(ABC):
    """One of HDF5's filters, which turns a chunk's bytes into stored bytes and back.

    Several threads call one codec at once, so it keeps no state between calls, and it releases
    the GIL for its heavy work.

    Parameters
    ----------
    parameters : tuple of int
        The filter's `cd_values`, as the file stores them.

    Attributes
    ----------
    number : int
        A class variable: the filter's number in HDF5.
    encodes : bool
        False if, with these parameters, it can only decode.

    Raises
    ------
    ValueError, ImportError
        To decline parameters that it does not know, or to say that its library is missing.
    """

    number: ClassVar[int]
    encodes: bool = True

    def __init__(self, parameters: tuple[int, ...]) -> None:
        self.parameters = parameters

    @abstractmethod
    def encode(self, data: memoryview) -> Buffer:
        """Return what to store for `data`, a flat view of bytes, as any C-contiguous buffer."""

    @abstractmethod
    def decode(self, data: memoryview, limit: int) -> Buffer:
        """Return the bytes that `data` stores, as any C-contiguous buffer.

        Parameters
        ----------
        data : memoryview
            A flat view of the stored bytes, which may be damaged. The result may share its memory.
        limit : int
            The most bytes that a sound chunk can give. Whatever `data` claims, the codec neither
            allocates nor returns much more. It may return fewer.

        Raises
        ------
        ValueError
            If `data` is damaged. Any other exception means the same.
        """
