"""Split rows into slices with about equal numbers of bytes."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.columns.arrays import Array, pick
from reshape_store.columns.choices import Categorical, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.sparse import Sparse
from reshape_store.errors import Error
from reshape_store.integrations.columns import expanded, row_count, row_width, stored_column
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.system.limits import parse_size

# Maps row numbers to the total bytes of the rows before each.
Measure = Callable[[Indices], Indices]


def partition(variable: Any, parts: int) -> list[slice]:
    """Split the rows into `parts` consecutive, non-empty slices with about equal numbers of bytes.

    The largest is at most one row over an even share. Only a few offsets are read, and no values.
    """
    column = expanded(stored_column(variable))
    if not isinstance(parts, int | np.integer) or parts < 1:
        raise Error(f"the number of parts is {parts!r}, and must be a whole number from 1")
    if (count := row_count(column)) < parts:
        raise Error(
            f"{display.counted(count, 'row')} cannot fill {display.counted(parts, 'part')}: there are "
            "fewer rows than parts, and a worker with none would fail",
            hint="use fewer workers",
        )
    return _cut(_measure_rows(column), 0, count, int(parts))


def batches(column: Column, size: int | str, rows: slice = slice(None)) -> list[slice]:
    """Split `rows` into consecutive slices of about `size` bytes each."""
    max_bytes = parse_size(size) if isinstance(size, str) else size
    if max_bytes < 1:
        raise Error(f"the size of a batch is {size!r}, and must be at least a byte")
    start, stop, step = rows.indices(row_count(column))
    if step != 1:
        raise Error(f"the rows are {rows}, and must have no step")
    if stop <= start:
        return [slice(start, start)]
    measure = _measure_rows(column)
    first, last = measure(np.array([start, stop])).tolist()
    parts = max(1, math.ceil((last - first) / max_bytes))
    return _cut(measure, start, stop, min(parts, stop - start))


def largest_batch(column: Column, size: int) -> int:
    """The bytes of the largest of the `batches`, which only a long row makes much more than `size`."""
    edges = np.array([0, *(each.stop for each in batches(column, size))])
    return int(np.diff(_measure_rows(column)(edges)).max())


def _cut(measure: Measure, start: int, stop: int, parts: int) -> list[slice]:
    first, last = measure(np.array([start, stop])).tolist()
    if first == last:
        return _cut(lambda rows: rows, start, stop, parts)
    numbers = np.arange(1, parts)
    wanted = first + (last - first) / parts * numbers
    # Bisect for all cuts at once.
    low, high = np.full(parts - 1, start), np.full(parts - 1, stop)
    while (high - low > 1).any():
        middle = (low + high) // 2
        before = measure(middle) < wanted
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    cuts = np.where(wanted - measure(low) < measure(high) - wanted, low, high)
    # One huge row can draw several cuts to one position. Move them apart, so that every part has a row.
    cuts = np.maximum.accumulate(np.clip(cuts - numbers, start, stop - parts)) + numbers
    return [slice(a, b) for a, b in pairwise([start, *cuts.tolist(), stop])]


def _measure_rows(column: Column) -> Measure:
    measure, width = _measure(column), row_width(column)
    return lambda rows: measure(rows * width)


def _measure(part: Node | Array) -> Measure:
    match part:
        case Ragged():
            own = [] if part.shapes is None else [_measure(part.shapes)]
            return _sum([*own, _via_offsets(part.offsets, _measure(part.items))])
        case Sparse():
            return _via_offsets(part.indptr, _sum([_measure(part.indices), _measure(part.data)]))
        case Categorical():
            return _measure(part.codes)
        case Union():
            return _sum([_measure(part.tags), _measure(part.index), _of_variants(part)])
        case Node():
            return _sum([_measure(child) for child in part.children().values()])
    row_bytes = math.prod(part.shape[1:]) * part.dtype.itemsize
    return lambda rows: rows * row_bytes


def _sum(measures: list[Measure]) -> Measure:
    return lambda rows: sum((measure(rows) for measure in measures), np.zeros_like(rows))


def _via_offsets(offsets: Array, items: Measure) -> Measure:
    own = _measure(offsets)
    return lambda rows: own(rows) + items(pick(offsets, Ranges.each(rows)).astype(np.int64))


def _of_variants(union: Union) -> Measure:
    tags, index = np.asarray(union.tags), np.asarray(union.index)
    sizes = np.zeros(len(tags), np.int64)
    for tag, variant in enumerate(union.variants):
        sizes[tags == tag] = np.diff(_measure(variant)(np.arange(len(variant) + 1)))[index[tags == tag]]
    return offsets_of(sizes).take
