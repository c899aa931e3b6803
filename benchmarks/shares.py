"""What each rank holds of a field, and the field's values."""

import numpy as np


def _block(comm, length=4096):
    return slice(comm.rank * length // comm.size, (comm.rank + 1) * length // comm.size)


SHARES = {
    "rows": lambda comm: (_block(comm), slice(None)),
    "column blocks": lambda comm: (slice(None), _block(comm)),
    "every second column": lambda comm: (slice(None), slice(comm.rank, None, comm.size)),
}


def block_3d(comm):
    """Cut along the last axis, which is the hardest on a file."""
    return slice(None), slice(None), _block(comm, 256)


def field(shape, key):
    """Each element is its own position in the whole."""
    axes = np.ix_(*(np.arange(length)[part] for length, part in zip(shape, key, strict=True)))
    return sum(axis * np.prod(shape[n + 1 :], dtype="f8") for n, axis in enumerate(axes))
