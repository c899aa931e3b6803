"""Random programs in one process, against stock h5py. `VFD_PROGRAMS` says how many slow ones."""

import os

import h5py
import numpy as np
import pytest
from differential import MEETINGS, Program, filters, keywords
from differential.dice import Dice
from helpers import driver_named

import vfd
from vfd.h5._values.hold import Cache

each = pytest.mark.parametrize
QUICK, SLOW = range(10), range(10, 10 + int(os.environ.get("VFD_PROGRAMS", 60)))


@each("seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW)])
def test_a_random_program_matches_stock_h5py(tmp_path, seed):
    driver = driver_named("subfiling" if seed % 4 == 3 else "posix")
    Program(None, tmp_path / "f.h5", driver, seed).run(40)


@pytest.mark.slow
@each("seed", range(4))
@each("step", [step.__name__ for step in MEETINGS])
def test_a_program_that_favours_one_step_matches_stock_h5py(tmp_path, step, seed):
    driver = driver_named("subfiling" if seed == 3 else "posix")
    Program(None, tmp_path / "f.h5", driver, [seed, *step.encode()], favour=step).run(20)


def test_every_file_keyword_and_format_is_drawn():
    dice, drawn, libvers = Dice(0), set(), set()
    for _ in range(500):
        creation = keywords.draw_creation(dice)
        drawn |= {*creation, *keywords.draw_access(dice, creation)}
        libvers.add(creation["libver"])
    assert keywords.FILE_KEYWORDS - drawn == set(keywords.NOT_DRAWN_FOR_FILES)
    assert libvers >= set(keywords.LIBVERS)


def _blosc2_works(plugins):
    return "Blosc2" not in plugins or filters.works_in_stock_h5py(plugins["Blosc2"]())


def test_every_dataset_keyword_and_filter_is_drawn():
    dice = Dice(0)
    definitions = (keywords.draw_definition(dice, large=1000, external=True) for _ in range(2500))
    drawn = [definition.for_file("external") for definition in definitions]
    assert keywords.DATASET_KEYWORDS.difference(*drawn) == set(keywords.NOT_DRAWN_FOR_DATASETS)
    compressions = {given.get("compression") for given in drawn}
    plugins = filters.installed_plugins()
    missing = [name for name in plugins if plugins[name].filter_id not in compressions]
    assert missing == ([] if _blosc2_works(plugins) else ["Blosc2"])


class TestTheProgramsNotice:
    @staticmethod
    def run(folder):
        for seed in QUICK:
            Program(None, folder / f"{seed}.h5", "posix", seed).run(40)

    def test_a_wrong_value_and_give_the_seed_and_the_steps(self, tmp_path, monkeypatch):
        def off_by_one(dataset, key, value):
            wrong = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            honest(dataset, key, value + 1 if wrong else value)

        with vfd.h5.File(tmp_path / "f.h5", "w") as file:
            ours = type(file.create_dataset("x", (1,), "f4"))
        assert ours is not h5py.Dataset
        honest = ours.__setitem__
        monkeypatch.setattr(ours, "__setitem__", off_by_one)
        with pytest.raises(AssertionError, match=r"(?s)not equal.*seed \d.*create_dataset"):
            self.run(tmp_path)

    def test_a_refusal_that_is_not_listed(self, tmp_path, monkeypatch):
        def refuse(*arguments, **keywords):
            raise NotImplementedError("leave out rdcc_nbytes, or write in a collective block")

        monkeypatch.setattr(vfd.h5.File, "create_dataset", refuse)
        with pytest.raises(NotImplementedError):
            self.run(tmp_path)

    def test_a_cache_that_miscounts(self, tmp_path, monkeypatch):
        def add(cache, tile):
            honest(cache, tile)
            cache._used += 1

        honest = Cache.add
        monkeypatch.setattr(Cache, "add", add)
        with pytest.raises(AssertionError, match="the cache's count"):
            self.run(tmp_path)
