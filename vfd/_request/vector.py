"""Many pieces, listed one by one in arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, repeat, takewhile
from typing import Any, Self, cast, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vfd._errors import AddressError
from vfd._request.buffers import (
    ITEM_LIMIT,
    NO_BYTES,
    Bytes,
    Integers,
    as_bytes,
    copy_pieces,
    pointer,
    spanning,
)
from vfd._request.kinds import MemType
from vfd._request.pieces import Pieces, batches

MAX_ADDRESS = 2**63 - 1
_ZEROS = np.zeros(ITEM_LIMIT, np.uint8)


@final
class Vector(Pieces):
    """Many pieces of the file, in any order, each paired with memory.

    Indexing, iteration, `pack`, `unpack`, `over` and `contiguous` follow the order in which the
    pieces were listed. `within`, `split`, `joined` and `batches` answer in address order, and
    leave out empty pieces.

    Parameters
    ----------
    addrs : array of int
        The address of each piece.
    sizes : int or array of int
        The size of all pieces, or of each, in bytes.
    buffer : buffer
        The C-contiguous memory that is written from or read into. It is not copied.
    offsets : array of int, optional
        Where each piece begins in `buffer`, in bytes. By default they lie back to back.
    types : MemType or array of MemType, optional
        A hint for each piece, in place of the call's `mem_type`.

    Raises
    ------
    TypeError
        If addresses, sizes or offsets are not integers.
    ValueError
        If their lengths differ, or a piece lies outside the buffer.

    Examples
    --------
    >>> vector = Vector([90, 10], 2, b"yzab")
    >>> vector.start, vector.stop, vector.nbytes
    (10, 92, 4)
    """

    addrs: Integers
    types: NDArray[np.int8] | None
    _sizes: Integers | int  # One integer when all are equal, which is much faster to copy.
    _memory: Bytes
    _packed: bool  # Known to lie back to back from the start of the memory.
    _in_order = False  # Known to be sorted by address, with no empty piece.

    def __init__(
        self,
        addrs: ArrayLike,
        sizes: ArrayLike,
        buffer: Any,
        *,
        offsets: ArrayLike | None = None,
        types: ArrayLike | None = None,
    ) -> None:
        places = _exact(addrs, "addrs")
        if places.ndim != 1:
            raise ValueError(f"addrs must be one-dimensional, not of shape {places.shape}")
        count = len(places)
        lengths = _per_piece(sizes, "sizes", count)
        if count and lengths.min() < 0:
            raise ValueError(f"a size is negative: {lengths.min()}")
        self._sizes = _one_if_equal(_int64(lengths, "size")) if count else 0
        self.addrs = _int64(_where_sized(places, lengths), "address")
        self._memory = as_bytes(buffer)
        self._packed = offsets is None
        if offsets is None:
            self._check_room()
        else:
            self._offsets = self._placed(offsets)
        self.types = None if types is None else _mem_types(types, count)

    def _check_room(self) -> None:
        # A sum of floats cannot wrap around, and is exact for any real buffer.
        equal, room = isinstance(self._sizes, int), len(self._memory)
        total = self.nbytes if equal else int(self.sizes.sum(dtype=np.float64))
        if total > room:
            raise ValueError(f"the pieces need {total} bytes, but the buffer has {room}")

    def _placed(self, offsets: ArrayLike) -> Integers:
        room = len(self._memory)
        given = _where_sized(_per_piece(offsets, "offsets", self.count), self.sizes)
        placed = _int64(given, "offset")
        outside = (placed < 0) | (placed > room - self.sizes)
        if outside.any():
            i = int(outside.argmax())
            raise ValueError(
                f"piece {i}, {self.sizes[i]} bytes at offset {placed[i]}, "
                f"lies outside the buffer of {room} bytes"
            )
        return placed

    @classmethod
    def of(cls, pieces: Iterable[tuple[int, Any]]) -> Vector:
        """Make a vector of pieces in separate buffers, from (address, buffer) pairs."""
        pairs = [(addr, as_bytes(buffer)) for addr, buffer in pieces]
        return cls._separate([addr for addr, _ in pairs], [data for _, data in pairs], None)

    @classmethod
    def from_hdf5(
        cls,
        addrs: Sequence[int],
        sizes: Sequence[int],
        buffers: Sequence[Any],
        types: Sequence[int] | None = None,
    ) -> Vector:
        """Make a vector from the short lists of HDF5's vector calls.

        Parameters
        ----------
        addrs, buffers : sequence
            The address and the memory of each piece.
        sizes, types : sequence of int
            A size of 0, or a type of -1, repeats the previous entry for all remaining pieces.

        Raises
        ------
        ValueError
            If a list is too short, or a buffer is smaller than its piece.
        """
        if len(buffers) != len(addrs):
            raise ValueError(f"there are {len(addrs)} addresses but {len(buffers)} buffers")
        lengths = _long_list(sizes, 0, len(addrs), "sizes")
        views = [as_bytes(buffer) for buffer in buffers]
        for i, (view, size) in enumerate(zip(views, lengths, strict=True)):
            if not 0 < size <= len(view):
                raise ValueError(f"piece {i} has size {size}, but a buffer of {len(view)} bytes")
            views[i] = view[:size]
        kinds = None if types is None else _long_list(types, -1, len(addrs), "types")
        return cls._separate(addrs, views, kinds)

    @classmethod
    def _separate(cls, addrs: ArrayLike, views: list[Bytes], types: ArrayLike | None) -> Vector:
        sizes = np.array([len(view) for view in views], np.int64)
        offsets = np.zeros(len(views), np.int64)
        memory = NO_BYTES
        if sizes.any():
            memory, offsets[sizes > 0] = spanning([view for view in views if len(view)])
        return cls(addrs, sizes, memory, offsets=offsets, types=types)

    @classmethod
    def batches(cls, request: Sequence[Pieces]) -> Iterator[Vector]:
        """List the pieces of a request as sorted vectors of bounded length, lowest first."""
        for batch in batches([pieces for pieces in request if pieces.nbytes]):
            yield as_vector(batch)

    @classmethod
    def _merged(cls, vectors: Sequence[Vector]) -> Vector:
        if len(vectors) == 1:
            return vectors[0]._ordered
        types = [vector.types for vector in vectors if vector.types is not None]
        memory, starts = spanning([vector._memory for vector in vectors])
        return cls._unchecked(
            np.concatenate([vector.addrs for vector in vectors]),
            np.concatenate([vector.sizes for vector in vectors]),
            memory,
            np.concatenate([v._offsets + at for v, at in zip(vectors, starts, strict=True)]),
            np.concatenate(types) if len(types) == len(vectors) else None,
        )._sorted()

    @classmethod
    def _unchecked(
        cls,
        addrs: Integers,
        sizes: Integers | int,
        memory: Bytes,
        offsets: Integers | None,
        types: NDArray[np.int8] | None = None,
        in_order: bool = False,
    ) -> Self:
        vector = object.__new__(cls)
        vector.addrs, vector.types, vector._in_order = addrs, types, in_order
        vector._sizes = sizes if isinstance(sizes, int) else _one_if_equal(sizes)
        vector._memory, vector._packed = memory, offsets is None
        if offsets is not None:
            vector._offsets = offsets
        return vector

    @cached_property
    def _offsets(self) -> Integers:
        """Those of a packed vector wait until they are needed, mostly a window at a time."""
        return _back_to_back(self._sizes, self.count)

    @property
    def sizes(self) -> Integers:
        """The size of each piece in bytes."""
        if isinstance(self._sizes, int):  # As `broadcast_to`, which is several times slower.
            return np.ndarray(self.addrs.shape, np.int64, np.int64(self._sizes).data, strides=(0,))
        return np.asarray(self._sizes.data.toreadonly())

    @property
    def count(self) -> int:
        return len(self.addrs)

    @cached_property
    def nbytes(self) -> int:
        return self._sizes * self.count if isinstance(self._sizes, int) else int(self._sizes.sum())

    @property
    def start(self) -> int:
        addrs = self._ordered.addrs
        return int(addrs[0]) if len(addrs) else 0

    @property
    def stop(self) -> int:
        if not self._in_order:
            return self._ordered.stop
        if not self.count:
            return 0
        if isinstance(self._sizes, int):
            return int(self.addrs[-1]) + self._sizes
        return int(self._reach[-1])

    @property
    def _ordered(self) -> Vector:
        """The non-empty pieces in address order. Every search goes through this."""
        return self if self._in_order else self._sorted_once

    @cached_property
    def _sorted_once(self) -> Vector:
        return self._sorted()

    @cached_property
    def _reach(self) -> Integers:
        """The furthest end among the pieces so far. It never falls, even where reads overlap."""
        return np.maximum.accumulate(self.addrs + self._sizes)

    def _ending_by(self, addr: int) -> int:
        """How many pieces, from the first on, lie wholly below `addr`."""
        if isinstance(self._sizes, int):
            return int(self.addrs.searchsorted(addr - self._sizes, "right"))
        return int(self._reach.searchsorted(addr, "right"))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[int, memoryview]]:
        """Each piece as (address, memory)."""
        memory = self._memory.data
        for first in range(0, self.count, 4096):
            some = slice(first, first + 4096)
            offsets = self._offsets[some]
            places = map(slice, offsets.tolist(), (offsets + self.sizes[some]).tolist())
            yield from zip(self.addrs[some].tolist(), map(memory.__getitem__, places), strict=True)

    def __getitem__(self, index: slice | NDArray[Any]) -> Vector:
        """Some of the pieces, by a slice, a mask or an array of positions."""
        addrs, types = self.addrs[index], None if self.types is None else self.types[index]
        run = isinstance(index, slice) and index.step is None
        in_order = self._in_order and run
        if isinstance(self._sizes, int) and self._packed and isinstance(index, slice) and run:
            memory = self._memory[index.indices(self.count)[0] * self._sizes :]
            return self._unchecked(addrs, self._sizes, memory, None, types, in_order)
        sizes = self._sizes if isinstance(self._sizes, int) else self._sizes[index]
        return self._unchecked(addrs, sizes, self._memory, self._offsets[index], types, in_order)

    def __repr__(self) -> str:
        return f"<vfd.Vector of {self.count} pieces, {self.nbytes} bytes>"

    def at(self, addrs: Integers) -> Vector:
        """Return the same memory at other addresses: an int64 array with one for each piece."""
        return self._at(np.asarray(addrs), in_order=False)

    def _at(self, addrs: Integers, *, in_order: bool) -> Vector:
        offsets = None if self._packed else self._offsets
        return self._unchecked(addrs, self._sizes, self._memory, offsets, self.types, in_order)

    def shifted(self, distance: int) -> Vector:
        return self._at(self.addrs + distance, in_order=self._in_order)

    def split(self, every: int) -> Vector:
        """Return the pieces in address order, cut at each multiple of `every`."""
        if not self._in_order:
            return self._ordered.split(every)
        first = self.addrs // every
        parts = (self.addrs + (self._sizes - 1)) // every - first + 1
        if parts.max(initial=1) == 1:
            return self
        whole = self[np.repeat(np.arange(self.count), parts)]
        nth = np.arange(whole.count) - np.repeat(np.cumsum(parts) - parts, parts)
        edge = (whole.addrs // every + nth) * every
        return whole._trimmed(edge, np.minimum(edge, MAX_ADDRESS - every) + every)._sorted()

    def joined(self) -> Vector:
        """Return the pieces in address order, with those that touch in file and memory as one.

        Joined pieces have no `types`.
        """
        if not self._in_order:
            return self._ordered.joined()
        sizes = self.sizes[:-1]
        apart = (np.diff(self.addrs) != sizes) | (np.diff(self._offsets) != sizes)
        if apart.all():
            return self
        heads = np.flatnonzero(np.concatenate(([True], apart)))
        lengths = np.add.reduceat(self.sizes, heads)
        offsets = self._offsets[heads]
        return self._unchecked(self.addrs[heads], lengths, self._memory, offsets, in_order=True)

    def within(self, start: int, stop: int) -> list[Vector]:
        if not self._in_order:
            return self._ordered.within(start, stop)
        if not self.count or max(start, self.start) >= min(stop, self.stop):
            return []
        if start <= self.start and self.stop <= stop:
            return [self]
        start, stop = max(start, self.start), min(stop, self.stop)
        first, end = self._ending_by(start), int(self.addrs.searchsorted(stop))
        # The pieces that are cut go by themselves, so that the others keep their equal size.
        head = int(self.addrs.searchsorted(start))
        tail = max(head, self._ending_by(stop))
        found = [self[first:head]._trimmed(start, stop)] if first < head else []
        found += [self[head:tail]] if head < tail else []
        found += [self[tail:end]._trimmed(start, stop)] if tail < end else []
        return found

    def _trimmed(self, start: int | Integers, stop: int | Integers) -> Vector:
        addrs = np.maximum(self.addrs, start)
        sizes = np.minimum(self.addrs + self._sizes, stop) - addrs
        offsets: Integers = self._offsets + (addrs - self.addrs).astype(np.int64, copy=False)
        trimmed = self._unchecked(addrs, sizes, self._memory, offsets, self.types)
        return trimmed if sizes.min() > 0 else trimmed[sizes > 0]

    def next_address(self, addr: int) -> int:
        ordered = self._ordered
        return max(addr, int(ordered.addrs[ordered._ending_by(addr)]))

    def copy_to(self, image: Bytes, addr: int) -> None:
        copy_pieces(image, self.addrs - addr, self._memory, self._offsets, self._sizes)

    def copy_from(self, image: Bytes, addr: int) -> None:
        copy_pieces(self._memory, self._offsets, image, self.addrs - addr, self._sizes)

    def over(self, buffer: Bytes = NO_BYTES) -> Vector:
        return self._unchecked(self.addrs, self._sizes, buffer, None, in_order=self._in_order)

    def contiguous(self) -> Bytes | None:
        if self._packed:
            return self._memory[: self.nbytes]
        full = self._without_empty()
        if full.count > 1 and (np.diff(full._offsets) != full.sizes[:-1]).any():
            return None
        first = int(full._offsets[0]) if full.count else 0
        return self._memory[first : first + self.nbytes]

    def unpack(self, data: Bytes) -> None:
        packed = _back_to_back(self._sizes, self.count)
        copy_pieces(self._memory, self._offsets, data, packed, self._sizes)

    def _pack(self, out: Bytes) -> None:
        packed = _back_to_back(self._sizes, self.count)
        copy_pieces(out, packed, self._memory, self._offsets, self._sizes)

    def _zero(self) -> None:
        large = self.sizes > len(_ZEROS)
        for _, memory in self[large]:
            np.asarray(memory)[:] = 0
        small = self[~large]
        copy_pieces(self._memory, small._offsets, _ZEROS, 0 * small._offsets, small._sizes)

    def _last_byte(self) -> int:
        ordered = self._ordered
        if not isinstance(ordered._sizes, int):
            last = ordered._ending_by(ordered.stop - 1)
            return int(ordered._memory[ordered._offsets[last] + ordered._sizes[last] - 1])
        end = ordered.nbytes if ordered._packed else ordered._offsets[-1] + ordered._sizes
        return int(ordered._memory[end - 1])

    def _spelled_out(self) -> Vector:
        return self

    def _in_memory(self) -> Vector:
        return self.at(self._offsets + pointer(self._memory))._sorted()

    def _without_empty(self) -> Vector:
        if self._in_order:
            return self
        if isinstance(self._sizes, int):
            return self if self._sizes else self[:0]
        return self if self._sizes.all() else self[self._sizes > 0]

    def _sorted(self) -> Vector:
        """The non-empty pieces in address order, as `addrs` is now: a caller may change it."""
        full = self._without_empty()
        if (full.addrs[1:] < full.addrs[:-1]).any():
            full = full[full._order()]
        return full._at(full.addrs, in_order=True)

    def _order(self) -> NDArray[Any]:
        low, bits = int(self.addrs.min()), self.count.bit_length()
        if (int(self.addrs.max()) - low).bit_length() + bits > 63:
            return np.argsort(self.addrs)
        # Sorting values with the position in their low bits is several times faster than argsort.
        keys = (self.addrs - low) << bits
        keys |= np.arange(self.count)
        keys.sort()
        keys &= (1 << bits) - 1
        return keys


def as_vector(request: Sequence[Pieces]) -> Vector:
    """All pieces of a request in one sorted vector, however many they are."""
    vectors = [cast(Vector, pieces._spelled_out()) for pieces in request]
    return Vector._merged(vectors) if vectors else Vector.of([])


def _back_to_back(sizes: Integers | int, count: int) -> Integers:
    if not isinstance(sizes, int):
        return np.cumsum(sizes[:count]) - sizes[:count]
    if not sizes:
        return np.zeros(count, np.int64)
    return np.arange(0, count * sizes, sizes, dtype=np.int64)


def _one_if_equal(sizes: Integers) -> Integers | int:
    if not len(sizes):
        return 0
    return int(sizes[0]) if sizes[0] == sizes[-1] and (sizes == sizes[0]).all() else sizes


def _exact(values: ArrayLike, name: str) -> NDArray[Any]:
    """An array of integers, with none rounded or wrapped."""
    array = np.asarray(values)
    if array.dtype.kind in "iu":
        return array
    # numpy makes floats of a list that mixes very large and negative integers.
    items = np.array(values, dtype=object)
    if array.dtype.kind == "b" or not all(hasattr(item, "__index__") for item in items.flat):
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    return items


def _per_piece(values: ArrayLike, name: str, count: int) -> NDArray[Any]:
    array = _exact(values, name)
    if array.shape not in ((), (count,)):
        raise ValueError(f"there are {count} addresses, but {name} has shape {array.shape}")
    return array.reshape(-1)


def _where_sized(values: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """An empty piece may give any address or offset: it counts as 0."""
    if not len(values) or not len(sizes):
        return values[:0]
    if len(values) >= len(sizes) and sizes.all():
        return values
    return np.where(sizes != 0, values, values.dtype.type(0))


def _int64(values: NDArray[Any], name: str) -> Integers:
    if values.dtype.kind != "i" and len(values):
        for value in (int(values.min()), int(values.max())):
            if abs(value) > MAX_ADDRESS:
                raise AddressError(f"the {name} {value} is outside 0 to 2**63-1")
    return values.astype(np.int64)


def _mem_types(types: ArrayLike, count: int) -> NDArray[np.int8]:
    kinds = np.broadcast_to(_per_piece(types, "types", count), (count,))
    for kind in np.unique(kinds).tolist():
        MemType(kind)
    return kinds.astype(np.int8)


def _long_list(short: Sequence[int], repeats: int, count: int, name: str) -> list[int]:
    given = list(takewhile(repeats.__ne__, map(operator.index, islice(short, count))))
    if len(given) < count and (not given or len(given) == len(short)):
        raise ValueError(
            f"{name} needs {count} entries, or at least one and then {repeats} to repeat it"
        )
    return list(chain(given, repeat(given[-1], count - len(given)))) if count else []
