"""Lazy arrays, and functions that accept both lazy arrays and NumPy arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.indexing import chosen as chosen
from reshape_store.columns.indexing import position, select
from reshape_store.columns.numpy_protocol import NumpyProtocol
from reshape_store.columns.numpy_protocol import Shape as Shape
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, gather_bytes, gather_into

# The number of bytes to read at a time in a pass over a whole array or column.
BLOCK = 8 << 20

# Offsets that are looked up often are kept in memory, within these limits for all arrays together.
_MAX_KEPT_BYTES, _MAX_KEPT_ARRAYS = 32 << 20, 1024
# A lookup takes about as long as reading this many bytes in bulk.
_LOOKUP_BYTES = 8 << 10
_MIN_LOOKUPS = 64
_kept: dict[object, NDArray[Any]] = {}


class Reader(ABC):
    """Supplies the elements of a lazy array, by their flat index in C order."""

    @abstractmethod
    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Return a range of elements. The result may be a view of the reader's own memory."""

    def copy(self, start: int, stop: int) -> NDArray[Any]:
        """Return a range of elements in writable memory."""
        return np.require(self.read(start, stop), requirements="W")

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        return np.concatenate(
            [self.read(a, b) for a, b in zip(ranges.starts.tolist(), ranges.stops.tolist())]
        )

    def where(self) -> str:
        """Name the array for an error message."""
        return "an array"


class Computed(Reader):
    """Computes elements from another array, `origin`, as they are read."""

    def __init__(self, compute: Callable[[int, int], NDArray[Any]], origin: "Array") -> None:
        self._compute = compute
        self.origin = origin

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._compute(start, stop)


class _Elementwise(Computed):
    """Applies a function to the elements of a flat array as they are read. It can be pickled."""

    def __init__(self, origin: "Array", change: Callable[[NDArray[Any]], NDArray[Any]], dtype: DTypeLike):
        self.origin, self._change, self._dtype = origin, change, dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._change(rows_of(self.origin, start, stop)).astype(self._dtype, copy=False)

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        return self._change(pick(self.origin, ranges)).astype(self._dtype, copy=False)


class Scattered(Reader):
    """Elements in separate byte ranges of a buffer. `join_into` copies them straight to their target."""

    def __init__(self, data: Bytes, runs: Ranges, dtype: np.dtype[Any]) -> None:
        self._data = data
        self._runs = runs
        self._dtype = dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        size = self._dtype.itemsize
        return gather_bytes(self._data, self._runs.cut(start * size, stop * size)[1]).view(self._dtype)

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        return pick(gather_bytes(self._data, self._runs).view(self._dtype), ranges)

    def join_into(self, target: Bytes) -> None:
        gather_into(target, self._data, self._runs)


class _Picked(Reader):
    """Some ranges of a 1-d array, end to end."""

    def __init__(self, origin: "Array", ranges: Ranges) -> None:
        self._origin = origin
        self._ranges = ranges

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return pick(self._origin, self._ranges.cut(start, stop)[1])

    def gather(self, ranges: Ranges) -> NDArray[Any]:
        edges = self._ranges.offsets
        first = np.searchsorted(edges[1:], ranges.starts, "right")
        counts = np.maximum(np.searchsorted(edges[:-1], ranges.stops, "left") - first, 0)
        which = Ranges(first, counts).indices()
        starts = np.maximum(edges[which], np.repeat(ranges.starts, counts))
        stops = np.minimum(edges[which + 1], np.repeat(ranges.stops, counts))
        return pick(self._origin, Ranges(self._ranges.starts[which] + starts - edges[which], stops - starts))


