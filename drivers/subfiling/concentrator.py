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

from .. import _parcel
from .geometry import Routed
from .subfiles import Subfiles

if TYPE_CHECKING:
    from mpi4py import MPI

# A worker holds one message at a time, so this times the workers bounds a concentrator's memory.
MESSAGE_BYTES = 4 << 20

_REQUEST_TAG = 0
_TAG_PAIRS = 32767 // 2  # Every MPI library has tags up to 32767.
_INLINE_BYTES = 8 << 10

Operation = Literal["read", "write", "reach"]


class _Header(NamedTuple):
    operation: Operation
    sender: int
    data_tag: int
    reply_tag: int
    subfiles: list[int]
    layout: list[vfd.Pieces]
    inline: bytes | None


class Errand:
    """One request on its way to another rank's concentrator."""

    def __init__(
        self, comm: MPI.Intracomm, rank: int, number: int, operation: Operation, routed: Routed
    ) -> None:
        subfiles = [index for index, request in routed.items() for _ in request]
        request = [pieces for share in routed.values() for pieces in share]
        self._landing = _parcel.Landing(request if operation == "read" else [])
        data = _parcel.packed(request if operation == "write" else [])
        inline = data.tobytes() if len(data) <= _INLINE_BYTES else None
        there = 1 + number % _TAG_PAIRS
        back, layout = there + _TAG_PAIRS, _parcel.layout(request)
        header = _Header(operation, comm.rank, there, back, subfiles, layout, inline)
        self._bulk = [comm.Irecv(self._landing.data, rank, back)] if operation == "read" else []
        self._answer = comm.irecv(source=rank, tag=back)
        if inline is None:
            self._bulk.append(comm.Isend(data, rank, there))
        self._sent = comm.isend(header, rank, _REQUEST_TAG)
        self._large = max(len(data), len(self._landing.data)) > _INLINE_BYTES

    def result(self) -> int:
        # A large message moves only while both ends call MPI, so this end may not sleep.
        if self._large:
            vfd.Team.poll(lambda: all(request.Test() for request in self._bulk), eager=True)
        vfd.Team.poll(self._answer.Get_status)
        answer = self._answer.wait()
        vfd.load_mpi().Request.Waitall([self._sent, *self._bulk])
        if isinstance(answer, BaseException):
            raise answer
        self._landing.deliver()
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
        if header.inline:
            data = np.frombuffer(header.inline, np.uint8)
        else:
            data = _parcel.room(header.layout)
        if header.inline is None:
            self._comm.Recv(data, header.sender, header.data_tag)
        answer: Any = 0
        try:
            routed: Routed = {}
            laid_out = _parcel.laid_over(header.layout, data)
            for index, pieces in zip(header.subfiles, laid_out, strict=True):
                routed.setdefault(index, []).append(pieces)
            answer = perform(self._subfiles, header.operation, routed)
        except OSError as error:
            answer = error
        except Exception as error:
            answer = RuntimeError(f"the concentrator on rank {self._comm.rank} failed: {error!r}")
        if header.operation == "read":
            self._comm.Send(data, header.sender, header.reply_tag)
        self._comm.send(answer, header.sender, header.reply_tag)


def perform(subfiles: Subfiles, operation: Operation, routed: Routed) -> int:
    if operation == "reach":
        return subfiles.reach()
    (subfiles.read if operation == "read" else subfiles.write)(routed)
    return 0
