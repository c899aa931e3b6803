"""Group F: errors, with the fault on the first rank and on the last; and interleaved writes."""

import errno
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import vfd

from ._case import case, once
from ._trial import Trial, noise

_ENDS = ("first", "last")


def _culprit(t: Trial, end: str) -> int:
    return 0 if end == "first" else t.size - 1


def _fails(t: Trial, culprit: int, kind: type[BaseException], **attributes: object) -> Any:
    """A collective call raises on all ranks; an independent one only where it was made."""
    if t.collective and t.comm is not None:
        return t.raises(kind, rank=culprit, **attributes)
    return t.raises(kind, **attributes) if t.rank == culprit else t.raises(None)


_BAD: dict[str, tuple[type[Exception], str, Callable[[], vfd.Vector]]] = {
    "past eoa": (vfd.AddressError, "write", lambda: vfd.Vector([0, 997], 4, bytes(8))),
    "below 0": (vfd.AddressError, "write", lambda: vfd.Vector([8, -1], 4, bytes(8))),
    "past 2**63": (vfd.AddressError, "read", lambda: vfd.Vector([2**63 - 2], 4, bytearray(4))),
    "overlap": (vfd.OverlapError, "write", lambda: vfd.Vector([3, 40, 0], 4, bytes(12))),
    "read-only memory": (ValueError, "read", lambda: vfd.Vector([0], 4, bytes(4))),
    "overlap in memory": (
        vfd.OverlapError,
        "read",
        lambda: vfd.Vector([0, 8], 4, bytearray(8), offsets=[0, 3]),
    ),
}


@case("F a bad request on the rank", _ENDS)
def bad_request(t: Trial, end: str) -> None:
    """One rank makes requests that are out of range or overlap. A collective call must raise on all
    ranks, and nothing may be written.
    """
    model, culprit = noise(1000), _culprit(t, end)
    t.seed(model)
    with t.open("r+") as file:
        for kind, direction, bad in _BAD.values():
            # In a collective call, the good ranks' writes must not happen either.
            good = vfd.Vector([100] if t.collective else [], 4, bytearray(4))
            with _fails(t, culprit, kind):
                getattr(file, f"{direction}_vector")(bad() if t.rank == culprit else good, **t.how)
        whole = vfd.Selection(100)
        clash = [vfd.Part(0, whole[::2], 0 * model[:50]), vfd.Part(0, whole[::5], 0 * model[:20])]
        with _fails(t, culprit, vfd.OverlapError):
            file.write_selection(*clash[: 2 * (t.rank == culprit)], **t.how)
        with _fails(t, culprit, vfd.AddressError):
            file.read(990, 11 if t.rank == culprit else 10, **t.how)
        t.holds(file, model)


class _FailingHandle(vfd.WrapperHandle):
    armed = False

    def forward(self, call: vfd.Call) -> Any:
        if self.armed and call.operation not in ("size", "close"):
            raise OSError(errno.ENOSPC, "planted")
        return super().forward(call)


@case("F a storage failure on the rank", _ENDS)
def storage_failure(t: Trial, end: str) -> None:
    """A wrapper above the driver raises ENOSPC on one rank, so that the driver is called on the
    others only. Nobody may hang, and the file must work afterwards.
    """
    handles, culprit, model = [], _culprit(t, end), noise(400 * t.size).reshape(-1, t.size)

    @dataclass(frozen=True)
    class Failing(vfd.Wrapper):
        name = "failing"

        def wrap(self, inner: vfd.Handle, request: vfd.OpenRequest) -> vfd.Handle:
            handles.append(_FailingHandle(inner))
            return handles[0]

    t.seed(model)
    part = vfd.Part(0, vfd.Selection(model.shape)[:, t.rank], model[:, t.rank].copy())
    with t.open("r+", driver=Failing(t.driver)) as file:
        handles[0].armed = t.rank == culprit
        for call in (file.write_selection, file.read_selection):
            with _fails(t, culprit, OSError, errno=errno.ENOSPC, filename=t.path):
                call(part, **t.how)
        for step in (file.flush, file.truncate):
            with t.raises(OSError, errno=errno.ENOSPC):
                step()
        handles[0].armed = False
        file.write_selection(part, **t.how)
        t.holds(file, model)


@once("F allocations differ on the rank", _ENDS, ranks=2)
def allocations_differ(t: Trial, end: str) -> None:
    """One rank allocates in another order. Every collective call must raise MismatchError."""
    with t.create(8) as file:
        file.write_same(0, b"12345678")
        for size in (1, 2) if t.rank == _culprit(t, end) else (2, 1):
            file.allocate(size)
        for call in (file.flush, file.truncate, partial(file.read, 0, 1)):
            with t.raises(vfd.MismatchError):
                call()
    t.stored(b"12345678")


@once("F calls differ on the rank", _ENDS, ["read", "close"], ranks=2)
def calls_differ(t: Trial, end: str, other: str) -> None:
    """One rank makes another collective call than the rest. All must raise MismatchError."""
    t.seed(b"12345678")
    with t.open("r+") as file, t.raises(vfd.MismatchError):
        if t.rank != _culprit(t, end):
            file.write(0, b"x", transfer="collective")
        elif other == "read":
            file.read(0, 1, transfer="collective")
        else:
            file.close()
    t.stored(b"12345678")


