"""Single values, opened one level at a time: a file's variables, and the fields of a lone struct."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_attribute
from reshape_store.columns.ragged import Ragged, unstacked
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import as_stream, take_apart
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.h5.headers import Attribute, Header
from reshape_store.sources.h5.matching import Objects
from reshape_store.sources.jld2.adapters import column_adapter, value_adapter
from reshape_store.sources.jld2.catalog import layout
from reshape_store.sources.jld2.cells import Cells, Decode, UnexpectedLayoutError, expect
from reshape_store.sources.jld2.julia import REFERENCE, Form

if TYPE_CHECKING:
    from reshape_store.sources.jld2.decoder import Decoder

# What a field without references counts for against the limit on steps.
FIELD_STEP = 1 / 32
_JLD2_ATTRIBUTES = {"julia_type", "dimensions", "Memory"}


def user_attributes(header: Header) -> list[str]:
    """The names of an object's attributes, without those that JLD2 writes for itself."""
    if header.datatype is not None and not header.is_dataset:
        return []
    return [name for name in header.attributes if name not in _JLD2_ATTRIBUTES]


class Values:
    def __init__(self, decoder: "Decoder") -> None:
        self._decoder = decoder

    def entry(self, cells: Cells) -> Entry:
        kind = cells.kind
        self._decoder.session.spend(0, 1 if kind.has_references else FIELD_STEP, cells.trail.sharing)
        try:
            if adapter := value_adapter(kind):
                return dataclasses.replace(adapter(cells), source_type=kind.julia.text)
            if column_adapter(kind):
                return self._only_row(cells)
        except UnexpectedLayoutError:
            pass
        if kind.datatype.family == "reference":
            entry = self._object(cells)
            return entry if kind is REFERENCE else dataclasses.replace(entry, source_type=kind.julia.text)
        if kind.fields or not kind.size:
            names = list(kind.fields)
            return Group(
                kind.role, names, lambda at: cells.field(names[at]).value(), source_type=kind.julia.text
            )
        return self._decoder.as_stored(cells).evolve(source_shape=())

    def group(self, header: Header, trail: Trail) -> Group:
        decoder = self._decoder
        hidden = decoder.paths.hidden if header.address == decoder.h5file.root else ()
        links = {name: address for name, address in header.links.items() if name not in hidden}
        unfollowed = {}
        for name, link in header.symbolic_links.items():
            if isinstance(target := decoder.resolve(header.address, link), int):
                links[name] = target
            else:
                unfollowed[name] = target
        names = [*links, *unfollowed]
        cells = self._references(np.array(list(links.values()), np.int64), trail.repeat(len(links)))

        def member(index: int) -> Entry:
            if index < len(links):
                return cells[index].value()
            return decoder.unfollowed(unfollowed[names[index]], 1).evolve(source_shape=())

        return Group("group", names, member, self.bulk(cells), attrs=self._attributes(header))

    def bulk(self, cells: Cells) -> "_Bulk":
        return _Bulk(cells)

    def array(self, cells: Cells, decode: Decode | None = None) -> Column:
        """The one array that a reference leads to."""
        objects, form, trail = self._dataset(cells)
        expect(form.rank > 0)
        return self._array(objects, form, trail, decode)

    def elements(self, cells: Cells) -> Cells:
        """The same array's elements, in memory."""
        objects, form, trail = self._dataset(cells)
        expect(form.rank > 0)
        return self._cells(objects, form, trail)

    def targets(self, cells: Cells) -> Cells:
        """The structs that references lead to, which must be of one type."""
        parts = []
        for start, stop in address_batches(cells.view("<i8"), self._decoder.session):
            objects, form, trail = self._dataset(cells[start:stop])
            expect(form.rank == 0)
            parts.append(self._cells(objects, form, trail))
        expect(all(part.kind is parts[0].kind for part in parts))
        ancestors = np.concatenate([part.trail.ancestors for part in parts])
        raw = np.concatenate([part.raw for part in parts])
        return Cells(self._decoder, parts[0].kind, raw, parts[0].trail.of(ancestors))

    def _dataset(self, cells: Cells) -> tuple[Objects, Form, Trail]:
        expect(cells.kind.datatype.family == "reference")
        addresses = cells.view("<i8")
        expect(addresses.all() and not len(cells.trail.closes_cycle(addresses)))
        objects, *others = self._decoder.matcher.objects(addresses, self._decoder.catalog.form)
        form = self._decoder.catalog.form(objects.header)
        if others or not isinstance(form, Form) or form.kind.datatype.family == "text":
            raise UnexpectedLayoutError
        return objects, form, cells.trail.into(addresses)

    def _cells(self, objects: Objects, form: Form, trail: Trail) -> Cells:
        _, counts, extents = layout(self._decoder.cache, objects, form)
        total = int(counts.sum())
        self._decoder.session.spend(max(extents.total, 8 * total), 0, trail.sharing)
        self._decoder.session.require(3 * extents.total, "sorting its entries")
        return Cells(
            self._decoder, form.kind, extents.read().reshape(total, form.kind.size), trail.repeat(counts)
        )

    def _references(self, addresses: Indices, trail: Trail) -> Cells:
        return Cells(self._decoder, REFERENCE, addresses.view(np.uint8).reshape(-1, 8), trail)

    def _object(self, cells: Cells) -> Entry:
        decoder, addresses = self._decoder, cells.view("<i8")
        if not addresses[0] or len(cells.trail.closes_cycle(addresses)):
            return self._only_row(self._references(addresses, cells.trail))
        (objects,) = decoder.matcher.objects(addresses, decoder.catalog.form)
        header, form, trail = (
            objects.header,
            decoder.catalog.form(objects.header),
            cells.trail.into(addresses),
        )
        if header.datatype is None:
            return self.group(header, trail)
        entry: Entry
        if isinstance(form, Form) and form.rank:
            entry = self._array(objects, form, trail, None)
        elif isinstance(form, Form) and form.kind.datatype.family != "text":
            entry = self._cells(objects, form, trail).value()
        else:
            entry = decoder.rows_of(objects, addresses, cells.trail).evolve(source_shape=())
        attrs = self._attributes(header) if header.is_dataset else {}
        return dataclasses.replace(entry, attrs=attrs | dict(entry.attrs)) if attrs else entry

    def _array(self, objects: Objects, form: Form, trail: Trail, decode: Decode | None) -> Column:
        decoder = self._decoder
        dims, counts, extents = layout(decoder.cache, objects, form)
        items = decoder.items(form.kind, extents, counts, trail.lazily(), decode)
        return as_stream(items if len(items) else decoder.empty(form.element, items)).evolve(
            source_shape=tuple(dims[0].tolist()) if form.rank > 1 else None,
            source_type=decoder.catalog.array_type(form.element, form.rank).text,
        )

    def _only_row(self, cells: Cells) -> Entry:
        """A value that is decoded as a column of one row: an array becomes its items."""
        mask, parts = take_apart(dataclasses.replace(cells, is_alone=True).column())
        name = "" if cells.kind is REFERENCE else cells.kind.julia.text
        if mask is not None:
            return absent(1, Absence(mask[0]), name).evolve(source_shape=())
        row = parts[0][1]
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
        kind, data = self._decoder.catalog.kind(attribute.datatype), attribute.data
        if kind.datatype.family == "text" and not attribute.dims:
            return data[: kind.size].decode(errors="surrogateescape")
        count = len(data) // kind.size if kind.size else 1
        if count != np.prod(attribute.dims or (), dtype=float):
            raise UnreadableError("one of its attributes has the wrong size for its shape")
        raw = np.frombuffer(data, np.uint8, count * kind.size).reshape(count, kind.size)
        column = Cells(self._decoder, kind, raw, Trail.start().repeat(count)).column()
        return to_attribute(collect(column).evolve(source_shape=attribute.dims or ()))


