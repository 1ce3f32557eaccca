"""The object tables of a store as a graph, so that a census finds the rows that a selection refers to."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from reshape_store.columns.arrays import pick, pick_bounds
from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.references import Reference, has_references
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.graph.protocol import Described, Edges, ObjectType
from reshape_store.sources.session import Session

Field = tuple[str, ...]


class StoredObjects:
    """Gives an address to each row of each object table, and after those to variables as they come."""

    def __init__(
        self, tables: Mapping[int, Column], session: Session, read: Callable[[Column, Ranges], Column]
    ) -> None:
        """`read` gives some rows of a table as batches."""
        self.session = session
        self._read = read
        self._table_count = len(tables)
        # Each node has a block of addresses: one for each row if its flag is set, and otherwise just one.
        self._blocks: list[tuple[Node, bool]] = []
        self._starts = [1]
        self._known: dict[tuple[int, bool], int] = {}
        self._table_starts = np.array(
            [self.address_of(each, by_row=True) for each in tables.values()], np.int64
        )

    def address_of(self, node: Node, *, by_row: bool = False) -> int:
        """The address of a stored node, or with `by_row` that of a column's first row."""
        if (key := (id(node), by_row)) not in self._known:
            self._known[key] = self._starts[-1]
            self._blocks.append((node, by_row))
            self._starts.append(self._starts[-1] + (len(node) if by_row and isinstance(node, Column) else 1))
        return self._known[key]

    def batch(self, stored: Reference) -> Reference:
        """Stored references as a batch that points into the tables of the census."""
        codes = None
        if len(stored):
            self.session.reading.suspect("it refers to object tables")
            codes = self.session.reading.references(self._targets(stored))
        # A field that the selection is about to drop may point to rows that the census has left out.
        return Reference(np.full(len(stored), -1) if codes is None else codes)

    def describe(self, addresses: Indices) -> Iterator[Described]:
        for number, indices, rows in self._by_block(addresses):
            node, by_row = self._blocks[number]
            is_table = number < self._table_count
            edges = self._row_edges(node, rows, np.arange(len(rows))) if by_row else self._node_edges(node)
            kind = ObjectType(node.source_type, number, is_struct=is_table, is_pooled=is_table)
            yield Described(kind, indices, np.ones(len(rows), np.int64), list(edges))

    def nearby(self, addresses: Indices, count: int) -> Indices:
        reach, end = count // len(addresses), self._starts[self._table_count]
        starts = np.clip(addresses - reach, 1, end)
        return Ranges(starts, np.clip(addresses + reach, 1, end) - starts).indices()

    def rows(self, addresses: Indices) -> Column:
        ((number, _, rows),) = self._by_block(addresses)
        table = self._blocks[number][0]
        assert isinstance(table, Column)
        return self._read(table, Ranges.each(rows).joined())

    def _by_block(self, addresses: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Yield each block's number, the indices of the addresses that lie in it, and their rows."""
        numbers = np.searchsorted(self._starts, addresses, "right") - 1
        for number in np.unique(numbers).tolist():
            indices = np.flatnonzero(numbers == number)
            yield number, indices, addresses[indices] - self._starts[number]

    def _targets(self, references: Reference) -> Indices:
        numbers, rows = references.locate()
        return self._table_starts[numbers] + rows

    def _node_edges(self, node: Node, field: Field = ()) -> Iterator[Edges]:
        if isinstance(node, Column) and has_references(node):
            yield from self._row_edges(node, np.arange(len(node)), np.zeros(len(node), np.int64), field)
        elif isinstance(node, Record):
            for name, child in node.fields.items():
                yield from self._node_edges(child, (*field, name))
        elif isinstance(node, Keyed):
            for part in filter(lambda each: each is not None, (node.key_column, node.rows, node.rest)):
                assert part is not None
                yield from self._node_edges(part, field)

    def _row_edges(
        self, column: Node, rows: Indices, holders: Indices, field: Field = (), is_named: bool = True
    ) -> Iterator[Edges]:
        """The references in some rows. A path to select names no fields inside a dictionary or a set."""
        if not (len(rows) and has_references(column)):
            return
        ranges = Ranges.each(rows).joined()
        match column:
            case Reference():
                yield Edges(field, holders, self._targets(column.gather(ranges)))
            case Table():
                for name, each in column.fields.items():
                    yield from self._row_edges(
                        each, rows, holders, (*field, name) if is_named else field, is_named
                    )
            case Ragged():
                lengths, items = pick_bounds(column.offsets, ranges)
                self.session.require(32 * items.total, "listing its references")
                yield from self._row_edges(
                    column.items,
                    items.indices(),
                    np.repeat(holders, lengths),
                    field,
                    is_named and not column.role,
                )
            case Nullable():
                present = pick(column.mask, ranges) == 0
                yield from self._row_edges(column.slots, rows[present], holders[present], field, is_named)
            case Union():
                tags, index = pick(column.tags, ranges), pick(column.index, ranges)
                for tag, variant in enumerate(column.variants):
                    yield from self._row_edges(
                        variant, index[tags == tag], holders[tags == tag], field, is_named
                    )
