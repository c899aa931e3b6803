"""What a request must satisfy before any byte moves."""

from collections.abc import Sequence
from itertools import pairwise

from vfd._errors import AddressError, OverlapError
from vfd._request.part import Part
from vfd._request.pieces import Pieces
from vfd._request.strided import Strided
from vfd._request.vector import MAX_ADDRESS, Vector

_BLOCK = 1 << 15


def check_range(addr: int, size: int, eoa: int) -> None:
    if addr < 0:
        raise AddressError(f"the address {addr} is below 0")
    if addr + size > MAX_ADDRESS:
        raise AddressError(f"{size} bytes at {addr} reach beyond address 2**63-1")
    if addr + size > eoa:
        raise AddressError(
            f"{size} bytes at {addr} reach past the end of the allocated addresses, {eoa}; "
            "call allocate or set_eoa first"
        )


def checked_vector(vector: Vector, eoa: int, *, reading: bool) -> Vector:
    """The vector as a driver gets it: sorted, and with no empty piece."""
    if not isinstance(vector, Vector):
        raise TypeError(f"expected a vfd.Vector, not {type(vector).__name__}")
    vector = vector._without_empty()
    if not vector.count:
        return vector
    ordered = vector._sorted()
    # Of equal pieces the last reaches furthest. The difference cannot overflow, as a sum could.
    equal = isinstance(ordered._sizes, int)
    for worst in 0, -1 if equal else int((ordered.addrs > eoa - ordered._sizes).argmax()):
        check_range(int(ordered.addrs[worst]), int(ordered.sizes[worst]), eoa)
    # The caller's order is usually that of the buffer, which saves a sort.
    _check_targets([vector if reading else ordered], reading=reading)
    return ordered


def checked_parts(parts: Sequence[Part | Pieces], eoa: int, *, reading: bool) -> list[Pieces]:
    request: list[Pieces] = []
    for part in parts:
        if isinstance(part, Part):
            request += part.pieces()
        elif isinstance(part, Strided):
            request.append(part)
        elif not isinstance(part, Vector):
            raise TypeError(f"expected vfd.Part arguments, not {type(part).__name__}")
        elif vector := part._sorted():
            request.append(vector)
    check_ranges(request, eoa)
    _check_targets(request, reading=reading)
    return request


def check_ranges(request: Sequence[Pieces], eoa: int) -> None:
    for pieces in request:
        check_range(pieces.start, pieces.stop - pieces.start, eoa)


def _check_targets(request: Sequence[Pieces], *, reading: bool) -> None:
    if not reading:
        if (addr := first_overlap(request)) is not None:
            raise OverlapError(
                f"two pieces of this write cover address {addr}; write them in separate calls"
            )
        return
    for pieces in request:
        assert isinstance(pieces, Vector | Strided)
        if not pieces._memory.flags.writeable:
            raise ValueError("the destination is read-only; read into a writable array")
    if len(request) == 1 and isinstance(request[0], Vector) and request[0]._packed:
        return
    if first_overlap([pieces._in_memory() for pieces in request]) is not None:
        raise OverlapError("two pieces of this read overlap in memory; give each its own place")


def first_overlap(request: Sequence[Pieces]) -> int | None:
    """Return an address that two pieces of a request cover, or None if no pieces overlap.

    Parameters
    ----------
    request : list of Pieces
    """
    each = (p._ordered if isinstance(p, Vector) else p for p in request)
    ordered = sorted((pieces for pieces in each if pieces.count), key=lambda pieces: pieces.start)
    if all(a.stop <= b.start for a, b in pairwise(ordered)):
        # A grid never overlaps itself.
        suspects = ((p.addrs, p.sizes) for p in ordered if isinstance(p, Vector))
    else:
        suspects = ((vector.addrs, vector.sizes) for vector in Vector.batches(ordered))
    for addrs, sizes in suspects:
        # In blocks that stay in the cache: a full-length temporary costs more than the check.
        for first in range(0, len(addrs), _BLOCK):
            some = addrs[first : first + _BLOCK + 1]
            clashes = some[1:] - some[:-1] < sizes[first : first + len(some) - 1]
            if clashes.any():
                return int(some[clashes.argmax() + 1])
    return None