class _Bulk:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def signature(self, places: Indices) -> Sequence[Hashable]:
        """Places past the cells are links that lead nowhere."""
        cells, decoder = self._cells, self._cells.decoder
        found = np.full(len(places), None if cells.kind is REFERENCE else cells.kind)
        if cells.kind is not REFERENCE:
            return list(found)
        rows = np.flatnonzero(places < len(cells))
        rows = rows[cells.view("<i8")[places[rows]] != 0]
        addresses = cells.view("<i8")[places[rows]]
        numbers: dict[Hashable, int] = {}
        for start, stop in address_batches(addresses, decoder.session) if len(rows) else ():
            for objects in decoder.matcher.objects(addresses[start:stop], self._key, counted=False):
                if key := self._key(objects.header)[1]:
                    found[rows[start:stop][objects.rows]] = numbers.setdefault(key, len(numbers))
        return list(found)

    def _key(self, header: Header) -> tuple[Hashable, Hashable]:
        """The form, and the likeness. A column has no place for a row's attributes, so those stay apart."""
        form = self._cells.decoder.catalog.form(header)
        if user_attributes(header) or header.symbolic_links:
            return form, None
        return form, (form.element, form.rank) if isinstance(form, Form) else ("group", *sorted(header.links))

    def column(self, places: Indices) -> Column:
        return self._cells[places].column()
