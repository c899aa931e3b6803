"""Filter pipelines: h5py's own, and hdf5plugin's where it is installed."""

import io
from functools import cache
from importlib.util import find_spec

import h5py

# Those that vfd.h5 may run by itself, without HDF5.
COMMON = [
    {"compression": "gzip"},
    {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    {"compression": "gzip", "compression_opts": 0, "allow_unknown_filter": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": 9, "fletcher32": True},
    {"shuffle": True},
    {"fletcher32": True},
]
LZF = [{"compression": "lzf"}, {"compression": "lzf", "shuffle": True, "fletcher32": True}]

# hdf5plugin's classes with their arguments. These take any number in a chunk of any shape.
GENERAL = {
    "Bitshuffle": [{}, {"cname": "zstd"}, {"cname": "none"}],
    "Blosc": [{}, {"cname": "zstd", "shuffle": 2}],
    "Blosc2": [{}, {"cname": "lz4", "filters": 2}],
    "BZip2": [{"blocksize": 1}],
    "LZ4": [{}, {"nbytes": 256}],
    "Zstd": [{}],
}
# These are lossy, or take only images, and only of the types that are given.
SPECIAL = {
    "FciDecomp": (["u1", "i2"], [{}]),
    "Htj2k": (["u1", "u2"], [{}]),
    "Sperr": (["f4", "f8"], [{"rate": 8}, {"absolute": 0.1}]),
    "SZ": (["f4", "f8"], [{"absolute": 0.1}]),
    "SZ3": (["f4", "f8"], [{"absolute": 0.1}]),
    "Zfp": (["f4", "f8", "i4"], [{"rate": 8}, {"reversible": True}]),
}


@cache
def installed_plugins():
    if not find_spec("hdf5plugin"):
        return {}
    import hdf5plugin

    return {plugin.__name__: plugin for plugin in hdf5plugin.get_filters()}


def works_in_stock_h5py(pipeline):
    """HDF5 2.2 rejects Blosc2's output for a chunk that grows, so there is no oracle for that."""
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        try:
            file.create_dataset("x", data=[7, 1 << 40], chunks=(2,), **pipeline)
        except OSError as error:
            assert "too small after filter callback" in str(error)
            return False
    return True


@cache
def general_pipelines():
    plugins = installed_plugins()
    pipelines = (
        {**plugins[name](**arguments), "allow_unknown_filter": bool(arguments)}
        for name in GENERAL
        if name in plugins
        for arguments in GENERAL[name]
    )
    return [*filter(works_in_stock_h5py, pipelines)]


def special_pipelines():
    """Each with the types that it takes."""
    found = [
        (["i2", "i4"], {"scaleoffset": 0}),
        (["f4", "f8"], {"scaleoffset": 2, "compression": "gzip"}),
    ]
    if "szip" in h5py.filters.encode:
        found.append((["i2", "f4"], {"compression": "szip", "compression_opts": ("nn", 8)}))
    plugins = installed_plugins()
    for name, (types, choices) in SPECIAL.items():
        if name in plugins:
            found += [(types, dict(plugins[name](**arguments))) for arguments in choices]
    return found
