"""The results as Markdown tables and as a chart."""

from math import log10

WAYS = ("read", "write")
PEERS = ("HDF5 sec2", "MPI-IO", "h5py", "parallel h5py", "system call")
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


def _number(value):
    return f"{value:.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _by_way(results, work, who, field="value"):
    found = [results.get(f"{work}, {way}", {}).get(who) for way in WAYS]
    return [line and line[field] for line in found]


def _pair(values):
    return " / ".join("-" if value is None else _number(value) for value in values)


def _ratios(tops, bottoms):
    return [a and b and a / b for a, b in zip(tops, bottoms, strict=True)]


def _works(results):
    return dict.fromkeys(work.rpartition(", ")[0] for work in results if work.endswith(WAYS))


def _targets(results):
    """Each as (what, the values for reading and writing, the bound, whether that is a floor)."""
    for work, peer, bound in FASTER:
        speedups = _ratios(_by_way(results, work, peer), _by_way(results, work, "vfd"))
        yield f"{work}: times as fast as {peer}", speedups, bound, True
    for work, who, other_work, other, bound in AT_MOST:
        ratios = _ratios(_by_way(results, work, who), _by_way(results, other_work or work, other))
        against = "a tenth" if other_work else other.replace("vfd", "mpio")
        yield f"{work}: {who}'s time over that of {against}", ratios, bound, False
    work = "10,000 pieces of 4 KiB, one by one"
    both = zip(_by_way(results, work, "vfd"), _by_way(results, work, "system call"), strict=True)
    yield (
        "one 4 KiB piece: µs over the system call",
        [a and (a - b) / 10 for a, b in both],
        5,
        False,
    )
    for who in ("vfd", "vfd subfiling"):
        peaks = _by_way(results, f"2 ranks, {COLUMNS}, 10 x the rows", who, "peak")
        yield f"a 1.25 GiB selection: {who}'s scratch MiB on a rank", peaks, 64, False
    for line in results.get("percent of a core, open and idle", {}).values():
        yield "subfiling, open and idle: percent of a core", [line["value"]], 2, False


def tables(results):
    lines = ["| target | read / write | bound | met |", "|---|---|---|---|"]
    for what, values, bound, floor in _targets(results):
        if known := [value for value in values if value is not None]:
            met = min(known) >= bound if floor else max(known) <= bound
            sign, verdict = "≥" if floor else "≤", "yes" if met else "**no**"
            lines.append(f"| {what} | {_pair(values)} | {sign} {bound} | {verdict} |")
    lines += ["", "| work | who | ms, read / write | peak MiB |", "|---|---|---|---|"]
    for work in _works(results):
        contenders = {**results.get(f"{work}, read", {}), **results.get(f"{work}, write", {})}
        for number, who in enumerate(contenders):
            peak = max(value or 0 for value in _by_way(results, work, who, "peak"))
            cells = "" if number else work, who, _pair(_by_way(results, work, who)), f"{peak:.0f}"
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results):
    """A bar for each work and way: how many times as fast as its fastest peer, on a log scale."""
    rows = []
    for work in _works(results):
        peers = [_by_way(results, work, peer) for peer in PEERS]
        best = [min(filter(None, times), default=None) for times in zip(*peers, strict=True)]
        if any(best):
            rows.append((work, _ratios(best, _by_way(results, work, "vfd"))))

    def x(ratio):
        return 440 + 190 * log10(ratio)

    height, colours = 70 + 26 * len(rows), ("#2a6fb0", "#d9822b")
    parts = [f'<rect width="880" height="{height}" fill="white"/>']
    parts.append('<text x="10" y="20" font-weight="bold">Times as fast as the fastest peer</text>')
    for number, (way, colour) in enumerate(zip(WAYS, colours, strict=True)):
        parts.append(f'<text x="{260 + 45 * number}" y="20" fill="{colour}">{way}</text>')
    for tick in (0.3, 1, 3, 10, 30, 100):
        shade = "black" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick):.0f} 48V{height - 10}" stroke="{shade}"/>')
        parts.append(f'<text x="{x(tick):.0f}" y="42" text-anchor="middle">{tick}</text>')
    for row, (work, ratios) in enumerate(rows):
        parts.append(f'<text x="10" y="{70 + 26 * row}">{work}</text>')
        for number, ratio in enumerate(ratios):
            if ratio:
                y, (left, right) = 56 + 26 * row + 10 * number, sorted((x(1), x(ratio)))
                size = f'x="{left:.0f}" y="{y}" width="{max(1, right - left):.0f}" height="9"'
                parts.append(f'<rect {size} fill="{colours[number]}"/>')
                label = f'x="{right + 4:.0f}" y="{y + 8}" font-size="9"'
                parts.append(f"<text {label}>{_number(ratio)}</text>")
    head = f'viewBox="0 0 880 {height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])
