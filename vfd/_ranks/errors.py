"""Carrying an exception from one rank to the others."""

import pickle
from contextlib import suppress


def portable(error: BaseException) -> list[bytes]:
    """The error as itself, then as each of its base classes, for what pickle cannot carry."""
    arguments = (error.errno, error.strerror) if isinstance(error, OSError) else (str(error),)
    forms = []
    with suppress(Exception):
        forms.append(pickle.dumps(error))
    for kind in type(error).__mro__:
        if issubclass(kind, BaseException):
            with suppress(Exception):
                forms.append(pickle.dumps((kind, arguments)))
    return forms


def restored(forms: list[bytes]) -> BaseException:
    """The first of those forms that this process can load."""
    for form in forms:
        with suppress(Exception):
            found = pickle.loads(form)
            if isinstance(found, BaseException):
                return found
            kind, arguments = found
            # Skip the class's own __init__, whose arguments are unknown.
            error: BaseException = kind.__new__(kind)
            (OSError if issubclass(kind, OSError) else BaseException).__init__(error, *arguments)
            return error
    raise AssertionError("BaseException itself can always be restored")
