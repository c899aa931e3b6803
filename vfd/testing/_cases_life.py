"""Group E: opening, sizes, holes, locks and closing."""

import io
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np

import vfd

from ._case import case, once
from ._trial import Trial, noise


@once(
    "E mode",
    ["r", "r+", "w", "x", "w-", "a"],
    ["existing", "missing"],
    title="opening a file that is {1}",
)
def modes(t: Trial, mode: str, state: str) -> None:
    """Opens in that mode, and appends if it writes. Modes r and r+ need the file, x and w- refuse
    it, and only w empties it. A refused open must change nothing.
    """
    old = noise(700).tobytes()
    if state == "existing":
        t.seed(old)
    refused = {"existing": ("x", "w-"), "missing": ("r", "r+")}[state]
    if mode in refused:
        with t.raises(FileExistsError if state == "existing" else FileNotFoundError):
            t.open(mode)
        t.equal(t.exists(), state == "existing", "whether the file exists")
    else:
        old = old if state == "existing" and mode != "w" else b""
        with _linked(t), t.open(mode) as file:
            t.equal((file.eoa, file.eof), (len(old), len(old)), "(eoa, eof)")
            if mode != "r":
                file.write_same(file.allocate(3), b"new")
                old += b"new"
    if state == "existing" or mode not in refused:
        t.stored(old)


@contextmanager
def _linked(t: Trial) -> Iterator[None]:
    """With a second name, a wrapper's old file is not set aside, so the driver must empty it."""
    with ExitStack() as afterwards:
        if isinstance(t.driver, vfd.Wrapper) and t.comm is None:
            with suppress(OSError):
                os.link(t.path, second := f"{t.path}.second")
                afterwards.callback(os.unlink, second)
        yield


@once("E access and delete")
def access_and_delete(t: Trial) -> None:
    """`access` must tell whether the file exists, and change nothing. `delete` must remove it, and
    raise FileNotFoundError the second time.
    """
    where = {"driver": t.driver, "comm": t.comm}
    t.equal(vfd.access(t.path, **where), vfd.Access(False, False, False), "access")
    t.seed(noise(2000))
    files = t.driver.files(t.path)
    t.equal(vfd.access(t.path, **where), vfd.Access(True, True, True), "access")
    t.stored(noise(2000))
    t.delete()
    t.equal(vfd.access(t.path, **where), vfd.Access(False, False, False), "access")
    t.equal([name for name in files if (t.folder / name).exists()], [], "what delete left")
    with t.raises(FileNotFoundError):
        vfd.delete(t.path, **where)


@once("E a second writer", needs="writable locking")
def second_writer(t: Trial) -> None:
    """While a writer has the file open, another writer and `delete` must raise BlockingIOError and
    change nothing. A reader must get in.
    """
    model = noise(900)
    t.seed(model)
    with t.open("r+") as file:
        for mode in ("w", "r+", "a"):
            with t.raises(BlockingIOError):
                t.open(mode)
        with t.raises(BlockingIOError):
            vfd.delete(t.path, driver=t.driver, comm=t.comm)
        with t.open("r") as reader:
            t.holds(reader, model)
        t.holds(file, model)
    t.open("r+").close()
    t.stored(model)


@case("E w on a longer file")
def w_on_longer(t: Trial) -> None:
    """Mode w empties an old, longer file, and no rank's first write may be lost to that."""
    t.seed(noise(50_000))
    model = noise(100 * t.size, 1)
    with t.create(len(model)) as file:
        file.write(100 * t.rank, model[100 * t.rank :][:100], **t.how)
        t.barrier()
        t.equal(file.eof, len(model), "eof")
    t.stored(model)


@once("E eoa, eof and truncate")
def sizes(t: Trial) -> None:
    """Shrinks and grows a file with `truncate`, and grows it by closing. What was cut off must come
    back as zeros.
    """
    model = noise(3000)
    with t.open("w") as file:
        addrs = [file.allocate(5), file.allocate(0), file.allocate(2936, align=64)]
        t.equal((addrs, file.eoa, file.eof), ([0, 5, 64], 3000, 0), "(addresses, eoa, eof)")
        file.write_same(0, model)
        for size in (1025, 1024, 2600, 0, 700):
            file.set_eoa(size)
            file.truncate()
            model = np.append(model, np.zeros(size, np.uint8))[:size]
            t.equal(file.eof, size, "eof")
            t.holds(file, model)
        file.flush()
        file.set_eoa(1500)
    t.stored(bytes(1500))
    with t.open("r+") as file:
        file.set_eoa(10)
    t.stored(bytes(1500))


