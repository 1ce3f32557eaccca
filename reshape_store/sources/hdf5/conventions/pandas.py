"""The frames and series of a pandas HDFStore, in the formats `fixed` and `table`, as tables."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_python
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import Stream, as_stream, stepwise, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.diagnostics import Pickled
from reshape_store.sources.hdf5.conventions.base import Convention, Item, beside_members
from reshape_store.sources.hdf5.conventions.pandas_values import strings, typed
from reshape_store.sources.hdf5.conventions.pickled import attribute, column_of, unpickled_rows
from reshape_store.sources.hdf5.conventions.pickled_text import pickled_text
from reshape_store.sources.hdf5.conventions.pytables import unpickled_attributes
from reshape_store.sources.pickled.pandas_rules import counts_rows, index_names, label, marked_missing, taken
from reshape_store.sources.pickled.states import members
from reshape_store.sources.pickled.times import periods
from reshape_store.sources.python.packed import Container
from reshape_store.sources.python.placeholders import Objects, Pairs
from reshape_store.sources.reshaping import (
    categorical,
    read_rows,
    read_whole,
    rows_per_batch,
    shape_of,
)

# pandas's own attributes and members. Any others are the user's.
_COMMON = r"CLASS|TITLE|VERSION|FILTERS|pandas_(type|version)|encoding|errors"
_FRAME_ATTRIBUTES = re.compile(rf"{_COMMON}|ndim|nblocks|\w+_(variety|nlevels)")
_SERIES_ATTRIBUTES = re.compile(rf"{_COMMON}|name|index_(variety|nlevels)")
_TABLE_ATTRIBUTES = re.compile(
    rf"{_COMMON}|table_type|(index|values)_cols|non_index_axes|data_columns|nan_rep|levels|info"
)
_FIXED_MEMBERS = re.compile(r"(axis\d|index|block\d+_items)(_(level|label)\d+)?|(block\d+_)?values")
_TABLE_MEMBERS = re.compile(r"table|_i_table|meta")
_TABLE_TYPES = ("appendable_frame", "appendable_multiframe", "appendable_series", "appendable_multiseries")

# An index, or one of its levels: its name, if it has one, and its values.
_Level = tuple[Any, Column]


def _decode(item: Item) -> Entry | None:
    if not isinstance(item.entry, Group) or (kind := item.attrs.get("pandas_type")) is None:
        return None
    if kind in ("frame", "series"):
        rows = _Fixed(item).rows(is_series=kind == "series")
    elif item.attrs.get("table_type") in _TABLE_TYPES:
        rows = _Appendable(item).rows()
    else:
        raise UnreadableError(f"it is of the kind {kind!r}, and only frames and series are read")
    own = _FIXED_MEMBERS if kind in ("frame", "series") else _TABLE_MEMBERS
    # One key may lie below another, as `run/fit` does below `run`.
    others = [name for name in item.entry.names if not own.fullmatch(name) or _is_key(item, name)]
    used = {"frame": _FRAME_ATTRIBUTES, "series": _SERIES_ATTRIBUTES}.get(kind, _TABLE_ATTRIBUTES)
    attrs = unpickled_attributes(
        {name: value for name, value in item.attrs.items() if not used.fullmatch(name)}, item.session
    )
    # Older releases list a table's categorical fields under this name, which users also give their notes.
    if used is _TABLE_ATTRIBUTES and isinstance(attrs.get("metadata"), list):
        del attrs["metadata"]
    table = rows.evolve(source_type="Series" if kind.startswith("series") else "DataFrame")
    return beside_members(item, table, others, attrs)


def _is_key(item: Item, name: str) -> bool:
    return name == "meta" and "pandas_type" in item.child(name).attrs


def _get(item: Item, name: str, default: Any = None) -> Any:
    found = attribute(item.attrs.get(name), item.session)
    return default if found is None else found


def _index_names(levels: Sequence[_Level], columns: Sequence[str], item: Item) -> list[str]:
    """The names that an index's levels take as columns. One that only counts the rows takes none."""
    names = index_names([name for name, _ in levels], columns)
    is_plain = len(levels) == 1 and levels[0][0] is None and counts_rows(levels[0][1], item.session)
    return [] if is_plain else names


def _split(flat: Column, width: int) -> list[Column]:
    """The columns of a matrix in memory whose elements are in C order."""
    if isinstance(flat, Dense):
        matrix = np.asarray(flat).reshape(-1, width)
        return [Dense(np.ascontiguousarray(matrix[:, at])) for at in range(width)]
    return [
        flat if width == 1 else flat.gather(Ranges.each(np.arange(at, len(flat), width)))
        for at in range(width)
    ]


