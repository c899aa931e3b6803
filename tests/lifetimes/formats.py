"""Raw and HDF5 files behind one interface. A file holds pieces, each named by where it starts."""

import pickle

import numpy as np

import vfd
import vfd.h5


class Raw:
    open = staticmethod(vfd.open)

    @staticmethod
    def read(file):
        return file.read(0, file.eoa)

    @staticmethod
    def append(file, start, data):
        file.write(file.allocate(len(data)), data)

    @staticmethod
    def overwrite(file, start, offset, data):
        addr, half = start + offset, len(data) // 2
        if len(data) % 3:
            file.write(addr, data)
        else:
            file.write_vector(vfd.Vector([addr, addr + half], [half, len(data) - half], data))

    @staticmethod
    def cut(file, start):
        file.set_eoa(start)
        file.truncate()

    @staticmethod
    def dumps(file):
        return pickle.dumps((file.path, file.driver, file.journal, file.version))

    @staticmethod
    def loads(pickled):
        path, driver, journal, version = pickle.loads(pickled)
        return vfd.open(path, driver=driver, journal=journal, version=version)


class Hdf5:
    open = vfd.h5.File
    dumps, loads = pickle.dumps, pickle.loads

    @staticmethod
    def read(file):
        return b"".join(file[name][...].tobytes() for name in sorted(file, key=int))

    @staticmethod
    def append(file, start, data):
        chunks = None if len(data) % 2 else (min(len(data), 1000),)
        file.create_dataset(str(start), data=np.frombuffer(data, "u1"), chunks=chunks)

    @staticmethod
    def overwrite(file, start, offset, data):
        file[str(start)][offset : offset + len(data)] = np.frombuffer(data, "u1")

    @staticmethod
    def cut(file, start):
        del file[str(start)]
