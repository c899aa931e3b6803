"""Drivers and wrappers of other authors: stores without files, changed bytes, and side files."""

import errno
import gc
import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, driver_named, get, names, noise, put, striped

import vfd
from vfd._driver import registry

OBJECTS, CALLS = {}, []


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """What a test registers or stores is gone afterwards."""
    known = {name: list(kinds) for name, kinds in registry._drivers().items()}
    monkeypatch.setattr(registry, "_drivers", lambda: known)
    monkeypatch.chdir(tmp_path)
    OBJECTS.clear()
    CALLS.clear()


class InPlace(vfd.Handle):
    """It makes up zeros past the end, as drivers of blocks do."""

    def __init__(self, data):
        self.data = data

    def read(self, addr, buffer, context):
        buffer[:] = self.data[addr : addr + len(buffer)].ljust(len(buffer), b"\0")
        return len(buffer)

    def write(self, addr, data, context):
        self.truncate(max(self.size(), addr + len(data)))
        self.data[addr : addr + len(data)] = data
        return len(data)

    def size(self):
        return len(self.data)

    def truncate(self, size):
        self.data[:] = self.data[:size].ljust(size, b"\0")


class Keys(vfd.Driver):
    name = "keys"

    def open(self, request):
        if request.mode == "w":
            OBJECTS[request.path] = bytearray()
        return InPlace(OBJECTS[request.path])

    def delete(self, path):
        del OBJECTS[path]


class Store(Keys):
    capabilities = vfd.Capabilities(staged=True)

    def local_path(self, path):
        return None

    def open(self, request):
        class Upload(InPlace):
            def commit(self):
                CALLS.append("commit")
                OBJECTS[request.path] = self.data

            def abort(self):
                CALLS.append("abort")

            def close(self):
                CALLS.append("close")

        return Upload(bytearray(b"" if request.mode == "w" else OBJECTS[request.path]))


def test_keys_are_not_taken_for_local_files():
    put("f", noise(3000), striped())
    before = names(".")
    put("f", b"key", Keys())
    assert get("f", Keys()) == b"key" and Keys().files("other") == []
    with pytest.raises(vfd.OptionError, match="cannot stage"):
        put("f", b"new", Keys(), staged=True)
    vfd.delete("f", driver=Keys())
    assert (names("."), get("f"), OBJECTS) == (before, noise(3000), {})


@pytest.mark.parametrize("says_it_has_no_files", [False, True])
def test_staging_is_never_ignored(says_it_has_no_files):
    class Boastful(Keys):
        capabilities = vfd.Capabilities(staged=True)
        local_path = Store.local_path if says_it_has_no_files else Keys.local_path

    gc.collect()  # Other tests' handle classes have a commit.
    put("f", b"old", Boastful())
    with pytest.raises(vfd.OptionError, match="commit"):
        put("f", b"new", Boastful(), staged=True)
    assert (OBJECTS["f"], names(".")) == (b"old", [])


def test_a_reader_is_not_fooled_by_made_up_zeros():
    put("f", b"\0\0ab", Keys())
    with vfd.open("f", driver=Keys()) as file:
        assert file.read(0, 2) == b"\0\0"
        del OBJECTS["f"][3:]
        with pytest.raises(vfd.DamagedError, match="cut from 4 to 3"):
            file.read(0, 4)


class Holding(vfd.Handle):
    """A wrapper's handle from before `commit` existed, which keeps its last write until a flush."""

    def __init__(self, inner):
        self.inner, self.held = inner, None
        self.read, self.truncate, self.close = inner.read, inner.truncate, inner.close

    read = truncate = NotImplemented

    def write(self, addr, data, context):
        self.flush(False)
        self.held = addr, memoryview(bytes(data)), context
        return len(data)

    def size(self):
        return self.inner.size()

    def flush(self, sync):
        if self.held:
            self.inner.write_fully(*self.held)


class Holder(vfd.Wrapper):
    name = "holder"

    def wrap(self, inner, request):
        return Holding(inner)


@pytest.mark.parametrize("over", [lambda d: d, Holder, lambda d: vfd.get_driver("faults", inner=d)])
@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("ending", ["clean", "exception", "abort"])
def test_a_store_hears_how_the_file_ended(over, staged, ending):
    OBJECTS["f"] = b"old"
    with (
        pytest.raises(KeyError) if ending == "exception" else nullcontext(),
        vfd.open("f", "w", driver=over(Store()), staged=staged) as file,
    ):
        file.write(file.allocate(3), b"new")
        assert OBJECTS["f"] == b"old"
        if ending == "exception":
            raise KeyError
        if ending == "abort":
            file.abort()
    assert ["commit" if ending == "clean" else "abort", "close"] == CALLS
    assert get("f", Store()) == (b"new" if ending == "clean" else b"old")
    assert CALLS[2:] == ["close"] and names(".") == []


class Inverting(vfd.WrapperHandle):
    def read(self, addr, buffer, context):
        count = super().read(addr, buffer, context)
        np.asarray(buffer)[:count] ^= 255
        return count

    def write(self, addr, data, context):
        return super().write(addr, (np.asarray(data) ^ 255).data, context)


