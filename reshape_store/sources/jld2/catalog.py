"""Read the types that a file describes, each once."""

import threading
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges
from reshape_store.sources.h5.block import Block, numbered, rows_by_key
from reshape_store.sources.h5.cursor import text
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.headers import Header
from reshape_store.sources.h5.heaps import POINTER, Heaps
from reshape_store.sources.h5.matching import Matcher, Objects
from reshape_store.sources.jld2.julia import (
    ANY,
    NUMBERS,
    REFERENCE,
    SINGLETON,
    Encoding,
    Field,
    JuliaType,
    Schema,
)
from reshape_store.sources.read_cache import ReadCache

# The types whose values are types.
TYPES = ("Core.DataType", "Core.Union", "Core.UnionAll", "Core.TypeVar", "Core.TypeofBottom")

_COPIED = ("Core.Union", "Core.UnionAll")
_RECORD = 2 * POINTER.itemsize
_NUMBER_NAMES = {"int": "Int", "uint": "UInt", "float": "Float"}


class Catalog:
    def __init__(self, cache: ReadCache, base: int, matcher: Matcher, heaps: Heaps) -> None:
        self._cache = cache
        self._base = base
        self._matcher = matcher
        self._heaps = heaps
        # Two threads must not make two objects for one type.
        self._lock = threading.RLock()
        self._types: dict[tuple[Any, ...], JuliaType] = {_key(ANY): ANY}
        self._encodings: dict[Hashable, Encoding] = {REFERENCE.datatype: REFERENCE}
        self._type_at: dict[int, JuliaType] = {}
        self._committed: dict[JuliaType, int] = {}
        self.data_type = self._type("Core.DataType")

    def encoding(self, datatype: Datatype | int) -> Encoding:
        """The encoding of a dataset's datatype, or of the committed datatype at an address."""
        with self._lock:
            if datatype not in self._encodings:
                found = (
                    self._committed_encoding(datatype)
                    if isinstance(datatype, int)
                    else self._bare_encoding(datatype)
                )
                self._encodings[datatype] = found
            return self._encodings[datatype]

    def schema(self, header: Header) -> Hashable:
        """A dataset's Schema, a group's names, or a committed datatype's type."""
        if header.datatype is None:
            return (*header.links, *header.symbolic_links.items())
        if not header.is_dataset:
            return self.type_at(header.address)
        datatype, attributes, dims = header.datatype, header.attributes, None
        if isinstance(datatype, Datatype) and datatype.family == "text" and header.dims == ():
            datatype = datatype._replace(size=0)  # Strings of any length go together.
        encoding = self.encoding(datatype)
        element = encoding.julia
        if "julia_type" in attributes and encoding is REFERENCE:
            element = self.type_at(int.from_bytes(attributes["julia_type"].data[:8], "little", signed=True))
        if "dimensions" in attributes:
            data = attributes["dimensions"].data
            dims = tuple(np.frombuffer(data, "<i8", min(len(data) // 8, 32)).tolist())
        return Schema(encoding, element, len(header.dims or () if dims is None else dims), dims)

    def encoding_of(self, julia: JuliaType) -> Encoding | None:
        """The encoding of a type, if it is a number or the file has a committed datatype for it."""
        if julia.name in NUMBERS:
            return self._encoding(julia, julia, Datatype("opaque", NUMBERS[julia.name].itemsize), {})
        return self.encoding(self._committed[julia]) if julia in self._committed else None

    def type_at(self, address: int) -> JuliaType:
        """What a type's parameter points to: a committed datatype, a type or a constant."""
        with self._lock:
            if address not in self._type_at:
                self._type_at[address] = self._read_type(self._matcher.header(address)) if address else ANY
            return self._type_at[address]

    def first_copies(self, addresses: Indices) -> Indices:
        """For each stored type, the address of the first one that has the same contents.

        JLD2 writes a Union or a UnionAll anew for each use, and `type_at` would read every copy by itself.
        """
        distinct, which = np.unique(addresses, return_inverse=True)
        firsts, stored = distinct.copy(), np.flatnonzero(distinct)
        for objects in self._matcher.objects(distinct[stored], self.schema, False) if len(stored) else ():
            schema, rows = self.schema(objects.header), stored[objects.rows]
            if isinstance(schema, Schema) and schema.encoding.written.name in _COPIED and not schema.rank:
                raw = layout(self._cache, objects, schema)[2].read().reshape(len(rows), schema.encoding.size)
                for same in rows_by_key(*self._content_codes(schema.encoding, raw)):
                    firsts[rows[same]] = distinct[rows[same[0]]]
        return firsts[which]

    def _content_codes(self, encoding: Encoding, raw: Bytes) -> Iterator[Indices]:
        """For each field of some stored types, numbers that are equal where its contents are."""
        for offset, field in encoding.fields.values() or [Field(0, encoding)]:
            own = np.ascontiguousarray(raw[:, offset : offset + field.size])
            data, ranges = own.reshape(-1), Ranges.each(np.arange(len(raw)) * field.size, field.size)
            # A Union has its description and its lists of members in a heap.
            itemsize = {"long text": 1, "list": 8}.get(field.datatype.family)
            if itemsize and "description" in encoding.fields:
                stored = self._heaps.locate(own, itemsize)
                data, ranges = self._cache.gather(stored), Ranges(stored.offsets[:-1], stored.lengths)
            yield numbered(Block(data).texts(ranges.starts, ranges.lengths))[1]

    def array_type(self, element: JuliaType, rank: int) -> JuliaType:
        return self._type("Core.Array", (element, self._constant(self._type("Core.Int64"), rank)))

    def constant(self, encoding: Encoding, raw: bytes) -> JuliaType:
        """One stored type, or one value that is a type's parameter."""
        parts = {
            name: (each.encoding, raw[each.offset :][: each.encoding.size])
            for name, each in encoding.fields.items()
        }
        family = encoding.datatype.family
        if encoding.dtype is not None:
            return self._constant(encoding.julia, np.frombuffer(raw, encoding.dtype)[0].item())
        if family == "reference":
            return self.type_at(int.from_bytes(raw, "little", signed=True))
        if family == "long text":
            return self._constant(encoding.julia, text(self._listed(raw, 1)))
        match encoding.written.name, list(parts):
            case "Core.DataType", ["name", "parameters"]:
                return self._record(raw)
            case "Core.Union", ["description", *lists]:
                return self._type("Core.Union", sum((self._types_in(parts[name][1]) for name in lists), ()))
            case "Core.Union", [] if family == "list":
                records = self._listed(raw, _RECORD)
                members = (self._record(records[at:]) for at in range(0, len(records), _RECORD))
                return self._type("Core.Union", tuple(members))
            case "Core.TypeofBottom", _:
                return self._type("Core.Union")
            case "Core.TypeVar", ["name", *bounds]:
                limits = tuple(self.constant(*parts[name]) for name in bounds)
                return self._type(f".{self.constant(*parts['name']).value}", limits)
        inner = tuple(self.constant(*part) for part in parts.values())
        if encoding.written.name == "Core.UnionAll":
            return self._type("Core.UnionAll", inner)
        if encoding.role == "tuple":
            return self._type("()", inner)
        if not inner:
            return self._constant(encoding.julia, raw or None)
        return self._interned(JuliaType("", inner, type=encoding.julia, fields=tuple(parts)))

    def _type(self, name: str, parameters: tuple[JuliaType, ...] = ()) -> JuliaType:
        return self._interned(JuliaType(name, parameters))

    def _constant(self, julia: JuliaType, value: Any) -> JuliaType:
        return self._interned(JuliaType("", value=value, type=julia))

    def _interned(self, julia: JuliaType) -> JuliaType:
        return self._types.setdefault(_key(julia), julia)

    def _read_type(self, header: Header) -> JuliaType:
        if not header.is_dataset or header.datatype is None:
            julia = self._named(header, "julia_type")
            self._committed.setdefault(julia, header.address)
            return julia
        encoding = self.encoding(header.datatype)
        if header.filters or (encoding.size and (not header.data_size or header.data_size % encoding.size)):
            return ANY
        raw = self._cache.read(self._base + header.data_address, header.data_size) if encoding.size else b""
        if not (header.dims and encoding.size):
            return self.constant(encoding, raw[: encoding.size])
        items = (
            self.constant(encoding, raw[at : at + encoding.size]) for at in range(0, len(raw), encoding.size)
        )
        return self._type("()", tuple(items))

    def _named(self, header: Header, attribute: str) -> JuliaType:
        if attribute not in header.attributes or len(header.attributes[attribute].data) < _RECORD:
            raise UnreadableError(
                f"the object at byte {self._base + header.address:,} should be a type, but is not"
            )
        return self._record(header.attributes[attribute].data)

    def _record(self, raw: bytes) -> JuliaType:
        # Old files leave Core out, or repeat it.
        path = text(self._listed(raw, 1)).replace("Core.Core.", "Core.", 1)
        *outer, module, name = (path if "." in path else f"Core.{path}").split(".")
        parameters = self._types_in(raw[POINTER.itemsize :])
        return self._interned(JuliaType(f"{module}.{name}", parameters, outer_modules=tuple(outer)))

    def _types_in(self, pointer: bytes) -> tuple[JuliaType, ...]:
        return tuple(map(self.type_at, np.frombuffer(self._listed(pointer, 8), "<i8").tolist()))

    def _listed(self, pointer: bytes, itemsize: int) -> bytes:
        if len(pointer) < POINTER.itemsize:
            raise UnreadableError("a type's record is too short")
        return self._heaps.read(pointer[: POINTER.itemsize], itemsize)

    def _bare_encoding(self, datatype: Datatype) -> Encoding:
        family = datatype.family
        name = f"Core.{_NUMBER_NAMES[family]}{8 * datatype.size}" if family in _NUMBER_NAMES else "."
        if family in ("text", "long text", "bits"):
            name = "Core.Bool" if family == "bits" else "Core.String"
        fields = {
            each.name: Field(each.offset, self.encoding(each.datatype))
            for each in datatype.members
            if each.name
        }
        return Encoding(self._type(name), self._type(name), datatype, fields)

    def _committed_encoding(self, address: int) -> Encoding:
        header, julia = self._matcher.header(address), self.type_at(address)
        written = self._named(header, "written_type") if "written_type" in header.attributes else julia
        if header.is_dataset or not isinstance(header.datatype, Datatype):
            raise UnreadableError(f"the object at byte {self._base + address:,} should be a type, but is not")
        datatype = SINGLETON if "empty" in header.attributes else header.datatype
        return self._encoding(julia, written, datatype, self._fields(header, datatype))

    def _encoding(
        self, julia: JuliaType, written: JuliaType, datatype: Datatype, fields: dict[str, Field]
    ) -> Encoding:
        declared = written.declared_fields()
        if datatype.family in ("compound", "opaque") and declared.keys() > fields.keys():
            fields = {
                name: fields.get(name) or Field(0, self._singleton(each)) for name, each in declared.items()
            }
        key = (julia, written, datatype, tuple(fields.items()))
        return self._encodings.setdefault(key, Encoding(julia, written, datatype, fields))

    def _singleton(self, julia: JuliaType) -> Encoding:
        return self._encodings.get((julia,)) or self._encodings.setdefault(
            (julia,), self._encoding(julia, julia, SINGLETON, {})
        )

    def _fields(self, header: Header, datatype: Datatype) -> dict[str, Field]:
        members = {each.name: each for each in datatype.members if datatype.family == "compound"}
        names, types = (
            list(members),
            header.attributes.get("field_types") or header.attributes.get("field_datatypes"),
        )
        if listed := header.attributes.get("field_names"):
            offsets = range(0, len(listed.data), POINTER.itemsize)
            names = [text(self._listed(listed.data[at:], 1)) for at in offsets]
        data = types.data if types else bytes(8 * len(names))
        if (
            len(data) != 8 * len(names)
            or members.keys() - set(names)
            or (len(datatype.members) > 1 and len(members) < len(datatype.members))
        ):
            raise UnreadableError(
                f"the type at byte {self._base + header.address:,} disagrees about its own fields"
            )
        fields = {}
        for name, address in zip(names, np.frombuffer(data, "<i8").tolist()):
            member = members.get(name)
            encoding = self.encoding(address or (member.datatype if member else SINGLETON))
            if member is None:
                fields[name] = Field(0, encoding if not encoding.size else self._singleton(encoding.julia))
            else:
                fields[name] = Field(
                    member.offset,
                    encoding if encoding.size == member.datatype.size else self.encoding(member.datatype),
                )
        return fields


def _key(julia: JuliaType) -> tuple[Any, ...]:
    # The repr tells -0.0 from 0.0, and makes a NaN equal to itself.
    return julia.name, julia.outer_modules, julia.parameters, repr(julia.value), julia.type


def layout(cache: ReadCache, objects: Objects, schema: Schema) -> tuple[Indices, Indices, Extents]:
    """Each dataset's shape and number of elements, and the bytes of them all."""
    dims = (
        objects.dims
        if schema.dims is None
        else np.tile(np.array(schema.dims, np.int64), (len(objects.rows), 1))
    )
    max_elements = np.maximum(dims.view(np.uint64).max(axis=0), 1).prod(dtype=float)
    if max_elements * max(1, schema.encoding.size) * len(dims) > 2**62:
        raise UnreadableError(
            f"the data at byte {objects.data.starts[0]:,} claims a shape that no array can have"
        )
    counts = dims[:, 0] if schema.rank == 1 else dims.prod(axis=1)
    stored = objects.data if schema.encoding.size else Ranges.each(objects.data.starts, 0)
    return (
        dims,
        counts,
        Extents(cache, stored, counts * schema.encoding.size, objects.header.filters, objects.compressed),
    )
