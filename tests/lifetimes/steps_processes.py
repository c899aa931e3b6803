"""Steps of processes: forking, what a child does with its parent's files, and each way to end."""

import signal
from dataclasses import replace

from .model import Heirloom, joined
from .process import Raised
from .steps_writers import described, draw_change, draw_overwrite, is_kept

MOST_CHILDREN = 2
# Each with the status that it gives.
EXITS = {
    "return": 0,
    "sys.exit(0)": 0,
    "sys.exit(1)": 1,
    "raise SystemExit(1)": 1,
    "raise KeyError": 1,
    "SIGINT": -signal.SIGINT,
}
DEATHS = {"os._exit(0)": 0, "SIGTERM": -signal.SIGTERM, "SIGKILL": -signal.SIGKILL}


def _writers_of(life, actor):
    return [s.writer for s in life.files if s.writer and s.writer.actor is actor]


def fork(life, stored):
    if not stored.writer or len(life.children) >= MOST_CHILDREN:
        return False
    parent = stored.writer.actor
    life.children.append(child := life.fork(parent))
    life.tell(parent, "forks", child)
    life.heirlooms += [Heirloom(child, w, w.pending, w.cuts) for w in _writers_of(life, parent)]
    for file in life.files:
        file.readers += [replace(r, actor=child) for r in file.readers if r.actor is parent][:1]


def a_child_writes(life, stored):
    """Its write lands or raises."""
    if not life.heirlooms:
        return False
    heirloom = life.pick(*life.heirlooms)
    child, writer = heirloom.child, heirloom.writer
    if writer.kind != "plain" or not heirloom.pieces:
        change, _ = draw_change(life, heirloom.pieces)
        life.tell(heirloom, "tries", described(change))
        child.refuses("UnsupportedOperation", "use", writer.key, *change)
        return None
    if writer.stored.writer is not writer or writer.cuts != heirloom.cuts:
        return False  # The space is no longer what the child takes it for.
    change, after = draw_overwrite(life, writer.pending, among=len(heirloom.pieces))
    life.tell(heirloom, "does", described(change))
    # A chunk has no space until it has left the cache.
    allowed = ["UnsupportedOperation"] * (life.setting.driver == "memory" or life.setting.hdf5)
    if not isinstance(child.attempt(allowed, "use", writer.key, *change), Raised):
        writer.wrote(after)


def a_child_flushes_or_closes(life, stored):
    if not life.heirlooms:
        return False
    heirloom = life.pick(*life.heirlooms)
    child, writer = heirloom.child, heirloom.writer
    how = life.pick("flush", "flush", "flush", "close", "with", "abort", "drop")
    life.tell(heirloom, "does", how)
    if how != "flush":
        child.ask("close", writer.key, how)
        life.heirlooms.remove(heirloom)
    elif writer.kind == "plain":
        child.ask("flush", writer.key)
    else:
        child.refuses("UnsupportedOperation", "flush", writer.key)


def _bury(life, process, status):
    assert (found := process.wait()) in (None, status), f"{process} ended with status {found}"
    (life.actors if process in life.actors else life.children).remove(process)
    life.heirlooms = [heirloom for heirloom in life.heirlooms if heirloom.child is not process]
    for stored in life.files:
        stored.readers = [reader for reader in stored.readers if reader.actor is not process]


def _is_kept_at_exit(life, writer, how, held):
    if how in DEATHS:
        return False
    if writer.kind == "plain":
        return True
    if EXITS[how] or (held == "with" and how != "return"):
        return False
    return is_kept(life, writer, {"with": "with", "local": "drop", "global": "close"}[held])


def _end(life, process, how):
    held = life.pick("with", "local", "global")
    life.tell(process, "ends by", how, "with its files held by", held)
    process.send("end", how, held)
    _bury(life, process, (EXITS | DEATHS)[how])
    for writer in _writers_of(life, process):
        writer.end(kept=_is_kept_at_exit(life, writer, how, held))
        assert how in DEATHS or writer.hidden or not writer.stored.has_journal


def a_child_ends(life, stored):
    if not life.children:
        return False
    # At a child's exit mpi4py finalises MPI, which can crash the parent.
    exits = [*EXITS] * 2 * (life.setting.driver != "mpio")
    _end(life, life.pick(*life.children), life.pick(*exits, *DEATHS))


def a_writer_exits(life, stored):
    if not stored.writer:
        return False
    _end(life, stored.writer.actor, life.pick(*EXITS))


def a_writer_dies(life, stored):
    if not stored.writer:
        return False
    _end(life, stored.writer.actor, life.pick(*DEATHS))


def a_writer_is_killed_in_a_commit(life, stored):
    """The file is then at that commit or at the one before."""
    writer = stored.writer
    if not (writer and writer.kind != "plain" and stored.readable):
        return False
    moment = life.moment()
    closes = writer.kind == "staged" or life.chance(0.5)
    command = ("close", writer.key, "with") if closes else ("flush", writer.key)
    life.tell(writer, "is killed at", moment, "of", command[0])
    writer.actor.send("killed_in", moment, *command)
    _bury(life, writer.actor, -signal.SIGKILL)
    writer.end(kept=life.witness.ask("look", stored.path) == joined(writer.pending))
    stored.change(in_place=False, followed=writer.is_followed)
    for other in _writers_of(life, writer.actor):
        other.end(kept=False)


def a_recovery_is_killed(life, stored):
    if stored.writer or not (stored.has_journal and stored.readable):
        return False
    life.actors.append(actor := life.start())
    life.tell(actor, "is killed at", moment := life.moment(), "of recovering", stored)
    actor.send("killed_in", moment, "recover", stored.path)
    _bury(life, actor, -signal.SIGKILL)
    stored.change(in_place=True)


STEPS = {
    fork: 4,
    a_child_writes: 3,
    a_child_flushes_or_closes: 2,
    a_child_ends: 2,
    a_writer_exits: 4,
    a_writer_dies: 4,
    a_writer_is_killed_in_a_commit: 2,
    a_recovery_is_killed: 3,
}
