"""A dataset that several ranks write. Its writes are sorted out by `dataset_id`."""

from __future__ import annotations

from contextlib import AbstractContextManager

import h5py

from .._bridge import private
from .._bridge.types import Anything
from .._core import dataset as serial
from .._core.session import guarded
from .dataset_id import DatasetID, Way
from .objects import RegionReferences, replicated
from .session import ParallelSession
from .values import has_references


class Dataset(serial.Dataset):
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

    @guarded
    def append(self, rows: Anything) -> slice:
        steps, name = self.vfd_session.store.steps, f"append on {self.id.label}"
        failure = None
        try:
            if has_references(self.dtype):
                raise NotImplementedError(
                    "references cannot differ by rank: resize, and then assign"
                )
            rows = self._as_rows(rows)
        except Exception as error:
            failure = error
        if steps.largest(name, failure is not None)[0]:
            with steps.team.step(name):  # Bad rows harm nothing, so the file stays sound.
                if failure is not None:
                    raise failure
        counts, start = steps.gather(len(rows)), len(self)
        self._grow_to(start + sum(counts))
        with self.collective:
            return self._put_rows(start + sum(counts[: steps.team.rank]), rows)

    append.__doc__ = serial.Dataset.append.__doc__

    def _require_sources(self) -> None:
        if self.vfd_session.blocks.waiting and self.is_virtual:
            raise NotImplementedError(
                "its sources may have writes waiting: read it after the block"
            )
        super()._require_sources()

    def _read_through_hdf5(self, key: Anything, new_dtype: Anything) -> Anything:
        if new_dtype is None and private.id_of(self).has_waiting_writes:
            new_dtype = (
                self.dtype
            )  # That keeps h5py from its own reader, which bypasses our handle.
        return super()._read_through_hdf5(key, new_dtype)

    def _may_read_directly(self) -> bool:
        identifier = private.id_of(self)
        return identifier.valid and not identifier.has_waiting_writes

    def _write_plainly(self, key: Anything, value: Anything) -> bool:
        if not self.vfd_session.store.open_blocks:
            return super()._write_plainly(key, value)
        with self.vfd_session.blocks.for_dataset(private.id_of(self).address):
            return super()._write_plainly(key, value)

    def _may_write_directly(self) -> bool:
        identifier = private.id_of(self)
        return identifier.valid and identifier.way is Way.OWN and not private.is_collective(self)

    def _limits(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        """Another rank may already have grown the dataset, and written beyond our shape."""
        return tuple(self.maxshape)

    def flush(self) -> None:
        """Collective: it flushes the whole file. With a journal, only the file's own does."""
        if not self.vfd_session.store.file.journal:
            self.file.flush()

    def refresh(self) -> None:
        """Nothing is cached that another rank could have changed."""
