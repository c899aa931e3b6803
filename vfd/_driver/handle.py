"""An open file as a driver sees it: it moves bytes, and checks nothing."""

from __future__ import annotations

import errno
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vfd._ranks.team import Team
from vfd._request.kinds import MemType, Transfer
from vfd._request.pieces import Pieces
from vfd._request.vector import Vector

_MOST_PACKED = 4 << 20


@dataclass(frozen=True)
class Context:
    """What comes with each transfer. It may gain fields.

    Attributes
    ----------
    transfer : Transfer
        Whether all ranks are making this call.
    mem_type : MemType
        The caller's hint of what the bytes are.
    team : Team
        The ranks that share the file.
    """

    transfer: Transfer = Transfer.INDEPENDENT
    mem_type: MemType = MemType.DEFAULT
    team: Team = field(default_factory=Team, repr=False, compare=False)


class Handle(ABC):
    """An open file, as a driver implements it.

    Define `read`, `write`, `size` and `truncate`. Selections fall back to vectors, and vectors to
    `read` and `write`. Raise `OSError` when the storage fails.

    Requests arrive checked, with no empty piece. A vector is sorted, and a vector or selection
    read ends within the stored size. Collective transfers, `truncate`, `flush`, `commit`, `abort`
    and `close` arrive on every rank, if need be with an empty request.

    Attributes
    ----------
    alignment : int
        If it is over 1, `read` and `write` get only addresses, sizes and memory at multiples of
        it, and vectors and selections arrive as such calls. `size` and `truncate` still count
        single bytes. The driver must not be `parallel`.
    """

    alignment: int = 1

    @property
    def notices_cuts(self) -> bool:
        """Whether its reads raise `DamagedError` by themselves once the file was cut short.

        If not, the framework asks for `size()` whenever a reader may have been given zeros in
        place of lost data. Set it to True as a class attribute if `size()` is expensive.
        """
        return False

    @property
    def serves_forks(self) -> bool:
        """Whether a forked child's write has reached the storage when it returns.

        If not, a child's writes through its parent's file raise. The handles of a `parallel`
        driver are not asked. Set it to True as a class attribute.
        """
        return False

    def content_tag(self) -> str | None:
        """A name for the bytes that this handle reads, such as an ETag, for `File.version`.

        It is needed only where they can change though no writer has opened or closed the driver's
        local file. Any rank may ask by itself, and a journalled reader does so for each read.
        """
        return None

    @abstractmethod
    def read(self, addr: int, buffer: memoryview, context: Context) -> int:
        """Fill the start of `buffer`, and return how much. 0 means the end of the file."""

    @abstractmethod
    def write(self, addr: int, data: memoryview, context: Context) -> int:
        """Store the start of `data`, and return how much."""

    @abstractmethod
    def size(self) -> int:
        """The stored size now, with what other ranks have written."""

    @abstractmethod
    def truncate(self, size: int) -> None:
        """Shrink, or grow with zeros."""

    def read_vector(self, request: Vector, context: Context) -> None:
        """Fill every piece of a sorted vector. The pieces may overlap in the file."""
        _one_by_one(self.read_fully, request, context)

    def write_vector(self, request: Vector, context: Context) -> None:
        """Store every piece of a sorted vector. The pieces do not overlap."""
        _one_by_one(self.write_fully, request, context)

    def read_selection(self, request: Sequence[Pieces], context: Context) -> None:
        """Fill all of a list of `Pieces`, whose ranges of addresses may interleave."""
        _as_vectors(self.read_vector, Vector.batches(request), context)

    def write_selection(self, request: Sequence[Pieces], context: Context) -> None:
        """Store all of a list of `Pieces`, whose ranges of addresses may interleave."""
        _as_vectors(self.write_vector, map(_packed_if_dense, Vector.batches(request)), context)

    def flush(self, sync: bool) -> None:  # noqa: B027
        """Hand everything written to the storage, and with `sync` make it stable."""

    def commit(self) -> None:  # noqa: B027
        """The file is complete: a store that takes whole objects uploads it now.

        A handle that is open for writing gets exactly one of `commit` and `abort`, and then
        `close`, even if that call raised. A handle of mode r gets neither.
        """

    def abort(self) -> None:  # noqa: B027
        """The file is ending unfinished: by an exception, `File.abort`, or a discarded stage."""

    def close(self) -> None:  # noqa: B027
        """Let go of the file. Called once."""

    def read_fully(self, addr: int, buffer: memoryview, context: Context) -> None:
        """Fill all of `buffer`: call `read` again after a short one, and zero past the end."""
        while (count := self.read(addr, buffer, context)) != len(buffer):
            _check_count(self, "read", count, 0, len(buffer))
            if not count:
                np.asarray(buffer)[:] = 0
                return
            addr, buffer = addr + count, buffer[count:]

    def write_fully(self, addr: int, data: memoryview, context: Context) -> None:
        """Store all of `data`: call `write` again after a short one."""
        while (count := self.write(addr, data, context)) != len(data):
            _check_count(self, "write", count, 1, len(data))
            addr, data = addr + count, data[count:]


def classes_named_by(function: Callable[..., object]) -> list[type[Handle]]:
    """The handle classes that a function mentions: what it may return, known before it runs."""
    if not inspect.isfunction(function):
        return []
    found = inspect.getclosurevars(function)
    values = (*found.nonlocals.values(), *found.globals.values())
    return [value for value in values if isinstance(value, type) and issubclass(value, Handle)]


def _check_count(handle: Handle, call: str, count: object, least: int, most: int) -> None:
    if not isinstance(count, int | np.integer) or not least <= count <= most:
        text = f"{type(handle).__name__}.{call} returned {count!r} for a buffer of {most} bytes"
        raise OSError(errno.EIO, text)


def _one_by_one(
    move: Callable[[int, memoryview, Context], None], request: Vector, context: Context
) -> None:
    if request.types is None:
        for addr, memory in request:
            move(addr, memory, context)
        return
    contexts = [replace(context, mem_type=kind) for kind in MemType]
    for (addr, memory), kind in zip(request, request.types, strict=True):
        move(addr, memory, contexts[kind])


def _packed_if_dense(vector: Vector) -> Vector:
    """As one piece, if there are no gaps in the file. Filling with one value has such pieces."""
    is_dense = vector.count > 1 and vector.stop - vector.start == vector.nbytes <= _MOST_PACKED
    if is_dense and vector.types is None:
        return Vector([vector.start], vector.nbytes, vector.pack())
    return vector


def _as_vectors(
    move: Callable[[Vector, Context], None], vectors: Iterator[Vector], context: Context
) -> None:
    if context.transfer is Transfer.INDEPENDENT:
        for vector in vectors:
            move(vector, context)
        return
    # The vector call may be collective too, so all ranks make it equally often.
    team, empty = context.team, Vector.of([])
    vector = next(vectors, empty)
    while True:
        with team.step("a selection's vector"):
            move(vector, context)
            vector = next(vectors, empty)
        if not team.largest("a selection's next vector", vector.count)[0]:
            return
