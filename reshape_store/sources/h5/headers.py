"""Parse one JLD2 object header in full, and note which of its bytes may differ in similar objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.kernels.hdf5 import checksum
from reshape_store.kernels.links import MESSAGE_HEAD, hard_links
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.h5.block import Block
from reshape_store.sources.h5.cursor import Cursor, MalformedError, text
from reshape_store.sources.h5.datatypes import Datatype, parse_datatype
from reshape_store.sources.h5.fields import (
    MAX_PREFIX,
    SHARED,
    MessageType,
    Symbolic,
    header_prefix,
    link_fields,
    parse_dataspace,
    parse_symbolic,
)
from reshape_store.sources.h5.filters import Filter, applied, parse_filters

_POINTERS = {"reference": 8, "list": 16, "long text": 16}
_REFERENCE = Datatype("reference", 8)
# From this size on, a chunk is tried as one that has only links.
_MANY_LINKS_SIZE = 512


class Attribute(NamedTuple):
    datatype: Datatype | int
    dims: tuple[int, ...] | None
    data: bytes


@dataclass
class Header:
    """The contents of an object header. Its addresses count from the file's base, as stored."""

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
    symbolic_links: dict[str, Symbolic] = field(default_factory=dict)

    # Where the 8-byte fields that differ between similar objects lie in the first chunk.
    dims_at: Sequence[int] = ()
    links_at: list[int] = field(default_factory=list)
    data_address_at: int | None = None  # None if the data is in the header.
    data_size_at: int | None = None
    element_type_at: int | None = None  # Of an array of references: the address of its elements' type.
    # Other bytes that matching ignores, as (start, stop).
    ignored: list[tuple[int, int]] = field(default_factory=list)


class FileBytes(Protocol):
    """A file's bytes, as a `ReadCache` gives them."""

    size: int

    def read(self, offset: int, count: int) -> bytes: ...


def parse_header(cache: FileBytes, base: int, address: int) -> Header:
    try:
        return _Parser(cache, base, address).parse()
    except MalformedError as error:
        raise UnreadableError(
            f"the object at byte {base + address:,} cannot be read: {error.cause}"
        ) from None


