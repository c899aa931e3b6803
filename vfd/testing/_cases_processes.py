"""Group K: what another process sees, also after this one was killed."""

import os
import signal
from contextlib import ExitStack

import vfd
from vfd._driver.forwarding import hears_the_outcome

from ._case import alone
from ._child import in_another_process
from ._trial import Trial, noise

_OLD, _NEW = noise(70_000).tobytes(), noise(70_000, 1).tobytes()
# Each file's last change, which a flush must hand over, and the file that results.
_FLUSHED = {
    "written": _NEW,
    "synced": _NEW,
    "patched": _OLD[:500] + b"patch" + _OLD[505:],
    "flushed twice": b"again" + _NEW[5:] + b"more",
    "shrunk": _OLD[:999],
    "grown": _OLD + bytes(999),
}


def stores_at_commit(t: Trial) -> bool:
    """Whether the handle has a `commit`, before which it need not store anything."""
    handle = t.driver.open(vfd.OpenRequest(t.path, "r+", locking=False))
    try:
        handle.abort()
        return hears_the_outcome(handle)
    finally:
        handle.close()


def read_and_append(t: Trial) -> None:
    with t.open("r+") as file:
        t.holds(file, _OLD)
        file.write(0, b"patch")
        file.write(file.allocate(4), b"more")
    if t.driver.capabilities.locking:
        for mode in ("r+", "w"):
            with t.raises(BlockingIOError):
                t.open(mode, path=t.folder / "held.bin")


@alone("K another process reopens the file", needs="writable persistent")
def reopened_elsewhere(t: Trial) -> None:
    """A new process reads and changes a closed file, and this one reads the change. If the driver
    has `locking`, that process must be kept out of a file that this one is writing. A driver whose
    files end with the process must say persistent=False.
    """
    t.seed(_OLD)
    t.stored(_OLD)
    with t.create(4, path=t.folder / "held.bin") as held:
        held.write(0, b"mine")
        in_another_process(t, read_and_append)
        t.holds(held, b"mine")
    t.stored(b"patch" + _OLD[5:] + b"more")


def flush_and_die(t: Trial) -> None:
    with ExitStack() as never_closed:
        for name, model in _FLUSHED.items():
            file = never_closed.enter_context(t.open("r+", path=t.folder / name))
            if name in ("written", "synced", "flushed twice"):
                file.write(0, _NEW)
            if name == "patched":
                file.write(500, b"patch")
            elif name == "flushed twice":
                file.flush(sync=False)
                file.write(0, b"again")
                file.write(file.allocate(4), b"more")
            elif name in ("shrunk", "grown"):
                file.set_eoa(len(model))
                file.truncate()
            file.flush(sync=name == "synced")
        if t.driver.capabilities.staged:
            file = never_closed.enter_context(t.create(len(_NEW), staged=True))
            file.write(0, _NEW)
            file.flush()
        os.kill(os.getpid(), signal.SIGKILL)


@alone("K a writer is killed after flush", needs="writable persistent")
def killed_after_flush(t: Trial) -> None:
    """A process changes several files, each named for its change, flushes them, and is killed.
    Every change must be there, and a new writer must get in. A staged file must leave the old one
    whole, and so may a handle that stores only in its `commit`.
    """
    staged = t.path
    t.seed(_OLD)
    may_be_old = stores_at_commit(t)
    for name in _FLUSHED:
        t.path = str(t.folder / name)
        t.seed(_OLD)
    t.path = staged
    in_another_process(t, flush_and_die, -signal.SIGKILL)
    t.reopens_as(_OLD)
    t.seed(_NEW)
    for name, model in _FLUSHED.items():
        with t.open("r+", path=t.folder / name) as file:
            found = file.read(0, file.eoa)
        t.equal(found, _OLD if may_be_old and found == _OLD else model, f"the file {name!r}")
