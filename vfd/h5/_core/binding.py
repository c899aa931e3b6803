"""A reader's live objects, which outlast a refresh although HDF5 closes and reopens the file.

Each is known by its path. A refresh takes its identifier away, and its next use finds a new one. So
a refresh opens nothing that is not used, and one that finds no newer commit costs nothing here.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from h5py import h5f, h5i, h5o

from .._bridge import files, private
from .._bridge.types import FileId, H5Object, ObjectId


class Place(NamedTuple):
    closed: ObjectId  # What stands for the object once its file is closed, and tells its kind.
    path: bytes | None = None
    linked_file: bytes | None = None

    def find(self, file: FileId) -> ObjectId:
        root = file
        try:
            if self.linked_file is not None:
                root = h5f.open(self.linked_file, h5f.ACC_RDONLY, fapl=file.get_access_plist())
            if isinstance(self.closed, h5f.FileID):
                found: ObjectId = h5i.get_file_id(root)
                return found
            if self.path is not None and type(found := h5o.open(root, self.path)) is self.kind:
                return found
        except (KeyError, FileNotFoundError):
            pass
        name = "this object" if self.path is None else repr(self.path.decode(errors="replace"))
        raise GoneError(f"{name} is gone from the commit to which the file was refreshed")

    @property
    def kind(self) -> type:
        return type(self.closed)


class GoneError(ValueError):
    pass


class Live:
    """By identity, since h5py's objects are equal and hashed by their identifiers."""

    def __init__(self) -> None:
        self.new = WeakValueDictionary[int, H5Object]()
        self._placed = WeakValueDictionary[int, H5Object]()

    def note_places(self, file: FileId) -> None:
        """Before the file moves: HDF5 may have to search it for an object's path."""
        for key, thing in list(self.new.items()) if self.new else ():
            if (identifier := private.id_of(thing)).valid:
                thing.vfd_place, self._placed[key] = Place(identifier), thing
                with suppress(OSError, RuntimeError, ValueError, KeyError):
                    linked = h5f.get_name(identifier)
                    linked = None if linked == h5f.get_name(file) else linked
                    thing.vfd_place = Place(identifier, h5i.get_name(identifier), linked)
            del self.new[key]

    def unbind(self, file: H5Object) -> None:
        """Each keeps `file` open from now on, as its identifier did."""
        for thing in list(self._placed.values()):
            if thing is not file:
                thing.vfd_file, thing.vfd_session = file, file.vfd_session
                thing.vfd_unbind()
                files.close_id(thing.vfd_place.closed)  # One in a linked file is still open.
