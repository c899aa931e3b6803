"""`vfd.h5.install` for one test, and not for the rest of the process."""

import multiprocessing
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import vfd.h5
from vfd.h5._core.session import with_blocks
from vfd.h5._dropin import changes
from vfd.h5._dropin.settings import settings


@contextmanager
def installed(*driver, **flags):
    with ExitStack() as undo:
        undo.enter_context(patch.dict(vars(settings), is_installed=True))
        undo.enter_context(patch.dict(vars(with_blocks)))
        undo.enter_context(patch.dict(multiprocessing.current_process()._config))
        changes.apply(undo)
        vfd.h5.install(*driver, **flags)
        yield
