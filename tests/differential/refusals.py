"""All that `vfd.h5` may refuse of what stock h5py accepts. Any other error fails a program."""

import re
from dataclasses import dataclass

import vfd


@dataclass(frozen=True)
class Refusal:
    what: str
    # The message must name the cause, or the way to do it instead.
    words: str

    def explains(self, error):
        kinds = NotImplementedError | vfd.OptionError
        return isinstance(error, kinds) and re.search(self.words, str(error))


SWMR = Refusal("swmr=True, with no journal and no ordinary file", "SWMR")
# The rest hold only where several ranks write the file.
CACHE = Refusal("a chunk cache or a page buffer", "rdcc_nbytes|page_buf_size")
EXTERNAL = Refusal("external storage", "external")
RESIZE_IN_BLOCK = Refusal("a resize in the dataset's collective block", "outside")
COPY_IN_BLOCK = Refusal("a copy in the block of one filtered dataset", "outside")


def of_file(keywords, parallel):
    cached = keywords.get("rdcc_nbytes") or keywords.get("page_buf_size")
    return [SWMR] * bool(keywords.get("swmr")) + [CACHE] * bool(parallel and cached)


def of_dataset(keywords, parallel):
    cached = any(keywords.get(name) for name in ("rdcc_nbytes", "rdcc_nslots", "dapl"))
    return [CACHE] * cached + [EXTERNAL] * ("external" in keywords) if parallel else []


def refused(call, allowed):
    """Make the call, and return whether it was refused in one of the allowed ways."""
    try:
        call()
    except Exception as error:
        if any(refusal.explains(error) for refusal in allowed):
            return True
        raise
    return False
