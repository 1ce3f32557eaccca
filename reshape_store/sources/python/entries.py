"""Make entries of Python values: a dictionary becomes a group, and a list or an array a column."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.records import Keyed, Role
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import as_stream, flagged
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.diagnostics import Pickled
from reshape_store.sources.python.dtypes import checked_names
from reshape_store.sources.python.frames import named_series
from reshape_store.sources.python.normal import Frame, Series
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Deferred,
    Fields,
    FileArray,
    FileGroup,
    Masked,
    Objects,
    Pairs,
    SetItems,
    SparseParts,
    Structs,
)
from reshape_store.sources.python.rows import Rows, is_record, shape_of, signature_of, type_of
from reshape_store.sources.python.sparse import sparse_matrix
from reshape_store.sources.session import Session


class Entries:
    def __init__(self, session: Session, from_file: bool, *, in_pickle: bool = False) -> None:
        self._rows = Rows(session, from_file)
        self._in_pickle = in_pickle

    def members(
        self, role: Role, names: Sequence[str], values: list[Any], ordered: bool, depth: int = 0
    ) -> Group:
        bulk = _Bulk(self._rows, values, self._in_pickle) if role in ("group", "dict") else None
        name = {"dict": "dict", "tuple": "tuple", "frame": "DataFrame"}.get(role, "")
        return Group(
            role, checked_names(names), lambda at: self.entry(values[at], depth + 1), bulk, ordered, name
        )

    def entry(self, value: Any, depth: int = 0) -> Entry:
        before = self._rows.pickled_objects
        self._rows.spend(0, 0.1)
        (value,), _ = self._rows.loaded([value])
        if _record_unpickling(self._rows, before):
            return Entries(self._rows.session, from_file=True, in_pickle=True).loaded_entry(value, depth)
        return self.loaded_entry(value, depth)

    def loaded_entry(self, value: Any, depth: int) -> Entry:
        entry = self._entry(value, depth)
        if not self._in_pickle or isinstance(entry, Group):
            return entry
        if isinstance(entry, Keyed):
            rows = None if entry.rows is None else _in_memory(entry.rows)
            return dataclasses.replace(entry, key_column=_in_memory(entry.key_column), rows=rows)
        return _in_memory(entry)

    def _entry(self, value: Any, depth: int) -> Entry:
        rows = self._rows
        rows.check([value], depth)
        match value:
            case Pairs():
                return self._dictionary(value, depth)
            case SetItems():
                return Keyed(as_stream(rows.column(value)), None, "set", source_type="set")
            case tuple() if is_record(value):
                return self.members(
                    "tuple", [str(at + 1) for at in range(len(value))], list(value), True, depth
                )
            case list() | tuple():
                return as_stream(rows.column(value)).evolve(source_type=type(value).__name__)
            case Frame():
                named = named_series(value.frame)
                return self.members("frame", list(named), list(map(Series, named.values())), True, depth)
            case Series():
                return rows.elements(value)
            case SparseParts():
                return sparse_matrix(value, rows.session)
            case ArrayRef() | FileArray() | np.ndarray() | Objects() | Structs() | Masked():
                return self._array(value.table.array(value) if isinstance(value, ArrayRef) else value)
        return collect(rows.column([value])).evolve(source_shape=())

    def _array(self, array: Any) -> Column:
        shape, column = shape_of(array), self._rows.elements(array)
        column = as_stream(column) if shape else collect(column)
        return column.evolve(source_shape=None if len(shape) == 1 else shape, source_type=type_of(array))

    def _dictionary(self, pairs: Pairs, depth: int) -> Entry:
        self._rows.spend(8 * len(pairs))
        (keys, types), values = self._rows.loaded(pairs[::2]), pairs[1::2]
        if types <= {str} and len(set(keys)) == len(keys):
            role: Role = (
                "group" if type(pairs) is FileGroup else "struct" if type(pairs) is Fields else "dict"
            )
            return self.members(role, keys, values, role != "group", depth)
        columns = [as_stream(self._rows.column(each)) for each in (keys, values)]
        return Keyed(columns[0], columns[1], "dict", source_type="dict")


class _Loaded(Deferred):
    """A member that has been loaded for its signature, so that its header is not read twice."""

    __slots__ = ("_origin", "_value")

    def __init__(self, value: Any, origin: Deferred) -> None:
        self._value = value
        self._origin = origin

    def load(self) -> Any:
        return self._value

    @property
    def pickled_objects(self) -> int:
        return self._origin.pickled_objects


class _Bulk:
    def __init__(self, rows: Rows, values: list[Any], in_pickle: bool) -> None:
        self._rows = rows
        self._in_pickle = in_pickle
        self._values = values

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        given = [self._values[at] for at in indices.tolist()]
        loaded, _ = self._rows.loaded(given)
        for at, old, value in zip(indices.tolist(), given, loaded):
            if isinstance(old, Deferred):
                self._values[at] = _Loaded(value, old)
        return list(map(_signature, loaded))

    def column(self, indices: Indices) -> Column:
        before = self._rows.pickled_objects
        column = as_stream(self._rows.column([self._values[at] for at in indices.tolist()]))
        return _in_memory(column) if _record_unpickling(self._rows, before) or self._in_pickle else column


def _record_unpickling(rows: Rows, before: int) -> bool:
    """Report any objects unpickled since `rows.pickled_objects` was `before`, and return whether any were."""
    if count := rows.pickled_objects - before:
        rows.session.diagnostics.record_slowdown(Pickled(count))
    return count > 0


def _in_memory(column: Column) -> Column:
    """Mark a column from a pickle, so that no Dask worker unpickles the whole file again for a part of it."""
    if isinstance(column, Sparse):
        return column.evolve(indices=_in_memory(column.indices), data=_in_memory(column.data))
    return flagged(column, in_memory=True)


def _signature(value: Any) -> Any:
    if isinstance(value, Pairs) and all(type(key) is str for key in value[::2]):
        return type(value), frozenset(value[::2])
    return signature_of(value)
