"""An array's elements in C order, within the memory budget, with each chunk decoded once."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store import display
from reshape_store.columns.arrays import Shape
from reshape_store.external.spill import Spill
from reshape_store.kernels.boxes import boxes
from reshape_store.sources.session import Session
from reshape_store.system.threads import prefetch

# Is given a box's first corner and its shape, and returns its elements, flat in C order.
ReadBox = Callable[[Shape, Shape], NDArray[Any]]

# What a short element of variable length is taken to need in memory.
_OBJECT_BYTES = 256
# zarr-python keeps some kilobytes for each chunk of a selection.
_MAX_CHUNKS = 2048
# With fewer bands, workers would mostly decode the same chunks.
_MIN_BANDS = 8


class Elements:
    """Reads a band at a time: the chunks that share some rows, which are contiguous in C order."""

    def __init__(self, read: ReadBox, shape: Shape, edges: Shape, dtype: np.dtype[Any], session: Session):
        self._read, self._dtype, self._session = read, dtype, session
        self._is_fixed = dtype.kind not in "OT"
        itemsize = max(1, dtype.itemsize) if self._is_fixed else _OBJECT_BYTES
        chunk_bytes = math.prod(edges) * max(1, dtype.itemsize)
        session.require(4 * chunk_bytes, f"a chunk of {display.size(chunk_bytes)}")
        self._shape = shape
        self._edges = edges = tuple(max(1, min(each)) for each in zip(edges, shape))
        self._step = max(1, session.budget.batch // max(itemsize, 8 if dtype.kind in "SUV" else 1))
        # How many elements are decoded at once.
        fitting = max(self._step, session.budget.chunk_band // itemsize // 2)
        self._limit = math.prod(edges) * min(_MAX_CHUNKS, max(1, fitting // math.prod(edges)))
        # A band is `_height` along this axis, and whole along the later ones.
        self._axis = next(
            (at for at, edge in enumerate(edges) if edge > 1 or math.prod(shape[at + 1 :]) <= self._limit), 0
        )
        self._unit = max(1, math.prod(shape[self._axis + 1 :]))
        edge = edges[self._axis] if shape else 1
        self._height = edge * max(1, min(self._step, self._limit) // (edge * self._unit))

    @property
    def is_splittable(self) -> bool:
        band = self._height * self._unit
        return band <= self._step or math.prod(self._shape) >= _MIN_BANDS * band

    def batches(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        if not self._is_fixed:
            yield from self._variable_batches(start, stop)
            return
        if self._height * self._unit <= min(2 * self._step, self._limit):
            jobs = (partial(self._range, self._read, *each) for each in self._bands(start, stop))
            yield from prefetch(jobs, min(1, self._session.budget.threads))
            return
        for low, high in self._bands(start, stop):
            read = self._spilled(low) if high - low > self._limit else self._read
            for at in range(low, high, self._limit):
                values = self._range(read, at, min(at + self._limit, high))
                # Copies, so that the batches that wait to be written do not hold all of it.
                yield from (values[a : a + self._step].copy() for a in range(0, len(values), self._step))

    def _variable_batches(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        """Start with one chunk, and decode as many at once as the lengths so far allow.

        These elements cannot be spilled, so the chunks of a band that does not fit are decoded several times.
        """
        count = chunk = math.prod(self._edges)
        for at, high in self._bands(start, stop):
            while at < high:
                values = self._range(self._read, at, min(at + count - at % chunk, high))
                total = (
                    np.strings.str_len(values).sum() if values.dtype.kind == "T" else sum(map(len, values))
                )
                # How many times the assumed memory they take, with the copies that decoding makes.
                ratio = 1 + 4 * int(total) // (len(values) * _OBJECT_BYTES)
                step = max(1, self._step // ratio)
                yield from (values[a : a + step].copy() for a in range(0, len(values), step))
                at, count = at + len(values), chunk * max(1, min(2 * count, self._limit // ratio) // chunk)

    def _bands(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut a range of elements where a band ends."""
        whole, band = math.prod(self._shape[self._axis :]), self._height * self._unit
        while start < stop:
            within = start % whole
            end = min(stop, start - within + min(whole, (within // band + 1) * band))
            yield start, end
            start = end

    def _range(self, read: ReadBox, start: int, stop: int) -> NDArray[Any]:
        parts = [read(*box) for box in boxes(self._shape, start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _spilled(self, element: int) -> ReadBox:
        """Decode the band of an element into a spill file, as tiles of whole chunks that fit in memory."""
        shape, axis = self._shape, self._axis
        tile = list(self._edges)
        for at in range(len(shape) - 1, axis, -1):
            tile[at] = min(shape[at], tile[at] * (self._limit // math.prod(tile)))
        place = map(int, np.unravel_index(element, shape)[: axis + 1])
        origins = [[index - index % edge] for index, edge in zip(place, tile)]
        ranges = [range(0, size, edge) for size, edge in zip(shape[axis + 1 :], tile[axis + 1 :])]
        corners = np.array(list(itertools.product(*origins, *ranges)))
        shapes = np.minimum(tile, shape - corners)
        spill = Spill(self._session)
        offsets = [spill.append(self._read(*each)) for each in zip(corners.tolist(), shapes.tolist())]

        def read(corner: Shape, size: Shape) -> NDArray[Any]:
            """A box is contiguous in C order, so its part of each tile is contiguous too."""
            box = np.empty(size, self._dtype)
            lows, highs = np.maximum(corners, corner), np.minimum(corners + shapes, np.add(corner, size))
            for at in np.flatnonzero((lows < highs).all(axis=1)).tolist():
                target = box[tuple(map(slice, lows[at] - corner, highs[at] - corner))]
                first = int(np.ravel_multi_index(tuple(lows[at] - corners[at]), shapes[at]))
                part = spill.read(offsets[at] + first * box.itemsize, target.size, self._dtype)
                target[...] = part.reshape(target.shape)
            return box.reshape(-1)

        return read
