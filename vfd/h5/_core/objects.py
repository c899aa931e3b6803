"""h5py's classes, with every call that may reach storage guarded, and every result ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar
from weakref import WeakValueDictionary

import h5py

from .._bridge import private
from .._bridge.guard import call, phil, state
from .._bridge.types import Anything, H5Object, ObjectId
from . import creation
from .binding import GoneError, Place
from .session import Session, guarded

C = TypeVar("C", bound=type)

_SPECIAL = ("__getitem__", "__setitem__", "__delitem__", "__contains__", "__len__", "__array__")
_PROPERTIES = ("dims", "parent", "name", "ref", "is_scale", "label")


# The objects whose identifiers the program has taken, by HDF5's number for each.
_lenders = WeakValueDictionary[int, H5Object]()


def lender_of(identifier: ObjectId) -> H5Object:
    return _lenders.get(identifier.id)


def guarding(theirs: type, *, but: tuple[str, ...] = ()) -> Callable[[C], C]:
    """Guard each public method that h5py's class defines, in our version where we have one."""

    def decorate(ours: C) -> C:
        for name in {*vars(theirs), *_PROPERTIES} - {*but}:
            member = getattr(ours, name, None)
            if name in _PROPERTIES and isinstance(member, property):
                getter = member.fget and guarded(member.fget)
                setter = member.fset and guarded(member.fset, changes=True)
                setattr(ours, name, property(getter, setter, doc=member.__doc__))
            elif callable(member) and (name in _SPECIAL or not name.startswith("_")):
                setattr(ours, name, guarded(member))
        return ours

    return decorate


class Refreshable(private.BindsLate):
    """What `binding` finds again after a refresh."""

    vfd_session: Session
    vfd_place: Place
    vfd_file: H5Object = None

    def vfd_bind(self) -> ObjectId:
        if self.vfd_file is None:
            raise AttributeError("this object was never opened")
        with phil:
            if not (file_id := private.id_of(self.vfd_file)).valid:
                return self.vfd_place.closed
            session = self.vfd_session
            session.follows_links |= self.vfd_place.linked_file is not None
            found = call(session, self.vfd_place.find, file_id)
            private.replace_id(self, found)
            return found


class InAFile(Refreshable, metaclass=private.StandsIn):
    """The base of our groups, datasets and stored types."""

    _is_exposed = False

    @property
    def id(self) -> Anything:
        """The low-level identifier. In a file that is being written, using it ends our caching."""
        with phil:
            identifier = private.id_of(self)
            if state.depth or self._is_exposed or not private.asker_may_reach_values():
                return identifier
            if identifier.valid:  # Any identifier leads to its file, and so to every dataset.
                call(self.vfd_session, self.vfd_session.expose, identifier)
            self._is_exposed, _lenders[identifier.id] = True, self
            return identifier

    def vfd_unbind(self) -> None:
        self._is_exposed = False
        super().vfd_unbind()

    def __bool__(self) -> bool:
        try:
            return bool(private.id_of(self))
        except GoneError:
            return False

    @property
    def attrs(self) -> H5Object:
        return self.vfd_session.adopt(h5py.AttributeManager(self))

    @property
    def file(self) -> H5Object:
        session, identifier = self.vfd_session, private.id_of(self)
        # Making a file object takes longer than reading a small dataset, and h5py asks each time.
        file = None if session.follows_links else session.file()
        if file is not None and private.id_of(file).valid and identifier.valid:
            return file
        return session.adopt(h5py.File(identifier))


@guarding(h5py.Datatype)
class Datatype(InAFile, h5py.Datatype):
    pass


@guarding(h5py.AttributeManager, but=("__setitem__",))
class AttributeManager(h5py.AttributeManager, Refreshable, metaclass=private.StandsIn):
    def create(
        self, name: Anything, data: Anything, shape: Anything = None, dtype: Anything = None
    ) -> None:
        creation.create_attribute(self, name, data, shape, dtype)

    def __setitem__(self, name: Anything, value: Anything) -> None:
        self.create(name, data=value)

    @guarded
    def _names(self) -> list[Anything]:
        return list(super().__iter__())

    def __iter__(self) -> Iterator[Anything]:
        yield from self._names()


@guarding(private.DimensionManager)
class DimensionManager(private.DimensionManager, Refreshable):
    pass


@guarding(private.DimensionProxy)
class DimensionProxy(private.DimensionProxy, Refreshable):
    def items(self) -> list[tuple[str, H5Object]]:
        return [(name, self.vfd_session.adopt(scale)) for name, scale in super().items()]
