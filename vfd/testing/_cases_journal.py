"""Group N: what a journal needs of a driver, and HDF5 on top of it."""

import itertools
import os
import signal
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import SkipTest

import numpy as np

import vfd

from ._case import alone, once
from ._child import in_another_process
from ._moments import at_each_moment
from ._trial import Failure, Trial, noise

_OLD = noise(9000).tobytes()
_NEW = _OLD[:4000] + noise(300, 1).tobytes() + _OLD[4300:6000] + bytes(500) + noise(9, 2).tobytes()
# A driver that makes more calls than this is stopped at evenly spread ones.
_MOST_MOMENTS = 100


def _change(file: vfd.File) -> None:
    """Grow the file, overwrite across 4096, cut it, grow it less far, and commit."""
    file.write(file.allocate(700), noise(700, 3))
    file.write(4000, _NEW[4000:4300])
    file.set_eoa(6000)
    file.truncate()
    file.set_eoa(len(_NEW))
    file.write_vector(vfd.Vector([6500], 9, _NEW[6500:]))
    file.flush(sync=False)


def _can_have_a_journal(t: Trial) -> bool:
    able = t.driver.capabilities
    has_the_means = able.journal and able.staged and able.persistent
    return has_the_means and t.driver.local_path(t.path) is not None


def _require_a_journal(t: Trial) -> None:
    if not _can_have_a_journal(t):
        raise SkipTest("the driver has no local path, so it cannot have a journal")


