"""Sort the objects at some addresses into classes that can each be decoded as one column."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.sources.h5.block import Block, numbered, rows_by_key
from reshape_store.sources.h5.cursor import Cursor, MalformedError
from reshape_store.sources.h5.datatypes import Datatype, parse_datatype
from reshape_store.sources.h5.fields import MAX_RANK, NO_DATA, MessageType, dataspace_fields, parse_dataspace
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.links import Links, read_links
from reshape_store.sources.h5.messages import Messages, shared_message


class Storage(IntEnum):
    PLAIN = 1
    CHUNKED = 2
    VIRTUAL = 3
    EXTERNAL = 4
    UNWRITTEN = 5


@functools.lru_cache(1024)
def datatype_of(message: bytes) -> Datatype:
    return parse_datatype(Cursor(message))


class Attribute(NamedTuple):
    """One attribute of the objects that have it with the same type and shape."""

    name: str
    datatype: Datatype
    dims: Shape | None
    owners: Indices
    raw: Bytes  # Owners by bytes.


class Scan:
    """The headers at some addresses, and what is in them."""

    def __init__(self, h5file: H5File, addresses: Indices) -> None:
        self.h5file = h5file
        self.addresses = addresses
        self.messages = Messages(h5file, addresses)
        self.block = self.messages.block
        self.spaces, self.layouts = (
            self.messages.one(MessageType.DATASPACE),
            self.messages.one(MessageType.LAYOUT),
        )
        self._compact_bytes = 0

    def classes(self, class_attrs: Collection[str] = ()) -> list["Objects"]:
        """Group the objects that can be one column. They must also agree in the attributes `class_attrs`."""
        block, messages = self.block, self.messages
        coded = [messages.one(kind) for kind in (MessageType.DATATYPE, MessageType.FILTERS)]
        (datatypes, typed), (_, filtered) = (block.distinct(each.at, each.sizes) for each in coded)
        is_dataset = self.layouts.sizes > 0
        if (is_dataset & ((self.spaces.sizes == 0) | (coded[0].sizes == 0))).any():
            raise MalformedError("it has data but no shape or no datatype, so the file is damaged")
        is_group = (messages.one(MessageType.SYMBOL_TABLE).sizes > 0) | (
            messages.one(MessageType.LINK_INFO).sizes > 0
        )
        if (~is_group & (coded[0].sizes == 0)).any():
            raise MalformedError("it is neither a dataset nor a group, so the file is damaged")
        ranks, self.dims_at = _dataspaces(block, self.spaces.at[is_dataset], is_dataset)
        storage = np.where(is_dataset, self._storage(is_dataset), 0)
        values, marked = self._class_attrs(class_attrs)
        found = []
        for rows in rows_by_key(typed, filtered, ranks, storage, messages.committed, *marked.values()):
            first = rows[0]
            found.append(
                Objects(
                    self,
                    rows,
                    "dataset" if is_dataset[first] else "group" if is_group[first] else "datatype",
                    datatype_of(datatypes[typed[first]]) if datatypes[typed[first]] else _NO_TYPE,
                    int(ranks[first]),
                    int(storage[first]),
                    {name: values[codes[first]] for name, codes in marked.items() if codes[first] >= 0},
                )
            )
        return found

    def _storage(self, is_dataset: NDArray[np.bool_]) -> Indices:
        """Each object's Storage. Also sets `starts` and `sizes` of plain data; old layouts give size -1."""
        block, at, h5file = self.block, self.layouts.at, self.h5file
        word = block.number(at, 4)
        versions, is_old = word & 0xFF, word & 0xFF < 3
        layout_classes = np.where(is_old, word >> 16, word >> 8) & 0xFF
        if (is_dataset & ((versions > 5) | (layout_classes > 3))).any():
            raise MalformedError("its layout is of an unknown version or class")
        addresses = block.address(np.where(is_old, at + 8, at + 2), h5file.address_width)
        self.starts = h5file.ranges(addresses, 0).starts
        self.sizes = np.where(is_old, -1, block.number(at + 2 + h5file.address_width, h5file.length_width))
        storage = np.where(
            (layout_classes == 1) & (addresses == -1), Storage.UNWRITTEN, np.maximum(layout_classes, 1)
        )
        if len(inside := np.flatnonzero(is_dataset & (layout_classes == 0))):
            word, old = word[inside], is_old[inside]
            skip = np.where(old, 12 + 4 * (word >> 8 & 0xFF), 4)
            self.sizes[inside] = np.where(old, block.number(at[inside] + skip - 4, 4), word >> 16)
            if (skip + self.sizes[inside] > self.layouts.sizes[inside]).any():
                raise MalformedError("its data runs past the end of its header, so the file is damaged")
            self.starts[inside] = self.messages.in_file(at[inside]) + skip
            self._compact_bytes = int(self.sizes[inside].sum())
        storage[self.messages.all(MessageType.EXTERNAL).owners] = Storage.EXTERNAL
        return storage

    def _class_attrs(self, class_attrs: Collection[str]) -> tuple[list[bytes], dict[str, Indices]]:
        numbers: dict[bytes, int] = {}
        marked: dict[str, Indices] = {}
        for each in self.attributes(class_attrs) if class_attrs else ():
            size, count = each.raw.shape[1], len(each.owners)
            values, codes = Block(each.raw.reshape(-1)).distinct(
                np.arange(count) * size, np.full(count, size)
            )
            if each.datatype.family == "long text":
                pointers = np.frombuffer(b"".join(values), np.uint8).reshape(len(values), size)
                ranges = self.h5file.locate(pointers[:, : each.datatype.size], 1)
                values = Block(self.h5file.cache.gather(ranges)).texts(ranges.offsets[:-1], ranges.lengths)
            known = np.array([numbers.setdefault(value.strip(b"\0"), len(numbers)) for value in values])
            marked.setdefault(each.name, np.full(len(self.addresses), -1))[each.owners] = known[codes]
        return list(numbers), marked

    def attributes(
        self, names: Collection[str] | None = None, but: Collection[str] = ()
    ) -> Iterator[Attribute]:
        for name, bodies, flags, owners, at, available in self._attribute_heads:
            if name in but or (names is not None and name not in names):
                continue
            parts = zip(bodies, (MessageType.DATATYPE, MessageType.DATASPACE), (flags & 1, flags & 2))
            datatype_message, space = (
                shared_message(self.h5file, kind, body)[0] if is_shared else body
                for body, kind, is_shared in parts
            )
            try:
                datatype = datatype_of(datatype_message)
                dims, _ = parse_dataspace(Cursor(space), self.h5file.length_width)
            except MalformedError as error:
                raise MalformedError(f"its attribute {name!r} cannot be read: {error.cause}") from None
            size = 0 if dims is None else math.prod(dims) * datatype.size
            if dims and min(dims) <= 0:
                check_shapes(np.array([dims]), datatype.size)
            if size > available:
                raise MalformedError(f"its attribute {name!r} has the wrong size for its shape")
            yield Attribute(name, datatype, dims, owners, self.block.rows(at, size))

    @functools.cached_property
    def _attribute_heads(self) -> list[tuple[str, list[bytes], int, Indices, Indices, int]]:
        """Each name with its type and shape; and whose it is, where its data is, and the bytes available."""
        block, found = self.block, self.messages.all(MessageType.ATTRIBUTE)
        if not len(found):
            return []
        word = block.number(found.at, 8)
        versions, sizes = word & 0xFF, [word >> shift & 0xFFFF for shift in (16, 32, 48)]
        sizes = [np.where(versions == 1, each + 7 & ~7, each) for each in sizes]
        lengths = 8 + (versions == 3) + sizes[0] + sizes[1] + sizes[2]
        if (lengths > found.sizes).any():
            raise MalformedError("an attribute runs past the end of its message, so the file is damaged")
        texts, codes = block.distinct(found.at, lengths)
        heads = []
        for rows in rows_by_key(codes):
            text = texts[codes[rows[0]]]
            cursor = Cursor(text, 9 if text[0] == 3 else 8)
            name, *parts = (cursor.take(int(each[rows[0]])) for each in sizes)
            location = (
                found.owners[rows],
                found.at[rows] + len(text),
                int(found.sizes[rows].min()) - len(text),
            )
            heads.append((Cursor(name).name(), parts, text[1] if text[0] > 1 else 0, *location))
        return heads

    def is_relation(self) -> NDArray[np.bool_]:
        """Which objects have an NWB type. A reference to one says what a row belongs to, and stays a path."""
        found = np.zeros(len(self.addresses), bool)
        for each in self.attributes(["neurodata_type"]):
            found[each.owners] = True
        return found

    @property
    def overhead(self) -> int:
        """The bytes of the headers, without the data that is in them."""
        return self.messages.header_bytes - self._compact_bytes

    @functools.cached_property
    def links(self) -> Links:
        return read_links(self.messages)


