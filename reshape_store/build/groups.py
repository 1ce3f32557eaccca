"""Join groups whose members come and go into one table."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np

from reshape_store.build.filling import STEP, Present, append_zeros, spread
from reshape_store.build.states import State
from reshape_store.build.variants import Context, Nested, TableBuilder
from reshape_store.columns.arrays import derived, rows_of
from reshape_store.columns.choices import Absence, Nullable, absent
from reshape_store.columns.column import NO_ID, Column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import Mixed, MixedPart, Stream, mixed, sliced

# Each field has a slot in every row, so groups with ever new names would make one table grow quadratically.
MAX_JOINED_NAMES = 256


def is_group(column: Column) -> bool:
    return isinstance(column, Table) and column.role == "group"


def can_join(first: Column, second: Column) -> bool:
    """Whether two batches are groups that belong in one table, whatever their members."""
    return (
        isinstance(first, Table)
        and isinstance(second, Table)
        and first.role == second.role == "group"
        and first.source_type == second.source_type
        and len(first.fields.keys() | second.fields.keys()) <= MAX_JOINED_NAMES
    )


class GroupBuilder(TableBuilder):
    """Builds a table of groups, with a field for each name that any of them has."""

    def __init__(self, first: Table, how: Context) -> None:
        super().__init__(first, how)
        self._how = how
        self._is_group = how.sink.buffer(np.dtype(np.uint8))  # 0 for a blank.
        self._group_count = 0

    def add_fields(self, table: Table) -> None:
        for name in table.fields:
            if name not in self._fields:
                self._fields[name] = self._how.builder()
                self._add_lacking(self._fields[name])
        self.example = self.example.evolve(fields=dict.fromkeys(self._fields, Table({}, 0)))

    def _add_lacking(self, field: Nested) -> None:
        """Add as many rows as this table has, to a field that none of its groups has."""
        for start in range(0, self._length, STEP):
            count = min(STEP, self._length - start)
            if self._group_count:
                field.append(absent(count, Absence.NO_MEMBER))
            else:
                field.blanks(count)

    def append(self, column: Table, present: Present) -> None:
        lacking = dict.fromkeys(self._fields, absent(len(column), Absence.NO_MEMBER))
        super().append(column.evolve(fields={**lacking, **column.fields}), present)
        self._is_group.append(spread(np.ones(len(column), np.uint8), present))
        self._group_count += len(column)

    def blanks(self, count: int) -> None:
        super().blanks(count)
        append_zeros(self._is_group, count, np.uint8)

    def state(self) -> State:
        return super().state() | {"is_group": self._is_group.state(), "group_count": self._group_count}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._is_group.restore(state["is_group"])
        self._group_count = state["group_count"]

    def merge(self, other: Self) -> None:
        for name, field in self._fields.items():
            if name in other._fields:
                field.merge(other._fields[name])
            else:
                other._add_lacking(field)
        self._ids.merge(self._length, other._ids)
        self._length += other._length
        self._is_group.extend(other._is_group.finish())
        self._group_count += other._group_count

    def finish(self) -> Table:
        table, is_group = super().finish(), self._is_group.finish()

        # A blank is marked as lacking a field that came in a later batch, which must not show in the result.
        def with_unmarked_blanks(field: Column) -> Column:
            if self._group_count == self._length or not isinstance(field, Nullable):
                return field
            mask = field.mask
            return field.evolve(
                mask=derived(
                    mask, lambda a, b: rows_of(mask, a, b) * rows_of(is_group, a, b), mask.shape, np.uint8
                )
            )

        return table.evolve(fields={name: with_unmarked_blanks(each) for name, each in table.fields.items()})


def joined(parts: list[MixedPart]) -> Table:
    """One table with the rows of several tables of groups, in the order of their row numbers."""
    order = np.sort(np.concatenate([rows for rows, _ in parts]))
    members: dict[str, list[MixedPart]] = defaultdict(list)
    ids = np.full(len(order), NO_ID, np.int64)
    for rows, table in parts:
        assert isinstance(table, Table)
        positions = np.searchsorted(order, rows)
        if table.object_ids is not None:
            ids[positions] = np.asarray(table.object_ids)
        for name, column in table.fields.items():
            members[name].append((positions, column))
    fields = {}
    for name, present in members.items():
        lacking = np.delete(np.arange(len(order)), np.concatenate([rows for rows, _ in present]))
        fields[name] = in_row_order(
            len(order), [*present, (lacking, absent(len(lacking), Absence.NO_MEMBER))]
        )
    known = ids if (ids != NO_ID).any() else None
    return Table(fields, len(order), "group", source_type=parts[0][1].source_type, object_ids=known)


def in_row_order(length: int, parts: list[MixedPart]) -> Column:
    """The parts as one column. Unlike in a `Mixed`, a stream among them is read one batch at a time."""
    whole = mixed(length, parts)
    if not isinstance(whole, Mixed) or not any(isinstance(part, Stream) for _, part in parts):
        return whole

    def read(start: int, stop: int) -> Iterator[Column]:
        wanted = sliced(whole, start, stop)
        if not isinstance(wanted, Mixed):
            yield wanted
            return
        # The parts that are yet to be yielded, read or not, by their first rows.
        held: dict[int, MixedPart] = {}
        unread = {}
        for rows, part in wanted.parts:
            if isinstance(part, Stream):
                unread[int(rows[0])] = rows, iter(part.read(0, len(part)))
            else:
                held[int(rows[0])] = rows, part
        done = 0
        while done < len(wanted):
            if done in unread:
                rows, batches = unread.pop(done)
                batch = next(each for each in batches if len(each))
                held[done] = rows[: len(batch)], batch
                if len(batch) < len(rows):
                    unread[int(rows[len(batch)])] = rows[len(batch) :], batches
            end, ready = min(unread, default=len(wanted)), []
            for first in [each for each in held if each < end]:
                rows, part = held.pop(first)
                count = int(np.searchsorted(rows, end))
                ready.append((rows[:count] - done, sliced(part, 0, count)))
                if count < len(rows):
                    held[int(rows[count])] = rows[count:], sliced(part, count, len(rows))
            yield mixed(end - done, ready)
            done = end

    return Stream(length, read)
