"""Random programs that all ranks share, on a parallel file and on a serial h5py one in memory."""

import time

import h5py
import numpy as np
import pytest
from helpers import contents, stock_contents

import vfd

RECORD = np.dtype([("a", "i2"), ("b", ">f8")])
FILTERS = [
    {"compression": "gzip"},
    {"compression": "lzf"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"shuffle": True},
]
OPERATIONS = {
    "create": 5,
    "write": 9,
    "resize": 3,
    "delete": 2,
    "attribute": 3,
    "copy": 1,
    "flush": 2,
    "reopen": 1,
    "serial_visit": 1,
    "disagree": 1,
}


class Program:
    def __init__(self, comm, path, driver, seed):
        self.comm, self.path, self.driver = comm, path, driver
        self.random = np.random.default_rng(seed)
        self.format = {"libver": self.pick(["earliest", "latest"])}
        created = {
            "track_order": self.pick([False, True]),
            "userblock_size": self.pick([0, 0, 512]),
        }
        self.file = self.open("w", **created)
        self.model = h5py.File("model", "w", driver="core", backing_store=False)
        self.made, self.maybe_sparse = 0, set()

    def open(self, mode, **keywords):
        return vfd.h5.File(
            self.path, mode, driver=self.driver, comm=self.comm, **self.format, **keywords
        )

    def run(self, steps):
        lag = np.random.default_rng(self.comm.rank)
        with self.model:
            try:
                for _ in range(steps):
                    if lag.random() < 0.15:  # The others run ahead, unless a call holds them.
                        time.sleep(0.01)
                    operation = self.pick(
                        [n for n, weight in OPERATIONS.items() for _ in range(weight)]
                    )
                    getattr(self, operation if self.datasets() else "create")()
                self.reopen()
            except BaseException as error:
                self.file.__exit__(type(error), error, None)
                raise
            self.file.close()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def datasets(self):
        found = []
        self.model.visititems(lambda n, o: found.append(n) if isinstance(o, h5py.Dataset) else None)
        return found

    def new_name(self):
        self.made += 1
        return f"{self.pick(['', 'g/', 'g/h/'])}d{self.made}"

    def values(self, shape, dtype):
        numbers = self.random.integers(0, self.pick([1, 3, 1 << 30]), shape)
        if dtype.hasobject:
            return np.vectorize(lambda n: "s" * (n % 3000), otypes=[dtype])(numbers).astype(dtype)
        return numbers.astype(dtype)

    def definition(self):
        shape = tuple(self.random.integers(1, self.pick([6, 40]), self.pick([1, 2, 2, 3])).tolist())
        dtype = np.dtype(self.pick(["u1", "i4", ">i8", "f8", RECORD]))
        keywords = {}
        if self.random.random() < 0.1:
            shape, dtype = shape[:1], h5py.string_dtype()
        if self.random.random() < 0.7:
            chunks = tuple(int(self.random.integers((n + 3) // 4, n + 1)) for n in shape)
            keywords = {
                "chunks": chunks,
                "maxshape": (None, *self.pick([shape[1:], [None] * (len(shape) - 1)])),
            }
            keywords |= self.pick([{}] * 3 + FILTERS) if not dtype.hasobject else {}
        if dtype.names or dtype.hasobject or self.random.random() < 0.3:
            keywords["data"] = self.values(shape, dtype)
        elif self.random.random() < 0.3:
            keywords["fillvalue"] = 7
        return {"shape": shape, "dtype": dtype, "track_times": self.pick([False, True]), **keywords}

    def create_in_model(self, name, keywords):
        # Without a fill value, serial HDF5 shows old bytes in space that it reuses.
        self.model.create_dataset(
            name, **({} if "data" in keywords else {"fillvalue": 0}) | keywords
        )

    def create(self):
        name, keywords = self.new_name(), self.definition()
        self.file.create_dataset(name, **keywords)
        self.create_in_model(name, keywords)

    def shares(self, shape, dtype):
        """For each rank, its assignments. No element belongs to two ranks."""
        axis, ranks = self.random.integers(len(shape)), self.comm.size
        cuts = [0, *np.sort(self.random.integers(0, shape[axis] + 1, ranks - 1)), shape[axis]]
        interleaved, by_field = self.pick([False, True]), dtype.names and self.pick([False, True])
        result = [[] for _ in range(ranks)]
        for rank in range(ranks):
            for _ in range(self.pick([0, 1, 1, 2])):
                key = [slice(self.random.integers(n), None, self.pick([1, 1, 2])) for n in shape]
                key[axis] = (
                    slice(rank, None, ranks) if interleaved else slice(*cuts[rank : rank + 2])
                )
                kind = dtype if dtype.names else self.pick([dtype, np.dtype("i2")])
                field = ()
                if by_field and rank < 2:  # Two ranks write different fields of the same elements.
                    key[axis], field, kind = slice(None), (dtype.names[rank],), dtype[rank]
                elif by_field:
                    continue
                part = np.empty(shape, bool)[tuple(key)].shape
                value = self.values(part, kind)
                if value.size and self.random.random() < 0.2:
                    key[axis] = list(range(shape[axis])[key[axis]])
                elif not dtype.names and self.random.random() < 0.2:
                    value = int(self.random.integers(100))
                result[rank].append(((*key, *field), value))
        return result

    def write(self):
        name = self.pick(self.datasets())
        ours, model = self.file[name], self.model[name]
        if not model.size:
            return
        if model.dtype.hasobject:
            ours[::2] = model[::2] = self.values(model[::2].shape, model.dtype)
        else:
            shares = self.shares(model.shape, model.dtype)
            filtered = model.compression or model.shuffle or name in self.maybe_sparse
            if filtered or self.pick([False, True]):
                with ours.collective:
                    self.assign(ours, shares[self.comm.rank], check=self.pick([False, True]))
            else:
                self.assign(ours, shares[self.comm.rank])
            for share in shares:
                self.assign(model, share)
        self.comm.Barrier()
        np.testing.assert_array_equal(ours[...], model[...], name)
        self.comm.Barrier()

    @staticmethod
    def assign(dataset, share, check=False):
        for key, value in share:
            dataset[key] = value
        if check and share and np.size(value) and dataset[key].dtype == np.asarray(value).dtype:
            np.testing.assert_array_equal(dataset[key], value)

    def resize(self):
        name = self.pick(self.datasets())
        if self.model[name].chunks:
            limits = self.model[name].maxshape
            shape = tuple(int(self.random.integers(0, (limit or 45) + 1)) for limit in limits)
            for file in (self.file, self.model):
                file[name].resize(shape)

    def delete(self):
        name = self.pick([*self.datasets(), *(["g"] if "g" in self.model else [])])
        del self.file[name], self.model[name]

    def attribute(self):
        where, name = self.pick(["/", *self.datasets()]), self.pick(list("abcdefghijkl"))
        value = self.pick([3, "text", ["some", "texts"], self.values((1200,), np.dtype("f8"))])
        remove = name in self.model[where].attrs and self.pick([False, True])
        for file in (self.file, self.model):
            if remove:
                del file[where].attrs[name]
            else:
                file[where].attrs[name] = value

    def copy(self):
        source, name = self.pick(self.datasets()), self.new_name()
        # HDF5's own copy crashes on the attributes of a dataset that has many.
        for file in (self.file, self.model):
            file.copy(source, name, without_attrs=True)
        self.maybe_sparse |= {name} if source in self.maybe_sparse else set()

    def flush(self):
        self.file.flush()

    def closed_and_right(self):
        self.file.close()
        if self.comm.rank == 0:
            assert stock_contents(self.path) == contents(self.model)
        self.comm.Barrier()

    def reopen(self):
        self.closed_and_right()
        self.file = self.open(self.pick(["r+", "a"]))

    def serial_visit(self):
        """A serial program adds a dataset, and leaves its space unallocated or only partly so."""
        self.closed_and_right()
        name, keywords, touch = self.new_name(), self.definition(), self.pick([False, True])
        keywords = ({} if "data" in keywords else {"fillvalue": 0}) | keywords
        self.create_in_model(name, keywords)
        corner, value = (0,) * len(keywords["shape"]), self.values((1,), keywords["dtype"])[0]
        if touch:
            self.model[name][corner] = value
            self.maybe_sparse.add(name)
        if self.comm.rank == 0:
            with vfd.h5.File(self.path, "r+", **self.format) as file:
                dataset = file.create_dataset(name, **keywords)
                if touch:
                    dataset[corner] = value
        self.comm.Barrier()
        self.file = self.open("r+")

    def disagree(self):
        """After a flush the ranks part ways, amid calls that reuse space. The flush must stand."""
        self.file.flush()
        victim, culprit = self.pick(self.datasets()), self.random.integers(self.comm.size)
        size = max(1, self.model[victim].size)
        with pytest.raises(vfd.MismatchError), self.file as file:
            del file[victim]
            file.attrs["rank"] = self.comm.rank == culprit
            file.create_dataset("reuses", (size,), "i8")[self.comm.rank :: self.comm.size] = -1
        self.reopen()
