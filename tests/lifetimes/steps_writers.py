"""Steps of writers: opening, changing, committing, closing, recovering and being kept out."""

from pathlib import Path

from .model import Writer, joined, require_shown
from .process import Raised


def _stranger(life, stored):
    """An actor for a new writer. Within a process, HDF5 would share the file or refuse it."""
    readers = [reader.actor for reader in stored.readers if life.setting.hdf5]
    return life.actor(besides=[*readers, stored.writer and stored.writer.actor])


def _how(life, mode):
    kinds = [{}, {"journal": True}, {"journal": True}, {"journal": life.pick(True, "sync")}]
    return life.pick(*kinds, *[{"staged": True}] * (mode in "wx")) if life.setting.can_stage else {}


def open_a_writer(life, stored):
    if stored.writer:
        return False
    if stored.readable:
        mode = life.pick("r+", "r+", "a", "w")
    else:
        mode = "w" if stored.exists else life.pick("w", "x")
    how, actor, key = _how(life, mode), _stranger(life, stored), next(life.keys)
    life.tell(actor, "opens", stored, mode, how)
    if stored.has_journal:
        stored.change(in_place=True, followed=not stored.outsiders)
    actor.ask("open", key, stored.path, mode, how)
    if not stored.exists:
        life.share(stored.parts())
    kind = "journalled" if "journal" in how else "staged" if how else "plain"
    hidden = kind == "staged" or (kind == "journalled" and mode == "w" and stored.exists)
    anew = mode in "wx"
    stored.writer = Writer(actor, key, stored, kind, () if anew else stored.committed, hidden)
    if not hidden:
        stored.change(in_place=True, followed=kind == "journalled" and not anew)
        stored.exists, stored.outsiders = True, False
        if anew:  # HDF5 cannot open an empty file.
            stored.committed = () if kind == "journalled" and not life.setting.hdf5 else None


def draw_overwrite(life, pieces, among=None):
    """Returns the change, and the content after it."""
    index = life.random.randrange(among or len(pieces))
    old = pieces[index]
    data = life.data(len(old))
    offset = life.random.randint(0, len(old) - len(data))
    new = old[:offset] + data + old[offset + len(data) :]
    change = "overwrite", len(joined(pieces[:index])), offset, data
    return change, (*pieces[:index], new, *pieces[index + 1 :])


def draw_change(life, pieces):
    if not pieces or (len(pieces) < 4 and life.chance(0.35)):
        data = life.data()
        return ("append", len(joined(pieces)), data), (*pieces, data)
    if life.chance(0.15):
        return ("cut", len(joined(pieces[:-1]))), pieces[:-1]
    return draw_overwrite(life, pieces)


def described(change):
    return " ".join(f"({len(x)} bytes)" if isinstance(x, bytes) else str(x) for x in change)


def write(life, stored):
    if not (writer := stored.writer):
        return False
    change, after = draw_change(life, writer.pending)
    life.tell(writer, "does", described(change))
    writer.actor.ask("use", writer.key, *change)
    writer.cuts += change[0] == "cut"
    writer.wrote(after)


def flush(life, stored):
    if not (writer := stored.writer):
        return False
    life.tell(writer, "flushes")
    writer.actor.ask("flush", writer.key)
    if writer.kind != "staged":
        writer.commit()


def flush_within_a_write(life, stored):
    """A commit never falls inside a write."""
    writer = stored.writer
    if not (writer and writer.is_followed and writer.pending):
        return False
    change, after = draw_overwrite(life, writer.pending)
    by = life.pick("signal", "signal", "thread")
    moment = life.moment()
    life.tell(writer, "does", described(change), "and a", by, "flushes at", moment)
    seen = writer.actor.ask("flushed_in", moment, by, writer.key, stored.path, *change)
    if seen is not None:
        if seen != joined(writer.pending):
            require_shown(seen, after, "a reader after that flush")
            writer.wrote(after)
        writer.commit()
    writer.wrote(after)


def is_kept(life, writer, how):
    if writer.kind == "staged":
        return how in ("commit", "with")
    if writer.kind == "journalled":
        return how in ("close", "with") or (how == "drop" and life.setting.hdf5)
    return how != "abort"


def close(life, stored):
    if not (writer := stored.writer):
        return False
    how = life.pick(
        "close", "with", "abort", "drop", "commit" if writer.kind == "staged" else "with"
    )
    life.tell(writer, "ends by", how)
    writer.actor.ask("close", writer.key, how)
    writer.end(kept=is_kept(life, writer, how))
    assert writer.hidden or not stored.has_journal, "the journal was left"


def visit(life, stored):
    """A writer comes and goes between two looks of the readers."""
    if open_a_writer(life, stored) is False:
        return False
    write(life, stored)
    close(life, stored)
    stored.change(in_place=False)


def intrude(life, stored):
    """Where `flock` reaches nobody, only a journal keeps others out."""
    writer = stored.writer
    if not writer or life.setting.driver in ("family", "memory"):
        return False
    if not writer.is_followed and (life.setting.locks == "gpfs" or not stored.exists):
        return False
    mode = life.pick("r+", "a", "w", "w")
    commands = [("open", None, stored.path, mode, _how(life, mode))] * 2 + [("delete", stored.path)]
    command = life.pick(*commands, *[("recover", stored.path)] * writer.is_followed)
    actor = _stranger(life, stored)
    life.tell(actor, "tries", *command)
    actor.refuses("BlockingIOError", *command)


def recover(life, stored):
    if stored.writer or not stored.exists or not (stored.has_journal or life.chance(0.1)):
        return False
    orphans = [child for child in life.children if not child.parent.alive]
    actor, had_journal = life.pick(life.actor(), *orphans), stored.has_journal
    life.tell(actor, "recovers", stored)
    watched = [Path(stored.path), Path(stored.journal)] * stored.mismatched
    before = [part.read_bytes() for part in watched]
    found = actor.attempt(["DamagedError"] * stored.mismatched, "recover", stored.path)
    if isinstance(found, Raised):
        assert [part.read_bytes() for part in watched] == before, "a refusal did harm"
    else:
        assert found == had_journal and not stored.has_journal
    if had_journal:
        stored.change(in_place=True, followed=not stored.outsiders)


def delete(life, stored):
    if stored.writer or not stored.exists:
        return False
    life.tell(actor := life.actor(), "deletes", stored)
    actor.ask("delete", stored.path)
    assert not stored.has_journal
    stored.change(in_place=False)
    stored.exists, stored.committed = False, None


STEPS = {
    open_a_writer: 20,
    write: 24,
    flush: 9,
    flush_within_a_write: 6,
    close: 4,
    visit: 6,
    intrude: 5,
    recover: 6,
    delete: 1.5,
}
