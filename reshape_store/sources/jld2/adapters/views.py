"""Views, adjoints and other lazy rearrangements. A file holds the whole parent, which is read into memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.jld2.adapters.arrays import (
    RANGES,
    Elements,
    arrays_of,
    computed,
    numbers_in,
    range_elements,
    tuple_of_integers,
)
from reshape_store.sources.jld2.cells import Cells, distinct, expect, julia_dims


class _Axis(NamedTuple):
    """One dimension of the views, fastest first."""

    parent: int  # The parent's dimension that it runs along.
    lengths: Indices
    indices: Elements  # From 0.
    is_kept: bool = True  # A scalar index drops its dimension.


class _Parents:
    def __init__(self, cells: Cells, rank: int = 0) -> None:
        once, which = distinct(cells.field("parent"))
        arrays = once.held_arrays()
        self.items = arrays.items
        self.starts = np.asarray(arrays.offsets)[which]
        dims = julia_dims(arrays)[which]
        # An array may be indexed as if it had further dimensions of size 1.
        self.dims = np.pad(dims, ((0, 0), (0, max(0, rank - dims.shape[1]))), constant_values=1)

    def whole(self, axis: int) -> _Axis:
        return _Axis(axis, self.dims[:, axis], lambda rows, places: places)

    def rearranged(self, cells: Cells, axes: Sequence[_Axis]) -> Ragged:
        expect(sorted(axis.parent for axis in axes) == list(range(self.dims.shape[1])))
        expect(any(axis.is_kept for axis in axes))
        strides = np.cumprod(np.column_stack([np.ones(len(cells), np.int64), self.dims]), axis=1)

        def positions(rows: Indices, places: Indices) -> Indices:
            found = self.starts[rows]
            for axis in axes:
                places, place = np.divmod(places, axis.lengths[rows])
                index = axis.indices(rows, place).astype(np.int64, copy=False)
                if (index < 0).any() or (index >= self.dims[rows, axis.parent]).any():
                    raise UnreadableError("it is a view that points outside its parent")
                found += index * strides[rows, axis.parent]
            return found

        dims = np.column_stack([axis.lengths for axis in axes if axis.is_kept])
        views = computed(
            cells, dims, lambda rows, places: self.items.gather(Ranges.each(positions(rows, places)))
        )
        longest = int(np.argmax(views.lengths))
        if views.lengths[longest] > 1:
            self._hint(cells, int(np.ptp(positions(np.full(2, longest), np.arange(2)))), len(views.items))
        return views

    def _hint(self, cells: Cells, stride: int, useful: int) -> None:
        if stride > 1 or len(self.items) >= 2 * useful:
            cells.decoder.session.diagnostics.hints["strided"] = {
                "cause": "view",
                "stride_bytes": stride * (self.items.nbytes // len(self.items)),
                "read_per_useful_byte": max(1.0, round(len(self.items) / useful, 1)),
            }


def subarrays(cells: Cells) -> Column:
    axes = [_index(axis, index) for axis, index in enumerate(cells.field("indices").fields())]
    return _Parents(cells, len(axes)).rearranged(cells, axes)


def _index(axis: int, index: Cells) -> _Axis:
    if index.kind.dtype is not None:
        chosen = index.integers() - 1
        return _Axis(axis, np.ones(len(index), np.int64), lambda rows, places: chosen[rows], is_kept=False)
    if index.kind.julia.name in RANGES:
        lengths, elements = range_elements(index)
        return _Axis(axis, lengths, lambda rows, places: elements(rows, places) - 1)
    lists = index.held_arrays()
    listed, starts = numbers_in(lists.items), np.asarray(lists.offsets)
    expect(lists.shapes is None and listed.dtype.kind in "iu")
    return _Axis(axis, lists.lengths, lambda rows, places: listed[starts[rows] + places] - 1)


def transposed(cells: Cells) -> Column:
    parents = _Parents(cells, 2)
    # Both apply to each element as well, which only numbers make simple.
    numbers = numbers_in(parents.items)
    if cells.kind.julia.name == "LinearAlgebra.Adjoint" and numbers.dtype.kind == "c":
        parents.items = Dense(numbers.conj(), source_type=parents.items.source_type)
    return parents.rearranged(cells, [parents.whole(1), parents.whole(0)])


def permuted(cells: Cells) -> Column:
    parents, order = _Parents(cells), [each.value for each in cells.kind.written.parameter(2).parameters]
    expect(set(order) == set(range(1, parents.dims.shape[1] + 1)))
    return parents.rearranged(cells, [parents.whole(int(axis) - 1) for axis in order])


def reshaped(cells: Cells) -> Column:
    parents, dims = cells.field("parent").arrays(), tuple_of_integers(cells.field("dims"))
    expect((dims >= 0).all(axis=1) & (dims.prod(axis=1, dtype=float) == parents.lengths))
    return arrays_of(cells, dims, parents.items)


def slices(cells: Cells) -> Column:
    """What eachcol, eachrow and eachslice give. The map has a colon for each dimension that a slice keeps."""
    marks = cells.field("slicemap").fields()
    inner = [axis for axis, mark in enumerate(marks) if not mark.kind.size]
    places = {axis: mark.integers() for axis, mark in enumerate(marks) if mark.kind.size}
    expect(bool(inner) and len(cells) > 0 and 0 < len(places) == len(cells.field("axes").kind.fields))
    expect(all((place == place[0]).all() for place in places.values()))
    outer = sorted(places, key=lambda axis: places[axis][0])
    if inner + outer == sorted(inner + outer):
        flat = cells.field("parent").arrays()
    else:
        parents = _Parents(cells)
        expect(parents.dims.shape[1] == len(marks))
        flat = parents.rearranged(cells, [parents.whole(axis) for axis in inner + outer])
    dims = julia_dims(flat)
    expect(dims.shape[1] == len(marks))
    counts = dims[:, len(inner) :].prod(axis=1)
    cells.decoder.session.spend(8 * int(counts.sum()))
    each = np.repeat(dims[:, : len(inner)], counts, axis=0)
    rows = Ragged(offsets_of(each.prod(axis=1)), flat.items, each[:, ::-1] if len(inner) > 1 else None)
    return arrays_of(cells, dims[:, len(inner) :], rows)
