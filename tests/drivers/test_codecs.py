"""Codecs, against the filters of stock h5py and hdf5plugin."""

import io
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest
from helpers import noise, script, succeeds
from test_plugins import install

import vfd

FILTERS = {
    **{f"gzip {level}": {"compression": "gzip", "compression_opts": level} for level in (0, 1, 9)},
    "shuffle": {"shuffle": True},
    "fletcher32": {"fletcher32": True},
    **{f"zstd {level}": hdf5plugin.Zstd(level) for level in (1, 9)},
    "zstd -5": {"compression": 32015, "compression_opts": (2**32 - 5,)},
    "zstd bare": {"compression": 32015},
    **{
        f"blosc {name} {level} {shuffle}": hdf5plugin.Blosc(name, level, shuffle)
        for name, level, shuffle in [
            ("blosclz", 9, 0), ("lz4", 5, 1), ("lz4", 0, 1), ("lz4hc", 3, 2), ("zlib", 1, 1),
            ("zstd", 1, 2),
        ]
    },
    "blosc bare": {"compression": 32001},
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(40_000),
}  # fmt: skip
COMPRESSORS = ["gzip 1", "zstd 1", "blosc lz4 5 1", "blosc zstd 1 2", "lz4", "lz4 in blocks"]
SMOOTH = (np.arange(30_011, dtype="f4") // 7 + 0.1).tobytes()


def stored_by_hdf5(values, options):
    """A dataset of one chunk, its codec, and the chunk, or None if HDF5 skipped the filter."""
    file = h5py.File(io.BytesIO(), "w", rdcc_nbytes=0)
    dataset = file.create_dataset("x", data=values, chunks=values.shape, **options)
    number, _, parameters, _ = dataset.id.get_create_plist().get_filter(0)
    skipped, stored = dataset.id.read_direct_chunk((0,))
    return dataset, vfd.get_codec(number, parameters), None if skipped else stored


def codec_of(name):
    return stored_by_hdf5(np.frombuffer(SMOOTH, "f4"), FILTERS[name])[1]


def encoded(codec, data):
    return bytes(codec.encode(memoryview(data)))


def decoded(codec, stored, limit):
    return bytes(codec.decode(memoryview(stored), limit))


def assert_as_hdf5(data, dtype, options):
    dataset, codec, theirs = stored_by_hdf5(np.frombuffer(data, dtype), options)
    ours = encoded(codec, data)
    for stored in filter(None, [theirs, ours]):
        assert decoded(codec, stored, len(data)) == data
        assert decoded(codec, stored, len(data) + 100) == data
    fresh = dataset.parent.create_dataset(
        "y", dataset.shape, dtype, chunks=dataset.shape, **options
    )
    fresh.id.write_direct_chunk((0,), ours)
    is_left_to_hdf5 = codec.number == 32001 and not codec.level  # Which stores it unfiltered.
    assert codec.encodes != is_left_to_hdf5 and fresh[...].tobytes() == data
    return ours, theirs


@pytest.mark.parametrize("name", FILTERS)
def test_each_reads_what_the_other_wrote(name):
    for data, dtype in (b"x", "u1"), (noise(21), "S3"), (noise(50_001), "u1"), (bytes(600), "i2"):
        assert_as_hdf5(data, dtype, FILTERS[name])
    ours, theirs = assert_as_hdf5(SMOOTH, "f4", FILTERS[name])
    assert len(ours) <= 1.25 * len(theirs or SMOOTH) + 16


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 16])
@pytest.mark.parametrize("count", [1, 2, 1023, 1024, 140_001])
def test_shuffle_is_hdf5s(size, count):
    ours, theirs = assert_as_hdf5(noise(size * count), f"V{size}", {"shuffle": True})
    assert ours == theirs


@pytest.mark.parametrize("count", [1, 5, 2000])
def test_shuffle_leaves_a_tail_as_hdf5_does(count):
    """A checksum that comes first leaves half an element."""
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_fletcher32()
    plist.set_shuffle()
    data = noise(8 * count)
    _, checksum, theirs = stored_by_hdf5(np.frombuffer(data, "u8"), {"dcpl": plist})
    shuffle, summed = vfd.get_codec(2, (8,)), encoded(checksum, data)
    assert encoded(shuffle, summed) == theirs
    assert decoded(shuffle, theirs, len(summed)) == summed


@pytest.mark.parametrize("size", [1, 2, 3, 721, 4096, 4097, 131_070, (4 << 20) + 4099])
def test_fletcher32_is_hdf5s(size):
    for data in noise(size), bytes(size), b"\xff" * size:
        ours, theirs = assert_as_hdf5(data, "u1", {"fletcher32": True})
        assert ours == theirs


def test_fletcher32_accepts_the_old_form_as_hdf5_does():
    data = noise(99)
    dataset, codec, stored = stored_by_hdf5(np.frombuffer(data, "u1"), {"fletcher32": True})
    old = data + struct.pack(">HH", *struct.unpack("<HH", stored[-4:]))
    dataset.id.write_direct_chunk((0,), old)
    assert old != stored and decoded(codec, old, 99) == dataset[...].tobytes() == data


@pytest.mark.parametrize("name", ["gzip 1", "fletcher32"])
def test_a_checksum_notices_a_changed_byte(name):
    codec = codec_of(name)
    stored = encoded(codec, noise(200))
    for place in range(8, len(stored)):
        with pytest.raises(ValueError):
            decoded(codec, stored[:place] + bytes([stored[place] ^ 4]) + stored[place + 1 :], 200)


