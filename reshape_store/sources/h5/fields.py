"""Where the fields of HDF5's header messages lie, for headers.py (one header) and messages.py (many).

Except for `parse_*`, the functions use arithmetic alone, so they take one number or an array of many.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from reshape_store.kernels.ranges import Indices
from reshape_store.sources.h5.cursor import Cursor, MalformedError, text

N = TypeVar("N", int, Indices)

# The flag of a message that only points to the real one.
SHARED = 2
# The most bytes that a header has before its first message.
MAX_PREFIX = 34
MAX_RANK = 32
# The rank of a null dataspace, which has no elements at all.
NO_DATA = -1

_SOFT, _EXTERNAL = 1, 64


class MessageType(IntEnum):
    NIL = 0
    DATASPACE = 1
    LINK_INFO = 2
    DATATYPE = 3
    OLD_FILL = 4
    FILL = 5
    LINK = 6
    EXTERNAL = 7
    LAYOUT = 8
    FILTERS = 11
    ATTRIBUTE = 12
    COMMENT = 13
    SHARED_TABLE = 15
    CONTINUATION = 16
    SYMBOL_TABLE = 17
    ATTRIBUTE_INFO = 21
    REFERENCE_COUNT = 22
    CACHE_IMAGE = 24


class Symbolic(NamedTuple):
    """A soft link, or with `file` an external link. A user-defined link has no path."""

    path: str | None
    file: str = ""


def header_prefix(flags: N) -> tuple[N, N, N]:
    """For a version 2 header: the offset and width of its size, and the bytes before each message's body."""
    # Flag 32 adds 16 bytes of times, 16 adds 4 of attribute limits, and 4 adds 2 of order to each message.
    return 6 + (flags & 32) // 2 + (flags & 16) // 4, 1 << (flags & 3), 4 + (flags & 4) // 2


def dataspace_fields(word: N) -> tuple[N, N]:
    """From the first four bytes of a dataspace message: its rank, and the offset of its dimensions."""
    is_old, rank = word & 0xFF == 1, word >> 8 & 0xFF
    is_null = (word & 0xFF != 1) & (word >> 24 == 2)
    return rank + is_null * (NO_DATA - rank), 4 + 4 * is_old


def parse_dataspace(body: Cursor, width: int) -> tuple[tuple[int, ...] | None, range]:
    """The shape, which is None for a null dataspace, and the offset of each dimension in the data."""
    rank, offset = dataspace_fields(body.number(4))
    if rank > MAX_RANK:
        raise MalformedError(f"it has more than {MAX_RANK} dimensions")
    body.take(offset - 4)
    offsets = range(body.at, body.at + width * rank, width)
    if rank == NO_DATA:
        return None, offsets
    return tuple(body.long() if width == 8 else body.number(width) for _ in offsets), offsets


def link_fields(number: Callable[[N, Any], N], at: N) -> tuple[N, N, N, N]:
    """For the link message at `at`: its type (0 is hard), its creation order, and its name's offset and size.

    `number` reads the number with an offset and a width. The link's target follows its name.
    """
    flags = number(at + 1, 1)
    has_type, has_order, has_charset = flags >> 3 & 1, flags >> 2 & 1, flags >> 4 & 1
    order_at, width = at + 2 + has_type, 1 << (flags & 3)
    size_at = order_at + 8 * has_order + has_charset
    return (
        has_type * number(at + 2, 1),
        has_order * number(order_at, 8),
        size_at + width,
        number(size_at, width),
    )


def parse_symbolic(link_type: int, target: Cursor) -> Symbolic:
    """The target of a link message that is not a hard link."""
    body = target.part(target.number(2))
    if link_type == _SOFT:
        return Symbolic(text(body.take(body.end - body.at)))
    if link_type != _EXTERNAL:
        return Symbolic(None)
    body.take(1)
    file = body.name()
    return Symbolic(body.name(), file)
