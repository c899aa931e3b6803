"""The results as Markdown."""

from pathlib import Path

import environments
import targets
from results import WAYS, by_way, number, works

METHOD = """\
## Method

`make bench` prints these tables, and `ARGS=--write` replaces this page, the plot in `docs/` and the
README's table. Each suite's results are saved under `build/`, so `ARGS="--suite access --write"`
measures one suite anew and keeps the others, and `ARGS="--saved --write"` measures nothing.
`ARGS="'REGEX' --quick"` runs some workloads: the regex is searched in names such as
`2 ranks, gzip array, write`. `--suite` saves the launches that have none of them, and
`ARGS="--dir FOLDER"` puts the files on a file system of your choice.

Contenders take turns within one run, and the best of up to {turns} turns counts. Every result but a
limit's is checked, and HDF5 files are checked by stock h5py. Opening and closing are timed, and
nothing is synced. Peak memory is the rise of a rank's resident size during one turn, so for a read
it includes the result.

- **Peers** are stock h5py, parallel h5py, HDF5's sec2 vector calls, and raw MPI-IO through mpi4py.
  Both kinds of h5py run the same program as `vfd.h5`. Our vector is built inside the timing, and
  MPI-IO's datatype outside it.
- **ADIOS2**, with its BP5 engine, is a reference where it can do the job. Its files are not HDF5.
- **Limits** move the same bytes without a file format: whole windows with no copying, `np.memmap`,
  or one `pwrite` for each rank.
- **Environments.** Parallel h5py and ADIOS2 come from conda-forge, with its MPICH. The benchmark
  installs them under `build/` with micromamba, unless `VFD_PARALLEL_H5PY` and `VFD_ADIOS2` name
  environments that have them. Parallel h5py has a launch of its own beside ours, and each sleeps
  during the other's turns.
- **The interpreter** counts where a program makes many small calls, and conda-forge's is faster
  than one that was built without optimisation. To give both sides the same one, run
  `make bench PYTHON=build/parallel-h5py/bin/python VENV=.venv-bench` after a first run.
- **Everyday arrays** are 3600 x 3600 `float32`, a smooth field with noise. The gzip array has level
  4, shuffle, and chunks of 360 x 360. Rows of a plain array, small datasets and slices are moved
  independently, and the rest in collective blocks. Each small dataset has an attribute.
- **The `access` suite** takes up to 5 turns, on 3000 rows of the everyday array, with h5py's
  default cache. Its `chunks` and `gzip` layouts have 20 whole rows in a chunk. A URL is a server on
  loopback that takes 20 ms for each request, and h5py reads it through fsspec. A poll is a refresh
  and a read of the newest row, and h5py's uses SWMR. Scratch memory is the peak less the result,
  and its bound is 64 MiB and a cache of 32.
- **The `share` suite** has two workers, which are started before the timing. Each group has five
  datasets of 100 numbers, and a string. Its array is the everyday gzip array, in dask chunks of
  720 x 3600 that the workers compute. zarr has the same chunks, level and shuffle. The owner's time
  and memory are those of the share's end and of closing.
- **The direct driver** is timed against posix, with a sync. Its plain case is an ordinary array
  after a header of 128 bytes, so each byte takes a copy. The aligned case takes none.
- **Other sizes** are 128 MiB files, and 4096 x 4096 `float64` arrays. Each piece of a vector has an
  equal gap after it.

On a shared machine a ratio can move by a third between runs, so a target near its bound can fall on
either side. The figures show the cost in processor time and system calls, on the page cache. They
say nothing of a parallel file system's latency, lock contention or striping, nor of a network.
"""


def _pair(values):
    return " / ".join("-" if value is None else number(value) for value in values)


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _target_rows(found):
    for what, values, bound, floor in found:
        if known := [value for value in values if value is not None]:
            met = min(known) >= bound if floor else max(known) <= bound
            yield (
                what,
                _pair(values),
                f"{'≥' if floor else '≤'} {bound}",
                "yes" if met else "**no**",
            )


def _work_rows(results):
    for work in works(results):
        contenders = {**results.get(f"{work}, read", {}), **results.get(f"{work}, write", {})}
        for place, who in enumerate(contenders):
            times, peaks = by_way(results, work, who), by_way(results, work, who, "peak")
            size = by_way(results, work, who, "size")[1]
            peaks = " / ".join("-" if peak is None else f"{peak:.0f}" for peak in peaks)
            yield "" if place else work, who, _pair(times), peaks, f"{size:.2f}" if size else ""


def _figure_rows(results):
    for what, contenders in results.items():
        for place, (who, line) in enumerate(() if what.endswith(WAYS) else contenders.items()):
            yield "" if place else what, who, number(line["value"])


def tables(results):
    parts = []
    for title, section in targets.SECTIONS.items():
        if rows := list(_target_rows(section(results))):
            parts += [f"## {title}", table(["target", "read / write", "bound", "met"], rows)]
    head = ["work", "who", "ms, read / write", "peak MiB, read / write", "file MiB"]
    parts += ["## All workloads", table(head, _work_rows(results))]
    if rows := list(_figure_rows(results)):
        parts += ["## Other figures", table(["figure", "who", "value"], rows)]
    return "\n\n".join(parts)


def page(results, machine, python, turns):
    is_shared = Path(python).resolve() == environments.parallel_h5py().resolve()
    setting = (
        f"Measured on {machine}.\n"
        f"Parallel h5py ran on {'the same' if is_shared else 'another'} build of Python."
    )
    parts = ["# Benchmark results", setting, tables(results), METHOD.format(turns=turns)]
    return "\n\n".join(parts)
