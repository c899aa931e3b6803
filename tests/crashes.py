"""Jobs of several commits, and ways to interrupt one at each call into the operating system.

A job takes a path, a function that it calls after each commit, and keywords for opening. Its
`states` are what the file must hold: before the job, and after each commit.
"""

import errno
import itertools
import mmap
import os
import shutil
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
from helpers import driver_named, get, names, noise, put

import vfd
from vfd._file.journal import writer

CHANGES = {
    *("open", "close", "pwrite", "pwritev", "write", "writev", "truncate", "ftruncate"),
    *("fsync", "fdatasync", "replace", "rename", "link", "unlink", "utime", "chmod", "flock"),
}
LOOKS = {"pread", "preadv", "read", "fstat"}
OS = ("posix", "fcntl")
MPI_IO = {f"MpioHandle.{name}" for name in ("write", "truncate", "flush", "merge", "close")}


def at_each_call(action, calls=CHANGES):
    """Have `action(name)` run before each such system call. If it raises, so does the call."""

    def watch(frame, event, function):
        if event == "c_call":
            of_a_file = function.__qualname__.startswith(("FileIO.", "Buffered"))
            if function.__name__ in calls and (of_a_file or function.__module__ in OS):
                action(function.__name__)
        # The profiler does not see calls into mpi4py, so take the methods that make them.
        elif event == "call" and frame.f_code.co_qualname in MPI_IO:
            action(frame.f_code.co_name)

    threading.setprofile(action and watch)
    sys.setprofile(action and watch)


class Raw:
    """It appends, overwrites in every form of request, cuts the file and grows it again."""

    def __init__(self, mode):
        self.mode, self.old = mode, noise(3000) + bytes(600)
        model = bytearray(self.old if mode == "r+" else b"")
        self.states = [self.old if mode != "x" else b""]
        for transaction in self.transactions():
            for size, addrs, length, seed, _ in transaction:
                model[:] = model[:size].ljust(size, b"\0")
                for i, addr in enumerate(addrs):
                    model[addr : addr + length] = noise(len(addrs) * length, seed)[i * length :][
                        :length
                    ]
            self.states.append(bytes(model))

    @staticmethod
    def transactions():
        """Each write as (the file's size, addresses, length, seed, form)."""
        yield [(5000, [3300], 1700, 1, "one"), (5000, [0], 700, 2, "one")]
        yield [
            (5000, range(100, 4900, 800), 30, 3, "vector"),
            (5000, [90], 100, 4, "one"),
            (5000, [90], 100, 5, "one"),
            (5000, range(2, 4802, 4), 1, 6, "collective"),
        ]
        yield [(1200, [1100], 100, 7, "one"), (6000, [2000, 5000], 1000, 8, "vector")]
        yield [(2500, [0, 1500], 600, 9, "collective")]

    def prepare(self, path, driver):
        if self.mode != "x":
            put(path, self.old, driver)

    def run(self, path, committed, barrier=True, **how):
        with vfd.open(path, self.mode, **how) as file:
            rank, ranks = file.team.rank, file.team.size
            for number, transaction in enumerate(self.transactions()):
                if number:
                    file.flush(sync=False)
                    committed()
                for turn, (size, addrs, length, seed, form) in enumerate(transaction):
                    if size != file.eoa:
                        file.set_eoa(size)
                        file.truncate()
                    data = np.frombuffer(noise(len(addrs) * length, seed), f"V{length}")
                    mine = np.s_[rank::ranks]
                    vector = vfd.Vector(np.array(addrs)[mine], length, data[mine].copy())
                    if form == "collective":
                        file.write_selection(vector, transfer="collective")
                    elif form == "vector":
                        file.write_vector(vector)
                    elif rank == (ranks - turn) % ranks:
                        file.write(addrs[0], data)
                    if file.team.comm and barrier:
                        file.team.comm.Barrier()  # Not a step: only the clock orders the ranks.
                    else:
                        file.team.barrier("the next write")
        committed()

    def read(self, path):
        return get(path)

    def read_recovered(self, path):
        plain = vfd.open(path).driver.name == "posix"
        return Path(path).read_bytes() if plain else get(path)


