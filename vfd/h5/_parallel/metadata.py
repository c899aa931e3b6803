"""Metadata is held in each rank's overlay, compared, and only then written, by rank 0."""

from __future__ import annotations

import itertools
import zlib

import vfd

from .._bridge.format import comparable, marked_closed
from .._store.overlay import Overlay
from .._store.store import Store

# So few are written sooner one by one than as a vector.
_FEW_BLOCKS = 8


def add_to_digest(store: Store, committed: dict[int, int]) -> dict[int, int]:
    """Returns each block's checksum by its address. `committed` has those of earlier commits.

    Reading can make HDF5 rewrite a block unchanged, such as the header of a copied compact
    dataset. Only some ranks may have read it, so such a block is left out.

    So is the rest of a block that was overwritten in part. HDF5 writes metadata whole, so that
    block has been freed, and a timestamp in its rest could not be told from a real difference.
    Values that are held with the metadata were compared when the program gave them.
    """
    store.overlay.evict(store.eoa, vfd.MAX_ADDRESS)
    checksums = {addr: zlib.crc32(comparable(block)) for addr, block in store.overlay.uncut()}
    changed = (pair for pair in checksums.items() if committed.get(pair[0]) != pair[1])
    store.file.team.record(*itertools.chain.from_iterable(changed))
    return checksums


def write_out(store: Store) -> None:
    """Collective, once a step has compared the digest.

    New space goes first, so that a full disk is met before anything old is overwritten.
    """
    file, blocks = store.file, [(addr, marked_closed(block)) for addr, block in store.overlay]
    shrinks = store.eoa < file.eoa
    with file.team.step("writing metadata"):
        if file.team.rank == 0:
            _write(file, [(addr, block) for addr, block in blocks if addr >= store.eof])
            if store.eoa > store.eof and file.eof < store.eoa:
                file.write(
                    store.eoa - 1, b"\0"
                )  # HDF5 refuses a file that is shorter than it says.
            _write(file, [(addr, block) for addr, block in blocks if addr < store.eof])
    if shrinks:
        file.set_eoa(store.eoa)
        file.truncate()
    for addr, block in blocks:
        store.metadata.update(addr, block)
    store.overlay, store.eof = Overlay(), store.eoa


def _write(file: vfd.File, blocks: list[tuple[int, bytes]]) -> None:
    if len(blocks) > _FEW_BLOCKS:
        addrs, data = zip(*blocks, strict=True)
        file.write_vector(vfd.Vector(addrs, [*map(len, data)], b"".join(data)).joined())
        return
    for addr, block in blocks:
        file.write(addr, block)
