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
_MIN_PROBE_BYTES = 16 << 10
_TRIAL_ROWS = 8
# Arrays this small are kept, since their values decide whether they go into the metadata.
_MAX_KEPT_BYTES = 2 << 10
# A plan that reads all rows keeps this much of the int64 arrays, since object ids are among them.
_MAX_ID_BYTES = 64 << 20


class _SampledArray(LazyArray):
    """Takes the shape that a builder works out for all the elements, though it has only a sample of them."""

    def reshape(self, *shape: Any) -> LazyArray:
        (sizes,) = shape
        return _SampledArray(self.reader, sizes, self.dtype)


class SampledBuffer(Discarded):
    """Estimates an array's full length from samples. For offsets, the steps are the rows' lengths."""

    def __init__(self, dtype: np.dtype[Any], sink: "SamplingSink") -> None:
        super().__init__(dtype)
        self.full_length = 0.0
        self.min_step, self.max_step = math.inf, 0
        self._sink = sink
        self._total = 0.0
        self._kept = bytearray()
        self._last = np.empty(0, np.int64)

    def append(self, values: NDArray[Any]) -> None:
        super().append(values)
        self.full_length += values.size * self._sink.weight
        may_be_ids = self.dtype == np.int64 and self._sink.reserve_for_ids(values.nbytes)
        if may_be_ids or self.length * self.dtype.itemsize <= _MAX_KEPT_BYTES:
            self._kept += values.tobytes()
        if self.dtype == np.int64 and values.size:
            if len(steps := np.diff(np.append(self._last, values))):
                self.min_step = min(self.min_step, int(steps.min()))
                self.max_step = max(self.max_step, int(steps.max()))
                self._total += int(steps.sum(dtype=float)) * self._sink.weight
            self._last = values.reshape(-1)[-1:].copy()

    def finish(self) -> LazyArray:
        return _SampledArray(self, (self.length,), self.dtype)

    @property
    def mean_step(self) -> float:
        return self._total / max(1, self.full_length - 1)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.frombuffer(self._kept, self.dtype, stop - start, start * self.dtype.itemsize)


def sampled_buffer(array: Array) -> SampledBuffer | None:
    """The sampled buffer behind an array, if there is one."""
    while isinstance(array, LazyArray) and isinstance(array.reader, Computed):
        array = array.reader.origin
    return array.reader if isinstance(array, LazyArray) and isinstance(array.reader, SampledBuffer) else None


class SamplingSink(Sink):
    def __init__(self, session: Session, budget: float) -> None:
        """`budget` is about how many bytes of each variable to decode."""
        super().__init__()
        self.weight = 1.0
        self._session = session
        self._budget = budget
        self._objects = self._overhead = 0.0
        self._is_estimate = False
        self._id_bytes_left = _MAX_ID_BYTES if budget == math.inf else -1

    @property
    def has_all_ids(self) -> bool:
        return self._id_bytes_left >= 0

    def reserve_for_ids(self, count: int) -> bool:
        self._id_bytes_left -= count
        return self.has_all_ids

    def take_tally(self) -> tuple[int, int, bool]:
        """Objects and bytes of overhead since the last call, and whether anything was estimated."""
        self._set_weight(1)
        tally = round(self._objects), round(self._overhead), self._is_estimate
        self._objects, self._overhead, self._is_estimate = 0, 0, False
        return tally

    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return SampledBuffer(dtype, self)

    def batches(self, stream: Stream) -> Iterator[tuple[int, Column]]:
        weight, budget, probes = self.weight, self._budget, self._probes(stream)
        try:
            self._budget = budget / len(probes)
            for start, stop, stands_for in probes:
                self._set_weight(weight * stands_for / (stop - start))
                for batch in stream.read(start, stop):
                    yield start, batch
                    start += len(batch)
        finally:
            self._set_weight(weight)
            self._budget = budget

    def _probes(self, stream: Stream) -> list[tuple[int, int, int]]:
        """The ranges of rows to sample, each with the number of rows that it represents."""
        length, weight = len(stream), self.weight
        if length <= 1 or self._budget == math.inf or isinstance(stream, Outline):
            return [(0, length, length)]
        self._set_weight(0)
        trial = list(stream.read(0, min(length, _TRIAL_ROWS)))
        overhead = self._session.diagnostics.overhead
        self._set_weight(weight)
        if not overhead and all(map(_has_fixed_size, trial)):
            return [(0, min(length, _TRIAL_ROWS), length)]
        cost = max(1, (overhead + sum(map(_size, trial))) / min(length, _TRIAL_ROWS))
        if cost * length <= self._budget:
            return [(0, length, length)]
        self._is_estimate = True
        count = int(max(1, min(_PROBES, length, self._budget // _MIN_PROBE_BYTES)))
        rows, edges = (
            max(1, int(self._budget / count / cost)),
            np.linspace(0, length, count + 1).astype(int).tolist(),
        )
        # At random positions, so that a pattern in the rows does not line up with the samples.
        shares = np.random.default_rng(0).random(count).tolist()
        starts = [a + int(share * max(0, b - a - rows)) for a, b, share in zip(edges, edges[1:], shares)]
        return [(start, min(start + rows, b), b - a) for start, a, b in zip(starts, edges, edges[1:])]

    def _set_weight(self, weight: float) -> None:
        """Add the objects read so far to the tally at the old weight, and set a new weight."""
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
    """The bytes that have been decoded. A nested stream counts little, since it is sampled separately."""
    if isinstance(part, Stream):
        return 64
    if isinstance(part, Mixed):
        return sum(_size(each) for _, each in part.parts)
    return sum(map(_size, part.children().values())) if isinstance(part, Node) else part.nbytes
