"""Compressed rows from entries in any order: a CSC or COO matrix as CSR, or a CSR matrix transposed.

One pass counts each row's entries, which fixes the place of every entry. A second deals the entries into
buckets of places on scratch, and a bucket is put in order when it is read. Duplicates and stored zeros stay.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.arrays import Array, Shape
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Stream, sliced, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.external.spill import Spill, working_room
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.session import Session

_PLACE = np.dtype(np.uint32)
# What sorting a run of entries takes in memory for each.
_SORTING_COST = 128
# With rows below 2**41, a row and a place in a run of this many bits fit one int64.
_RUN_BITS = 22


def numbers(column: Column, start: int, stop: int) -> NDArray[Any]:
    held = collect(sliced(column, start, stop))
    if not isinstance(held, Dense) or held.block.ndim != 1:
        raise UnreadableError("a part of the sparse matrix is not a vector of numbers")
    return np.asarray(held)


def positions(column: Column, start: int, stop: int, limit: int) -> NDArray[Any]:
    found = numbers(column, start, stop)
    if found.dtype.kind not in "iu" or (len(found) and not 0 <= found.min() <= found.max() < limit):
        raise UnreadableError("an index of the sparse matrix lies outside it")
    return found


def checked_pointers(indptr: Array, rows: int, count: int) -> Indices:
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


def transposed_sparse(matrix: Sparse, session: Session) -> Sparse:
    height, width = matrix.shape
    indptr = checked_pointers(matrix.indptr, height, min(len(matrix.indices), len(matrix.data)))
    whole = Ranges(indptr[:-1], np.diff(indptr))
    dtype = numbers(matrix.indices, 0, min(1, whole.total)).dtype
    if dtype.kind not in "iu" or height > np.iinfo(dtype).max:
        dtype = np.dtype(np.int64)

    def rows(start: int, stop: int) -> Column:
        which, own = whole.cut(start, stop)
        return Dense(np.repeat(np.arange(which.start, which.stop, dtype=dtype), own.lengths))

    columns = stepwise(whole.total, session.budget.batch // 8, rows)
    turned = compressed(
        (width, height), sliced(matrix.indices, 0, whole.total), columns, matrix.data, session
    )
    return turned.evolve(source_type=matrix.source_type, attrs=matrix.attrs)


def compressed(shape: Shape, rows: Column, columns: Column, data: Column, session: Session) -> Sparse:
    """The matrix with `data[i]` at `rows[i]`, `columns[i]`. Entries of one row keep their order."""
    session.require(24 * shape[0], f"the index of a sparse matrix of {shape[0]:,} rows")
    session.spend(8 * shape[0])
    entries = _Entries(shape, rows, columns, data, session)
    indices, values = (Stream(len(rows), entries.reader(part)) for part in range(2))
    return Sparse(entries.indptr, indices, values, shape)


class _Entries:
    def __init__(self, shape: Shape, rows: Column, columns: Column, data: Column, session: Session) -> None:
        self._shape = shape
        self._rows, self._columns, self._data = rows, columns, data
        self._session = session
        self._count = len(rows)
        self._run = max(1, min(working_room(session) // _SORTING_COST, 1 << _RUN_BITS))
        self._bucket = 4 * self._run
        self._dtypes = [numbers(part, 0, min(1, self._count)).dtype for part in (columns, data)] + [_PLACE]
        # Where the columns, the data and the places begin on scratch.
        self._bases = offsets_of(np.array([each.itemsize for each in self._dtypes]) * self._count).tolist()
        self._lock = threading.Lock()
        self._spill: Spill | None = None
        counts = np.zeros(shape[0], np.int64)
        for start, stop in self._runs():
            np.add.at(counts, positions(rows, start, stop, shape[0]), 1)
        self.indptr = offsets_of(counts)

    def reader(self, part: int) -> Callable[[int, int], Iterator[Column]]:
        def read(start: int, stop: int) -> Iterator[Column]:
            if start == stop:
                yield Dense(np.empty(0, self._dtypes[part]))
                return
            for first in range(start - start % self._bucket, stop, self._bucket):
                values = self._stored(part, first)
                ordered = np.empty_like(values)
                ordered[self._stored(2, first)] = values
                yield Dense(ordered[max(0, start - first) : stop - first])

        return read

    def _runs(self) -> Iterator[tuple[int, int]]:
        return ((at, min(at + self._run, self._count)) for at in range(0, self._count, self._run))

    def _stored(self, part: int, first: int) -> NDArray[Any]:
        with self._lock:
            spill = self._spill = self._spill or self._dealt()
        dtype, count = self._dtypes[part], min(self._bucket, self._count - first)
        return spill.read(self._bases[part] + first * dtype.itemsize, count, dtype)

    def _dealt(self) -> Spill:
        spill, next_place = Spill(self._session), self.indptr[:-1].copy()
        firsts = np.arange(0, self._count, self._bucket)
        next_slot = firsts.tolist()
        for start, stop in self._runs():
            # Sorting packed numbers is stable, and several times faster than a stable argsort.
            packed = numbers(self._rows, start, stop).astype(np.int64) << _RUN_BITS | np.arange(stop - start)
            packed.sort()
            rows, order = packed >> _RUN_BITS, packed & (1 << _RUN_BITS) - 1
            heads = np.flatnonzero(np.diff(rows, prepend=-1))
            taken = Ranges(next_place[rows[heads]], np.diff(heads, append=len(rows)))
            next_place[rows[heads]] = taken.stops
            places = taken.indices()
            parts = (
                positions(self._columns, start, stop, self._shape[1])[order],
                numbers(self._data, start, stop)[order],
                (places % self._bucket).astype(_PLACE),
            )
            edges = np.append(np.searchsorted(places, firsts), len(places))
            for bucket in np.flatnonzero(np.diff(edges)).tolist():
                a, b = edges[bucket : bucket + 2].tolist()
                for base, values in zip(self._bases, parts):
                    spill.write(base + next_slot[bucket] * values.itemsize, values[a:b])
                next_slot[bucket] += b - a
        return spill