_NO_TYPE = Datatype("opaque", 0)


def _dataspaces(block: Block, at: Indices, is_dataset: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """Each object's rank, and where its dims are."""
    ranks, dims_at = np.zeros((2, len(is_dataset)), np.int64)
    ranks[is_dataset], offsets = dataspace_fields(block.number(at, 4))
    dims_at[is_dataset] = at + offsets
    if (ranks > MAX_RANK).any():
        raise MalformedError(f"it has more than {MAX_RANK} dimensions")
    return ranks, dims_at


def check_shapes(dims: Indices, itemsize: int) -> None:
    """Refuse impossibly large shapes. An empty array's other dimensions must fit in a store too."""
    elements = np.maximum(dims.view(np.uint64), 1).prod(axis=1, dtype=float).sum()
    if elements > 2**55 or elements * itemsize > 2**61:
        raise UnreadableError("it claims a shape that no array can have")


@dataclass(frozen=True)
class Objects:
    """Datasets that differ only in their shapes and their data; or groups; or named datatypes."""

    scan: Scan
    rows: Indices  # Their indices in the scan, ascending.
    what: Literal["dataset", "group", "datatype"]
    datatype: Datatype
    rank: int
    storage: int
    class_attrs: dict[str, bytes]
    is_empty: bool = False  # Whether the dims are all 0, whatever is stored.

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Indices) -> "Objects":
        return dataclasses.replace(self, rows=self.rows[which])

    @property
    def addresses(self) -> Indices:
        return self.scan.addresses[self.rows]

    @functools.cached_property
    def dims(self) -> Indices:
        """The shapes, with one row for each object."""
        if self.is_empty:
            return np.zeros((len(self), self.rank), np.int64)
        dims = self.scan.block.number(self._dims_at, self.scan.h5file.length_width)
        check_shapes(dims, self.datatype.size)
        # An old header has no checksum, and a chunked dataset that damage enlarged would only be filled up.
        if (dims.view(np.uint64) > self.limits.view(np.uint64)).any():
            raise MalformedError("its shape is larger than its greatest shape, so the file is damaged")
        return dims

    @property
    def limits(self) -> Indices:
        """The maximum of each dimension, or -1 where it is unlimited."""
        block, width = self.scan.block, self.scan.h5file.length_width
        has_limits = block.number(self.scan.spaces.at[self.rows] + 2, 1) & 1
        return block.address(self._dims_at + (has_limits * width * self.rank)[:, None], width)

    @property
    def _dims_at(self) -> Indices:
        return self.scan.dims_at[self.rows, None] + self.scan.h5file.length_width * np.arange(self.rank)

    @functools.cached_property
    def counts(self) -> Indices:
        return np.asarray(self.dims.prod(axis=1) * (self.rank != NO_DATA))

    def messages(self, kind: MessageType) -> list[bytes]:
        found = self.scan.messages.one(kind)
        return self.scan.block.texts(found.at[self.rows], found.sizes[self.rows])

    def by_names(self) -> Iterator[tuple[Indices, list[str], Indices]]:
        """Split groups by member names. Yields their indices, the names, and a row of links for each."""
        links = self.scan.links
        starts, stops = (np.searchsorted(links.owners, self.rows, side) for side in ("left", "right"))
        families, codes = numbered([tuple(links.names[a:b]) for a, b in zip(starts.tolist(), stops.tolist())])
        for own in rows_by_key(codes):
            names = families[codes[own[0]]]
            if len(set(names)) < len(names):
                raise MalformedError("two of its members have one name, so the file is damaged")
            yield own, list(names), links.addresses[starts[own, None] + np.arange(len(names))]
