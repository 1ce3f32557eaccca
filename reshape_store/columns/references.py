"""The reference layout: rows that are stored once, in an object table, and pointed to."""

import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from reshape_store import display
from reshape_store.columns.arrays import (
    BLOCK,
    Array,
    Shape,
    out_of_bounds,
    pick,
    pick_bounds,
    pick_lazily,
    rows_of,
)
from reshape_store.columns.choices import Nullable, Union
from reshape_store.columns.column import NO_ID, Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.lookup import chosen_members
from reshape_store.columns.numpy_protocol import Dimensions
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Row, Table
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of

ROW_BITS = 48


def pack(tables: ArrayLike, rows: ArrayLike) -> Indices:
    """Return the codes that a batch has for these rows of these object tables."""
    return np.asarray(np.asarray(tables, np.int64) << ROW_BITS | np.asarray(rows, np.int64))


def unpack(codes: Indices) -> tuple[Indices, Indices]:
    """Return the table number and the row of each code of a batch."""
    return codes >> ROW_BITS, codes & ((1 << ROW_BITS) - 1)


def pooled_ids(tables: ArrayLike, rows: ArrayLike) -> Any:
    """Return the object ids of rows of object tables, as ints. They are negative, unlike all other ids."""
    return (NO_ID - 1 - pack(tables, rows)).tolist()


