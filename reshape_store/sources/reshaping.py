"""Rearrange the elements of arrays that are still in a source, a batch at a time."""

import codecs
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Categorical, Nullable, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, first_shape, text_column, unstacked
from reshape_store.columns.streams import as_stream, sliced, take_apart
from reshape_store.errors import UnreadableError
from reshape_store.sources.session import Session

# What an element of unknown type is taken to cost in a batch.
_ELEMENT_BYTES = 8


def shape_of(column: Column) -> tuple[int, ...]:
    return (len(column),) if column.source_shape is None else column.source_shape


def rows_per_batch(session: Session, *row_shape: int) -> int:
    return max(1, session.budget.batch // (_ELEMENT_BYTES * max(1, math.prod(row_shape))))


def read_rows(column: Column, start: int, stop: int) -> Column:
    """Read some rows of a flat column into memory."""
    return collect(sliced(column, start, stop).evolve(source_shape=None, attrs={}, object_id=None))


def read_whole(column: Column, session: Session, what: str) -> Column:
    session.require(2 * _ELEMENT_BYTES * len(column), what)
    return read_rows(column, 0, len(column))


def only_row(column: Column) -> Column:
    """A value that was decoded as a column of one row: an array becomes its items."""
    mask, parts = take_apart(column)
    if mask is not None:
        return absent(1, Absence(mask[0])).evolve(source_shape=())
    row = parts[0][1]
    if isinstance(row, Dense) and row.stacked:
        row = unstacked(row)
    if type(row) is not Ragged:
        return row.evolve(source_shape=())
    return as_stream(row.items).evolve(source_shape=first_shape(row), source_type=row.source_type)


def integers(column: Column) -> NDArray[Any]:
    if not (isinstance(column, Dense) and column.dtype.kind in "biu"):
        raise UnreadableError("it has other values where it must have integers")
    return np.asarray(column)


def checked_codes(codes: Column, count: int) -> NDArray[Any]:
    found = integers(codes)
    if ((found < -1) | (found >= count)).any():
        raise UnreadableError("a code lies outside its categories")
    return found


def categorical(categories: Column, ordered: bool, codes: Column) -> Column:
    """A batch of a categorical column, in which the code -1 stands for a missing value."""
    found = checked_codes(codes, len(categories))
    return with_missing(Categorical(np.maximum(found, 0), categories, ordered), found < 0)


def with_missing(values: Column, is_missing: NDArray[np.bool_]) -> Column:
    return Nullable(is_missing.astype(np.uint8), values) if is_missing.any() else values


def as_utf8(text: Text, encoding: str) -> Text:
    """Bytes in some encoding as strings."""
    try:
        if codecs.lookup(encoding).name in ("utf-8", "ascii"):
            return Text(text.offsets, text.items)
        return text_column([each.decode(encoding) for each in text.evolve(kind="bytes").decode_all()])
    except (LookupError, ValueError):
        raise UnreadableError(f"its text cannot be decoded as {encoding[:40]!r}") from None