@once("F an exception in `with` on the rank", _ENDS, ["flush", "close"], ranks=2)
def exception_in_with(t: Trial, end: str, then: str) -> None:
    """One rank leaves `with` by an exception. The others must raise RankError, and the file must be
    closed and free to open again.
    """
    culprit = _culprit(t, end)
    file = t.create(8)
    expected = t.raises(KeyError) if t.rank == culprit else t.raises(vfd.RankError, rank=culprit)
    with expected, file:
        if t.rank == culprit:
            raise KeyError("planted")
        getattr(file, then)()
    t.check(file.closed, "the file is still open")
    t.open("w").close()


@once("F a bad open on the rank", _ENDS, ranks=2)
def bad_open(t: Trial, end: str) -> None:
    """One rank gives a bad mode, or another path. All must raise, and the old file stay whole."""
    t.seed(b"old")
    culprit = _culprit(t, end)
    with t.raises(vfd.OptionError, rank=culprit):
        t.open("write" if t.rank == culprit else "w")
    with t.raises(vfd.MismatchError):
        t.open("w", path=t.path + "x" * (t.rank == culprit))
    t.stored(b"old")


@once("F in_rank_order with a failure on the rank", _ENDS, ranks=1)
def rank_order(t: Trial, end: str) -> None:
    """The ranks write in turn, and one raises. Each must see what those before it wrote."""
    with t.create(1 + t.size) as file:
        with t.raises(KeyError, rank=_culprit(t, end)), vfd.in_rank_order(t.comm):
            turn = file.read(0, 1)[0]
            file.write(0, bytes([turn + 1]))
            file.write(1 + turn, bytes([t.rank]))
            if t.rank == _culprit(t, end):
                raise KeyError("planted")
        t.holds(file, bytes([t.size, *range(t.size)]))


@case("F ranks overlap", ranks=2)
def ranks_overlap(t: Trial) -> None:
    """All ranks write the same places. Each byte must be one of theirs, and the gaps stay zero."""
    with t.create(4000) as file:
        for size, step in ((1, 2), (700, 1000)):
            addrs = np.arange(0, 4000, step)
            data = np.full(len(addrs) * size, 1 + t.rank, np.uint8)
            file.write_same(0, bytes(4000))
            file.write_vector(vfd.Vector(addrs, size, data), **t.how)
            t.barrier()
            found = np.frombuffer(file.read(0, 4000), np.uint8).reshape(-1, step)
            theirs = (found[:, :size] >= 1) & (found[:, :size] <= t.size)
            t.check(theirs.all() and not found[:, size:].any(), "a byte is nobody's")


@once("F interleaved independent writes", ranks=2)
def interleaved(t: Trial) -> None:
    """The ranks write neighbouring 4-byte cells at the same time. A driver that patches whole
    blocks loses some, and must not claim to be parallel.
    """
    rows = 1200
    with t.create(rows * t.size * 4) as file:
        for seed in range(2):
            model = noise(file.eoa, seed).view(np.int32).reshape(rows, t.size)
            for some in (slice(first, first + 100) for first in range(0, rows, 100)):
                if (t.rank + seed) % 2:
                    for row in range(rows)[some]:
                        file.write(4 * (row * t.size + t.rank), model[row, t.rank : t.rank + 1])
                else:
                    column = vfd.Selection(model.shape)[some, t.rank]
                    file.write_selection(vfd.Part(0, column, model[some, t.rank]))
            t.holds(file, model)


@once("F a file of", ["the last rank", "all ranks but the first", "the ranks in reverse"], ranks=2)
def some_ranks(t: Trial, who: str) -> None:
    """Only those ranks write, shrink, reopen and delete a file. The driver must use the team and
    the communicator of its request: with COMM_WORLD it hangs, or leaves work to the wrong rank.
    """
    first = {"the last rank": t.size - 1, "all ranks but the first": 1}.get(who, 0)
    comm = t.comm.Split(t.rank >= first, -t.rank)
    if t.rank >= first:
        some, model = replace(t, comm=comm), noise(700 * comm.size)
        some.seed(noise(5000, 1))
        with some.create(len(model)) as file:
            mine = model[700 * some.rank :][:700]
            file.write(700 * some.rank, mine, transfer="collective")
            file.flush()
            some.equal(file.eof, len(model), "the stored size")
            file.set_eoa(len(model) - 9)
            file.truncate()
        some.stored(model[:-9])
        some.delete()
    comm.Free()
    t.barrier()


@once("F a rank sees what another has changed", ranks=2)
def no_stale_caches(t: Trial) -> None:
    """Each rank in turn rewrites and extends the file, after all have read it and its size. After
    a barrier, all must see the new bytes and the new size.
    """
    t.seed(noise(100))
    with t.open("r+") as file:
        for writer in (*range(t.size), 0):
            file.read(0, file.eof)
            file.allocate(100)
            model = noise(file.eoa, file.eoa)
            t.barrier()
            if t.rank == writer:
                file.write(0, model)
            t.barrier()
            t.equal(file.eof, len(model), "the stored size")
            t.holds(file, model)
    t.stored(model)
