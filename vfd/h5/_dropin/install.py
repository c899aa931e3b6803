"""`vfd.h5.install`."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import tempfile
from contextlib import ExitStack

import h5py

import vfd

from .._bridge.types import Anything
from .._core.options import Journal
from .._core.session import with_blocks
from . import changes
from .choice import note_open_files
from .settings import settings


def install(
    driver: vfd.Driver | str | None = None, *, journal: Journal = False, all_files: bool = False
) -> None:
    """Make the stock h5py behave as a parallel build, for the rest of this process.

    `h5py.File(..., driver="mpio", comm=comm)` then opens a `vfd.h5.File`. By default a plain
    `h5py.File(path)` stays as it is, unless a driver claims the file or it has a journal. Call this
    before importing a library that asks `h5py.get_config().mpi`. `vfd run` does so for you.

    Parameters
    ----------
    driver : str or vfd.Driver, optional
        Where new parallel files are stored, and with `all_files` serial ones too. The default is an
        ordinary file. An existing file is opened by the driver that wrote it.
    journal : bool or "sync"
        Give every file that is written a journal, and have every reader see one commit. A file
        that can have none gets a warning.
    all_files : bool
        Open serial files through vfd too. They behave as in stock h5py, which keeps those that vfd
        cannot treat alike.

    Raises
    ------
    vfd.OptionError
        If the driver cannot work in parallel, and is not for `all_files`.
    ImportError
        If h5py is newer than those that were tested, and a trial of the changes to it fails.

    Examples
    --------
    >>> vfd.h5.install("subfiling")
    >>> import some_library
    """
    chosen = vfd.get_driver(driver) if isinstance(driver, str) else driver
    if chosen is not None and not (chosen.capabilities.parallel or all_files):
        raise vfd.OptionError(
            f"the {chosen.name} driver works in one process only, so it needs --all-files"
        )
    journal = "sync" if str(journal).strip().lower() == "sync" else journal
    if journal not in (False, True, "sync"):
        raise vfd.OptionError(f"journal must be False, True or 'sync', not {journal!r}")
    if not settings.is_installed:
        with ExitStack() as undo:
            changes.apply(undo)
            oldest, newest = changes.TESTED_H5PY
            if not oldest <= tuple(h5py.version.version_tuple[:2]) <= newest:
                _try_each_change()
            undo.pop_all()
    settings.driver, settings.journal, settings.all_files = chosen, journal, bool(all_files)
    settings.is_installed = with_blocks.commit_unless_failing = True
    if settings.takes_serial_files:
        note_open_files()
        # A process copies this from its parent, and one that is spawned gets it as a pickle.
        multiprocessing.current_process()._config["vfd"] = _InTheChild()  # type: ignore[attr-defined]  # noqa: SLF001


def _try_each_change() -> None:
    trying, settings.all_files = changes.CHANGES[0], True
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            h5py.File(os.path.join(folder, "trial.h5"), "w", libver="latest") as file,
        ):
            file["x"] = [1]
            for trying in changes.CHANGES:
                if not trying.holds(file):
                    raise RuntimeError("it has no effect")
    except Exception as error:
        raise ImportError(
            f"vfd's change to {changes.label(trying)} does not work with h5py {h5py.__version__} "
            f"({error!r}); install a newer vfd, or h5py 3.16"
        ) from error
    finally:
        settings.all_files = False


class _InTheChild:
    """To unpickle it is to install the same there."""

    def __reduce__(self) -> tuple[Anything, ...]:
        driver = settings.driver
        try:
            pickle.dumps(driver)
        except (pickle.PicklingError, AttributeError, TypeError):
            driver = None  # Its class was made inside a function. The child writes ordinary files.
        return _install_again, (driver, settings.journal, settings.all_files)


def _install_again(driver: vfd.Driver | None, journal: Journal, all_files: bool) -> _InTheChild:
    install(driver, journal=journal, all_files=all_files)
    return _InTheChild()
