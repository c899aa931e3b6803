"""Whether the program is ending in failure. Python does not tell its exit handlers."""

from __future__ import annotations

import ctypes
import gc
import sys
from functools import cache, wraps
from typing import NoReturn

_exit: SystemExit | None = None


def uncaught() -> BaseException | None:
    """The exception whose traceback Python has printed."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def failed_exit() -> BaseException | None:
    """The `SystemExit` that has ended the program, unless its status is 0."""
    return _unless_success(_exit)


def failure() -> BaseException | None:
    """That, or any other exception that is ending the program, or may be on its way to."""
    return _unless_success(_exit or uncaught() or sys.exception())


def _unless_success(error: BaseException | None) -> BaseException | None:
    return None if isinstance(error, SystemExit) and error.code in (None, 0) else error


@cache
def watch_the_status() -> None:
    """Have the functions above know of a `SystemExit`, however it was raised.

    Python has no hook for that. But once the exception has left the program, Python reads its
    `code` with no frame on the stack, which no other reader does.
    """
    stored = vars(SystemExit)["code"]

    def read(error: SystemExit) -> object:
        global _exit
        code = stored.__get__(error)
        if sys._getframe().f_back is None:  # noqa: SLF001
            _exit = SystemExit(code)  # The original would keep the program's frames alive.
        return code

    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = property(read, stored.__set__, stored.__delete__, stored.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))


def _give_exits_an_exception() -> None:
    """In Python 3.11, `sys.exit` makes no object for its exception until something catches that."""
    stock = sys.exit

    @wraps(stock)
    def exit_(status: str | int | None = None, /) -> NoReturn:
        try:
            stock(status)
        except SystemExit:
            raise

    for module in list(sys.modules.values()):  # Some have said `from sys import exit`.
        if type(module) is type(sys) and vars(module).get("exit") is stock:
            vars(module)["exit"] = exit_


# Not only once a file is opened: `sys.exit(main())` has looked the function up by then.
if sys.version_info < (3, 12):
    _give_exits_an_exception()
