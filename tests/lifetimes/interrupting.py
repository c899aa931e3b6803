"""Making something happen in the middle of a call, at a place that a seed can repeat."""

import os
import sys
from contextlib import contextmanager

_CHANGES = {os.pwrite, os.pwritev, os.replace, os.link, os.unlink, os.utime}


@contextmanager
def interrupted(moment, event):
    """Call `event` before the block's nth "change" to a file or nth "call", if it gets so far."""
    kind, left = moment

    def watch(frame, what, function):
        nonlocal left
        left -= what == "call" if kind == "call" else what == "c_call" and function in _CHANGES
        if not left:
            sys.setprofile(None)
            event()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
