"""Reading at a URL, from a server on loopback that takes 20 ms for each request."""

import io
import re
import sys
from functools import cache, partial
from pathlib import Path

import fsspec
import h5py
import numpy as np
from everyday_data import frames
from harness import contest, report, wanted

import vfd

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from web import Web


class Server(Web):
    def __init__(self):
        super().__init__()
        self.delay = 0.02
        # An ETag is a checksum of the whole file, which would cost as much as the delay.
        self._validators = cache(super().validators_of)

    def validators_of(self, path):
        return dict(self._validators(path))


def serve(web, path, values, **layout):
    stored = io.BytesIO()
    with h5py.File(stored, "w") as file:
        file.create_dataset("x", data=values, **layout)
    web.put(path, stored.getvalue())


def traffic(record, size):
    """What the GETs among these requests fetched from a file of that size."""
    gets = [request for request in record if request.method == "GET"]
    seen, total = np.zeros(size, bool), 0
    for request in gets:
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        part = seen[int(asked[1]) : int(asked[2]) + 1] if asked else seen
        part[:] = True
        total += len(part)
    return {
        "requests": len(gets),
        "MB": total / 1e6,
        "bytes fetched again": total - int(seen.sum()),
    }


def at_url(web, name, path, read, expected):
    found, records = [], {}

    def ours():
        with vfd.h5.File(web.url + path, driver="fsspec") as file:
            return read(file["x"])

    def stock():
        with fsspec.open(web.url + path) as stream, h5py.File(stream) as file:
            return read(file["x"])

    def run(who, call):
        web.record = records[who] = []
        found.append(call())

    contenders = {"vfd": partial(run, "vfd", ours), "h5py": partial(run, "h5py", stock)}
    contest(
        f"{name}, read", contenders, found.clear, lambda: np.array_equal(*found, expected), None, 3
    )
    for who, record in records.items():
        for what, count in traffic(record, len(web.files[path])).items():
            report(f"{name}: {what}", who, count)


WHOLE, SERIES, ROWS = "URL, whole gzip array", "URL, time series of it", "URL, 700 rows"
with Server() as web:
    if wanted(f"{WHOLE}, read", f"{SERIES}, read"):
        year = frames(365, (120, 240))
        serve(web, "/year.h5", year, chunks=(5, 60, 60), compression=4, shuffle=True)
        at_url(web, WHOLE, "/year.h5", lambda dataset: dataset[...], year)
        at_url(web, SERIES, "/year.h5", lambda dataset: dataset[:, 10, 10], year[:, 10, 10])
    if wanted(f"{ROWS}, read"):
        rows = frames(700, (7200,))
        serve(web, "/rows.h5", rows, maxshape=(None, 7200))
        at_url(web, ROWS, "/rows.h5", lambda dataset: [dataset[n] for n in range(700)], rows)
