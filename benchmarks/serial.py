"""One process: single pieces, vectors, and HDF5 slices."""

import os
from functools import partial

import h5py
import numpy as np
import peers
from harness import FOLDER, contest, wanted
from mpi4py import MPI

import vfd

MIB = 1 << 20
PATH = FOLDER / "serial.bin"
RANDOM = np.random.default_rng(0)


def both_ways(name, contenders, file_size, places, nbytes):
    """`places(file)` is what the pieces hold, back to back. A contender takes (way, data)."""
    if not wanted(f"{name}, read", f"{name}, write"):
        return
    old = np.resize(RANDOM.integers(1, 255, 1_000_003, np.uint8), file_size)
    old.tofile(PATH)
    data = np.empty(nbytes, np.uint8)

    def right():
        return np.array_equal(places(np.fromfile(PATH, np.uint8)), data)

    def changed():
        np.add(data, 1, out=data)

    for way, reset in ("read", partial(data.fill, 0)), ("write", changed):
        runs = {who: partial(run, way, data) for who, run in contenders.items()}
        contest(f"{name}, {way}", runs, reset, right)


def scalars(name, size, count):
    def ours(way, data):
        with vfd.open(PATH, "r+") as file:
            move = file.read_into if way == "read" else file.write
            for number, piece in enumerate(data.reshape(count, size)):
                move(number * size, piece)

    def system(way, data):
        fd = os.open(PATH, os.O_RDWR)
        for number, piece in enumerate(data.reshape(count, size)):
            if way == "read":
                os.preadv(fd, (piece,), number * size)
            else:
                os.pwrite(fd, piece, number * size)
        os.close(fd)

    both_ways(name, {"vfd": ours, "system call": system}, size * count, np.asarray, size * count)


def vector(name, count, sizes, *, shuffled=False, alone=False):
    """Each piece is followed by a gap of its own size."""
    if not wanted(f"{name}, read", f"{name}, write"):
        return
    lengths = np.broadcast_to(sizes, count)
    addrs = 2 * (np.cumsum(lengths) - lengths)
    addrs = RANDOM.permutation(addrs) if shuffled else addrs

    def places(file):
        if np.ndim(sizes):
            return file[np.repeat(np.tile([True, False], count), np.repeat(sizes, 2))]
        return file.reshape(-1, sizes)[addrs // sizes].ravel()

    def ours(way, data):
        with vfd.open(PATH, "r+") as file:
            getattr(file, f"{way}_vector")(vfd.Vector(addrs, sizes, data))

    contenders = {"vfd": ours, "sieve limit": lambda way, data: peers.sieve_limit(PATH, way)}
    if not alone:
        contenders["HDF5 sec2"] = lambda way, data: peers.sec2_vector(PATH, way, addrs, sizes, data)
    if not (alone or shuffled):  # A view needs sorted pieces. Building its type is not timed.
        filetype = peers.indexed_type(addrs, sizes)
        contenders["MPI-IO"] = lambda way, data: peers.mpi_io(
            MPI.COMM_SELF, PATH, way, filetype, data
        )
    both_ways(name, contenders, 2 * int(lengths.sum()), places, int(lengths.sum()))


def slices(name, key, rows=4096, chunks=None):
    if not wanted(f"{name}, read", f"{name}, write"):
        return
    whole = np.arange(rows * 4096, dtype="f8").reshape(rows, 4096)
    with h5py.File(PATH, "w") as file:
        offset = file.create_dataset("d", data=whole, chunks=chunks).id.get_offset()
    values, got = whole[key].copy(), {}

    def through(library, way):
        with library.File(PATH, "r" if way == "read" else "r+") as file:
            if way == "read":
                got["values"] = file["d"][key]
            else:
                file["d"][key] = values

    def mapped(way):
        array = np.memmap(PATH, "f8", "r+", offset, whole.shape)
        if way == "read":
            got["values"] = np.array(array[key])
        else:
            array[key] = values

    def stored():
        whole[key] = values
        with h5py.File(PATH) as file:
            return np.array_equal(file["d"], whole)

    for way, reset, check in (
        ("read", got.clear, lambda: np.array_equal(got["values"], values)),
        ("write", lambda: np.add(values, 1, out=values), stored),
    ):
        contenders = {"vfd": partial(through, vfd.h5, way), "h5py": partial(through, h5py, way)}
        contenders |= {} if chunks else {"memmap limit": partial(mapped, way)}
        contest(f"{name}, {way}", contenders, reset, check)


def tiny_datasets(name, count):
    got = []

    def write(library):
        with library.File(PATH, "w") as file:
            for number in range(count):
                file.create_dataset(f"d{number}", data=np.full(10, number))

    def read(library):
        with library.File(PATH) as file:
            got[:] = [file[f"d{number}"][...] for number in range(count)]
        return got

    def right(found):
        return np.array_equal(found, np.repeat(np.arange(count), 10).reshape(-1, 10))

    libraries = {"vfd": vfd.h5, "h5py": h5py}
    runs = {who: partial(write, library) for who, library in libraries.items()}
    contest(f"{name}, write", runs, lambda: PATH.unlink(True), lambda: right(read(h5py)))
    write(h5py)
    runs = {who: partial(read, library) for who, library in libraries.items()}
    contest(f"{name}, read", runs, got.clear, lambda: right(got))


scalars("one piece of 128 MiB", 128 * MIB, 1)
scalars("10,000 pieces of 4 KiB, one by one", 4096, 10_000)
vector("vector 1M x 64 B, sorted", MIB, 64)
vector("vector 1M x 64 B, shuffled", MIB, 64, shuffled=True)
vector("vector 1M x 8..120 B", MIB, RANDOM.integers(8, 121, MIB))
vector("vector 128k x 512 B", MIB // 8, 512)
vector("vector 16k x 4 KiB", MIB // 64, 4096)
vector("vector 10M x 64 B, sorted", 10 * MIB, 64, alone=True)
slices("h5 every second column", np.s_[:, ::2])
slices("h5 half the columns", np.s_[:, :2048])
slices("h5 64 columns", np.s_[:, 100:164])
slices("h5 one column", np.s_[:, 100])
slices("h5 whole array", np.s_[...])
slices("h5 whole array in 256 chunks", np.s_[...], chunks=(256, 256))
slices("h5 every second column, 10 x the rows", np.s_[:, ::2], rows=40960)
tiny_datasets("h5 2,000 tiny datasets", 2000)
PATH.unlink(True)
