"""The README's table of speeds."""

from report import table
from results import WAYS, by_way, number, ratios
from targets import REOPEN, UNSEEN

BEGIN, END = "<!-- speed table: make bench writes it -->", "<!-- end of speed table -->"
# The label of each line, and its work.
LINES = {
    "A gzip array": "gzip array",
    "A zstd array": "zstd with shuffle",
    "An array of 900 unfiltered chunks": "array of 900 chunks",
    "A plain array, by rows": "plain array by rows",
    "A plain array, by blocks of columns": "plain array by column blocks",
    "One row at a time, from h5py's automatic chunks": "rows in order, automatic chunks",
    "Reading single rows of a gzip array at random": "rows at random, gzip",
    "Reading a list of 4% of the rows": "list of 4% of the rows, chunks",
    "The same, from a gzip array": "list of 4% of the rows, gzip",
    "Writing 600 small datasets": "600 small datasets",
    "Reading slices of 8 elements": "5,000 slices of 8 elements",
    "Appending": "80 appends of 100 chunks",
    "Reopening a file of 600 datasets to add one": REOPEN,
    "The same, for a file that the process has not opened before": UNSEEN,
    "Every second column": "h5 every second column",
}
SIDES = {"": "h5py", "2 ranks, ": "parallel h5py"}


def _line(results, label, work):
    sides = [
        ratios(by_way(results, prefix + work, peer), by_way(results, prefix + work, "vfd"))
        for prefix, peer in SIDES.items()
    ]
    cells = []
    for speedups in sides:
        known = {way: number(ratio) for way, ratio in zip(WAYS, speedups, strict=True) if ratio}
        # Where the label does not say which way a lone figure is for.
        if len(known) == 1 and any(map(all, sides)):
            cells.append(f"{'reading' if 'read' in known else 'writing'}: {known.popitem()[1]}")
        else:
            cells.append(" / ".join(known.values()))
    if not any(cells):
        raise SystemExit(f"the results have no {work!r}, which the README shows")
    return label, *cells


def with_table(text, results):
    """The README's text, with a new table between its two comments."""
    before, begin, rest = text.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise SystemExit(f"the README needs the lines {BEGIN} and {END}")
    head = ["work", "1 process, against h5py", "2 ranks, against parallel h5py"]
    rows = [_line(results, label, work) for label, work in LINES.items()]
    return f"{before}{BEGIN}\n\n{table(head, rows)}\n\n{END}{after}"
