"""One lifetime: its processes and files, drawing its steps, and the checks after each."""

import itertools
import os
import tempfile
from pathlib import Path
from random import Random

from . import steps_outsiders, steps_processes, steps_readers, steps_writers
from .model import Stored, require_shown
from .process import Raised, nursery
from .setting import GROUP, USERS, Setting

# Each step has a weight. It is given the lifetime and a file, and returns False if it cannot be.
STEPS = steps_writers.STEPS | steps_readers.STEPS | steps_processes.STEPS | steps_outsiders.STEPS
ACTORS = 3


class Lifetime:
    def __init__(self, seed):
        self.seed, self.random = seed, Random(seed)
        self.setting = Setting.draw(seed, self.random)
        self.actors, self.children, self.heirlooms, self.pickles = [], [], [], []
        self.told, self.taken, self.started = [], [], []
        self.keys = itertools.count()

    def run(self, steps):
        with tempfile.TemporaryDirectory(prefix="vfd-") as scratch:
            os.chmod(scratch, 0o755)
            self.scratch, self.output = Path(scratch), Path(scratch, "output")
            folder = self.new_folder()
            self.files = [Stored(str(folder / self.setting.file_name(s))) for s in ("ONE", "TWO")]
            try:
                self.witness = self.start()
                while len(self.taken) < steps:
                    self._take_a_step()
            except BaseException as error:
                error.add_note("\n  ".join([f"seed {self.seed}, {self.setting}:", *self.told]))
                error.add_note(self.output.read_text()[-2000:] if self.output.exists() else "")
                raise
            finally:
                self._end_all()

    def _take_a_step(self):
        (step,) = self.random.choices(list(STEPS), list(STEPS.values()))
        stored = self.files[self.chance(0.25)]
        if step(self, stored) is not False:
            self.taken.append(step)
            self.check()

    def _end_all(self):
        left = [process for process in self.started if process.alive]
        for process in left:
            process.kill()
        for process in left:  # Parents come first, so that none is asked about its child.
            process.wait()

    # For the steps

    def tell(self, *words):
        self.told.append(" ".join(map(str, words)))

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def data(self, most=20_000):
        return self.random.randbytes(self.random.randint(1, min(most, self.pick(50, 3000, most))))

    def moment(self):
        """For `interrupted`."""
        kind, most = self.pick(("change", 4), ("change", 10), ("call", 100))
        return kind, self.random.randint(1, most)

    def new_folder(self):
        folder = self.scratch / str(next(self.keys))
        folder.mkdir()
        self.share([folder])
        return folder

    def share(self, paths):
        """What a user does once, with a new file. From then on it is up to vfd."""
        for path in paths if self.setting.two_users else ():
            os.chown(path, -1, GROUP)
            os.chmod(path, 0o770 if path.is_dir() else 0o660)

    def fork(self, parent):
        self.started.append(parent.fork(f"p{len(self.started)}"))
        return self.started[-1]

    def start(self):
        actor, user = self.fork(nursery()), USERS[len(self.started) % 2]
        actor.ask("become", self.setting, self.setting.two_users and user, self.output)
        return actor

    def actor(self, besides=()):
        """One of the actors, or a new one."""
        free = [actor for actor in self.actors if actor not in besides]
        if not free or (len(self.actors) < ACTORS and self.chance(0.3)):
            self.actors.append(self.start())
            return self.actors[-1]
        return self.pick(*free)

    # The checks

    def check(self):
        for stored in self.files:
            self.check_the_file(stored)
            for reader in stored.readers:
                self.check_a_reader(reader)

    def check_the_file(self, stored):
        if stored.writer and stored.writer.is_followed:
            assert stored.has_journal, f"{stored.writer} has lost its journal"
        if not stored.exists:
            self.witness.refuses("FileNotFoundError", "look", stored.path)
        elif stored.committed is not None:
            seen = self.witness.attempt(["DamagedError"] * stored.mismatched, "look", stored.path)
            if not isinstance(seen, Raised):
                require_shown(seen, stored.committed, f"a new reader of {stored}")

    def check_a_reader(self, reader):
        if reader.shows is not None:
            seen = reader.actor.attempt(
                ["DamagedError"] * reader.may_raise, "use", reader.key, "read"
            )
            if not isinstance(seen, Raised):
                require_shown(seen, reader.shows, reader)
