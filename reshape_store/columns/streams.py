"""Batches as sources yield them: columns that are read later, and columns in several parts.

Either may stand wherever a column does, at any depth. That is what keeps memory flat whether a variable is
long, or one of its rows is.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.kernels.ranges import Bytes, Indices, Ranges

# Some rows of a batch, in rising order, and the column that holds just those.
Part = tuple[Indices, Column]


class _Batch(Column):
    """It can only be handed to a builder, in order."""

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
    # Batches that hold rows start to stop. With no rows, one empty batch may tell what kind they would be.
    read: Callable[[int, int], Iterable[Column]]

    def __len__(self) -> int:
        return self.length


class Outline(Stream):
    """For a plan: rows of their true sizes with blank values. It is read whole, not sampled."""


@dataclass(frozen=True, eq=False, repr=False)
class Mixed(_Batch):
    """Rows of several kinds, or some absent. Each row is in exactly one part."""

    length: int
    parts: list[Part]

    def __len__(self) -> int:
        return self.length


def mixed(length: int, parts: Iterable[Part]) -> Column:
    filled = [part for part in parts if len(part[0])]
    return filled[0][1] if len(filled) == 1 else Mixed(length, filled)


def sliced(column: Column, start: int, stop: int) -> Column:
    """Some rows of a batch. What is lazy in it stays so."""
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
            return column.evolve_rows(offsets=bounds - bounds[0], items=items, shapes=shapes)
        case Table():
            fields = {name: sliced(field, start, stop) for name, field in column.fields.items()}
            return column.evolve_rows(fields=fields, length=stop - start)
    return column.slice_rows(start, stop)


def as_stream(column: Column) -> Stream:
    return column if isinstance(column, Stream) else Stream(len(column), lambda a, b: [sliced(column, a, b)])


def stepwise(length: int, step: int, make: Callable[[int, int], Column]) -> Stream:
    """Rows that a function works out, `step` at a time."""

    def read(start: int, stop: int) -> Iterator[Column]:
        for at in range(start, max(stop, start + 1), step):
            yield make(at, min(at + step, stop))

    return Stream(length, read)


def chained(columns: list[Column]) -> Stream:
    """Columns one after another."""
    lengths = np.array([len(column) for column in columns], np.int64)
    whole = Ranges(np.zeros_like(lengths), lengths)

    def read(start: int, stop: int) -> Iterator[Column]:
        which, wanted = whole.cut(start, stop)
        yield from map(sliced, columns[which], wanted.starts.tolist(), wanted.stops.tolist())
        if not whole.total:
            yield from columns[:1]

    return Stream(whole.total, read)


def transformed(column: Column, change: Callable[[Column], Column]) -> Column:
    """Apply a function to each plain piece of a batch, as it is read. It must keep the number of rows."""
    if isinstance(column, Stream):
        return column.evolve(read=lambda a, b: (transformed(batch, change) for batch in column.read(a, b)))
    if isinstance(column, Mixed):
        return column.evolve(parts=[(rows, transformed(part, change)) for rows, part in column.parts])
    return change(column)


def take_apart(column: Column) -> tuple[Bytes | None, list[Part]]:
    """A batch as a mask of its absent rows, if any, and parts that are each of one plain kind."""
    mask, plain = np.zeros(len(column), np.uint8), []
    waiting: list[Part] = [(np.arange(len(column)), column)]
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
