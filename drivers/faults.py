"""A wrapper that makes storage fail on purpose, the same way each time."""

import errno as errnos
import os
import random
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import vfd

_OPERATIONS = ("read", "write", "size", "truncate", "flush", "close")


@dataclass(frozen=True)
class FaultsDriver(vfd.Wrapper):
    """Wrapper: seeded failures and short transfers, for tests.

    Parameters
    ----------
    inner : vfd.Driver or str, optional
        The driver that stores the file. The default is the one that `vfd.open` would choose.
    fail_at : int, optional
        Fail this counted call of each opening, counting from 1.
    probability : float
        The chance, from 0 to 1, that a counted call fails.
    errno : int or str
        The error of a failure, as a number or a name such as "ENOSPC".
    operations : tuple of str
        Which calls are counted: any of read, write, size, truncate, flush and close.
    short : int, optional
        Move only from 1 to this many bytes in each call.
    ranks : tuple of int, optional
        The ranks on which faults happen, where -1 is the last. The default is all.
    seed : int
        The same seed gives the same failures and short transfers.

    Examples
    --------
    >>> full_disk = vfd.get_driver("faults", fail_at=1, operations="write", errno="ENOSPC")
    """

    name: ClassVar[str] = "faults"
    works_in_parallel = True
    fail_at: int | None = None
    probability: float = 0.0
    errno: int | str = "EIO"
    operations: tuple[str, ...] = _OPERATIONS
    short: int | None = None
    ranks: tuple[int, ...] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for option in ("fail_at", "short"):
            if (value := getattr(self, option)) is not None and value < 1:
                raise vfd.OptionError(f"faults option {option}={value}: must be 1 or more")
        if not 0 <= self.probability <= 1:
            raise vfd.OptionError(f"faults option probability={self.probability}: must be 0 to 1")
        if unknown := {name.lower() for name in self.operations} - set(_OPERATIONS):
            raise vfd.OptionError(f"faults has no operation {unknown}; known: {_OPERATIONS}")
        if self.code not in errnos.errorcode:
            raise vfd.OptionError(f"faults option errno={self.errno!r}: expected one like ENOSPC")

    @property
    def code(self) -> int:
        if isinstance(self.errno, int):
            return self.errno
        return int(getattr(errnos, self.errno.strip().upper(), 0))

    def check(self, request: vfd.OpenRequest) -> None:
        super().check(request)
        size = request.team.size
        if not all(-size <= rank < size for rank in self.ranks or ()):
            raise vfd.OptionError(f"faults option ranks={self.ranks}: there are only {size}")

    def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
        return FaultsHandle(inner, self, request.team)


class FaultsHandle(vfd.WrapperHandle):
    def __init__(self, inner: vfd.Handle, plan: FaultsDriver, team: vfd.Team) -> None:
        super().__init__(inner)
        self._plan, self._calls = plan, 0
        self._chosen = plan.ranks is None or team.rank in [rank % team.size for rank in plan.ranks]
        self._counted = tuple(name.lower() for name in plan.operations)
        self._random = random.Random(f"{plan.seed} {team.rank}")

    @property
    def serves_forks(self) -> bool:
        return self.inner.serves_forks

    def forward(self, call: vfd.Call) -> Any:
        plan = self._plan
        if plan.short and call.context and call.operation not in ("read", "write"):
            return self._piece_by_piece(
                call, replace(call.context, transfer=vfd.Transfer.INDEPENDENT)
            )
        if self._chosen and call.operation.startswith(self._counted):
            self._calls += 1
            if self._calls == plan.fail_at or self._random.random() < plan.probability:
                if call.operation == "close":
                    super().forward(call)  # A real close lets go of the file even when it fails.
                raise OSError(plan.code, f"{os.strerror(plan.code)} (injected in {call.operation})")
        if self._chosen and plan.short and call.context:
            addr, buffer, context = call.args
            call = replace(
                call, args=(addr, buffer[: self._random.randint(1, plan.short)], context)
            )
        return super().forward(call)

    def _piece_by_piece(self, call: vfd.Call, context: vfd.Context) -> None:
        """Only a scalar call can be short. All ranks do this, so none waits in a collective."""
        move = self.read_fully if call.operation.startswith("read") else self.write_fully
        for vector in vfd.Vector.batches(call.request):
            for addr, memory in vector:
                move(addr, memory, context)


@vfd.hookimpl
def vfd_drivers() -> list[type[vfd.Driver]]:
    return [FaultsDriver]
