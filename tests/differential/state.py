"""What the steps of a program share: both files, what is known of each dataset, and checks."""

import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import h5py
import numpy as np

from .dice import Dice
from .keywords import Definition
from .values import assert_same

# How h5py reports a call that it does not accept.
STOCK_ERRORS = (TypeError, ValueError, IndexError, KeyError, OSError, RuntimeError)


class Alone:
    """Stands in for the communicator in one process."""

    rank, size = 0, 1

    def allgather(self, value):
        return [value]


@dataclass(eq=False)
class Entry:
    """One dataset, which may have several names."""

    definition: Definition
    # Which elements have a defined value, if not all. Serial HDF5 may show old bytes in the others.
    defined: np.ndarray | None = None
    # Only ranks have given it space, and such space reads as the fill value.
    zeroed: bool = False
    # A serial program left some of its chunks without space.
    sparse: bool = False
    # While a dataset stays open, so do its chunk cache and its sieve buffer.
    handle: h5py.Dataset | None = None
    # Functions that give further handles, from handles or identifiers that earlier steps took.
    others: list = field(default_factory=list)

    def let_go(self):
        self.handle, self.others = None, []

    @property
    def needs_block(self):
        return self.definition.filtered or self.sparse

    def defined_at(self, where):
        return None if self.defined is None else np.array(self.defined[where])

    def wrote(self, where):
        if self.defined is not None:
            self.defined[where] = True

    def resized(self, shape, parallel):
        self.zeroed &= parallel
        if self.defined is not None:
            kept = tuple(map(slice, map(min, shape, self.defined.shape)))
            old, self.defined = self.defined, np.full(shape, self.zeroed)
            self.defined[kept] = old[kept]


def outcome(call, *arguments):
    """What stock h5py returns, or the error that it raises."""
    try:
        return call(*arguments)
    except STOCK_ERRORS as error:
        return error.with_traceback(None)


class State:
    def __init__(self, comm, path, driver, seed, large, crowd, leave_out, echo):
        self.comm, self.path, self.driver = comm, path, driver
        self.large, self.crowd, self.leave_out, self.echo = large, crowd, leave_out, echo
        self.team = comm or Alone()
        self.dice = Dice(seed)
        # For what a rank decides by itself.
        self.own_dice = Dice([self.dice.between(0, 1 << 30), self.team.rank])
        # To hand out an identifier, `vfd.h5` may give up its cache. So most programs ask for none.
        self.uses_ids = self.dice.chance(0.25)
        self.file = self.model = self.creation = self.opened_with = None
        self.stock = self.journal = False
        self.entries, self.kept, self.made = {}, [], 0
        self.log, self._problems = [], []

    @property
    def parallel(self):
        return self.team.size > 1

    def say(self, text):
        self.log.append(text)
        if self.echo and (self.comm is None or self.comm.rank == 0):
            print(text, flush=True)

    def new_name(self):
        self.made += 1
        return f"{self.dice.pick(['', '', 'g/', 'g/h/'])}d{self.made}"

    def choose(self, suits=lambda entry, model: True):
        """The name of a dataset that has elements to address, and that suits. Or None."""
        names = [
            name
            for name, entry in self.entries.items()
            if "shape" in entry.definition.keywords and suits(entry, self.model[name])
        ]
        # The newest is favoured, so that steps follow each other on one dataset.
        return self.dice.pick(self.dice.pick([names, names[-1:]])) if names else None

    def dataset(self, name):
        """The dataset under test: one that this rank has kept open, or a second handle to it."""
        entry = self.entries[name]
        if entry.handle is not None and self.own_dice.chance(0.8):
            return entry.handle
        dataset = self.file[name]
        # A cache would show a lossy dataset's exact values.
        if not entry.definition.lossy and self.own_dice.chance(0.7):
            entry.handle = dataset
        return dataset

    def both(self, call):
        """Make a call on the model and on the file. Return whether stock h5py accepts it."""
        expected = outcome(call, self.model)
        if isinstance(expected, Exception):
            self.expect(lambda: call(self.file), expected)
            return False
        call(self.file)
        return True

    def expect(self, call, expected, defined=None, what=""):
        """The call gives what stock h5py gave, be it a value or an error."""
        with self.checking(what):
            got = outcome(call) if isinstance(expected, Exception) else call()
            if isinstance(expected, Exception):
                assert isinstance(got, type(expected)), f"got {got!r}, not {expected!r}"
            else:
                assert_same(got, expected, defined)

    def perform(self, dataset, plan):
        """Make accesses, each of which comes with what it must give, and where that counts."""
        for number, (access, expected, defined) in enumerate(plan, 1):
            self.expect(partial(access, dataset), expected, defined, f"access {number}: {access}")

    @contextmanager
    def checking(self, what=""):
        """Keep a failure for the next `barrier`, so that the other ranks are not left waiting."""
        try:
            yield
        except Exception:
            self._problems.append(traceback.format_exc() + what)

    def barrier(self):
        found = self.team.allgather(self._problems[:1])
        for rank, problems in enumerate(found):
            assert not problems, f"on rank {rank}:\n{problems[0]}"

    def check_attributes(self, ours, model):
        assert sorted(ours.attrs) == sorted(model.attrs), f"the attributes of {model.name} differ"
        for name, value in model.attrs.items():
            assert_same(ours.attrs[name], value)

    def check_tree(self, ours, model):
        self.check_attributes(ours, model)
        if isinstance(model, h5py.Group):
            assert sorted(ours) == sorted(model), f"the members of {model.name} differ"
            for name in model:
                self.check_tree(ours[name], model[name])
            return
        try:
            for name in ("dtype", "maxshape", "chunks", "compression", "shuffle", "fletcher32"):
                assert getattr(ours, name) == getattr(model, name), f"{name} differs"
            entry = self.entries.get(model.name[1:])  # Tiny datasets have none.
            assert_same(ours[()], model[()], entry and entry.defined)
        except Exception as error:
            error.add_note(f"in {model.name}")
            raise

    def check_everything(self, file):
        with self.checking():
            self.check_tree(file, self.model)
