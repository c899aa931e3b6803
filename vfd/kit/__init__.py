"""Tools for the authors of drivers: data sieving, the exchange between ranks, and their tuning.

Most drivers need only `SievedHandle`. A *request* is what a handle's `read_selection` and
`write_selection` are given: a sequence of `vfd.Pieces`.
"""

from vfd._file.paths import redacted, sync
from vfd._file.permissions import Permissions
from vfd._request.checks import first_overlap
from vfd._request.pieces import bounds, clip
from vfd._request.windows import windows
from vfd.kit._exchange import exchange, rounds
from vfd.kit._handle import SievedHandle
from vfd.kit._mounts import caching_file_system, is_on_local_disk
from vfd.kit._parcel import Parcel
from vfd.kit._ranges import portions, totals
from vfd.kit._tuning import Tuning

__all__ = [
    "Parcel", "Permissions", "SievedHandle", "Tuning", "bounds", "caching_file_system", "clip",
    "exchange", "first_overlap", "is_on_local_disk", "portions", "redacted", "rounds", "sync",
    "totals", "windows",
]  # fmt: skip
