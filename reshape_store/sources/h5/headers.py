"""Parse one object header in full, and note which of its bytes may differ in a like object."""

from dataclasses import dataclass, field
from typing import NamedTuple

from reshape_store.errors import UnreadableError
from reshape_store.kernels.lookup3 import checksum
from reshape_store.sources.h5.cursor import Cursor, MalformedError, text
from reshape_store.sources.h5.datatypes import Datatype, parse_datatype
from reshape_store.sources.read_cache import ReadCache

_SHARED = 2
_MAX_RANK = 32
_LONGEST_PREFIX = 34
_POINTERS = {"reference": 8, "list": 16, "long text": 16}


class Attribute(NamedTuple):
    datatype: Datatype | int
    dims: tuple[int, ...] | None
    data: bytes


class Filter(NamedTuple):
    number: int
    options: tuple[int, ...]
    name: str = ""


@dataclass
class Header:
    """Addresses are as stored: they count from the file's base."""

    address: int
    first_chunk: bytes = b""
    continued: bool = False
    datatype: Datatype | int | None = None  # A number is the address of a committed datatype.
    dims: tuple[int, ...] | None = None  # () for a single value, and None for no data at all.
    is_dataset: bool = False
    data_address: int = 0
    data_size: int = 0
    filters: tuple[Filter, ...] = ()
    attributes: dict[str, Attribute] = field(default_factory=dict)
    links: dict[str, int] = field(default_factory=dict)
    # Soft and external links, each with the words for its target.
    other_links: dict[str, str] = field(default_factory=dict)

    # Where the 8-byte fields that differ between like objects lie in the first chunk.
    dims_at: list[int] = field(default_factory=list)
    links_at: list[int] = field(default_factory=list)
    data_address_at: int | None = None  # None if the data is in the header.
    data_size_at: int | None = None
    # Other bytes that may differ, as (start, stop).
    loose: list[tuple[int, int]] = field(default_factory=list)


def parse_header(cache: ReadCache, base: int, address: int) -> Header:
    try:
        return _Parser(cache, base, address).parse()
    except MalformedError as error:
        raise UnreadableError(f"the object at byte {base + address:,} cannot be read: {error}") from None


