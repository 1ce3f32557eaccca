"""The padded layout: numeric rows of different lengths, filled out to one array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from reshape_store.columns.arrays import Array, Shape, derived, pick, read_only, rows_of
from reshape_store.columns.column import NO_ID, Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.errors import ObjectError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of


@dataclass(frozen=True, eq=False, repr=False)
class Padded(Column):
    """Padded rows. They act as a list of unpadded rows; only `np.asarray` includes the fill."""

    layout = "padded"

    padded: Dense
    # Each row's length; or its shape, where rows differ in more than their first dimension.
    extents: Array
    fill: Any
    # The size of the values without padding. It is not stored, so only a newly built column has it.
    unpadded_bytes: int | None = None

    def __len__(self) -> int:
        return len(self.extents)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.padded.__array__(dtype, copy)

    def read_array(self) -> Any:
        return self.as_ragged().read_array()

    def array_shape(self) -> Shape:
        return self.as_ragged().array_shape()

    @property
    def has_array_rows(self) -> bool:
        return True

    @property
    def _mask(self) -> NDArray[np.bool_]:
        """True where an element is padding. The functions of `np.ma` look for this name."""
        unused = ~_used(np.asarray(self.extents), self.shape[1:])
        return np.broadcast_to(np.expand_dims(unused, tuple(range(unused.ndim, len(self.shape)))), self.shape)

    @property
    def shape(self) -> Shape:
        return self.padded.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.padded.dtype

    @cached_property
    def lengths(self) -> Indices:
        extents = np.asarray(self.extents)
        return read_only(extents if extents.ndim == 1 else extents.prod(axis=1))

    @cached_property
    def offsets(self) -> Indices:
        return read_only(offsets_of(self.lengths))

    @property
    def values(self) -> Array:
        """All rows concatenated, without the fill."""
        trailing = self.shape[1 + self.row_rank :]
        shape, width = (int(self.offsets[-1]), *trailing), math.prod(trailing)

        def read(start: int, stop: int) -> NDArray[Any]:
            first = int(np.searchsorted(self.offsets, start // width, "right")) - 1
            rows = slice(first, int(np.searchsorted(self.offsets, -(-stop // width))))
            block = rows_of(self.padded.block, rows.start, rows.stop)
            used = _used(rows_of(self.extents, rows.start, rows.stop), self.shape[1:])
            return block[used].reshape(-1)[start - self.offsets[rows.start] * width :][: stop - start]

        return derived(self.padded.block, read, shape, self.dtype)

    @property
    def row_rank(self) -> int:
        """The number of leading dimensions in which rows may differ."""
        return 1 if self.extents.ndim == 1 else int(self.extents.shape[1])

    def as_ragged(self) -> Ragged:
        def unpadded(ids: Array) -> Array:
            slots = self.shape[: 1 + self.row_rank]
            return _flat(self.evolve(padded=Dense(ids.reshape((*slots, -1)))).values)

        ids = {depth: unpadded(each) for depth, each in self.padded.inner_ids.items() if len(each)}
        items, shapes = self.padded.regrouped(self.values, ids), self.extents if self.row_rank > 1 else None
        return Ragged(self.offsets, items, shapes, object_ids=self.object_ids)

    @property
    def _listed_shape(self) -> Shape:
        return self.shape

    def children(self) -> dict[str, Node | Array]:
        return {"values": self.padded, "shapes" if self.row_rank > 1 else "lengths": self.extents}

    def gather(self, ranges: Ranges) -> "Padded":
        return self.evolve_rows(ranges, padded=self.padded.gather(ranges), extents=pick(self.extents, ranges))

    def row(self, index: int) -> Any:
        first, *others = rows_of(self.extents, index, index + 1).reshape(-1).tolist()
        start = index * self.shape[1]
        row = rows_of(self.padded.values, start, start + first)
        return self.padded.wrap_row(row[(slice(None), *map(slice, others))])


# pandas takes a sequence row by row, and anything else through `np.asarray`, with the fill.
Sequence.register(Padded)


def pad(rows: Ragged, longest: Shape, fill: Any) -> Padded:
    """Pad numeric rows to the shape `longest`. Lazy rows are padded only as they are read."""
    assert isinstance(rows.items, Dense)
    values, value = rows.items.block, _fill_value(fill, rows.items)
    shape = (len(rows), *longest, *values.shape[1:])
    flat, width, row_size = values.reshape((values.size,)), math.prod(values.shape[1:]), math.prod(shape[1:])

    def read(start: int, stop: int) -> NDArray[Any]:
        first, last = start // row_size, -(-stop // row_size)
        bounds = rows_of(rows.offsets, first, last + 1) * width
        if rows.shapes is not None:
            block = np.full((last - first, *shape[1:]), value)
            used = _used(rows_of(rows.shapes, first, last), longest)
            block[used] = rows_of(flat, bounds[0], bounds[-1]).reshape(-1, *values.shape[1:])
            return block.reshape(-1)[start - first * row_size :][: stop - start]
        # Build only the requested elements: one padded row may not fit in memory.
        edges = np.repeat(np.arange(first, last + 1) * row_size, 2)[:-1]
        edges[1::2] += np.diff(bounds)
        runs = np.diff(np.clip(edges, start, stop))
        begin = min(bounds[0] + start - first * row_size, bounds[1])
        block = np.full(stop - start, value)
        block[np.repeat(np.arange(len(runs)) & 1 == 0, runs)] = rows_of(flat, begin, begin + runs[::2].sum())
        return block

    def lengths(start: int, stop: int) -> Indices:
        return np.diff(rows_of(rows.offsets, start, stop + 1))

    extents = derived(rows.offsets, lengths, shape[:1], np.int64) if rows.shapes is None else rows.shapes
    ids = {
        depth: _flat(
            pad(rows.evolve(items=Dense(each.reshape((len(values), -1)))), longest, NO_ID).padded.block
        )
        for depth, each in rows.items.ids_by_depth.items()
        if len(each)
    }
    padded = rows.items.regrouped(derived(values, read, shape, values.dtype), ids)
    return Padded(
        padded, extents, value, values.nbytes, source_type=rows.source_type, object_ids=rows.object_ids
    )


def _flat(array: Array) -> Array:
    return array.reshape((array.size,))


def _used(extents: NDArray[Any], longest: Shape) -> NDArray[np.bool_]:
    """Return a mask that is true for the elements of each row that are not padding."""
    columns = extents.reshape(len(extents), -1).T
    used = np.ones(len(extents), bool)
    for column, size in zip(columns, longest):
        used = used[..., None] & (np.arange(size) < column.reshape(-1, *[1] * used.ndim))
    return used


def _fill_value(fill: Any, numbers: Dense) -> Any:
    dtype = numbers.dtype
    if fill is None:
        return np.array(np.nan if dtype.kind in "fc" else 0, dtype)[()]
    try:
        with np.errstate(over="raise", invalid="raise"):
            value = np.array(fill, np.int64 if dtype.kind in "mM" else dtype)
        fits = dtype.kind in "fc" or value.item() == fill
    except (ArithmeticError, TypeError, ValueError):
        fits = False
    if not fits or (numbers.meaning in ("int128", "uint128") and fill != 0):
        raise ObjectError(
            f"the fill {fill!r} does not fit rows of {numbers.meaning or dtype}", hint="choose another"
        )
    return value.view(dtype)[()]
