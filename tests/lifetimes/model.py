"""What the manual promises of a file, its writer and its readers. Content is a tuple of pieces."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from .process import Process


@dataclass(eq=False)
class Stored:
    path: str
    exists: bool = False
    committed: tuple | None = None  # None where nothing is promised.
    writer: Writer | None = None
    readers: list[Reader] = field(default_factory=list)
    outsiders: bool = False  # An outsider made it, so any journal beside it is another file's.
    changes: int = 0  # While this stays the same, so does the file's version.

    def __repr__(self):
        return self.stem

    @property
    def stem(self):
        return Path(self.path).name.removesuffix("%d")

    @property
    def journal(self):
        return f"{self.path}.vfd-journal"

    @property
    def has_journal(self):
        return os.path.exists(self.journal)

    @property
    def mismatched(self):
        return self.outsiders and self.has_journal

    @property
    def readable(self):
        return self.committed is not None and not self.mismatched

    @property
    def steady(self):
        """Whether a reader that came now could hold a commit."""
        return self.readable and not (self.writer and self.writer.kind == "plain")

    def parts(self):
        """All the ordinary files that go with it."""
        return sorted(Path(self.path).parent.glob(f"*{self.stem}*"))

    def change(self, *, in_place, followed=False):
        """`followed` says that a journal leads readers through the change."""
        self.changes += 1
        for reader in self.readers:
            reader.may_raise |= not (followed and reader.journal)
            if in_place and not reader.journal:
                reader.shows = None


@dataclass(eq=False)
class Writer:
    actor: Process
    key: int
    stored: Stored
    kind: str  # "plain", "staged" or "journalled".
    pending: tuple
    hidden: bool  # The path shows the old file until its first commit.
    cuts: int = 0

    def __repr__(self):
        return f"{self.actor}'s {self.kind} writer of {self.stored}"

    def wrote(self, pending):
        self.pending = pending
        if not self.hidden:
            self.stored.change(in_place=True, followed=self.kind == "journalled")
        if self.kind == "plain":
            self.stored.committed = None

    def commit(self):
        stored = self.stored
        stored.change(in_place=not self.hidden, followed=self.is_followed)
        stored.exists, stored.committed, stored.outsiders = True, self.pending, False
        self.hidden = False

    def end(self, *, kept):
        if kept:
            self.commit()
        elif not self.hidden:
            self.stored.change(in_place=True, followed=self.is_followed)
        self.stored.writer = None

    @property
    def is_followed(self):
        return self.kind == "journalled" and not self.hidden


@dataclass(eq=False)
class Reader:
    actor: Process
    key: int
    stored: Stored
    journal: bool  # Whether it sees one commit. If not, a change in place ends all promises.
    shows: tuple | None
    changes: int  # Those of the file, when it came to show that.
    may_raise: bool = False

    def __repr__(self):
        return f"{self.actor}'s reader {self.key} of {self.stored}"


@dataclass
class Heirloom:
    """A writer that a child has inherited, and how it was at the fork."""

    child: Process
    writer: Writer
    pieces: tuple
    cuts: int

    def __repr__(self):
        return f"{self.child}, heir of {self.writer}"


def joined(content):
    return b"".join(content)


def require_shown(seen, content, who):
    if seen != (wanted := joined(content)):
        at = next(
            (i for i, byte in enumerate(seen) if wanted[i : i + 1] != bytes([byte])), "its end"
        )
        text = f"{len(seen)} bytes, which differ at {at} from the commit's {len(wanted)}"
        raise AssertionError(f"{who} shows {text}")
