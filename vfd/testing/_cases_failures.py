"""Group L: when the storage fails, the caller must hear of it."""

import resource
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from unittest import SkipTest

import numpy as np

import vfd

from ._case import alone
from ._cases_processes import stores_at_commit
from ._sparse import FORMS, read_as, write_as
from ._system import Fault
from ._trial import Trial, noise

_UNSEEN = "the driver makes no such system call from Python on a file in the case's folder"


@contextmanager
def _no_file_may_exceed(size: int) -> Iterator[None]:
    """The system then cuts a write short at that size, and fails the next, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@alone("L the disk fills up before", ["flush", "close"])
def full_disk(t: Trial, ending: str) -> None:
    """Writes while the system lets no file grow past a limit. Some call must raise OSError, or all
    the data must be stored. This finds swallowed errors, and short writes taken for whole ones.
    """
    t.seed(b"")
    flush_stores = ending == "flush" and not stores_at_commit(t)
    for number, (limit, size) in enumerate([(400, 900), (400, 70_000), (50_000, 60_000)] * 3):
        t.path, model = str(t.folder / f"{number}.bin"), noise(size)
        file = t.create(size)
        t.calls.add("resource.setrlimit", "RLIMIT_FSIZE", limit)
        try:
            with _no_file_may_exceed(limit):
                write_as(FORMS[number // 3], file, 0, model)
                file.flush(sync=False) if flush_stores else file.close()
        except Exception:
            with suppress(Exception):
                file.abort()
            continue
        with closing(file):
            try:
                reader = t.open("r")
            except BlockingIOError:  # This driver admits no reader beside a writer.
                file.close()
                reader = t.open("r")
            with reader:
                t.equal(reader.read(0, reader.eoa), model, "no error was raised, but the file")


@alone("L the system fails a", ["write", "truncate", "fsync", "close"])
def failed_change(t: Trial, kind: str) -> None:
    """Writes, shrinks, syncs and closes a file while that system call fails with EIO. The error
    must reach the caller, unless the driver gets a write or a cut done in another way.
    """
    model, fault = noise(9000), Fault(t.folder, kind)
    with fault.installed():
        file = t.create(len(model), locking=False)
        try:
            fault.armed = kind != "close"
            file.write(0, model)
            file.set_eoa(8001)
            file.truncate()
            if kind == "fsync":
                file.flush()
            fault.armed = True
            file.close()
        except Exception:
            if not fault.count:
                raise
            return
        finally:
            fault.armed = False
            with suppress(Exception):
                file.abort()
    if not fault.count:
        raise SkipTest(_UNSEEN)
    t.check(kind in ("write", "truncate"), f"os.{kind} failed: expected OSError, got no error")
    t.reopens_as(model[:8001])


@alone("L the system fails a read", needs="")
def failed_read(t: Trial) -> None:
    """Reads while the system's reads fail with EIO. That must not pass for a hole, or the end."""
    model, fault = noise(9000), Fault(t.folder, "read")
    t.seed(model)
    with fault.installed():
        for form in FORMS:
            with t.open("r") as file:
                got, fault.armed = np.zeros_like(model), True
                try:
                    read_as(form, file, 0, got)
                except OSError:
                    continue
                finally:
                    fault.armed = False
                t.equal(got, model, "no error was raised, but the file")
    if not fault.count:
        raise SkipTest(_UNSEEN)


def _is_no_wrapper(driver: vfd.Driver) -> bool:
    """A wrapper may write while it reads, as a log does."""
    return not isinstance(driver, vfd.Wrapper)


@alone("L reading needs no right to write", needs="", suits=_is_no_wrapper)
def no_right_to_write(t: Trial) -> None:
    """Reads a file in mode r, while opening any file in its folder for writing is refused."""
    model, fault = noise(9000), Fault(t.folder, "open")
    t.seed(model)
    with fault.installed():
        fault.armed = True
        t.reopens_as(model)
