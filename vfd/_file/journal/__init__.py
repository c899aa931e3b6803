"""Atomic commits and live readers, by an undo log beside the file. docs/journal.md has the format.

Terms
-----
commit      A state of the file that `flush` or `close` has made permanent. They are numbered.
record      The old value of some bytes, saved before they were overwritten or cut off.
lane        One rank's part of the log, to which it appends records.
status      The part of the log that names the last commit, and the file's size then.
probe       The first few new bytes of a write. Probes tell whether a log belongs to a file.
stamp       The file's time of modification, which tells a reader whether it has missed a writer.

Invariants
----------
1. No committed byte changes before a record of it is in the log. So the earliest record of a byte
   since a commit holds its value at that commit, and a byte with no record still has that value.
2. A record's header is written after its body, in one piece. Zeros in place of a header end the
   lane, and anything else that fails its checksum is damage.
3. A commit is one write of the status, made once all ranks have handed their data to the storage.
4. Rolling back only repeats what the records say, so it can be killed and run again.
5. A log is sealed before it is replaced or removed, and nothing changes under a sealed log. The
   next log names its predecessor, or else the stamp that the last writer left.
6. A reader reads the file first and the log afterwards, so it needs no lock.
7. A rollback changes only a file that the log's writer could have left, and only by a whole log.
8. A log is locked for as long as any rank of its writer lives, and no other process touches it.

    format.py    what is stored             writer.py    the handle that commits
    log.py       the log file, its lanes    saving.py    which records a write needs
    check.py     is it this file's log?     reader.py    the handle that shows one commit
    undo.py      rolling back               view.py      following the logs since a commit
    tenure.py    is the file still the writer's?
    beneath.py   a journal under a wrapper
"""
