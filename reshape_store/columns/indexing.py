"""NumPy's indexing, for an array that is not in memory: find the elements that a key names, and read them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.numpy_protocol import Shape, materialized
from reshape_store.kernels.ranges import Indices, Ranges

# A reader bridges small gaps between ranges, so the ranges of one call may cost all the bytes that they span.
_SPAN = 32 << 20
_MIN_RANGES, _MAX_RANGES = 1 << 11, 1 << 18


def is_integer(key: Any) -> bool:
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def position(index: int | np.integer[Any], length: int) -> int:
    """Check an index, which may count from the end, and return it counted from the start."""
    if not -length <= index < length:
        raise IndexError(f"row {index} is out of range for {length:,} rows")
    return int(index) % length


def chosen(key: Any, length: int) -> Ranges:
    """Return the rows that a slice, a list of row numbers or a mask selects."""
    if isinstance(key, slice):
        start, stop, step = key.indices(length)
        return (
            Ranges.span(start, max(start, stop)) if step == 1 else Ranges.each(np.arange(start, stop, step))
        )
    rows = _index_array(key)
    if rows.dtype == bool and rows.shape == (length,):
        return Ranges.each(np.flatnonzero(rows))
    if rows.ndim != 1 or rows.dtype == bool:
        raise IndexError("rows are chosen by a number, a slice, a list of numbers or a mask of all rows")
    return Ranges.each(_positions(rows, length))


def entries_of(key: Any) -> list[Any]:
    """Split a key into entries: ints, slices, None, Ellipsis, and arrays of integers or booleans."""
    entries = []
    for entry in key if isinstance(key, tuple) else (key,):
        if is_integer(entry):
            entry = operator.index(entry)
        elif not (entry is None or entry is Ellipsis or isinstance(entry, slice)):
            entry = _index_array(entry)
            entry = entry if entry.ndim else int(entry)
        entries.append(entry)
    return entries


def axes_used(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, np.ndarray) and entry.dtype == bool else 1


def select(key: Any, shape: Shape, dtype: np.dtype[Any], read: Callable[[Ranges], NDArray[Any]]) -> Any:
    """Return `array[key]`, where `read` returns ranges of the array's flat elements, concatenated."""
    offsets, result_key = _plan(entries_of(key), shape)
    counts = tuple(map(len, offsets))
    if 0 in counts:
        return np.empty(counts, dtype)[result_key]
    # The last axes are read as one range for as long as their elements are neighbors.
    first, run = 0, 1
    while offsets and isinstance(last := offsets[-1], range) and (last.step == run or len(last) == 1):
        first, run = first + last.start, run * len(offsets.pop())
    outer = counts[: len(offsets)]
    if (total := math.prod(outer)) == 1:
        first += sum(int(each[0]) for each in offsets)
        return read(Ranges.span(first, first + run)).reshape(counts)[result_key]
    step = min(max(_SPAN * total // (math.prod(shape) * dtype.itemsize), _MIN_RANGES), _MAX_RANGES)

    def part(start: int) -> NDArray[Any]:
        indices = np.unravel_index(np.arange(start, min(start + step, total)), outer)
        starts = np.full(len(indices[0]), first)
        for each, index in zip(offsets, indices):
            starts += each.start + each.step * index if isinstance(each, range) else each[index]
        return read(Ranges.each(starts, run))

    if total <= step:
        return part(0).reshape(counts)[result_key]
    block = np.empty(total * run, dtype)
    for start in range(0, total, step):
        block[start * run : (start + step) * run] = part(start)
    return block.reshape(counts)[result_key]


def _plan(entries: list[Any], shape: Shape) -> tuple[list[range | Indices], tuple[Any, ...]]:
    """Return the flat offsets to read on each axis, and the key that turns what is read into the result.

    That key has entries of the same types in the same order, so NumPy itself orders the result's axes.
    """
    if (spare := len(shape) - sum(map(axes_used, entries))) < 0:
        raise IndexError(f"too many indices for an array of shape {shape}")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("an index can have only one ellipsis")
    strides = [math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape))]
    offsets: list[range | Indices] = [range(0, size * stride, stride) for size, stride in zip(shape, strides)]
    result_key: list[Any] = []
    arrays: dict[int, Indices] = {}
    axis, first_array = 0, 0
    for entry in entries:
        if entry is None or entry is Ellipsis:
            result_key.append(entry)
            axis += 0 if entry is None else spare
        elif isinstance(entry, slice):
            offsets[axis] = offsets[axis][entry]
            result_key.append(slice(None))
            axis += 1
        elif isinstance(entry, int):
            at = position(entry, shape[axis])
            offsets[axis] = offsets[axis][at : at + 1]
            result_key.append(0)
            axis += 1
        else:
            if entry.dtype == bool and entry.shape != shape[axis : axis + entry.ndim]:
                raise IndexError(f"a mask of shape {entry.shape} does not fit an array of shape {shape}")
            first_array = first_array if arrays else len(result_key)
            for indices in entry.nonzero() if entry.dtype == bool else (entry,):
                arrays[axis], offsets[axis] = _positions(indices, shape[axis]) * strides[axis], range(1)
                result_key.append(0)
                axis += 1
    if arrays:
        # Index arrays name elements together, so all their offsets go on the axis of the first.
        try:
            joint = np.asarray(sum(arrays.values()))
        except ValueError as error:
            raise IndexError(f"the index arrays do not fit together: {error}") from None
        offsets[min(arrays)] = joint.reshape(-1)
        is_alone = len(arrays) == 1 == joint.ndim and not any(isinstance(each, int) for each in entries)
        # A slice gives the same here, without a copy.
        result_key[first_array] = slice(None) if is_alone else np.arange(joint.size).reshape(joint.shape)
    return offsets, tuple(result_key)


def _index_array(key: Any) -> NDArray[Any]:
    found = materialized(key)
    array = np.asarray(found)
    if array.dtype == bool and not array.ndim:
        raise IndexError(f"{bool(array)} is no index: give a row number, or a mask with a bool for each row")
    if array.dtype == bool:
        return array
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "iu":
        raise IndexError("an index must be a whole number, a slice, an array of whole numbers or a mask")
    if found is not array and isinstance(found, np.ndarray) and np.ma.is_masked(found):
        raise IndexError("an index has missing values")
    return array


def _positions(indices: NDArray[Any], length: int) -> Indices:
    if indices.size:
        position(int(indices.min()), length)
        position(int(indices.max()), length)
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + length, indices)
