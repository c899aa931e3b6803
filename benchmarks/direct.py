"""A large synced write through the direct driver, against posix."""

import ctypes
import mmap
import os
import time
from functools import partial

import numpy as np
from harness import FOLDER, contest, report, wanted

import vfd

SIZE = 512 << 20
PATH = FOLDER / "direct.bin"


def cached_share():
    """The percentage of the file's pages that are in the page cache."""
    with open(PATH, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        start = np.frombuffer(mapped, np.uint8).ctypes.data
        pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), np.uint8)
        mincore = ctypes.CDLL(None).mincore
        mincore.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
        assert mincore(start, len(mapped), pages.ctypes.data) == 0
    return 100 * float((pages & 1).mean())


def synced_write(name, memory, header):
    if not wanted(f"{name}, write"):
        return
    data = np.frombuffer(memory(SIZE), np.float64)
    np.random.default_rng(0).random(out=data)
    seconds, shares, order = {}, {}, []

    def write(who, driver):
        order.append(who)
        began = time.process_time()
        with vfd.open(PATH, "w", driver=driver) as file:
            file.write(file.allocate(header + SIZE) + header, data)
            file.flush()
        seconds.setdefault(who, []).append(time.process_time() - began)

    def reset():
        PATH.unlink(missing_ok=True)
        os.sync()

    def check():
        who = order[-1]
        shares[who] = max(shares.get(who, 0), cached_share())
        return np.array_equal(np.fromfile(PATH, data.dtype, offset=header), data)

    drivers = {"vfd": "direct", "posix": "posix"}
    contenders = {who: partial(write, who, driver) for who, driver in drivers.items()}
    contest(f"{name}, write", contenders, reset, check, None, 5)
    for who in drivers:
        report(f"{name}: processor ms", who, min(seconds[who]) * 1e3)
        report(f"{name}: % left in the page cache", who, shares[who])
    reset()


# Neither the first one's memory nor its address is aligned, so each byte takes a copy.
synced_write("512 MiB synced", partial(np.empty, dtype=np.uint8), 128)
synced_write("512 MiB synced, aligned", partial(mmap.mmap, -1, flags=mmap.MAP_PRIVATE), 0)
