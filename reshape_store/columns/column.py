"""What every layout has in common."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import BLOCK, Array, Shape, chosen, position
from reshape_store.columns.ranges import Ranges

_WHOLE = (int, np.integer)


class Reference(str):
    """The path of an object that an attribute of the source points to."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Node(ABC):
    """Anything in a store."""

    layout: ClassVar[str]

    source_type: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @abstractmethod
    def _children(self) -> Mapping[str, "Node | Array"]:
        """The parts, by the names they have in a store."""

    def _with(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def nbytes(self) -> int:
        """The size in memory, once read."""
        return sum(child.nbytes for child in self._children().values())

    def __repr__(self) -> str:
        from reshape_store.columns.summary import describe  # It imports every layout.

        return describe(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Column(Node):
    """Rows. Index with a number for one row; with a slice, a list or `take` for several."""

    # Set where the rows are the flat form of an N-d array. () marks a single value, held as one row.
    source_shape: Shape | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _row(self, index: int) -> Any: ...

    @abstractmethod
    def _pick(self, ranges: Ranges) -> "Column":
        """Ranges of rows, end to end, in memory."""

    def _slice(self, start: int, stop: int) -> "Column":
        return self._pick(Ranges.span(start, stop))

    def _part(self, **changes: Any) -> Self:
        """Some of the rows, which no longer form the source's array."""
        return self._with(source_shape=None, **changes)

    def _flat(self) -> "Column":
        """The column as stored, where an N-d array of anything but numbers has a row for each element."""
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, _WHOLE):
            return self._row(position(key, len(self)))
        if isinstance(key, str) or (isinstance(key, tuple) and key and isinstance(key[0], str)):
            from reshape_store.columns.records import look_up  # It imports this module.

            return look_up(self, key)
        return self._element(key) if isinstance(key, tuple) else self.take(key)

    def _element(self, key: tuple[Any, ...]) -> Any:
        """`x[i, j]` means what it would if the rows formed one array."""
        shape = self.source_shape or (len(self),)
        outer, inner = key[: len(shape)], key[len(shape) :]
        if len(outer) < len(shape) or not all(isinstance(each, _WHOLE) for each in outer):
            raise IndexError(
                f"{self.layout} rows take {len(shape)} whole numbers first; take() picks several rows"
            )
        row = self._row(int(np.ravel_multi_index(tuple(map(position, outer, shape)), shape)))
        return row[inner if len(inner) > 1 else inner[0]] if inner else row

    def _field(self, name: str) -> "Column | None":
        """One field of every row, if the rows are structs or hold them."""
        return None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """The rows as objects, since a common type of number could lose digits."""
        rows = np.fromiter(self, object, len(self)).reshape(self.source_shape or len(self))
        return rows if dtype is None else rows.astype(dtype)

    def take(self, rows: Any) -> Any:
        """These rows, in this order, read with few and overlapping reads."""
        return self._pick(chosen(rows, len(self)))

    def __iter__(self) -> Iterator[Any]:
        for block in self._blocks():
            yield from map(block._row, range(len(block)))

    def _blocks(self) -> Iterator["Column"]:
        step = max(1, BLOCK * len(self) // max(1, self.nbytes))
        for start in range(0, len(self), step):
            yield self._slice(start, min(start + step, len(self)))
