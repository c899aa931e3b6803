"""HDF5's gzip filter, which stores a zlib stream, on libdeflate."""

import deflate

import vfd


class Gzip(vfd.Codec):
    number = 1

    def __init__(self, parameters: tuple[int, ...]) -> None:
        super().__init__(parameters)
        (self.level,) = parameters
        if not 0 <= self.level <= 9:
            raise ValueError(f"gzip has no level {self.level}")

    def encode(self, data: memoryview) -> bytearray:
        stored: bytearray = deflate.zlib_compress(data, self.level)
        return stored

    def decode(self, data: memoryview, limit: int) -> bytearray:
        try:
            # Given a size of 0, the library would not look at the stream.
            chunk: bytearray = deflate.zlib_decompress(data, max(limit, 1))
        except deflate.DeflateError:
            raise ValueError(f"it does not inflate to at most {limit} bytes") from None
        return chunk
