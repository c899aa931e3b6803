"""Our class for each of h5py's, in a file that is not written in parallel."""

import h5py

from .._bridge import private
from . import objects
from .dataset import Dataset
from .group import Group

CLASSES: dict[type, type] = {
    h5py.Group: private.stand_in(Group, h5py.Group),
    h5py.Dataset: private.stand_in(Dataset, h5py.Dataset),
    h5py.Datatype: private.stand_in(objects.Datatype, h5py.Datatype),
    h5py.AttributeManager: private.stand_in(objects.AttributeManager, h5py.AttributeManager),
    private.DimensionManager: objects.DimensionManager,
    private.DimensionProxy: objects.DimensionProxy,
}
