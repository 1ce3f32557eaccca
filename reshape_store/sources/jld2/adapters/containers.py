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
from reshape_store.sources.jld2.encoded import Encoded, UnexpectedLayoutError, distinct, expect, split

DICTS = ("Base.Dict", "Base.IdDict", "Base.ImmutableDict")
ORDERED_DICTS = ("OrderedCollections.OrderedDict", "DataStructures.OrderedDict")
SETS = ("Base.Set", "OrderedCollections.OrderedSet", "DataStructures.OrderedSet")


def dictionary(encoded: Encoded) -> Entry:
    keys, values, ordered = _entries(encoded)
    loaded = (
        collect(keys.column())
        if len(keys)
        else encoded.decoder.empty(encoded.encoding.julia.parameter(0), Table({}, 0))
    )
    if (
        isinstance(loaded, Text)
        and loaded.kind in ("string", "symbol")
        and len(set(names := to_python(loaded))) == len(loaded)
    ):
        bulk = encoded.decoder.values.bulk(values)
        return Group(
            "dict" if loaded.kind == "string" else "symbol_dict",
            names,
            lambda at: values[at].value(),
            bulk,
            ordered,
        )
    if isinstance(loaded, Dense) and loaded.block.ndim == 1 and not ordered:
        order = np.argsort(loaded.block, kind="stable")
        loaded, values = loaded.gather(Ranges.each(order)), values[order]
    return Keyed(loaded, values.column_in_file_order(), "dict")


def set_of(encoded: Encoded) -> Entry:
    return Keyed(_entries(encoded.field("dict").target())[0].column(), None, "set")


def bit_set(encoded: Encoded) -> Entry:
    return Keyed(bit_set_rows(encoded).items, None, "set")


def bit_set_rows(encoded: Encoded) -> Ragged:
    """Bit b of word w stands for the number 64 * (w + offset) + b."""
    chunks, offsets = encoded.field("bits").loaded_arrays(), encoded.field("offset").integers()
    words, starts = numbers_in(chunks.items), np.asarray(chunks.offsets)
    expect(words.dtype == np.uint64)
    used = np.flatnonzero(words)
    encoded.decoder.session.require(64 * len(used), "listing its elements")
    bits = np.unpackbits(words[used].view(np.uint8), bitorder="little")
    encoded.decoder.session.require(32 * int(np.count_nonzero(bits)), "listing its elements")
    places = np.flatnonzero(bits)
    places = 64 * used[places >> 6] + (places & 63)
    bounds = np.searchsorted(places, 64 * starts)
    elements = Dense(places + np.repeat(64 * (offsets - starts[:-1]), np.diff(bounds)))
    return Ragged(bounds, elements, role="set", source_type=encoded.encoding.julia.text)


def _entries(encoded: Encoded) -> tuple[Encoded, Encoded, bool]:
    """One dictionary's keys and values, and whether their order is its own."""
    read = encoded.decoder.values
    if "slots" not in encoded.encoding.fields:
        pairs = read.elements(_pairs(encoded)).target()
        return pairs.field("first"), pairs.field("second"), False
    keys, values = read.elements(encoded.field("keys")), read.elements(encoded.field("vals"))
    expect(encoded.encoding.julia.name in ORDERED_DICTS and len(keys) == len(values))
    if encoded.field("ndel").integers()[0]:
        # Deleted entries stay until the next rehash. Only the slots tell them from the others.
        slots = numbers_in(read.array(encoded.field("slots")))
        live = np.sort(slots[slots > 0]).astype(np.int64) - 1
        expect((live < len(keys)).all())
        keys, values = keys[live], values[live]
    return keys, values, True


def _pairs(encoded: Encoded) -> Encoded:
    """Old files store a dictionary as its vector of pairs, and newer ones wrap that."""
    return encoded.field("kvvec") if encoded.encoding.fields else encoded


def dict_rows(encoded: Encoded) -> Column:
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
            rows.offsets,
            transformed(rows.items, entries),
            role="dict",
            source_type=encoded.encoding.julia.text,
        )

    return transformed(encoded.decoder.as_stored(_pairs(encoded)), dictionaries)


def ordered_rows(encoded: Encoded) -> Column:
    def whole(encoded: Encoded) -> Column:
        keys, values = encoded.field("keys").arrays(), encoded.field("vals").arrays()
        expect(np.array_equal(keys.offsets, values.offsets))
        entries = Table({"keys": keys.items, "values": values.items}, len(keys.items))
        return Ragged(keys.offsets, entries, role="dict", source_type=encoded.encoding.julia.text)

    return split(
        encoded, encoded.field("ndel").integers() != 0, lambda pruned: each_as_row(pruned, dictionary), whole
    )


def set_rows(encoded: Encoded) -> Column:
    def keys(entries: Column) -> Column:
        assert isinstance(entries, Table)
        return entries.fields["keys"]

    def sets(rows: Column) -> Column:
        if type(rows) is not Ragged or rows.role != "dict":
            return rows
        return Ragged(
            rows.offsets, transformed(rows.items, keys), role="set", source_type=encoded.encoding.julia.text
        )

    return transformed(encoded.field("dict").column(), sets)


def each_as_row(encoded: Encoded, adapter: Callable[[Encoded], Entry]) -> Column:
    """Containers that only open one at a time. One that many rows share is read once."""
    expect(len(encoded) > 0)
    once, which = distinct(encoded)
    uses = np.bincount(which)

    def row(index: int) -> Column:
        own = once[index]
        try:
            return _as_row(own, adapter(own)).evolve(source_type=encoded.encoding.julia.text)
        except UnexpectedLayoutError:
            return encoded.decoder.as_stored(own)

    shared = {index: collect(row(index)) for index in np.flatnonzero(uses > 1).tolist()}
    encoded.decoder.session.spend(sum(int(uses[index]) * loaded.nbytes for index, loaded in shared.items()))
    return stepwise(len(encoded), 1, lambda at, _: shared.get(which[at]) or row(int(which[at])))


def _as_row(encoded: Encoded, entry: Entry) -> Ragged:
    """Turn one container into a row. A row cannot keep attributes, so one that has some stays a record."""
    expect(not entry.attrs)
    if isinstance(entry, Keyed) and entry.rows is None:
        return Ragged(np.array([0, len(entry.key_column)]), entry.key_column, role="set")
    if isinstance(entry, Keyed) or (isinstance(entry, Group) and entry.role != "frame"):
        keys, values, _ = _entries(encoded)
        entries = Table({"keys": keys.column(), "values": values.column()}, len(keys))
        return Ragged(np.array([0, len(keys)]), entries, role="dict")
    if isinstance(entry, Group):
        columns = {name: vector(entry.open(index)) for index, name in enumerate(entry.names)}
        lengths = set(map(len, columns.values()))
        expect(len(lengths) <= 1)
        entry = Table(columns, max(lengths, default=0), "frame")
    shapes = np.array([entry.source_shape]) if entry.source_shape else None
    return Ragged(np.array([0, len(entry)]), chained([entry]), shapes)


def vector(entry: Entry) -> Column:
    if not isinstance(entry, Stream) or entry.source_shape is not None:
        raise UnexpectedLayoutError
    return entry
