"""Many ranges of one array, and how to copy them end to end without a Python loop."""

import ctypes
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.compiled import BYTES, INDICES, INT, kernel

Indices = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_gather = kernel("gather", ctypes.c_bool, BYTES, INT, INDICES, INDICES, INT, BYTES, INT)


def offsets_of(lengths: NDArray[Any]) -> Indices:
    """The running sums of the lengths, starting with 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def distinct(values: Indices) -> Indices:
    """The distinct values, ascending. `np.unique` takes up to 20 times as long, and imports `numpy.ma`."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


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

    def as_arguments(self) -> tuple[Indices, Indices, int]:
        """The starts, the lengths and their count, as a compiled kernel takes them."""
        if self.starts.shape != self.lengths.shape:
            raise ValueError("ranges need as many lengths as starts")
        starts, lengths = (np.ascontiguousarray(each, np.int64) for each in (self.starts, self.lengths))
        return starts, lengths, len(starts)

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
    """The ranges of `data` end to end. A single range gives a view."""
    if len(ranges) == 1:
        return data[ranges.starts[0] :][: ranges.lengths[0]]
    target = np.empty(ranges.lengths.sum(), np.uint8)
    gather_into(target, data, ranges)
    return target


def gather_into(target: Bytes, data: Bytes, ranges: Ranges) -> None:
    """Fill `target` with the ranges of `data`, end to end."""
    if not _gather(np.ascontiguousarray(data), len(data), *ranges.as_arguments(), target, len(target)):
        raise IndexError("the ranges lie outside their buffer, or do not fill their target")
