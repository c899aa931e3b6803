"""What holds between any two calls on any open file. See `vfd/h5/_values/__init__.py`."""

from vfd.h5._bridge import guard
from vfd.h5._store.call import Call
from vfd.h5._values import hold


def assert_invariants():
    assert not guard.state.depth and not guard._stepped_out, "a call is under way"
    for store, holdings in list(hold._holdings.items()):
        assert store.call == Call(), f"the store is still in {store.call}"
        assert not holdings.settling.depth, "the file is being settled"
        layouts = list(holdings.datasets.values())
        for layout in layouts:
            _check_dataset(store, layout)
        for cache in {holdings.cache, *(layout.cache for layout in layouts)}:
            _check_cache(cache, [layout for layout in layouts if layout.cache is cache])
        if not store._open_blocks:
            assert not holdings.waiting, "writes wait outside a block"
            assert not (hasattr(store, "queue") and store.queue.rounds), "writes are queued"


def _check_dataset(store, layout):
    assert not layout.turn.depth, "a turn is taken"
    tiles, file = set(layout.tiles.values()), store.file
    writes_alone = file.mode != "r" and file.team.size == 1
    chunks = [(corner, tile) for tile in tiles for corner in tile.chunks]
    assert len(chunks) == len(layout.tiles), "a chunk is in two tiles"
    assert dict(chunks) == layout.tiles, "a chunk is listed under another tile"
    for tile in tiles:
        assert tile.holder is layout and tile.changed <= tile.chunks.keys(), "a stray change"
        assert writes_alone or not tile.changed, "a change is held in a file that others use"
    assert not (tiles and layout._holdings.is_exposed), "an exposed file has chunks held"
    assert not (tiles and layout.is_common), "a common dataset has chunks held"


def _check_cache(cache, layouts):
    tiles = {tile for layout in layouts for tile in layout.tiles.values()}
    assert tiles == set(cache.tiles), "the cache and its datasets have different tiles"
    assert cache.users == {tile.holder for tile in tiles}, "the cache's users are wrong"
    assert cache._used == sum(map(hold._weight, tiles)), "the cache's count is wrong"
    limit = max(cache.least, cache._share * len(cache.users))
    assert cache._used <= limit, f"the cache has {cache._used} bytes, and may have {limit}"
