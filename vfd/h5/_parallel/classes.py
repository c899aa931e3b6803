"""Our class for each of h5py's, in a file that several ranks write."""

import h5py

from .._bridge import private
from .._core import classes as core
from . import objects
from .dataset import Dataset
from .group import Group

CLASSES: dict[type, type] = core.CLASSES | {
    h5py.Group: private.stand_in(Group, h5py.Group),
    h5py.Dataset: private.stand_in(Dataset, h5py.Dataset),
    h5py.AttributeManager: private.stand_in(objects.AttributeManager, h5py.AttributeManager),
    private.DimensionProxy: objects.DimensionProxy,
}
