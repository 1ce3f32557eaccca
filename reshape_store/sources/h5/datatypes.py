"""Datatype messages."""

import math
from typing import Literal, NamedTuple

from reshape_store.sources.h5.cursor import Cursor, MalformedError, text
from reshape_store.sources.session import MAX_DEPTH

Family = Literal[
    "int",
    "uint",
    "float",
    "bits",
    "time",
    "text",
    "opaque",
    "compound",
    "reference",
    "region",
    "list",
    "long text",
    "enum",
    "array",
]
Padding = Literal["zeros", "terminator", "spaces"]


class Bits(NamedTuple):
    """Where the parts of a number lie, counted from its lowest bit. An integer has only the first two."""

    start: int
    length: int
    exponent_start: int = 0
    exponent_length: int = 0
    bias: int = 0
    sign: int = 0
    has_hidden_one: bool = True


_IEEE = {2: Bits(0, 10, 10, 5, 15, 15), 4: Bits(0, 23, 23, 8, 127, 31), 8: Bits(0, 52, 52, 11, 1023, 63)}
_PADDINGS: dict[int, Padding] = {0: "terminator", 2: "spaces"}


class Datatype(NamedTuple):
    """An HDF5 datatype. `list` and `long text` are its variable-length types; `text` has a fixed length."""

    family: Family
    size: int
    members: tuple["Member", ...] = ()  # The element of a list, an array or an enum is its one member.
    big_endian: bool = False
    bits: Bits | None = None  # Only for an integer that does not fill its bytes, or a float that is not IEEE.
    padding: Padding = "zeros"
    dims: tuple[int, ...] = ()  # Of an array.
    labels: tuple[tuple[str, int], ...] = ()  # Of an enum.
    name: str = ""  # An opaque type's tag, or what the writer calls the type.

    @property
    def element(self) -> "Datatype":
        return self.members[0].datatype

    def holds(self, *families: Family) -> bool:
        return self.family in families or any(each.datatype.holds(*families) for each in self.members)

    def pointers(self) -> list[int]:
        """The offsets of the 8-byte addresses in a value, of objects or of heaps. Arrays' are left out."""
        if self.family == "compound":
            return [each.offset + inner for each in self.members for inner in each.datatype.pointers()]
        if self.family in ("list", "long text") and self.size == 16:
            return [4]
        return [0] if self.family == "reference" and self.size == 8 else []


class Member(NamedTuple):
    name: str
    offset: int
    datatype: Datatype


BOOLEAN = Datatype("enum", 1, (Member("", 0, Datatype("uint", 1)),), labels=(("FALSE", 0), ("TRUE", 1)))


def parse_datatype(cursor: Cursor, depth: int = 0) -> Datatype:
    head, flags, size = cursor.number(1), cursor.number(3), cursor.number(4)
    version, number = head >> 4, head & 15
    if depth > MAX_DEPTH:
        raise MalformedError(f"its type is nested more than {MAX_DEPTH} deep")
    if size >= 1 << 31:
        raise MalformedError(f"each of its elements is said to have {size:,} bytes")
    match number:
        case 0 | 4 if size:
            bits = Bits(cursor.number(2), cursor.number(2))
            if bits.length and bits.start + bits.length <= 8 * size:
                family: Family = "bits" if number else "int" if flags & 8 else "uint"
                return Datatype(family, size, (), bool(flags & 1), None if bits.length == 8 * size else bits)
        case 1 if not flags & 64:
            exponent_start, exponent_length, start, length = cursor.take(8)[4:]
            exponent = exponent_start, exponent_length, cursor.number(4), flags >> 8 & 0xFF
            bits = Bits(start, length, *exponent, flags >> 4 & 3 == 2)
            if max(start + length, exponent_start + exponent_length, bits.sign + 1) <= 8 * size:
                return Datatype("float", size, (), bool(flags & 1), None if bits == _IEEE.get(size) else bits)
        case 2 if size:
            cursor.take(2)
            return Datatype("time" if size == 8 else "int", size, big_endian=bool(flags & 1), name="time")
        case 3:
            return Datatype("text", size, padding=_PADDINGS.get(flags & 15, "zeros"))
        case 5:
            return Datatype("opaque", size, name=text(cursor.take(flags & 0xFF).rstrip(b"\0")))
        case 6:
            members = tuple(_member(cursor, version, size, depth) for _ in range(flags & 0xFFFF))
            if sum(each.datatype.size for each in members) > size:
                raise MalformedError("the fields of its struct overlap, so the file is damaged")
            return Datatype("compound", size, members)
        case 7 if flags & 15 > 1:
            raise MalformedError("it has the references of HDF5 1.12 (H5T_STD_REF), which are not read")
        case 7 if 4 <= size <= 12:
            return Datatype("region" if flags & 15 else "reference", size)
        case 8:
            return _enum(cursor, version, flags & 0xFFFF, depth)
        case 9 if size in (10, 12, 16):
            element = Member("", 0, parse_datatype(cursor, depth + 1))
            return Datatype("long text", size) if flags & 15 else Datatype("list", size, (element,))
        case 10:
            rank = cursor.take(1 if version > 2 else 4)[0]
            dims = tuple(cursor.number(4) for _ in range(rank))
            cursor.take(0 if version > 2 else 4 * rank)
            if (array := _array(parse_datatype(cursor, depth + 1), dims)).size == size and rank:
                return array
        case 11 if not flags & 6:
            part = parse_datatype(cursor, depth + 1)
            return Datatype("compound", 2 * part.size, (Member("r", 0, part), Member("i", part.size, part)))
    raise MalformedError(f"its datatype (class {number}, version {version}, {size} bytes) is not a known one")


def _array(element: Datatype, dims: tuple[int, ...]) -> Datatype:
    return Datatype("array", math.prod(dims) * element.size, (Member("", 0, element),), dims=dims)


def _name(cursor: Cursor, version: int) -> str:
    start, name = cursor.at, cursor.name()
    cursor.take(0 if version > 2 else (start - cursor.at) % 8)
    return name


def _member(cursor: Cursor, version: int, size: int, depth: int) -> Member:
    name = _name(cursor, version)
    offset, dims = cursor.number(max(1, (size.bit_length() + 7) // 8) if version > 2 else 4), []
    if version == 1:
        rank = cursor.take(12)[0]
        dims = [cursor.number(4) for _ in range(4)][:rank]
    datatype = parse_datatype(cursor, depth + 1)
    datatype = _array(datatype, tuple(dims)) if dims else datatype
    if offset + datatype.size > size:
        raise MalformedError(f"the field {name!r} lies outside its struct")
    return Member(name, offset, datatype)


def _enum(cursor: Cursor, version: int, count: int, depth: int) -> Datatype:
    base = parse_datatype(cursor, depth + 1)
    names = [_name(cursor, version) for _ in range(count)]
    order: Literal["big", "little"] = "big" if base.big_endian else "little"
    values = [int.from_bytes(cursor.take(base.size), order, signed=base.family == "int") for _ in names]
    return Datatype("enum", base.size, (Member("", 0, base),), labels=tuple(zip(names, values)))
