"""The end of a collective block on a filtered dataset.

Each chunk gets one owner, which merges all ranks' changes to it and compresses it. All ranks then
place every chunk, so that they compute the same addresses, and each writes those that it owns.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import vfd

from .._bridge import chunks as hdf5_chunks
from .._store.store import write_request
from .._values.chunked import chunks_at
from .._values.threads import in_order, thread_count
from . import holes
from .drafts import Change, Drafts
from .patches import Corner, Encoded
from .store import ParallelStore

# What one rank compresses between two exchanges, and in one job of a thread.
_ROUND_BYTES = 8 << 20
_JOB_BYTES = 256 << 10
_CHANGES_TAG = 30010

# For each chunk of a round: its owner, and the ranks that changed it.
_Round = dict[Corner, tuple[int, list[int]]]


class ChunkWriter:
    def __init__(self, store: ParallelStore) -> None:
        self._store, self._steps, self._team = store, store.steps, store.file.team
        # Whether the file on disk points at space that has been freed or written.
        self.must_commit = False

    def write(self, drafts: Drafts, corners_by_rank: list[list[Corner]]) -> None:
        """Collective."""
        writers: dict[Corner, list[int]] = defaultdict(list)
        for rank, corners in enumerate(corners_by_rank):
            for corner in corners:
                writers[corner].append(rank)
        owners = _owners(writers, self._team.size)
        for corners in _rounds(owners, max(1, _ROUND_BYTES // drafts.codec.chunk_bytes)):
            self._write_round(drafts, {at: (owners[at], writers[at]) for at in corners})

    def _write_round(self, drafts: Drafts, chunks: _Round) -> None:
        store, dataset = self._store, drafts.codec.dataset
        changes = self._exchanged(drafts, chunks)
        with self._steps.together("compressing chunks"):
            mine = list(self._encoded(drafts, changes))
        # In the order of their owners, so that each rank's chunks lie together in the file.
        by_rank = self._steps.gather([(at, mask, len(data)) for at, (mask, data) in mine])
        corners, masks, sizes = map(np.array, zip(*(x for xs in by_rank for x in xs), strict=True))
        with self._steps.together("placing chunks"), store.held(strings=False):
            old = hdf5_chunks.locate(dataset, corners)
            addrs = hdf5_chunks.replace(dataset, corners, sizes, masks, old)
            for start, stop in holes.extents(addrs, sizes).tolist() if store.overlay else ():
                store.overlay.evict(start, stop)
        if not (self.must_commit or store.file.journal):
            spaces = holes.extents(addrs, sizes), holes.extents(old.addrs, old.sizes)
            self.must_commit = any(map(store.holes.commit_uses, spaces))
            if self.must_commit:
                store.compare("before rewriting chunks")
        with self._steps.together("writing chunks"):
            if mine:
                first = sum(map(len, by_rank[: self._team.rank]))
                own = slice(first, first + len(mine))
                data = np.frombuffer(b"".join(chunk.data for _, chunk in mine), np.uint8)
                write_request(store.file, [chunks_at(addrs[own], sizes[own], data)])

    def _exchanged(self, drafts: Drafts, chunks: _Round) -> dict[Corner, list[Change]]:
        """Send each change to its chunk's owner, in one message for each pair of ranks."""
        comm, me = self._team.comm, self._team.rank
        assert comm is not None
        outgoing: dict[int, dict[Corner, list[Change]]] = defaultdict(dict)
        with self._steps.together("collecting changes to chunks"):
            for corner, (owner, writers) in chunks.items():
                if me in writers:
                    outgoing[owner][corner] = drafts.take(corner)
        changes: dict[Corner, list[Change]] = defaultdict(list, outgoing.pop(me, {}))
        sends = [comm.isend(parcel, owner, _CHANGES_TAG) for owner, parcel in outgoing.items()]
        senders = {rank for owner, writers in chunks.values() if owner == me for rank in writers}
        for sender in sorted(senders - {me}):
            for corner, theirs in comm.recv(source=sender, tag=_CHANGES_TAG).items():
                changes[corner] += theirs
        vfd.Team.poll(lambda: all(send.Test() for send in sends), eager=True)
        return changes

    def _encoded(
        self, drafts: Drafts, changes: dict[Corner, list[Change]]
    ) -> Iterator[tuple[Corner, Encoded]]:
        codec, shape, corners = drafts.codec, drafts.codec.dataset.shape, sorted(changes)

        def encode(
            chunks: list[tuple[Corner, Encoded | Callable[[], Encoded]]],
        ) -> list[tuple[Corner, Encoded]]:
            return [(at, chunk if isinstance(chunk, Encoded) else chunk()) for at, chunk in chunks]

        def prepared(corner: Corner) -> Encoded | Callable[[], Encoded]:
            its_changes = changes.pop(corner)
            if len(its_changes) == 1 and isinstance(its_changes[0], Encoded):
                return its_changes[0]
            return partial(codec.encode, codec.build(corner, its_changes, shape))

        step = max(1, _JOB_BYTES // codec.chunk_bytes)
        jobs = (
            partial(encode, [(at, prepared(at)) for at in corners[first : first + step]])
            for first in range(0, len(corners), step)
        )
        threads = thread_count(self._team.size) if codec.deflater and len(corners) > step else 1
        for some in in_order(jobs, threads):
            yield from some


def _owners(writers: dict[Corner, list[int]], ranks: int) -> dict[Corner, int]:
    """A rank that wrote to the chunk, unless each of those has its share of the work already."""
    share, load, spare = -(-len(writers) // ranks), Counter[int](), 0
    owners = {}
    for corner in sorted(writers):
        owner = min(writers[corner], key=load.__getitem__)
        if load[owner] >= share:
            while load[spare] >= share:
                spare += 1
            owner = spare
        owners[corner] = owner
        load[owner] += 1
    return owners


def _rounds(owners: dict[Corner, int], most: int) -> list[list[Corner]]:
    """The chunks in rounds, in each of which a rank owns at most `most`."""
    rounds: dict[int, list[Corner]] = defaultdict(list)
    load = Counter[int]()
    for corner, owner in owners.items():
        rounds[load[owner] // most].append(corner)
        load[owner] += 1
    return [rounds[number] for number in sorted(rounds)]
