"""Convert columns and records to plain Python values, with one Python object for each stored object."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Array, LazyArray, pick
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, checked_indices, without_mask
from reshape_store.columns.column import NO_ID, Column, Node, Shaped
from reshape_store.columns.dense import Dense
from reshape_store.columns.numpy_protocol import Transposed
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Link, Record, Row, Table
from reshape_store.columns.references import (
    ObjectRow,
    ObjectTuple,
    Reference,
    has_references,
    pooled_ids,
)
from reshape_store.columns.scalars import check_empty_rows, nest, plain_numbers
from reshape_store.columns.series import MergedSeries
from reshape_store.columns.source_type import SourceType
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.typed import EnumValue, Struct
from reshape_store.kernels.ranges import Indices, Ranges, distinct

_SPARSE_PARTS = ("data", "indices", "indptr")
# References are followed exactly for this many steps. Each later step also reads twice as many neighboring
# rows as the one before, so that a long chain takes a few steps and not one for each link.
_EXACT_STEPS = 32


def to_python(value: Any) -> Any:
    """Read any value from a store in full, and return it as dicts, lists and scalars.

    An object that the value holds several times becomes one Python object, so cycles stay cycles.
    A date or time that `datetime` cannot hold exactly stays a NumPy scalar.
    """
    if isinstance(value, tuple):  # Its items may come from different stores, whose object ids are unrelated.
        return [to_python(item) for item in value]
    conversion = _Conversion(value)
    return conversion.finished(conversion.value(value))


def to_attribute(value: Any) -> Any:
    """Convert a value to what a store's attribute can hold: keys, dates and big numbers become text."""

    def plain(value: Any) -> Any:
        match value:
            case None | int() | float() | complex() | str() | bytes():
                return value
            case dict():
                return {str(key): plain(item) for key, item in value.items()}
            case list():
                return list(map(plain, value))
            case _ if hasattr(value, "toarray"):
                return {"shape": list(value.shape)} | {
                    key: getattr(value, key).tolist() for key in _SPARSE_PARTS
                }
        return str(value)

    return plain(to_python(value))


def hashable_rows(column: Column) -> list[Any]:
    """Return the rows as values that can be dictionary keys: lists and structs become tuples."""

    def freeze(key: Any) -> Any:
        if isinstance(key, list | dict):
            return tuple(map(freeze, key.values() if isinstance(key, dict) else key))
        return freeze(to_attribute(key)) if hasattr(key, "toarray") else key

    conversion = _KeyConversion(column)
    rows = conversion.finished(conversion.rows(column))
    return rows if isinstance(column, Text) else list(map(freeze, rows))


def distinct_keys(column: Column) -> list[Any]:
    """Return the rows as dictionary keys.

    Keys that differ only in their type, such as `:a` and `"a"`, become pairs (type name, value).
    """
    keys = hashable_rows(column)
    inner = without_mask(column)
    if not isinstance(inner, Union):
        return keys
    counts, types = Counter(keys), [each.source_type for each in inner.variants]
    return [
        key if counts[key] == 1 else (types[tag], key)
        for key, tag in zip(keys, np.asarray(inner.tags).tolist())
    ]


