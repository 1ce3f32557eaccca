"""Decode stored values a column at a time."""

from collections.abc import Hashable, Iterator

import numpy as np

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, TextKind, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import Part
from reshape_store.errors import UnreadableError
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, offsets_of
from reshape_store.sources.batching import Trail
from reshape_store.sources.following import elements, group_rows, referenced
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.headers import Header
from reshape_store.sources.h5.heaps import POINTER, Heaps
from reshape_store.sources.h5.matching import Matcher, Objects
from reshape_store.sources.jld2.adapters import column_adapter
from reshape_store.sources.jld2.buffers import Buffers
from reshape_store.sources.jld2.catalog import Catalog
from reshape_store.sources.jld2.cells import Cells, Decode, UnexpectedLayoutError, named, split
from reshape_store.sources.jld2.julia import NUMBERS, REFERENCE, Form, JuliaType, Kind
from reshape_store.sources.jld2.values import FIELD_STEP, Values, user_attributes
from reshape_store.sources.read_cache import ReadCache
from reshape_store.sources.session import Session


class Decoder:
    def __init__(self, file: File, base: int, session: Session) -> None:
        self.session = session
        self._path = file.path
        self.cache = ReadCache(file, session)
        self.matcher = Matcher(self.cache, base, session)
        self.heaps = Heaps(self.cache, base, session, size_includes_header=False)
        self.catalog = Catalog(self.cache, base, self.matcher, self.heaps)
        self.values = Values(self)
        self.buffers = Buffers(self)
        self._byte = self.catalog.kind(Datatype("uint", 1))

    def column(self, cells: Cells) -> Column:
        self.session.spend(0, FIELD_STEP, cells.trail.sharing)
        adapter = column_adapter(cells.kind)
        try:
            return adapter(cells) if adapter else self.as_stored(cells)
        except UnexpectedLayoutError as unfamiliar:
            odd = unfamiliar.rows
            if odd is None or len(odd) != len(cells) or odd.all():
                return self.as_stored(cells)
            return split(cells, odd, self.as_stored, self.column)

    def as_stored(self, cells: Cells) -> Column:
        """By what the file says alone."""
        kind, count = cells.kind, len(cells)
        name, family = kind.julia.text, kind.datatype.family
        if kind.dtype is not None:
            return Dense(cells.numbers(), source_type=name)
        if family == "reference":
            if self.session.on_objects:
                self.session.on_objects(cells.view("<i8"), cells.trail.ancestors)
            column = self.references(cells.view("<i8"), cells.trail)
            return column if kind is REFERENCE else named(column, name)
        if family == "long text":
            return self.heap_text(cells, "string")
        if kind.fields or not kind.size or family == "compound":
            fields = dict(zip(kind.fields, map(self.column, cells.fields())))
            return Table(fields, count, kind.role, source_type=name)
        if family == "list":
            raise UnreadableError("it holds a variable-length list, which JLD2 writes only for types")
        if family in ("int", "uint") and kind.size == 16:
            block = np.ascontiguousarray(cells.raw).view("<u8")
            return Dense(block, meaning="int128" if family == "int" else "uint128", source_type=name)
        if family != "text" and kind.size in (1, 2, 4, 8):
            # An enum's sign is not stored. It is Int32 unless declared, and narrow ones are mostly unsigned.
            numbers = cells.view(f"<{'u' if kind.size < 4 else 'i'}{kind.size}")
            note = f"the file does not say whether {name} is signed; its bits are kept as {numbers.dtype}"
            if (cells.raw[:, -1] >= 128).any() and note not in self.session.diagnostics.notes:
                self.session.diagnostics.notes.append(note)
            return Dense(numbers, source_type=name)
        data = Dense(np.ascontiguousarray(cells.raw).reshape(-1))
        return Text(np.arange(count + 1) * kind.size, data, kind="bytes", source_type=name)

    def heap_text(self, cells: Cells, kind: TextKind) -> Column:
        def defined(cells: Cells) -> Column:
            return self.text(self.heaps.locate(cells.raw, 1), cells.trail, kind, cells.kind.julia.text)

        return split(cells, cells.view(POINTER)["heap"] == 0, _undefined, defined)

    def text(self, data: Ranges, trail: Trail, kind: TextKind, source_type: str) -> Text:
        extents = Extents(self.cache, data, data.lengths)
        items = self.items(
            self._byte, extents, data.lengths, trail, lambda cells: Dense(cells.raw.reshape(-1))
        )
        return Text(data.offsets, items, kind=kind, source_type=source_type)

    def references(self, addresses: Indices, trail: Trail) -> Column:
        return referenced(addresses, trail, self.session, self._targets)

    def _targets(self, addresses: Indices, trail: Trail) -> Iterator[Part]:
        for objects in self.matcher.objects(addresses, self._form_and_attributes):
            for name in user_attributes(objects.header):
                self.session.diagnostics.omit(
                    f"{self._path}: the attribute {name!r} of an object in a row is left out"
                )
            which = slice(None) if len(objects.rows) == len(addresses) else objects.rows
            yield objects.rows, self.rows_of(objects, addresses[which], trail[which])

    def _form_and_attributes(self, header: Header) -> Hashable:
        return self.form(header), *user_attributes(header)

    def form(self, header: Header) -> Hashable:
        """A dataset's Form, a group's names, or a committed datatype's type."""
        if header.datatype is None:
            return (*header.links, *header.other_links.items())
        if not header.is_dataset:
            return self.catalog.type_at(header.address)
        datatype, attributes, dims = header.datatype, header.attributes, None
        if isinstance(datatype, Datatype) and datatype.family == "text" and header.dims == ():
            datatype = datatype._replace(size=0)  # Strings of any length go together.
        kind = self.catalog.kind(datatype)
        element = kind.julia
        if "julia_type" in attributes and kind is REFERENCE:
            element = self.catalog.type_at(
                int.from_bytes(attributes["julia_type"].data[:8], "little", signed=True)
            )
        if "dimensions" in attributes:
            data = attributes["dimensions"].data
            dims = tuple(np.frombuffer(data, "<i8", min(len(data) // 8, 32)).tolist())
        return Form(kind, element, len(header.dims or () if dims is None else dims), dims)

    def rows_of(self, objects: Objects, addresses: Indices, trail: Trail) -> Column:
        form, count = self.form(objects.header), len(addresses)
        if isinstance(form, JuliaType):
            return text_column([form.text] * count, "description", "DataType")
        if not isinstance(form, Form):
            return self._groups(objects, trail.into(addresses))
        if form.kind.datatype == Datatype("text", 0):
            return self.text(objects.data, trail, "string", "String")
        dims, counts, extents = self.layout(objects, form)
        items = self.items(
            form.kind, extents, counts, trail.into(addresses) if form.kind.has_references else trail
        )
        if not form.rank:
            return items
        name = self.catalog.array_type(form.element, form.rank).text
        items = items if len(items) else self.empty(form.element, items)
        return Ragged(offsets_of(counts), items, dims if form.rank > 1 else None, source_type=name)

    def _groups(self, objects: Objects, trail: Trail) -> Column:
        for name, target in objects.header.other_links.items():
            raise UnreadableError(f"its member {name!r} is a link to {target!r}, which is not followed")
        return group_rows(list(objects.header.links), objects.links, trail, self.references)

    def layout(self, objects: Objects, form: Form) -> tuple[Indices, Indices, Extents]:
        """Each dataset's shape and number of elements, and the bytes of them all."""
        dims = (
            objects.dims
            if form.dims is None
            else np.tile(np.array(form.dims, np.int64), (len(objects.rows), 1))
        )
        most = np.maximum(dims.view(np.uint64).max(axis=0), 1).prod(dtype=float)
        if most * max(1, form.kind.size) * len(dims) > 2**62:
            raise UnreadableError(
                f"the data at byte {objects.data.starts[0]:,} claims a shape that no array can have"
            )
        counts = dims[:, 0] if form.rank == 1 else dims.prod(axis=1)
        stored = objects.data if form.kind.size else Ranges.each(objects.data.starts, 0)
        return (
            dims,
            counts,
            Extents(self.cache, stored, counts * form.kind.size, objects.header.filters, objects.packed),
        )

    def items(
        self, kind: Kind, extents: Extents, counts: Indices, trail: Trail, decode: Decode | None = None
    ) -> Column:
        def column(raw: Bytes, trail: Trail) -> Column:
            return (decode or self.column)(Cells(self, kind, raw, trail))

        is_plain = decode is None and kind.julia.name in NUMBERS and kind.julia.name != "Core.Bool"
        if is_plain and kind.dtype is not None and extents.are_long and trail.allowance.take(extents.total):
            self.session.spend(extents.cost, 0, trail.sharing)
            return Dense(extents.long_runs(kind.dtype), source_type=kind.julia.text)
        self.session.require(extents.held_whole, "undoing its shuffle filter")
        return elements(extents, counts, kind.size, trail, self.session, column, kind.has_references)

    def empty(self, julia: JuliaType, otherwise: Column, depth: int = 0) -> Column:
        """No rows of a type. Where references led nowhere, the type's name is all there is to go by."""
        if not isinstance(otherwise, Table) or otherwise.source_type:
            return otherwise
        rank, name = julia.parameter(1).value, julia.text
        if julia.name in NUMBERS:
            return Dense(np.empty(0, NUMBERS[julia.name]), source_type=name)
        if julia.name == "Core.String":
            return text_column([], "string", name)
        if julia.name == "Core.Array" and rank in range(1, 33) and depth < 16:
            items = self.empty(julia.parameter(0), otherwise, depth + 1)
            return Ragged(
                np.zeros(1, np.int64),
                items,
                np.empty((0, rank), np.int64) if rank > 1 else None,
                source_type=name,
            )
        if (kind := self.catalog.kind_of(julia)) is not None:
            return self.column(Cells(self, kind, np.empty((0, kind.size), np.uint8), Trail.start()[:0]))
        return Table({}, 0, source_type=name)


def _undefined(cells: Cells) -> Column:
    return absent(len(cells), Absence.UNDEFINED)
