"""Convert columns to lazy Dask collections, whose blocks the workers read themselves."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from reshape_store.columns.arrays import Shape
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import Error
from reshape_store.extras import extra
from reshape_store.integrations.columns import (
    RowRange,
    as_column,
    row_count,
    row_width,
    time_zone,
    unflattened,
)
from reshape_store.integrations.partition import batches

with extra("dask", "rs.to_dask"):
    import dask
    import dask.array as da

# The stored rows to read, their index in the result, and the shape of one row if they are flattened.
_Job = tuple[RowRange, slice, Shape]


def to_dask(variable: Any, *, block_size: int | str = "128MB", parts: list[slice] | None = None) -> Any:
    """Convert a dense or sparse variable to a Dask array, and any other to a Dask DataFrame or Series.

    Blocks are whole rows, about `block_size` bytes each. To give several variables the same blocks, pass
    the result of `partition` as `parts`.
    """
    column = as_column(variable)
    if parts is None:
        parts = batches(column, block_size)
    else:
        _require_cover(parts, row_count(column))
    if isinstance(column, Sparse) or (
        isinstance(column, Dense) and not column.meaning and not time_zone(column)
    ):
        return lazy_array(unflattened(column), parts, _block)
    with extra("dask", "rs.to_dask"):
        import dask.dataframe as dd

    width, row_shape = row_width(column), (column.source_shape or ())[1:]

    def job(rows: slice) -> _Job:
        return RowRange.of(column, slice(rows.start * width, rows.stop * width)), rows, row_shape

    # Dask would otherwise turn every column of objects into text.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            _frame,
            list(map(job, parts)),
            meta=_frame(job(slice(0, 0))),
            divisions=(*(rows.start for rows in parts), max(0, row_count(column) - 1)),
            enforce_metadata=False,
        )


def lazy_array(column: Column, parts: list[slice], convert: Callable[[Column], Any]) -> Any:
    meta, name = convert(column.slice_rows(0, 0)), f"reshape-store-{uuid.uuid4().hex}"
    graph = {
        (name, number, *[0] * (meta.ndim - 1)): (convert, (RowRange.read, RowRange.of(column, rows)))
        for number, rows in enumerate(parts)
    }
    chunks = (tuple(rows.stop - rows.start for rows in parts), *((edge,) for edge in meta.shape[1:]))
    return da.Array(graph, name, chunks, meta=meta)


def _block(rows: Column) -> Any:
    if isinstance(rows, Sparse):
        with extra("scipy", "a sparse Dask array"):
            from scipy.sparse import csr_matrix

        # Dask and XGBoost join SciPy's matrices, but not its arrays.
        return csr_matrix(rows.to_scipy())
    return np.asarray(rows)


def _frame(job: _Job) -> Any:
    import pandas as pd

    from reshape_store.integrations.pandas import as_pandas

    row_range, rows, row_shape = job
    return as_pandas(row_range.read(), pd.RangeIndex(rows.start, rows.stop), row_shape)


def _require_cover(parts: list[slice], length: int) -> None:
    edges = [0, *(rows.stop for rows in parts)]
    if (
        edges[-1] != length
        or not parts
        or any(
            rows.start != start or rows.step not in (None, 1) or rows.stop is None or rows.stop <= start
            for rows, start in zip(parts, edges)
        )
    ):
        raise Error(
            f"the parts must cover the variable's {length:,} rows once, in order, as `partition` gives them"
        )
