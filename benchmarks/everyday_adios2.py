"""The everyday workloads that ADIOS2 can do, with its default engine, BP5.

It is a reference and no peer: its files are not HDF5, and it stores each rank's block as it comes.
"""

import shutil

import everyday_data as data
import numpy as np
from adios2 import FileReader, Stream
from everyday_data import COMM, SHAPE, titled, weather
from harness import FOLDER, contest, wanted
from mpi4py import MPI

PATH = FOLDER / "everyday.bp"


def remove():
    COMM.Barrier()
    if COMM.rank == 0:
        shutil.rmtree(PATH, ignore_errors=True)
    COMM.Barrier()


def box(key):
    return [part.start for part in key], [part.stop - part.start for part in key]


def writing(name, write, right):
    def run():
        with Stream(str(PATH), "w", COMM) as stream:
            write(stream)

    def check():
        with FileReader(str(PATH), MPI.COMM_SELF) as file:
            return right(file)

    def stored():
        return sum(part.stat().st_size for part in PATH.iterdir())

    contest(titled(f"{name}, write"), {"ADIOS2": run}, remove, check, COMM, 8, stored)


def reading(name, key, read, right):
    """Reads the array that the ranks wrote with these keys."""
    found = []

    def run():
        with FileReader(str(PATH), COMM) as file:
            found.append(read(file))

    if wanted(name := titled(f"{name}, read")):
        remove()
        with Stream(str(PATH), "w", COMM) as stream:
            stream.write("x", weather()[key].copy(), SHAPE, *box(key))
        contest(name, {"ADIOS2": run}, found.clear, lambda: right(found[0]), COMM, 8)


def array(name, key):
    mine = weather()[key].copy()
    writing(
        name,
        lambda stream: stream.write("x", mine, SHAPE, *box(key)),
        lambda file: np.array_equal(file.read("x"), weather()),
    )
    reading(name, key, lambda file: file.read("x", *box(key)), lambda x: np.array_equal(x, mine))


def small_datasets(name):
    def write(stream):
        for number, rows in enumerate(values):
            stream.write(f"d{number}", rows[mine], rows.shape, [COMM.rank, 0], [1, data.ROW])
            stream.write_attribute("step", np.array([number]), f"d{number}")

    def right(file):
        return np.array_equal([file.read(f"d{number}") for number in range(len(values))], values)

    values, mine = data.small_arrays(data.DATASETS), data.share(COMM.size)
    writing(name, write, right)


def small_slices(name):
    def read(file):
        variable = file.inquire_variable("x")
        return [file.read(variable, corner, [1, data.SLICE]) for corner in corners]

    corners = data.slice_corners()
    reading(name, data.ROWS, read, data.right_slices)


def appends(name):
    def write(stream):
        for frame in values:
            stream.begin_step()
            stream.write("x", frame[key], data.FRAME, *box(key))
            stream.end_step()

    def right(file):
        found = file.read("x", step_selection=[0, data.STEPS])
        return np.array_equal(found.reshape(values.shape), values)

    values = data.frames(data.STEPS, data.FRAME)
    key = data.share(data.FRAME[0]), slice(0, data.FRAME[1])
    writing(name, write, right)


array("plain array by rows", data.ROWS)
if COMM.size > 1:
    array("plain array by column blocks", data.COLUMNS)
small_datasets("600 small datasets")
small_slices("5,000 slices of 8 elements")
appends("80 appends of 100 chunks")
remove()
