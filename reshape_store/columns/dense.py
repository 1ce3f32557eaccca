"""The dense layout: numbers in one N-d array."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import Array, Shape, pick, pick_ids, read_only, rows_of
from reshape_store.columns.column import Column
from reshape_store.columns.indexing import entries_of
from reshape_store.columns.numpy_protocol import Dimensions
from reshape_store.columns.scalars import Meaning as Meaning
from reshape_store.columns.scalars import plain_numbers
from reshape_store.kernels.ranges import Indices, Ranges


@dataclass(frozen=True, eq=False, repr=False)
class Dense(Column, Dimensions):
    """An array of numbers, or numeric rows that all have the same shape."""

    layout = "dense"

    block: Array
    # The ranks of the nested arrays that were stacked into the last axes, outermost first.
    stacked: tuple[int, ...] = ()
    meaning: Meaning | None = None
    # The ids of the arrays that are stacked inside the rows, in C order, by depth: 1 for the innermost.
    inner_ids: Mapping[int, Array] = field(default_factory=dict, kw_only=True)

    def __len__(self) -> int:
        return len(self.block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if isinstance(self.block, np.ndarray):
            return np.array(self.block, dtype, copy=copy)
        return np.asarray(self.block, dtype)

    def _element(self, key: tuple[Any, ...]) -> Any:
        entries = entries_of(key)
        if not self.meaning:
            return self.block[tuple(entries)]
        if self._is_128_bit:
            entries += [slice(None)] if any(each is Ellipsis for each in entries) else [..., slice(None)]
        return self._with_meaning(np.asarray(self.block[tuple(entries)]))

    def read_array(self) -> Any:
        if not self.meaning:
            return np.asarray(self)
        return np.array(plain_numbers(np.asarray(self), self.meaning), object).reshape(self.array_shape())

    def array_shape(self) -> Shape:
        return self.shape[:-1] if self._is_128_bit else self.shape

    @property
    def is_list(self) -> bool:
        return False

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
        """All rows, concatenated."""
        return (
            self.block.reshape((len(self) * self.shape[1], *self.shape[2:]))
            if self.has_array_rows
            else self.block
        )

    @property
    def lengths(self) -> Indices:
        return np.full(len(self), self.shape[1] if self.has_array_rows else 1)

    @property
    def offsets(self) -> Indices:
        return np.arange(len(self) + 1) * (self.shape[1] if self.has_array_rows else 1)

    @property
    def has_array_rows(self) -> bool:
        """Whether a row is an array, not one number."""
        return self.block.ndim > 1 + self._is_128_bit

    @property
    def _is_128_bit(self) -> bool:
        """Whether the last axis holds the low and high 64 bits of each 128-bit integer."""
        return self.meaning in ("int128", "uint128")

    @property
    def _listed_shape(self) -> Shape:
        return self.shape

    @property
    def type_name(self) -> str:
        return self.source_type or str(self.dtype)

    def children(self) -> dict[str, Array]:
        return {"": self.block}

    def gather(self, ranges: Ranges) -> "Dense":
        return self.with_rows(ranges, read_only(pick(self.block, ranges)))

    def with_rows(self, ranges: Ranges, block: Array) -> "Dense":
        """Return some of the rows, given the block that holds them."""
        inner_ids = {
            depth: pick_ids(ids, ranges.scaled(len(ids) // max(1, len(self))))
            for depth, ids in self.inner_ids.items()
        }
        return self.evolve_rows(ranges, block=block, inner_ids=inner_ids)

    @property
    def ids_by_depth(self) -> dict[int, Array]:
        """The ids of all stacked arrays, including those that are the rows."""
        own = {} if self.object_ids is None else {len(self.stacked): self.object_ids}
        return {**self.inner_ids, **own}

    def regrouped(self, block: Array, ids: Mapping[int, Array] | None = None, **changes: Any) -> "Dense":
        """Return the same stacked arrays under other leading axes. `ids` replaces `ids_by_depth`."""
        result = self.evolve_rows(block=block, **changes)
        ids, depth = self.ids_by_depth if ids is None else ids, len(result.stacked)
        kept = {level: each for level, each in ids.items() if level <= depth}
        are_rows = block.ndim == 1 + sum(result.stacked) + self._is_128_bit
        return result.evolve(object_ids=kept.pop(depth, None) if are_rows else None, inner_ids=kept)

    def row(self, index: int) -> Any:
        row = rows_of(self.block, index, index + 1)[0]
        return self._with_meaning(np.asarray(row)) if self.meaning else row

    def _with_meaning(self, part: NDArray[Any]) -> Any:
        return self.wrap_row(part) if part.ndim > self._is_128_bit else plain_numbers(part, self.meaning)

    def wrap_row(self, block: NDArray[Any]) -> Any:
        """Return a part of the block as a row: an ndarray, or a Dense if the numbers have a `meaning`."""
        return Dense(block, meaning=self.meaning) if self.meaning else block
