"""Steps of readers: opening, refreshing, closing, and being pickled for another process."""

from dataclasses import replace

from .model import Reader
from .process import Raised

MOST_READERS = 4


def _make_room(life, stored):
    if len(stored.readers) >= MOST_READERS:
        reader = life.pick(*stored.readers)
        life.tell(reader, "closes")
        reader.actor.ask("close", reader.key)
        stored.readers.remove(reader)


def _host(life, stored):
    """Often one that has the file open already, since HDF5's readers may then share it."""
    others = [reader.actor for reader in stored.readers if reader.actor in life.actors]
    return life.pick(*others) if others and life.chance(0.6) else life.actor()


def open_a_reader(life, stored):
    if not stored.steady:
        return False
    _make_room(life, stored)
    actor = _host(life, stored)
    # Without the keyword, HDF5 would give it the writer's own view.
    asks = life.chance(0.5) or bool(stored.writer and stored.writer.actor is actor)
    journal = asks or bool(stored.writer and stored.writer.is_followed)
    reader = Reader(actor, next(life.keys), stored, journal, stored.committed, stored.changes)
    life.tell(reader, f"opens with journal={asks}")
    actor.ask("open", reader.key, stored.path, "r", {"journal": asks})
    stored.readers.append(reader)


def refresh(life, stored):
    if not stored.readers:
        return False
    reader = life.pick(*stored.readers)
    if not reader.journal and reader.actor is getattr(stored.writer, "actor", None):
        return False
    if not stored.exists:  # It can be tried again later.
        life.tell(reader, "refreshes in vain")
        reader.actor.refuses("FileNotFoundError", "refresh", reader.key)
        reader.shows = None
    elif stored.steady:
        life.tell(reader, "refreshes")
        moved = reader.actor.ask("refresh", reader.key)
        assert moved or reader.shows in (None, stored.committed), "it found nothing newer"
        reader.shows, reader.changes, reader.may_raise = stored.committed, stored.changes, False
    else:
        return False


def pickle(life, stored):
    if not (sound := [reader for reader in stored.readers if reader.shows is not None]):
        return False
    reader = life.pick(*sound)
    life.tell(reader, "is pickled")
    pickled = reader.actor.ask("use", reader.key, "dumps")
    life.pickles = [*life.pickles[-2:], (pickled, replace(reader))]


def unpickle(life, stored):
    if not life.pickles:
        return False
    pickled, original = life.pick(*life.pickles)
    stored = original.stored
    actor = _host(life, stored)
    _make_room(life, stored)
    reader = replace(original, actor=actor, key=next(life.keys))
    life.tell(reader, "is unpickled from", original)
    reader.may_raise = reader.changes != stored.changes
    allowed = ["DamagedError"] * reader.may_raise + ["FileNotFoundError"] * (not stored.exists)
    if not isinstance(reader.actor.attempt(allowed, "unpickle", reader.key, pickled), Raised):
        stored.readers.append(reader)


STEPS = {open_a_reader: 8, refresh: 6, pickle: 4, unpickle: 5}
