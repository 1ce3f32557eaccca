"""Reduce each row of a column to one value, a block of rows at a time: `sum(axis=1)` and its like."""

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import BLOCK, Array, out_of_bounds, rows_of
from reshape_store.columns.choices import Categorical, Nullable, Union, checked_indices, without_mask
from reshape_store.columns.column import Column, Shaped
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.extras import extra
from reshape_store.kernels.ranges import offsets_of
from reshape_store.kernels.segments import per_segment, reduce_segments, with_nan
from reshape_store.system.limits import cpus
from reshape_store.system.threads import prefetch

_MAX_THREADS = 4
# The most rows in a block. Each takes several numbers while it is reduced, however short it is.
_MAX_ROWS = BLOCK // 16


def reduce_rows(column: Column, name: str, **options: Any) -> Any:
    """Return NumPy's reduction `name` of each row, or None unless the rows are arrays of numbers."""
    match column:
        case Dense(meaning=None) | Shaped() if _is_matrix(column):
            return _by_blocks(column, lambda rows: getattr(rows.read_array(), name)(axis=1, **options))
        case Padded(padded=Dense(meaning=None)) if column.row_rank == 1:
            return _of_vectors(column, name, options)
        case Ragged(shapes=None, role=None) if not isinstance(column, Text) and _is_numbers(column.items):
            return _of_vectors(column, name, options)
        case Sparse():
            return _of_sparse(column, name, options)
        case Reference() if column.is_field or not column.is_recursive:
            return reduce_rows(column.followed(), name, **options)
        case Nullable() if (found := reduce_rows(column.slots, name, **options)) is not None:
            return _masked(found, np.asarray(column.mask) != 0)
        case Categorical() if (found := reduce_rows(column.categories, name, **options)) is not None:
            return found[checked_indices(column.codes, len(found))]
        case Union():
            parts = [reduce_rows(each, name, **options) for each in column.variants]
            if all(each is not None and each.shape[1:] == parts[0].shape[1:] for each in parts):
                starts = offsets_of(np.array(list(map(len, parts))))
                tags = checked_indices(column.tags, len(parts))
                return _joined(parts)[starts[tags] + checked_indices(column.index, np.diff(starts)[tags])]
    return None


def _is_numbers(column: Column) -> bool:
    column = without_mask(column)
    return isinstance(column, Dense) and not column.meaning


def _is_matrix(column: Column) -> bool:
    return _is_numbers(column.flattened()) and len(column.array_shape()) > 1


def _of_vectors(column: Ragged | Padded, name: str, options: dict[str, Any]) -> Any:
    def reduce(rows: Ragged | Padded) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        rows = rows.as_ragged() if isinstance(rows, Padded) else rows
        items, offsets = rows.items, np.asarray(rows.offsets)
        if (lengths := np.diff(offsets)).min(initial=0) < 0:
            raise out_of_bounds(column.offsets)
        if isinstance(items, Nullable):
            is_present = np.asarray(items.mask) == 0
            values, offsets = np.asarray(items.slots)[is_present], offsets_of(is_present)[offsets]
        else:
            values = np.asarray(items)
        return reduce_segments(name, values, offsets, **options), lengths == 0, offsets[1:] == offsets[:-1]

    found, is_empty, has_no_value = map(np.concatenate, zip(*_each_block(column, reduce)))
    if name in ("min", "max"):
        found = with_nan(found, is_empty)
    if isinstance(column, Ragged) and isinstance(column.items, Nullable):
        return _masked(found, has_no_value & ~is_empty)
    return found


def _of_sparse(column: Sparse, name: str, options: dict[str, Any]) -> Any:
    """Reduce as SciPy does, so that the zeros that are not stored count."""
    with extra("scipy", "computing with a sparse matrix"):
        from scipy.sparse import csr_array

    def deviation(rows: Sparse) -> NDArray[Any]:
        matrix, width = rows.to_scipy(), rows.shape[-1]
        matrix.sum_duplicates()
        means, counts = matrix.mean(axis=1), np.diff(matrix.indptr)
        squares = reduce_segments("sum", abs(matrix.data - np.repeat(means, counts)) ** 2, matrix.indptr)
        return np.asarray(
            np.sqrt((squares + (width - counts) * abs(means) ** 2) / (width - options.get("ddof", 0)))
        )

    def reduce(rows: Sparse) -> Any:
        return getattr(rows.to_scipy(), name)(axis=1, **options)

    if name in ("min", "max"):
        found = _by_blocks(column, lambda rows: reduce(rows).toarray().reshape(-1))
        # The type and the shape of this result differ between releases of SciPy.
        return getattr(csr_array(found[:, None]), name)(axis=1)
    return _by_blocks(column, deviation if name == "std" else reduce)


def _masked(values: Any, mask: NDArray[np.bool_]) -> Any:
    return np.ma.array(values, mask=np.ma.getmaskarray(values) | per_segment(mask, values))


def _joined(parts: list[Any]) -> Any:
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate)(parts)


def _by_blocks(column: Column, reduce: Callable[[Any], Any]) -> Any:
    return _joined(list(_each_block(column, reduce)))


def _each_block(column: Column, reduce: Callable[[Any], Any]) -> Iterator[Any]:
    def job(start: int, stop: int) -> Any:
        return reduce(column.slice_rows(start, stop))

    jobs = (functools.partial(job, start, stop) for start, stop in _blocks(column))
    return prefetch(jobs, min(_MAX_THREADS, cpus()))


def _blocks(column: Column) -> Iterator[tuple[int, int]]:
    """Yield ranges of rows of about `BLOCK` bytes, or of one longer row. No rows give one empty range."""
    if isinstance(column, Ragged) and len(column):
        yield from _blocks_by_offsets(column.offsets, column.items)
    elif isinstance(column, Sparse) and len(column):
        yield from _blocks_by_offsets(column.indptr, column.data)
    else:
        step = max(1, BLOCK * len(column) // max(1, column.nbytes))
        yield from ((start, min(start + step, len(column))) for start in range(0, len(column) or 1, step))


def _blocks_by_offsets(offsets: Array, items: Column) -> Iterator[tuple[int, int]]:
    count, step = len(offsets) - 1, max(1, BLOCK * len(items) // max(1, items.nbytes))
    for start in range(0, count, _MAX_ROWS):
        bounds = rows_of(offsets, start, min(start + _MAX_ROWS, count) + 1)
        cuts = np.flatnonzero(np.diff(bounds[:-1] // step)) + 1
        yield from pairwise([start, *(start + cuts).tolist(), start + len(bounds) - 1])
