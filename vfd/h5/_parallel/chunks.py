"""Landing the writes to a filtered dataset that have waited for the ranks to meet.

Each chunk gets one owner, which merges all ranks' changes to it and compresses it. All ranks then
place every chunk, so that they compute the same addresses, and each writes those that it owns.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from operator import itemgetter

import numpy as np

import vfd

from .._bridge.types import Corner
from .._store.call import Writes
from .._values.deliver import send
from .._values.hold import Change
from . import holes
from .drafts import Drafts, Moment
from .store import ParallelStore

# What one rank compresses between two exchanges.
_ROUND_BYTES = 8 << 20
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
        layout = drafts.way.layout
        with drafts.way.turn():
            layout.forget()  # The other ranks' writes are about to change what is cached.
            for corners in _rounds(owners, max(1, _ROUND_BYTES // layout.stream.chunk_bytes)):
                self._write_round(drafts, {at: (owners[at], writers[at]) for at in corners})

    def _write_round(self, drafts: Drafts, chunks: _Round) -> None:
        store, stream = self._store, drafts.way.layout.stream
        changes = sorted(self._exchanged(drafts, chunks).items())
        with self._steps.together("compressing chunks"):
            done = list(stream.encoded(changes)) if changes else []
        # In the order of their owners, so that each rank's chunks lie together in the file.
        by_rank = self._steps.gather([each for job in done for each in zip(*job[:3], strict=True)])
        corners, masks, sizes = map(list, zip(*(x for xs in by_rank for x in xs), strict=True))
        with self._steps.together("placing chunks"), store.held(strings=False):
            addrs, old = stream.directory.replace(stream.dataset, corners, sizes, masks)
            new = holes.extents(np.array(addrs), np.array(sizes))
            for start, stop in new.tolist() if store.overlay else ():
                store.overlay.evict(start, stop)
        if not (self.must_commit or store.file.journal):
            spaces = (
                new,
                holes.extents(*np.array([*filter(None, old)], np.int64).reshape(-1, 3).T[:2]),
            )
            self.must_commit = any(map(store.holes.commit_uses, spaces))
            if self.must_commit:
                store.compare("before rewriting chunks")
        with (
            self._steps.together("writing chunks"),
            store.during(writes=Writes.OWN, may_wait=False),
        ):
            if done:
                first = sum(map(len, by_rank[: self._team.rank]))
                own = slice(first, first + len(changes))
                send(store, addrs[own], sizes[own], np.concatenate([job[3] for job in done]))

    def _exchanged(self, drafts: Drafts, chunks: _Round) -> dict[Corner, list[Change]]:
        """Send each change to its chunk's owner, in one message for each pair of ranks."""
        comm, me = self._team.comm, self._team.rank
        assert comm is not None
        outgoing: dict[int, dict[Corner, list[tuple[Moment, Change]]]] = defaultdict(dict)
        with self._steps.together("collecting changes to chunks"):
            for corner, (owner, writers) in chunks.items():
                if me in writers:
                    outgoing[owner][corner] = drafts.take(corner)
        changes = defaultdict(list, outgoing.pop(me, {}))
        sends = [comm.isend(parcel, owner, _CHANGES_TAG) for owner, parcel in outgoing.items()]
        senders = {rank for owner, writers in chunks.values() if owner == me for rank in writers}
        for sender in sorted(senders - {me}):
            for corner, theirs in comm.recv(source=sender, tag=_CHANGES_TAG).items():
                changes[corner] += theirs
        vfd.Team.poll(lambda: all(send.Test() for send in sends), eager=True)
        return {
            corner: [change for _, change in sorted(timed, key=itemgetter(0))]
            for corner, timed in changes.items()
        }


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
