"""Feed XGBoost in batches of a known size, in one process or on Dask workers."""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.columns.arrays import blocks
from reshape_store.columns.choices import Categorical, Nullable, without_mask
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import Error
from reshape_store.extras import extra
from reshape_store.integrations.columns import RowRange, aligned_columns, row_width, unflattened
from reshape_store.integrations.partition import batches, partition
from reshape_store.kernels.ranges import Ranges
from reshape_store.spelling import option

with extra("xgboost", "training with XGBoost"):
    import xgboost

__all__ = ["DataIter", "dask_matrix"]

_Convert = Callable[[Column], Any]
_POLL_SECONDS = 0.05
_XGBOOST_NAMES = {"features": "data", "labels": "label", "weights": "weight", "qid": "qid"}


class DataIter(xgboost.DataIter):  # type: ignore[misc]
    """Batches for `xgboost.QuantileDMatrix`, or with a `cache_prefix` for `ExtMemQuantileDMatrix`.

    `batch_size` is in bytes of features. `rows` takes a slice, such as one from `partition`.
    Absent sparse entries, padding, and the positions past a short row's end are missing, never zero.
    """

    def __init__(
        self,
        features: Any,
        labels: Any = None,
        *,
        weights: Any = None,
        qid: Any = None,
        rows: slice = slice(None),
        batch_size: int | str = "128MB",
        cache_prefix: Any = None,
    ) -> None:
        super().__init__(cache_prefix=None if cache_prefix is None else str(cache_prefix))
        if qid is not None and weights is not None:
            raise Error(
                "with a qid XGBoost weighs queries, not rows", hint="use the matrix's set_weight instead"
            )
        self._inputs = _inputs(features, labels, weights, qid)
        column = self._inputs["data"][0]
        self._batches = batches(column, batch_size, rows)
        if self._batches[0].start == self._batches[0].stop:
            raise Error(f"there is nothing to train on: no row of {len(column):,} is chosen")
        if qid is not None:
            self._batches = _whole_queries(self._batches, self._inputs["qid"][0])
        self._description = _description(column)
        self._next = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == len(self._batches):
            return False
        rows = self._batches[self._next]
        batch = {
            name: _read(convert, RowRange.of(column, rows))
            for name, (column, convert) in self._inputs.items()
        }
        input_data(**batch, **self._description)
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


def dask_matrix(
    client: Any,
    features: Any,
    labels: Any = None,
    *,
    weights: Any = None,
    batch_size: int | str = "128MB",
    **options: Any,
) -> Any:
    """Build a `DaskQuantileDMatrix` of which each worker reads and holds an equal share of the bytes.

    The store must be at the same path on every worker. `options`, such as `max_bin`, go to XGBoost.
    """
    with extra("dask", "training on a Dask cluster"):
        import dask.array as da
        from xgboost.dask import DaskQuantileDMatrix

    inputs = _inputs(features, labels, weights, None)
    column, workers = inputs["data"][0], sorted(client.nthreads())
    if not workers:
        raise Error("the Dask client has no workers yet", hint="call client.wait_for_workers first")
    shares = zip(workers, partition(column, len(workers)))
    assigned = [(worker, rows) for worker, share in shares for rows in batches(column, batch_size, share)]
    arrays, futures = {}, []
    for name, (each, convert) in inputs.items():
        meta, parts = convert(each.slice_rows(0, 0)), []
        for worker, rows in assigned:
            future = client.submit(_read, convert, RowRange.of(each, rows), workers=[worker], pure=False)
            futures.append(future)
            parts.append(da.from_delayed(future, (rows.stop - rows.start, *meta.shape[1:]), meta=meta))
        arrays[name] = da.concatenate(parts)
    _wait_for(futures, client, workers)
    return DaskQuantileDMatrix(client, **arrays, **(_description(column) | options))


def _whole_queries(parts: list[slice], qid: Column) -> list[slice]:
    """Move each batch boundary back to the start of its query, since XGBoost ends a query there."""
    cuts, start = [], parts[0].start
    for rows in parts:
        # With the row after, so that a query that starts at the cut is seen.
        first = rows.start
        ids = _target(qid.slice_rows(first, min(rows.stop + 1, parts[-1].stop)))
        if len(falls := np.flatnonzero(ids[1:] < ids[:-1])):
            raise Error(f"qid falls at row {first + falls[0] + 1:,}, and XGBoost needs the rows sorted by it")
        if rows is not parts[-1]:
            cuts += (first + 1 + np.flatnonzero(ids[1:] != ids[:-1])[-1:]).tolist()
    return [slice(a, b) for a, b in pairwise(sorted({start, *cuts, parts[-1].stop}))]


def _wait_for(futures: list[Any], client: Any, workers: list[str]) -> None:
    """Wait for the futures, and raise if a worker dies."""
    # Dask itself would wait for ever, since the tasks may run on no other worker.
    while not all(future.done() for future in futures):
        if lost := set(workers) - set(client.nthreads()):
            raise Error(
                f"the Dask worker {min(lost)} left while it was reading its share, most often for lack of "
                "memory",
                hint="use more workers, or give each more",
            )
        time.sleep(_POLL_SECONDS)
    for future in futures:
        if future.status != "finished":
            future.result()


