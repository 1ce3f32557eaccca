"""The rows of several files, and the builder that joins them in order.

One file, the files that a worker has read, and a combined store are each a `Part`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import Builder, Building, batches
from reshape_store.columns.choices import Absence, Nullable, Union, absent
from reshape_store.columns.column import NO_ID, Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text, unstacked
from reshape_store.columns.records import Record, Table
from reshape_store.columns.references import Reference, pack, unpack
from reshape_store.columns.source_type import SourceType, zone_in
from reshape_store.columns.streams import transformed
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.pipeline.combining.records import FileRecord, Key
from reshape_store.sources.session import Session
from reshape_store.sources.stored_rows import RowReader

# An object's id has the number of its file or store above this many bits, so that no two files share one.
ID_BITS = 36


@dataclass(eq=False)
class Part:
    records: list[FileRecord]
    # Finished columns. The object tables among them are numbered by `tables`.
    columns: Mapping[Key, Column]
    concat: bool
    tables: Mapping[int, str] = field(default_factory=dict)
    # Is added to the ids of its objects.
    first_id: int = 0
    # Whether its layout made one block of rows that had equal lengths.
    may_be_stacked: bool = False
    # Whether it holds a static variable once, and not once for each file.
    shares_static: bool = False
    _presence: dict[Key, NDArray[np.bool_]] = field(default_factory=dict, init=False)

    @cached_property
    def _offsets(self) -> dict[Key, Indices]:
        return {
            key: offsets_of(np.array([each.counts.get(key, 0) for each in self.records], np.int64))
            for key in self.columns
            if self.concat or isinstance(key, str)
        }

    def span(self, key: Key, start: int, stop: int) -> tuple[int, int]:
        """The rows of a column that belong to the files from `start` to `stop`.

        For a static variable, these are the rows of the first file that has it.
        """
        if self.concat and start < stop:
            first = start + int(self.has(key)[start:stop].argmax())
            if key in self.records[first].static:
                if self.shares_static:
                    return 0, self.records[first].counts[key]
                start, stop = first, first + 1
        offsets = self._offsets.get(key)
        return (start, stop) if offsets is None else (int(offsets[start]), int(offsets[stop]))

    def has(self, key: Key) -> NDArray[np.bool_]:
        """Whether each file has a variable, or objects of a type."""
        if key not in self._presence:
            column = self.columns[key]
            if key in self._offsets:
                self._presence[key] = np.array([key in each.counts for each in self.records], bool)
            elif isinstance(column, Nullable):
                self._presence[key] = np.asarray(column.mask) != Absence.NO_MEMBER
            else:
                self._presence[key] = np.ones(len(self.records), bool)
        return self._presence[key]

    def outline(self, at: int) -> Record:
        """The names of one file's variables. Each is a column with no values, which is empty if it is."""
        variables: dict[str, Node] = {}
        for key, column in self.columns.items():
            if isinstance(key, tuple) and self.has(key)[at]:
                outline = Table({}, self.records[at].counts[key]) if self.concat else _outline(column, at)
                assert outline is not None
                variables["/".join(key)] = outline
        return Record(variables)

    def rows(
        self, start: int, stop: int, session: Session, place: Callable[[str], tuple[int, int]]
    ) -> dict[Key, Column]:
        """The rows of some files, as streams whose references lead into other object tables.

        `place` gives such a table's number, and the row at which the objects of these files begin in it.
        """
        # Sorted by the first file that has each, so that the order does not depend on how files are grouped.
        firsts = {key: int(has.argmax()) for key in self.columns if (has := self.has(key)[start:stop]).any()}
        keys = sorted(firsts, key=firsts.__getitem__)
        numbers, shifts = np.zeros((2, max(self.tables, default=0) + 1), np.int64)
        for number, name in self.tables.items():
            if name in firsts:
                numbers[number], first = place(name)
                shifts[number] = first - self.span(name, start, stop)[0]

        def moved(references: Reference) -> Reference:
            tables, rows = unpack(np.asarray(references.as_batch().codes))
            return Reference(pack(numbers[tables], rows + shifts[tables]))

        reader = RowReader(session, self.may_be_stacked, moved)
        return {
            key: transformed(
                reader.stream(self.columns[key], Ranges.span(*self.span(key, start, stop))), self._uniform
            )
            for key in keys
        }

    def _uniform(self, batch: Column) -> Column:
        """Give rows the same types whether they come from a file or from a store, which stacks them."""
        if isinstance(batch, Dense) and batch.stacked and len(batch.array_shape()) == 1 + sum(batch.stacked):
            batch = unstacked(batch)
            batch = batch.evolve(offsets=np.asarray(batch.offsets))
        if batch.object_ids is not None:
            ids = np.asarray(batch.object_ids)
            batch = batch.evolve(object_ids=np.where(ids == NO_ID, NO_ID, ids + self.first_id))
        if isinstance(batch, Table):
            fields = {name: transformed(each, self._uniform) for name, each in batch.fields.items()}
            return batch.evolve(fields=fields)
        if type(batch) is not Ragged:
            return batch
        container, has_role = batch.source_type, batch.role is not None

        def items(part: Column) -> Column:
            is_stackable = isinstance(part, Dense) or (type(part) is Ragged and not part.role)
            if is_stackable and not has_role:
                part = part.evolve(source_type=_item_type(container, part.source_type))
            return self._uniform(part)

        return batch.evolve(items=transformed(batch.items, items), source_type=_without_element(container))