class LazyArray(NumpyProtocol):
    """An array that is read on demand. Index it like a NumPy array, or read it all with `np.asarray`."""

    def __init__(self, reader: Reader, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.reader = reader
        self.shape = shape
        self.dtype = dtype
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self._width = math.prod(shape[1:])
        self._key = object()  # In `_kept`, where the array itself would keep its files open.
        self._lookups = 0

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy array of {self.dtype}, shape {self.shape}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        whole = self.reader.copy(0, self.size) if self.size else np.empty(0, self.dtype)
        return np.asarray(whole.reshape(self.shape), dtype)

    def __iter__(self) -> Iterator[Any]:
        step = max(1, BLOCK // max(1, self._width * self.dtype.itemsize))
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int:
            row = position(key, len(self))
            return self.rows(row, row + 1)[0]
        if isinstance(key, slice) and key.step is None:
            start, stop, _ = key.indices(len(self))
            return self.rows(start, max(start, stop))
        return select(key, self.shape, self.dtype, self._elements)

    def _elements(self, ranges: Ranges) -> NDArray[Any]:
        return pick(self.reshape((self.size,)), ranges)

    def read_array(self) -> NDArray[Any]:
        return np.asarray(self)

    def array_shape(self) -> Shape:
        return self.shape

    def reshape(self, *shape: Any) -> "LazyArray":
        """Return the same elements in another shape, as NumPy does. Nothing is read."""
        sizes = shape[0] if len(shape) == 1 else shape
        if not (type(sizes) is tuple and math.prod(sizes) == self.size and min(sizes, default=-1) >= 0):
            sizes = np.broadcast_to(False, (self.size,)).reshape(*shape).shape
        return LazyArray(self.reader, sizes, self.dtype)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        if not 0 <= start <= stop <= self.shape[0]:
            raise out_of_bounds(self)
        if start == stop or not self._width:
            return np.empty((stop - start, *self.shape[1:]), self.dtype)
        flat = self.reader.read(start * self._width, stop * self._width)
        return flat if self.ndim == 1 else flat.reshape(stop - start, *self.shape[1:])

    def for_lookups(self, count: int) -> "Array":
        """Return the array in which to look up `count` places: this one, or a copy in memory.

        The copy is made once the lookups so far have taken about as long as making it does.
        """
        kept = _kept.get(self._key)
        if kept is not None:
            return kept
        is_due = self._lookups >= _MIN_LOOKUPS + self.nbytes // _LOOKUP_BYTES
        if not is_due or self.nbytes > _MAX_KEPT_BYTES:
            self._lookups += count
            return self
        sizes = [each.nbytes for each in _kept.copy().values()]  # Another thread may add one meanwhile.
        if len(sizes) >= _MAX_KEPT_ARRAYS or sum(sizes) + self.nbytes > _MAX_KEPT_BYTES:
            _kept.clear()
        self._lookups = 0
        return _kept.setdefault(self._key, read_only(np.asarray(self)))


Array = NDArray[Any] | LazyArray


def rows_of(array: Array, start: int, stop: int) -> NDArray[Any]:
    return array.rows(start, stop) if isinstance(array, LazyArray) else array[start:stop]


def pick(array: Array, ranges: Ranges) -> NDArray[Any]:
    """Read ranges of rows, and return them concatenated."""
    if len(ranges) and (
        ranges.starts.min() < 0 or ranges.lengths.min() < 0 or ranges.stops.max() > len(array)
    ):
        raise out_of_bounds(array)
    if len(ranges) == 1:
        return rows_of(array, int(ranges.starts[0]), int(ranges.stops[0]))
    shape, width = (ranges.total, *array.shape[1:]), math.prod(array.shape[1:])
    if 0 in shape:
        return np.empty(shape, array.dtype)
    if isinstance(array, LazyArray):
        return array.reader.gather(ranges.joined().scaled(width)).reshape(shape)
    return (
        gather_bytes(as_bytes(array), ranges.scaled(width * array.itemsize)).view(array.dtype).reshape(shape)
    )


def pick_lazily(array: Array, ranges: Ranges) -> LazyArray:
    """Like `pick`, but the rows are not read or copied until they are used."""
    reader = _Picked(array.reshape((array.size,)), ranges.scaled(math.prod(array.shape[1:])))
    return LazyArray(reader, (ranges.total, *array.shape[1:]), array.dtype)


def pick_ids(ids: Array, ranges: Ranges) -> Array:
    """Pick some object ids. Few programs use those of a store, so lazy ones stay lazy."""
    return pick_lazily(ids, ranges) if isinstance(ids, LazyArray) else pick(ids, ranges)


def pick_bounds(offsets: Array, ranges: Ranges) -> tuple[Indices, Ranges]:
    """Given the offsets of csr rows, return the chosen rows' lengths and the ranges of their items."""
    if type(offsets) is LazyArray:
        offsets = offsets.for_lookups(len(ranges))
    with_ends = Ranges(ranges.starts, ranges.lengths + 1)
    bounds, lasts = pick(offsets, with_ends), with_ends.offsets[1:] - 1
    starts = bounds[with_ends.offsets[:-1]]
    return np.delete(np.diff(bounds), lasts[:-1]), Ranges(starts, bounds[lasts] - starts)


def blocks(array: Array, first: int = 0) -> Iterator[NDArray[Any]]:
    """Yield the flat elements from index `first` on, a few megabytes at a time."""
    flat, step = array.reshape((array.size,)), BLOCK // array.dtype.itemsize
    for start in range(first, array.size, step):
        yield rows_of(flat, start, min(start + step, array.size))


def derived(
    origin: Array, compute: Callable[[int, int], NDArray[Any]], shape: Shape, dtype: DTypeLike
) -> Array:
    """Return an array whose flat elements come from `compute(start, stop)`. It is lazy if `origin` is."""
    lazy = LazyArray(Computed(compute, origin), shape, np.dtype(dtype))
    return lazy if isinstance(origin, LazyArray) else read_only(np.asarray(lazy))


def mapped(array: Array, change: Callable[[NDArray[Any]], NDArray[Any]], dtype: DTypeLike) -> Array:
    """Apply an elementwise function to an array. The result is lazy if the array is."""
    lazy = LazyArray(_Elementwise(array.reshape((array.size,)), change, dtype), array.shape, np.dtype(dtype))
    return lazy if isinstance(array, LazyArray) else read_only(np.asarray(lazy))


def as_bytes(array: NDArray[Any]) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def out_of_bounds(array: Array) -> Error:
    where = array.reader.where() if isinstance(array, LazyArray) else "an array"
    return Error("stored positions point outside it, so the store is damaged", file=where, hint="run verify")