def _read(convert: _Convert, rows: RowRange) -> Any:
    return convert(rows.read())


def _inputs(*given: Any) -> dict[str, tuple[Column, _Convert]]:
    """Map XGBoost's argument names to a column and the function that converts a batch of its rows."""
    named = {
        name: _with_its_axes(each)
        for name, each in zip(_XGBOOST_NAMES, given)
        if each is not None or name == "features"
    }
    inputs: dict[str, tuple[Column, _Convert]] = {}
    for name, flat in aligned_columns(named).items():
        column = unflattened(flat)
        if row_width(column) != 1:
            raise Error(
                f"{name} must be a list of rows, and is an array of the shape {column.source_shape} of them"
            )
        convert = _features_converter(column) if name == "features" else _target_converter(name, column)
        inputs[_XGBOOST_NAMES[name]] = column, convert
    return inputs


def _with_its_axes(value: Any) -> Any:
    """Restore the shape of a matrix with missing elements, which is stored as one flat column."""
    value = value.flattened() if isinstance(value, Column) else value
    if not (isinstance(value, Nullable) and value.source_shape and _is_real(value.slots, 1)):
        return value
    assert isinstance(value.slots, Dense)
    shape = value.source_shape
    return Nullable(value.mask.reshape(shape), Dense(value.slots.block.reshape(shape)))


def _is_real(column: Column, *ranks: int) -> bool:
    return (
        isinstance(column, Dense)
        and column.dtype.kind in "biuf"
        and not column.meaning
        and (column.block.ndim in ranks)
    )


def _is_field(column: Column) -> bool:
    return _is_real(without_mask(column), 1) or isinstance(without_mask(column), Categorical)


def _features_converter(column: Column) -> _Convert:
    match column:
        case Sparse() if _is_real(column.data, 1):
            return _sparse
        case Padded() if _is_real(column.padded, 2):
            return _padded
        case Ragged(shapes=None, role=None) if not isinstance(column, Text) and _is_real(column.items, 1):
            return partial(_ragged, _longest(column))
        case Table() if column.fields:
            if others := [name for name, field in column.fields.items() if not _is_field(field)]:
                raise Error(
                    f"features has {display.counted(len(others), 'column')} of neither numbers nor "
                    f"categories, such as {others[0]!r}",
                    hint=f"choose columns, as in table[['a', 'b']], or drop these with {option('exclude')}",
                )
            return _table
        case _ if _is_real(without_mask(column), 1, 2):
            return _matrix
    raise Error(f"features must be rows of real numbers, or a table of them, and is {column!r}")


def _target_converter(name: str, column: Column) -> _Convert:
    if isinstance(column, Categorical) or _is_real(column, 1, 2):
        return _target
    raise Error(f"{name} must be real numbers or categories with none missing, and is {column!r}")


def _description(column: Column) -> dict[str, Any]:
    if not isinstance(column, Table):
        return {}
    types = ["c" if isinstance(without_mask(field), Categorical) else "q" for field in column.fields.values()]
    return {"feature_names": list(column.fields), "feature_types": types}


def _longest(column: Ragged) -> int:
    longest, last = 0, 0
    for offsets in blocks(column.offsets):
        longest, last = max(longest, int(np.diff(offsets, prepend=last).max())), offsets[-1]
    return longest


def _target(rows: Column) -> Any:
    values = np.asarray(rows.codes if isinstance(rows, Categorical) else rows)
    return values.astype(np.float32) if values.dtype in (np.bool_, np.float16) else values


def _numbers(rows: Column) -> Any:
    if not isinstance(rows, Nullable):
        return _target(rows)
    values = _target(rows.slots).astype(np.float32)
    values[np.asarray(rows.mask) != 0] = np.nan
    return values


def _matrix(rows: Column) -> Any:
    values = _numbers(rows)
    return values[:, None] if values.ndim == 1 else values


def _table(rows: Any) -> Any:
    return np.stack([_numbers(field) for field in rows.fields.values()], axis=1, dtype=np.float32)


def _padded(rows: Any) -> Any:
    values = np.array(rows, np.float32)
    values[np.arange(values.shape[1]) >= rows.lengths[:, None]] = np.nan
    return values


def _ragged(width: int, rows: Any) -> Any:
    indices = Ranges(np.zeros(len(rows), np.int64), rows.lengths).indices()
    return _sparse(Sparse(rows.offsets, Dense(indices), rows.items, (len(rows), width)))


def _sparse(rows: Any) -> Any:
    from scipy.sparse import csr_matrix

    # `xgboost.dask` joins SciPy's matrices, but not its arrays.
    matrix = csr_matrix(rows.to_scipy())
    # Entries at one position stand for their sum, and XGBoost would take each for a value.
    matrix.sum_duplicates()
    return matrix.astype(np.float32) if matrix.dtype == np.bool_ else matrix