def _outline(column: Column, row: int) -> Node | None:
    """One row as `Part.outline` gives it. None if its group has no such member."""
    match column:
        case Nullable() if column.mask[row]:
            return None if column.mask[row] == Absence.NO_MEMBER else Table({}, 1)
        case Nullable():
            return _outline(column.slots, row)
        case Union():
            return _outline(column.variants[int(column.tags[row])], int(column.index[row]))
        case Table() if column.role != "sparse":
            members = {name: _outline(each, row) for name, each in column.fields.items()}
            return Record({name: each for name, each in members.items() if each is not None})
        case Padded():
            return _outline(column.gather(Ranges.span(row, row + 1)).as_ragged(), 0)
        case Ragged() if not isinstance(column, Text):
            return Table({}, int(column.offsets[row + 1] - column.offsets[row]))
        case Dense():
            return Table({}, math.prod(column.shape[1:]))
    return Table({}, 1)


def _item_type(container: str, known: str) -> str:
    """The type of the items of an array. A node of stacked rows records only the array's."""
    if not isinstance(container, SourceType):
        if isinstance(known, SourceType) or zone_in(known):
            return known
        return container if zone_in(container) else ""
    if element := container.element or known:
        return element
    first = next(iter(container.declared.definition.parameters), None)
    # The first parameter of a static array is its size.
    if first is None or (container.name != "Array" and first.name in ("", "Tuple")):
        return ""
    return first


def _without_element(container: str) -> str:
    if not isinstance(container, SourceType) or container.element is None:
        return container
    return container.refined(element=None) if container.uplo else container.declared


class PartBuilder:
    """Appends the rows of files, and makes one `Part` of them."""

    def __init__(self, how: Building, session: Session, concat: bool, *, shares_static: bool) -> None:
        """With `shares_static`, the files must agree in their static variables. Without, add them singly."""
        self._shares_static = shares_static
        self._how = how
        self._session = session
        self._concat = concat
        self._records: list[FileRecord] = []
        self._builders: dict[Key, Builder] = {}
        self._tables: dict[str, int] = {}

    def append(self, part: Part, start: int, stop: int) -> None:
        """Add the files of a part from `start` to `stop`."""

        def place(name: str) -> tuple[int, int]:
            length = self._builders[name].length if name in self._builders else 0
            return self._tables.setdefault(name, len(self._tables)), length

        static = {key for each in part.records[start:stop] for key in each.static}
        for key, rows in part.rows(start, stop, self._session, place).items():
            if key not in self._builders:
                self._builders[key] = self._how.builder()
            elif self._shares_static and key in static:
                continue
            self._mark_lacking(key)
            for batch in batches(rows, self._how):
                self._builders[key].append(batch)
        self._records += part.records[start:stop]

    def _mark_lacking(self, key: Key) -> None:
        """Add absent rows for the files that have come since the last one with this variable."""
        builder = self._builders[key]
        if not (self._concat or isinstance(key, str)) and (count := len(self._records) - builder.length):
            builder.append(absent(count, Absence.NO_MEMBER))

    def finish(self) -> Part:
        for key in self._builders:
            self._mark_lacking(key)
        columns = {key: builder.finish() for key, builder in self._builders.items()}
        tables = {number: name for name, number in self._tables.items()}
        return Part(self._records, columns, self._concat, tables, shares_static=self._shares_static)
