"""Helpers that the adapters share: convert arguments to columns, and check that their rows align."""

import dataclasses
import math
import re
import zoneinfo
from collections.abc import Mapping
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.columns.arrays import LazyArray
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Link, Record, Table
from reshape_store.columns.references import Reference, has_references
from reshape_store.columns.source_type import zone_in
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error
from reshape_store.spelling import option


def as_column(value: Any, name: str = "the variable") -> Column:
    """Convert an argument to a column in which each reference is replaced by the row that it points to."""
    column = expanded(stored_column(value, name))
    if has_references(column):
        raise Error(
            f"{name} is a graph: its objects refer to objects of their own type, so they have no flat form",
            hint="pass one field, as in x['id']; for a field of references, references() gives indices",
        )
    return column


def expanded(column: Column) -> Column:
    """Follow the references in a column, except those that could be followed forever."""
    match column:
        case _ if not has_references(column):
            return column
        case Reference() if column.is_field or not column.is_recursive:
            return expanded(column.followed()).evolve(source_shape=column.source_shape)
        case Ragged():
            return column.evolve(items=expanded(column.items))
        case Table():
            return column.evolve(fields={name: expanded(each) for name, each in column.fields.items()})
        case Union():
            return column.evolve(variants=tuple(map(expanded, column.variants)))
        case Categorical():
            return column.evolve(categories=expanded(column.categories))
        case Nullable():
            slots = expanded(column.slots)
            if isinstance(slots, Nullable):
                return column.evolve(mask=np.maximum(column.mask, slots.mask), slots=slots.slots)
            return column.evolve(slots=slots)
    return column


def stored_column(value: Any, name: str = "the variable") -> Column:
    """Convert an argument to a column. A keyed node gives its values, and a record gives a table."""
    match value:
        case Column() if value.source_shape != ():
            return value.flattened()
        case Keyed():
            if value.rest:
                raise Error(
                    f"{name} has {display.counted(len(value.rest), 'member')} unlike the others, such as "
                    f"{next(iter(value.rest))!r}, which would be left out",
                    hint="pass .rows if that is meant",
                )
            return value.key_column if value.rows is None else value.rows
        case Record() if _contains_itself(value):
            raise Error(
                f"{name} contains itself through a link, so it has no flat form", hint="pass its members"
            )
        case Record():
            fields = dict(
                zip(value, aligned_columns({repr(key): each for key, each in value.items()}).values())
            )
            return Table(fields, len(next(iter(fields.values()), ())), "frame")
        case LazyArray():
            return Dense(value)
        case np.ndarray() if value.ndim and value.dtype.kind in "biufcmM" and not np.ma.isMaskedArray(value):
            return Dense(value.astype(value.dtype.newbyteorder("="), copy=False).view())
        case _ if hasattr(value, "tocsr") and value.ndim == 2:
            rows = value.tocsr()
            return Sparse(rows.indptr, Dense(rows.indices.view()), Dense(rows.data.view()), rows.shape)
    raise Error(
        f"{name} has no rows: it is of type {type(value).__name__}", hint="pass a variable, as in store['x']"
    )


def _contains_itself(record: Record) -> bool:
    seen, waiting = set(), [record]
    while waiting:
        for member in waiting.pop().fields.values():
            target = member.target if isinstance(member, Link) else member
            if isinstance(target, Record) and id(target) not in seen:
                seen.add(id(target))
                waiting.append(target)
    return id(record) in seen


def unflattened(column: Column) -> Column:
    """Return dense rows that are the elements of an N-d array as one array with all its axes."""
    if not (isinstance(column, Dense) and column.source_shape):
        return column
    return column.regrouped(column.block.reshape((*column.source_shape, *column.shape[1:])))


def row_count(column: Column) -> int:
    """Return the length of the first axis. For an N-d array stored flat, `len` counts its elements."""
    return column.source_shape[0] if column.source_shape else len(column)


def row_width(column: Column) -> int:
    """Return the number of stored rows per index of the first axis: 1, except for a flattened array."""
    return math.prod((column.source_shape or ())[1:])


def time_zone(column: Column) -> str | None:
    """Return Arrow's name for the time zone that a column of UTC times was saved with, if any."""
    if not (zone := zone_in(column.source_type)):
        return None
    if offset := re.fullmatch(r"UTC([+-]\d\d:\d\d)", zone):
        return offset[1]
    try:
        return zoneinfo.ZoneInfo(zone).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return "UTC"  # Keeps the instants right, which dropping the zone would not.


def aligned_columns(values: Mapping[str, Any]) -> dict[str, Column]:
    """Convert arguments to columns, and check that they have equal lengths and, if keyed, equal keys."""
    columns = {name: as_column(value, name) for name, value in values.items()}
    _require_aligned(columns)
    _require_same_keys({name: each.key_column for name, each in values.items() if isinstance(each, Keyed)})
    return columns


def _require_aligned(columns: Mapping[str, Column]) -> None:
    named = list(columns.items())
    for name, column in named[1:]:
        first_name, first = named[0]
        if len(column) == len(first):
            continue
        message = f"{first_name} has {len(first):,} rows and {name} has {len(column):,}"
        for suspect, one, other in ((first_name, first, column), (name, column, first)):
            shape: tuple[int, ...] = getattr(one, "shape", ())
            if shape[1:] == (len(other),):
                raise Error(
                    f"{message}. The shape of {suspect} is {shape}, so its rows may be its columns: "
                    f"convert it with {option('transpose')}"
                )
        raise Error(message)


def _require_same_keys(keys: Mapping[str, Column]) -> None:
    """Raise unless these key columns, which have equal lengths, are equal."""
    named = list(keys.items())
    expected = hashable_rows(named[0][1]) if len(named) > 1 else []
    for name, column in named[1:]:
        if (found := hashable_rows(column)) != expected:
            row = next(at for at, (a, b) in enumerate(zip(expected, found)) if a != b)
            raise Error(
                f"{named[0][0]} and {name} have different keys: row {row:,} is {expected[row]!r} "
                f"in the first and {found[row]!r} in the second"
            )


@dataclasses.dataclass(frozen=True, eq=False)
class RowRange:
    """Rows to send to a worker. Rows of a store pickle as a path and a range, and the worker reads them."""

    column: Column
    start: int
    stop: int

    @classmethod
    def of(cls, column: Column, rows: slice) -> "RowRange":
        if any(isinstance(part, LazyArray) for part in descendants(column)):
            return cls(column, rows.start, rows.stop)
        return cls(column.slice_rows(rows.start, rows.stop), 0, rows.stop - rows.start)

    def read(self) -> Column:
        return self.column.slice_rows(self.start, self.stop)
