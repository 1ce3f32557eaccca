"""Single values, opened one level at a time: a file's variables, and the fields of a single struct."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Nullable, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_attribute
from reshape_store.columns.ragged import Ragged, Text, unstacked
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import SourceType
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import as_stream, flagged, joined_vectors, take_apart
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.following import pooled
from reshape_store.sources.h5.headers import Attribute, Header
from reshape_store.sources.h5.matching import Objects
from reshape_store.sources.h5.paths import Target
from reshape_store.sources.jld2.adapters import column_adapter, value_adapter
from reshape_store.sources.jld2.catalog import layout
from reshape_store.sources.jld2.encoded import Decode, Encoded, UnexpectedLayoutError, as_arrays, expect
from reshape_store.sources.jld2.julia import REFERENCE, Schema
from reshape_store.sources.jld2.read_ahead import ColumnReader
from reshape_store.sources.jld2.structure import can_be_single_reference, inside, user_attributes, with_parts

if TYPE_CHECKING:
    from reshape_store.sources.jld2.decoder import Decoder

# What a field without references counts for against the limit on steps.
FIELD_STEP = 1 / 32


class Values:
    def __init__(self, decoder: "Decoder") -> None:
        self._decoder = decoder

    def entry(self, encoded: Encoded) -> Entry:
        encoding = encoded.encoding
        self._decoder.session.spend(0, 1 if encoding.has_references else FIELD_STEP)
        try:
            if adapter := value_adapter(encoding):
                return dataclasses.replace(
                    adapter(with_parts(encoded)), source_type=encoding.julia.text, object_id=None
                )
            if column_adapter(encoding):
                return self._single_row(encoded)
        except UnexpectedLayoutError:
            pass
        if encoding.datatype.family == "reference":
            entry = self._object(encoded)
            return (
                entry
                if encoding is REFERENCE
                else dataclasses.replace(entry, source_type=encoding.julia.text, object_id=None)
            )
        if encoding.fields or not encoding.size:
            names = list(encoding.fields)
            return Group(
                encoding.role,
                names,
                lambda at: encoded.field(names[at]).value(),
                source_type=encoding.julia.text,
            )
        return self._decoder.as_stored(encoded).evolve(source_shape=())

    def group(self, header: Header, trail: Trail) -> Group:
        decoder = self._decoder
        hidden = decoder.paths.hidden if header.address == decoder.h5file.root else ()
        links = {name: address for name, address in header.links.items() if name not in hidden}
        unfollowed = {}
        for name, link in header.symbolic_links.items():
            if isinstance(target := decoder.resolve(header.address, link), int):
                links[name] = target
            elif isinstance(target, Target):
                links[name] = target.address
            else:
                unfollowed[name] = target
        names = [*links, *unfollowed]
        encoded = self._references(np.array(list(links.values()), np.int64), trail.repeat(len(links)))

        def member(index: int) -> Entry:
            if index < len(links):
                return encoded[index].value()
            return decoder.unfollowed(unfollowed[names[index]], 1).evolve(source_shape=())

        addresses = np.array([*links.values(), *[0] * len(unfollowed)], np.int64)
        return Group(
            "group",
            names,
            member,
            self.bulk(encoded),
            attrs=self._attributes(header),
            object_id=header.address,
            graph=decoder.graph,
            addresses=addresses.take,
        )

    def bulk(self, encoded: Encoded) -> "_Bulk":
        return _Bulk(encoded)

    def array(self, encoded: Encoded, decode: Decode | None = None) -> Column:
        """The one array that a reference leads to."""
        objects, schema, trail = self._dataset(encoded)
        expect(schema.rank > 0)
        return self._array(objects, schema, trail, decode)

    def vectors(self, encoded: Encoded, decode: Decode | None = None) -> Ragged:
        """The vectors that references lead to, each decoded as a single one is, even if it is pooled.

        With `decode` they must be plain vectors. Without, they may be of any type that stands for one.
        """
        decoder, addresses = self._decoder, self._addresses(encoded)
        outer = encoded.trail.deferred() if decoder.session.reading.is_partial else encoded.trail
        parts: list[tuple[Indices, Ragged]] = []
        for objects in decoder.matcher.objects(addresses, decoder.catalog.schema):
            schema, rows = self._schema(objects), objects.rows
            trail = inside(outer[rows], addresses[rows], schema)
            if schema.rank == 1:
                _, counts, extents = layout(decoder.cache, objects, schema)
                items = decoder.items(schema.encoding, extents, counts, trail, decode)
                items = items if len(items) else decoder.empty(schema.element, items)
                parts.append((rows, Ragged(offsets_of(counts), items)))
            else:
                expect(not schema.rank and decode is None and column_adapter(schema.encoding) is not None)
                mask, wrapped = take_apart(self._encoded(objects, schema, trail).column())
                expect(mask is None)
                parts += [(rows[own], as_arrays(part)) for own, part in wrapped]
        expect(all(part.shapes is None for _, part in parts))
        return joined_vectors(len(encoded), parts)

    def columns(self, encoded: Encoded) -> ColumnReader:
        """A reader for the elements of the one array that a reference leads to, which are vectors."""
        return ColumnReader(self.elements(encoded))

    def lengths(self, encoded: Encoded) -> Indices:
        """The number of elements in each array that references lead to."""
        objects, schema, _ = self._dataset(encoded)
        return layout(self._decoder.cache, objects, schema)[1]

    def elements(self, encoded: Encoded) -> Encoded:
        """The elements of the arrays that references lead to, end to end in memory."""
        objects, schema, trail = self._dataset(encoded)
        expect(schema.rank > 0)
        return self._encoded(objects, schema, trail)

    def targets(self, encoded: Encoded) -> Encoded:
        """The structs that references lead to, which must be of one type."""
        parts = []
        for start, stop in address_batches(encoded.view("<i8"), self._decoder.session):
            objects, schema, trail = self._dataset(encoded[start:stop])
            expect(schema.rank == 0)
            # Each one's bytes and trail are held here, then joined, and for a dictionary then sorted.
            each = schema.encoding.size + 8 * trail.ancestors.shape[1]
            self._decoder.session.require(3 * each * len(encoded), "sorting its entries")
            parts.append(self._encoded(objects, schema, trail))
        expect(all(part.encoding is parts[0].encoding for part in parts))
        ancestors = np.concatenate([part.trail.ancestors for part in parts])
        raw = np.concatenate([part.raw for part in parts])
        return Encoded(self._decoder, parts[0].encoding, raw, parts[0].trail.with_ancestors(ancestors))

    def _dataset(self, encoded: Encoded) -> tuple[Objects, Schema, Trail]:
        addresses = self._addresses(encoded)
        objects, *others = self._decoder.matcher.objects(addresses, self._decoder.catalog.schema)
        expect(not others)
        schema = self._schema(objects)
        return objects, schema, inside(encoded.trail, addresses, schema)

    @staticmethod
    def _addresses(encoded: Encoded) -> Indices:
        expect(encoded.encoding.datatype.family == "reference")
        addresses = encoded.view("<i8")
        expect(addresses.all() and not len(encoded.trail.cyclic_rows(addresses)))
        return addresses

    def _schema(self, objects: Objects) -> Schema:
        schema = self._decoder.catalog.schema(objects.header)
        if not isinstance(schema, Schema) or schema.encoding.datatype.family == "text":
            raise UnexpectedLayoutError
        return schema

    def _encoded(self, objects: Objects, schema: Schema, trail: Trail) -> Encoded:
        _, counts, extents = layout(self._decoder.cache, objects, schema)
        total = int(counts.sum())
        self._decoder.session.spend(max(extents.total, 8 * total))
        self._decoder.session.require(3 * extents.total, "sorting its entries")
        return Encoded(
            self._decoder,
            schema.encoding,
            extents.read().reshape(total, schema.encoding.size),
            trail.repeat(counts),
        )

    def _references(self, addresses: Indices, trail: Trail) -> Encoded:
        return Encoded(self._decoder, REFERENCE, addresses.view(np.uint8).reshape(-1, 8), trail)

    def _object(self, encoded: Encoded) -> Entry:
        decoder, addresses = self._decoder, encoded.view("<i8")
        if not addresses[0]:
            return self._single_row(self._references(addresses, encoded.trail))
        (objects,) = decoder.matcher.objects(addresses, decoder.catalog.schema)
        header, schema = objects.header, decoder.catalog.schema(objects.header)
        reference = pooled(addresses, encoded.trail, decoder.session)
        if reference is not None and (not isinstance(schema, Schema) or can_be_single_reference(schema)):
            return reference
        # An object inside itself becomes a link, so it does not make its type recursive.
        if isinstance(schema, Schema) and not len(encoded.trail.cyclic_rows(addresses)):
            trail = inside(encoded.trail, addresses, schema)
        else:
            trail = encoded.trail.descend(addresses)
        if header.datatype is None:
            return self.group(header, trail)
        entry: Entry
        if isinstance(schema, Schema) and schema.rank:
            entry = self._array(objects, schema, trail, None)
        elif isinstance(schema, Schema) and schema.encoding.datatype.family != "text":
            entry = self._encoded(objects, schema, trail).value()
        else:
            entry = decoder.rows_of(objects, addresses, encoded.trail).evolve(source_shape=())
        attrs = self._attributes(header) if header.is_dataset else {}
        is_object = not isinstance(entry, Dense | Text | Nullable | Reference)
        object_id = int(addresses[0]) if is_object else None
        return dataclasses.replace(entry, attrs=attrs | dict(entry.attrs), object_id=object_id)

    def _array(self, objects: Objects, schema: Schema, trail: Trail, decode: Decode | None) -> Column:
        decoder = self._decoder
        dims, counts, extents = layout(decoder.cache, objects, schema)
        items = decoder.items(schema.encoding, extents, counts, trail.deferred(), decode)
        if not extents.is_splittable(decoder.session.budget.batch):
            items = flagged(as_stream(items), splittable=False)
        return as_stream(items if len(items) else decoder.empty(schema.element, items)).evolve(
            source_shape=tuple(dims[0].tolist()) if schema.rank > 1 else None,
            source_type=decoder.catalog.array_type(schema.element, schema.rank).text,
        )

    def _single_row(self, encoded: Encoded) -> Entry:
        """A value that is decoded as a column of one row: an array becomes its items."""
        mask, parts = take_apart(dataclasses.replace(encoded, is_alone=True).column())
        name = "" if encoded.encoding is REFERENCE else encoded.encoding.julia.text
        if mask is not None:
            return absent(1, Absence(mask[0]), name).evolve(source_shape=())
        row = parts[0][1]
        name = (
            row.source_type
            if name and isinstance(row.source_type, SourceType) and row.source_type.uplo
            else name
        )
        if isinstance(row, Dense) and row.stacked:
            row = unstacked(row)
        if type(row) is Ragged:
            shape = None if row.shapes is None else tuple(row.shapes[0].tolist())
            return as_stream(row.items).evolve(source_shape=shape, source_type=name)
        if not isinstance(row, Table):
            return row.evolve(source_shape=())
        expect(row.role == "sparse")
        indptr, indices, data = (
            row.fields[key].children()["values"] for key in ("indptr", "indices", "data")
        )
        assert isinstance(indptr, Column) and isinstance(indices, Column) and isinstance(data, Column)
        dims = tuple(row.fields["dims"][0].tolist())
        return Sparse(np.asarray(collect(indptr)), indices, data, dims, source_type=name)

    def _attributes(self, header: Header) -> dict[str, Any]:
        return {name: self._attribute(header.attributes[name]) for name in user_attributes(header)}

    def _attribute(self, attribute: Attribute) -> Any:
        encoding, data = self._decoder.catalog.encoding(attribute.datatype), attribute.data
        if encoding.datatype.family == "text" and not attribute.dims:
            return data[: encoding.size].decode(errors="surrogateescape")
        count = len(data) // encoding.size if encoding.size else 1
        if count != np.prod(attribute.dims or (), dtype=float):
            raise UnreadableError("one of its attributes has the wrong size for its shape")
        raw = np.frombuffer(data, np.uint8, count * encoding.size).reshape(count, encoding.size)
        column = Encoded(self._decoder, encoding, raw, Trail.start().repeat(count)).column()
        return to_attribute(collect(column).evolve(source_shape=attribute.dims or ()))


class _Bulk:
    def __init__(self, encoded: Encoded) -> None:
        self._encoded = encoded

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        """A key for each member that is equal for similar ones. Links that are not followed get None."""
        encoded, decoder = self._encoded, self._encoded.decoder
        found = np.full(len(indices), None if encoded.encoding is REFERENCE else encoded.encoding)
        if encoded.encoding is not REFERENCE:
            return list(found)
        rows = np.flatnonzero(indices < len(encoded))
        rows = rows[encoded.view("<i8")[indices[rows]] != 0]
        addresses = encoded.view("<i8")[indices[rows]]
        numbers: dict[Hashable, int] = {}
        for start, stop in address_batches(addresses, decoder.session) if len(rows) else ():
            for objects in decoder.matcher.objects(addresses[start:stop], self._key, counted=False):
                if (key := self._key(objects.header)[1]) is not None:
                    signature = key if isinstance(key, frozenset) else numbers.setdefault(key, len(numbers))
                    found[rows[start:stop][objects.rows]] = signature
        return list(found)

    def _key(self, header: Header) -> tuple[Hashable, Hashable]:
        """An object's schema and signature. One with attributes has no signature: a row cannot keep them."""
        schema = self._encoded.decoder.catalog.schema(header)
        if user_attributes(header) or header.symbolic_links:
            return schema, None
        return schema, (schema.element, schema.rank) if isinstance(schema, Schema) else frozenset(
            header.links
        )

    def column(self, indices: Indices) -> Column:
        return self._encoded[indices].column_in_file_order()
