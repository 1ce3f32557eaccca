"""DataFrames, and the types of column that they hold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Categorical, Nullable, absent
from reshape_store.columns.column import Column
from reshape_store.columns.python import to_attribute
from reshape_store.columns.streams import as_stream, chained
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.jld2.adapters.arrays import numbers_in
from reshape_store.sources.jld2.adapters.containers import vector
from reshape_store.sources.jld2.encoded import Encoded, expect, split


def data_frame(encoded: Encoded) -> Group:
    columns = encoded.decoder.values.elements(encoded.field("columns"))
    names = encoded.field("colindex").field("names").names()
    expect(len(set(names)) == len(names) == len(columns))
    attrs: dict[str, Any] = {}
    for key in encoded.encoding.fields.keys() & {"metadata", "colmetadata"}:
        if notes := to_attribute(collect(encoded.field(key).column()))[0]:
            attrs[key] = notes
    if isinstance(notes := attrs.get("colmetadata"), dict):
        # Julia files these under each column's number.
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        attrs["colmetadata"] = {by_number.get(number, number): each for number, each in notes.items()}
    return Group(
        "frame", names, lambda at: columns[at].value(), ordered=True, attrs=dict(sorted(attrs.items()))
    )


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


def pooled(encoded: Encoded) -> Column:
    return _coded(encoded, encoded.field("pool"), False, Absence.UNDEFINED)


def categorical(encoded: Encoded) -> Column:
    pool = encoded.field("pool").target()
    # Up to CategoricalArrays 0.7 the codes did not count the levels.
    expect("order" not in pool.encoding.fields)
    return _coded(encoded, pool.field("levels"), bool(pool.field("ordered").numbers()[0]), Absence.MISSING)


def _coded(encoded: Encoded, levels: Encoded, ordered: bool, zero_means: Absence) -> Column:
    categories = levels.loaded_arrays().items

    def decode(refs: Encoded) -> Column:
        codes = refs.encoding.dtype is not None and refs.numbers()
        if (
            isinstance(codes, bool)
            or codes.dtype.kind not in "iu"
            or ((codes < 0) | (codes > len(categories))).any()
        ):
            raise UnreadableError("it has a code for which there is no category")
        slots = Categorical(np.maximum(codes, 1) - 1, categories, ordered)
        return slots if codes.all() else Nullable((codes == 0) * np.uint8(zero_means), slots)

    return encoded.decoder.values.array(encoded.field("refs"), decode)


def with_sentinel(encoded: Encoded) -> Column:
    """Decode a SentinelArray. Sentinels are compared by bits: a NaN for floats, a null for references."""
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

    return encoded.decoder.values.array(encoded.field("data"), decode)


def chained_vector(encoded: Encoded) -> Column:
    arrays = encoded.decoder.values.elements(encoded.field("arrays"))
    return chained([vector(arrays[at].value()) for at in range(len(arrays))])


def _absent(why: Absence) -> Callable[[Encoded], Column]:
    return lambda encoded: absent(len(encoded), why)
