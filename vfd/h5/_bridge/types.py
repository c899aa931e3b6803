"""Names for h5py's objects, which come without type annotations, and for plain arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Integers: TypeAlias = NDArray[np.int64]
Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Corner: TypeAlias = tuple[int, ...]  # The index of a chunk's first element.

# One of h5py's high-level objects, such as a group or a dataset.
H5Object: TypeAlias = Any
# Whatever a program passes to h5py or gets from it: a name, an index, a value.
Anything: TypeAlias = Any


class Identifier:
    """These stand for h5py's low-level classes in annotations, so that none passes for another."""

    id: int
    valid: bool

    def __getattr__(self, name: str) -> Any: ...


class PropertyList(Identifier): ...


class TypeId(Identifier): ...


class SpaceId(Identifier):
    shape: Shape


class ObjectId(Identifier): ...


class FileId(ObjectId): ...


class DatasetId(ObjectId):
    shape: Shape
