"""Read stored columns back as the batches that a source yields, undoing the layout that was built."""

import math
from collections.abc import Callable

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.build.row_types import own_rank
from reshape_store.columns.arrays import pick, pick_bounds
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, first_shape, unstacked
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import MixedPart, Stream, as_stream, mixed, stepwise
from reshape_store.kernels.ranges import Ranges, offsets_of
from reshape_store.sources.session import Session

# What a batch's indices take in memory for each row, however small the row is.
_MIN_ROW_BYTES = 8


class RowReader:
    def __init__(
        self, session: Session, may_be_stacked: bool, references: Callable[[Reference], Reference]
    ) -> None:
        """`may_be_stacked` is whether the store's layout made one block of rows that had equal lengths.

        `references` turns stored references into a batch.
        """
        self._references = references
        self._session = session
        self._may_be_stacked = may_be_stacked

    def variable(self, column: Column) -> Column:
        """A whole column, with its type, shape and attributes."""
        shape = column.source_shape
        if isinstance(column, Dense) and not column.stacked and self._step(column) == 1 and not shape:
            # One row may not fit in memory, so the array is read element by element.
            shape = column.shape[: 1 + own_rank(column)]
            column = column.evolve(block=column.block.reshape((-1, *column.shape[len(shape) :])))
            shape = shape if len(shape) > 1 else column.source_shape
        rows = Ranges.span(0, len(column))
        entry = self._batch(column, rows, False) if shape == () else self.stream(column, rows)
        return entry.evolve(
            source_type=column.source_type, source_shape=shape, attrs=column.attrs, object_id=column.object_id
        )

    def row(self, column: Column, index: int) -> Column:
        """One row as a variable of its own: an array, or a single value."""
        if isinstance(column, Dense) and column.stacked:
            column = _unstacked(column)
        batch = self._batch(column, Ranges.span(index, index + 1), False)
        if type(batch) is not Ragged:
            return batch.evolve(source_shape=(), object_ids=None)
        return as_stream(batch.items).evolve(source_type=column.source_type, source_shape=first_shape(batch))

    def stream(self, column: Column, rows: Ranges) -> Stream:
        """Read ranges of rows, a batch at a time."""

        def batch(start: int, stop: int) -> Column:
            return self._batch(column, rows.cut(start, stop)[1], False)

        return stepwise(rows.total, self._step(column), batch)

    def _step(self, column: Column) -> int:
        """The number of rows in a batch."""
        return max(1, self._session.budget.batch // max(_MIN_ROW_BYTES, column.nbytes // max(1, len(column))))

    def _items(self, column: Column, rows: Ranges) -> Column:
        """The contents of some rows: at once if they are few, and otherwise as a stream."""
        is_small = rows.total <= 2 * self._step(column)
        return self._batch(column, rows, False) if is_small else self.stream(column, rows)

    def _batch(self, column: Column, rows: Ranges, is_fixed: bool) -> Column:
        """Read rows. With `is_fixed`, stacked rows have a type of fixed size, and so stay stacked."""
        match column:
            case Dense() if column.stacked and self._may_be_stacked and len(column) and not is_fixed:
                ragged = _unstacked(column)
                size = len(ragged.items) // len(column)
                shapes = None if ragged.shapes is None else ragged.shapes[: rows.total]
                items = self._items(ragged.items, rows.scaled(size))
                return ragged.evolve_rows(
                    rows, offsets=np.arange(rows.total + 1) * size, items=items, shapes=shapes
                )
            case Reference():
                return self._references(column.gather(rows))
            case Dense():
                batch = column.gather(rows)
                self._session.count_read(batch.nbytes)
                return batch
            case Padded():
                ragged = column.gather(rows).as_ragged().evolve(source_type=column.source_type)
                return self._ragged(ragged, Ranges.span(0, rows.total))
            case Ragged():
                return self._ragged(column, rows)
            case Table():
                fields = {
                    name: self._batch(each, rows, is_fixed or (column.role, name) == ("sparse", "dims"))
                    for name, each in column.fields.items()
                }
                return column.evolve_rows(rows, fields=fields, length=rows.total)
            case Nullable():
                mask = pick(column.mask, rows)
                absent, present = np.flatnonzero(mask), np.flatnonzero(mask == 0)
                # Beside the empty slots of absent rows, only rows of a fixed size can have been stacked.
                slots = self._batch(column.slots, Ranges.each(rows.indices()[present]).joined(), True)
                gaps = Nullable(mask[absent], Table({}, len(absent)))
                if isinstance(slots, Categorical) and not len(slots):
                    return Nullable(mask, slots.evolve(codes=np.zeros(len(mask), slots.codes.dtype)))
                return mixed(rows.total, [(absent, gaps), (present, slots)])
            case Union():
                tags, index = pick(column.tags, rows), pick(column.index, rows)
                parts: list[MixedPart] = []
                for tag in np.unique(tags).tolist():
                    own = np.flatnonzero(tags == tag)
                    chosen = Ranges.each(index[own]).joined()
                    parts.append((own, self._batch(column.variants[tag], chosen, is_fixed and tag == 0)))
                return mixed(rows.total, parts)
            case Categorical():
                stored = column.categories
                categories = collect(self.stream(stored, Ranges.span(0, len(stored))))
                categories = categories.evolve(source_type=stored.source_type, attrs=stored.attrs)
                return column.evolve_rows(codes=pick(column.codes, rows), categories=categories)
        if not isinstance(column, Sparse):  # It has a layout only once its rows are gathered.
            return self._batch(column.gather(rows), Ranges.span(0, rows.total), is_fixed)
        lengths, entries = pick_bounds(column.indptr, rows)
        return column.evolve_rows(
            indptr=offsets_of(lengths),
            indices=self._items(column.indices, entries),
            data=self._items(column.data, entries),
            shape=column.shape if len(column.shape) == 1 else (rows.total, column.shape[1]),
        )

    def _ragged(self, column: Ragged, rows: Ranges) -> Ragged:
        lengths, entries = pick_bounds(column.offsets, rows)
        self._session.count_read(lengths.nbytes)
        items, shapes = column.items, None if column.shapes is None else pick(column.shapes, rows)
        if isinstance(items, Dense) and shapes is None and not (isinstance(column, Text) or column.role):
            # Dimensions that all rows share are stored as trailing dimensions of the values.
            shared = items.shape[1 : 1 + own_rank(items)]
            if shared and (size := math.prod(shared)):
                shapes = np.column_stack([lengths, np.tile(shared, (len(lengths), 1))])
                block = items.block.reshape((len(items) * size, *items.shape[1 + len(shared) :]))
                items, lengths, entries = items.regrouped(block), lengths * size, entries.scaled(size)
        items = self._items(items, entries)
        return column.evolve_rows(rows, offsets=offsets_of(lengths), items=items, shapes=shapes)


def _unstacked(rows: Dense) -> Ragged:
    ragged = unstacked(rows)
    if rows.dtype.kind != "M" or not rows.source_type.startswith("datetime64["):
        return ragged
    # Only the type's name records a time zone, and stacking has moved it from the items to the rows.
    return ragged.evolve(items=ragged.items.evolve(source_type=rows.source_type))
