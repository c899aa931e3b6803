"""The thresholds that choose between ways of moving a request.

`benchmarks/thresholds.py` times both sides of each.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, fields

from vfd import MAX_ADDRESS, OptionError
from vfd._driver.options import _convert, suggestion
from vfd.kit._ranges import Request, totals

_ABOVE_ZERO = ("window", "max_aggregators", "round_size", "message_size", "pieces_per_stripe")


@dataclass(frozen=True)
class Tuning:
    """The thresholds of the sieve, the exchange and subfiling, as one value.

    They change how fast a request is moved, and never its result. Sizes are in bytes, and those
    of pieces are compared with a request's mean. All ranks must use the same tuning.

    Parameters
    ----------
    settings : str or mapping, optional
        Any of the fields below as text, such as ``"window=4M,max_gap=64K"``. A driver's field of
        type ``Tuning | None`` therefore takes text too.
    window : int
        The stretch of the file that the sieve holds in memory at once.
    max_gap : int
        The sieve passes over gaps of up to this size, rather than make one more call.
    max_sieved_piece : int
        Pieces of this size and over go straight between the storage and the caller's memory.
    min_pieces : int
        A request of fewer pieces is neither sieved nor exchanged.
    max_exchanged_piece : int
        The ranks exchange the pieces of a collective request if they are below this size.
    max_local_piece : int
        On a local disk, each rank moves collective pieces of this size and over by itself. Writes
        below `max_exchanged_piece` are exchanged all the same.
    min_read_spread : int
        On one host, a collective read is exchanged only if a rank's own sieve would read this
        many times the bytes that it wants. Across hosts, a quarter more is enough.
    max_aggregators : int
        The most ranks that do the I/O of one round of an exchange.
    round_size : int
        What each of those takes in during one round.
    max_merged_piece : int
        mpio leaves collective pieces to MPI-IO's merging only below this size.
    min_pieces_to_merge : int
        It does so only for at least this many pieces, over all ranks.
    message_size : int
        The most data in one of subfiling's messages to a concentrator.
    max_inline_data : int
        Up to this much data is sent inside that message's header.
    pieces_per_stripe : int
        Subfiling cuts a request stripe by stripe if it has this many pieces for each stripe that
        it crosses. Otherwise it lists all pieces, and cuts them in one numpy operation.

    Raises
    ------
    vfd.OptionError
        If a name is unknown, or a value is not a whole number in its range.

    Examples
    --------
    >>> vfd.kit.Tuning("window=4M") == vfd.kit.Tuning(window=4 << 20)
    True
    >>> driver = vfd.get_driver("posix", tuning="window=4M,max_gap=64K")
    """

    settings: InitVar[str | Mapping[str, object]] = ""
    _: KW_ONLY
    window: int = 1 << 20
    max_gap: int = 8 << 10
    max_sieved_piece: int = 32 << 10
    min_pieces: int = 12
    max_exchanged_piece: int = 32 << 10
    max_local_piece: int = 8 << 10
    min_read_spread: int = 3
    max_aggregators: int = 64
    round_size: int = 4 << 20
    max_merged_piece: int = 1 << 20
    min_pieces_to_merge: int = 64
    message_size: int = 4 << 20
    max_inline_data: int = 8 << 10
    pieces_per_stripe: int = 512

    def __post_init__(self, settings: str | Mapping[str, object]) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        try:
            given = _convert(settings, dict)
        except (TypeError, ValueError) as error:
            raise OptionError(f"tuning {settings!r}: {error}") from None
        for key, value in given.items():
            name = str(key).strip().lower().replace("-", "_")
            if name not in values:
                raise OptionError(f"tuning has no field {key!r}; {suggestion(name, values)}")
            values[name] = value
        for name, value in values.items():
            object.__setattr__(self, name, _checked(name, value))

    def is_fine(self, request: Request) -> bool:
        """Whether a request's pieces are so many and so small that the ranks should exchange them.

        Parameters
        ----------
        request : sequence of vfd.Pieces
        """
        count, nbytes = totals(request)
        return count >= self.min_pieces and nbytes < count * self.max_exchanged_piece


def _checked(name: str, value: object) -> int:
    least = int(name in _ABOVE_ZERO)
    # MPI's counts are C ints.
    most = 1 << 30 if name in ("round_size", "message_size") else MAX_ADDRESS
    try:
        number: int = _convert(value, int)
    except ValueError as error:
        raise OptionError(f"tuning {name}={value!r}: {error}") from None
    if not least <= number <= most:
        raise OptionError(f"tuning {name}={value!r}: must be {least} to {most}")
    return number


DEFAULT = Tuning()
