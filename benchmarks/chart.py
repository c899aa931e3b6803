"""A bar for each work and way: how many times as fast as its fastest peer, on a log scale."""

from math import log10

from results import WAYS, by_way, number, ratios, works
from targets import EVERYDAY

PEERS = ("HDF5 sec2", "MPI-IO", "h5py", "parallel h5py", "system call")
COLOURS = ("#2a6fb0", "#d9822b")
WIDTH, TOP, LINE = 900, 56, 26
# Longer bars are cut off here. Their labels are not.
LEAST, MOST = 0.1, 150


def _x(ratio):
    return round(500 + 165 * log10(min(max(ratio, LEAST), MOST)))


def _rows(results):
    """Each as a label and its ratios. A heading has none."""
    everyday, others = [], []
    for work in works(results):
        peers = [by_way(results, work, peer) for peer in PEERS]
        best = [min(filter(None, times), default=None) for times in zip(*peers, strict=True)]
        if any(best):
            section = everyday if work.removeprefix("2 ranks, ") in EVERYDAY else others
            section.append((work, ratios(best, by_way(results, work, "vfd"))))
    for title, rows in ("Everyday work", everyday), ("Other work", others):
        yield from [(title, None), *rows] if rows else []


def _bars(top, speedups):
    for place, (ratio, colour) in enumerate(zip(speedups, COLOURS, strict=True)):
        if ratio:
            y, (left, right) = top + 10 * place, sorted((_x(1), _x(ratio)))
            size = f'x="{left}" y="{y}" width="{max(1, right - left)}" height="9"'
            yield f'<rect {size} fill="{colour}"/>'
            yield f'<text x="{right + 4}" y="{y + 8}" font-size="9">{number(ratio)}</text>'


def svg(results):
    rows = list(_rows(results))
    height = TOP + LINE * len(rows) + 14
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    parts.append('<text x="10" y="20" font-weight="bold">Times as fast as the fastest peer</text>')
    for place, (way, colour) in enumerate(zip(WAYS, COLOURS, strict=True)):
        parts.append(f'<text x="{260 + 45 * place}" y="20" fill="{colour}">{way}</text>')
    for tick in (0.1, 0.3, 1, 3, 10, 30, 100):
        shade = "black" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{_x(tick)} 48V{height - 10}" stroke="{shade}"/>')
        parts.append(f'<text x="{_x(tick)}" y="42" text-anchor="middle">{tick}</text>')
    for place, (label, speedups) in enumerate(rows):
        top, weight = TOP + LINE * place, "" if speedups else ' font-weight="bold"'
        parts.append(f'<text x="10" y="{top + 14}"{weight}>{label}</text>')
        parts += _bars(top, speedups) if speedups else []
    head = f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', *parts, "</svg>\n"])
