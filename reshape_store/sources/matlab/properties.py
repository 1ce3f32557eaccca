"""Take apart the properties of MATLAB objects, and raise unless they have the form that MATLAB writes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import (
    sliced,
    take_apart,
)
from reshape_store.errors import UnreadableError
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.batching import Trail
from reshape_store.sources.matlab.subsystem import Subsystem
from reshape_store.sources.matlab.values import (
    single,
)
from reshape_store.sources.session import Session

# The largest count of units that a time may have, a little below 2^63.
MAX_COUNT = 9.2e18


@dataclass(frozen=True)
class Instances:
    """Some objects of one class."""

    subsystem: Subsystem
    numbers: Indices
    trail: Trail
    # Whether it is one object that becomes a node of its own, and so can have attributes.
    is_variable: bool

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Indices) -> "Instances":
        return replace(self, numbers=self.numbers[rows], trail=self.trail[rows])

    def property(self, name: str) -> Column:
        return self.subsystem.property(self.numbers, name, self.trail)


def left_out(name: str, count: int, session: Session, file: Location) -> Column:
    """Descriptions in place of objects that are not decoded. `verify` then reports the store as partial."""
    session.diagnostics.omit(f"{file}: its objects of the MATLAB class {name} are left out")
    return text_column([f"a MATLAB {name}, which is left out"] * count, "description", name)


def unusual() -> UnreadableError:
    return UnreadableError("its properties are not those that MATLAB writes")


def numeric_parts(column: Column) -> Iterator[tuple[Indices, Ragged]]:
    """The parts of a column of numeric arrays."""
    mask, parts = take_apart(column)
    for rows, part in parts:
        if type(part) is not Ragged or part.shapes is None or part.source_type in ("cell", "struct", "char"):
            raise unusual()
        yield rows, part
    if mask is not None:
        raise unusual()


def first_number(column: Column) -> Any:
    """The first number of a column's one array."""
    ((_, array),) = numeric_parts(column)
    first = collect(sliced(array.items, 0, 1)) if len(array.items) else None
    if not isinstance(first, Dense) or first.dtype.kind == "c" or not np.isfinite(first.row(0)):
        raise unusual()
    return first.row(0).item()


def items_of(column: Column) -> Column:
    """The elements of a column's one array."""
    if type(row := single(column)) is not Ragged:
        raise unusual()
    return row.items


def text_of(column: Column) -> Text:
    if not len(column):
        return text_column([])
    if not isinstance(loaded := collect(column), Text):
        raise unusual()
    return Text(loaded.offsets, loaded.items)


def fields_of(column: Column) -> dict[str, Column]:
    if not isinstance(row := single(column), Table):
        raise unusual()
    return dict(row.fields)