class _Fixed:
    """The format `fixed` has an array for each axis, and a matrix for each block of like columns."""

    def __init__(self, item: Item) -> None:
        self._item, self._session = item, item.session

    def rows(self, is_series: bool) -> Stream:
        item = self._item
        levels = self._levels("index" if is_series else "axis1")
        count = len(levels[0][1])
        if is_series:
            columns = [label(_get(item, "name", "values"))]
            blocks = [(columns, self._block(item.child("values"), count, 1))]
        else:
            columns, blocks = self._labels("axis0"), []
            for at in range(item.attrs["nblocks"]):
                names = self._labels(f"block{at}_items")
                blocks.append((names, self._block(item.child(f"block{at}_values"), count, len(names))))
        if sorted(name for names, _ in blocks for name in names) != sorted(columns):
            raise UnreadableError("its blocks do not hold its columns")
        index = dict(zip(_index_names(levels, columns, item), (values for _, values in levels)))

        def batch(start: int, stop: int) -> Table:
            found = {name: each for names, read in blocks for name, each in zip(names, read(start, stop))}
            fields = {name: read_rows(values, start, stop) for name, values in index.items()}
            return Table(fields | {name: found[name] for name in columns}, stop - start, "frame")

        return stepwise(count, rows_per_batch(self._session, len(columns) + len(index)), batch)

    def _labels(self, key: str) -> list[str]:
        levels = [to_python(read_whole(each, self._session, "its labels")) for _, each in self._levels(key)]
        parts = ([math.nan if each is None else each for each in level] for level in levels)
        return [label(each if len(levels) > 1 else each[0]) for each in zip(*parts)]

    def _levels(self, key: str) -> list[_Level]:
        item = self._item
        if item.attrs[f"{key}_variety"] != "multi":
            return [self._index(item.child(key))]
        levels = []
        for at in range(item.attrs[f"{key}_nlevels"]):
            name, values = self._index(item.child(f"{key}_level{at}"))
            take = functools.partial(taken, read_whole(values, self._session, "a level of its index"))
            levels.append((name, transformed(self._array(item.child(f"{key}_label{at}")), take)))
        return levels

    def _index(self, node: Item) -> _Level:
        kind, name = node.attrs["kind"], _get(node, "name")
        if node.attrs.get("CLASS") == "VLARRAY":
            values = self._objects(node)
            return name, values if isinstance(values, Column) else self._with_missing(values)

        def convert(part: Column) -> Column:
            if isinstance(part, Text):
                return strings(part, _get(self._item, "encoding", "utf-8"), "nan")
            if node.attrs.get("index_class") == "period":
                return periods(part, _get(node, "freq"))
            return typed(part, kind, _get(node, "tz"))

        return name, transformed(self._array(node), convert)

    def _array(self, node: Item) -> Stream:
        """An array's elements. pandas writes one made-up element in place of none, and notes the shape."""
        if "shape" not in node.attrs:
            return as_stream(node.column).evolve(attrs={})
        dtype = node.attrs["value_type"]
        if not re.fullmatch(r"bool|(u?int|float|complex)\d+", dtype):
            dtype = "int64" if dtype.startswith(("datetime64", "timedelta64", "period")) else None
        return as_stream(Dense(np.empty(0, dtype)) if dtype else text_column([]))

    def _block(self, node: Item, count: int, width: int) -> Callable[[int, int], list[Column]]:
        """A function that reads a range of rows of each of a block's columns."""
        values: Any = self._objects(node) if node.attrs.get("CLASS") == "VLARRAY" else self._array(node)
        is_by_rows = not (count and isinstance(values, Column)) or shape_of(values)[0] == count
        if len(values) != count * width or not (width == 1 or is_by_rows):
            raise UnreadableError("a block does not fit its axes")
        if not isinstance(values, Column):
            return lambda start, stop: [
                self._with_missing(values[start * width + at : stop * width : width]) for at in range(width)
            ]
        if count > 1 and width > 1 and not node.attrs.get("transposed"):
            raise UnreadableError("a block is stored by columns, as only very old releases did")
        dtype, zone = node.attrs.get("value_type", ""), _get(node, "tz")
        return lambda start, stop: [
            typed(each, dtype, zone) for each in _split(read_rows(values, start * width, stop * width), width)
        ]

    def _objects(self, node: Item) -> Column | Sequence[Any]:
        """The elements of an array of objects, which is one pickle. Strings alone are a column already."""
        (array,) = unpickled_rows(node.column, self._session, pack_from=0)
        if not isinstance(array, Objects):
            raise UnreadableError("a pickled block is not an array of objects")
        self._session.diagnostics.record_slowdown(Pickled(len(array.items)))
        if (text := pickled_text(array, self._session)) is not None:
            return text
        items = list(array.items)
        if Container in set(map(type, items)):  # Labels are compared as tuples, so those must be made.
            items = unpickled_rows(node.column, self._session)[0].items
        return items

    def _with_missing(self, values: Sequence[Any]) -> Column:
        if not len(values):
            return text_column([])
        return column_of(marked_missing(values), self._session)


