"""How much of a file is stored, as far as one `File` has seen.

Past the stored size a read gives zeros. That is right for addresses that were never written, but
not for data that a writer has cut off under a reader. So a reader that may have been given such
zeros asks for the size, and raises if it has fallen.
"""

import errno
from collections.abc import Sequence

from vfd._driver.handle import Context, Handle
from vfd._errors import DamagedError
from vfd._request.pieces import Pieces, bounds, ends_in_zero, zero_from


class Extent:
    def __init__(self, handle: Handle, size: int, *, reader: bool) -> None:
        self._handle, self._reader = handle, reader
        self._seen = size  # At least this much is stored, unless it was cut.
        self._guards = reader and not handle.notices_cuts
        # Whether the handle's `read` may make up zeros past the end, where others come back short.
        self.may_pad = self._guards
        self._tried = False

    def measure(self) -> int:
        """The stored size now."""
        size = self._handle.size()
        self._seen = max(self._seen, size) if self._reader else size
        return size

    def forget(self) -> None:
        """The writer is about to change the size."""
        self._seen = 0

    def stored_part(self, request: Sequence[Pieces]) -> Sequence[Pieces]:
        """Give zeros for what lies past the end of the file, and return the rest."""
        if not request or bounds(request)[1] <= self._seen:
            return request
        return zero_from(request, self._uncut_size())

    def check_request(self, request: Sequence[Pieces]) -> None:
        """After a vector or selection was read. A cut would have left zeros at its end."""
        if self._guards and request and ends_in_zero(request):
            self._uncut_size()

    def complete_read(self, addr: int, buffer: memoryview, count: int, context: Context) -> None:
        """After the handle's `read` came back short, or with zeros that it may have made up."""
        short = count != len(buffer)
        if short:
            done = count if isinstance(count, int) and 0 < count < len(buffer) else 0
            self._handle.read_fully(addr + done, buffer[done:], context)
        if not self._guards or buffer[-1]:
            return
        size = self._uncut_size()
        if not self._tried:  # Find out once, so that most handles are spared this check.
            self._tried = True
            self.may_pad = bool(self._handle.read(size, memoryview(bytearray(1)), context))

    def _uncut_size(self) -> int:
        seen, size = self._seen, self.measure()
        if self._reader and size < seen:
            raise DamagedError(
                errno.EIO,
                f"the file was cut from {seen} to {size} bytes while it was open for reading; "
                "call refresh(), or open it again",
            )
        return size
