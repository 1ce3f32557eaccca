"""Build a variable from samples of its rows, weighing each by the rows that it stands for."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Discarded, Guess, Sink
from reshape_store.columns.arrays import Array, Computed, LazyArray
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.records import Table
from reshape_store.columns.streams import Mixed, Outline, Stream
from reshape_store.sources.session import Session

_PROBES = 64
_SMALLEST_PROBE = 16 << 10
_TRIAL_ROWS = 8
# Arrays this small are kept, since their values decide whether they go into the metadata.
_KEPT = 2 << 10


class Weighed(Discarded):
    """Stands for an array. If it is of offsets, its steps are the rows' lengths."""

    def __init__(self, dtype: np.dtype[Any], sink: "SamplingSink") -> None:
        super().__init__(dtype)
        self.full_length = 0.0
        self.least_step, self.most_step = math.inf, 0
        self._sink = sink
        self._total = 0.0
        self._kept = bytearray()
        self._last = np.empty(0, np.int64)

    def append(self, values: NDArray[Any]) -> None:
        super().append(values)
        self.full_length += values.size * self._sink.weight
        if self.length * self.dtype.itemsize <= _KEPT:
            self._kept += values.tobytes()
        if self.dtype == np.int64 and values.size:
            if len(steps := np.diff(np.append(self._last, values))):
                self.least_step = min(self.least_step, int(steps.min()))
                self.most_step = max(self.most_step, int(steps.max()))
                self._total += int(steps.sum(dtype=float)) * self._sink.weight
            self._last = values.reshape(-1)[-1:].copy()

    @property
    def mean_step(self) -> float:
        return self._total / max(1, self.full_length - 1)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.frombuffer(self._kept, self.dtype, stop - start, start * self.dtype.itemsize)


def weighed(array: Array) -> Weighed | None:
    """The buffer that an array is, or is worked out from."""
    while isinstance(array, LazyArray) and isinstance(array.reader, Computed):
        array = array.reader.origin
    return array.reader if isinstance(array, LazyArray) and isinstance(array.reader, Weighed) else None


class SamplingSink(Sink):
    def __init__(self, session: Session, budget: float) -> None:
        """It decodes about `budget` bytes of each variable."""
        super().__init__()
        self.weight = 1.0
        self._session = session
        self._budget = budget
        self._objects = self._overhead = 0.0
        self._is_estimate = False

    def take_tally(self) -> tuple[int, int, bool]:
        """Objects and bytes of overhead since the last call, and whether anything was estimated."""
        self._weigh(1)
        tally = round(self._objects), round(self._overhead), self._is_estimate
        self._objects, self._overhead, self._is_estimate = 0, 0, False
        return tally

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return Weighed(dtype, self)

    def batches(self, stream: Stream) -> Iterator[tuple[int, Column]]:
        weight, budget, probes = self.weight, self._budget, self._probes(stream)
        try:
            self._budget = budget / len(probes)
            for start, stop, stands_for in probes:
                self._weigh(weight * stands_for / (stop - start))
                for batch in stream.read(start, stop):
                    yield start, batch
                    start += len(batch)
        finally:
            self._weigh(weight)
            self._budget = budget

    def _probes(self, stream: Stream) -> list[tuple[int, int, int]]:
        """Runs of rows, each with the number of rows that it stands for."""
        length, weight = len(stream), self.weight
        if length <= 1 or self._budget == math.inf or isinstance(stream, Outline):
            return [(0, length, length)]
        self._weigh(0)
        trial = list(stream.read(0, min(length, _TRIAL_ROWS)))
        overhead = self._session.diagnostics.overhead
        self._weigh(weight)
        if not overhead and all(map(_has_fixed_size, trial)):
            return [(0, min(length, _TRIAL_ROWS), length)]
        cost = max(1, (overhead + sum(map(_size, trial))) / min(length, _TRIAL_ROWS))
        if cost * length <= self._budget:
            return [(0, length, length)]
        self._is_estimate = True
        count = int(max(1, min(_PROBES, length, self._budget // _SMALLEST_PROBE)))
        rows, edges = (
            max(1, int(self._budget / count / cost)),
            np.linspace(0, length, count + 1).astype(int).tolist(),
        )
        # At uneven places, so that a pattern in the rows does not line up with the samples.
        shares = np.random.default_rng(0).random(count).tolist()
        starts = [a + int(share * max(0, b - a - rows)) for a, b, share in zip(edges, edges[1:], shares)]
        return [(start, min(start + rows, b), b - a) for start, a, b in zip(starts, edges, edges[1:])]

    def _weigh(self, weight: float) -> None:
        """Count what has been read at the old weight, and go on with a new one."""
        objects, overhead = self._session.diagnostics.take_objects()
        self._objects += objects * self.weight
        self._overhead += overhead * self.weight
        self.weight = weight


def _has_fixed_size(batch: Column) -> bool:
    if isinstance(batch, Mixed):
        return all(_has_fixed_size(part) or _size(part) <= len(part) for _, part in batch.parts)
    return (
        all(map(_has_fixed_size, batch.fields.values()))
        if isinstance(batch, Table)
        else isinstance(batch, Dense)
    )


def _size(part: Node | Array) -> int:
    """Of what has been decoded. A stream is sampled in its turn."""
    if isinstance(part, Stream):
        return 64
    if isinstance(part, Mixed):
        return sum(_size(each) for _, each in part.parts)
    return sum(map(_size, part.children().values())) if isinstance(part, Node) else part.nbytes