class Cipher(vfd.Wrapper):
    """It marks its files with a side file."""

    name = "cipher"

    def wrap(self, inner, request):
        if request.mode in ("w", "x"):
            Path(f"{request.path}.mark").touch()
        return Inverting(inner)

    def recognises(self, path):
        return os.path.exists(f"{path}.mark")

    def files(self, path):
        return [*super().files(path), f"{path}.mark"]


@pytest.mark.parametrize("transfer", list(vfd.Transfer))
def test_a_wrapper_that_overrides_read_and_write_sees_every_byte(transfer):
    data = np.frombuffer(noise(60), np.uint8)
    with vfd.open("f", "w", driver=Cipher()) as file:
        file.write(file.allocate(60), data[:20], transfer=transfer)
        file.write_vector(vfd.Vector([20, 30], 10, data[20:40]), transfer=transfer)
        file.write_selection(vfd.Part(40, vfd.Selection(20), data[40:]), transfer=transfer)
        back = np.zeros((2, 60), np.uint8)
        file.read_vector(vfd.Vector([0, 30], 30, back[0]), transfer=transfer)
        file.read_selection(vfd.Part(0, vfd.Selection(60), back[1]), transfer=transfer)
    assert (back == data).all() and Path("f").read_bytes() == (data ^ 255).tobytes()


def test_such_a_wrapper_is_parallel_only_if_it_says_so():
    class Sure(Cipher):
        @property
        def capabilities(self):
            return replace(super().capabilities, parallel=True)

    watcher = vfd.get_driver("log")
    assert [d.capabilities.parallel for d in (Cipher(), Sure(), watcher)] == [False, True, True]


@pytest.mark.parametrize("inner", ["posix", "subfiling"])
@pytest.mark.parametrize("staged", [False, True])
def test_a_wrapper_owns_its_files(inner, staged):
    vfd.register(Cipher)
    cipher = Cipher(driver_named(inner))
    for data in (b"first", b"second"):
        put("f", data, cipher, staged=staged)
        assert get("f") == get("f", "cipher") == get("f", "faults") == data
        assert names(".") == sorted(map(os.path.basename, cipher.files("f")))
    before = names(".")
    vfd.open("f", "w", driver=cipher, staged=True).abort()
    with pytest.raises(vfd.OptionError, match="belongs to the cipher"):
        vfd.open("f", "r+", driver=inner)
    assert names(".") == before
    put("f", b"plain", staged=staged)
    assert (names("."), get("f")) == (["f"], b"plain")
    put("f", b"again", cipher, staged=staged)
    vfd.delete("f")
    assert names(".") == []


@pytest.mark.parametrize("error", [OSError(errno.EIO, "bad"), SystemExit("bad"), KeyError("bad")])
def test_whatever_recognises_raises_is_a_warning(error):
    @vfd.register
    class Choker(Keys):
        def recognises(self, path):
            raise error

    with pytest.warns(RuntimeWarning, match="bad"):
        for staged in (False, False, True):
            put("f", b"data", staged=staged)
        assert get("f") == b"data"
        vfd.delete("f")


def test_the_example_plugin_replaces_or_leaves_whole(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "blocks_driver")
    monkeypatch.delitem(sys.modules, "vfd_blocks", raising=False)
    blocks = __import__("vfd_blocks").BlocksDriver
    for old in (vfd.get_driver("posix"), striped(), blocks()):
        put("f", b"old", old)
        with pytest.raises(vfd.OptionError):
            put("f", b"new", blocks(block_size=0))
        assert get("f", old) == b"old"
        put("f", b"new", blocks())
        assert (names("."), get("f", blocks())) == (["f"], b"new")
        vfd.delete("f", driver=blocks())


def swept(content, team):
    CALLS.append(content)


@dataclass(frozen=True)
class Far(vfd.Driver):
    """Its files begin with "far", and stand for more on other nodes."""

    name = "far"
    capabilities = vfd.Capabilities(locking=True, staged=True)
    fails: bool = False

    def open(self, request):
        if self.fails:
            Path(request.path).write_bytes(b"far failed")
            raise OSError(errno.EIO, "failed")
        return vfd.get_driver("posix").open(request)

    def delete(self, path):
        os.unlink(path)

    def recognises(self, path):
        return Path(path).read_bytes().startswith(b"far")

    def sweeper(self, path):
        return partial(swept, Path(path).read_bytes().decode())


def test_the_sweeper_runs_whenever_a_file_goes():
    vfd.register(Far)
    for how in ("w", "staged", "delete"):
        put("f", f"far {how}".encode(), "far")
        vfd.delete("f") if how == "delete" else put("f", b"plain", staged=how == "staged")
    with vfd.open("f", "w", driver="far", staged=True) as file:
        file.write(file.allocate(11), b"far aborted")
        file.abort()
    with pytest.raises(OSError, match="failed"):
        vfd.open("f", "w", driver=Far(fails=True))
    Path(".f.vfd-new").write_bytes(b"far killed")
    put("f", b"plain")
    assert [call[4:] for call in CALLS] == ["w", "staged", "delete", "aborted", "failed", "killed"]
    assert names(".") == ["f"]