class _Parser:
    def __init__(self, cache: ReadCache, base: int, address: int) -> None:
        self._cache = cache
        self._base = base
        self._header = Header(address)
        self._chunks: list[tuple[int, int]] = []  # Continuations, as address and length.
        self._chunk_address = address
        self._skipped_filters = 0

    def parse(self) -> Header:
        header, start = self._header, self._base + self._header.address
        prefix = Cursor(self._cache.read(start, max(1, min(_LONGEST_PREFIX, self._cache.size - start))))
        if not prefix.data.startswith(b"OHDR\x02"):
            raise MalformedError("its header is zeros" if not any(prefix.data) else "no header starts there")
        flags = prefix.take(6)[5]
        prefix.take((16 if flags & 32 else 0) + (4 if flags & 16 else 0))
        size = prefix.number(1 << (flags & 3))
        header.first_chunk = self._checked(header.address, prefix.at + size + 4)
        self._messages(header.first_chunk, prefix.at, flags)
        seen = set()
        for address, length in self._chunks:
            header.continued, self._chunk_address = True, address
            chunk = self._checked(self._chunk_address, length)
            if self._chunk_address in seen or not chunk.startswith(b"OCHK"):
                raise MalformedError("a continuation of its header is out of place")
            seen.add(self._chunk_address)
            self._messages(chunk, 4, flags)
        if header.is_dataset and header.datatype is None:
            raise MalformedError("it has data but no datatype")
        header.filters = tuple(
            each for bit, each in enumerate(header.filters) if not self._skipped_filters >> bit & 1
        )
        return header

    def _checked(self, address: int, length: int) -> bytes:
        chunk = self._cache.read(self._base + address, length)
        if length <= 4 or checksum(chunk[:-4]) != int.from_bytes(chunk[-4:], "little"):
            raise MalformedError("its header does not match its checksum, so the file is damaged")
        return chunk

    def _messages(self, chunk: bytes, start: int, flags: int) -> None:
        header, cursor, head = self._header, Cursor(chunk, start, len(chunk) - 4), 6 if flags & 4 else 4
        while cursor.end - cursor.at >= head:
            number, low, high, marks = cursor.take(head)[:4]
            body = cursor.part(high << 8 | low)
            match number:
                case 0:
                    header.loose.append((body.at, body.end))
                case 1:
                    header.dims, header.dims_at = _dataspace(body)
                case 2:
                    self._link_info(body)
                case 3:
                    header.datatype = _datatype(body, marks & _SHARED)
                case 6:
                    self._link(body)
                case 8:
                    self._layout(body)
                case 11:
                    header.filters = parse_filters(body)
                case 12:
                    self._attribute(body)
                case 16:
                    self._chunks.append((body.long(), body.long()))
                case 7 | 17:
                    raise MalformedError(
                        "it has external data or an old-style index, which JLD2 never writes"
                    )

    @staticmethod
    def _link_info(body: Cursor) -> None:
        body.take(8 if body.take(2)[1] & 1 else 0)
        if body.long() != -1:
            raise MalformedError("its names are in an index, which JLD2 never writes")

    def _link(self, body: Cursor) -> None:
        flags = body.take(2)[1]
        kind = body.number(1) if flags & 8 else 0
        body.take((8 if flags & 4 else 0) + (1 if flags & 16 else 0))
        name = text(body.take(body.number(1 << (flags & 3))))
        if name in self._header.links:
            raise MalformedError(f"it has two members named {name!r}")
        if kind:
            self._header.other_links[name] = text(body.take(body.number(2)).strip(b"\0").replace(b"\0", b":"))
        else:
            self._header.links_at.append(body.at)
            self._header.links[name] = body.long()

    def _layout(self, body: Cursor) -> None:
        header, (version, kind) = self._header, body.take(2)
        header.is_dataset = True
        if version in (3, 4) and kind == 0:
            header.data_size = body.number(2)
            header.data_address = self._chunk_address + body.at
            data = body.part(header.data_size)
            header.loose.append((data.at, data.end))
            return
        if version in (3, 4) and kind == 1:
            header.data_address_at, header.data_size_at = body.at, body.at + 8
            header.data_address, header.data_size = body.long(), body.long()
            return
        if (version, kind) == (4, 2):
            flags, rank, width = body.take(3)
            edges = body.part(rank * width)
            if flags & 2 and body.number(1) == 1:
                header.loose.append((edges.at, edges.end))
                header.data_size_at, header.data_address_at = body.at, body.at + 12
                header.data_size, self._skipped_filters, header.data_address = (
                    body.long(),
                    body.number(4),
                    body.long(),
                )
                return
        raise MalformedError("its data is in several chunks, which JLD2 never writes")

    def _attribute(self, body: Cursor) -> None:
        version, flags = body.take(2)
        if version not in (2, 3):
            raise MalformedError(f"it has an attribute of version {version}, which JLD2 never writes")
        sizes = [body.number(2) for _ in range(3)]
        body.take(version - 2)
        name, datatype, dataspace = map(body.part, sizes)
        attribute = Attribute(
            _datatype(datatype, flags & 1), _dataspace(dataspace)[0], body.take(body.end - body.at)
        )
        self._header.attributes[name.name()] = attribute


def _datatype(body: Cursor, shared: int) -> Datatype | int:
    if not shared:
        return _plain(parse_datatype(body))
    body.take(2)
    return body.long()


def _plain(datatype: Datatype) -> Datatype:
    """Only what JLD2 goes by, so that types that differ in nothing else are equal."""
    family, size = datatype.family, datatype.size
    if datatype.big_endian or datatype.bits:
        raise MalformedError("its numbers are big-endian or do not fill their bytes")
    if family in ("region", "enum", "array") or size != _POINTERS.get(family, size):
        raise MalformedError(f"its datatype ({family}, {size} bytes) is not one that JLD2 writes")
    members = tuple(each._replace(datatype=_plain(each.datatype)) for each in datatype.members)
    return Datatype(family, size, members)


def _dataspace(body: Cursor) -> tuple[tuple[int, ...] | None, list[int]]:
    version, rank, _, kind = body.take(4)
    if version != 2 or rank > _MAX_RANK:
        raise MalformedError(f"its shape is of version {version} and rank {rank}")
    places = [body.at + 8 * axis for axis in range(rank)]
    return None if kind == 2 else tuple(body.long() for _ in places), places


def parse_filters(body: Cursor) -> tuple[Filter, ...]:
    version, count = body.take(2)
    if version not in (1, 2):
        raise MalformedError(f"its filters are of the unknown version {version}")
    body.take(6 if version == 1 else 0)
    filters = []
    for _ in range(count):
        number = body.number(2)
        name_size = body.number(2) if number >= 256 or version == 1 else 0
        _, options = body.number(2), body.number(2)
        name = text(body.take(name_size).partition(b"\0")[0])
        filters.append(Filter(number, tuple(body.number(4) for _ in range(options)), name))
        body.take(4 if version == 1 and options % 2 else 0)
    return tuple(filters)
