"""The elements of an array with its axes reversed: a Fortran-order array in C order, or a matrix transposed.

A *slab* is the part of the input with one index on its first axis. Each line of the output takes one element
from every slab. Where slabs are few, a block of output is one large read from each. Where they are many,
those reads would be tiny, so bands of slabs are first transposed in memory and spilled; a block of output is
then one large read from each band.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Shape
from reshape_store.external.spill import Spill, Workspace
from reshape_store.kernels.ranges import Ranges
from reshape_store.system.threads import parallel_for, prefetch

# Gives the flat elements from start to stop, in batches of a bounded size.
Elements = Callable[[int, int], Iterable[NDArray[Any]]]

# Tiles of this many rows and columns stay in the processor's cache while they are transposed.
_TILE = (64, 512)
# Up to this many elements are a sample, and are fetched where they lie.
_SAMPLE = 1 << 13
_MAX_SAMPLES = 128


class Reversed:
    def __init__(
        self, read: Elements, shape: Shape, dtype: np.dtype[Any], workspace: Workspace, *, seekable: bool
    ) -> None:
        """`shape` is the input's. If it is not `seekable`, it is read in order, apart from two samples."""
        self._read = read
        self._shape = tuple(size for size in shape if size != 1)
        self._dtype = dtype
        self._workspace = workspace
        self._seekable = seekable
        self._size = math.prod(shape)
        self._step = max(1, workspace.budget.batch // max(1, dtype.itemsize))
        # Half of the memory, since a block is there both before and after it is transposed.
        self._block = max(1, workspace.budget.external_memory // 2 // max(1, dtype.itemsize))
        self._samples = _MAX_SAMPLES if seekable else 2  # How many more may be taken.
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
        return self._from_source(start, stop) if self.splittable else self._from_spill(start, stop)

    @property
    def splittable(self) -> bool:
        """Whether a range of the output can be made without reading all of the input."""
        if len(self._shape) < 2 or not self._size or not self._dtype.itemsize:
            return True
        read_size = self._block // math.prod(self._shape[:-1]) * self._dtype.itemsize
        return self._size > self._block and self._seekable and read_size >= 2 * self._workspace.budget.gap

    def _from_memory(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        with self._lock:
            if self._whole is None:
                self._whole = _transposed(self._joined(0, self._size).reshape(self._shape))
        for at in range(start, stop, self._step):
            # A view would keep the whole alive in the writer's queue.
            yield self._whole[at : min(at + self._step, stop)].copy()

    def _sample(self, start: int, stop: int) -> NDArray[Any]:
        index = np.unravel_index(np.arange(start, stop), self._shape[::-1])
        wanted = Ranges.each(np.ravel_multi_index(index[::-1], self._shape))
        cover, positions = wanted.cover(
            min(self._block // _SAMPLE, self._workspace.budget.gap // self._dtype.itemsize)
        )
        parts = map(self._joined, cover.starts.tolist(), cover.stops.tolist())
        return np.concatenate(list(parts), dtype=self._dtype)[positions.starts]

    def _from_source(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        *others, lines = self._shape
        width = math.prod(others)
        for first, last in _steps(start // width, -(-stop // width), self._block // width):
            block = np.empty((width, last - first), self._dtype)
            jobs = (
                functools.partial(self._fill, row, slab * lines + first) for slab, row in enumerate(block)
            )
            list(prefetch(jobs, self._workspace.budget.threads))
            for a, b in _steps(0, last - first, max(1, self._step // width)):
                transposed = _transposed(block[:, a:b].reshape(*others, b - a))
                yield _within(transposed, (first + a) * width, start, stop)
            del block

    def _from_spill(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        width, lines, size = self._shape[0], self._size // self._shape[0], self._dtype.itemsize
        bands = list(_steps(0, width, max(1, self._block // lines)))
        with self._lock:
            spill = self._spill = self._spill or self._spilled(bands, lines)

        # Where one line is longer than a block, it is put together from a few bands at a time.
        together = len(bands) if width <= self._block else max(1, self._block // bands[0][1])
        buffer = np.empty(self._block, self._dtype)
        for first, last in _steps(start // width, -(-stop // width), max(1, self._block // width)):
            for a, b in _steps(0, len(bands), together):
                left, right, height = bands[a][0], bands[b - 1][1], last - first
                if first * width + left >= stop or (last - 1) * width + right <= start:
                    continue
                parts = [buffer[height * (i - left) : height * (j - left)] for i, j in bands[a:b]]
                offsets = [(i * lines + first * (j - i)) * size for i, j in bands[a:b]]
                parallel_for(lambda job: spill.read_into(*job), zip(offsets, parts))
                done = first * width + left
                for batch in self._side_by_side(parts, height):
                    yield _within(batch, done, start, stop)
                    done += len(batch)

    def _side_by_side(self, parts: list[NDArray[Any]], height: int) -> Iterator[NDArray[Any]]:
        """Join matrices of one height side by side, and yield copies of the flat elements."""
        if height == 1:
            return (part[a:b].copy() for part in parts for a, b in _steps(0, len(part), self._step))
        step = max(1, self._step * height // sum(map(len, parts)))
        return (
            np.concatenate([part.reshape(height, -1)[a:b] for part in parts], 1, dtype=self._dtype).reshape(
                -1
            )
            for a, b in _steps(0, height, step)
        )

    def _spilled(self, bands: list[tuple[int, int]], lines: int) -> Spill:
        """Spill the bands one after another, each with its axes reversed."""
        spill, inner, size = Spill(self._workspace), self._shape[1:], self._dtype.itemsize
        if lines > self._block:
            done = 0
            for first, _ in bands:
                for batch in self._slab(first * lines).elements(0, lines):
                    spill.write(done, batch)
                    done += batch.nbytes
            return spill

        def write(offset: int, part: NDArray[Any]) -> None:
            spill.write(offset * size, _transposed(part))

        buffer = np.empty(bands[0][1] * lines, self._dtype)
        for first, last in bands:
            band = buffer[: (last - first) * lines]
            self._fill(band, first * lines)
            band, width = band.reshape(last - first, *inner), band.size // inner[-1]
            jobs = (
                functools.partial(write, first * lines + a * width, band[..., a:b])
                for a, b in _steps(0, inner[-1], max(1, self._step // 4 // width))
            )
            list(prefetch(jobs, self._workspace.budget.threads))
        return spill

    def _slab(self, start: int) -> "Reversed":
        def read(a: int, b: int) -> Iterable[NDArray[Any]]:
            return self._read(start + a, start + b)

        return Reversed(read, self._shape[1:], self._dtype, self._workspace, seekable=self._seekable)

    def _joined(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, self._dtype)
        self._fill(values, start)
        return values

    def _fill(self, values: NDArray[Any], start: int) -> None:
        done = 0
        for batch in self._read(start, start + len(values)):
            values[done : done + len(batch)] = batch
            done += len(batch)
        assert done == len(values)


def _transposed(block: NDArray[Any]) -> NDArray[Any]:
    """The flat elements of `block.T`."""
    found = np.empty(block.shape[::-1], block.dtype)
    rows, columns = _TILE
    if block.ndim == 2:
        rows, columns = (
            max(rows, rows * columns // block.shape[1]),
            max(columns, rows * columns // len(block)),
        )
    for left, right in _steps(0, block.shape[-1], columns):
        for top, bottom in _steps(0, len(block), rows):
            found[left:right, ..., top:bottom] = block[top:bottom, ..., left:right].T
    return found.reshape(-1)


def _steps(start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
    return ((at, min(at + step, stop)) for at in range(start, stop, step))


def _within(values: NDArray[Any], offset: int, start: int, stop: int) -> NDArray[Any]:
    """The part of `values` from start to stop, where the first value has the position `offset`."""
    return values[max(0, start - offset) : max(0, stop - offset)]
