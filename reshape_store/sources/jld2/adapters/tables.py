"""DataFrames, and the types of column that they hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Categorical, Nullable, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_attribute
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.streams import as_stream, chained, joined_vectors, sliced, take_apart
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.following import OBJECT_COST
from reshape_store.sources.jld2.adapters.arrays import numbers_in
from reshape_store.sources.jld2.adapters.bulk import contents, equal_rows, in_bulk, split_in_order
from reshape_store.sources.jld2.adapters.containers import vector
from reshape_store.sources.jld2.encoded import Decode, Encoded, UnexpectedLayoutError, expect, split

_NOTES = {"metadata", "colmetadata"}


def data_frame(encoded: Encoded) -> Group:
    columns = encoded.decoder.values.columns(encoded.field("columns"))
    names = encoded.field("colindex").field("names").names()
    expect(len(set(names)) == len(names) == len(columns))
    attrs: dict[str, Any] = {}
    for key in encoded.encoding.fields.keys() & _NOTES:
        if notes := to_attribute(collect(encoded.field(key).column()))[0]:
            attrs[key] = notes
    if isinstance(notes := attrs.get("colmetadata"), dict):
        # Julia files these under each column's number.
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        attrs["colmetadata"] = {by_number.get(number, number): each for number, each in notes.items()}
    return Group("frame", names, columns.open, ordered=True, attrs=dict(sorted(attrs.items())))


def _frames(encoded: Encoded) -> Column:
    """A row cannot keep attributes, so a frame that has metadata stays a record."""
    has_notes = np.zeros(len(encoded), bool)
    for key in encoded.encoding.fields.keys() & _NOTES:
        for rows, notes in take_apart(encoded.field(key).column())[1]:
            if type(notes) is not Ragged:
                raise UnexpectedLayoutError
            has_notes[rows] |= notes.lengths > 0
    return split_in_order(encoded, has_notes, encoded.decoder.as_stored, _plain_frames)


def _plain_frames(encoded: Encoded) -> Ragged:
    """Decode each column once, for all the frames that have the same names."""
    values, lists = encoded.decoder.values, encoded.field("columns")
    names = encoded.field("colindex").field("names").loaded_arrays()
    expect(isinstance(names.items, Text) and np.array_equal(names.lengths, values.lengths(lists)))
    columns, firsts, parts = values.elements(lists), np.asarray(names.offsets), []
    for rows in equal_rows(contents(names)):
        own = list(names[int(rows[0])])
        vectors = {name: values.vectors(columns[firsts[rows] + at]) for at, name in enumerate(own)}
        offsets = next((each.offsets for each in vectors.values()), np.zeros(len(rows) + 1, np.int64))
        expect(len(vectors) == len(own))
        expect(all(np.array_equal(each.offsets, offsets) for each in vectors.values()))
        table = Table({name: each.items for name, each in vectors.items()}, int(offsets[-1]), "frame")
        parts.append((rows, Ragged(offsets, table)))
    return _as_rows(encoded, joined_vectors(len(encoded), parts))


def _frame_costs(encoded: Encoded) -> Indices:
    lists = encoded.field("columns")
    return np.maximum(lists.distances(), 2 * OBJECT_COST * encoded.decoder.values.lengths(lists))


def _as_rows(encoded: Encoded, vectors: Ragged) -> Ragged:
    return vectors.evolve(source_type=encoded.encoding.julia.text)


def frame_view(encoded: Encoded) -> Group:
    parent, index = data_frame(encoded.field("parent").target()), encoded.field("colindex").target()
    rows = numbers_in(encoded.field("rows").arrays().items).astype(np.int64) - 1
    indices = np.arange(len(parent.names))
    if "cols" in index.encoding.fields:
        indices = numbers_in(index.field("cols").arrays().items).astype(np.int64) - 1
    expect(((indices >= 0) & (indices < len(parent.names))).all() and len(set(indices)) == len(indices))
    columns = [vector(parent.open(at)) for at in indices.tolist()]
    expect(all(((rows >= 0) & (rows < len(column))).all() for column in columns))

    def column(at: int) -> Entry:
        return as_stream(encoded.load(columns[at]).gather(Ranges.each(rows))).evolve(
            source_type=columns[at].source_type
        )

    return Group(
        "frame", [parent.names[at] for at in indices.tolist()], column, ordered=True, attrs=parent.attrs
    )


class _Levels(NamedTuple):
    """What the codes of some pooled or categorical arrays stand for."""

    categories: Ragged  # A row for each array.
    ordered: list[bool]
    zero_means: Absence


def _levels(encoded: Encoded) -> _Levels:
    if "PooledArrays.PooledArray" in (encoded.encoding.julia.name, encoded.encoding.written.name):
        return _Levels(encoded.field("pool").loaded_arrays(), [False] * len(encoded), Absence.UNDEFINED)
    pool = encoded.field("pool").target()
    # Up to CategoricalArrays 0.7 the codes did not count the levels.
    expect("order" not in pool.encoding.fields)
    ordered = (pool.field("ordered").numbers() != 0).tolist()
    return _Levels(pool.field("levels").loaded_arrays(), ordered, Absence.MISSING)


def coded(encoded: Encoded) -> Column:
    """Decode a PooledArray or a CategoricalArray."""
    return encoded.decoder.values.array(encoded.field("refs"), _code_decoder(_levels(encoded), 0))


def _coded_vectors(encoded: Encoded) -> Ragged:
    """Decode the codes once for all the vectors that have the same levels."""
    levels, values = _levels(encoded), encoded.decoder.values
    # Levels of several types would become one union, which is not the type of any one vector's.
    expect(isinstance(levels.categories.items, Dense | Text))
    parts = [
        (rows, values.vectors(encoded.field("refs")[rows], _code_decoder(levels, int(rows[0]))))
        for rows in equal_rows(zip(contents(levels.categories), levels.ordered))
    ]
    return _as_rows(encoded, joined_vectors(len(encoded), parts))


def _code_decoder(levels: _Levels, row: int) -> Decode:
    categories = sliced(levels.categories, row, row + 1).children()["values"]
    assert isinstance(categories, Column)

    def decode(refs: Encoded) -> Column:
        codes = refs.encoding.dtype is not None and refs.numbers()
        if (
            isinstance(codes, bool)
            or codes.dtype.kind not in "iu"
            or ((codes < 0) | (codes > len(categories))).any()
        ):
            raise UnreadableError("it has a code for which there is no category")
        slots = Categorical(np.maximum(codes, 1) - 1, categories, levels.ordered[row])
        return slots if codes.all() else Nullable((codes == 0) * np.uint8(levels.zero_means), slots)

    return decode


def with_sentinel(encoded: Encoded) -> Column:
    return encoded.decoder.values.array(encoded.field("data"), _sentinel_decoder(encoded))


def _vectors_with_sentinels(encoded: Encoded) -> Ragged:
    parts = [
        (rows, encoded.decoder.values.vectors(encoded.field("data")[rows], _sentinel_decoder(encoded[rows])))
        for rows in equal_rows(map(bytes, encoded.field("sentinel").raw))
    ]
    return _as_rows(encoded, joined_vectors(len(encoded), parts))


def _sentinel_decoder(encoded: Encoded) -> Decode:
    """A SentinelArray's sentinel is compared by its bits: a NaN for floats, a null for references."""
    sentinel = encoded.field("sentinel").raw[0]
    stands_for = {"Base.Missing": Absence.MISSING, "Core.Nothing": Absence.NOTHING}.get(
        encoded.encoding.written.parameter(3).name
    )
    expect(stands_for is not None)

    def decode(items: Encoded) -> Column:
        if len(sentinel) not in (0, items.encoding.size) or stands_for is None:
            raise UnreadableError("its sentinel is not of the type of its elements")
        return split(
            items,
            (items.raw == (sentinel if len(sentinel) else 0)).all(axis=1),
            _absent(stands_for),
            Encoded.column,
        )

    return decode


def chained_vector(encoded: Encoded) -> Column:
    arrays = encoded.decoder.values.elements(encoded.field("arrays"))
    return chained([vector(arrays[at].value()) for at in range(len(arrays))])


def _absent(why: Absence) -> Callable[[Encoded], Column]:
    return lambda encoded: absent(len(encoded), why)


frame_rows = in_bulk(_frames, data_frame, _frame_costs)
coded_rows = in_bulk(_coded_vectors, coded, lambda encoded: encoded.field("refs").distances())
sentinel_rows = in_bulk(
    _vectors_with_sentinels, with_sentinel, lambda encoded: encoded.field("data").distances()
)
