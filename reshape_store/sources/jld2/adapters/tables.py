"""DataFrames, and the kinds of column that they hold."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Categorical, absent
from reshape_store.columns.column import Column
from reshape_store.columns.python import to_attribute
from reshape_store.columns.streams import as_stream, chained
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.jld2.adapters.arrays import numbers_in
from reshape_store.sources.jld2.adapters.containers import vector
from reshape_store.sources.jld2.cells import Cells, expect, split


def data_frame(cells: Cells) -> Group:
    columns = cells.decoder.values.elements(cells.field("columns"))
    names = cells.field("colindex").field("names").names()
    expect(len(set(names)) == len(names) == len(columns))
    attrs: dict[str, Any] = {}
    for key in cells.kind.fields.keys() & {"metadata", "colmetadata"}:
        if notes := to_attribute(collect(cells.field(key).column()))[0]:
            attrs[key] = notes
    if isinstance(notes := attrs.get("colmetadata"), dict):
        # Julia files these under each column's number.
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        attrs["colmetadata"] = {by_number.get(number, number): each for number, each in notes.items()}
    return Group(
        "frame", names, lambda at: columns[at].value(), ordered=True, attrs=dict(sorted(attrs.items()))
    )


def frame_view(cells: Cells) -> Group:
    parent, index = data_frame(cells.field("parent").target()), cells.field("colindex").target()
    rows = numbers_in(cells.field("rows").arrays().items).astype(np.int64) - 1
    places = np.arange(len(parent.names))
    if "cols" in index.kind.fields:
        places = numbers_in(index.field("cols").arrays().items).astype(np.int64) - 1
    expect(((places >= 0) & (places < len(parent.names))).all() and len(set(places)) == len(places))
    columns = [vector(parent.open(place)) for place in places.tolist()]
    expect(all(((rows >= 0) & (rows < len(column))).all() for column in columns))

    def column(at: int) -> Entry:
        return as_stream(cells.held(columns[at]).gather(Ranges.each(rows))).evolve(
            source_type=columns[at].source_type
        )

    return Group(
        "frame", [parent.names[at] for at in places.tolist()], column, ordered=True, attrs=parent.attrs
    )


def pooled(cells: Cells) -> Column:
    return _coded(cells, cells.field("pool"), False, Absence.UNDEFINED)


def categorical(cells: Cells) -> Column:
    pool = cells.field("pool").target()
    # Up to CategoricalArrays 0.7 the codes did not count the levels.
    expect("order" not in pool.kind.fields)
    return _coded(cells, pool.field("levels"), bool(pool.field("ordered").numbers()[0]), Absence.MISSING)


def _coded(cells: Cells, levels: Cells, ordered: bool, zero_means: Absence) -> Column:
    categories = levels.held_arrays().items

    def present(refs: Cells) -> Column:
        codes = refs.kind.dtype is not None and refs.numbers()
        if (
            isinstance(codes, bool)
            or codes.dtype.kind not in "iu"
            or ((codes < 1) | (codes > len(categories))).any()
        ):
            raise UnreadableError("it has a code for which there is no category")
        return Categorical(codes - 1, categories, ordered)

    return cells.decoder.values.array(
        cells.field("refs"),
        lambda refs: split(refs, np.logical_not(refs.raw.any(axis=1)), _absent(zero_means), present),
    )


def with_sentinel(cells: Cells) -> Column:
    """The sentinel is compared by bits, since a float's is a NaN. That of objects is an unset reference."""
    sentinel = cells.field("sentinel").raw[0]
    stands_for = {"Base.Missing": Absence.MISSING, "Core.Nothing": Absence.NOTHING}.get(
        cells.kind.written.parameter(3).name
    )
    expect(stands_for is not None)

    def decode(items: Cells) -> Column:
        if len(sentinel) not in (0, items.kind.size) or stands_for is None:
            raise UnreadableError("its sentinel is not of the type of its elements")
        return split(
            items,
            (items.raw == (sentinel if len(sentinel) else 0)).all(axis=1),
            _absent(stands_for),
            Cells.column,
        )

    return cells.decoder.values.array(cells.field("data"), decode)


def chained_vector(cells: Cells) -> Column:
    arrays = cells.decoder.values.elements(cells.field("arrays"))
    return chained([vector(arrays[at].value()) for at in range(len(arrays))])


def _absent(why: Absence) -> Callable[[Cells], Column]:
    return lambda cells: absent(len(cells), why)
