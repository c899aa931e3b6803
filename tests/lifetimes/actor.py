"""A process that takes commands. The first one only forks, which spares the others their imports.

Nothing here catches an exception that ends the program, since what Python does then is under test.
"""

import codecs
import fcntl
import gc
import os
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from contextlib import ExitStack
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import h5py
from locks import flock_as_on_nfs

import vfd

from .formats import Hdf5, Raw
from .interrupting import interrupted
from .setting import DRIVERS, GROUP, Setting

FLOCKS = {"ordinary": fcntl.flock, "nfs": flock_as_on_nfs, "gpfs": lambda fd, operation: None}
files = {}


class Actor:
    def __init__(self, channel):
        self.channel = channel

    def serve(self):
        """Returns the arguments of `end`."""
        while True:
            try:
                command, arguments = self.channel.recv()
            except EOFError:
                os._exit(0)
            if command == "end":
                return arguments
            answer = self.answer(command, arguments)  # A fork changes the channel.
            self.channel.send(answer)

    def answer(self, command, arguments):
        try:
            return getattr(self, command)(*arguments), None
        except Exception as error:
            kinds = [kind.__name__ for kind in type(error).__mro__]
            return None, (kinds, traceback.format_exc())

    # Processes

    def fork(self):
        """Parent and child both answer, each on its own channel."""
        channel = Connection(recv_handle(self.channel))
        if pid := os.fork():
            channel.close()
            return pid
        self.channel.close()
        self.channel = channel
        return os.getpid()

    def reap(self, pid):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def become(self, setting, user, output):
        self.setting, self.format = setting, Hdf5 if setting.hdf5 else Raw
        with open(output, "ab") as file:
            os.dup2(file.fileno(), 2)
        fcntl.flock = FLOCKS[setting.locks]
        if setting.driver == "mpio":
            vfd.load_mpi()
        if user:
            codecs.lookup("utf-8-sig")  # That user may be unable to import it.
            os.umask(0o027)
            os.setgroups([])
            os.setgid(GROUP)
            os.setuid(user)

    # Files

    def _open(self, path, mode="r", **how):
        return self.format.open(path, mode, driver=self.setting.get_driver(mode in "wx"), **how)

    def open(self, key, path, mode, how):
        files[key] = self._open(path, mode, **how)

    def look(self, path, journal=False):
        with self._open(path, journal=journal) as file:
            return self.format.read(file)

    def use(self, key, what, *arguments):
        return getattr(self.format, what)(files[key], *arguments)

    def unpickle(self, key, pickled):
        files[key] = self.format.loads(pickled)

    def flush(self, key):
        files[key].flush(sync=False)

    def refresh(self, key):
        return files[key].refresh()

    def close(self, key, how="close"):
        file = files.pop(key)
        if how == "with":
            with file:
                pass
        elif how != "drop":
            getattr(file, how)()

    def recover(self, path):
        return vfd.recover(path, driver=self.setting.get_driver(False))

    def delete(self, path):
        vfd.delete(path, driver=self.setting.get_driver(False))

    def stock_w(self, path, data):
        with h5py.File(path, "w") as file:
            Hdf5.append(file, 0, data)

    # In the middle of a call

    def killed_in(self, moment, command, *arguments):
        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        with interrupted(moment, die):
            getattr(self, command)(*arguments)
        die()

    def flushed_in(self, moment, by, key, path, *change):
        """Returns what a reader saw once that flush had returned, or None if none did."""
        seen = []

        def flush(*_):
            try:
                self.flush(key)
            except RuntimeError:
                assert by == "signal"
            else:
                seen.append(self.look(path, journal=True))

        def start_the_thread():
            thread.start()
            thread.join(0.01)  # It should be waiting for the write. If not, let it do its harm.

        thread = threading.Thread(target=flush)
        signal.signal(signal.SIGUSR1, flush)
        event = start_the_thread if by == "thread" else lambda: signal.raise_signal(signal.SIGUSR1)
        with interrupted(moment, event):
            self.use(key, *change)
        if thread.ident:
            thread.join(30)
            assert seen
        return seen[0] if seen else None


def end(how, held):
    """The files are `held` by "with", by a "local" variable or by a "global" one."""
    local = dict(files)
    if held == "local":
        files.clear()
    with ExitStack() as stack:
        for file in local.values() if held == "with" else ():
            stack.enter_context(file)
        if how.startswith("SIG"):
            signal.raise_signal(getattr(signal, how))
        elif how != "return":
            exec(how, {"os": os, "sys": sys})


def warm_up():
    """Import all that is imported late, since another user may be unable to read it."""
    actor = Actor(None)
    for driver in sorted(set(DRIVERS) - {"mpio"}):
        for actor.format in Raw, Hdf5:
            actor.setting = setting = Setting(driver, actor.format is Hdf5)
            with tempfile.TemporaryDirectory() as folder:
                path = os.path.join(folder, setting.file_name("f"))
                actor.open(0, path, "w", {"journal": setting.can_stage})
                actor.use(0, "append", 0, bytes(5000))
                actor.use(0, "overwrite", 0, 0, b"new")
                actor.close(0)
                actor.look(path, journal=True)
    gc.freeze()  # An exit is then several times as quick.


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has it ignored.
    warm_up()
    end(*Actor(Connection(int(sys.argv[1]))).serve())
