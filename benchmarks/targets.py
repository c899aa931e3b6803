"""The targets. Each is given as (what, the figures, the bound, whether that is a floor)."""

from results import by_way, figure, ratios

REOPEN, UNSEEN = "reopen 600 datasets and add one", "open 600 unseen datasets and add one"
# work: how many times as fast as stock h5py in one process, and as parallel h5py on two ranks
EVERYDAY = {
    "gzip array": (3, 2),
    "array of 900 chunks": (1, 1),
    "plain array by rows": (None, 1),
    "plain array by column blocks": (None, 1),
    "600 small datasets": (0.8, 0.67),
    "5,000 slices of 8 elements": (0.5, 0.5),
    "80 appends of 100 chunks": (None, 0.67),
    REOPEN: (None, 0.67),
    UNSEEN: (None, 0.67),
}
LINEAR, CONSTANT = 13, 3
# (work on two ranks, the same at ten times the size, at most this many times as long)
TENFOLD = [
    ("small appends", "small appends, 10 x as many", LINEAR),
    ("field writes in one block", "field writes in one block, 10 x as many", LINEAR),
    ("reads and writes in one block", "reads and writes in one block, 10 x as many", LINEAR),
    (REOPEN, "reopen 6,000 datasets and add one", CONSTANT),
    (UNSEEN, "open 6,000 unseen datasets and add one", LINEAR),
    ("nearly empty gzip dataset of 100 GB", "nearly empty gzip dataset of 1 TB", CONSTANT),
]
LARGE_BLOCKS = [
    "of columns",
    "of every second column",
    "by a list of columns",
    "of chunks",
    "of gzip chunks",
]

# work: how many times as fast as stock h5py
INDICES = {
    "rows in order, automatic chunks": 1,
    **{
        f"rows {how}, {kind}": 1 for how in ("in order", "at random") for kind in ("chunks", "gzip")
    },
    **{
        f"{index} of 4% of the rows, {kind}": 3
        for index in ("list", "mask")
        for kind in ("contiguous", "chunks", "gzip")
    },
    "every fifth row, chunks": 3,
    "every seventh row, gzip": 3,
    "float64 into gzip float32": 3,
}
# The same, to read and to write.
FILTERS = {
    "zstd with shuffle": (1.3, 1.5),
    "Blosc with zstd": (1, 1.5),
    "gzip with fletcher32": (2, 3),
}
# work: at most this many ms for each of the 200, where h5py took that many
VISITS = {"200 items, each with its own open": (1.1, 0.72), "200 polls beside a writer": (1, 0.45)}
ALONE_TENFOLD = [
    "a loop over rows",
    "a list of rows",
    "float32 as float64, contiguous",
    "float32 as float64, chunks",
]
SCRATCH_MIB, CACHE_MIB = 64, 32

SORTED, COLUMNS = "vector 1M x 64 B, sorted", "every second column"

# (work, peer, how many times as fast as the peer)
FASTER = [
    (SORTED, "HDF5 sec2", 20),
    (SORTED, "MPI-IO", 2.5),
    ("vector 1M x 64 B, shuffled", "HDF5 sec2", 4),
    ("vector 1M x 8..120 B", "HDF5 sec2", 4),
    (f"h5 {COLUMNS}", "h5py", 2),
    ("h5 64 columns", "h5py", 2),
    (f"2 ranks, {COLUMNS}", "MPI-IO", 20),
    (f"2 ranks, h5 {COLUMNS}", "parallel h5py", 20),
    ("2 ranks, h5 500 small datasets", "parallel h5py", 0.67),
]
# (work, who, the other work, the other contender, at most this many times the other's time)
AT_MOST = [
    ("one piece of 128 MiB", "vfd", None, "system call", 1.1),
    ("h5 whole array", "vfd", None, "h5py", 1.15),
    ("h5 2,000 tiny datasets", "vfd", None, "h5py", 1.5),
    ("2 ranks, rows", "vfd", None, "MPI-IO", 1.15),
    ("2 ranks, column blocks", "vfd", None, "MPI-IO", 1.15),
    ("2 ranks, rows", "vfd subfiling", None, "vfd", 1.5),
    ("2 ranks, independent vector 16k x 4 KiB", "vfd subfiling", None, "vfd", 2),
    ("vector 10M x 64 B, sorted", "vfd", SORTED, "vfd", 13),
    (f"h5 {COLUMNS}, 10 x the rows", "vfd", f"h5 {COLUMNS}", "vfd", 13),
    (f"2 ranks, {COLUMNS}, 10 x the rows", "vfd", f"2 ranks, {COLUMNS}", "vfd", 13),
]


def _faster(results, work, peer, bound):
    speedups = ratios(by_way(results, work, peer), by_way(results, work, "vfd"))
    return f"{work}: times as fast as {peer}", speedups, bound, True


def everyday(results):
    for side, (prefix, peer) in enumerate([("", "h5py"), ("2 ranks, ", "parallel h5py")]):
        for work, bounds in EVERYDAY.items():
            if bounds[side]:
                yield _faster(results, prefix + work, peer, bounds[side])
        work = f"{prefix}gzip array"
        sizes = ratios(by_way(results, work, "vfd", "size"), by_way(results, work, peer, "size"))
        yield f"{work}: file size over that of {peer}", sizes, 1.02, False


def indices(results):
    for work, bound in INDICES.items():
        yield _faster(results, work, "h5py", bound)
    for work, (to_read, to_write) in FILTERS.items():
        what, (read, write), *_ = _faster(results, work, "h5py", None)
        yield what, [read, None], to_read, True
        yield what, [None, write], to_write, True
    for kind in ("automatic chunks", "automatic chunks being written"):
        yield _faster(results, f"2 ranks, rows in order, {kind}", "parallel h5py", 1)


