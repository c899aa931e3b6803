"""A whole array through other filters than plain gzip, and through a conversion."""

import hdf5plugin
import numpy as np
import table
from harness import wanted

CHUNKS = (300, 360)


def write(name, given_as, **pipeline):
    def run(file):
        file.create_dataset("x", given.shape, "f4", chunks=CHUNKS, **pipeline)[...] = given

    if wanted(f"{name}, write"):
        given = table.values().astype(given_as)
        table.writing(name, run, lambda file: np.array_equal(file["x"], table.values()))


def both_ways(name, **pipeline):
    write(name, "f4", **pipeline)
    if wanted(f"{name}, read"):
        table.reading(
            name,
            lambda file: file.create_dataset("x", data=table.values(), chunks=CHUNKS, **pipeline),
            lambda file: file["x"][...],
            lambda found: np.array_equal(found, table.values()),
        )


both_ways("zstd with shuffle", shuffle=True, **hdf5plugin.Zstd())
both_ways("Blosc with zstd", **hdf5plugin.Blosc(cname="zstd"))
both_ways("gzip with fletcher32", compression=4, shuffle=True, fletcher32=True)
write("float64 into gzip float32", "f8", compression=4, shuffle=True)
