"""Both ends of a request to an I/O concentrator: the rank that asks, and the threads that serve.

A request is one pickled message, and data too large to ride in it follows. Back come a read's
bytes, and then the answer, once the subfile has been read or written. Each request has a tag for
either direction, since two concentrators may be asking each other.
"""

from __future__ import annotations

import queue
import threading
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

import vfd
import vfd.kit

from .sets.geometry import Routed
from .subfiles import Subfiles

if TYPE_CHECKING:
    from mpi4py import MPI

_REQUEST_TAG = 0
_TAG_PAIRS = 32767 // 2  # Every MPI library has tags up to 32767.

# "write exactly" never rewrites the gaps between pieces. "reach" asks for the logical size, and
# "newest" for the time of the last write.
Operation = Literal["read", "write", "write exactly", "reach", "newest"]
_WRITES = ("write", "write exactly")


class _Header(NamedTuple):
    operation: Operation
    sender: int
    data_tag: int
    reply_tag: int
    subfiles: list[int]
    layout: list[vfd.Pieces]
    inline: bytes | None


class RemoteRequest:
    """One request on its way to another rank's concentrator. `number` picks its tags."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        rank: int,
        number: int,
        operation: Operation,
        routed: Routed,
        max_inline: int,
    ) -> None:
        subfiles = [index for index, request in routed.items() for _ in request]
        parcel = self._parcel = vfd.kit.Parcel([p for share in routed.values() for p in share])
        self._reading, self._large = operation == "read", len(parcel.data) > max_inline
        data_tag = 1 + number % _TAG_PAIRS
        reply_tag = data_tag + _TAG_PAIRS
        self._bulk = [comm.Irecv(parcel.data, rank, reply_tag)] if self._reading else []
        self._answer = comm.irecv(source=rank, tag=reply_tag)
        inline = None
        if operation in _WRITES and self._large:
            self._bulk.append(comm.Isend(parcel.pack(), rank, data_tag))
        elif operation in _WRITES:
            inline = parcel.pack().tobytes()
        layout = parcel.layout()
        header = _Header(operation, comm.rank, data_tag, reply_tag, subfiles, layout, inline)
        self._sent = comm.isend(header, rank, _REQUEST_TAG)

    def result(self) -> int:
        # A large message moves only while both ends call MPI, so this end may not sleep.
        if self._large:
            vfd.Team.poll(lambda: all(request.Test() for request in self._bulk), eager=True)
        vfd.Team.poll(self._answer.Get_status)
        answer = self._answer.wait()
        vfd.load_mpi().Request.Waitall([self._sent, *self._bulk])
        if isinstance(answer, BaseException):
            raise answer
        if self._reading:
            self._parcel.unpack()
        return int(answer)


class Concentrator:
    """A service thread that takes requests from MPI, and workers that carry them out."""

    def __init__(self, comm: MPI.Intracomm, subfiles: Subfiles, workers: int) -> None:
        self._comm, self._subfiles = comm, subfiles
        self._stopping = False
        self._idle = threading.Semaphore(workers)
        self._work: queue.SimpleQueue[_Header | None] = queue.SimpleQueue()
        # Daemons, so that they still serve while exit handlers close the file.
        self._threads = [
            threading.Thread(target=target, name="vfd concentrator", daemon=True)
            for target in (self._listen, *[self._work_on] * workers)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Call it once no rank has a request under way."""
        self._stopping = True
        for _ in self._threads:
            self._work.put(None)
        for thread in self._threads:
            thread.join()

    def _listen(self) -> None:
        anyone = vfd.load_mpi().ANY_SOURCE
        while True:
            # A request stays with its sender until a worker is free for it.
            self._idle.acquire()
            vfd.Team.poll(lambda: self._stopping or self._comm.Iprobe(anyone, _REQUEST_TAG))
            if self._stopping:
                return
            self._work.put(self._comm.recv(source=anyone, tag=_REQUEST_TAG))

    def _work_on(self) -> None:
        while header := self._work.get():
            self._carry_out(header)
            self._idle.release()

    def _carry_out(self, header: _Header) -> None:
        parcel = vfd.kit.Parcel(header.layout)
        if header.inline is not None:
            parcel.data[:] = np.frombuffer(header.inline, np.uint8)
        elif header.operation in _WRITES:
            self._comm.Recv(parcel.data, header.sender, header.data_tag)
        answer: Any = 0
        try:
            routed: Routed = {}
            for index, pieces in zip(header.subfiles, parcel.pieces(), strict=True):
                routed.setdefault(index, []).append(pieces)
            answer = perform(self._subfiles, header.operation, routed)
        except OSError as error:
            answer = error
        except Exception as error:
            answer = RuntimeError(f"the concentrator on rank {self._comm.rank} failed: {error!r}")
        if header.operation == "read":
            self._comm.Send(parcel.data, header.sender, header.reply_tag)
        self._comm.send(answer, header.sender, header.reply_tag)


def perform(subfiles: Subfiles, operation: Operation, routed: Routed) -> int:
    if operation == "newest":
        return subfiles.newest()
    if operation == "reach":
        return subfiles.reach()
    if operation == "read":
        subfiles.read(routed)
    else:
        subfiles.write(routed, spare_gaps=operation == "write exactly")
    return 0
