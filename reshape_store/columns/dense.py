"""Numbers in one block."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import Arithmetic, Array, Shape, pick, read_only, rows_of
from reshape_store.columns.column import Column
from reshape_store.columns.ranges import Indices, Ranges

# What the numbers stand for, where NumPy has no dtype to say it.
Meaning = Literal["time", "int128", "uint128"]


@dataclass(frozen=True, eq=False, repr=False)
class Dense(Column, Arithmetic):
    """An array, or rows that all have one shape."""

    layout = "dense"

    block: Array
    # The ranks of the nested arrays that were stacked into the last axes, outermost first.
    stacked: tuple[int, ...] = ()
    meaning: Meaning | None = None

    def __len__(self) -> int:
        return len(self.block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if isinstance(self.block, np.ndarray):
            return np.array(self.block, dtype, copy=copy)
        return np.asarray(self.block, dtype)

    def __getitem__(self, key: Any) -> Any:
        return self.block[key] if isinstance(key, tuple) or key is Ellipsis else super().__getitem__(key)

    def take(self, rows: Any) -> Any:
        taken = super().take(rows)
        return taken.block if self.block.ndim == 1 and not self.meaning else taken

    @property
    def shape(self) -> Shape:
        return self.block.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.block.dtype

    @property
    def values(self) -> Array:
        """The rows end to end."""
        return (
            self.block.reshape((len(self) * self.shape[1], *self.shape[2:])) if self._nested else self.block
        )

    @property
    def lengths(self) -> Indices:
        return np.full(len(self), self.shape[1] if self._nested else 1)

    @property
    def offsets(self) -> Indices:
        return np.arange(len(self) + 1) * (self.shape[1] if self._nested else 1)

    @property
    def _nested(self) -> bool:
        """Whether a row is an array, not one number."""
        return self.block.ndim > (2 if self.meaning in ("int128", "uint128") else 1)

    def _children(self) -> dict[str, Array]:
        return {"": self.block}

    def _pick(self, ranges: Ranges) -> "Dense":
        return self._part(block=read_only(pick(self.block, ranges)))

    def _row(self, index: int) -> Any:
        row = rows_of(self.block, index, index + 1)[0]
        if not self.meaning:
            return row
        if self._nested:
            return self._row_of(row)
        from reshape_store.columns.python import plain_numbers  # It imports every layout.

        return plain_numbers(np.asarray(row), self.meaning)

    def _row_of(self, block: NDArray[Any]) -> Any:
        """Some of these numbers as a row: an ndarray, unless that would lose their meaning."""
        return Dense(block, meaning=self.meaning) if self.meaning else block
