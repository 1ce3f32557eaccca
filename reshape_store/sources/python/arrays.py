"""Arrays with no objects in them, in memory or in a file: one as a variable, or many as rows."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.streams import Stream, sliced
from reshape_store.kernels.ranges import Indices, Ranges, cuts, offsets_of
from reshape_store.sources.python.dtypes import elements_column, label
from reshape_store.sources.python.placeholders import ArrayTable, FileArray
from reshape_store.sources.session import Session
from reshape_store.system.threads import prefetch

Plain = NDArray[Any] | FileArray

# What reading a row costs in memory beside its elements.
_ROW_COST = 512
# A store's name for a type has at most 300 characters, and a structured dtype may list thousands of fields.
_MAX_ELEMENT_NAME = 280


def array_type(element: str, rank: int) -> str:
    shown = element if len(element) <= _MAX_ELEMENT_NAME else f"{element[:_MAX_ELEMENT_NAME]}..."
    return f"ndarray[{shown}, {rank}-d]"


def flat_batches(array: Plain, start: int, stop: int, session: Session) -> Iterable[NDArray[Any]]:
    """Yield the flat elements from start to stop, in C order."""
    if isinstance(array, FileArray):
        return array.elements(start, stop)
    step = _step(array.dtype, session)
    return (_flat(array, at, min(at + step, stop)) for at in range(start, stop, step))


def whole(array: Plain, session: Session) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    size = math.prod(array.shape)
    session.require(2 * size * array.dtype.itemsize, f"an array of {size:,} elements")
    return np.concatenate([np.empty(0, array.dtype), *array.elements(0, size)]).reshape(array.shape)


def elements_of(array: Plain, session: Session) -> Stream:
    def read(start: int, stop: int) -> Iterable[Column]:
        found = flat_batches(array, start, stop, session) if start < stop else [np.empty(0, array.dtype)]
        return map(elements_column, found)

    return Stream(math.prod(array.shape), read, splittable=is_splittable(array))


def is_splittable(array: Plain) -> bool:
    return not isinstance(array, FileArray) or array.splittable


def rows_of_arrays(arrays: Sequence[Plain], session: Session) -> Ragged:
    """A row for each array, all of one label and rank. Small arrays are read many at a time."""
    shapes = np.array([each.shape for each in arrays], np.int64).reshape(len(arrays), -1)
    sizes, dtype = shapes.prod(axis=1), max((each.dtype for each in arrays), key=lambda each: each.itemsize)
    everything, step = Ranges(np.zeros_like(sizes), sizes), _step(dtype, session)

    def small(first: int, last: int, start: int, stop: int) -> Column:
        flat = np.concatenate(read_all(arrays[first:last]))
        return elements_column(flat[start:stop])

    def read(start: int, stop: int) -> Iterator[Column]:
        if start == stop:
            yield elements_column(np.empty(0, dtype))
            return
        which, wanted = everything.cut(start, stop)
        is_large = sizes[which] > step
        edges = np.flatnonzero(np.diff(is_large, prepend=not is_large[0], append=not is_large[-1])).tolist()
        for a, b in pairwise(edges):
            base, own = which.start + a, wanted[a:b]
            if is_large[a]:
                for array, at, to in zip(
                    arrays[base : base + b - a], own.starts.tolist(), own.stops.tolist()
                ):
                    rest = elements_of(array, session)
                    # Yielding the stream itself tells a Dask worker that it must not start within this array.
                    yield from [sliced(rest, at, to)] if at and not rest.splittable else rest.read(at, to)
                continue
            costs = offsets_of(sizes[base : base + b - a] * dtype.itemsize + _ROW_COST)
            jobs = (
                functools.partial(small, base + i, base + j, at, at + own[i:j].total)
                for i, j in cuts(costs, session.budget.batch)
                for at in [int(own.starts[i])]
            )
            yield from prefetch(jobs, min(1, session.budget.threads))

    return _rows(shapes, Stream(everything.total, read), dtype)


def rows_of_table(table: ArrayTable, numbers: Indices, session: Session) -> Ragged:
    shapes = table.shapes(numbers)
    sizes = shapes.prod(axis=1)
    everything = Ranges(np.zeros_like(sizes), sizes)

    def batch(start: int, stop: int) -> Column:
        which, wanted = everything.cut(start, stop)
        return elements_column(table.gather(numbers[which], wanted))

    # The file has some dozens of bytes between two rows, and those are read too.
    share = (
        everything.total
        * table.dtype.itemsize
        / (everything.total * table.dtype.itemsize + 64 * len(sizes) + 1)
    )
    step = max(1, int(_step(table.dtype, session) * share))

    def read(start: int, stop: int) -> Iterator[Column]:
        starts = range(start, max(stop, start + 1), step)
        return prefetch(
            (functools.partial(batch, at, min(at + step, stop)) for at in starts), session.budget.threads
        )

    return _rows(shapes, Stream(everything.total, read), table.dtype)


def _rows(shapes: Indices, items: Stream, dtype: np.dtype[Any]) -> Ragged:
    rank = shapes.shape[1]
    return Ragged(
        offsets_of(shapes.prod(axis=1)),
        items,
        shapes if rank > 1 else None,
        source_type=array_type(label(dtype), rank),
    )


def read_all(arrays: Sequence[Plain]) -> list[NDArray[Any]]:
    """Read several small arrays whole and flat, with few reads."""
    unread: dict[type[FileArray], list[FileArray]] = defaultdict(list)
    for each in arrays:
        if not isinstance(each, np.ndarray):
            unread[type(each)].append(each)
    read = {cls: iter(cls.read_all(alike)) for cls, alike in unread.items()}
    return [each.ravel() if isinstance(each, np.ndarray) else next(read[type(each)]) for each in arrays]


def _step(dtype: np.dtype[Any], session: Session) -> int:
    # Text and tables grow by an offset for each element.
    return max(1, session.budget.batch // max(dtype.itemsize, 8 if dtype.kind in "SUV" else 1))


def _flat(array: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    """The flat elements from start to stop of an array with any strides, without copying all of it."""
    if array.ndim < 2 or array.flags.c_contiguous:
        return array.reshape(-1)[start:stop]
    width = array.size // len(array)
    first, last = start // width, -(-stop // width)
    if width <= stop - start:
        return array[first:last].reshape(-1)[start - first * width : stop - first * width]
    rows = range(first, last)
    return np.concatenate(
        [_flat(array[at], max(0, start - at * width), min(width, stop - at * width)) for at in rows]
    )
