"""Dictionaries and sets, and containers of any kind as rows of a column."""

from collections.abc import Callable

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_python
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Table
from reshape_store.columns.streams import Stream, chained, stepwise, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.jld2.adapters.arrays import numbers_in
from reshape_store.sources.jld2.cells import Cells, UnexpectedLayoutError, distinct, expect, split

DICTS = ("Base.Dict", "Base.IdDict", "Base.ImmutableDict")
ORDERED_DICTS = ("OrderedCollections.OrderedDict", "DataStructures.OrderedDict")
SETS = ("Base.Set", "OrderedCollections.OrderedSet", "DataStructures.OrderedSet")


def dictionary(cells: Cells) -> Entry:
    keys, values, ordered = _entries(cells)
    held = (
        collect(keys.column())
        if len(keys)
        else cells.decoder.empty(cells.kind.julia.parameter(0), Table({}, 0))
    )
    if (
        isinstance(held, Text)
        and held.kind in ("string", "symbol")
        and len(set(names := to_python(held))) == len(held)
    ):
        bulk = cells.decoder.values.bulk(values)
        return Group(
            "dict" if held.kind == "string" else "symbol_dict",
            names,
            lambda at: values[at].value(),
            bulk,
            ordered,
        )
    if isinstance(held, Dense) and held.block.ndim == 1 and not ordered:
        order = np.argsort(held.block, kind="stable")
        held, values = held.gather(Ranges.each(order)), values[order]
    return Keyed(held, values.column(), "dict")


def set_of(cells: Cells) -> Entry:
    return Keyed(_entries(cells.field("dict").target())[0].column(), None, "set")


def _entries(cells: Cells) -> tuple[Cells, Cells, bool]:
    """One dictionary's keys and values, and whether their order is its own."""
    read = cells.decoder.values
    if "slots" not in cells.kind.fields:
        pairs = read.elements(_pairs(cells)).target()
        return pairs.field("first"), pairs.field("second"), False
    keys, values = read.elements(cells.field("keys")), read.elements(cells.field("vals"))
    expect(cells.kind.julia.name in ORDERED_DICTS and len(keys) == len(values))
    if cells.field("ndel").integers()[0]:
        # Deleted entries stay until the next rehash. Only the slots tell them from the others.
        slots = numbers_in(read.array(cells.field("slots")))
        live = np.sort(slots[slots > 0]).astype(np.int64) - 1
        expect((live < len(keys)).all())
        keys, values = keys[live], values[live]
    return keys, values, True


def _pairs(cells: Cells) -> Cells:
    """Old files store a dictionary as its vector of pairs, and newer ones wrap that."""
    return cells.field("kvvec") if cells.kind.fields else cells


def dict_rows(cells: Cells) -> Column:
    def entries(pairs: Column) -> Column:
        if not isinstance(pairs, Table) or (len(pairs) and list(pairs.fields) != ["first", "second"]):
            raise UnreadableError("a dictionary's entries are not pairs")
        return Table(
            {"keys": pairs.fields.get("first", pairs), "values": pairs.fields.get("second", pairs)},
            len(pairs),
        )

    def dictionaries(rows: Column) -> Column:
        if type(rows) is not Ragged:
            return rows
        return Ragged(
            rows.offsets, transformed(rows.items, entries), role="dict", source_type=cells.kind.julia.text
        )

    return transformed(cells.decoder.as_stored(_pairs(cells)), dictionaries)


def ordered_rows(cells: Cells) -> Column:
    def whole(cells: Cells) -> Column:
        keys, values = cells.field("keys").arrays(), cells.field("vals").arrays()
        expect(np.array_equal(keys.offsets, values.offsets))
        entries = Table({"keys": keys.items, "values": values.items}, len(keys.items))
        return Ragged(keys.offsets, entries, role="dict", source_type=cells.kind.julia.text)

    return split(
        cells, cells.field("ndel").integers() != 0, lambda pruned: each_as_row(pruned, dictionary), whole
    )


def set_rows(cells: Cells) -> Column:
    def keys(entries: Column) -> Column:
        assert isinstance(entries, Table)
        return entries.fields["keys"]

    def sets(rows: Column) -> Column:
        if type(rows) is not Ragged or rows.role != "dict":
            return rows
        return Ragged(
            rows.offsets, transformed(rows.items, keys), role="set", source_type=cells.kind.julia.text
        )

    return transformed(cells.field("dict").column(), sets)


def each_as_row(cells: Cells, adapter: Callable[[Cells], Entry]) -> Column:
    """Containers that only open one at a time. One that many rows share is read once."""
    expect(len(cells) > 0)
    once, which = distinct(cells)
    uses = np.bincount(which)

    def row(place: int) -> Column:
        own = once[place]
        try:
            return _as_row(own, adapter(own)).evolve(source_type=cells.kind.julia.text)
        except UnexpectedLayoutError:
            return cells.decoder.as_stored(own)

    shared = {place: collect(row(place)) for place in np.flatnonzero(uses > 1).tolist()}
    cells.decoder.session.spend(sum(int(uses[place]) * held.nbytes for place, held in shared.items()))
    return stepwise(len(cells), 1, lambda at, _: shared.get(which[at]) or row(int(which[at])))


def _as_row(cells: Cells, entry: Entry) -> Ragged:
    """A row has no place for attributes, so a container that has some stays a record."""
    expect(not entry.attrs)
    if isinstance(entry, Keyed) and entry.rows is None:
        return Ragged(np.array([0, len(entry.key_column)]), entry.key_column, role="set")
    if isinstance(entry, Keyed) or (isinstance(entry, Group) and entry.role != "frame"):
        keys, values, _ = _entries(cells)
        entries = Table({"keys": keys.column(), "values": values.column()}, len(keys))
        return Ragged(np.array([0, len(keys)]), entries, role="dict")
    if isinstance(entry, Group):
        columns = {name: vector(entry.open(place)) for place, name in enumerate(entry.names)}
        lengths = set(map(len, columns.values()))
        expect(len(lengths) <= 1)
        entry = Table(columns, max(lengths, default=0), "frame")
    shapes = np.array([entry.source_shape]) if entry.source_shape else None
    return Ragged(np.array([0, len(entry)]), chained([entry]), shapes)


def vector(entry: Entry) -> Column:
    if not isinstance(entry, Stream) or entry.source_shape is not None:
        raise UnexpectedLayoutError
    return entry
