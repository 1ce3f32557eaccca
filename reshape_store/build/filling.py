"""What the builders of all layouts use to fill their buffers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.build.buffers import Buffer, Guess, Sink
from reshape_store.build.states import State
from reshape_store.columns.arrays import Array, Computed, LazyArray, Shape, rows_of
from reshape_store.columns.column import NO_ID, Column
from reshape_store.errors import UnreadableError

# Which of the rows being added the batch supplies; None means all. The others are blanks: zeros or empty rows
# that fill the slots of absent values.
Present = NDArray[np.bool_] | None

INT64 = np.dtype(np.int64)
STEP = 1 << 20


def spread(values: NDArray[Any], present: Present) -> NDArray[Any]:
    if present is None:
        return values
    slots = np.zeros((len(present), *values.shape[1:]), values.dtype)
    slots[present] = values
    return slots


def computed(count: int, compute: Callable[[int, int], NDArray[Any]], dtype: DTypeLike) -> LazyArray:
    return LazyArray(Computed(compute, np.empty(0)), (count,), np.dtype(dtype))


def constant(count: int, value: int, dtype: DTypeLike) -> LazyArray:
    return computed(count, lambda start, stop: np.full(stop - start, value, dtype), dtype)


def append_zeros(buffer: Buffer, count: int, dtype: DTypeLike) -> None:
    for start in range(0, count, STEP):
        buffer.append(np.zeros(min(STEP, count - start), dtype))


@dataclass(eq=False, repr=False)
class NestedGuess:
    """Adds inner dimensions to the guess of an enclosing builder."""

    outer: Callable[[], Guess]
    shape: Shape
    # None for an array's own trailing dimensions, which are as certain as the outer guess.
    certain: bool | None

    def __call__(self) -> Guess:
        outer = self.outer()
        certain = outer.certain or not outer.row_shape if self.certain is None else self.certain
        return Guess((*outer.row_shape, *self.shape), certain)


class ObjectIds:
    """Keeps the ids of a variant's rows. It makes no buffer unless some row has one."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._buffer: Buffer | None = None
        self._length = 0

    def _filled_to(self, row: int) -> Buffer:
        self._buffer = self._buffer or self._sink.buffer(INT64)
        if row > self._length:
            self._buffer.extend(constant(row - self._length, NO_ID, np.int64))
        self._length = row
        return self._buffer

    def append(self, row: int, column: Column, present: Present) -> None:
        """Add the ids of a batch that starts at this row."""
        if column.object_ids is None:
            return
        ids = spread(np.asarray(column.object_ids, np.int64), present)
        if present is not None:
            ids[~present] = NO_ID
        if (ids != NO_ID).any():
            self._filled_to(row).append(ids)
            self._length += len(ids)

    def state(self) -> State:
        return {"length": self._length, "ids": self._buffer.state() if self._buffer else None}

    def restore(self, state: State) -> None:
        if state["ids"]:
            self._filled_to(0).restore(state["ids"])
            self._length = state["length"]

    def merge(self, row: int, other: Self) -> None:
        if other._buffer:
            self._filled_to(row).extend(other._buffer.finish())
            self._length += other._length

    def finish(self, length: int) -> Array | None:
        return self._filled_to(length).finish() if self._buffer else None


class Offsets:
    """Builds the offsets of rows from their lengths."""

    def __init__(self, sink: Sink) -> None:
        self.rows = 0
        self.total = 0
        self._buffer = sink.buffer(INT64)
        self._is_started = False

    def _started(self) -> Buffer:
        """The buffer with the leading 0, which waits until now so that `restore` finds it empty."""
        if not self._is_started:
            self._buffer.append(np.zeros(1, np.int64))
            self._is_started = True
        return self._buffer

    def append(self, lengths: NDArray[Any]) -> None:
        if len(lengths):
            if lengths.min() < 0:
                raise UnreadableError("its offsets decrease, so a row would have a negative length")
            ends = np.cumsum(lengths, dtype=np.int64)
            ends += self.total
            self._started().append(ends)
            self.rows, self.total = self.rows + len(lengths), int(ends[-1])

    def state(self) -> State:
        return {"rows": self.rows, "total": self.total, "offsets": self._buffer.state()}

    def restore(self, state: State) -> None:
        self.rows, self.total, self._is_started = state["rows"], state["total"], state["rows"] > 0
        self._buffer.restore(state["offsets"])

    def merge(self, other: Self) -> None:
        if other.rows:
            offsets, base = other.finish(), self.total
            ends = computed(other.rows, lambda a, b: rows_of(offsets, a + 1, b + 1) + base, np.int64)
            self._started().extend(ends)
            self.rows, self.total = self.rows + other.rows, self.total + other.total

    def finish(self) -> Array:
        return self._started().finish().reshape((self.rows + 1,))
