"""Decode stored values a column at a time."""

from collections.abc import Hashable, Iterator

import numpy as np

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, TextKind, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import MixedPart, identified, mixed, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, offsets_of
from reshape_store.sources.batching import Trail
from reshape_store.sources.following import (
    can_join_groups,
    elements,
    group_rows,
    joined_group_rows,
    referenced,
)
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.fields import Symbolic
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.headers import Header
from reshape_store.sources.h5.heaps import POINTER
from reshape_store.sources.h5.matching import Matcher, Objects
from reshape_store.sources.h5.paths import Outcome, Paths, Target, by_outcome
from reshape_store.sources.jld2.adapters import column_adapter
from reshape_store.sources.jld2.buffers import Buffers
from reshape_store.sources.jld2.catalog import Catalog, layout
from reshape_store.sources.jld2.encoded import Decode, Encoded, UnexpectedLayoutError, named, split
from reshape_store.sources.jld2.graph import Jld2Graph, stored_sizes
from reshape_store.sources.jld2.julia import NUMBERS, REFERENCE, Encoding, JuliaType, Schema
from reshape_store.sources.jld2.structure import inside, user_attributes, with_parts
from reshape_store.sources.jld2.values import FIELD_STEP, Values


class Decoder:
    def __init__(self, h5file: H5File) -> None:
        self.h5file = h5file
        self.session, self.cache, self.heaps = h5file.session, h5file.cache, h5file.heaps
        # JLD2 stores an array once however many variables hold it, but they are still separate variables.
        self.paths = Paths(h5file, ("_types",), _refuse_external, has_aliases=False)
        self.matcher = Matcher(
            self.cache, h5file.base, self.session, lambda types: self.catalog.first_copies(types)
        )
        self.catalog: Catalog = Catalog(self.cache, h5file.base, self.matcher, self.heaps)
        self.values = Values(self)
        self.graph = Jld2Graph(self)
        self.buffers = Buffers(self.h5file, self.matcher, self.catalog)
        self._byte = self.catalog.encoding(Datatype("uint", 1))

    def column(self, encoded: Encoded) -> Column:
        # There are no bytes yet, but one field's work counts against the limit on expansion.
        self.session.spend(0, FIELD_STEP)
        adapter = column_adapter(encoded.encoding)
        try:
            return _without_ids(adapter(with_parts(encoded))) if adapter else self.as_stored(encoded)
        except UnexpectedLayoutError as error:
            unexpected = error.rows
            if unexpected is None or len(unexpected) != len(encoded) or unexpected.all():
                return self.as_stored(encoded)
            return split(encoded, unexpected, self.as_stored, self.column)

    def as_stored(self, encoded: Encoded) -> Column:
        """Decode values by their stored datatype alone, with no adapter."""
        encoding, count = encoded.encoding, len(encoded)
        name, family = encoding.julia.text, encoding.datatype.family
        if encoding.dtype is not None:
            return Dense(encoded.numbers(), source_type=name)
        if family == "reference":
            column = self.references(encoded.view("<i8"), encoded.trail)
            return column if encoding is REFERENCE else named(_without_ids(column), name)
        if family == "long text":
            return self.heap_text(encoded, "string")
        if encoding.fields or not encoding.size or family == "compound":
            fields = dict(zip(encoding.fields, map(self.column, encoded.fields())))
            return Table(fields, count, encoding.role, source_type=name)
        if family == "list":
            raise UnreadableError("it holds a variable-length list, which JLD2 writes only for types")
        if family in ("int", "uint") and encoding.size == 16:
            block = np.ascontiguousarray(encoded.raw).view("<u8")
            return Dense(block, meaning="int128" if family == "int" else "uint128", source_type=name)
        if family != "text" and encoding.size in (1, 2, 4, 8):
            # An enum's sign is not stored. It is Int32 unless declared, and narrow ones are mostly unsigned.
            numbers = encoded.view(f"<{'u' if encoding.size < 4 else 'i'}{encoding.size}")
            note = f"the file does not say whether {name} is signed; its bits are kept as {numbers.dtype}"
            if (encoded.raw[:, -1] >= 128).any():
                self.session.diagnostics.warn(note)
            return Dense(numbers, source_type=name)
        data = Dense(np.ascontiguousarray(encoded.raw).reshape(-1))
        return Text(np.arange(count + 1) * encoding.size, data, kind="bytes", source_type=name)

    def heap_text(self, encoded: Encoded, kind: TextKind) -> Column:
        def defined(encoded: Encoded) -> Column:
            return self.text(
                self.heaps.locate(encoded.raw, 1), encoded.trail, kind, encoded.encoding.julia.text
            )

        return split(encoded, encoded.view(POINTER)["heap"] == 0, _undefined, defined)

    def text(self, data: Ranges, trail: Trail, kind: TextKind, source_type: str) -> Text:
        extents = Extents(self.cache, data, data.lengths)
        items = self.items(
            self._byte, extents, data.lengths, trail, lambda encoded: Dense(encoded.raw.reshape(-1))
        )
        return Text(data.offsets, items, kind=kind, source_type=source_type)

    def references(self, addresses: Indices, trail: Trail) -> Column:
        return referenced(addresses, trail, self.session, self._targets)

    def _targets(self, addresses: Indices, trail: Trail) -> Iterator[MixedPart]:
        found = self.matcher.objects(addresses, self._schema_and_attributes)
        groups = [(each.rows, list(each.header.links), each.links) for each in found]
        if all(_is_plain_group(each.header) for each in found) and can_join_groups(groups):
            rows = np.concatenate([objects.rows for objects in found])
            self.session.reading.count(addresses[rows], np.concatenate(list(map(stored_sizes, found))))
            table = joined_group_rows(groups, trail.descend(addresses), self.references)
            yield np.arange(len(addresses)), identified(table, addresses)
            return
        for objects in found:
            for name in user_attributes(objects.header):
                self.session.diagnostics.omit(
                    f"{self.h5file.file.path}: the attribute {name!r} of an object in a row is left out"
                )
            which = slice(None) if len(objects.rows) == len(addresses) else objects.rows
            self.session.reading.count(addresses[which], stored_sizes(objects))
            yield (
                objects.rows,
                identified(self.rows_of(objects, addresses[which], trail[which]), addresses[which]),
            )

    def _schema_and_attributes(self, header: Header) -> Hashable:
        return self.catalog.schema(header), *user_attributes(header)

    def rows_of(self, objects: Objects, addresses: Indices, trail: Trail) -> Column:
        schema, count = self.catalog.schema(objects.header), len(addresses)
        if isinstance(schema, JuliaType):
            return text_column([schema.full_name] * count, "name", self.catalog.data_type.text)
        if not isinstance(schema, Schema):
            return self._groups(objects, addresses, trail.descend(addresses))
        if schema.encoding.datatype == Datatype("text", 0):
            return self.text(objects.data, trail, "string", "String")
        dims, counts, extents = layout(self.cache, objects, schema)
        items = self.items(
            schema.encoding,
            extents,
            counts,
            inside(trail, addresses, schema) if schema.encoding.has_references else trail,
        )
        if not schema.rank:
            return items
        name = self.catalog.array_type(schema.element, schema.rank).text
        items = items if len(items) else self.empty(schema.element, items)
        return Ragged(offsets_of(counts), items, dims if schema.rank > 1 else None, source_type=name)

    def _groups(self, objects: Objects, addresses: Indices, trail: Trail) -> Column:
        header = objects.header
        if not header.symbolic_links:
            return group_rows(list(header.links), objects.links, trail, self.references)
        outcomes: dict[Outcome, int] = {}

        def resolved(group: int, link: Symbolic) -> int:
            target = self.resolve(group, link)
            # A negative address stands for a link that leads to no object; `by_outcome` reads it back.
            return target if isinstance(target, int) else -1 - outcomes.setdefault(target, len(outcomes))

        def follow(links: Indices, trail: Trail) -> Column:
            parts = [
                (
                    rows,
                    self.references(links[rows], trail[rows])
                    if why is None
                    else self.unfollowed(why, len(rows)),
                )
                for rows, why in by_outcome(links, list(outcomes))
            ]
            return mixed(len(links), parts)

        groups, uses = np.unique(addresses, return_inverse=True)
        soft = [
            [resolved(group, link) for link in header.symbolic_links.values()] for group in groups.tolist()
        ]
        links = np.hstack([objects.links, np.array(soft)[uses]])
        return group_rows([*header.links, *header.symbolic_links], links, trail, follow)

    def resolve(self, group: int, link: Symbolic) -> int | Outcome:
        """The address that a soft link leads to, or else an outcome for `unfollowed`."""
        target = self.paths.resolve(group, link)
        return target.address if isinstance(target, Target) and target.address != self.h5file.root else target

    def unfollowed(self, outcome: Outcome, count: int) -> Column:
        """The rows that describe links which lead nowhere, or back to the root."""
        if isinstance(outcome, UnreadableError):
            raise outcome
        if isinstance(outcome, str):
            return self.paths.broken_links(outcome, count)
        return text_column(["a cycle: a link to the root group"] * count, "description")

    def items(
        self,
        encoding: Encoding,
        extents: Extents,
        counts: Indices,
        trail: Trail,
        decode: Decode | None = None,
    ) -> Column:
        def column(raw: Bytes, trail: Trail) -> Column:
            return (decode or self.column)(Encoded(self, encoding, raw, trail))

        is_plain = decode is None and encoding.julia.name in NUMBERS and encoding.julia.name != "Core.Bool"
        if (
            is_plain
            and encoding.dtype is not None
            and extents.has_long_runs
            and trail.allowance.take(extents.total)
        ):
            self.session.spend(extents.cost)
            return Dense(extents.long_runs(encoding.dtype), source_type=encoding.julia.text)
        self.session.require(extents.working_memory, "undoing its shuffle filter or block compression")
        # A string has its pointer, a header in the heap, and its text.
        cost = 4 if encoding.datatype.family == "long text" else 1
        return elements(
            extents,
            counts,
            encoding.size,
            trail,
            self.session,
            column,
            encoding.has_references,
            encoding.datatype.pointers,
            cost,
        )

    def empty(self, julia: JuliaType, otherwise: Column, depth: int = 0) -> Column:
        """An empty column of a Julia type. It replaces `otherwise` if that is a Table with no type."""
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
        if (encoding := self.catalog.encoding_of(julia)) is not None:
            return self.column(
                Encoded(self, encoding, np.empty((0, encoding.size), np.uint8), Trail.start()[:0])
            )
        return Table({}, 0, source_type=name)


def _is_plain_group(header: Header) -> bool:
    return header.datatype is None and not (header.symbolic_links or user_attributes(header))


def _without_ids(column: Column) -> Column:
    """Remove the ids of the arrays that values were made from, since a view is not its parent."""

    def change(part: Column) -> Column:
        if isinstance(part, Table) and part.role == "sparse":
            part = part.evolve(fields={name: identified(each, None) for name, each in part.fields.items()})
        return identified(part, None)

    return transformed(column, change)


def _refuse_external(name: str) -> Paths:
    raise UnreadableError(f"it leads to the file {name!r}, and external links are not read in JLD2")


def _undefined(encoded: Encoded) -> Column:
    return absent(len(encoded), Absence.UNDEFINED)