class _Appendable:
    """The format `table` is one PyTables table, with a field for the index and one for each block."""

    def __init__(self, item: Item, *, has_missing: bool = True) -> None:
        self._item, self._table = item, item.child("table")
        self._info = members(_get(item, "info", Pairs()))
        self._encoding = _get(item, "encoding", "utf-8")
        self._missing = _get(item, "nan_rep", "nan") if has_missing else None

    def rows(self) -> Stream:
        item, table = self._item, self._table
        ((axis, key),), ((_, labels),) = _get(item, "index_cols"), _get(item, "non_index_axes")
        if axis != 0:
            raise UnreadableError("it is stored by columns")
        columns, stored = list(map(label, labels)), as_stream(table.column)
        blocks = {
            field: (list(map(label, _get(table, f"{field}_kind"))), self._converter(field))
            for field in map(label, _get(item, "values_cols"))
        }
        if sorted(name for names, _ in blocks.values() for name in names) != sorted(columns):
            raise UnreadableError("its blocks do not hold its columns")
        # The levels of a MultiIndex are the first columns, and the stored index only counts the rows.
        is_multi, index = "multi" in item.attrs["table_type"], self._index_converter(label(key))
        level = self._details(key).get("index_name"), transformed(stored, index)
        names_of_index = _index_names([] if is_multi else [level], columns, item)

        def batch(part: Column) -> Table:
            found = {
                name: convert(each)
                for field, (names, convert) in blocks.items()
                for name, each in zip(names, _split(_elements(part, field, len(names)), len(names)))
            }
            fields = {name: index(part) for name in names_of_index}
            return Table(fields | {name: found[name] for name in columns}, len(part), "frame")

        return as_stream(transformed(stored, batch))

    def _details(self, field: str) -> dict[str, Any]:
        return members(self._info.get(field, Pairs()))

    def _index_converter(self, field: str) -> Callable[[Column], Column]:
        kind, details = self._table.attrs[f"{field}_kind"], self._details(field)

        def convert(part: Column) -> Column:
            values = _elements(part, field, 1)
            if isinstance(values, Text):
                return strings(values, self._encoding, "nan")
            if kind == "integer" and details.get("freq") is not None:
                return periods(values, details["freq"])
            return typed(values, kind, details.get("tz"))

        return convert

    def _converter(self, field: str) -> Callable[[Column], Column]:
        details, dtype = self._details(field), self._table.attrs[f"{field}_dtype"]
        if self._table.attrs.get(f"{field}_meta") != "category":
            return lambda values: (
                strings(values, self._encoding, self._missing)
                if isinstance(values, Text)
                else typed(values, dtype, details.get("tz"))
            )
        return functools.partial(categorical, self._categories(field), bool(details.get("ordered")))

    def _categories(self, field: str) -> Column:
        item = self._item
        if "meta" not in item.group.names or field not in (meta := item.child("meta")).group.names:
            return text_column([])  # pandas writes no empty table.
        series = _Appendable(meta.child(field).child("meta"), has_missing=False).rows()
        table = read_whole(series, item.session, "its categories")
        assert isinstance(table, Table)
        return table.fields["values"]


def _elements(part: Column, field: str, width: int) -> Column:
    """The elements of a field that has `width` of them in each row."""
    if not isinstance(part, Table):
        raise UnreadableError("its table has no fields")
    values = part.fields[field]
    if isinstance(values, Dense):
        values = Dense(np.asarray(values).reshape(-1))
    elif type(values) is Ragged:
        values = values.items
    if len(values) != width * len(part):
        raise UnreadableError("a block does not fit its axes")
    return values


CONVENTION = Convention("a pandas frame or series", ("pandas_type",), _decode)