class _Conversion:
    """Converts values without recursing along references or links.

    A record or a pooled object first becomes an empty dict or list, which `finished` fills later.
    """

    def __init__(self, start: Any) -> None:
        self._start = start
        # The Python object for each object id.
        self._by_id: dict[int, Any] = {}
        # The Python object for each whole node, since a link may lead to it. The node is kept for its `id`.
        self._by_node: dict[tuple[int, ...], tuple[Any, Any]] = {}
        self._unfilled_records: list[tuple[Record | Keyed, Any]] = []
        self._tables: dict[int, Column] = {}
        self._unfilled_rows: dict[int, list[Indices]] = {}

    def finished(self, result: Any) -> Any:
        """Fill all the objects that are still empty, and return `result`, which holds them."""
        step = 0
        while self._unfilled_records or self._unfilled_rows:
            while self._unfilled_records:
                node, empty = self._unfilled_records.pop()
                _fill(empty, self._members(node))
            if (step := step + 1) > _EXACT_STEPS:
                for number, parts in list(self._unfilled_rows.items()):
                    length = len(self._tables[number])
                    width = min(1 << step - _EXACT_STEPS, length)
                    near = Ranges.each(distinct(np.concatenate(parts) // width) * width, width).indices()
                    self._objects(number, near[near < length])
            unfilled, self._unfilled_rows = self._unfilled_rows, {}
            for number, parts in unfilled.items():
                rows = np.sort(np.concatenate(parts))
                values = self.rows(self._tables[number].gather(Ranges.each(rows).joined()))
                for object_id, value in zip(pooled_ids(number, rows), values):
                    _fill(self._by_id[object_id], value)
        return result

    def value(self, value: Any) -> Any:
        match value:
            case Link():
                return self.value(value.target)
            case ObjectTuple():
                return self.value(value.row)
            case ObjectRow():
                return self.rows(value.reference)[0]
            case Row():
                return {name: self.value(field) for name, field in value.fields.items()}
            case Shaped():
                return self.value(value.elements)
            case Node():
                return self._node(value)
            case np.ndarray() | np.generic() | LazyArray():
                return plain_numbers(np.asarray(value), None)
            case Transposed():
                return self.value(np.asarray(value))
            case tuple():
                return [self.value(item) for item in value]
        return value

    def _node(self, node: Node) -> Any:
        stored = node.stored if isinstance(node, MergedSeries) else node
        # A keyed node is copied when its series are merged, but its columns are not.
        key = (id(stored.key_column), id(stored.rows)) if isinstance(stored, Keyed) else (id(node),)
        if key in self._by_node:
            return self._by_node[key][1]
        if stored.object_id is not None and stored.object_id in self._by_id:
            return self._by_id[stored.object_id]
        found: Any
        if isinstance(node, Record | Keyed):
            found = [] if node.role in ("tuple", "set") else {}
            self._unfilled_records.append((node, found))
        else:
            assert isinstance(node, Column)
            found = self._column(node)
        found = found if stored.object_id is None else self._one_object(stored.object_id, found)
        self._by_node[key] = node, found
        return found

    def _members(self, node: Record | Keyed) -> Any:
        match node:
            case MergedSeries():
                members = self._members(node.stored)
                return {key: members[key] for key in node}
            case Keyed() if node.rows is None:
                return self.rows(node.key_column)
            case Keyed(rows=Column() as rows):
                return dict(zip(node.row_by_key, self.rows(rows))) | self._members(node.rest or Record({}))
        assert isinstance(node, Record)
        members = {name: self.value(field) for name, field in node.fields.items()}
        return list(members.values()) if node.role == "tuple" else members

    def _column(self, column: Column) -> Any:
        if isinstance(column, Table) and column.role == "frame":
            return {name: self.value(field) for name, field in column.fields.items()}
        if isinstance(column, Sparse):
            return column.to_scipy()
        check_empty_rows([column.source_shape or ()])
        rows = self.rows(column)
        return rows if column.source_shape is None else nest(rows, column.source_shape)

    def _one_object(self, object_id: int, value: Any) -> Any:
        """Return the Python object for an id. `value` becomes that if there is none yet."""
        found = self._by_id.setdefault(object_id, value)
        if isinstance(found, list | dict) and not found:
            _fill(found, value)
        return found

    def rows(self, column: Column, *, is_variant: bool = False) -> list[Any]:
        """Convert each row. A variant is one of several types in a column, so its values name their type."""
        rows = self._rows(column, is_variant)
        for at, object_id in _shared(column.object_ids):
            rows[at] = self._one_object(object_id, rows[at])
        return rows

    def _rows(self, column: Column, is_variant: bool) -> list[Any]:
        match column:
            case Dense():
                return self._numbers(column, is_variant)
            case Padded():
                return self._rows(column.as_ragged(), is_variant)
            case Text():
                return column.decode_all()
            case Ragged(role=None | "set") if not _holds_frames(column):
                items, bounds = self.rows(column.items), np.asarray(column.offsets).tolist()
                rows = [items[a:b] for a, b in pairwise(bounds)]
                if column.shapes is None:
                    return rows
                check_empty_rows(shapes := np.asarray(column.shapes).tolist())
                return list(map(nest, rows, shapes))
            case Ragged(role="dict"):
                return [self._members(row) for row in column]
            case Table() if column.role == "offset":
                return self.rows(column.fields["parent"])
            case Table() if column.role != "sparse":
                return self._structs(column, is_variant)
            case Nullable():
                mask = np.asarray(column.mask)
                slots = column.slots.gather(Ranges.each(np.flatnonzero(mask == 0)))
                present = iter(self.rows(slots, is_variant=is_variant))
                return [None if is_absent else next(present) for is_absent in mask.tolist()]
            case Union():
                tags, index = checked_indices(column.tags, len(column.variants)), np.asarray(column.index)
                checked_indices(index, np.array(list(map(len, column.variants)))[tags])
                is_mixed = is_variant or _has_several_types(column.variants)
                variants = [self.rows(variant, is_variant=is_mixed) for variant in column.variants]
                return [variants[tag][row] for tag, row in zip(tags.tolist(), index.tolist())]
            case Categorical():
                categories = self.rows(column.categories, is_variant=is_variant)
                return [categories[code] for code in checked_indices(column.codes, len(categories)).tolist()]
            case Reference():
                return self._referenced(column, is_variant)
        return [self.value(row) for row in column]

    def _numbers(self, column: Dense, is_variant: bool) -> list[Any]:
        rows = list(plain_numbers(np.asarray(column), column.meaning))
        if is_variant and _is_enum(column):
            return [EnumValue(column.source_type, row) for row in rows]
        for depth, ids in sorted(column.inner_ids.items()):
            *outer, width = column.array_shape()[: -sum(column.stacked[-depth:])]
            parents = [rows]
            for _ in outer:
                parents = list(chain.from_iterable(parents))
            for at, object_id in _shared(ids):
                parent, index = parents[at // width], at % width
                parent[index] = self._one_object(object_id, parent[index])
        return rows

    def _structs(self, table: Table, is_variant: bool) -> list[Any]:
        check_empty_rows([(len(table), len(table.fields))])
        values = zip(*map(self.rows, table.fields.values())) if table.fields else [()] * len(table)
        if table.role == "tuple":
            return list(map(list, values))
        if is_variant and _is_struct(table):
            return [Struct(table.source_type, zip(table.fields, row)) for row in values]
        rows = [dict(zip(table.fields, row)) for row in values]
        for name, field in table.fields.items():
            if table.role == "group" and isinstance(field, Nullable):
                for at in np.flatnonzero(np.asarray(field.mask) == Absence.NO_MEMBER).tolist():
                    del rows[at][name]
        return rows

    def _referenced(self, column: Reference, is_variant: bool) -> list[Any]:
        if column.is_field or column.tables is None:
            _, first, which = np.unique(np.asarray(column.codes), return_index=True, return_inverse=True)
            targets = column.gather(Ranges.each(first)).followed().slice_rows(0, len(first))
            return list(map(self.rows(targets, is_variant=is_variant).__getitem__, which.tolist()))
        numbers, rows = column.locate()
        self._tables.update(zip(column.tables, column.targets))
        for number in np.unique(numbers).tolist():
            self._objects(number, distinct(rows[numbers == number]))
        return list(map(self._by_id.__getitem__, pooled_ids(numbers, rows)))

    def _objects(self, number: int, rows: Indices) -> None:
        """Give a Python object to each of these distinct rows of an object table that has none yet."""
        table, ids = self._tables[number], pooled_ids(number, rows)
        rows = rows[~np.fromiter(map(self._by_id.__contains__, ids), bool, len(ids))]
        if not len(rows):
            return
        values = self._outlines(table, Ranges.each(rows).joined(), id(table) in self._mixed_tables)
        self._by_id.update(zip(pooled_ids(number, rows), values))
        if has_references(table):
            self._unfilled_rows.setdefault(number, []).append(rows)

    def _outlines(self, column: Column, ranges: Ranges, is_variant: bool) -> list[Any]:
        """Return the rows as empty dicts and lists, or finished if they can hold no reference."""
        values: list[Any]
        match column:
            case _ if not has_references(column):
                return self.rows(column.gather(ranges), is_variant=is_variant)
            case Nullable():
                slots = self._outlines(column.slots, ranges, is_variant)
                return [
                    None if is_absent else each for is_absent, each in zip(pick(column.mask, ranges), slots)
                ]
            case Union():
                tags = checked_indices(pick(column.tags, ranges), len(column.variants))
                index, is_mixed = (
                    pick(column.index, ranges),
                    is_variant or _has_several_types(column.variants),
                )
                variants = [
                    iter(self._outlines(variant, Ranges.each(index[tags == tag]), is_mixed))
                    for tag, variant in enumerate(column.variants)
                ]
                return [next(variants[tag]) for tag in tags.tolist()]
            case Table() if is_variant and _is_struct(column):
                values = [Struct(column.source_type) for _ in range(ranges.total)]
            case _:
                values = [{} if _is_mapping(column) else [] for _ in range(ranges.total)]
        for at, object_id in _shared(None if column.object_ids is None else pick(column.object_ids, ranges)):
            values[at] = self._one_object(object_id, values[at])
        return values

    @cached_property
    def _mixed_tables(self) -> set[int]:
        """The `id` of each object table whose objects stand beside other types in some column in reach.

        An object is converted once, so this cannot depend on the column in which it is met first.
        """
        mixed, seen, waiting = set(), {}, [self._start]
        while waiting:
            if id(part := waiting.pop()) in seen:
                continue
            seen[id(part)] = part
            match part:
                case ObjectTuple():
                    waiting.append(part.row)
                case ObjectRow():
                    waiting.append(part.reference)
                case Row() | tuple():
                    waiting += part.values() if isinstance(part, Row) else part
                case Link():
                    waiting.append(part.target)
                case Node():
                    waiting += part.targets if isinstance(part, Reference) else part.children().values()
            if isinstance(part, Reference | Union):
                columns = part.variants if isinstance(part, Union) else [part]
                tables = [
                    table
                    for each in columns
                    for table in (each.targets if isinstance(each, Reference) else [each])
                ]
                mixed |= set(map(id, tables)) if _has_several_types(tables) else set()
        return mixed


class _KeyConversion(_Conversion):
    """Converts rows to be frozen into keys, which can hold no cycle and are looked up as plain values."""

    def _rows(self, column: Column, is_variant: bool) -> list[Any]:
        return super()._rows(column, False)

    def _referenced(self, column: Reference, is_variant: bool) -> list[Any]:
        if column.is_field or (column.tables is not None and not column.is_recursive):
            return super()._referenced(column, is_variant)
        names = {number: str(table.type_name) for number, table in column.objects.items()}
        numbers, rows = column.locate()
        return [(names.get(number, number), row) for number, row in zip(numbers.tolist(), rows.tolist())]


def _shared(object_ids: Array | None) -> Iterable[tuple[int, int]]:
    """Return the position and the id of each object that has one."""
    if object_ids is None:
        return ()
    ids = np.asarray(object_ids)
    return zip(np.flatnonzero(ids != NO_ID).tolist(), ids[ids != NO_ID].tolist())


def _fill(empty: Any, value: Any) -> None:
    if empty is not value and isinstance(empty, list):
        empty[:] = value
    elif empty is not value and isinstance(empty, dict):
        empty.update(value)


def _has_several_types(columns: Sequence[Column]) -> bool:
    return len({each.source_type for each in columns}) > 1


def _is_struct(table: Table) -> bool:
    return table.role == "struct" and bool(table.source_type)


def _is_enum(numbers: Dense) -> bool:
    """Whether each row is an integer whose Julia type is not one of the built-in integer types."""
    is_integer = numbers.dtype.kind in "iu" and numbers.block.ndim == 1
    return is_integer and isinstance(numbers.source_type, SourceType) and numbers.source_type.module != "Core"


def _is_mapping(column: Column) -> bool:
    """Whether each row becomes a dict."""
    if isinstance(column, Table):
        return column.role not in ("tuple", "offset")
    return isinstance(column, Ragged) and (column.role == "dict" or _holds_frames(column))


def _holds_frames(column: Ragged) -> bool:
    return isinstance(column.items, Table) and column.items.role == "frame"
