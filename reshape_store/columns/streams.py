"""The columns that only sources yield: a `Stream` is read later, and a `Mixed` has rows of several types.

Either may stand wherever a column does, at any depth. That keeps memory bounded both for a variable with many
rows and for one with a very long row.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NoReturn

import numpy as np

from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, offsets_of

# The numbers of some rows of a batch, in ascending order, and a column of just those rows.
MixedPart = tuple[Indices, Column]


class _Batch(Column):
    """A column that cannot be indexed until a builder has read it."""

    def children(self) -> NoReturn:
        raise TypeError("a batch must be built first")

    def row(self, index: int) -> NoReturn:
        self.children()

    def gather(self, ranges: Ranges) -> NoReturn:
        self.children()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} rows>"


@dataclass(frozen=True, eq=False, repr=False)
class Stream(_Batch):
    """Rows that are still in the source."""

    length: int
    # Yields the batches of rows start to stop. For no rows, it may yield an empty batch to show their type.
    read: Callable[[int, int], Iterable[Column]]
    # False if reading a range of the rows costs about as much as reading all, as in one compressed stream.
    # Only one Dask worker then reads them.
    splittable: bool = field(default=True, kw_only=True)
    # True if opening the source has already loaded the rows, as for a pickle. No Dask worker then reads them.
    in_memory: bool = field(default=False, kw_only=True)

    def __len__(self) -> int:
        return self.length


class Outline(Stream):
    """Rows of the true sizes with zeros for values. `analyze` reads all of them instead of a sample."""


@dataclass(frozen=True, eq=False, repr=False)
class Mixed(_Batch):
    """Rows of several types, some of which may be absent. Each row is in exactly one part."""

    length: int
    parts: list[MixedPart]

    def __len__(self) -> int:
        return self.length


def mixed(length: int, parts: Iterable[MixedPart]) -> Column:
    filled = [part for part in parts if len(part[0])]
    return filled[0][1] if len(filled) == 1 else Mixed(length, filled)


def sliced(column: Column, start: int, stop: int) -> Column:
    """Rows start to stop of a batch. Streams in it stay unread."""
    if stop - start == len(column):
        return column
    match column:
        case Stream():
            return column.evolve_rows(
                length=stop - start, read=lambda a, b: column.read(start + a, start + b)
            )
        case Mixed():
            parts = []
            for rows, part in column.parts:
                a, b = np.searchsorted(rows, [start, stop]).tolist()
                parts.append((rows[a:b] - start, sliced(part, a, b)))
            return mixed(stop - start, parts)
        case Ragged():
            bounds = column.offsets[start : stop + 1]
            shapes = None if column.shapes is None else column.shapes[start:stop]
            items = sliced(column.items, int(bounds[0]), int(bounds[-1]))
            return column.evolve_rows(
                Ranges.span(start, stop), offsets=bounds - bounds[0], items=items, shapes=shapes
            )
        case Table():
            fields = {name: sliced(each, start, stop) for name, each in column.fields.items()}
            return column.evolve_rows(Ranges.span(start, stop), fields=fields, length=stop - start)
    return column.slice_rows(start, stop)


def streams_in(column: Column) -> Iterator[Stream]:
    """The streams that `sliced` would cut in a column. Nothing is read."""
    match column:
        case Stream():
            yield column
        case Mixed():
            for _, part in column.parts:
                yield from streams_in(part)
        case Ragged():
            yield from streams_in(column.items)
        case Table():
            for each in column.fields.values():
                yield from streams_in(each)


def flagged(column: Column, **flags: bool) -> Column:
    """Set `splittable` or `in_memory` on every stream that `sliced` would cut in a column."""
    match column:
        case Stream():
            return column.evolve(**flags)
        case Mixed():
            return column.evolve(parts=[(rows, flagged(part, **flags)) for rows, part in column.parts])
        case Ragged():
            return column.evolve(items=flagged(column.items, **flags))
        case Table():
            fields = {name: flagged(each, **flags) for name, each in column.fields.items()}
            return column.evolve(fields=fields)
    return column


def as_stream(column: Column) -> Stream:
    if isinstance(column, Stream):
        return column
    inner = list(streams_in(column))
    return Stream(
        len(column),
        lambda a, b: [sliced(column, a, b)],
        splittable=all(each.splittable for each in inner),
        in_memory=any(each.in_memory for each in inner),
    )


def stepwise(length: int, step: int, make: Callable[[int, int], Column]) -> Stream:
    """A stream whose batches of `step` rows are computed by `make(start, stop)`."""

    def read(start: int, stop: int) -> Iterator[Column]:
        for at in range(start, max(stop, start + 1), step):
            yield make(at, min(at + step, stop))

    return Stream(length, read)


def chained(columns: list[Column]) -> Stream:
    """A stream of the rows of several columns, one after another."""
    lengths = np.array([len(column) for column in columns], np.int64)
    whole = Ranges(np.zeros_like(lengths), lengths)

    def read(start: int, stop: int) -> Iterator[Column]:
        which, wanted = whole.cut(start, stop)
        yield from map(sliced, columns[which], wanted.starts.tolist(), wanted.stops.tolist())
        if not whole.total:
            yield from columns[:1]

    return Stream(whole.total, read)


def interleaved(lengths: Indices, parts: list[MixedPart]) -> Column:
    """The items of rows that have these lengths. Each part has some rows' numbers, and their items.

    Unlike in a `Mixed`, items that are still in the source are never held in memory to be put in order.
    """
    filled = [part for part in parts if len(part[1])]
    if len(filled) < 2:
        return min(filled or parts, key=lambda part: part[0][0])[1]
    spans = Ranges(offsets_of(lengths)[:-1], lengths)
    if not any(True for _, items in filled for _ in streams_in(items)):
        return Mixed(spans.total, [(spans[rows].indices(), items) for rows, items in filled])
    pieces = {}
    for rows, items in filled:
        runs = spans[rows].joined()
        for place, (start, stop) in zip(runs.starts.tolist(), pairwise(runs.offsets.tolist())):
            pieces[place] = sliced(items, start, stop)
    return chained([pieces[place] for place in sorted(pieces)])


def joined_vectors(count: int, parts: list[tuple[Indices, Ragged]]) -> Ragged:
    """One batch of vectors from several, each of which comes with the numbers of its rows."""
    lengths = np.zeros(count, np.int64)
    for rows, vectors in parts:
        lengths[rows] = vectors.lengths
    return Ragged(offsets_of(lengths), interleaved(lengths, [(rows, each.items) for rows, each in parts]))


def transformed(column: Column, change: Callable[[Column], Column]) -> Column:
    """Apply `change` to each batch of a stream or part of a `Mixed`. It must keep the number of rows."""
    if isinstance(column, Stream):
        return column.evolve(read=lambda a, b: (transformed(batch, change) for batch in column.read(a, b)))
    if isinstance(column, Mixed):
        return column.evolve(parts=[(rows, transformed(part, change)) for rows, part in column.parts])
    return change(column)


def identified(column: Column, ids: Indices | None) -> Column:
    """Set the id of the object that each row of a batch is, or with None remove the ids that it has.

    Numbers, text, absent rows and references get none.
    """

    def of(rows: Indices | slice) -> Indices | None:
        return None if ids is None else ids[rows]

    match column:
        case Stream():

            def read(start: int, stop: int) -> Iterator[Column]:
                for batch in column.read(start, stop):
                    yield identified(batch, of(slice(start, start + len(batch))))
                    start += len(batch)

            return column.evolve(read=read)
        case Mixed():
            return column.evolve(parts=[(rows, identified(part, of(rows))) for rows, part in column.parts])
        case Nullable():
            return column.evolve(slots=identified(column.slots, ids))
    is_object = type(column) in (Ragged, Table) or (isinstance(column, Dense) and column.stacked)
    return column.evolve(object_ids=ids) if is_object and ids is not column.object_ids else column


def take_apart(column: Column) -> tuple[Bytes | None, list[MixedPart]]:
    """Split a batch into a mask of its absent rows, if it has any, and parts of one type each."""
    mask, plain = np.zeros(len(column), np.uint8), []
    waiting: list[MixedPart] = [(np.arange(len(column)), column)]
    while waiting:
        rows, part = waiting.pop()
        match part:
            case Mixed():
                waiting += [(rows[inner], child) for inner, child in part.parts]
            case Stream():
                for batch in part.read(0, len(part)):
                    waiting.append((rows[: len(batch)], batch))
                    rows = rows[len(batch) :]
            case Nullable():
                mask[rows] = own = np.asarray(part.mask)
                present = np.flatnonzero(own == 0)
                waiting.append((rows[present], part.slots.gather(Ranges.each(present))))
            case Union():
                tags, index = np.asarray(part.tags), np.asarray(part.index)
                for tag, variant in enumerate(part.variants):
                    waiting.append((rows[tags == tag], variant.gather(Ranges.each(index[tags == tag]))))
            case _ if len(rows):
                plain.append((rows, part))
    return mask if mask.any() else None, sorted(plain, key=lambda part: part[0][0])
