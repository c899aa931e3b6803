"""Commanding an actor, and waiting for it for a limited time."""

import atexit
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path

LIMIT = 60


class Raised(Exception):
    """An actor's exception. `kinds` are the names of its classes."""

    def __init__(self, kinds, text):
        super().__init__(text)
        self.kinds = set(kinds)


class Process:
    def __init__(self, name, channel, pid, parent=None):
        self.name, self._channel, self._pid, self.parent = name, channel, pid, parent
        self.alive = True

    def __repr__(self):
        return self.name

    def send(self, command, *arguments):
        self._channel.send((command, arguments))

    def ask(self, command, *arguments):
        self.send(command, *arguments)
        return self._answer()

    def _answer(self):
        assert self._channel.poll(LIMIT), f"{self} hangs"
        value, error = self._channel.recv()
        if error:
            raise Raised(*error)
        return value

    def attempt(self, allowed, command, *arguments):
        """As `ask`, but it returns an exception of one of the `allowed` kinds."""
        try:
            return self.ask(command, *arguments)
        except Raised as error:
            if not error.kinds.intersection(allowed):
                raise
            return error

    def refuses(self, kind, command, *arguments):
        answer = self.attempt([kind], command, *arguments)
        assert isinstance(answer, Raised), f"{self}: {command} did not raise {kind}"

    def fork(self, name):
        ours, theirs = Pipe()
        with theirs:
            self.send("fork")
            send_handle(self._channel, theirs.fileno(), self._pid)
        child = Process(name, ours, self._answer(), self)
        child._answer()
        return child

    def kill(self):
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)

    def wait(self):
        """Returns its status, or None for an orphan."""
        deadline = time.monotonic() + LIMIT
        while not self._has_ended():
            assert time.monotonic() < deadline, f"{self} does not end"
            time.sleep(0.0005)
        self.alive = False
        self._channel.close()
        return self.parent.ask("reap", self._pid) if self.parent.alive else None

    def _has_ended(self):
        """Its locks go with its last thread, which is later than its channel closes."""
        try:
            status = Path(f"/proc/{self._pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return True
        return "State:\tZ" in status and "Threads:\t1\n" in status


@cache
def nursery():
    """The actor that forks the others."""
    ours, theirs = Pipe()
    paths = [str(Path(__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    with theirs:
        started = subprocess.Popen(
            [sys.executable, "-P", "-m", "lifetimes.actor", str(theirs.fileno())],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(lambda: (ours.close(), started.wait(LIMIT)))
    return Process("the nursery", ours, started.pid)
