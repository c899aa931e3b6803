"""The built-in codecs. Reach them by HDF5's filter number, through `vfd.get_codec`."""

import vfd


@vfd.hookimpl
def vfd_codecs() -> list[type[vfd.Codec]]:
    # Every program loads this plugin, and most never ask for a codec.
    from .fletcher32 import Fletcher32
    from .gzip import Gzip
    from .shuffle import Shuffle

    return [Gzip, Shuffle, Fletcher32]
