"""Parts of a test that run in forked children, each under a time limit."""

import multiprocessing
import os
import signal
import traceback
import warnings

LIMIT = 30


class Child:
    """Runs a generator in a forked child, up to its next `yield` at each `step()`.

    The end of `with` kills the child, so whatever it has open by then is never closed.
    """

    def __init__(self, steps, *arguments):
        self._pipe, theirs = multiprocessing.Pipe()
        with warnings.catch_warnings(action="ignore"):  # Newer Pythons warn if there are threads.
            self.pid = os.fork()
        if not self.pid:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(2 * LIMIT)
                _serve(theirs, steps(*arguments))
            finally:
                os._exit(1)
        theirs.close()

    def begin_step(self):
        self._pipe.send(None)

    def end_step(self):
        """Returns what the child has yielded, or raises what it has raised."""
        assert self._pipe.poll(LIMIT), "the child hangs"
        value, error = self._pipe.recv()
        if error:
            raise error
        return value

    def step(self):
        self.begin_step()
        return self.end_step()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._pipe.close()


def _serve(pipe, steps):
    while pipe.recv() is None:
        try:
            pipe.send((next(steps, None), None))
        except BaseException as error:
            error.add_note(f"In the child: {traceback.format_exc()}")
            pipe.send((None, error))


def in_child(work, *arguments):
    """Returns `work(*arguments)` from a child, which is then killed."""

    def steps():
        yield work(*arguments)

    with Child(steps) as child:
        return child.step()


def crash(steps, *arguments):
    """Kill a child at its generator's first `yield`."""
    with Child(steps, *arguments) as child:
        child.step()