def waiting(results):
    def ours(work):
        return by_way(results, work, "vfd")

    slowdowns = ratios(ours("URL, time series of it"), ours("URL, whole gzip array"))
    yield "URL, time series: time over that of the whole array", slowdowns, 1, False
    for what, bound in (
        ("URL, time series of it: bytes fetched again", 0),
        ("URL, 700 rows: requests", 20),
        ("URL, 700 rows: bytes fetched again", 0),
        ("beside a thread that compresses: longest wait over the write's time", 0.1),
    ):
        yield what, [figure(results, what)], bound, False
    work = "computing and saving"
    gains = ratios(ours(work), by_way(results, work, "vfd, background"))
    yield f"{work}: times as fast with a background thread", gains, 1, True
    for work, (most, peer) in VISITS.items():
        yield f"{work}: ms for each", ratios(ours(work), [200, 200]), most, False
        slowdowns = ratios(ours(work), by_way(results, work, "h5py"))
        yield f"{work}: time over that of h5py", slowdowns, round(most / peer, 2), False


def independent_writers(results):
    def ours(work, field="value"):
        return by_way(results, work, "vfd", field)

    groups, array = "1,000 groups from a pool", "gzip array from dask's processes"
    yield _faster(results, groups, "a file for each", 0.9)
    yield _faster(results, "2 ranks, 400 groups", "parallel h5py", 1.5)
    yield _faster(results, array, "zarr", 1)
    for scheduler in ("threads", "cluster on loopback"):
        yield _faster(results, f"to_netcdf with dask's {scheduler}", "xarray", 3)
    # Each of the two processes may add 1 MiB, and each group 4 KiB.
    for work, more in ((groups, 2 + 1000 / 256), (array, 2)):
        sizes = [size and size - more for size in ours(work, "size")]
        serial = by_way(results, work, "h5py alone", "size")
        yield (
            f"{work}: file size, less its allowance, over h5py's",
            ratios(sizes, serial),
            1.1,
            False,
        )
    for kind in ("groups", "chunks"):
        for what in ("ms", "MiB"):
            work = f"the owner of 100,000 {kind}: {what}"
            both = [[figure(results, name)] for name in (work, work.replace("100,", "10,"))]
            yield f"{work} over those for a tenth", ratios(*both), LINEAR, False
    work = "2 ranks, rank 0's ms at a share's end"
    both = [[figure(results, f"{work}, {count} in each group")] for count in (500, 5)]
    yield f"{work}: with 100 times the objects in rank 1's groups", ratios(*both), 1.5, False


def _growth_alone(results):
    for tenth in ALONE_TENFOLD:
        work = f"{tenth}, 10 x the rows"
        slowdowns = ratios(by_way(results, work, "vfd"), by_way(results, tenth, "vfd"))
        yield f"{work}: time over that of a tenth", slowdowns, LINEAR, False
        # A loop fills an array that is there before it starts.
        result = figure(results, f"{work}: MiB of the result") or 0
        scratch = [
            peak and max(0.0, peak - result) for peak in by_way(results, work, "vfd", "peak")
        ]
        yield f"{work}: MiB of scratch and cache", scratch, SCRATCH_MIB + CACHE_MIB, False


def growth(results):
    def ours(work, field="value"):
        return by_way(results, f"2 ranks, {work}", "vfd", field)

    yield from _growth_alone(results)
    for tenth, work, bound in TENFOLD:
        slowdowns = ratios(ours(work), ours(tenth))
        yield f"2 ranks, {work}: time over that of a tenth", slowdowns, bound, False
    for work in (f"88 MiB block {kind}" for kind in LARGE_BLOCKS):
        yield f"2 ranks, {work}: scratch MiB on a rank", ours(work, "peak"), 64, False
    work = "nearly empty gzip dataset of 1 TB"
    yield f"2 ranks, {work}: file size in MiB", ours(work, "size"), 1, False


def scattered(results):
    for target in FASTER:
        yield _faster(results, *target)
    for work, who, other_work, other, bound in AT_MOST:
        slowdowns = ratios(by_way(results, work, who), by_way(results, other_work or work, other))
        against = "a tenth" if other_work else other.replace("vfd", "mpio")
        yield f"{work}: {who}'s time over that of {against}", slowdowns, bound, False
    work = "10,000 pieces of 4 KiB, one by one"
    both = zip(by_way(results, work, "vfd"), by_way(results, work, "system call"), strict=True)
    yield (
        "one 4 KiB piece: µs over the system call",
        [a and (a - b) / 10 for a, b in both],
        5,
        False,
    )
    for who in ("vfd", "vfd subfiling"):
        peaks = by_way(results, f"2 ranks, {COLUMNS}, 10 x the rows", who, "peak")
        yield f"a 1.25 GiB selection: {who}'s scratch MiB on a rank", peaks, 64, False
    for line in results.get("percent of a core, open and idle", {}).values():
        yield "subfiling, open and idle: percent of a core", [line["value"]], 2, False


def direct(results):
    for work in ("512 MiB synced", "512 MiB synced, aligned"):
        yield _faster(results, work, "posix", 1)
        ours, theirs = (figure(results, f"{work}: processor ms", who) for who in ("vfd", "posix"))
        yield f"{work}: processor time over that of posix", ratios([ours], [theirs]), 0.5, False
        what = f"{work}: % left in the page cache"
        yield what, [figure(results, what)], 1, False


SECTIONS = {
    "Everyday work": everyday,
    "Rows, lists and filters": indices,
    "URLs, threads and viewers": waiting,
    "Independent writers": independent_writers,
    "Costs at ten times the size, and scratch memory": growth,
    "Scattered pieces, and raw files": scattered,
    "The direct driver": direct,
}
