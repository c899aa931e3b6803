"""Rolling a file back to its last commit."""

from __future__ import annotations

import numpy as np

from vfd._driver.aligning import most_padding
from vfd._driver.handle import Context, Handle
from vfd._file.journal.check import Survey
from vfd._file.journal.format import Kind, Status
from vfd._file.journal.log import Log
from vfd._ranks.team import Team
from vfd._request.vector import Vector


def require_sound(log: Log, status: Status, found: Survey) -> None:
    """Read every record that is to be undone, so that damage is found before anything changes."""
    for record in log.backwards(found.lasts):
        if record.commit < status.commit:
            break
        if record.undoes:
            log.old_bytes(record)
            if record.stop > status.size:
                raise log.damaged(f"it has a record up to {record.stop}, past the committed size")


def roll_back(
    handle: Handle, team: Team, plan: tuple[Log, Status, Survey] | None, *, sync: bool
) -> None:
    """Collective. Rank 0 has the plan, and does the writing."""
    (size,) = team.largest("journal: the committed size", plan[1].size if plan else 0)
    with team.step("journal: restoring the size"):
        if plan and (padding := most_padding(handle)):  # The writer's driver may have had none.
            plan[0].set_reach(0, max(plan[2].most_size, size + padding))
        handle.truncate(size)  # First, since that makes room on a full disk.
    with team.step("journal: restoring the bytes"):
        if plan:
            _restore(handle, *plan, Context(team=team))
    with team.step("journal: flushing"):
        handle.flush(sync)


def _restore(handle: Handle, log: Log, status: Status, found: Survey, context: Context) -> None:
    """The newest record goes first, so that the oldest value of each byte is what stays."""
    for record in log.backwards(found.lasts):
        if record.commit < status.commit:
            break
        if not record.undoes:
            continue
        for old in Vector.batches([log.old_bytes(record)]):
            if record.kind == Kind.ZEROS:  # Writing to a hole would take space.
                now = np.empty(old.nbytes, np.uint8)
                handle.read_vector(old.over(now), context)
                if not now.any():
                    continue
            handle.write_vector(old, context)
