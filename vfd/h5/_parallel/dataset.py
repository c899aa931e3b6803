"""A dataset that several ranks write. Its writes are sorted out by `dataset_id`."""

from __future__ import annotations

from contextlib import AbstractContextManager

import h5py

from .._bridge import private
from .._core import dataset as core
from .dataset_id import DatasetID
from .objects import RegionReferences, replicated
from .session import ParallelSession


class Dataset(core.Dataset):
    vfd_session: ParallelSession

    make_scale = replicated(h5py.Dataset.make_scale)

    def take_over_id(self) -> None:
        if not isinstance(identifier := private.id_of(self), DatasetID):
            private.replace_id(self, DatasetID.taking_over(identifier, self.vfd_session))

    @property
    def collective(self) -> AbstractContextManager[None]:
        """All ranks enter. Each makes any number of reads and writes, which land as it ends."""
        block: AbstractContextManager[None] = private.id_of(self).block()
        return block

    @property
    def regionref(self) -> RegionReferences:
        return RegionReferences(self, super().regionref)

    def flush(self) -> None:
        """Collective: it flushes the whole file. With a journal, it does so only in SWMR mode."""
        if not self.vfd_session.store.file.journal or self.vfd_session.store.commits_datasets:
            self.file.flush()

    def refresh(self) -> None:
        """Nothing is cached that another rank could have changed."""
