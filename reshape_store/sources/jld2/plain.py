"""Take the values out of a small JLD2 file that has only numbers, strings, arrays and vectors of vectors.

The decoder works a column at a time, and setting it up costs ten times what this does. This module only
finds bytes. What they mean follows from another file with the same `signature`, which the decoder has read.
"""

import math
import struct
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from reshape_store.errors import UnreadableError
from reshape_store.kernels.hdf5 import checksum
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.h5.headers import Header, parse_header
from reshape_store.sources.jld2.source import BASE, SUPERBLOCK_START
from reshape_store.sources.jld2.structure import user_attributes
from reshape_store.sources.signatures import JLD2_SIGNATURES

# After the superblock's start: its flags, the base, the extension, the file's end, the root and a checksum.
_SUPERBLOCK = struct.Struct("<BqqqqI")
# A number of items, the address of the heap that has them, and their index in it.
_POINTER = struct.Struct("<IqI")
# In a heap: an object's index and size.
_HEAP_OBJECT = struct.Struct("<H6xQ")
_MAX_TYPES = 64
# A header's first bytes tell its length.
_PREFIX = 8


class Value(NamedTuple):
    shape: tuple[int, ...]
    data: bytes
    # For a vector of vectors, the length of each.
    lengths: tuple[int, ...] = ()


class PlainFile(NamedTuple):
    # Equal for files whose variables have the same names, types and ranks.
    signature: Hashable
    values: dict[str, Value]


class _NotPlainError(Exception):
    pass


class PlainReader:
    """Reads many files, and parses headers that differ only in the values inside them once."""

    def __init__(self) -> None:
        # By a header's first bytes: its length, and where the values inside it start and stop.
        self._spans: dict[bytes, set[tuple[int, int, int]]] = {}
        # By those numbers, and the bytes around the values.
        self._headers: dict[tuple[int, int, int, bytes], Header] = {}

    def read(self, data: bytes) -> PlainFile | None:
        """None if the file has anything else, shares an object, or is damaged. The decoder then takes it."""
        try:
            return _Scanner(data, self).file()
        except (_NotPlainError, UnreadableError, struct.error):
            return None

    def header(self, file: "_Scanner", address: int) -> Header:
        at = BASE + address
        spans = self._spans.setdefault(file.read(at, _PREFIX), set())
        for length, start, stop in spans:
            chunk = file.data[at : at + length]
            if known := self._headers.get((length, start, stop, chunk[:start] + chunk[stop:-4])):
                _require(
                    len(chunk) == length and checksum(chunk[:-4]) == int.from_bytes(chunk[-4:], "little")
                )
                return replace(known, data_address=address + start) if start else known
        header = parse_header(file, BASE, address)
        if not header.continued:
            chunk, start, stop = header.first_chunk, 0, 0
            if header.is_dataset and header.data_address_at is None:
                start = header.data_address - address
                stop = start + header.data_size
            spans.add((len(chunk), start, stop))
            self._headers[len(chunk), start, stop, chunk[:start] + chunk[stop:-4]] = header
        return header


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlainError


