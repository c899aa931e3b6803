"""Every public method of `Vector`, for pieces in any order, against a plain list of ranges."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import vfd
import vfd.kit

SPACE = 120
addresses = st.integers(0, SPACE - 20)
ranges = st.one_of(
    st.lists(st.tuples(addresses, st.integers(0, 12)), max_size=9),
    st.integers(0, 6).flatmap(lambda n: st.lists(st.tuples(addresses, st.just(n)), max_size=9)),
)


def build(listed, form):
    """A vector whose memory holds no value twice, and its (address, value) pairs as listed."""
    addrs, sizes = (np.array([pair[i] for pair in listed], np.int64) for i in (0, 1))
    memory = np.arange(1, 256, dtype=np.uint8)
    offsets = np.cumsum(sizes) - sizes if form == "packed" else 14 * np.arange(len(sizes))[::-1]
    views = [memory[at : at + size] for at, size in zip(offsets, sizes, strict=True)]
    if form == "separate":
        vector = vfd.Vector.of(zip(addrs, views, strict=True))
    else:
        vector = vfd.Vector(addrs, sizes, memory, offsets=None if form == "packed" else offsets)
    pairs = zip(addrs.tolist(), views, strict=True)
    return vector, [(addr + i, int(byte)) for addr, view in pairs for i, byte in enumerate(view)]


def cells(*vectors):
    return [(addr + i, byte) for v in vectors for addr, view in v for i, byte in enumerate(view)]


def in_order(*vectors):
    addrs = [addr for vector in vectors for addr in vector.addrs.tolist()]
    return addrs == sorted(addrs) and all(vector.sizes.all() for vector in vectors)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(ranges, st.sampled_from(["packed", "offsets", "separate"]), addresses, st.integers(1, 40))
def test_a_vector_in_any_order(listed, form, start, width):
    vector, model = build(listed, form)
    covered = sorted(addr for addr, _ in model)
    assert (vector.count, vector.nbytes, cells(vector)) == (len(listed), len(model), model)
    assert (vector.start, vector.stop) == ((covered[0], covered[-1] + 1) if model else (0, 0))
    inside = vector.within(start, start + width)
    assert sorted(cells(*inside)) == sorted(c for c in model if start <= c[0] < start + width)
    assert in_order(*inside) and all(inside)
    if start < vector.stop:
        assert vector.next_address(start) == min(addr for addr in covered if addr >= start)
    split = vector.split(width)
    assert all(addr // width == (addr + len(view) - 1) // width for addr, view in split)
    for same in ([split], [vector.joined()], list(vfd.Vector.batches([vector]))):
        assert in_order(*same) and sorted(cells(*same)) == sorted(model)
    twice = list(vfd.Vector.batches([vector, vector.shifted(3)]))
    assert in_order(*twice)
    assert sorted(cells(*twice)) == sorted(model + [(addr + 3, byte) for addr, byte in model])
    for derived in (vector[::-1], split[::-1], split.at(SPACE - split.addrs)):
        assert derived.start == min(cells(derived), default=[0])[0]
    clash = vfd.kit.first_overlap([vector])
    assert len(set(covered)) == len(covered) if clash is None else covered.count(clash) > 1

    packed = vector.pack()
    assert packed.tolist() == [byte for _, byte in model]
    assert cells(vector.over(packed)) == model
    assert vector.contiguous() is None or vector.contiguous().tolist() == packed.tolist()
    image = np.zeros(SPACE + 5, np.uint8)
    vector.copy_to(image, -5)
    assert np.flatnonzero(image).tolist() == sorted({addr + 5 for addr in covered})
    assert {(addr, image[addr + 5]) for addr in covered} <= set(model)
    vector.copy_from(np.arange(SPACE, dtype=np.uint8), 0)
    assert cells(vector) == [(addr, addr) for addr, _ in model]
    vector.unpack(packed)
    assert cells(vector) == model


def test_a_vector_that_is_used_again_at_new_addresses():
    vector = vfd.Vector([2, 0], 1, b"ab")
    with vfd.open("again", "w", driver="memory") as file:
        file.allocate(4)
        file.write_vector(vector)
        vector.addrs[:] = [1, 3]
        file.write_vector(vector)
        assert file.read(0, 4) == b"baab"
    vfd.delete("again", driver="memory")