@case("E holes and the end")
def holes(t: Trial) -> None:
    """Reads holes, and across the end of the stored data, by every kind of call, into buffers of
    0xFF. Both must give zeros, and reading must not make the file grow.
    """
    model = np.zeros(9000, np.uint8)
    model[4000:4100] = noise(100)
    with t.create(len(model)) as file:
        for stage in ("empty", "written"):
            if stage == "written":
                file.write(4000, model[4000:4100] if t.rank == t.size - 1 else b"", **t.how)
                t.barrier()
            now = model * (stage == "written")
            for first, stop in ((0, 9000), (4050, 4200), (4100, 5000), (8000, 9000), (10, 90)):
                want, count = now[first:stop], (stop - first) // 10
                got = [np.full(stop - first, 0xFF, np.uint8) for _ in range(3)]
                file.read_into(first, got[0], **t.how)
                file.read_vector(vfd.Vector(first + 10 * np.arange(count), 10, got[1]), **t.how)
                whole = vfd.Selection((count, 10))
                parts = [
                    vfd.Part(first, whole[:, i::2], got[2].reshape(-1, 10)[:, i::2]) for i in (0, 1)
                ]
                file.read_selection(*parts, **t.how)
                scalar = np.frombuffer(file.read(first, stop - first, **t.how), np.uint8)
                t.equal(np.concatenate([*got, scalar]), np.tile(want, 4), f"{first} to {stop}")
        t.equal(file.read_same(4090, 20), model[4090:4110], "read_same")
        t.equal(file.eof, 4100, "eof")


@once("E write_same")
def write_same(t: Trial) -> None:
    """All ranks pass the same bytes, and one stores them. Differing ones raise MismatchError."""
    with t.create(8) as file:
        file.write_same(2, b"same")
        t.equal(file.read_same(0, 8), b"\0\0same\0\0", "read_same")
        last = t.size > 1 and t.rank == t.size - 1
        for call in (
            partial(file.write_same, 2, b"Same" if last else b"same"),
            partial(file.write_same, 2 + last, b"same"),
            partial(file.read_same, 0, 4 + last),
        ):
            with t.raises(vfd.MismatchError if t.size > 1 else None):
                call()
    t.stored(b"\0\0same\0\0")


@case("E use after close", needs="")
def after_close(t: Trial) -> None:
    """Closing twice is harmless, and any other call on a closed file raises ValueError."""
    t.seed(noise(10))
    file = t.open("r")
    file.close()
    file.close()
    for call in (partial(file.read, 0, 1, **t.how), file.flush, lambda: file.eof, file.truncate):
        with t.raises(ValueError):
            call()


@case("E a read-only file", needs="")
def read_only(t: Trial) -> None:
    """In mode r, every change must be refused, and a read past the end must give zeros."""
    model = noise(10)
    t.seed(model)
    with t.open("r") as file:
        for call in (
            partial(file.write, 0, b"x", **t.how),
            partial(file.write_vector, vfd.Vector([0], 1, b"x"), **t.how),
            partial(file.write_selection, vfd.Part(0, vfd.Selection(10), model[::-1]), **t.how),
            partial(file.write_same, 0, b"x"),
            partial(file.allocate, 1),
            file.truncate,
        ):
            with t.raises(io.UnsupportedOperation):
                call()
        file.flush()
        file.set_eoa(20)
        t.equal(file.read(5, 15, **t.how), np.append(model[5:], 0 * model), "the bytes")
    t.stored(model)


