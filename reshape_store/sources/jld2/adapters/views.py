"""Views, adjoints and other lazy rearrangements. A file holds the whole parent, which is read into memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.streams import stepwise
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.batching import Trail
from reshape_store.sources.diagnostics import Strided
from reshape_store.sources.jld2.adapters.arrays import (
    RANGES,
    Elements,
    arrays_of,
    computed,
    numbers_in,
    range_elements,
    tuple_of_integers,
)
from reshape_store.sources.jld2.encoded import Encoded, UnexpectedLayoutError, distinct, expect, julia_dims


class _Axis(NamedTuple):
    """One dimension of the views, fastest first."""

    parent: int  # The parent's dimension that it runs along.
    lengths: Indices
    indices: Elements  # From 0.
    is_kept: bool = True  # A scalar index drops its dimension.


class _Parents:
    def __init__(self, encoded: Encoded, min_rank: int = 0) -> None:
        once, which = distinct(encoded.field("parent"))
        arrays = once.loaded_arrays()
        self.items = arrays.items
        self.starts = np.asarray(arrays.offsets)[which]
        dims = julia_dims(arrays)[which]
        # An array may be indexed as if it had further dimensions of size 1.
        self.dims = np.pad(dims, ((0, 0), (0, max(0, min_rank - dims.shape[1]))), constant_values=1)

    def whole(self, axis: int) -> _Axis:
        return _Axis(axis, self.dims[:, axis], lambda rows, indices: indices)

    def rearranged(self, encoded: Encoded, axes: Sequence[_Axis]) -> Ragged:
        expect(sorted(axis.parent for axis in axes) == list(range(self.dims.shape[1])))
        expect(any(axis.is_kept for axis in axes))
        strides = np.cumprod(np.column_stack([np.ones(len(encoded), np.int64), self.dims]), axis=1)

        def positions(rows: Indices, indices: Indices) -> Indices:
            """Where in the parents' items each flat index of each view lies."""
            found = self.starts[rows]
            for axis in axes:
                indices, position = np.divmod(indices, axis.lengths[rows])
                index = axis.indices(rows, position).astype(np.int64, copy=False)
                if (index < 0).any() or (index >= self.dims[rows, axis.parent]).any():
                    raise UnreadableError("it is a view that points outside its parent")
                found += index * strides[rows, axis.parent]
            return found

        dims = np.column_stack([axis.lengths for axis in axes if axis.is_kept])
        views = computed(
            encoded, dims, lambda rows, indices: self.items.gather(Ranges.each(positions(rows, indices)))
        )
        longest = int(np.argmax(views.lengths))
        if views.lengths[longest] > 1:
            self._record_stride(
                encoded, int(np.ptp(positions(np.full(2, longest), np.arange(2)))), len(views.items)
            )
        return views

    def _record_stride(self, encoded: Encoded, stride: int, useful: int) -> None:
        if stride > 1 or len(self.items) >= 2 * useful:
            stride_bytes = stride * (self.items.nbytes // len(self.items))
            amplification = max(1.0, round(len(self.items) / useful, 1))
            encoded.decoder.session.diagnostics.record_slowdown(Strided("view", stride_bytes, amplification))


def subarrays(encoded: Encoded) -> Column:
    axes = [_index(axis, index) for axis, index in enumerate(encoded.field("indices").fields())]
    return _Parents(encoded, len(axes)).rearranged(encoded, axes)


def _index(axis: int, index: Encoded) -> _Axis:
    if index.encoding.dtype is not None:
        chosen = index.integers() - 1
        return _Axis(axis, np.ones(len(index), np.int64), lambda rows, indices: chosen[rows], is_kept=False)
    if index.encoding.julia.name in RANGES:
        lengths, elements = range_elements(index)
        return _Axis(axis, lengths, lambda rows, indices: elements(rows, indices) - 1)
    lists = index.loaded_arrays()
    listed, starts = numbers_in(lists.items), np.asarray(lists.offsets)
    expect(lists.shapes is None and listed.dtype.kind in "iu")
    return _Axis(axis, lists.lengths, lambda rows, indices: listed[starts[rows] + indices] - 1)


def transposed(encoded: Encoded) -> Column:
    parents = _Parents(encoded, 2)
    # Both apply to each element as well, which only numbers make simple.
    numbers = numbers_in(parents.items)
    if encoded.encoding.julia.name == "LinearAlgebra.Adjoint" and numbers.dtype.kind == "c":
        parents.items = Dense(numbers.conj(), source_type=parents.items.source_type)
    return parents.rearranged(encoded, [parents.whole(1), parents.whole(0)])


def permuted(encoded: Encoded) -> Column:
    parents, order = (
        _Parents(encoded),
        [each.value for each in encoded.encoding.written.parameter(2).parameters],
    )
    expect(set(order) == set(range(1, parents.dims.shape[1] + 1)))
    return parents.rearranged(encoded, [parents.whole(int(axis) - 1) for axis in order])


def reshaped(encoded: Encoded) -> Column:
    parents, dims = encoded.field("parent").arrays(), tuple_of_integers(encoded.field("dims"))
    expect((dims >= 0).all(axis=1) & (dims.prod(axis=1, dtype=float) == parents.lengths))
    return arrays_of(encoded, dims, parents.items)


def reinterpreted(encoded: Encoded) -> Column:
    """The bytes of an array of numbers, or of static arrays of them, as elements of another type."""
    julia, parents = encoded.encoding.julia, encoded.field("parent").loaded_arrays()
    items, element = parents.items, encoded.decoder.catalog.encoding_of(julia.parameter(0))
    if element is None or not isinstance(items, Dense) or items.dtype.kind not in "biufc":
        raise UnexpectedLayoutError
    # A file stores structs without padding. Julia allows both reading and writing only if memory has none.
    expect(encoded.field("readable").numbers() & encoded.field("writable").numbers())
    expect(element.size > 0 and element.written is element.julia and not element.has_references)
    size, dims = items.dtype.itemsize * math.prod(items.shape[1:]), julia_dims(parents).copy()
    if not julia.parameter(4).value:
        expect(dims[:, 0] * size % element.size == 0)
        dims[:, 0] = dims[:, 0] * size // element.size
    elif size != element.size:
        dims = np.insert(dims, 0, size // element.size, axis=1) if size > element.size else dims[:, 1:]
    expect(0 < dims.shape[1] == julia.parameter(1).value)
    expect(dims.prod(axis=1) * element.size == parents.lengths * size)
    raw = np.ascontiguousarray(items.block).reshape(-1).view(np.uint8).reshape(-1, element.size)

    def batch(start: int, stop: int) -> Column:
        return Encoded(encoded.decoder, element, raw[start:stop], Trail.start().repeat(stop - start)).column()

    step = max(1, encoded.decoder.session.budget.batch // max(8, element.size))
    return arrays_of(encoded, dims, stepwise(len(raw), step, batch))


def slices(encoded: Encoded) -> Column:
    """Decode eachcol, eachrow and eachslice. `slicemap` has a colon for each dimension that is kept."""
    marks = encoded.field("slicemap").fields()
    inner = [axis for axis, mark in enumerate(marks) if not mark.encoding.size]
    indices = {axis: mark.integers() for axis, mark in enumerate(marks) if mark.encoding.size}
    expect(
        bool(inner) and len(encoded) > 0 and 0 < len(indices) == len(encoded.field("axes").encoding.fields)
    )
    expect(all((position == position[0]).all() for position in indices.values()))
    outer = sorted(indices, key=lambda axis: indices[axis][0])
    if inner + outer == sorted(inner + outer):
        flat = encoded.field("parent").arrays()
    else:
        parents = _Parents(encoded)
        expect(parents.dims.shape[1] == len(marks))
        flat = parents.rearranged(encoded, [parents.whole(axis) for axis in inner + outer])
    dims = julia_dims(flat)
    expect(dims.shape[1] == len(marks))
    counts = dims[:, len(inner) :].prod(axis=1)
    encoded.decoder.session.spend(8 * int(counts.sum()))
    each = np.repeat(dims[:, : len(inner)], counts, axis=0)
    rows = Ragged(offsets_of(each.prod(axis=1)), flat.items, each[:, ::-1] if len(inner) > 1 else None)
    return arrays_of(encoded, dims[:, len(inner) :], rows)
