"""Datatype messages."""

from typing import Literal, NamedTuple

from reshape_store.sources.h5format.cursor import Cursor, Malformed
from reshape_store.sources.reading import MOST_DEPTH

Family = Literal[
    "int", "uint", "float", "bits", "text", "opaque", "compound", "reference", "list", "long text"
]

# For each size of float: the bits of its exponent and of its mantissa.
_IEEE = {2: (5, 10), 4: (8, 23), 8: (11, 52)}


class Datatype(NamedTuple):
    """`text` has a fixed length. A `list` and a `long text` lie in a heap."""

    family: Family
    size: int
    members: tuple["Member", ...] = ()  # A list's element is its one member.


class Member(NamedTuple):
    name: str
    offset: int
    datatype: Datatype


def parse_datatype(cursor: Cursor, depth: int = 0) -> Datatype:
    head, bits, size = cursor.number(1), cursor.number(3), cursor.number(4)
    version, number = head >> 4, head & 15
    if depth > MOST_DEPTH:
        raise Malformed(f"its type is nested more than {MOST_DEPTH} deep")
    if number in (0, 1, 4) and (
        bits & 1 or (cursor.number(2), cursor.number(2)) != (0, 8 * size) or not size
    ):
        raise Malformed("its numbers are big-endian or do not fill their bytes")
    match number:
        case 0:
            return Datatype("int" if bits & 8 else "uint", size)
        case 1:
            _, exponent, _, mantissa = cursor.take(8)[:4]
            if _IEEE.get(size) == (exponent, mantissa):
                return Datatype("float", size)
        case 3:
            return Datatype("text", size)
        case 4:
            return Datatype("bits", size)
        case 5:
            cursor.take(bits & 0xFF)
            return Datatype("opaque", size)
        case 6 if version == 3:
            return Datatype(
                "compound", size, tuple(_member(cursor, size, depth) for _ in range(bits & 0xFFFF))
            )
        case 7 if size == 8:
            return Datatype("reference", size)
        case 9 if size == 16:
            element = Member("", 0, parse_datatype(cursor, depth + 1))
            return Datatype("long text", size) if bits & 15 else Datatype("list", size, (element,))
    raise Malformed(
        f"its datatype (class {number}, version {version}, {size} bytes) is not one that JLD2 writes"
    )


def _member(cursor: Cursor, size: int, depth: int) -> Member:
    name = cursor.name()
    width = next(width for width in (1, 2, 4) if size < 1 << 8 * width)
    member = Member(name, cursor.number(width), parse_datatype(cursor, depth + 1))
    if member.offset + member.datatype.size > size:
        raise Malformed(f"the field {name!r} lies outside its struct")
    return member
