"""Many ranges of one array, and how to copy them end to end without a Python loop."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Bytes = NDArray[np.uint8]

# For ranges of at least this many bytes, a slice for each is faster than an index array.
_MIN_SLICED = 2048
# Index arrays are built for this many units at a time, which keeps them in the processor's windows.
_INDEXED = 1 << 17


def offsets_of(lengths: NDArray[Any]) -> Indices:
    """The running sums of the lengths, starting with 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def cuts(offsets: Indices, step: int) -> list[tuple[int, int]]:
    """Cut rows into ranges that each hold about `step` items, or one longer row."""
    starts, edges = offsets[:-1], [0]
    while (edge := edges[-1]) < len(starts):
        edges.append(max(edge + 1, int(starts.searchsorted((int(starts[edge]) // step + 1) * step))))
    return list(pairwise(edges)) or [(0, 0)]


@dataclass(frozen=True, eq=False)
class Ranges:
    starts: Indices
    lengths: Indices

    @classmethod
    def span(cls, start: int, stop: int) -> "Ranges":
        return cls(np.array([start], np.int64), np.array([stop - start], np.int64))

    @classmethod
    def each(cls, starts: NDArray[Any], length: int = 1) -> "Ranges":
        return cls(starts.astype(np.int64, copy=False), np.full(len(starts), length, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Ranges":
        return Ranges(self.starts[which], self.lengths[which])

    @cached_property
    def offsets(self) -> Indices:
        """Where each range begins once they are put end to end."""
        return offsets_of(self.lengths)

    @cached_property
    def stops(self) -> Indices:
        return self.starts + self.lengths

    @property
    def total(self) -> int:
        return int(self.offsets[-1])

    def indices(self) -> Indices:
        found: Indices = np.repeat(self.starts - self.offsets[:-1], self.lengths)
        found += np.arange(len(found))
        return found

    def scaled(self, factor: int) -> "Ranges":
        return self if factor == 1 else Ranges(self.starts * factor, self.lengths * factor)

    def cut(self, start: int, stop: int) -> tuple[slice, "Ranges"]:
        """Items `start` to `stop` of the ranges end to end: which ranges hold them, and those, trimmed."""
        first = int(np.searchsorted(self.offsets[1:], start, "right"))
        last = max(first, int(np.searchsorted(self.offsets[:-1], stop, "left")))
        edges = np.clip(self.offsets[first : last + 1], start, stop)
        starts = self.starts[first:last] + (edges[:-1] - self.offsets[first:last])
        return slice(first, last), Ranges(starts, np.diff(edges))

    def joined(self) -> "Ranges":
        """The same items in the same order, with no empty range and with adjacent ranges merged."""
        full = self if self.lengths.all() else self[self.lengths > 0]
        if len(full) < 2:
            return full
        heads = np.flatnonzero(np.append(True, full.starts[1:] != full.stops[:-1]))
        return Ranges(full.starts[heads], np.add.reduceat(full.lengths, heads))

    def cover(self, gap: int) -> tuple["Ranges", "Ranges"]:
        """Merge ranges at most `gap` apart. Return the merged ones, and where the originals lie in them."""
        ascending = (self.starts[1:] >= self.starts[:-1]).all()
        order = slice(None) if ascending else np.argsort(self.starts)
        starts, reach = self.starts[order], np.maximum.accumulate(self.stops[order])
        is_head = np.append(True, starts[1:] > reach[:-1] + gap)
        heads = np.flatnonzero(is_head)
        cover = Ranges(starts[heads], reach[np.append(heads[1:] - 1, -1)] - starts[heads])
        positions = np.empty_like(starts)
        shifts = cover.offsets[:-1] - cover.starts
        positions[order] = starts + (shifts if len(cover) == 1 else shifts[np.cumsum(is_head) - 1])
        return cover, Ranges(positions, self.lengths)


def gather_bytes(data: Bytes, ranges: Ranges) -> Bytes:
    """The ranges of `data` end to end. The caller has checked that they lie inside it."""
    total, count = ranges.total, len(ranges)
    if total == 0:
        return np.empty(0, np.uint8)
    if count == 1:
        return data[ranges.starts[0] :][:total]
    if total >= _MIN_SLICED * count:
        return np.concatenate([data[a:b] for a, b in zip(ranges.starts.tolist(), ranges.stops.tolist())])
    if (ranges.lengths == (width := total // count)).all():
        windows = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
        return windows[ranges.starts].view(np.uint8)
    # Move the largest unit that divides every start and length.
    phase = int(ranges.starts[0]) % 8
    bits = int(np.bitwise_or.reduce((ranges.starts - phase) | ranges.lengths)) | 8
    shift = (bits & -bits).bit_length() - 1
    units = data[phase:][: (len(data) - phase) >> shift << shift].view(f"u{1 << shift}")
    # `take` would copy an unaligned array whole, each time that it is called.
    units = units if units.flags.aligned else units.view(f"V{1 << shift}")
    if (ranges.starts < phase).any():
        phase, shift, units = 0, 0, data
    return _gather_units(units, Ranges((ranges.starts - phase) >> shift, ranges.lengths >> shift)).view(
        np.uint8
    )


def _gather_units(units: NDArray[Any], ranges: Ranges) -> NDArray[Any]:
    first, last = int(ranges.starts[0]), int(ranges.stops[-1])
    if ranges.total > 24 * len(ranges) and last - first < 2 * ranges.total:
        gaps = ranges.starts[1:] - ranges.stops[:-1]
        if (gaps >= 0).all():
            # A mask of long runs is copied run by run.
            runs = np.empty(2 * len(ranges) - 1, np.int64)
            runs[0::2], runs[1::2] = ranges.lengths, gaps
            return np.asarray(units[first:last][np.repeat(np.arange(len(runs)) & 1 == 0, runs)])
    found = np.empty(ranges.total, units.dtype)
    blocks = [(0, len(ranges))] if ranges.total <= _INDEXED else cuts(ranges.offsets, _INDEXED)
    for a, b in blocks:
        units.take(ranges[a:b].indices(), out=found[ranges.offsets[a] : ranges.offsets[b]], mode="clip")
    return found
