"""Group J: awkward paths, and the files next door."""

import os
from contextlib import chdir
from pathlib import Path

import vfd
from vfd._driver.wrapper import chain, core_of, local_file

from ._case import alone
from ._sparse import Sparse, reach
from ._trial import Trial, noise

_NAMES = {
    "wildcards": ["run[1].bin", "a*b?.bin"],
    "signs of patterns and formats": ["a+(b)^$.bin", "{0}{x}.bin", "100%s%20.bin"],
    "signs of shells and URLs": ["-a 'b' \"c\";$HOME&.bin", "~a#b=c,d:e\\f.bin"],
    "dots and spaces": ["plain", ".hidden", "a.b.1.2", " padded. "],
    "other alphabets": ["Größe-データ-🙂.bin"],
    "180 letters": ["n" * 180],
}
# Each comes before the names that a careless pattern made from it would match.
_NEIGHBOURS = [
    "d*", "d_ta", "dat?", "d%", "data", "data.bin", "data.bin.old", "data.bin_copy", "data.binary",
    "data.txt", "dataxbin", "my.data.bin", "data bin", "data_bin", "sub/data.bin",
    "n" * 120 + "a", "n" * 120 + "b", "é", "è",
]  # fmt: skip


def _whole_life(t: Trial) -> None:
    """Write, shrink, grow, replace and delete the file: each may look for its parts by name."""
    model = noise(70_000)
    t.seed(model)
    with t.open("r+") as file:
        t.holds(file, model)
        file.set_eoa(10)
        file.truncate()
        file.set_eoa(len(model))
    model[10:] = 0
    t.reopens_as(model)
    t.seed(b"short")
    t.reopens_as(b"short")
    t.delete()
    t.equal(t.exists(), False, "whether the deleted file exists")


@alone("J a path with", _NAMES)
def awkward_names(t: Trial, kind: str) -> None:
    """Writes, shrinks, replaces and deletes a file with such a name, in a folder of that name."""
    for name in _NAMES[kind]:
        (t.folder / name).mkdir()
        t.path = str(t.folder / name / name)
        _whole_life(t)


@alone("J a path through a link to a folder")
def linked_folder(t: Trial) -> None:
    """Writes, shrinks, replaces and deletes a file whose path has a symbolic link in it."""
    (t.folder / "real").mkdir()
    (t.folder / "link").symlink_to("real")
    t.path = str(t.folder / "link" / "trial.bin")
    _whole_life(t)


@alone("J a relative path, and a change of folder")
def relative_path(t: Trial) -> None:
    """Opens a bare file name, and changes the working directory before writing, and again before
    reading. The open file must stay the same file.
    """
    here, elsewhere = t.folder / "here", t.folder / "elsewhere"
    here.mkdir()
    elsewhere.mkdir()
    far = min(reach(t).size // 2, 40 << 20)
    t.path = f"relative-{os.getpid()}.bin"
    with chdir(here), Sparse(t) as sparse:
        with chdir(elsewhere):
            t.calls.add("os.chdir", "elsewhere")
            for addr in (0, far, far // 2):
                sparse.write(addr, 100)
            sparse.resize(far + 50)
            sparse.file.flush()
            sparse.file.close()
        t.equal(os.listdir(elsewhere), [], "the files in the other folder")
        sparse.reopen()
        with chdir(elsewhere):
            sparse.check()
        sparse.file.close()
        t.delete()


@alone("J neighbours with similar names")
def neighbours(t: Trial) -> None:
    """Makes files whose names begin or end alike, then replaces and deletes them one by one.
    Each must be whole until its own turn, and other programs' files must be left alone.
    """
    (t.folder / "sub").mkdir()
    foreign = [t.folder / name for name in ("data.bin.notes", "data.md", "data.bin-readme")]
    for path in foreign:
        path.write_bytes(b"not yours")
    names = _NEIGHBOURS + ["Data.bin"] * (not (t.folder / "SUB").exists())
    for number, name in reversed(list(enumerate(names))):
        t.path = str(t.folder / name)
        t.seed(noise(600 + number, number))
    for number, name in enumerate(names):
        t.path = str(t.folder / name)
        t.reopens_as(noise(600 + number, number))
        t.seed(b"new")
        t.delete()
    for path in foreign:
        t.equal(path.exists() and path.read_text(), "not yours", f"the file {path.name}")


def _owns_all_that_it_writes(driver: vfd.Driver) -> bool:
    """A wrapper that claims no files may leave some, such as a log."""
    wrappers = [layer for layer in chain(driver) if isinstance(layer, vfd.Wrapper)]
    return all(type(layer).recognises is not vfd.Driver.recognises for layer in wrappers)


@alone("J delete leaves nothing", suits=_owns_all_that_it_writes)
def delete_leaves_nothing(t: Trial) -> None:
    """Deletes a file with holes. The folder must be as before, and a new file there empty."""
    far = min(reach(t).size // 2, 40 << 20)
    t.seed(b"What all files share is made now.")
    t.delete()
    before, t.path = t.listing(), str(t.folder / "second.bin")
    with Sparse(t) as sparse:
        for addr in (0, far):
            sparse.write(addr, 100)
    t.delete()
    t.equal(sorted(path.name for path in t.listing() - before), [], "what delete left")
    with t.open("x") as file:
        file.allocate(far + 100)
        t.equal(file.read(0, 100) + file.read(far, 100), bytes(200), "a new file at that path")


def _is_local(driver: vfd.Driver) -> bool:
    return local_file(driver, os.path.abspath("any")) == os.path.abspath("any")


@alone("J another program's file at the path", suits=_is_local)
def foreign_file(t: Trial) -> None:
    """The driver must not recognise an ordinary file, nor replace it in mode x. Mode w must either
    replace it, or fail and leave it whole.
    """
    path, old = Path(t.path), noise(3000).tobytes()
    t.equal(t.driver.recognises(t.path), False, "whether it recognises a missing file")
    path.write_bytes(old)
    for layer in (t.driver, core_of(t.driver) or t.driver):
        t.equal(layer.recognises(t.path), False, "whether it recognises an ordinary file")
    with t.raises(FileExistsError):
        t.open("x")
    t.equal(path.read_bytes(), old, "the ordinary file after mode x")
    try:
        t.seed(b"new")
    except OSError:
        t.equal(path.read_bytes(), old, "the ordinary file after mode w has failed")
    else:
        t.stored(b"new")