class Hdf5:
    """It appends, overwrites, deletes, and rewrites compressed chunks."""

    def __init__(self, libver):
        self.libver, self.mode = libver, "r+"
        self.grid = np.frombuffer(noise(4 * 200), "u1").reshape(4, 200)
        self.states = [self.state(step) for step in range(3)]

    def state(self, step):
        series = [[1] * 50, [2] * 50, [3] * 50, [4] * 50][: 2 * step]
        fields = {"series": series, "flat": [step] * 64, "zipped": (self.grid >> step).tolist()}
        return fields | {f"only at {step}": [step] * 300}

    def prepare(self, path, driver):
        with vfd.h5.File(path, "w", driver=driver, libver=self.libver) as file:
            file.create_dataset("series", (0, 50), "i4", maxshape=(None, 50), chunks=(3, 50))
            file["flat"], file["only at 0"] = [0] * 64, [0] * 300
            file.create_dataset("zipped", data=self.grid, chunks=(2, 200), compression="gzip")

    def run(self, path, committed, comm=None, **how):
        rank, ranks = (comm.rank, comm.size) if comm else (0, 1)
        with vfd.h5.File(path, "r+", comm=comm, libver=self.libver, **how) as file:
            for step in (1, 2):
                if step > 1:
                    file.flush()
                    committed()
                file["series"].resize(2 * step, axis=0)
                for row in range(2 * step - 2, 2 * step)[rank::ranks]:
                    file["series"][row] = row + 1
                file["flat"][rank::ranks] = step
                del file[f"only at {step - 1}"]
                file[f"only at {step}"] = [step] * 300
                zipped = file["zipped"]
                with zipped.collective:
                    zipped[rank::ranks] = self.grid[rank::ranks] >> step
        committed()

    def read(self, path, opener=None):
        with (opener or vfd.h5.File)(path) as file:
            return {name: file[name][...].tolist() for name in file}

    def read_recovered(self, path):
        plain = Path(path).parent.with_name("plain.h5")
        plain.write_bytes(get(path))
        return self.read(plain, h5py.File)


def job_named(name):
    kind, _, variant = name.partition(" ")
    return Raw(variant) if kind == "raw" else Hdf5(variant)


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def restore(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(folder)
    for name, data in files.items():
        Path(folder, name).write_bytes(data)


def check_wreck(job, path, commits, *, exact=False):
    """The file shows the last commit that returned, or the next. Returns the number of that one."""
    allowed = job.states[commits : commits + 2 - exact]
    if job.mode == "x" and not commits and not os.path.exists(f"{path}.vfd-journal"):
        return 0  # It was being created, so there is no commit to show.
    before = files_of(path.parent)
    found = job.read(path)
    assert found in allowed, f"after {commits} commits"
    assert files_of(path.parent) == before, "a reader wrote something"
    vfd.recover(path)
    assert job.read_recovered(path) == found
    assert not [name for name in names(path.parent) if "journal" in name]
    return commits + allowed.index(found)


def in_a_child(work, interruption, number, calls=CHANGES):
    """Interrupt `work` at its nth call. Returns whether it got that far, and whether it raised."""
    if not (child := os.fork()):
        counter = itertools.count()
        at_each_call(lambda name: next(counter) == number and interruption(), calls)
        try:
            work()
        except OSError as error:
            os._exit(1 if error.errno == errno.ENOSPC else 99)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(99)
        sys.setprofile(None)
        os._exit(2 if next(counter) > number else 0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (-9, 0, 1, 2), (number, status)
    return status != 0


def kill():
    os.kill(os.getpid(), 9)


def fail():
    raise OSError(errno.ENOSPC, "injected")


def sweep(job_name, driver_name, how, every=1):
    """Kill the job, or fail it, at each call in turn. Then the same for its recovery."""
    job, driver, path = job_named(job_name), driver_named(driver_name), Path("run/f").absolute()
    interruption, calls = (kill, CHANGES) if how == "kill" else (fail, CHANGES | LOOKS)
    writer.FULL_RECORDS = 24  # So that the log is replaced on the way.
    commits = mmap.mmap(-1, 1)
    restore("run", {})
    job.prepare(path, driver)
    start, seen, worst = files_of("run"), set(), None

    def committed():
        commits[0] += 1

    for number in itertools.count(0, int(every)):
        restore("run", start)
        commits[0] = 0
        work = lambda: job.run(path, committed, driver=driver, journal=True)  # noqa: E731
        interrupted = in_a_child(work, interruption, number, calls)
        wreck = files_of("run")
        try:
            seen.add(shown := check_wreck(job, path, commits[0]))
        except BaseException as error:
            error.add_note(f"at call {number}")
            raise
        if how == "kill" and shown == len(job.states) - 2:
            worst = wreck if "f.vfd-journal" in wreck else worst
        if not interrupted:
            break
    assert seen == set(range(len(job.states))) and number > 30, (seen, number)
    for interruption in (kill, fail) if worst else ():
        for number in itertools.count(0, int(every)):
            restore("run", worst)
            interrupted = in_a_child(lambda: vfd.recover(path), interruption, number)
            check_wreck(job, path, len(job.states) - 2, exact=True)
            if not interrupted:
                break
        assert number >= 5


if __name__ == "__main__":
    import vfd.h5

    vfd.available_drivers()
    sweep(*sys.argv[1:])
