"""Columns as pandas objects, with types that lose nothing."""

from typing import Any

import numpy as np

from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import hashable_rows, to_python
from reshape_store.columns.records import Keyed, Table
from reshape_store.columns.summary import descendants
from reshape_store.integrations._columns import as_column, extra

with extra("pandas"):
    import pandas as pd

    from reshape_store.integrations._arrow import as_array


def to_pandas(variable: Any) -> Any:
    """A table, a record or a matrix as a DataFrame, and any other variable as a Series.

    A keyed node's keys become the index.
    """
    column, index = as_column(variable), None
    if isinstance(variable, Keyed) and variable.rows is not None:
        index = _narrowed(_as_objects(variable.key_column))
    return as_pandas(column, pd.RangeIndex(len(column)) if index is None else index)


def as_pandas(column: Column, index: Any) -> Any:
    if isinstance(column, Table):
        fields = {name: _series(field, index) for name, field in column.fields.items()}
        return pd.DataFrame(fields, index, copy=False)
    if _is_numpy(column, 2):
        return pd.DataFrame(np.array(column), index, copy=False)
    return _series(column, index)


def _as_objects(labels: Column) -> Any:
    return pd.Index(hashable_rows(labels), object, tupleize_cols=False)


def _narrowed(index: Any) -> Any:
    """Beside a float or a None, pandas would round integers."""
    return index if set(map(type, index)) > {int} else index.infer_objects()


def _is_numpy(column: Column, rank: int) -> bool:
    return (
        isinstance(column, Dense)
        and column.block.ndim == rank
        and not column.meaning
        and column.dtype.kind not in "mM"
    )


def _series(column: Column, index: Any) -> Any:
    inner = column.values if isinstance(column, Nullable) else column
    if _is_numpy(column, 1):
        # A copy, since people write to their frames.
        values = np.array(column)
    elif isinstance(inner, Categorical):
        codes = np.array(inner.codes, np.int64)
        # A pool may hold a missing value, or one value twice, and pandas' categories may not.
        renumbered, categories = _as_objects(inner.categories).factorize()
        present = np.asarray(column.mask) == 0 if isinstance(column, Nullable) else np.ones(len(codes), bool)
        codes[present], codes[~present] = renumbered[codes[present]], -1
        values = pd.Categorical.from_codes(codes, _narrowed(categories), inner.ordered)
    elif any(isinstance(part, Union) for part in descendants(column)):
        # pandas cannot index Arrow's unions. A table that is a frame would come as columns, so it is wrapped.
        rows = to_python(Table({"row": column._part()}, len(column), "tuple"))
        return pd.Series(np.fromiter((row for (row,) in rows), object, len(column)), index, dtype=object)
    elif (
        isinstance(inner, Dense) and inner.block.ndim == 1 and inner.dtype.kind in "mM" and not inner.meaning
    ):
        values = as_array(column).to_pandas(date_as_object=False).array.copy()
    else:
        # With NumPy's types, one missing value would turn integers into floats.
        values = pd.arrays.ArrowExtensionArray(as_array(column))
    return pd.Series(values, index, copy=False)
