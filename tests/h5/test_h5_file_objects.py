"""`vfd.h5.File` on a Python file object."""

import gzip
import io
import pickle

import h5py
import numpy as np
import pytest
from helpers import contents, fill

import vfd


class Grudging(io.BytesIO):
    """As a raw stream may, it moves only part of what it is asked to."""

    def readinto(self, buffer):
        return super().readinto(memoryview(buffer)[:1000])

    def write(self, data):
        return super().write(memoryview(data)[:1000])


@pytest.mark.parametrize("kind", [io.BytesIO, Grudging])
def test_both_ways_with_stock_h5py(kind):
    with h5py.File(io.BytesIO(), "w") as model:
        fill(model)
        expected = contents(model)
    stream = kind(b"old" * 1_000_000)
    with vfd.h5.File(stream, "w") as file:
        fill(file)
        assert file.driver == "fileobj"
    with h5py.File(io.BytesIO(stream.getvalue())) as file:
        assert contents(file) == expected and len(stream.getvalue()) < 1_000_000
    with vfd.h5.File(stream, "a") as file:
        assert contents(file) == expected
        file["more"] = np.arange(5)
    with vfd.h5.File(gzip.open(io.BytesIO(gzip.compress(stream.getvalue(), 1)))) as file:
        assert file["more"][-1] == 4 and not file.refresh()
        with pytest.raises(TypeError, match="file object"):
            pickle.dumps(file)


def test_a_link_leads_to_an_ordinary_file(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["x"] = 7
    with vfd.h5.File(io.BytesIO(), "a") as file:
        file["x"] = h5py.ExternalLink(str(tmp_path / "f.h5"), "x")
        assert file["x"][()] == 7


@pytest.mark.parametrize(
    "opened, mode, keywords, words",
    [
        ("r+", "w", {}, "binary"),
        ("rb", "w", {}, "not writable"),
        ("a+b", "w", {}, "only appends"),
        ("r+b", "x", {}, "not empty"),
        ("r+b", "w", {"journal": True}, "give a path"),
        ("r+b", "w", {"driver": "subfiling"}, "give a path"),
    ],
)
def test_what_cannot_work_is_refused_before_any_harm(tmp_path, opened, mode, keywords, words):
    (path := tmp_path / "f").write_bytes(b"old")
    with open(path, opened) as stream, pytest.raises((OSError, TypeError, ValueError), match=words):
        vfd.h5.File(stream, mode, **keywords)
    assert path.read_bytes() == b"old"
