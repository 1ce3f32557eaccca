"""Put rows of any layout in another order, through spill files.

The rows arrive in runs that fit in memory, each row with the place where it belongs. Every run is sorted and
spilled, so the rows of a range of places are one range of each run. A range with too many rows to sort in
memory is partitioned in the same way. Each level writes and reads a row once.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reshape_store.build.builders import Building, collect
from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.external.spill import Workspace
from reshape_store.external.spill_sink import SpillSink
from reshape_store.kernels.ranges import Indices, Ranges, cuts, offsets_of
from reshape_store.system.budget import Budget
from reshape_store.system.threads import prefetch

# More buckets would save a level now and then, but make each read of the spill files shorter.
_BUCKETS = 128
# The memory for a row's place, size, id and offset, and for the indices that gather it.
_ROW_BYTES = 64


class Run(NamedTuple):
    """Rows in memory, in the order of their places."""

    places: Indices
    sizes: Indices
    rows: Column

    @classmethod
    def of(cls, places: Indices, rows: Column) -> "Run":
        """Sort the rows of a column that was built in the flat layout."""
        order = np.argsort(places)
        return cls(places[order], _ROW_BYTES + _row_sizes(rows)[order], rows.gather(Ranges.each(order)))


def run_bytes(budget: Budget) -> int:
    """The usual size of a run. Each thread holds one before and after sorting, and so does the consumer."""
    return max(budget.batch, budget.external_memory // (4 * (budget.threads + 1)))


class Permuter:
    def __init__(self, first: int, end: int, workspace: Workspace) -> None:
        """Prepare for rows whose places are distinct, and lie from `first` up to `end`."""
        self._workspace = workspace
        self._run_bytes = run_bytes(workspace.budget)
        self._sink = SpillSink(workspace)
        self._builder = Building(self._sink, "flat").builder()
        self._edges = np.append(np.arange(first, end, -(-(end - first) // _BUCKETS)), end)
        # For each run, the spilled row at which each bucket starts.
        self._bounds: list[Indices] = []
        self._bucket_bytes = np.zeros(len(self._edges) - 1, np.int64)

    @property
    def array_count(self) -> int:
        """How many arrays the rows have so far. Each may take a spill file."""
        return self._sink.buffer_count

    def add(self, run: Run) -> None:
        bounds = np.searchsorted(run.places, self._edges)
        self._bounds.append(self._builder.length + bounds)
        self._bucket_bytes += np.diff(offsets_of(run.sizes)[bounds])
        fields = {"places": Dense(run.places), "sizes": Dense(run.sizes), "rows": run.rows}
        self._builder.append(Table(fields, len(run.places)))

    def finish(self) -> tuple[Column, Iterator[Run]]:
        """The spilled rows in no useful order, and runs that follow each other. There must be a row."""
        spilled = self._builder.finish()
        assert isinstance(spilled, Table)
        return spilled.fields["rows"], self._in_order(spilled)

    def _in_order(self, spilled: Table) -> Iterator[Run]:
        bounds, threads = np.array(self._bounds), self._workspace.budget.threads

        def rows_in(first: int, end: int) -> Ranges:
            return Ranges(bounds[:, first], bounds[:, end] - bounds[:, first]).joined()

        is_large = (self._bucket_bytes > 2 * self._run_bytes) & (np.diff(self._edges) > 1)
        for before, large in pairwise([-1, *np.flatnonzero(is_large).tolist(), len(is_large)]):
            first = before + 1
            groups = cuts(offsets_of(self._bucket_bytes[first:large]), self._run_bytes)
            wanted = (rows_in(first + a, first + b) for a, b in groups)
            yield from prefetch((partial(_read, spilled, each) for each in wanted if each.total), threads)
            if large < len(is_large):
                inner = Permuter(int(self._edges[large]), int(self._edges[large + 1]), self._workspace)
                pieces = self._pieces(spilled, rows_in(large, large + 1))
                for run in prefetch((partial(_read, spilled, each) for each in pieces), threads):
                    inner.add(run)
                yield from inner.finish()[1]

    def _pieces(self, spilled: Table, rows: Ranges) -> Iterator[Ranges]:
        """Cut ranges of spilled rows into pieces of about the size of a run."""
        step = max(1, self._run_bytes // 8)
        for start in range(0, rows.total, step):
            some = rows.cut(start, min(start + step, rows.total))[1]
            sizes = np.asarray(spilled.fields["sizes"].gather(some))
            yield from (some.cut(a, b)[1] for a, b in cuts(offsets_of(sizes), self._run_bytes))


def _read(spilled: Table, rows: Ranges) -> Run:
    # Gathering leaves the ids in their file, where sorting would make each a read of its own.
    table = collect(spilled.gather(rows))
    assert isinstance(table, Table)
    return Run.of(np.asarray(table.fields["places"]), table.fields["rows"])


def _row_sizes(column: Column) -> Indices:
    """About how many bytes each row of a column in memory takes."""
    match column:
        case Ragged(items=Dense() as items):
            return np.asarray(16 + column.lengths * (items.nbytes // max(1, len(items))))
        case Ragged():
            return np.asarray(16 + np.diff(offsets_of(_row_sizes(column.items))[np.asarray(column.offsets)]))
        case Table():
            return sum(map(_row_sizes, column.fields.values()), np.zeros(len(column), np.int64))
        case Nullable():
            return 1 + _row_sizes(column.slots)
        case Union():
            sizes = np.concatenate([_row_sizes(each) for each in column.variants])
            starts = offsets_of(np.array([len(each) for each in column.variants]))
            return np.asarray(16 + sizes[starts[np.asarray(column.tags)] + np.asarray(column.index)])
    return np.full(len(column), column.nbytes // max(1, len(column)))