class _Scanner:
    def __init__(self, data: bytes, reader: PlainReader) -> None:
        self._reader = reader
        self.size = len(data)
        self.data = data
        self._seen: set[int] = set()
        self._types: dict[int, Hashable] = {}
        self._type_count = 0
        # The values of a sound file do not overlap.
        self._bytes_left = len(data)

    def read(self, offset: int, count: int) -> bytes:
        _require(0 <= offset <= offset + count <= self.size)
        return self.data[offset : offset + count]

    def file(self) -> PlainFile:
        data, at = self.data, BASE + len(SUPERBLOCK_START)
        _require(data.startswith(JLD2_SIGNATURES) and data.startswith(SUPERBLOCK_START, BASE))
        flags, base, _, end, address, stored = _SUPERBLOCK.unpack_from(data, at)
        _require(not flags and base == BASE and end == self.size)
        _require(stored == checksum(data[BASE : at + _SUPERBLOCK.size - 4]))
        root = self._object(address)
        _require(root.datatype is None and not (root.symbolic_links or root.attributes))
        found = {name: self._variable(address) for name, address in root.links.items() if name != "_types"}
        signature = tuple((name, kind) for name, (kind, _) in found.items())
        return PlainFile(signature, {name: value for name, (_, value) in found.items()})

    def _header(self, address: int) -> Header:
        _require(address > 0)
        return self._reader.header(self, address)

    def _object(self, address: int) -> Header:
        _require(address not in self._seen)
        self._seen.add(address)
        return self._header(address)

    def _variable(self, address: int) -> tuple[Hashable, Value]:
        header = self._object(address)
        datatype, value = self._dataset(header)
        if datatype.family != "reference":
            return (datatype, len(value.shape)), value
        _require(len(value.shape) == 1 and value.data and "julia_type" in header.attributes)
        rows = [self._dataset(self._object(each)) for (each,) in struct.iter_unpack("<q", value.data)]
        inner = rows[0][0]
        _require(
            inner.family != "reference" and all(own == inner and len(row.shape) == 1 for own, row in rows)
        )
        element = self._type(*struct.unpack_from("<q", header.attributes["julia_type"].data))
        lengths = tuple(row.shape[0] for _, row in rows)
        return (element, inner), Value(value.shape, b"".join(row.data for _, row in rows), lengths)

    def _dataset(self, header: Header) -> tuple[Datatype, Value]:
        datatype, shape = header.datatype, header.dims
        if (
            not isinstance(datatype, Datatype)
            or not header.is_dataset
            or header.filters
            or user_attributes(header)
        ):
            raise _NotPlainError
        if empty := header.attributes.get("dimensions"):
            shape = tuple(each for (each,) in struct.iter_unpack("<q", empty.data))
        if shape is None or not all(0 <= each <= self.size for each in shape):
            raise _NotPlainError
        if datatype.family == "text":
            _require(shape == ())
            datatype = datatype._replace(size=0)  # Strings of any length go together.
        else:
            _require(datatype.family in ("int", "uint", "float", "bits", "reference"))
            _require(header.data_size == math.prod(shape) * datatype.size)
        self._bytes_left -= header.data_size
        _require(self._bytes_left >= 0)
        return datatype, Value(shape, self._contents(header))

    def _contents(self, header: Header) -> bytes:
        return self.read(BASE + header.data_address, header.data_size) if header.data_size else b""

    def _type(self, address: int) -> Hashable:
        """A type, or a number that is a type's parameter, in a form that has no addresses in it."""
        if address not in self._types:
            self._type_count += 1
            _require(self._type_count < _MAX_TYPES)
            header = self._header(address)
            _require(not header.filters)
            if not header.is_dataset:
                _require("julia_type" in header.attributes)
                self._types[address] = self._record(header.attributes["julia_type"].data)
            elif isinstance(header.datatype, int):
                _require(header.dims == () and self._type(header.datatype) == (b"Core.DataType", ()))
                self._types[address] = self._record(self._contents(header))
            else:
                _require(header.datatype and header.datatype.family == "int")
                self._types[address] = header.datatype, header.dims, self._contents(header)
        return self._types[address]

    def _record(self, raw: bytes) -> Hashable:
        parameters = struct.iter_unpack("<q", self._listed(raw[_POINTER.size :], 8))
        return self._listed(raw, 1), tuple(self._type(each) for (each,) in parameters)

    def _listed(self, pointer: bytes, itemsize: int) -> bytes:
        count, heap, index = _POINTER.unpack_from(pointer)
        if not count:
            return b""
        _require(self.read(BASE + heap, 4) == b"GCOL")
        at = BASE + heap + 16
        while True:
            own, size = _HEAP_OBJECT.unpack(self.read(at, _HEAP_OBJECT.size))
            _require(own)
            if own == index:
                _require(size == count * itemsize)
                return self.read(at + _HEAP_OBJECT.size, size)
            at += _HEAP_OBJECT.size + (size + 7) // 8 * 8