def _moments(t: Trial) -> list[int]:
    """The numbers of the moments at which to stop `_change`. It leaves the old file."""
    t.seed(_OLD)
    seen: list[str] = []
    with t.open("r+", journal=True) as file, at_each_moment(seen.append):
        _change(file)
    t.seed(_OLD)
    # Nothing is stored between a method's start and its first system call.
    pairs = enumerate(itertools.pairwise([*seen, ""]))
    kept = [n for n, (call, after) in pairs if " in " in call or " in " not in after]
    return [*kept[:: len(kept) // _MOST_MOMENTS + 1], len(seen)]


def _is_killed(t: Trial, number: int, work: Callable[[Callable[[str], None]], None]) -> bool:
    """Run `work(stop)` in a child, which dies when `stop` has been called that many times."""
    if not (child := os.fork()):
        counter = itertools.count()

        def stop(call: str) -> None:
            if next(counter) == number:
                (t.folder / "killed").write_text(call)
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            work(stop)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status not in (0, -signal.SIGKILL):
        raise SystemExit(1)
    return bool(status)


def _write(t: Trial, stop: Callable[[str], None]) -> None:
    t.seed(_OLD)
    file = t.open("r+", journal=True)
    with at_each_moment(stop):
        _change(file)
    os._exit(0)  # As a kill would, it closes nothing.


def _recover(t: Trial, stop: Callable[[str], None]) -> None:
    with at_each_moment(stop):
        vfd.recover(t.path, driver=t.driver)


def kill_writers(moments: list[int], t: Trial) -> None:
    """This process opens nothing, so its children inherit nothing of the driver's."""
    vfd.available_drivers()  # Or each child would load the plugins.
    for number in moments:
        (folder := t.folder / str(number)).mkdir()
        t.path = str(folder / "trial.bin")
        if _is_killed(t, number, partial(_write, t)):
            os.replace(t.folder / "killed", t.folder / f"{number}.call")
    # At the last moment before its commit, a writer has the most to undo.
    t.path = str(t.folder / "again.bin")
    _is_killed(t, moments[-1] - 1, partial(_write, t))
    for number in range(_MOST_MOMENTS // 8):
        if not _is_killed(t, number, partial(_recover, t)):
            break


def _shown(t: Trial) -> bytes:
    with t.open("r") as file:
        return file.read(0, file.eoa)


def _require_a_commit(t: Trial, when: str) -> bytes:
    t.calls.add(when)
    found = _shown(t)
    t.equal(found, _NEW if len(found) == len(_NEW) else _OLD, f"{when}, the file")
    t.calls.add("vfd.recover", "trial.bin")
    vfd.recover(t.path, driver=t.driver)
    t.stored(found)
    return found


@alone("N a journalled writer is killed at each call", needs="writable persistent staged journal")
def killed_at_each_call(t: Trial) -> None:
    """A writer with a journal appends, overwrites and cuts, and is killed before each call that the
    driver gets, and each system call that it makes. So is a recovery. The file must then open,
    show a commit, and be rolled back. A driver that cannot do that must say journal=False.
    """
    _require_a_journal(t)
    moments = _moments(t)
    in_another_process(t, partial(kill_writers, moments))
    for number in moments:
        t.path, note = str(t.folder / str(number) / "trial.bin"), t.folder / f"{number}.call"
        call = note.read_text() if note.exists() else "the end"
        found = _require_a_commit(t, f"after a kill before {call}")
        t.check(note.exists() or found == _NEW, "a commit that had returned was lost")
    t.path = str(t.folder / "again.bin")
    _require_a_commit(t, "after killed recoveries")


def _reader(t: Trial) -> vfd.File:
    try:
        return t.open("r", journal=True)
    except BlockingIOError:
        raise SkipTest("the driver admits no reader beside a writer") from None


@alone("N readers watch a journalled writer", needs="writable persistent staged journal")
def watched_at_each_call(t: Trial) -> None:
    """Before each call that a journalled writer's driver gets or makes, an open reader and a new
    one read the whole file. Both must see the last commit, and `refresh` then the next. So a
    reader's handle must not keep a size or an index that a writer has outdated.
    """
    _require_a_journal(t)
    moments, counter = _moments(t), itertools.count()
    problems: list[BaseException] = []

    def look(call: str) -> None:
        if next(counter) in moments and not problems:
            try:  # An exception must not pass through the driver, which may swallow it.
                t.equal(early.read(0, early.eoa), _OLD, f"before {call}, an open reader's file")
                t.equal(_shown(t), _OLD, f"before {call}, a new reader's file")
            except Exception as error:
                if not isinstance(error, Failure):
                    error.add_note(f"A reader met that before the writer's {call}")
                problems.append(error)

    with t.open("r+", journal=True) as writer, _reader(t) as early:
        with at_each_moment(look):
            _change(writer)
        if problems:
            raise problems[0]
        t.holds(early, _OLD)
        t.check(early.refresh(), "refresh found no new commit")
        t.holds(early, _NEW)
        writer.write(writer.allocate(9000), _OLD)
        writer.flush(sync=False)
        early.refresh()
        t.holds(early, _NEW + _OLD)


@once("N HDF5")
def hdf5(t: Trial) -> None:
    """HDF5 makes a file with contiguous and compressed data, reopens it to change and extend it,
    and reads it back. That is done with a journal too, if the driver can have one.
    """
    from vfd.h5 import File  # Most launches have no use for h5py.

    values = noise(6000).reshape(60, 100)
    for journal in (False, True) if _can_have_a_journal(t) else (False,):
        t.calls.add("vfd.h5.File", Path(t.path).name, journal=journal)
        opened = partial(File, t.path, driver=t.driver, comm=t.comm)
        with opened("w", journal=journal) as file:
            file.create_dataset("plain", values.shape, "u1")
            file.create_dataset("gzip", data=values, compression="gzip", maxshape=(None, 100))
            file.flush()
            file["plain"][t.rank :: t.size] = values[t.rank :: t.size]
        with opened("r+", journal=journal) as file:
            file["gzip"].resize(70, axis=0)
            file.attrs["title"] = "text"
        with opened("r") as file:
            t.equal(file["plain"][:, ::3], values[:, ::3], "the contiguous dataset")
            t.equal(file["gzip"][...], np.pad(values, [(0, 10), (0, 0)]), "the compressed dataset")
            t.equal(file.attrs["title"], "text", "the attribute")
