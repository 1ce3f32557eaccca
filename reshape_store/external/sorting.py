"""A stable external sort of entries by an integer key, such as the row of a sparse matrix or a graph's node.

Entries that are too many to sort at once are partitioned into buckets of keys in a spill file, and so is any
bucket that is still too large. Each level reads and writes an entry once. Partitioning keeps the order, so a
key with more entries than fit in memory needs no sorting at all.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.streams import stepwise
from reshape_store.external.spill import Spill, Workspace
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.system.threads import prefetch

# An entry has three fields, numbered from 0: its key, and two values.
KEY = 0
_FIELDS = range(3)
# Returns the given fields of the entries from start to stop.
ReadFields = Callable[[Sequence[int], int, int], list[NDArray[Any]]]

# A bucket is sorted as int64s, each with a key above this many bits of the entry's position.
_POSITION_BITS = 22
MAX_KEYS = 1 << 40
# A bucket's number fits a byte, which NumPy sorts by counting.
_MAX_BUCKETS = 256


@dataclass
class _Bucket:
    """The entries with keys from `first` up to `end`, in their original order."""

    first: int
    end: int
    # Where its entries start in the sorted order, and how many they are.
    position: int
    count: int
    read: ReadFields
    children: "list[_Bucket] | None" = None


class Sorter:
    def __init__(
        self, read: ReadFields, count: int, keys: int, itemsize: int, workspace: Workspace, *, read_once: bool
    ) -> None:
        """Prepare to sort `count` entries whose keys are below `keys`, in a signed dtype that holds `keys`.

        `itemsize` is that of the widest field. With `read_once`, the input is read once, in order and from
        one thread, as compressed input must be.
        """
        self._threads = workspace.budget.threads
        self._spill = Spill(workspace)
        self._read_once = read_once
        self._lock = threading.Lock()
        # The memory for an entry on each thread: a job's sort keys and copies, and two results that wait.
        self.entry_bytes = 16 + 12 * itemsize
        fitting = workspace.budget.external_memory // self.entry_bytes // max(1, self._threads)
        self._capacity = max(2, min(fitting, 1 << _POSITION_BITS))
        self._root = _Bucket(0, keys, 0, count, read)

    def rows(self, field: int, dtype: np.dtype[Any], start: int, stop: int) -> Iterator[Column]:
        """Yield one field in batches, with a row for each key from `start` to `stop`."""
        if start == stop:
            return iter([Ragged(np.zeros(1, np.int64), Dense(np.empty(0, dtype)))])
        leaves = self._leaves(self._root, lambda each: each.first < stop and start < each.end)
        jobs = (
            partial(self._rows, leaf, field, dtype, max(start, leaf.first), min(stop, leaf.end))
            for leaf in leaves
        )
        return prefetch(jobs, self._threads)

    def values(self, field: int, dtype: np.dtype[Any], start: int, stop: int) -> Iterator[Column]:
        """Yield one field in flat batches, for the positions `start` to `stop` of the sorted order."""
        if start == stop:
            return iter([Dense(np.empty(0, dtype))])
        leaves = self._leaves(
            self._root, lambda each: max(start, each.position) < min(stop, each.position + each.count)
        )
        jobs = (
            partial(self._values, leaf, field, first, min(first + self._capacity, stop - leaf.position))
            for leaf in leaves
            for first in range(
                max(0, start - leaf.position), min(leaf.count, stop - leaf.position), self._capacity
            )
        )
        return map(Dense, prefetch(jobs, self._threads))

    def _leaves(self, bucket: _Bucket, is_wanted: Callable[[_Bucket], bool]) -> Iterator[_Bucket]:
        """Yield the wanted buckets that fit in memory or have just one key, partitioning as needed."""
        if not is_wanted(bucket):
            return
        is_leaf = bucket.count <= self._capacity or bucket.end - bucket.first == 1
        if is_leaf and not self._must_read_once(bucket):
            yield bucket
            return
        with self._lock:
            bucket.children = bucket.children or self._partition(bucket)
        for child in bucket.children:
            yield from self._leaves(child, is_wanted)

    def _must_read_once(self, bucket: _Bucket) -> bool:
        return self._read_once and bucket is self._root

    def _values(self, leaf: _Bucket, field: int, start: int, stop: int) -> NDArray[Any]:
        if leaf.end - leaf.first == 1:
            return leaf.read([field], start, min(stop, leaf.count))[0]
        return _sorted(leaf, field)[1][start:stop]

    def _rows(self, leaf: _Bucket, field: int, dtype: np.dtype[Any], start: int, stop: int) -> Column:
        if leaf.count > self._capacity:
            items = stepwise(
                leaf.count, self._capacity, lambda a, b: Dense(self._values(leaf, field, a, b).astype(dtype))
            )
            return Ragged(np.array([0, leaf.count]), items)
        keys, values = _sorted(leaf, field)

        def rows(a: int, b: int) -> Ragged:
            low, high = np.searchsorted(keys, [start + a, start + b])
            lengths = np.bincount(keys[low:high] - (start + a), minlength=b - a)
            return Ragged(offsets_of(lengths), Dense(values[low:high].astype(dtype, copy=False)))

        # Keys with no entries take memory too.
        count = stop - start
        return rows(0, count) if count <= self._capacity else stepwise(count, self._capacity, rows)

    def _partition(self, bucket: _Bucket) -> list[_Bucket]:
        """Spill the entries in runs that are each grouped by child bucket, and return the children."""
        child_count = max(1, min(_MAX_BUCKETS, 8 * bucket.count // self._capacity))
        width = -(-(bucket.end - bucket.first) // child_count)
        firsts = np.arange(bucket.first, bucket.end, width)

        def grouped(start: int, fields: list[NDArray[Any]] | None) -> tuple[list[NDArray[Any]], Indices]:
            fields = fields or read(start)
            children = ((fields[KEY] - bucket.first) // width).astype(np.uint8)
            order = children.argsort(kind="stable")
            fields = [each.take(order, mode="clip") for each in fields]
            bounds = np.searchsorted(fields[KEY], firsts.astype(fields[KEY].dtype))
            return fields, np.append(bounds, len(order))

        def read(start: int) -> list[NDArray[Any]]:
            return bucket.read(_FIELDS, start, min(start + self._capacity, bucket.count))

        jobs = (
            partial(grouped, start, read(start) if self._must_read_once(bucket) else None)
            for start in range(0, bucket.count, self._capacity)
        )
        run_offsets, run_bounds = [], []
        for fields, bounds in prefetch(jobs, self._threads):
            run_offsets.append([self._spill.append(each) for each in fields])
            run_bounds.append(bounds)
        dtypes, offsets, bounds = [each.dtype for each in fields], np.array(run_offsets), np.array(run_bounds)
        children, position = [], bucket.position
        for number, first in enumerate(firsts.tolist()):
            in_runs = Ranges(bounds[:, number], bounds[:, number + 1] - bounds[:, number])
            reader = partial(_read_spilled, self._spill, offsets, dtypes, in_runs)
            children.append(_Bucket(first, min(first + width, bucket.end), position, in_runs.total, reader))
            position += in_runs.total
        return children


def _sorted(bucket: _Bucket, field: int) -> tuple[Indices, NDArray[Any]]:
    """The keys and one field of a bucket that fits in memory, in sorted order."""
    keys, values = bucket.read([KEY, field], 0, bucket.count)
    keys = keys.astype(np.int64)
    keys <<= _POSITION_BITS
    keys |= np.arange(bucket.count, dtype=np.int32)
    # These numbers are distinct, so the fastest sort is stable too.
    keys.sort()
    values = values.take(keys & ((1 << _POSITION_BITS) - 1), mode="clip")
    keys >>= _POSITION_BITS
    return keys, values


def _read_spilled(
    spill: Spill,
    offsets: Indices,
    dtypes: list[np.dtype[Any]],
    in_runs: Ranges,
    fields: Sequence[int],
    start: int,
    stop: int,
) -> list[NDArray[Any]]:
    """Read a bucket that has the entries `in_runs[i]` of run i. `offsets` is in bytes, by run and field."""
    runs, wanted = in_runs.cut(start, stop)
    found, edges = [np.empty(stop - start, dtypes[field]) for field in fields], wanted.offsets.tolist()
    for field, values in zip(fields, found):
        starts = offsets[runs, field] + wanted.starts * values.itemsize
        for offset, a, b in zip(starts.tolist(), edges, edges[1:]):
            if a < b:
                spill.read_into(offset, values[a:b])
    return found