@case("E two files at once")
def two_files(t: Trial) -> None:
    """Writes to two open files in turn. Handles must not share their state."""
    models = [noise(600 * t.size, seed) for seed in (1, 2)]
    with t.create(600 * t.size) as one, t.open("w", path=t.folder / "other.bin") as two:
        two.allocate(600 * t.size)
        for first in (600 * t.rank, 600 * t.rank + 300):
            for file, model in zip((one, two), models, strict=True):
                file.write(first, model[first:][:300], **t.how)
        t.holds(one, models[0])
        t.holds(two, models[1])


@case("E a split communicator", ranks=2)
def split(t: Trial) -> None:
    """The even and the odd ranks each write a file of their own, at the same time."""
    half = t.comm.Split(t.rank % 2, -t.rank)
    model = noise(700 * half.size, t.rank % 2)
    with t.open("w", comm=half, path=t.folder / f"half{t.rank % 2}.bin") as file:
        file.allocate(len(model))
        file.write(700 * half.rank, model[700 * half.rank :][:700], **t.how)
        t.holds(file, model)
    half.Free()


@case("E read on fewer ranks", ranks=2)
def fewer(t: Trial) -> None:
    """All ranks write a file, and fewer ranks read it."""
    model = noise(1200 * t.size).reshape(-1, t.size)
    with t.create(model.size) as file:
        column = vfd.Selection(model.shape)[:, t.rank]
        file.write_selection(vfd.Part(0, column, model[:, t.rank]), **t.how)
    for readers in (t.size - 1, 1):
        some = t.comm.Split(t.rank < readers)
        with t.open("r", comm=some) as file:
            got = file.read(0, model.size, **t.how)
        some.Free()
        t.equal(got, model, f"the file on {readers} ranks")


@once("E threads")
def threads(t: Trial) -> None:
    """Four threads on each rank write interleaved columns of one file. None may be lost."""
    lanes = 4 * t.size
    model = noise(200 * lanes * 4).view(np.int32).reshape(200, lanes)
    with t.create(model.nbytes) as file:

        def write(lane: int) -> None:
            if lane % 2:
                for row in range(200):
                    file.write(4 * (row * lanes + lane), model[row, lane : lane + 1])
                return
            for rows in (slice(first, first + 20) for first in range(0, 200, 20)):
                column = vfd.Selection(model.shape)[rows, lane]
                file.write_selection(vfd.Part(0, column, model[rows, lane]))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4 * t.rank, 4 * t.rank + 4)))
        t.holds(file, model)


@once(
    "E staged",
    ["commit", "close", "failure"],
    title="how a staged file ends",
    needs="writable staged",
)
def staged(t: Trial, ending: str) -> None:
    """Replaces a file with staged=True. The old file must be whole until the commit, and stay if
    there is none or a write has failed. No temporary file may be left.
    """
    old, new = noise(3000), noise(2000, 1)
    t.seed(old)
    before = t.gather(len(list(t.folder.iterdir())))[0]
    with t.raises(FileExistsError):
        t.open("x", staged=True)
    file = t.open("w", staged=True)
    file.write_same(file.allocate(len(new)), new)
    file.flush()
    t.stored(old)
    if t.driver.capabilities.locking:
        with t.raises(BlockingIOError):
            t.open("w", staged=True)
    if ending == "failure":
        with t.raises(vfd.AddressError if t.rank == t.size - 1 else None):
            file.write(len(new) * (t.rank == t.size - 1), new[:1])
    with t.raises(vfd.AddressError if ending == "failure" else None), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the staged file")
        file.close() if ending == "close" else file.commit()
    t.stored(new if ending == "commit" else old)
    left = list(t.folder.iterdir())
    t.check(len(left) <= before, f"files were left over: {left}")


@once("E staged with no old file", needs="writable staged")
def staged_new(t: Trial) -> None:
    """A staged file must not exist before its commit, nor after `abort`, and be whole after one."""
    model = noise(70_000)
    for mode, commits in (("w", False), ("x", False), ("x", True)):
        file = t.open(mode, staged=True)
        file.write_same(file.allocate(len(model)), model)
        file.flush(sync=False)
        t.equal(t.exists(), False, "whether the file exists before its commit")
        file.commit() if commits else file.abort()
        t.equal(t.exists(), commits, "whether the file exists")
    t.stored(model)
