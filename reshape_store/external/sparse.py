"""Make a CSR matrix from entries in any order: convert CSC or COO, or transpose CSR.

One pass counts each row's entries, and an external sort puts them in order. Duplicates and stored zeros stay.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.arrays import Array, Shape
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Stream, sliced, stepwise, transformed
from reshape_store.errors import UnreadableError
from reshape_store.external.sorting import Sorter
from reshape_store.external.spill import Workspace
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of


def _read_numbers(column: Column, start: int, stop: int) -> NDArray[Any]:
    values = collect(sliced(column, start, stop))
    if not isinstance(values, Dense) or values.block.ndim != 1:
        raise UnreadableError("a part of the sparse matrix is not a vector of numbers")
    return np.asarray(values)


def read_indices(column: Column, start: int, stop: int, limit: int) -> NDArray[Any]:
    """Read row or column indices, and check that they are below `limit`."""
    found = _read_numbers(column, start, stop)
    if found.dtype.kind not in "iu" or (len(found) and not 0 <= found.min() <= found.max() < limit):
        raise UnreadableError("an index of the sparse matrix lies outside it")
    return found


def indices_below(indices: Column, limit: int) -> Column:
    """The same row or column indices, each batch of which is checked as it is read."""
    return transformed(indices, lambda part: Dense(read_indices(part, 0, len(part), limit)))


def checked_indptr(indptr: Array, rows: int, count: int) -> Indices:
    """Check the row offsets of a matrix with at most `count` entries, and return them as int64."""
    given = np.asarray(indptr)
    found = given.astype(np.int64, copy=False) if given.dtype.kind in "iu" else None
    if (
        found is None
        or found.shape != (rows + 1,)
        or found[0]
        or found[-1] > count
        or (found[1:] < found[:-1]).any()
    ):
        raise UnreadableError("the sparse matrix's indptr does not fit its shape and entries")
    return found


def transposed_sparse(matrix: Sparse, workspace: Workspace) -> Sparse:
    height, width = matrix.shape
    indptr = checked_indptr(matrix.indptr, height, min(len(matrix.indices), len(matrix.data)))
    whole = Ranges(indptr[:-1], np.diff(indptr))
    dtype = _read_numbers(matrix.indices, 0, min(1, whole.total)).dtype
    if dtype.kind not in "iu" or height > np.iinfo(dtype).max:
        dtype = np.dtype(np.int64)

    def rows(start: int, stop: int) -> Column:
        which, own = whole.cut(start, stop)
        return Dense(np.repeat(np.arange(which.start, which.stop, dtype=dtype), own.lengths))

    columns = stepwise(whole.total, workspace.budget.batch // 8, rows)
    transposed = csr_from_entries(
        (width, height), sliced(matrix.indices, 0, whole.total), columns, matrix.data, workspace
    )
    return transposed.evolve(source_type=matrix.source_type, attrs=matrix.attrs)


def csr_from_entries(
    shape: Shape, rows: Column, columns: Column, data: Column, workspace: Workspace
) -> Sparse:
    """The matrix with `data[i]` at `rows[i]`, `columns[i]`. Entries of one row keep their order."""
    workspace.require(24 * shape[0], f"the index of a sparse matrix of {shape[0]:,} rows")
    workspace.spend(8 * shape[0])
    counts, step = np.zeros(shape[0], np.int64), max(1, workspace.budget.batch // 8)
    for start in range(0, len(rows), step):
        np.add.at(counts, read_indices(rows, start, min(start + step, len(rows)), shape[0]), 1)
    row_dtype = np.dtype(np.int32 if shape[0] < 2**31 else np.int64)
    readers = (
        lambda start, stop: _read_numbers(rows, start, stop).astype(row_dtype, copy=False),
        lambda start, stop: read_indices(columns, start, stop, shape[1]),
        lambda start, stop: _read_numbers(data, start, stop),
    )

    def read(fields: Sequence[int], start: int, stop: int) -> list[NDArray[Any]]:
        return [readers[field](start, stop) for field in fields]

    dtypes = [row_dtype, *(_read_numbers(part, 0, min(1, len(rows))).dtype for part in (columns, data))]
    sorter = Sorter(
        read, len(rows), shape[0], max(each.itemsize for each in dtypes), workspace, read_once=True
    )
    indices, values = (
        Stream(len(rows), partial(sorter.values, field, dtypes[field]), splittable=False) for field in (1, 2)
    )
    return Sparse(offsets_of(counts), indices, values, shape)