def outcome(codec, stored, limit):
    """The size of what it decodes, or None if it raises."""
    try:
        return memoryview(codec.decode(memoryview(stored), limit)).nbytes
    except (ValueError, RuntimeError, struct.error):
        return None


@pytest.mark.parametrize("name", [*COMPRESSORS, "fletcher32"])
@pytest.mark.parametrize("data", [SMOOTH, noise(999)], ids=["smooth", "noise"])
def test_a_truncated_chunk_raises(name, data):
    """The rest lies right behind it, so a codec that read on would succeed."""
    codec = codec_of(name)
    stored = memoryview(encoded(codec, data))
    sizes = [*range(5, 40), 0, 1, 3, len(stored) // 2, *range(len(stored) - 5, len(stored))]
    assert {outcome(codec, stored[:size], len(data)) for size in sizes} == {None}


@pytest.mark.parametrize("name", [*COMPRESSORS, "shuffle", "fletcher32"])
def test_damage_and_bombs_take_bounded_memory(name):
    codec, data = codec_of(name), SMOOTH[:20_000]
    stored, bomb = encoded(codec, data), encoded(codec, bytes(4 << 20))
    places = [*range(24), *np.random.default_rng(0).integers(len(stored), size=30)]
    tracemalloc.start()
    try:
        assert outcome(codec, bomb, len(data)) is None
        for place in places:
            for wrong in b"\0", b"\x7f", b"\xff" * 4:
                damaged = stored[:place] + wrong + stored[place + len(wrong) :]
                assert (outcome(codec, damaged, len(data)) or 0) <= len(data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", [*COMPRESSORS, "shuffle", "fletcher32"])
def test_threads_share_a_codec(name):
    codec, chunks = codec_of(name), [SMOOTH[start:] for start in range(12)]
    with ThreadPoolExecutor(4) as pool:
        back = pool.map(lambda data: decoded(codec, encoded(codec, data), len(data)), chunks)
        assert list(back) == chunks


@pytest.mark.parametrize(
    "number, parameters",
    [
        (1, ()), (1, (10,)), (2, ()), (2, (0,)), (32015, (1, 2)), (32004, (256,)), (32001, ()),
        (32001, (2, 2, 4, 64, 5, 1, 99)), (32001, (2, 2, 4, 64, 10)), (32001, (2, 2, 0, 64)),
        (32008, ()), (32026, ()), (999, ()),
    ],
)  # fmt: skip
def test_what_is_unknown_is_left_to_hdf5(number, parameters, recwarn):
    assert vfd.get_codec(number, parameters) is None and not recwarn.list


def test_an_old_numcodecs_is_not_used(monkeypatch):
    monkeypatch.setattr("numcodecs.__version__", "0.15.2")
    assert vfd.get_codec(32001, (2, 2, 4, 152)) is None  # Not yet cached, by its size.
    monkeypatch.undo()
    assert vfd.get_codec(32001, (2, 2, 4, 156)) is not None


def test_blosc_starts_no_threads_and_works_in_a_forked_child():
    code = """
        import os, sys, vfd
        assert vfd.get_codec(1, [4]) is vfd.get_codec(1, (4,))
        assert "numcodecs" not in sys.modules
        codec, data = vfd.get_codec(32001, (2, 2, 4, 0, 1, 1, 1)), memoryview(bytes(4 << 20))
        from numcodecs import blosc

        def works():
            before = os.listdir("/proc/self/task")
            same = bytes(codec.decode(memoryview(codec.encode(data)), len(data))) == data.obj
            return same and os.listdir("/proc/self/task") == before and blosc.use_threads is None

        assert works()
        blosc.compress(data, b"lz4", 1)  # The program's own use starts threads that a child lacks.
        if not os.fork():
            os._exit(not works())
        assert os.wait()[1] == 0
    """
    succeeds(script(code))


def plugin(name, number, body="pass"):
    return f"""
        import vfd
        class {name}(vfd.Codec):
            number, encode, decode = {number}, None, None
            def __init__(self, parameters):
                {body}
        @vfd.hookimpl
        def vfd_codecs():
            return [{name}]
    """


def test_a_strangers_codec_comes_first_and_a_broken_one_is_passed_over(tmp_path):
    install(tmp_path, "new", plugin("New", 300))
    install(tmp_path, "rival", plugin("Rival", 1, "(only,) = set(parameters) & {7}"))
    install(tmp_path, "at_start", plugin("Broken", 3, "raise OSError('no libfoo')"))
    install(tmp_path, "nameless", plugin("Nameless", None))
    install(tmp_path, "in_hook", "import vfd\n@vfd.hookimpl\ndef vfd_codecs(): return 1 / 0")
    code = """
        import sys, vfd
        sys.modules["numcodecs"] = None
        asked = [(300, ()), (1, (7,)), (1, (4,)), (3, ()), (32015, ())]
        found = [type(vfd.get_codec(*each)).__name__ for each in asked]
        print(*found, vfd.get_driver("posix").name)
    """
    output = succeeds(script(code, cwd=tmp_path))
    assert "New Rival Gzip Fletcher32 NoneType posix" in output
    assert output.count("is broken") == 3
    for words in ("no libfoo", "ZeroDivisionError", "needs a class variable `number`"):
        assert words in output
