"""What most HDF5 programs do, and the same at ten times the size. In one process, or on ranks."""

import shutil
from contextlib import nullcontext

import everyday_data as data
import numpy as np
from everyday_data import COMM, SHAPE, titled, weather
from h5_contest import OPENERS, PATH, block, prepare, reading, writing
from harness import wanted


def array(name, key, *, together=True, **layout):
    def context(dataset):
        return block(dataset) if together else nullcontext()

    def write(file):
        dataset = file.create_dataset("x", SHAPE, "f4", **layout)
        with context(dataset):
            dataset[key] = mine

    def read(file):
        with context(dataset := file["x"]):
            return dataset[key]

    def fill(file):
        file.create_dataset("x", data=weather(), **layout)

    if wanted(titled(f"{name}, write")):
        mine = weather()[key].copy()
        writing(name, write, lambda file: np.array_equal(file["x"], weather()))
    if wanted(titled(f"{name}, read")):
        reading(name, fill, read, lambda found: np.array_equal(found, weather()[key]))


def small_datasets(name):
    def write(file):
        for number, rows in enumerate(values):
            dataset = file.create_dataset(f"d{number}", rows.shape, "f4")
            dataset.attrs["step"] = number
            dataset[COMM.rank] = rows[COMM.rank]

    def right(file):
        datasets = [file[f"d{number}"] for number in range(len(values))]
        steps = [dataset.attrs["step"] for dataset in datasets]
        return steps == list(range(len(values))) and np.array_equal(
            [d[()] for d in datasets], values
        )

    values = data.small_arrays(data.DATASETS)
    writing(name, write, right)


def small_slices(name):
    def read(file):
        dataset = file["x"]
        return [dataset[row, column : column + data.SLICE] for row, column in corners]

    if wanted(titled(f"{name}, read")):
        corners = data.slice_corners()
        reading(name, lambda file: file.update(x=weather()), read, data.right_slices)


def appends(name, steps, frame):
    """Each step grows the dataset by a frame of 100 chunks, and every rank writes its rows."""

    def write(file):
        layout = {"maxshape": (None, *frame), "chunks": (1, frame[0] // 10, frame[1] // 10)}
        dataset = file.create_dataset("x", (0, *frame), "f4", **layout)
        for step in range(steps):
            dataset.resize(step + 1, 0)
            with block(dataset):
                dataset[step, mine] = values[step, mine]

    if wanted(titled(f"{name}, write")):
        values, mine = data.frames(steps, frame), data.share(frame[0])
        writing(name, write, lambda file: np.array_equal(file["x"], values))


def reopening(name, count, *, seen):
    """`seen` is for a file that this process closed last, as at a simulation's next output."""

    def fill(file):
        file.update({f"d{number}": rows for number, rows in enumerate(values[:count])})

    def restore():
        if COMM.rank == 0:
            PATH.unlink(True)
            shutil.copy(original, PATH)
        COMM.Barrier()
        for opener in OPENERS.values() if seen else ():
            opener("r+").close()

    def write(file):
        dataset = file.create_dataset(f"d{count}", values[count].shape, "f4")
        dataset[COMM.rank] = values[count, COMM.rank]

    def right(file):
        numbers = [*range(0, count, count // 20), count]
        found = [file[f"d{number}"][()] for number in numbers]
        return len(file) == len(values) and np.array_equal(found, values[numbers])

    if wanted(titled(f"{name}, write")):
        values, original = data.small_arrays(count + 1), PATH.with_suffix(".old")
        prepare(fill)
        if COMM.rank == 0:
            PATH.replace(original)
        writing(name, write, right, mode="r+", reset=restore)


array("gzip array", data.ROWS, chunks=(360, 360), compression=4, shuffle=True)
array("array of 900 chunks", data.ROWS, chunks=(120, 120))
array("plain array by rows", data.ROWS, together=False)
if COMM.size > 1:
    array("plain array by column blocks", data.COLUMNS)
small_datasets("600 small datasets")
small_slices("5,000 slices of 8 elements")
appends("80 appends of 100 chunks", data.STEPS, data.FRAME)
reopening("reopen 600 datasets and add one", data.DATASETS, seen=True)
reopening("open 600 unseen datasets and add one", data.DATASETS, seen=False)
if COMM.size > 1:
    appends("small appends", 100, (100, 100))
    appends("small appends, 10 x as many", 1000, (100, 100))
    reopening("reopen 6,000 datasets and add one", 10 * data.DATASETS, seen=True)
    reopening("open 6,000 unseen datasets and add one", 10 * data.DATASETS, seen=False)
