"""Names for h5py's objects, which come without type annotations, and for plain arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Integers: TypeAlias = NDArray[np.int64]
Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]

# h5py's low-level identifiers.
ObjectId: TypeAlias = Any
FileId: TypeAlias = Any
DatasetId: TypeAlias = Any
SpaceId: TypeAlias = Any
TypeId: TypeAlias = Any
PropertyList: TypeAlias = Any

# One of h5py's high-level objects, such as a group or a dataset.
H5Object: TypeAlias = Any
# Whatever a program passes to h5py or gets from it: a name, an index, a value.
Anything: TypeAlias = Any
