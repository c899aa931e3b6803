"""A URL needs no driver."""

import os

import pytest
from helpers import get, put, run, striped, succeeds
from test_strangers import OBJECTS, Keys, isolated  # noqa: F401
from web import Web

import vfd


def test_files_and_commands_at_a_url():
    with vfd.h5.File("memory://urls/a.h5", "w") as file:
        file["x"] = [1, 2]
    with Web() as web:
        web.put("/a.h5", get("memory://urls/a.h5"))
        with vfd.h5.File(f"{web.url}/a.h5") as file:
            assert file["x"][:].tolist() == [1, 2]
        assert get(f"{web.url}/a.h5", "faults")[:4] == b"\x89HDF"
        succeeds(run("-m", "vfd", "copy", f"{web.url}/a.h5", "copy.h5"))
        assert get("copy.h5") == get(f"simplecache::{web.url}/a.h5")
    vfd.delete("memory://urls/a.h5")
    assert not vfd.access("memory://urls/a.h5").exists


def test_a_driver_that_lists_the_scheme_comes_first():
    vfd.register(type("Mine", (Keys,), {"name": "mine", "url_schemes": ("keys",)}))
    put("KEYS://a", b"data")
    assert OBJECTS["KEYS://a"] == b"data"
    vfd.register(type("Rival", (Keys,), {"name": "rival", "url_schemes": ("keys",)}))
    with pytest.raises(vfd.OptionError, match="mine and rival"):
        get("keys://a")


def test_a_folder_whose_name_ends_in_a_colon_is_still_a_folder():
    os.mkdir("memory:")
    put("memory://f", b"local")
    assert os.listdir("memory:") == ["f"]


def test_a_stub_is_not_taken_for_the_data():
    put("f", b"data", striped())
    with pytest.raises(vfd.OptionError, match="belongs to the subfiling"):
        get(f"file://{os.path.abspath('f')}")
