"""Arrays of several dimensions whose elements are the rows of a column, such as a matrix of text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import Array, Shape
from reshape_store.columns.column import Column, Node
from reshape_store.columns.indexing import axes_used, entries_of, position, select
from reshape_store.columns.numpy_protocol import Dimensions
from reshape_store.kernels.ranges import Ranges


@dataclass(frozen=True, eq=False, repr=False)
class Shaped(Column, Dimensions):
    """What a user gets for a column that is the flat form of an N-d array. Rows lie along its first axis."""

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
            """The layout's own names, such as `offsets` and `keys`, describe the elements end to end."""
            if name in ("_mask", "_data", "mask"):
                found = getattr(self.elements, name)
                return np.reshape(found, (*self.shape, *found.shape[1:]))
            if name.startswith("_") or name == "elements":
                raise AttributeError(name)
            found = getattr(self.elements, name)
            return self if found is self.elements else found

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return len(self) > 0 if self.is_list else super().__bool__()

    def __contains__(self, value: Any) -> bool:
        return value in self.elements

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._unflattened(self.elements.__array__(dtype, copy))

    def to_numpy(self) -> Any:
        return self._unflattened(self.elements.to_numpy())

    def read_array(self) -> Any:
        return self._unflattened(self.elements.read_array())

    def array_shape(self) -> Shape:
        return (*self.shape, *self.elements.array_shape()[1:])

    def _unflattened(self, flat: NDArray[Any]) -> NDArray[Any]:
        return flat.reshape((*self.shape, *flat.shape[1:]))

    def check_order(self) -> None:
        self.elements.check_order()

    @property
    def is_list(self) -> bool:
        return self.elements.is_list

    def flattened(self) -> Column:
        return self.elements

    def with_source_shape(self) -> Column:
        return self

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
        return index_elements(self.elements, self.shape, key)


def index_elements(column: Column, shape: Shape, key: Any) -> Any:
    """`x[key]`, where x is an array of this shape whose elements are the column's rows."""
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
    places = select(tuple(entries), shape, np.dtype(np.int64), Ranges.indices)
    if not places.ndim:
        return column.row(int(places))
    rows = column.gather(Ranges.each(places.reshape(-1)).joined())
    return rows.evolve(source_shape=places.shape).with_source_shape() if places.ndim > 1 else rows


def _is_whole_axis(entry: Any) -> bool:
    return isinstance(entry, slice) and entry == slice(None)
