"""Convert columns to pandas objects without losing values or precision."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.columns.choices import Categorical, Nullable, Union, without_mask
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.python import hashable_rows, to_python
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error
from reshape_store.extras import extra
from reshape_store.integrations.columns import as_column, row_count, time_zone
from reshape_store.kernels.ranges import Ranges

with extra("pandas", "rs.to_pandas"):
    import pandas as pd
    import pyarrow as pa

    from reshape_store.integrations.arrow import as_array


def to_pandas(variable: Any, *, columns: Iterable[str] | None = None) -> Any:
    """Convert a table, a record or a matrix to a DataFrame, and any other variable to a Series.

    Vectors are ndarrays in a column of objects. A keyed node's keys become the index.
    With `columns`, only those columns of a table or members of a record are read, in that order.
    """
    if columns is not None:
        names = [columns] if isinstance(columns, str) else list(columns)
        if isinstance(variable, Keyed) and variable.rows is not None:
            variable = variable.evolve(rows=variable.rows.with_fields(names))
        elif isinstance(variable, Column | Record):
            variable = variable.with_fields(names)
        else:
            raise Error(f"a {type(variable).__name__} has no columns to choose from")
    column, index = as_column(variable), None
    if isinstance(variable, Keyed) and variable.rows is not None:
        index = _narrowed(_as_objects(as_column(variable.key_column, "a key")))
    index = pd.RangeIndex(row_count(column)) if index is None else index
    return as_pandas(column, index, (column.source_shape or ())[1:])


def as_pandas(column: Column, index: Any, row_shape: Shape) -> Any:
    """Convert a column to pandas. `row_shape` is empty unless the column is a flattened N-d array."""
    if len(row_shape) == 1:
        elements, (width,) = column.slice_rows(0, len(column)), row_shape
        positions = (Ranges.each(np.arange(at, len(column), width)) for at in range(width))
        return pd.DataFrame(
            {at: _series(elements.gather(each), index) for at, each in enumerate(positions)}, index
        )
    if row_shape:
        block = _elements(column.slice_rows(0, len(column)))
        return _object_series(block.reshape(len(index), *row_shape, *block.shape[1:]), index)
    if isinstance(column, Table):
        fields = {name: _series(field, index) for name, field in column.fields.items()}
        return pd.DataFrame(fields, index, copy=False)
    if _is_numpy(column, 2):
        return pd.DataFrame(np.array(column), index, copy=False)
    return _series(column, index)


def _as_objects(labels: Column) -> Any:
    rows = as_array(labels).to_pylist() if _has_time_zone(labels) else hashable_rows(labels)
    return pd.Index(rows, object, tupleize_cols=False)


def _narrowed(index: Any) -> Any:
    """Infer a dtype for an index, unless it mixes integers with other values, which would round them."""
    return index if set(map(type, index)) > {int} else index.infer_objects()


def _is_numpy(column: Column, rank: int) -> bool:
    return (
        isinstance(column, Dense)
        and column.block.ndim == rank
        and not column.meaning
        and column.dtype.kind not in "mM"
    )


def _has_time_zone(column: Column) -> bool:
    return any(isinstance(part, Column) and time_zone(part) for part in descendants(column))


def _series(column: Column, index: Any) -> Any:
    inner = without_mask(column)
    if _is_numpy(column, 1):
        # A copy, since people write to their frames.
        values = np.array(column)
    elif isinstance(inner, Categorical):
        codes = np.array(inner.codes, np.int64)
        # Stored categories may hold a missing value, or one value twice, and pandas' categories may not.
        renumbered, categories = _as_objects(inner.categories).factorize()
        present = np.asarray(column.mask) == 0 if isinstance(column, Nullable) else np.ones(len(codes), bool)
        codes[present], codes[~present] = renumbered[codes[present]], -1
        values = pd.Categorical.from_codes(codes, _narrowed(categories), inner.ordered)
    elif (
        isinstance(inner, Dense) and inner.block.ndim == 1 and inner.dtype.kind in "mM" and not inner.meaning
    ):
        values = as_array(column).to_pandas(date_as_object=False).array.copy()
    elif _has_union(column) or pa.types.is_nested(as_array(column.slice_rows(0, 0)).type):
        # pandas cannot index Arrow's unions, nor explode its large lists or read them back from Parquet.
        return _object_series(_elements(column.slice_rows(0, len(column))), index)
    else:
        # With NumPy's types, one missing value would turn integers into floats.
        values = pd.arrays.ArrowExtensionArray(as_array(column))
    return pd.Series(values, index, copy=False)


def _has_union(column: Column) -> bool:
    return any(isinstance(part, Union) for part in descendants(column))


def _object_series(rows: NDArray[Any], index: Any) -> Any:
    return pd.Series(np.fromiter(rows, object, len(rows)), index, dtype=object, copy=False)


def _elements(column: Column) -> NDArray[Any]:
    """Return a writable array with an entry for each row of a column in memory. Vectors become ndarrays."""
    rows: Any
    match column:
        case Dense() if not column.meaning and not time_zone(column):
            return np.array(column)
        case Padded():
            return _elements(column.as_ragged())
        case Ragged() if not isinstance(column, Text):
            items = _elements(column.items)
            rows = (items[a:b] for a, b in pairwise(np.asarray(column.offsets).tolist()))
            if column.shapes is not None:
                shapes = np.asarray(column.shapes).tolist()
                rows = (row.reshape(*shape, *row.shape[1:]) for row, shape in zip(rows, shapes))
        case Nullable():
            present = np.flatnonzero(np.asarray(column.mask) == 0)
            found = np.full(len(column), None)
            values = _elements(column.slots.gather(Ranges.each(present)))
            found[present] = np.fromiter(values, object, len(present))
            return found
        case Union():
            variants = list(map(_elements, column.variants))
            positions = zip(np.asarray(column.tags).tolist(), np.asarray(column.index).tolist())
            rows = (_plain(variants[tag][at]) for tag, at in positions)
        case _ if _has_union(column) and not _has_time_zone(column):
            # A table that is a frame would come as columns, so it is wrapped.
            rows = (row for (row,) in to_python(Table({"row": column.evolve_rows()}, len(column), "tuple")))
        case _:
            rows = (
                np.array(row, object) if type(row) is list else row for row in as_array(column).to_pylist()
            )
    return np.fromiter(rows, object, len(column))


def _plain(value: Any) -> Any:
    """Convert a NumPy scalar to a Python scalar, and leave other values as they are."""
    return to_python(value) if isinstance(value, np.generic) else value
