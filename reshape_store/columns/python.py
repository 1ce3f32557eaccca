"""Convert columns and records to plain Python values."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from reshape_store.columns.arrays import LazyArray
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union, checked_indices
from reshape_store.columns.column import Column, Shaped
from reshape_store.columns.dense import Dense
from reshape_store.columns.numpy_protocol import Transposed
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.scalars import check_empty_rows, nest, plain_numbers
from reshape_store.columns.series import MergedSeries
from reshape_store.columns.sparse import Sparse
from reshape_store.kernels.ranges import Ranges

_SPARSE_PARTS = ("data", "indices", "indptr")


def to_python(value: Any) -> Any:
    """Read any value from a store in full, and return it as dicts, lists and scalars.

    A date or time that `datetime` cannot hold exactly stays a NumPy scalar.
    """
    match value:
        case Record(role="tuple"):
            return [to_python(field) for field in value.fields.values()]
        case Record() | Table(role="frame"):
            return {name: to_python(field) for name, field in value.fields.items()}
        case MergedSeries():
            members = to_python(value.stored)
            return {key: members[key] for key in value}
        case Keyed(rows=None):
            return _rows(value.key_column)
        case Keyed(rows=Column() as rows):
            return dict(zip(value.row_by_key, _rows(rows))) | to_python(value.rest or Record({}))
        case Sparse():
            return value.to_scipy()
        case Shaped():
            return to_python(value.elements)
        case Column():
            check_empty_rows([value.source_shape or ()])
            return _rows(value) if value.source_shape is None else nest(_rows(value), value.source_shape)
        case np.ndarray() | np.generic() | LazyArray():
            return plain_numbers(np.asarray(value), None)
        case Transposed():
            return to_python(np.asarray(value))
        case tuple():
            return [to_python(item) for item in value]
    return value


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

    rows = _rows(column)
    return rows if isinstance(column, Text) else list(map(freeze, rows))


def distinct_keys(column: Column) -> list[Any]:
    """Return the rows as dictionary keys.

    Keys that differ only in their type, such as `:a` and `"a"`, become pairs (type name, value).
    """
    keys = hashable_rows(column)
    inner = column.slots if isinstance(column, Nullable) else column
    if not isinstance(inner, Union):
        return keys
    counts, types = Counter(keys), [each.source_type for each in inner.variants]
    return [
        key if counts[key] == 1 else (types[tag], key)
        for key, tag in zip(keys, np.asarray(inner.tags).tolist())
    ]


def _rows(column: Column) -> list[Any]:
    rows: list[Any]
    match column:
        case Dense():
            return list(plain_numbers(np.asarray(column), column.meaning))
        case Padded():
            return _rows(column.as_ragged())
        case Text():
            return column.decode_all()
        case Ragged(role=None) if not _holds_frames(column):
            items, bounds = _rows(column.items), np.asarray(column.offsets).tolist()
            rows = [items[a:b] for a, b in pairwise(bounds)]
            if column.shapes is None:
                return rows
            check_empty_rows(shapes := np.asarray(column.shapes).tolist())
            return list(map(nest, rows, shapes))
        case Table(role=role) if role != "sparse":
            check_empty_rows([(len(column), len(column.fields))])
            values = zip(*map(_rows, column.fields.values())) if column.fields else [()] * len(column)
            rows = [list(row) if role == "tuple" else dict(zip(column.fields, row)) for row in values]
            for name, field in column.fields.items():
                if role == "group" and isinstance(field, Nullable):
                    for at in np.flatnonzero(np.asarray(field.mask) == Absence.NO_MEMBER).tolist():
                        del rows[at][name]
            return rows
        case Nullable():
            mask = np.asarray(column.mask)
            present = iter(_rows(column.slots.gather(Ranges.each(np.flatnonzero(mask == 0)))))
            return [None if is_absent else next(present) for is_absent in mask.tolist()]
        case Union():
            tags, index = checked_indices(column.tags, len(column.variants)), np.asarray(column.index)
            checked_indices(index, np.array(list(map(len, column.variants)))[tags])
            variants = [_rows(variant) for variant in column.variants]
            return [variants[tag][row] for tag, row in zip(tags.tolist(), index.tolist())]
        case Categorical():
            categories = _rows(column.categories)
            return [categories[code] for code in checked_indices(column.codes, len(categories)).tolist()]
    return [to_python(row) for row in column]


def _holds_frames(column: Ragged) -> bool:
    return isinstance(column.items, Table) and column.items.role == "frame"