class _Parser:
    def __init__(self, cache: FileBytes, base: int, address: int) -> None:
        self._cache = cache
        self._base = base
        self._header = Header(address)
        self._chunks: list[tuple[int, int]] = []  # Continuations, as address and length.
        self._chunk_address = address
        self._skipped_filters = 0

    def parse(self) -> Header:
        header, start = self._header, self._base + self._header.address
        prefix = Cursor(self._cache.read(start, max(1, min(MAX_PREFIX, self._cache.size - start))))
        if not prefix.data.startswith(b"OHDR\x02"):
            raise MalformedError("its header is zeros" if not any(prefix.data) else "no header starts there")
        size_at, width, head = header_prefix(prefix.peek(5, 1))
        prefix.take(size_at)
        size = prefix.number(width)
        header.first_chunk = self._checked(header.address, prefix.at + size + 4)
        self._messages(header.first_chunk, prefix.at, head)
        seen = set()
        for address, length in self._chunks:
            header.continued, self._chunk_address = True, address
            chunk = self._checked(self._chunk_address, length)
            if self._chunk_address in seen or not chunk.startswith(b"OCHK"):
                raise MalformedError("a continuation of its header is out of place")
            seen.add(self._chunk_address)
            self._messages(chunk, 4, head)
        if header.is_dataset and header.datatype is None:
            raise MalformedError("it has data but no datatype")
        if not (header.is_dataset and header.datatype == _REFERENCE):
            header.element_type_at = None
        header.filters = applied(header.filters, self._skipped_filters)
        return header

    def _checked(self, address: int, length: int) -> bytes:
        chunk = self._cache.read(self._base + address, length)
        if length <= 4 or checksum(chunk[:-4]) != int.from_bytes(chunk[-4:], "little"):
            raise MalformedError("its header does not match its checksum, so the file is damaged")
        return chunk

    def _messages(self, chunk: bytes, start: int, head: int) -> None:
        if len(chunk) > _MANY_LINKS_SIZE and head == MESSAGE_HEAD and self._only_links(chunk, start):
            return
        header, cursor = self._header, Cursor(chunk, start, len(chunk) - 4)
        while cursor.end - cursor.at >= head:
            number, low, high, message_flags = cursor.take(head)[:4]
            body = cursor.part(high << 8 | low)
            match number:
                case MessageType.NIL:
                    header.ignored.append((body.at, body.end))
                case MessageType.DATASPACE:
                    header.dims, header.dims_at = parse_dataspace(body, 8)
                case MessageType.LINK_INFO:
                    self._link_info(body)
                case MessageType.DATATYPE:
                    header.datatype = _datatype(body, message_flags & SHARED)
                case MessageType.LINK:
                    self._link(body)
                case MessageType.LAYOUT:
                    self._layout(body)
                case MessageType.FILTERS:
                    header.filters = parse_filters(body)
                case MessageType.ATTRIBUTE:
                    self._attribute(body)
                case MessageType.CONTINUATION:
                    self._chunks.append((body.long(), body.long()))
                case MessageType.EXTERNAL | MessageType.SYMBOL_TABLE:
                    raise MalformedError(
                        "it has external data or an old-style index, which JLD2 never writes"
                    )

    def _only_links(self, chunk: bytes, start: int) -> bool:
        """Add all of a chunk's links at once, unless it has other content or a name occurs twice."""
        header, data = self._header, np.frombuffer(chunk, np.uint8)
        counts, names, targets_at = hard_links(data, Ranges.span(start, len(chunk) - 4))
        links = dict(zip(names, Block(data).number(targets_at, 8).tolist()))
        is_new = header.links.keys().isdisjoint(links) and header.symbolic_links.keys().isdisjoint(links)
        if len(links) != counts[0] or not is_new:
            return False
        header.links |= links
        header.links_at += targets_at.tolist()
        return True

    @staticmethod
    def _link_info(body: Cursor) -> None:
        body.take(8 if body.take(2)[1] & 1 else 0)
        if body.long() != -1:
            raise MalformedError("its names are in an index, which JLD2 never writes")

    def _link(self, body: Cursor) -> None:
        link_type, _, name_at, size = link_fields(body.peek, body.at)
        body.take(name_at - body.at)
        name = text(body.take(size))
        if name in self._header.links or name in self._header.symbolic_links:
            raise MalformedError(f"it has two members named {name!r}")
        if link_type:
            self._header.symbolic_links[name] = parse_symbolic(link_type, body)
        else:
            self._header.links_at.append(body.at)
            self._header.links[name] = body.long()

    def _layout(self, body: Cursor) -> None:
        header, (version, layout_class) = self._header, body.take(2)
        header.is_dataset = True
        if version in (3, 4) and layout_class == 0:
            header.data_size = body.number(2)
            header.data_address = self._chunk_address + body.at
            data = body.part(header.data_size)
            header.ignored.append((data.at, data.end))
            return
        if version in (3, 4) and layout_class == 1:
            header.data_address_at, header.data_size_at = body.at, body.at + 8
            header.data_address, header.data_size = body.long(), body.long()
            return
        if (version, layout_class) == (4, 2):
            flags, rank, width = body.take(3)
            edges = body.part(rank * width)
            if flags & 2 and body.number(1) == 1:
                header.ignored.append((edges.at, edges.end))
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
            _datatype(datatype, flags & 1), parse_dataspace(dataspace, 8)[0], body.take(body.end - body.at)
        )
        self._header.attributes[key := name.name()] = attribute
        if key == "julia_type":
            self._header.element_type_at = body.end - 8 if len(attribute.data) == 8 else None


def _datatype(body: Cursor, shared: int) -> Datatype | int:
    if not shared:
        return _plain(parse_datatype(body))
    body.take(2)
    return body.long()


def _plain(datatype: Datatype) -> Datatype:
    """Drop the details of a datatype that JLD2 ignores, so that equivalent types compare equal."""
    family, size = datatype.family, datatype.size
    if datatype.big_endian or datatype.bits:
        raise MalformedError("its numbers are big-endian or do not fill their bytes")
    if family in ("region", "enum", "array") or size != _POINTERS.get(family, size):
        raise MalformedError(f"its datatype ({family}, {size} bytes) is not one that JLD2 writes")
    members = tuple(each._replace(datatype=_plain(each.datatype)) for each in datatype.members)
    return Datatype(family, size, members)
