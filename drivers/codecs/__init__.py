"""The built-in codecs. Reach them by HDF5's filter number, through `vfd.get_codec`."""

import vfd


@vfd.hookimpl
def vfd_codecs() -> list[type[vfd.Codec]]:
    # Every program loads this plugin, and most never ask for a codec.
    from .blosc import Blosc
    from .fletcher32 import Fletcher32
    from .gzip import Gzip
    from .lz4 import LZ4
    from .shuffle import Shuffle
    from .zstd import Zstd

    return [Gzip, Shuffle, Fletcher32, Zstd, Blosc, LZ4]
