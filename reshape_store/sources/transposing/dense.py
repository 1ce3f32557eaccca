"""The elements of an array with its axes reversed: a Fortran-order array in C order, or a matrix transposed.

A *slab* is the part of the input with one index on its first axis. Each line of the output takes one element
from every slab. Where slabs are few, a block of output is one large read from each. Where they are many,
those reads would be tiny, so bands of slabs are first turned in memory and spilled; a block of output is then
one large read from each band.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.columns.ranges import Ranges
from reshape_store.sources.batching import ahead
from reshape_store.sources.reading import Reading
from reshape_store.sources.transposing.spill import Spill, working_room

# Gives the flat elements from start to stop, in pieces of a bounded size.
Elements = Callable[[int, int], Iterable[NDArray[Any]]]

# Tiles of this many rows and columns stay in the processor's cache while they are turned.
_TILE = (64, 512)
# Up to this many elements are a sample, and are fetched where they lie.
_SAMPLE = 1 << 13
_MOST_SAMPLES = 128


class Reversed:
    def __init__(
        self, read: Elements, shape: Shape, dtype: np.dtype[Any], reading: Reading, *, seekable: bool
    ) -> None:
        """`shape` is the input's. Unless `seekable`, it is read in order, but for a sample or two."""
        self._read = read
        self._shape = tuple(size for size in shape if size != 1)
        self._dtype = dtype
        self._reading = reading
        self._seekable = seekable
        self._size = math.prod(shape)
        self._step = max(1, reading.batch // max(1, dtype.itemsize))
        # Half of what may be held, since a block is there both before and after it is turned.
        self._block = max(1, working_room(reading) // 2 // max(1, dtype.itemsize))
        self._samples = _MOST_SAMPLES if seekable else 2  # How many more may be taken.
        self._lock = threading.Lock()
        self._whole: NDArray[Any] | None = None
        self._spill: Spill | None = None

    def elements(self, start: int, stop: int) -> Iterable[NDArray[Any]]:
        if len(self._shape) < 2 or start == stop or not self._dtype.itemsize:
            return self._read(start, stop)
        if self._size <= self._block:
            return self._from_memory(start, stop)
        if stop - start <= _SAMPLE and self._samples > 0 and not self._spill:
            self._samples -= 1
            return [self._sample(start, stop)]
        piece = self._block // math.prod(self._shape[:-1]) * self._dtype.itemsize
        if self._seekable and piece >= 2 * self._reading.gap:
            return self._from_source(start, stop)
        return self._from_spill(start, stop)

    def _from_memory(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        with self._lock:
            if self._whole is None:
                self._whole = _turned(self._joined(0, self._size).reshape(self._shape))
        for at in range(start, stop, self._step):
            # A view would keep the whole alive in the writer's queue.
            yield self._whole[at : min(at + self._step, stop)].copy()

    def _sample(self, start: int, stop: int) -> NDArray[Any]:
        index = np.unravel_index(np.arange(start, stop), self._shape[::-1])
        wanted = Ranges.each(np.ravel_multi_index(index[::-1], self._shape))
        cover, places = wanted.cover(min(self._block // _SAMPLE, self._reading.gap // self._dtype.itemsize))
        parts = map(self._joined, cover.starts.tolist(), cover.stops.tolist())
        return np.concatenate(list(parts), dtype=self._dtype)[places.starts]

    def _from_source(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        *others, lines = self._shape
        width = math.prod(others)
        for first, last in _runs(start // width, -(-stop // width), self._block // width):
            block = np.empty((width, last - first), self._dtype)
            jobs = (
                functools.partial(self._fill, row, place * lines + first) for place, row in enumerate(block)
            )
            list(ahead(jobs, self._reading.threads))
            for a, b in _runs(0, last - first, max(1, self._step // width)):
                turned = _turned(block[:, a:b].reshape(*others, b - a))
                yield _within(turned, (first + a) * width, start, stop)
            del block

    def _from_spill(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        width, lines, size = self._shape[0], self._size // self._shape[0], self._dtype.itemsize
        bands = list(_runs(0, width, max(1, self._block // lines)))
        with self._lock:
            spill = self._spill = self._spill or self._spilled(bands, lines)

        def block(first: int, last: int, own: list[tuple[int, int]]) -> NDArray[Any]:
            left = own[0][0]
            found = np.empty((last - first, own[-1][1] - left), self._dtype)
            for a, b in own:
                part = spill.read((a * lines + first * (b - a)) * size, (last - first) * (b - a), self._dtype)
                found[:, a - left : b - left] = part.reshape(last - first, b - a)
            return _within(found.reshape(-1), first * width + left, start, stop)

        # The writer keeps a block while the next is made, so blocks are smaller here.
        most = max(1, self._block // 2)
        together = len(bands) if width <= most else max(1, most // bands[0][1])
        for first, last in _runs(start // width, -(-stop // width), max(1, most // width)):
            for a, b in _runs(0, len(bands), together):
                if first * width + bands[a][0] < stop and (last - 1) * width + bands[b - 1][1] > start:
                    found = block(first, last, bands[a:b])
                    yield from (found[at:to] for at, to in _runs(0, len(found), self._step))

    def _spilled(self, bands: list[tuple[int, int]], lines: int) -> Spill:
        """Each band with its axes reversed, end to end."""
        spill, done = Spill(self._reading), 0
        for first, last in bands:
            for piece in self._band(first, last, lines):
                spill.write(done, piece)
                done += piece.nbytes
        return spill

    def _band(self, first: int, last: int, lines: int) -> Iterator[NDArray[Any]]:
        start, inner = first * lines, self._shape[1:]
        if lines > self._block:
            slab = Reversed(
                lambda a, b: self._read(start + a, start + b),
                inner,
                self._dtype,
                self._reading,
                seekable=self._seekable,
            )
            yield from slab.elements(0, lines)
            return
        band = self._joined(start, last * lines).reshape(last - first, *inner)
        step = max(1, self._step * inner[-1] // band.size)
        jobs = (functools.partial(_turned, band[..., a:b]) for a, b in _runs(0, inner[-1], step))
        yield from ahead(jobs, self._reading.threads)

    def _joined(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, self._dtype)
        self._fill(values, start)
        return values

    def _fill(self, values: NDArray[Any], start: int) -> None:
        done = 0
        for piece in self._read(start, start + len(values)):
            values[done : done + len(piece)] = piece
            done += len(piece)
        assert done == len(values)


def _turned(block: NDArray[Any]) -> NDArray[Any]:
    """The flat elements of `block.T`."""
    found = np.empty(block.shape[::-1], block.dtype)
    rows, columns = _TILE
    if block.ndim == 2:
        rows, columns = (
            max(rows, rows * columns // block.shape[1]),
            max(columns, rows * columns // len(block)),
        )
    for left, right in _runs(0, block.shape[-1], columns):
        for top, bottom in _runs(0, len(block), rows):
            found[left:right, ..., top:bottom] = block[top:bottom, ..., left:right].T
    return found.reshape(-1)


def _runs(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    return ((at, min(at + step, stop)) for at in range(start, stop, step))


def _within(values: NDArray[Any], offset: int, start: int, stop: int) -> NDArray[Any]:
    """Those of some elements, which begin at `offset`, that lie from start to stop."""
    return values[max(0, start - offset) : max(0, stop - offset)]
