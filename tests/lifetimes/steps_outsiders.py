"""Steps of tools that know nothing of journals or locks: cp, mv, rm and stock h5py."""

import os
import shutil
import time
from pathlib import Path

import h5py

from .formats import Hdf5
from .model import require_shown
from .process import Raised
from .steps_writers import described, draw_change


def copy(life, stored):
    """A copy with its journal is at the last commit. If the journal was cut, it may be refused."""
    if not (stored.steady and (stored.has_journal or life.chance(0.2))):
        return False
    folder, cut = life.new_folder(), None
    for part in stored.parts():
        shutil.copy(part, folder)
    life.share(folder.iterdir())
    path, journal = str(folder / Path(stored.path).name), folder / Path(stored.journal).name
    if stored.has_journal and life.chance(0.6):
        size = journal.stat().st_size
        cut = life.random.randrange(size)
        os.truncate(journal, cut := life.pick(cut, cut & -64, 4096, cut & -4096))
    life.tell(stored, "is copied", f"with {cut} bytes of its journal" * (cut is not None))
    allowed, before = (
        ["DamagedError"] * (cut is not None),
        Path(path.replace("%d", "0")).read_bytes(),
    )
    if not isinstance(seen := life.witness.attempt(allowed, "look", path), Raised):
        require_shown(seen, stored.committed, "the copy")
    if isinstance(life.witness.attempt(allowed, "recover", path), Raised):
        assert Path(path).read_bytes() == before and journal.exists(), "a refusal did harm"
    else:
        require_shown(life.witness.ask("look", path), stored.committed, "the recovered copy")
    shutil.rmtree(folder)


def _replace(life, stored, tool):
    """Put a file of the outsider's own at the path."""
    data, source = life.random.randbytes(life.pick(300, 2000, 30_000)), life.scratch / "source"
    if tool == "h5py":
        life.witness.ask("stock_w", stored.path, data)
        data = data if life.setting.hdf5 else Path(stored.path).read_bytes()
    else:
        if life.setting.hdf5:
            with h5py.File(source, "w") as file:
                Hdf5.append(file, 0, data)
        else:
            source.write_bytes(data)
        (shutil.copyfile if tool == "cp" else os.replace)(source, stored.path)
    now = time.time_ns()
    os.utime(stored.path, ns=(now, now))  # The kernel's own clock may not have ticked yet.
    life.share([Path(stored.path)])
    stored.change(in_place=tool != "mv")
    stored.committed, stored.outsiders = (data,), True


def replace(life, stored):
    if stored.writer or not stored.exists or life.setting.driver == "family":
        return False
    if not (stored.has_journal or life.chance(0.25)):
        return False
    life.tell(tool := life.pick("cp", "mv", "h5py"), "replaces", stored)
    _replace(life, stored, tool)


def remove_the_journal(life, stored):
    """What the error advises."""
    if not stored.mismatched or stored.writer:
        return False
    life.tell("rm removes the journal of", stored)
    os.unlink(stored.journal)
    stored.change(in_place=False)


def rob_a_writer(life, stored):
    """Its next commit raises, and it leaves the outsider's file alone."""
    writer = stored.writer
    if not (writer and writer.is_followed and stored.committed and writer.pending):
        return False
    tool = life.pick("mv", "rm", "h5py" if life.setting.locks == "ordinary" else "truncate")
    life.tell(tool, "takes the file from", writer)
    if tool == "mv":
        _replace(life, stored, tool)
    else:
        if tool == "h5py":  # HDF5 empties a file before it asks for the lock.
            life.witness.refuses("BlockingIOError", "stock_w", stored.path, b"x")
        else:
            os.unlink(stored.path) if tool == "rm" else os.truncate(stored.path, 0)
        stored.change(in_place=tool != "rm")
        stored.exists, stored.committed, stored.outsiders = tool != "rm", None, True
    if life.chance(0.5):
        data = life.data()
        change = life.pick(draw_change(life, writer.pending)[0], ("append", 10**6, data))
        life.tell(writer, "tries", described(change))
        allowed = "Exception" if life.setting.hdf5 else "DamagedError"  # HDF5 may read zeros.
        writer.actor.attempt([allowed], "use", writer.key, *change)
    life.check()
    life.tell(writer, "tries to", how := life.pick("flush", "close"))
    writer.actor.refuses("DamagedError", how, writer.key)
    if how == "flush":
        writer.actor.attempt(["DamagedError"], "close", writer.key)
    stored.writer = None


STEPS = {copy: 6, replace: 8, remove_the_journal: 6, rob_a_writer: 3}
