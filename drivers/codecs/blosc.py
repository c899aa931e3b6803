"""The Blosc filter, on numcodecs."""

import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vfd

from .extra import numcodecs

COMPRESSORS = dict(enumerate(["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]))
# The level, the kind of shuffle and the compressor, where the file leaves them out.
DEFAULTS = (5, 1, 0)
# Of the header, only the decoded size and the stored one.
HEADER = struct.Struct("<4xI4xI")


class Blosc(vfd.Codec):
    number = 32001

    def __init__(self, parameters: tuple[int, ...]) -> None:
        super().__init__(parameters)
        _, _, self.itemsize, _, *given = parameters
        self.level, self.shuffle, compressor = *given, *DEFAULTS[len(given) :]
        self.compressor = COMPRESSORS.get(compressor, "")
        self.encodes = self.level > 0  # HDF5 then skips the filter, and stores no header.
        self._library = numcodecs("blosc")
        known = self.compressor in self._library.list_compressors()
        if not (known and 1 <= self.itemsize <= 255 and self.level <= 9 and self.shuffle <= 2):
            raise ValueError(f"numcodecs has no Blosc with the parameters {parameters}")

    def encode(self, data: memoryview) -> bytes:
        settings = self.compressor.encode(), self.level, self.shuffle
        stored: bytes = self._alone(self._library.compress, data, *settings, typesize=self.itemsize)
        return stored

    def decode(self, data: memoryview, limit: int) -> NDArray[np.uint8]:
        if len(data) < HEADER.size:
            raise ValueError("it is shorter than Blosc's header")
        # Blosc is not told how long its input is, and believes the header.
        size, stored = HEADER.unpack_from(data)
        if size > limit or not HEADER.size <= stored <= len(data):
            raise ValueError(f"it claims {size} bytes in {stored}, not {limit} in {len(data)}")
        chunk = np.empty(size, np.uint8)
        self._alone(self._library.decompress, data, chunk)
        return chunk

    def _alone(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call it without Blosc's global lock and pool of threads, since the caller has its own.

        Unless the program has chosen otherwise, numcodecs uses those on the main thread only. So
        no other thread is affected while that one turns them off.
        """
        on_main = threading.current_thread() is threading.main_thread()
        if not on_main or self._library.use_threads is not None:
            return function(*arguments, **keywords)
        try:
            self._library.use_threads = False
            return function(*arguments, **keywords)
        finally:
            self._library.use_threads = None
