"""The values that are saved a batch at a time: a store's variables, and objects with Arrow's interface."""

import sys
from typing import Any

import numpy as np

from reshape_store.columns.arrays import LazyArray
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Table
from reshape_store.columns.references import Reference
from reshape_store.errors import UnreadableError
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.session import Session
from reshape_store.sources.stored_rows import RowReader


def is_streamed(value: Any) -> bool:
    if isinstance(value, Node):
        return isinstance(value, Column) or (isinstance(value, Keyed) and not value.rest)
    # A frame's index and its columns of objects would not survive Arrow.
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame | pandas.Series):
        return False
    cls = type(value)
    return cls is LazyArray or hasattr(cls, "__arrow_c_stream__") or hasattr(cls, "__arrow_c_array__")


def is_small_array(value: Any) -> bool:
    """Whether a value is plain numbers from a store that are in memory, and so may be treated as NumPy's."""
    return isinstance(value, Dense) and isinstance(value.block, np.ndarray) and not value.meaning


class StreamedValues:
    """Makes the entries of values for which `is_streamed` holds."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # An Arrow stream may be given under two names, and would be empty the second time.
        self._arrow: dict[int, tuple[Any, Entry]] = {}

    def entry(self, value: Any) -> Entry:
        if isinstance(value, Table) and value.role == "frame" and value.fields and value.source_shape is None:
            # As in every source, a frame is a group of columns, each with its own type and attributes.
            columns = list(value.fields.values())
            return Group(
                "frame",
                value.keys(),
                lambda at: self._variable(columns[at]),
                ordered=True,
                source_type=value.source_type,
                attrs=value.attrs,
            )
        if isinstance(value, Column | LazyArray):
            return self._variable(value if isinstance(value, Column) else Dense(value))
        if isinstance(value, Keyed):
            keys, rows = self._variable(value.key_column), value.rows
            rows = None if rows is None else self._variable(rows)
            return Keyed(keys, rows, value.role, source_type=value.source_type, attrs=value.attrs)
        if id(value) not in self._arrow:
            from reshape_store.sources.arrow.objects import arrow_entry

            self._arrow[id(value)] = value, arrow_entry(value, self._session)
        return self._arrow[id(value)][1]

    def _variable(self, column: Column) -> Column:
        reader = RowReader(self._session, True, Reference.as_batch)
        return reader.variable(_values_only(column.flattened()))


def _values_only(column: Column) -> Column:
    """Follow a column's references and drop its object ids. Both mean something only in their own store."""
    changes: dict[str, Any] = {}
    match column:
        case Reference() if column.is_recursive and not column.is_field:
            raise UnreadableError(
                "it is a graph in another store",
                hint="pass rs.to_python of it, or convert that store and select it",
            )
        case Reference():
            return _values_only(column.followed()).evolve(source_shape=column.source_shape)
        case Dense():
            changes = {"inner_ids": {}}
        case Padded():
            changes = {"padded": _values_only(column.padded)}
        case Ragged():
            changes = {"items": _values_only(column.items)}
        case Table():
            changes = {"fields": {name: _values_only(each) for name, each in column.fields.items()}}
        case Nullable():
            changes = {"slots": _values_only(column.slots)}
        case Union():
            changes = {"variants": tuple(map(_values_only, column.variants))}
        case Categorical():
            changes = {"categories": _values_only(column.categories)}
    return column.evolve(object_id=None, object_ids=None, **changes)
