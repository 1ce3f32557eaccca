"""The base classes of all layouts, `Node` and `Column`, and `Shaped`, the N-d view of any column."""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import BLOCK, Array, Shape, pick_ids
from reshape_store.columns.arrow_protocol import ArrowArray
from reshape_store.columns.indexing import axes_used, chosen, entries_of, is_integer, position, select
from reshape_store.columns.lookup import NOT_FOUND, HasMembers, is_names, look_up
from reshape_store.columns.numpy_protocol import Dimensions, NumpyProtocol
from reshape_store.kernels.ranges import Indices, Ranges

# In `object_ids`, a row that is not known to be the same object as any other.
NO_ID = -1


class ObjectPath(str):
    """The path of an object that an attribute of the source points to."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Node(ABC):
    """A variable or a group in a store, or a part of one."""

    layout: ClassVar[str]

    source_type: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # Identifies the object that this whole node is. Equal ids in one source or store mean one object.
    object_id: int | None = None

    @abstractmethod
    def children(self) -> Mapping[str, "Node | Array"]:
        """Return the nodes and arrays that this is made of, by their names in a store."""

    def with_source_shape(self) -> "Node":
        """Return the node as a user sees it, such as an N-d view of elements that are stored flat."""
        return self

    def evolve(self, **changes: Any) -> Self:
        """Return a copy with some fields replaced."""
        # A wide table makes many copies, and this is several times as fast as `dataclasses.replace`.
        values = vars(self) | changes
        if values.keys() != _field_names(type(self)):  # A property is cached, or a name is wrong.
            return dataclasses.replace(self, **changes)
        copy = object.__new__(type(self))
        object.__setattr__(copy, "__dict__", values)
        return copy

    @property
    def nbytes(self) -> int:
        """The size in memory, once read."""
        return sum(child.nbytes for child in self.children().values())

    @property
    def row_count(self) -> int | None:
        """The number of rows, or None for a record or a scalar."""
        return None

    @property
    def type_name(self) -> str:
        """The type to show to a user: the source's own name for it, if there is one."""
        return self.source_type

    def named_members(self) -> Mapping[str, Any]:
        """Return the members that are listed as variables of their own."""
        return {}

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "Node"]]:
        """Yield each variable with its path. A table is followed by its columns."""
        # A group or struct is not a variable, unless it is empty and would otherwise go unlisted.
        is_container = self.layout == "record" and not isinstance(self, Column)
        members = self.named_members()
        if not is_container or (path and not members):
            yield path, self
        for name, member in members.items():
            if isinstance(member, Node):
                yield from member.walk((*path, name))

    def listing(self) -> Iterator[tuple[tuple[str, ...], "Node"]]:
        """Like `walk`, for a summary of all the data. A root also lists its object tables."""
        return self.walk()

    def describe(self, path: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return this variable's entry in the JSON of `convert` and `info`."""
        return {
            "path": "/".join(path),
            "layout": self.layout,
            "type": self.type_name,
            "rows": self.row_count,
            "shape": None,
            "bytes": self.nbytes,
        }

    def __repr__(self) -> str:
        from reshape_store.columns.preview import represent  # It needs the subclasses.

        return represent(self)

    def _repr_html_(self) -> str | None:
        """Show the first rows of a table in a notebook."""
        from reshape_store.columns.preview import html_rows

        return html_rows(self)

    @property
    def iterates_as_values(self) -> bool:
        """Whether iterating to any depth gives the values. A mapping that is no dict gives its keys."""
        return all(each.iterates_as_values for each in self.children().values() if isinstance(each, Node))

    # Awkward iterates over any object that it does not know. DLPack is the only protocol that it tries
    # before that, and so the only place to refuse.
    @property
    def __dlpack__(self) -> Callable[..., NoReturn]:
        if self.iterates_as_values:
            raise AttributeError("__dlpack__")
        return _refuse_iterating

    __dlpack_device__ = __dlpack__


@functools.cache
def _field_names(node_class: type[Any]) -> frozenset[str]:
    return frozenset(each.name for each in dataclasses.fields(node_class))


def _refuse_iterating(*arguments: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "mappings, shared structs and sparse rows form no plain array; pass rs.to_arrow(...) of them"
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Column(Node, NumpyProtocol, HasMembers, ArrowArray):
    """A sequence of rows. Index it with a number for one row, or with a slice or a list for several."""

    # The shape of the N-d array whose elements are the rows, if any. () marks a scalar, stored as one row.
    source_shape: Shape | None = None
    # The id of the object that each row is (int64), or NO_ID. A column that only arranges the rows of others,
    # as a stream, a union or a nullable column does, has none.
    object_ids: Array | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def row(self, index: int) -> Any: ...

    @abstractmethod
    def gather(self, ranges: Ranges) -> "Column":
        """Read ranges of rows, and return them concatenated as a column in memory."""

    def slice_rows(self, start: int, stop: int) -> "Column":
        return self.gather(Ranges.span(start, stop))

    def evolve_rows(self, rows: Ranges | None = None, /, **changes: Any) -> Self:
        """Like `evolve`, for some of the rows, to which `source_shape` and `object_id` no longer apply.

        `object_ids` is kept for the given `rows`, and dropped if they are not given.
        """
        ids = None if rows is None or self.object_ids is None else pick_ids(self.object_ids, rows)
        return self.evolve(**{"source_shape": None, "object_id": None, "object_ids": ids} | changes)

    def flattened(self) -> "Column":
        """Return the column as stored: an N-d array of anything but numbers has a row for each element."""
        return self

    def with_source_shape(self) -> "Column":
        if len(self.source_shape or ()) < 2:
            return self
        return Shaped(self, source_type=self.source_type, attrs=self.attrs, source_shape=self.source_shape)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int or is_integer(key):
            return self.row(position(key, len(self)))
        if isinstance(key, str) or (isinstance(key, tuple) and key and isinstance(key[0], str)):
            return look_up(self, key)
        if is_names(key):
            return self.with_fields(key)
        if isinstance(key, tuple):
            return self._element(key)
        (entry,) = entries_of(key)
        is_rows = isinstance(entry, slice) or (isinstance(entry, np.ndarray) and entry.ndim == 1)
        return self.take(entry) if is_rows else self._element((entry,))

    def _element(self, key: tuple[Any, ...]) -> Any:
        """Return `self[key]` for a key of several indices, as if the rows formed one array."""
        return _index_elements(self, (len(self),), key)

    @property
    def row_count(self) -> int | None:
        return None if self.source_shape == () else len(self)

    def describe(self, path: tuple[str, ...] = ()) -> dict[str, Any]:
        if self.source_shape == ():
            return super().describe(path) | {"layout": "scalar"}
        return super().describe(path) | {"shape": list(self._listed_shape or ()) or None}

    @property
    def _listed_shape(self) -> Shape | None:
        return self.source_shape

    def member(self, name: Any) -> Any:
        column = self.field_column(name) if isinstance(name, str) else None
        return NOT_FOUND if column is None else column.with_source_shape()

    def is_member_at(self, index: int) -> bool:
        """For a field of a table of groups, return whether the group in this row has it."""
        return True

    def field_column(self, name: str) -> "Column | None":
        """Return one field of every row, or None unless the rows are or contain structs with it."""
        return None

    def with_fields(self, names: Sequence[str]) -> "Column":
        """Return a table of some fields of the rows, in the given order. No values are read."""
        raise TypeError(f"these {self.layout} rows are not a table, so they have no columns to choose from")

    def reduce_rows(self, name: str, **options: Any) -> Any:
        from reshape_store.columns.reductions import reduce_rows  # It needs the subclasses.

        return reduce_rows(self, name, **options)

    def head(self, count: int = 5) -> Any:
        """Read the first `count` rows, or for a negative count all but the last ones."""
        return self[:count]

    def references(self) -> tuple["Column", Indices]:
        """Return the object table that the references point into, and the row of it that each points to.

        Rows of references give theirs end to end, to go with `offsets`. An absent one gives -1. Objects
        of several types give a union of their tables, one after another.
        """
        raise TypeError(f"these {self.layout} rows are not references")

    @property
    def has_reference_rows(self) -> bool:
        """Whether each row is one reference, or is absent."""
        return False

    @property
    def has_array_rows(self) -> bool:
        """Whether a row can be an array, and not one value."""
        return False

    @property
    def is_list(self) -> bool:
        """Whether this acts as a list of rows, and not as one array."""
        return self.has_array_rows

    def __bool__(self) -> bool:
        return len(self) > 0 if self.is_list else super().__bool__()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.read_objects() if dtype is None else self.read_objects().astype(dtype)

    def read_objects(self) -> NDArray[Any]:
        """Read the rows into an array of objects, since a common numeric dtype could lose digits."""
        return np.fromiter(self, object, len(self))

    def read_array(self) -> Any:
        self.array_shape()  # Raises if the rows do not form an array.
        return self.read_objects()

    def array_shape(self) -> Shape:
        if self.is_list:
            raise ValueError(f"these {self.layout} rows do not form one array; work on each row")
        return (len(self),)

    def to_numpy(self) -> Any:
        """Read all rows into a NumPy array. A list of arrays becomes an array of objects."""
        return self.read_objects() if self.is_list else self.read_array()

    def take(self, rows: Any) -> Any:
        """Return the given rows in the given order. They are fetched with few, concurrent reads."""
        return self.gather(chosen(rows, len(self)))

    def __iter__(self) -> Iterator[Any]:
        step = max(1, BLOCK * len(self) // max(1, self.nbytes))
        for start in range(0, len(self), step):
            block = self.slice_rows(start, min(start + step, len(self)))
            yield from map(block.row, range(len(block)))


@dataclass(frozen=True, eq=False, repr=False)
class Shaped(Column, Dimensions):
    """An N-d array whose elements are the rows of a column, such as a matrix of text."""

    elements: Column

    @property
    def shape(self) -> Shape:
        return self.elements.source_shape or ()

    @property
    def layout(self) -> str:  # type: ignore[override]
        return self.elements.layout

    def __repr__(self) -> str:
        return repr(self.elements)

    if not TYPE_CHECKING:  # It would hide every misspelt name from the type checker.

        def __getattr__(self, name: str) -> Any:
            """Forward the layout's own attributes, such as `offsets` and `keys`, to the flat column."""
            if name in ("_mask", "_data", "mask"):
                found = getattr(self.elements, name)
                return np.reshape(found, (*self.shape, *found.shape[1:]))
            if name.startswith("_") or name == "elements":
                raise AttributeError(name)
            found = getattr(self.elements, name)
            return self if found is self.elements else found

    def __len__(self) -> int:
        return self.shape[0]

    def __contains__(self, value: Any) -> bool:
        return value in self.elements

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._unflattened(np.asarray(self.elements, dtype, copy=copy))

    def to_numpy(self) -> Any:
        return self._unflattened(self.elements.to_numpy())

    def read_array(self) -> Any:
        return self._unflattened(self.elements.read_array())

    def array_shape(self) -> Shape:
        return (*self.shape, *self.elements.array_shape()[1:])

    def _unflattened(self, flat: NDArray[Any]) -> NDArray[Any]:
        return flat.reshape((*self.shape, *flat.shape[1:]))

    def require_orderable(self) -> None:
        self.elements.require_orderable()

    @property
    def is_list(self) -> bool:
        return self.elements.is_list

    def references(self) -> tuple[Column, Indices]:
        table, indices = self.elements.references()
        return table, indices.reshape(self.shape) if self.elements.has_reference_rows else indices

    def flattened(self) -> Column:
        return self.elements

    def with_source_shape(self) -> Column:
        return self

    def with_fields(self, names: Sequence[str]) -> Column:
        return self.elements.with_fields(names).with_source_shape()

    def field_column(self, name: str) -> Column | None:
        field = self.elements.field_column(name)
        return None if field is None else field.evolve(source_shape=self.shape)

    def children(self) -> Mapping[str, Node | Array]:
        return self.elements.children()

    def gather(self, ranges: Ranges) -> Column:
        rows = self.elements.gather(ranges.scaled(math.prod(self.shape[1:])))
        return rows.evolve(source_shape=(ranges.total, *self.shape[1:])).with_source_shape()

    def row(self, index: int) -> Any:
        return self._element((index,))

    def _element(self, key: Any) -> Any:
        return _index_elements(self.elements, self.shape, key)


def _index_elements(column: Column, shape: Shape, key: Any) -> Any:
    """Return `x[key]`, where x is an array of this shape whose elements are the column's rows."""
    entries, rank = entries_of(key), len(shape)
    if len(entries) >= rank and all(isinstance(each, int) for each in entries[:rank]):
        row = column.row(int(np.ravel_multi_index(tuple(map(position, entries, shape)), shape)))
        if not (inner := tuple(entries[rank:])):
            return row
        if column.has_array_rows and row is None:
            return None
        if column.has_array_rows and isinstance(row, np.ndarray | Column):
            return row[inner]
    if column.has_array_rows:
        is_inside = sum(map(axes_used, entries)) > rank
        if entries and (entries[-1] is Ellipsis or (is_inside and _is_whole_axis(entries[-1]))):
            entries.pop()
        if sum(map(axes_used, entries)) > rank or any(each is Ellipsis for each in entries):
            raise IndexError(
                f"an index inside {column.layout} rows must follow the number of one row, as in x[2, :5]"
            )
    indices = select(tuple(entries), shape, np.dtype(np.int64), Ranges.indices)
    if not indices.ndim:
        return column.row(int(indices))
    rows = column.gather(Ranges.each(indices.reshape(-1)).joined())
    return rows.evolve(source_shape=indices.shape).with_source_shape() if indices.ndim > 1 else rows


def _is_whole_axis(entry: Any) -> bool:
    return isinstance(entry, slice) and entry == slice(None)
