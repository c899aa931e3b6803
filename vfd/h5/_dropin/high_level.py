"""h5py's high-level classes, made to know our files."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import wraps

import h5py

from .._bridge import private
from .._bridge.guard import state
from .._bridge.types import Anything, H5Object, ObjectId
from .._core.group import Group
from .._core.session import session_of
from .._file import File
from .._opening import open_file
from .._parallel.dataset_id import DatasetID
from . import environment
from .choice import Call, open_as_chosen
from .low_level import closing_id
from .mpio import MpioFile, parallel_options
from .serial import SerialFile


def opening_ours(stock: Callable[..., None]) -> Callable[..., None]:
    later_names = list(inspect.signature(stock).parameters)[4:]

    @wraps(stock)
    def __init__(
        self: H5Object,
        name: Anything,
        mode: str = "r",
        driver: str | None = None,
        *more: Anything,
        **given: Anything,
    ) -> None:
        if driver == "vfd" or private.is_an_id(name):  # Our own call, or h5py's `dataset.file`.
            return stock(self, name, mode, driver, *more, **given)
        path, given = name, dict(**dict(zip(later_names, more, strict=False)), **given)
        environment.catch_up()
        if driver == "mpio":
            comm, info = given.pop("comm", None), given.pop("info", None)
            open_file(self, MpioFile, parallel_options(path, mode, comm, info, given))
            return private.replace_id(self, closing_id(self.id))
        return open_as_chosen(
            Call(path, mode, driver, given),
            lambda ours: open_file(self, *ours),
            lambda: stock(self, path, mode, driver, **given | environment.late_keywords()),
        )

    return __init__


def closing_ours(stock: Callable[..., None]) -> Callable[..., None]:
    """A subclass may say `h5py.File.close(self)`, which would go past ours."""

    @wraps(stock)
    def close(self: H5Object) -> None:
        (File.close if isinstance(self, SerialFile) and not state.depth else stock)(self)

    return close


def adopting(stock: Callable[..., None]) -> Callable[..., None]:
    """`h5py.Dataset(identifier)` gives one of our objects, if the identifier is in our file."""

    @wraps(stock)
    def __init__(
        self: H5Object, bind: ObjectId, *arguments: Anything, **keywords: Anything
    ) -> None:
        stock(self, bind, *arguments, **keywords)
        if not state.depth and (session := session_of(bind)) is not None:
            session.adopt(self)

    return __init__


def following_the_destination(stock: Callable[..., None]) -> Callable[..., None]:
    """A copy from a stock file into one of ours must follow the rules of ours."""

    @wraps(stock)
    def copy(
        self: H5Object, source: Anything, dest: Anything, *more: Anything, **keywords: Anything
    ) -> None:
        if state.depth or not isinstance(dest, Group):
            stock(self, source, dest, *more, **keywords)
        else:
            origin = source if isinstance(source, h5py.HLObject) else self[source]
            dest.copy(origin, dest, *more, **keywords)

    return copy


def block_of(dataset: H5Object) -> AbstractContextManager[None]:
    """For h5py's own datasets, and for a library's subclass of those."""
    return dataset.id.block() if isinstance(dataset.id, DatasetID) else nullcontext()


class CollectiveContext(ExitStack):
    """What `dataset.collective` is in a parallel build."""

    def __init__(self, dset: H5Object) -> None:
        super().__init__()
        self._dataset = dset

    def __enter__(self) -> Anything:
        return self.enter_context(self._dataset.collective)


atomic = property(
    lambda file: file.id.get_mpi_atomicity(), lambda file, value: file.id.set_mpi_atomicity(value)
)
