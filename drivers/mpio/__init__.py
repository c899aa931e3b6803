"""One ordinary file, through MPI-IO."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import vfd
import vfd.kit

from .. import posix
from .errors import is_open_mpi
from .handle import MpioHandle

_METHODS = ("auto", "mpi-io", "exchange")
# The shortest limits among MPI libraries: Open MPI's MPI_MAX_INFO_KEY and MPI_MAX_INFO_VAL.
_LONGEST_KEY, _LONGEST_VALUE = 35, 255


@dataclass(frozen=True)
class MpioDriver(vfd.Driver):
    """One ordinary file, through MPI-IO.

    This is the default with a communicator. MPI-IO knows parallel file systems, such as Lustre,
    and takes the site's hints for them.

    Parameters
    ----------
    hints : mapping or MPI.Info, optional
        Hints for MPI_File_open, such as "cb_nodes=8". romio_ds_write is always "disable" and
        romio_no_indep_rw always "false", since data is lost otherwise.
    collective : {"auto", "mpi-io", "exchange"}
        Who merges the ranks' pieces in a collective transfer. "mpi-io" gives every such transfer
        to MPI-IO's collective calls. "exchange" never uses those: vfd sends the pieces to
        aggregating ranks itself. "auto" exchanges small pieces, gives middling ones to MPI-IO,
        and lets each rank move large ones by itself, as it does middling ones on a local disk.
    tuning : vfd.kit.Tuning or str, optional
        The thresholds of those choices and of the sieve, such as "max_exchanged_piece=64K".

    Examples
    --------
    >>> driver = vfd.get_driver("mpio", collective="mpi-io", hints={"cb_nodes": 8})
    >>> file = vfd.open("data.bin", "w", driver=driver, comm=MPI.COMM_WORLD)
    """

    name: ClassVar[str] = "mpio"
    capabilities = vfd.Capabilities(parallel=True, locking=True, staged=True)
    hints: Mapping[str, object] | None = field(default=None, hash=False)
    collective: str = "auto"
    tuning: vfd.kit.Tuning | None = None

    def __post_init__(self) -> None:
        method = str(self.collective).strip().lower().replace("_", "-")
        if method not in _METHODS:
            text = f"mpio option collective={self.collective!r}: expected {', '.join(_METHODS)}"
            raise vfd.OptionError(text)
        object.__setattr__(self, "collective", method)

    def check(self, request: vfd.OpenRequest) -> None:
        vfd.load_mpi()
        for key, value in self._hints().items():
            if not (0 < len(key) <= _LONGEST_KEY and 0 < len(value) <= _LONGEST_VALUE):
                raise vfd.OptionError(
                    f"the hint {key}={value!r} needs a name of 1 to {_LONGEST_KEY} characters "
                    f"and a value of 1 to {_LONGEST_VALUE}"
                )

    def open(self, request: vfd.OpenRequest) -> vfd.Handle:
        hints, tuning = self._hints(), self.tuning
        settings = f"mpio with hints {sorted(hints.items())}, {self.collective}, {tuning}"
        # Open MPI's collective write hides a failure, so it is used only when asked for.
        by_mpi_io = self.collective == "mpi-io" or (self.collective == "auto" and not is_open_mpi())
        if self.collective != "auto":
            tuning = replace(tuning or vfd.kit.Tuning(), max_local_piece=vfd.MAX_ADDRESS)
        if self.collective == "mpi-io" and tuning:
            tuning = replace(
                tuning,
                max_exchanged_piece=0,
                max_merged_piece=vfd.MAX_ADDRESS,
                min_pieces_to_merge=0,
            )
        # MPI_File_open cannot truncate, its errors are vague, and Open MPI's hangs if only some
        # ranks can open the file. So all ranks first open it in the ordinary way.
        with posix.open_on_all_ranks(request, settings) as file:
            # On a local disk, MPI-IO adds only its own time to each piece.
            local = self.collective == "auto" and vfd.kit.is_on_local_disk(request.path)
            return MpioHandle(
                request, file.fileno(), hints, tuning, by_mpi_io=by_mpi_io, may_bypass=local
            )

    def delete(self, path: str) -> None:
        os.unlink(path)

    def access(self, path: str) -> vfd.Access:
        return posix.access(path)

    def _hints(self) -> dict[str, str]:
        return {
            str(key): str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in (self.hints or {}).items()
        }


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [MpioDriver]
