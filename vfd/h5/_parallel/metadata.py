"""Metadata is held in each rank's overlay, compared, and only then written, by rank 0."""

from __future__ import annotations

import zlib

import vfd

from .._bridge.format import comparable, marked_closed
from .._serial.overlay import Overlay
from .._serial.store import Store


def add_to_digest(store: Store) -> None:
    store.overlay.evict(store.eoa, vfd.MAX_ADDRESS)
    numbers = (x for addr, block in store.overlay for x in (addr, zlib.crc32(comparable(block))))
    store.file.team.record(*numbers)


def write_out(store: Store) -> None:
    """Collective, once a step has compared the digest.

    New space goes first, so that a full disk is met before anything old is overwritten.
    """
    file, blocks = store.file, [(addr, marked_closed(block)) for addr, block in store.overlay]
    file.set_eoa(store.eoa)
    _write(file, "new", [(addr, block) for addr, block in blocks if addr >= store.eof])
    if store.eoa > store.eof:
        file.truncate()
    _write(file, "changed", [(addr, block) for addr, block in blocks if addr < store.eof])
    if store.eoa <= store.eof:
        file.truncate()  # Also where the size stays, since own writes may lie beyond it.
    for addr, block in blocks:
        store.metadata.update(addr, block)
    store.overlay, store.eof = Overlay(), store.eoa


def _write(file: vfd.File, which: str, blocks: list[tuple[int, bytes]]) -> None:
    if not blocks:
        return
    with file.team.step(f"writing {which} metadata"):
        if file.team.rank == 0:
            addrs, data = zip(*blocks, strict=True)
            file.write_vector(vfd.Vector(addrs, [*map(len, data)], b"".join(data)).joined())
