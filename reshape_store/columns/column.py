"""What every layout has in common."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import BLOCK, Array, Shape
from reshape_store.columns.indexing import chosen, entries_of, is_integer, position
from reshape_store.columns.numpy_protocol import NumpyProtocol
from reshape_store.kernels.ranges import Ranges


class Reference(str):
    """The path of an object that an attribute of the source points to."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Node(ABC):
    """Anything in a store."""

    layout: ClassVar[str]

    source_type: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @abstractmethod
    def children(self) -> Mapping[str, "Node | Array"]:
        """The parts, by the names they have in a store."""

    def with_source_shape(self) -> "Node":
        """The node as a user gets it, which may differ from the form that it is stored in."""
        return self

    def evolve(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def nbytes(self) -> int:
        """The size in memory, once read."""
        return sum(child.nbytes for child in self.children().values())

    def __repr__(self) -> str:
        from reshape_store.columns.summary import describe  # It imports every layout.

        return describe(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Column(Node, NumpyProtocol):
    """Rows. Index with a number for one row; with a slice, a list or `take` for several."""

    # Set where the rows are the flat form of an N-d array. () marks a single value, held as one row.
    source_shape: Shape | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def row(self, index: int) -> Any: ...

    @abstractmethod
    def gather(self, ranges: Ranges) -> "Column":
        """Ranges of rows, end to end, in memory."""

    def slice_rows(self, start: int, stop: int) -> "Column":
        return self.gather(Ranges.span(start, stop))

    def evolve_rows(self, **changes: Any) -> Self:
        """Some of the rows, which no longer form the source's array."""
        return self.evolve(source_shape=None, **changes)

    def flattened(self) -> "Column":
        """The column as stored, where an N-d array of anything but numbers has a row for each element."""
        return self

    def with_source_shape(self) -> "Column":
        if len(self.source_shape or ()) < 2:
            return self
        from reshape_store.columns.shaped import Shaped  # It imports this module.

        return Shaped(self, source_type=self.source_type, attrs=self.attrs, source_shape=self.source_shape)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int or is_integer(key):
            return self.row(position(key, len(self)))
        if isinstance(key, str) or (isinstance(key, tuple) and key and isinstance(key[0], str)):
            from reshape_store.columns.records import look_up  # It imports this module.

            return look_up(self, key)
        if isinstance(key, tuple):
            return self._element(key)
        (entry,) = entries_of(key)
        is_rows = isinstance(entry, slice) or (isinstance(entry, np.ndarray) and entry.ndim == 1)
        return self.take(entry) if is_rows else self._element((entry,))

    def _element(self, key: tuple[Any, ...]) -> Any:
        """`x[i, j]` means what it would if the rows formed one array."""
        from reshape_store.columns.shaped import index_elements  # It imports this module.

        return index_elements(self, (len(self),), key)

    def field_column(self, name: str) -> "Column | None":
        """One field of every row, if the rows are structs or hold them."""
        return None

    @property
    def has_array_rows(self) -> bool:
        """Whether a row can be an array, and not one value."""
        return False

    @property
    def is_list(self) -> bool:
        """Whether this stands for a list of rows, and not for an array."""
        return self.has_array_rows

    def __bool__(self) -> bool:
        return len(self) > 0 if self.is_list else super().__bool__()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.read_objects() if dtype is None else self.read_objects().astype(dtype)

    def read_objects(self) -> NDArray[Any]:
        """The rows as objects, since a common type of number could lose digits."""
        return np.fromiter(self, object, len(self))

    def read_array(self) -> Any:
        self.array_shape()
        return self.read_objects()

    def array_shape(self) -> Shape:
        if self.is_list:
            raise ValueError(f"these {self.layout} rows do not form one array; work on each row")
        return (len(self),)

    def to_numpy(self) -> Any:
        """The whole as a NumPy array; for a list of arrays, as an array of objects with one for each row."""
        return self.read_objects() if self.is_list else self.read_array()

    def take(self, rows: Any) -> Any:
        """These rows, in this order, read with few and overlapping reads."""
        return self.gather(chosen(rows, len(self)))

    def __iter__(self) -> Iterator[Any]:
        for block in self._blocks():
            yield from map(block.row, range(len(block)))

    def _blocks(self) -> Iterator["Column"]:
        step = max(1, BLOCK * len(self) // max(1, self.nbytes))
        for start in range(0, len(self), step):
            yield self.slice_rows(start, min(start + step, len(self)))
