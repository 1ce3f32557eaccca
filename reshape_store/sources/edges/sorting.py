"""Group edges by their source within a memory budget, keeping their order in the file.

Edges that are too many to sort at once are dealt into buckets of nodes on scratch, and so is any bucket
that is still too large. Each level reads and writes an edge once, and dealing keeps the order, so a node
with more edges than fit in memory needs no sorting at all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.streams import stepwise
from reshape_store.external.spill import Spill
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.raw import Numbers
from reshape_store.sources.session import Session
from reshape_store.system.threads import prefetch

# An edge's three fields. Its place is its number in the file.
SOURCES, TARGETS, PLACES = range(3)

# A sort key is a node above a position in the bucket.
_POSITION_BITS = 22
MAX_NODES = 1 << 40
# A bucket's number fits a byte, which NumPy sorts by counting.
_MAX_BUCKETS = 256


@dataclass
class _Bucket:
    """The edges of nodes `first` up to `end`, in file order."""

    first: int
    end: int
    count: int
    # Takes a field, and a start and a stop among these edges.
    read: Callable[[int, int, int], NDArray[Any]]
    children: "list[_Bucket] | None" = None


class Sorter:
    def __init__(self, numbers: Numbers, base: int, nodes: int, session: Session) -> None:
        self._numbers = numbers
        self._base = base
        self._threads = session.budget.threads
        self._spill = Spill(session)
        self._dtype = np.dtype(np.int32 if max(nodes, numbers.rows) < 2**31 else np.int64)
        narrow = numbers.dtype.itemsize <= 4 and numbers.rows < 2**31
        self.dtypes = {TARGETS: numbers.dtype, PLACES: np.dtype(np.int32 if narrow else np.int64)}
        # For each thread: a job at work with its keys and copies, and two results that wait.
        edge_bytes = 16 + 12 * max(self._dtype.itemsize, numbers.dtype.itemsize)
        session.diagnostics.record_sort_memory(edge_bytes * numbers.rows)
        fitting = session.budget.held // edge_bytes // max(1, session.budget.threads)
        self._capacity = max(2, min(fitting, 1 << _POSITION_BITS))
        self._root = _Bucket(0, nodes, numbers.rows, self._from_file)

    def rows(self, field: int, start: int, stop: int) -> Iterator[Column]:
        """One field of the edges, with a row for each node from `start` to `stop`."""
        if start == stop:
            yield Ragged(np.zeros(1, np.int64), Dense(np.empty(0, self.dtypes[field])))
            return
        jobs = (
            partial(self._sorted, leaf, field, max(start, leaf.first), min(stop, leaf.end))
            for leaf in self._leaves(self._root, start, stop)
        )
        yield from prefetch(jobs, self._threads)

    def _leaves(self, bucket: _Bucket, start: int, stop: int) -> Iterator[_Bucket]:
        if bucket.end <= start or stop <= bucket.first:
            return
        if bucket.count <= self._capacity or bucket.end - bucket.first == 1:
            yield bucket
            return
        bucket.children = bucket.children or self._deal(bucket)
        for child in bucket.children:
            yield from self._leaves(child, start, stop)

    def _sorted(self, bucket: _Bucket, field: int, start: int, stop: int) -> Column:
        dtype = self.dtypes[field]
        if bucket.count > self._capacity:
            items = stepwise(
                bucket.count, self._capacity, lambda a, b: Dense(bucket.read(field, a, b).astype(dtype))
            )
            return Ragged(np.array([0, bucket.count]), items)
        keys = bucket.read(SOURCES, 0, bucket.count).astype(np.int64)
        keys <<= _POSITION_BITS
        keys |= np.arange(bucket.count, dtype=np.int32)
        # Keys are distinct, so the fastest sort is stable too.
        keys.sort()
        values = bucket.read(field, 0, bucket.count).take(keys & ((1 << _POSITION_BITS) - 1), mode="clip")
        keys >>= _POSITION_BITS

        def rows(a: int, b: int) -> Ragged:
            low, high = np.searchsorted(keys, [start + a, start + b])
            lengths = np.bincount(keys[low:high] - (start + a), minlength=b - a)
            return Ragged(offsets_of(lengths), Dense(values[low:high].astype(dtype, copy=False)))

        # Nodes with no edges take memory too.
        count = stop - start
        return rows(0, count) if count <= self._capacity else stepwise(count, self._capacity, rows)

    def _deal(self, bucket: _Bucket) -> list[_Bucket]:
        wanted = min(_MAX_BUCKETS, 8 * bucket.count // self._capacity)
        width = -(-(bucket.end - bucket.first) // wanted)
        firsts = np.arange(bucket.first, bucket.end, width).astype(self._dtype)

        def run(start: int) -> tuple[NDArray[Any], Indices]:
            fields = self._fields(bucket, start, min(start + self._capacity, bucket.count))
            numbers = ((fields[SOURCES] - bucket.first) // width).astype(np.uint8)
            order, dealt = numbers.argsort(kind="stable"), np.empty((3, len(numbers)), self._dtype)
            for values, target in zip(fields, dealt):
                values.take(order, out=target, mode="clip")
            return dealt, np.append(np.searchsorted(dealt[SOURCES], firsts), len(numbers))

        jobs = (partial(run, start) for start in range(0, bucket.count, self._capacity))
        runs = [(self._spill.append(dealt), bounds) for dealt, bounds in prefetch(jobs, self._threads)]
        origins = np.array([offset for offset, _ in runs]) // self._dtype.itemsize
        bounds = np.array([each for _, each in runs])
        children = []
        for number, first in enumerate(firsts.tolist()):
            pieces = Ranges(origins + bounds[:, number], bounds[:, number + 1] - bounds[:, number])
            read = partial(self._from_spill, pieces, bounds[:, -1])
            children.append(_Bucket(first, min(first + width, bucket.end), pieces.total, read))
        return children

    def _fields(self, bucket: _Bucket, start: int, stop: int) -> list[NDArray[Any]]:
        if bucket is self._root:
            return self._all_from_file(start, stop)
        return [bucket.read(field, start, stop) for field in (SOURCES, TARGETS, PLACES)]

    def _all_from_file(self, start: int, stop: int) -> list[NDArray[Any]]:
        ids = self._numbers.read(2 * start, 2 * stop)
        ends = [(ids[side::2] - self._base).astype(self._dtype, copy=False) for side in (SOURCES, TARGETS)]
        return [*ends, np.arange(start, stop, dtype=self._dtype)]

    def _from_file(self, field: int, start: int, stop: int) -> NDArray[Any]:
        return self._all_from_file(start, stop)[field]

    def _from_spill(
        self, pieces: Ranges, run_lengths: Indices, field: int, start: int, stop: int
    ) -> NDArray[Any]:
        """A run holds all its sources, then all its targets, then all its places."""
        which, wanted = pieces.cut(start, stop)
        offsets = (wanted.starts + field * run_lengths[which]) * self._dtype.itemsize
        values, edges = np.empty(stop - start, self._dtype), wanted.offsets.tolist()
        for offset, a, b in zip(offsets.tolist(), edges, edges[1:]):
            if a < b:
                self._spill.read_into(offset, values[a:b])
        return values
