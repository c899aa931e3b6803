"""Finding and tending the files of a set. Nothing here reads or writes the set's data.

stub.py, config.py, tags.py     what is stored
geometry.py, hosts.py           where a byte lies, and on which hosts a job runs
finder.py, existing.py          from a path to its config, and whether that is still its own
copies.py, locating.py          which copy of a subfile is current, and which rank sees it
damage.py                       whether the subfiles are whole
moving.py                       giving a set another name
sweeping.py, strays.py          removing an old set, and finding those that have lost their stub
"""
