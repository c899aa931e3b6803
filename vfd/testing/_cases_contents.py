"""Group I: whose a buffer is, and bytes that a driver may be tempted to treat specially."""

import numpy as np

from ._case import alone, once
from ._sparse import FORMS, read_as, write_as
from ._trial import Trial, noise

_SIZES = (3, 512, 4096, 65536, 70_001)
_CONTENTS = {
    "zeros": b"\0",
    "0xFF": b"\xff",
    "line ends": b"a\r\nb\n\r\x1a \t",
    "every byte value": bytes(range(256)),
}


@once("I the caller reuses its buffer after", FORMS)
def reused_buffers(t: Trial, form: str) -> None:
    """Overwrites each buffer as soon as the write or read returns. The driver must have copied the
    bytes, and must leave the data of a write as it was.
    """
    share = 1 << 18
    model = np.zeros((t.size, share), np.uint8)
    places = list(zip((1, 512, 4096, 65536, 131072), _SIZES, strict=True))
    with t.create(model.size) as file:
        for addr, size in places:
            model[:, addr : addr + size] = buffer = noise(size, size)
            write_as(form, file, t.rank * share + addr, buffer)
            t.equal(buffer, noise(size, size), "the caller's buffer after the write")
            buffer[:] = 0xFF
        for addr, size in 2 * places:
            buffer = np.full(size, 0xFF, np.uint8)
            read_as(form, file, t.rank * share + addr, buffer)
            t.equal(buffer, model[t.rank, addr : addr + size], "the file", t.rank * share + addr)
            buffer[:] = 0xFF
    t.stored(model)


@alone("I a file of", _CONTENTS)
def special_contents(t: Trial, name: str) -> None:
    """Writes such bytes at the end of the file and over other data, and then changes one byte.
    A driver that skips, strips, translates or shares blocks by their contents must get it right.
    """
    size = (1 << 17) + 5
    special = np.resize(np.frombuffer(_CONTENTS[name], np.uint8), size)
    with t.create(size) as file:
        file.write(0, special)
        t.equal(file.eof, size, "the stored size")
    t.stored(special)
    for form in FORMS:
        model = noise(size)
        t.seed(model)
        with t.open("r+") as file:
            for addr, count in ((size - 3, 3), (7, 1), (0, size)):
                model[addr : addr + count] = special[:count]
                write_as(form, file, addr, special[:count])
                t.holds(file, model)
            model[4096] = 7
            file.write(4096, b"\7")
        t.stored(model)


@alone("I files of sizes near 0 and near a block's")
def exact_sizes(t: Trial) -> None:
    """Makes a file of each size, which must exist and have exactly that size when reopened."""
    for size in (0, 1, 511, 512, 4095, 4096, 4097, 65535, 65536, 65537, 0):
        t.seed(noise(size))
        t.equal(t.exists(), True, f"whether a file of {size} bytes exists")
        if size < 2:
            with t.raises(FileExistsError):
                t.open("x")
        t.stored(noise(size))


@alone("I small appends, and rewrites of the same bytes")
def appends(t: Trial) -> None:
    """Appends 300 records, and after each rewrites a counter at the start, with no read between."""
    model = noise(4 + 300 * 37)
    with t.create(4) as file:
        for number in range(300):
            addr = file.allocate(37)
            file.write(addr, model[addr : addr + 37])
            model[:4] = noise(4, number)
            file.write(0, model[: 4 - number % 2 * 2 * (number < 299)])
        t.equal(file.eof, len(model), "the stored size")
    t.stored(model)


@alone("I two readers of one file", needs="")
def two_readers(t: Trial) -> None:
    """Two readers take turns, and one goes on after the other has closed."""
    model = noise(9000)
    t.seed(model)
    with t.open("r") as one:
        with t.open("r") as two:
            for file, addr in ((one, 0), (two, 5000), (one, 100), (two, 5100)):
                t.equal(file.read(addr, 100), model[addr : addr + 100], "the file", addr)
        t.holds(one, model)


@once("I the storage, read by a way round the driver", needs="writable stored_bytes")
def way_round(t: Trial) -> None:
    """Compares what `stored_bytes` finds with what was written. Most other cases do so as well."""
    model = noise(150_000)
    t.seed(model)
    t.stored(model)
