"""Keeping HDF5 from aligning the record of free space that `fs_persist` stores in a file.

Aligning leaves a gap, which is one more entry of that very record. When a flush moves the record,
HDF5 can then overrun its buffer and store a false entry. It moves only a record that it has read
from the file, so a new file is safe.
"""

from __future__ import annotations

from .._bridge.types import FileId, PropertyList

# The record has less than this size until the metadata has some 50,000 gaps.
_SMALLEST_ALIGNED = 1 << 20


class AlignedRecordError(Exception):
    """The file must be opened again, with `spare_small_objects`."""


def check(file_id: FileId) -> None:
    """For an existing file that was opened for writing."""
    threshold, interval = file_id.get_access_plist().get_alignment()
    is_at_risk = interval > 1 and threshold < _SMALLEST_ALIGNED
    if is_at_risk and file_id.get_create_plist().get_file_space_strategy()[1]:
        raise AlignedRecordError


def spare_small_objects(access_list: PropertyList) -> None:
    access_list.set_alignment(_SMALLEST_ALIGNED, access_list.get_alignment()[1])
