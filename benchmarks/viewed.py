"""The writer that `viewers.py` watches. For each line of input it flushes a row, and says which."""

import sys

import h5py

import vfd

path, how = sys.argv[1:]
swmr = how == "swmr"
with (
    h5py.File(path, "w", libver="latest") if swmr else vfd.h5.File(path, "w", journal=True) as file
):
    dataset = file.create_dataset("x", (1, 1000), "f4", maxshape=(None, 1000), chunks=(16, 1000))
    if swmr:
        file.swmr_mode = True
    file.flush()
    print(0, flush=True)
    for number, _ in enumerate(sys.stdin, 1):
        dataset.resize(number + 1, 0)
        dataset[number] = number
        file.flush()
        print(number, flush=True)