@dataclass(frozen=True, eq=False, repr=False)
class Reference(Column, Dimensions):
    """Rows that are objects in other tables. It acts as those rows, and reads them when they are used."""

    layout = "reference"

    # With k tables, the code v means row `v // k` of table `tables[v % k]`.
    codes: Array
    # The numbers of the object tables, rising. None in a batch, whose codes are made by `pack`.
    tables: tuple[int, ...] | None = None
    # The object tables by their numbers. `resolved` fills this in, and shares it among a tree's references.
    objects: Mapping[int, Column] = field(default_factory=dict)
    # True for one field of the objects, as in `agents["id"]`. `objects` then has that field of each table.
    is_field: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def children(self) -> dict[str, Array]:
        return {"": self.codes}

    def gather(self, ranges: Ranges) -> "Reference":
        return self.evolve_rows(codes=pick(self.codes, ranges))

    @property
    def targets(self) -> list[Column]:
        """The tables that the rows are in. A batch has none yet."""
        return [self.objects[number] for number in self.tables or () if number in self.objects]

    @property
    def type_name(self) -> str:
        return self.source_type or " | ".join(each.type_name for each in self.targets)

    @cached_property
    def is_recursive(self) -> bool:
        """Whether following references from here can lead to one table again and again."""
        return _has_cycle(self, lambda node: True)

    def locate(self, start: int = 0, stop: int | None = None) -> tuple[Indices, Indices]:
        """Read some references, and return the table number and the row of each."""
        codes = rows_of(self.codes, start, len(self) if stop is None else stop)
        if self.tables is None or not len(codes):
            return unpack(codes)
        if not self.tables:
            raise out_of_bounds(self.codes)
        rows, which = np.divmod(codes, len(self.tables))
        lengths = np.array([len(self.objects[number]) for number in self.tables])
        if ((rows < 0) | (rows >= lengths[which])).any():
            raise out_of_bounds(self.codes)
        return np.array(self.tables)[which], rows

    def as_batch(self) -> "Reference":
        """Read the references, and return them as a source yields them."""
        return self if self.tables is None else self.evolve(codes=pack(*self.locate()), tables=None)

    def followed(self) -> Column:
        """Return the rows that the references point to. Their numbers are read only when they are used."""
        if self.tables is None:
            raise UnreadableError("a value that is needed to read it is part of a graph")
        (numbers, rows), targets = self.locate(), self.targets
        if len(targets) == 1:
            return _gather_lazily(targets[0], Ranges.each(rows))
        return Union(np.searchsorted(self.tables, numbers), rows, tuple(targets)) if targets else Table({}, 0)

    def references(self) -> tuple[Column, Indices]:
        if self.is_field:
            return self.followed().references()
        (numbers, rows), targets = self.locate(), self.targets
        if len(targets) < 2:
            return targets[0] if targets else Table({}, 0), rows
        whole = Ranges(np.zeros(len(targets), np.int64), np.array(list(map(len, targets))))
        union = Union(np.repeat(np.arange(len(targets)), whole.lengths), whole.indices(), tuple(targets))
        return union, whole.offsets[np.searchsorted(self.tables or (), numbers)] + rows

    @property
    def has_reference_rows(self) -> bool:
        return not self.is_field or all(each.has_reference_rows for each in self.targets)

    def row(self, index: int) -> Any:
        number, row = (int(each[0]) for each in self.locate(index, index + 1))
        return self._object(self.objects[number], row, number, row)

    def __iter__(self) -> Iterator[Any]:
        row_bytes = max((each.nbytes // max(1, len(each)) for each in self.targets), default=0)
        step = max(1, BLOCK // (row_bytes + self.codes.dtype.itemsize))
        for start in range(0, len(self), step):
            part = self.slice_rows(start, min(start + step, len(self)))
            assert isinstance(part, Reference)
            block, (numbers, rows) = part.followed().slice_rows(0, len(part)), part.locate()
            for at, (number, row) in enumerate(zip(numbers.tolist(), rows.tolist())):
                yield self._object(block, at, number, row)

    def _object(self, column: Column, index: int, number: int, row: int) -> Any:
        """Return the object in row `row` of table `number`, whose values are at `index` in `column`."""
        if self.is_field:
            return column.row(index)
        while isinstance(column, Union | Nullable):
            if isinstance(column, Union):
                column, index = column.variant_at(index)
            elif column.mask[index]:
                return None
            else:
                column = column.slots
        if isinstance(column, Table) and column.role == "tuple" and self.is_recursive:
            return ObjectTuple(ObjectRow(column, index, self, number, row))
        if isinstance(column, Table) and column.role not in ("tuple", "sparse", "offset"):
            return ObjectRow(column, index, self, number, row)
        found = column.row(index)
        if isinstance(found, Column):
            return found.flattened().evolve(object_id=pooled_ids(number, row)).with_source_shape()
        return found.evolve(object_id=pooled_ids(number, row)) if isinstance(found, Node) else found

    def _element(self, key: tuple[Any, ...]) -> Any:
        match self.targets:
            case [Dense()]:
                return self._rows[key]
        return super()._element(key)

    def take(self, rows: Any) -> Any:
        taken = super().take(rows)
        match self.targets:
            case [Dense(meaning=None) as numbers] if numbers.block.ndim == 1:
                return np.asarray(taken)
        return taken

    def field_column(self, name: str) -> Column | None:
        if not (self.targets and self._is_finite):
            return None
        fields = {number: self.objects[number].field_column(name) for number in self.tables or ()}
        if any(each is None for each in fields.values()):
            return None
        return self.evolve(objects=fields, is_field=True, source_type="", object_id=None)

    @property
    def iterates_as_values(self) -> bool:
        return not self.is_recursive and all(
            not isinstance(each, Table) and each.iterates_as_values for each in self.targets
        )

    def with_fields(self, names: Sequence[str]) -> Column:
        found = {name: each for name in names if (each := self.field_column(name)) is not None}
        known = dict.fromkeys(self.member_names()) | found
        return Table(chosen_members(known, names), len(self), source_shape=self.source_shape)

    def member_names(self) -> Iterable[Any]:
        return self.targets[0].member_names() if len(self.targets) == 1 else ()

    def __contains__(self, value: Any) -> bool:
        return value in self.followed()

    @cached_property
    def _rows(self) -> Any:
        return self.followed()

    @property
    def keys(self) -> Any:
        return self._of_target("keys")

    @property
    def dtype(self) -> Any:
        return self._of_target("dtype")

    @property
    def categories(self) -> Any:
        return self._of_target("categories")

    @property
    def ordered(self) -> Any:
        return self._of_target("ordered")

    def _of_target(self, name: str) -> Any:
        if len(self.targets) != 1:
            raise AttributeError(f"rows of several types have no {name}")
        return getattr(self.targets[0], name)

    @property
    def values(self) -> Any:
        """All rows, concatenated. An array that is pointed to twice is in it twice."""
        return self._rows.values

    @property
    def offsets(self) -> Any:
        return self._rows.offsets

    @property
    def lengths(self) -> Any:
        return self._rows.lengths

    @property
    def has_array_rows(self) -> bool:
        return any(each.has_array_rows for each in self.targets)

    @property
    def is_list(self) -> bool:
        return any(each.is_list for each in self.targets)

    @property
    def _is_finite(self) -> bool:
        """Whether the elements of arrays, and theirs in turn, end in numbers or structs."""
        return not _has_cycle(self, lambda node: not isinstance(node, Table))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.is_recursive:
            return super().__array__(dtype, copy)
        return np.asarray(self.followed(), dtype, copy=copy)

    def read_array(self) -> Any:
        return super().read_array() if self.is_recursive else self.followed().read_array()

    def array_shape(self) -> Shape:
        return self.followed().array_shape() if self._is_finite else super().array_shape()

    def to_numpy(self) -> Any:
        return self.read_objects() if self.is_list or self.is_recursive else self.followed().to_numpy()

    def require_orderable(self) -> None:
        for each in self.targets if self._is_finite else ():
            each.require_orderable()


# pandas takes a sequence row by row.
Sequence.register(Reference)


class _Fields(Mapping[str, Any]):
    """The fields of one row of a table. Each is read when it is looked up."""

    def __init__(self, table: Table, index: int) -> None:
        self._table = table
        self._index = index
        self._names = table.member_names_at(index)

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._table.fields[name].row(self._index)


class ObjectRow(Row):
    """A struct in an object table. Two are equal if they are the same object."""

    def __init__(self, table: Table, index: int, via: Reference, number: int, row: int) -> None:
        super().__init__(_Fields(table, index), table.role, table.source_type)
        self._objects, self._tables = via.objects, via.tables or ()
        self._number = number
        self._row = row

    @property
    def reference(self) -> Reference:
        """A column whose only row is this object."""
        code = self._row * len(self._tables) + self._tables.index(self._number)
        return Reference(np.array([code]), self._tables, self._objects)

    @property
    def nbytes(self) -> int:
        return self._objects[self._number].slice_rows(self._row, self._row + 1).nbytes

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ObjectRow):
            return super().__eq__(other)
        return self._objects is other._objects and (self._number, self._row) == (other._number, other._row)

    def __hash__(self) -> int:
        return hash((self._number, self._row))

    def __repr__(self) -> str:
        return display.printable(f"<{self.source_type or self.role} {self._row}: {', '.join(self)}>")


@dataclass(frozen=True)
class ObjectTuple(Sequence[Any]):
    """A tuple that may contain others to any depth. Each item is read when it is indexed."""

    row: ObjectRow

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: Any) -> Any:
        names = list(self.row)[index]
        return tuple(map(self.row.member, names)) if isinstance(index, slice) else self.row.member(names)

    def __repr__(self) -> str:
        return repr(self.row)


def references_in(node: Node, enters: Callable[[Node], bool] = lambda node: True) -> Iterator[Reference]:
    """Yield the reference columns in a node, without following them."""
    if isinstance(node, Reference):
        yield node
    elif enters(node):
        for child in node.children().values():
            if isinstance(child, Node):
                yield from references_in(child, enters)


def has_references(node: Node) -> bool:
    return any(True for _ in references_in(node))


def _has_cycle(start: Reference, enters: Callable[[Node], bool]) -> bool:
    """Whether the tables that can be reached from a column refer to each other in a cycle."""
    successors: dict[int, list[int]] = {}
    waiting = start.targets
    while waiting:
        if id(table := waiting.pop()) not in successors:
            found = [target for each in references_in(table, enters) for target in each.targets]
            successors[id(table)] = list(map(id, found))
            waiting += found
    try:
        graphlib.TopologicalSorter(successors).prepare()
    except graphlib.CycleError:
        return True
    return False


def _gather_lazily(column: Column, ranges: Ranges) -> Column:
    """Like `gather`, but numbers stay where they are, since many rows may repeat one large array."""
    match column:
        case Dense():
            return Dense(
                pick_lazily(column.block, ranges),
                column.stacked,
                column.meaning,
                source_type=column.source_type,
            )
        case Ragged():
            lengths, items = pick_bounds(column.offsets, ranges)
            if len(items) and (
                items.starts.min() < 0 or lengths.min() < 0 or items.stops.max() > len(column.items)
            ):
                raise out_of_bounds(column.offsets)
            shapes = None if column.shapes is None else pick(column.shapes, ranges)
            return column.evolve_rows(
                ranges, offsets=offsets_of(lengths), items=_gather_lazily(column.items, items), shapes=shapes
            )
        case Table():
            fields = {name: _gather_lazily(each, ranges) for name, each in column.fields.items()}
            return column.evolve_rows(ranges, fields=fields, length=ranges.total)
    return column.gather(ranges)
