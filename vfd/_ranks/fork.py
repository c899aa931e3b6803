"""Which process owns an open file, and what a forked child may do with its copy.

The *owner* is the process that opened the file. A child has *inherited* it.

Invariants
----------
1. Only the owner commits, rolls back, allocates, resizes, takes a step with other ranks, closes a
   writer's handle, or removes anything. To close an inherited file is to forget it (`Life`).
2. A child holds none of the owner's locks on files, so it cannot release them or outlive them.
3. A child's write has reached the storage when it returns, or it raises (`Life`). From a child's
   first write until it ends, neither it nor its parent rewrites the gaps between pieces.
4. In a child, no lock is held by a thread that the child does not have.
"""

from __future__ import annotations

import fcntl
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class Inheritable(Protocol):
    lets_children_write: bool

    def inherit(self) -> None: ...


_files = WeakSet[Inheritable]()
_thread_locks = WeakSet[Any]()
_locked_descriptors: set[int] = set()


def watch(file: Inheritable) -> None:
    """Have `file.inherit()` called in each child."""
    with _at_the_gate:
        _files.add(file)


def keep_from_children(fd: int) -> None:
    """For a descriptor that is about to be locked. Call `forget` before closing it."""
    _locked_descriptors.add(fd)


def forget(fd: int) -> None:
    _locked_descriptors.discard(fd)


def thread_lock() -> threading.RLock:
    """A lock that a child finds free."""
    _thread_locks.add(lock := threading.RLock())
    return lock


class Turn:
    """Lets one call in at a time. Another thread waits, and a signal handler, which cannot wait
    for the call that it has interrupted, is refused."""

    def __init__(self) -> None:
        self.lock, self._taken_in = thread_lock(), 0

    def require_free(self) -> None:
        """Call it with `lock` held."""
        if self._taken_in == _generation:
            raise RuntimeError(
                "this call has interrupted another one on the same file; in a signal handler, "
                "set a flag, and make the call once the handler has returned"
            )

    def run(self, call: Callable[..., T], /, *arguments: Any) -> T:
        with self.lock:
            if self._taken_in:
                self.require_free()
            try:
                self._taken_in = _generation
                return call(*arguments)
            finally:
                self._taken_in = 0


# How many forks lie behind this process, plus one.
_generation = 1

# A gate is an empty file whose locks tell a parent whether any of its children writes.
_own_gate: int | None = None
_ancestors_gates: list[int] = []
_writes_inherited_files = False
_rewriting: set[int] = set()
# Keeps the gate's locks in step with that set. Nothing waits for anything while it holds this.
_at_the_gate = thread_lock()


def before_writing_an_inherited_file() -> None:
    """Wait until the owner has finished rewriting gaps, and keep it from beginning again."""
    global _writes_inherited_files
    if not _writes_inherited_files:
        for gate in _ancestors_gates:
            fcntl.lockf(gate, fcntl.LOCK_SH)
        _writes_inherited_files = True


@contextmanager
def as_sole_writer(handle: object) -> Iterator[bool]:
    """Yields whether no parent or child writes beside this process until the block ends."""
    byte = id(handle)
    try:
        with _at_the_gate:
            _rewriting.add(byte)
            is_sole = not _writes_inherited_files and _shut_the_gate(byte)
        yield is_sole
    finally:
        with _at_the_gate:
            _rewriting.discard(byte)
            if _own_gate is not None:
                fcntl.lockf(_own_gate, fcntl.LOCK_UN, 1, byte)


def _shut_the_gate(byte: int) -> bool:
    try:
        if _own_gate is not None:
            fcntl.lockf(_own_gate, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _before_fork() -> None:
    global _own_gate
    with _at_the_gate:
        if _own_gate is None and any(file.lets_children_write for file in _files):
            with tempfile.TemporaryFile() as gate:
                _own_gate = os.dup(gate.fileno())
            for byte in _rewriting:
                _shut_the_gate(byte)


def _in_the_child() -> None:
    global _generation, _own_gate, _writes_inherited_files
    _generation += 1
    if _own_gate is not None:
        _ancestors_gates.append(_own_gate)
    _own_gate, _writes_inherited_files = None, False
    _rewriting.clear()
    for lock in _thread_locks:
        lock._at_fork_reinit()  # noqa: SLF001
    if _locked_descriptors:
        # The numbers stay taken, since the objects that hold them will close them.
        with open(os.devnull, "rb") as nothing:
            while _locked_descriptors:
                os.dup2(nothing.fileno(), _locked_descriptors.pop(), inheritable=False)
    for file in list(_files):
        file.inherit()


os.register_at_fork(before=_before_fork, after_in_child=_in_the_child)
