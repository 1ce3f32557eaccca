"""The identity table: which rows and nodes of a tree are one object, although each holds the values."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reshape_store.columns.arrays import Array, LazyArray, Reader, rows_of
from reshape_store.columns.column import NO_ID, Node
from reshape_store.kernels.ranges import Indices, Ranges

# The keys of `children()` that lead from the root to a node. A path into an object table starts with the
# table's number instead.
NodePath = tuple[str | int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class IdentityTable(Node):
    """Numbers the objects that a tree holds more than once. Rows and nodes with one number are one object."""

    layout = "identity"

    # Pairs (row, object number) as int64, grouped by column in the order of `columns`, with rising rows.
    entries: Array
    # How many entries each column has.
    columns: Mapping[NodePath, int]
    # The object numbers of whole nodes.
    nodes: Mapping[NodePath, int]

    def children(self) -> dict[str, Array]:
        return {"": self.entries}

    def spans(self) -> dict[NodePath, range]:
        """Return which entries belong to each column."""
        spans, start = {}, 0
        for path, count in self.columns.items():
            spans[path] = range(start, start + count)
            start += count
        return spans

    def object_ids(self, span: range, length: int) -> LazyArray:
        """Return the `object_ids` of a column that has these entries and this many rows."""
        return LazyArray(_RowIds(self.entries, span), (length,), np.dtype(np.int64))


class _RowIds(Reader):
    def __init__(self, entries: Array, span: range) -> None:
        self._entries = entries
        self._span = span

    def read(self, start: int, stop: int) -> Indices:
        return self.gather(Ranges.span(start, stop))

    def gather(self, ranges: Ranges) -> Indices:
        rows = ranges.indices()
        first, last = self._first_entry(int(rows.min())), self._first_entry(int(rows.max()) + 1)
        if first >= last:
            return np.full(len(rows), NO_ID, np.int64)
        listed, numbers = rows_of(self._entries, first, last).T
        nearest = np.minimum(np.searchsorted(listed, rows), len(listed) - 1)
        return np.where(listed[nearest] == rows, numbers[nearest], NO_ID)

    def _first_entry(self, row: int) -> int:
        """Return the first entry for this row or a later one."""
        return self._span.start + bisect_left(self._span, row, key=lambda at: self._entries[at][0])
