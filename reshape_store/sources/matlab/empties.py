"""Give MATLAB's `[]` the class of the arrays beside it.

`[]` is a 0x0 double, and fills every cell and struct field that was never assigned. Among arrays of `single`
it stands for an empty row, and should not make the column a union.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.streams import Mixed, Stream, sliced, transformed

# How many rows of a variable are examined at a time. It is fixed, so that batches do not affect the result.
_WINDOW = 1024

# A column inside a variable: the names of the fields that lead to it, with None for the items of a cell.
_Position = tuple[str | None, ...]


def with_typed_empties(variable: Column, dtypes: Mapping[str, str]) -> Column:
    """Change each `[]` to the class of its column's first arrays, if they have only one.

    `dtypes` has the NumPy type of each numeric class.
    """
    classes = _Classes(variable, dtypes)

    def change(part: Column, position: _Position) -> Column:
        if isinstance(part, Table) and part.role == "struct":
            fields = {name: inside(each, (*position, name)) for name, each in part.fields.items()}
            return part.evolve(fields=fields)
        if _is_container(part):
            assert isinstance(part, Ragged)
            return part.evolve(items=inside(part.items, (*position, None)))
        if _is_empty_matrices(part) and (name := classes.at(position)) != "double":
            return part.evolve(items=Dense(np.empty(0, dtypes[name])), source_type=name)
        return part

    def inside(column: Column, position: _Position) -> Column:
        return transformed(column, lambda part: change(part, position))

    return inside(variable, ())


def _is_container(part: Column) -> bool:
    return type(part) is Ragged and part.source_type in ("cell", "struct")


def _is_empty_matrices(part: Column) -> bool:
    """Whether the rows are all `[]`. The decoder never puts those in one part with other arrays."""
    is_double = type(part) is Ragged and part.source_type == "double" and part.shapes is not None
    return is_double and isinstance(part, Ragged) and not np.any(part.shapes)


class _Classes:
    """The numeric classes in each column of a variable, read only as far as they are asked for."""

    def __init__(self, variable: Column, dtypes: Mapping[str, str]) -> None:
        self._variable = variable
        self._dtypes = dtypes
        self._examined = 0
        self._first: dict[_Position, set[str]] = {}
        self._lock = threading.Lock()

    def at(self, position: _Position) -> str:
        with self._lock:
            while position not in self._first and self._examined < len(self._variable):
                start, self._examined = self._examined, min(self._examined + _WINDOW, len(self._variable))
                found: dict[_Position, set[str]] = defaultdict(set)
                self._examine(sliced(self._variable, start, self._examined), (), found)
                self._first = found | self._first
        names = self._first.get(position, set())
        return next(iter(names)) if len(names) == 1 and names <= self._dtypes.keys() else "double"

    def _examine(self, column: Column, position: _Position, found: dict[_Position, set[str]]) -> None:
        match column:
            case Stream():
                for batch in column.read(0, len(column)):
                    self._examine(batch, position, found)
            case Mixed():
                for _, part in column.parts:
                    self._examine(part, position, found)
            case Table(role="struct"):
                for name, field in column.fields.items():
                    self._examine(field, (*position, name), found)
            case Ragged() if _is_container(column):
                self._examine(column.items, (*position, None), found)
            case Ragged() if not _is_empty_matrices(column) and column.source_type != "char":
                found[position].add(column.source_type)
