"""Arrays that Julia stores as something else: ranges, bits, diagonals, static and sparse arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import check_offsets
from reshape_store.columns.streams import stepwise, transformed
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.jld2.cells import Cells, UnexpectedLayoutError, expect, julia_dims
from reshape_store.sources.jld2.julia import NUMBERS

RANGES = (
    "Base.UnitRange",
    "Base.OneTo",
    "Base.StepRange",
    "Base.StepRangeLen",
    "Base.LinRange",
    "Base.Slice",
)

_STEP = 1 << 17

# Gives elements from their arrays' rows and their places in those, both from 0.
Elements = Callable[[Indices, Indices], NDArray[Any]]


def arrays_of(cells: Cells, dims: Indices, items: Column) -> Ragged:
    """One array for each cell. `dims` are in Julia's order."""
    shapes = dims[:, ::-1] if dims.shape[1] > 1 else None
    return Ragged(offsets_of(dims.prod(axis=1)), items, shapes, source_type=cells.kind.julia.text)


def computed(cells: Cells, dims: Indices, make: Callable[[Indices, Indices], Column]) -> Ragged:
    """Arrays whose elements are worked out as they are read."""
    cells.decoder.session.spend(int(8 * dims.prod(axis=1, dtype=float).sum()))
    whole = Ranges(np.zeros(len(dims), np.int64), dims.prod(axis=1))

    def piece(start: int, stop: int) -> Column:
        which, own = whole.cut(start, stop)
        return make(np.repeat(np.arange(which.start, which.stop), own.lengths), own.indices())

    return arrays_of(cells, dims, stepwise(whole.total, _STEP, piece))


def numbers_in(column: Column) -> NDArray[Any]:
    held = collect(column)
    if not isinstance(held, Dense) or held.block.ndim != 1 or held.dtype.kind not in "biufc":
        raise UnexpectedLayoutError
    return np.asarray(held)


def tuple_of_integers(cells: Cells) -> Indices:
    expect(len(cells.kind.fields) > 0)
    return np.column_stack([each.integers() for each in cells.fields()])


def _most_computed(cells: Cells) -> int:
    """A range or a diagonal matrix with more elements stays the few numbers that define it."""
    return 1 << 24 if cells.is_alone else 1 << 16


def ranges(cells: Cells) -> Column:
    lengths, elements = range_elements(cells)
    expect(lengths <= _most_computed(cells))
    return computed(cells, lengths[:, None], lambda rows, places: Dense(elements(rows, places)))


def range_elements(cells: Cells) -> tuple[Indices, Elements]:
    """Each range's length, and its elements to the last bit as Julia works them out."""
    fields = cells.kind.fields
    if "indices" in fields:
        return range_elements(cells.field("indices"))
    if "len" not in fields:
        ones = np.ones(len(cells), np.int64)
        start, step = (cells.field(name).integers() if name in fields else ones for name in ("start", "step"))
        stop = cells.field("stop")
        expect(step != 0)
        lengths = np.maximum(0, (stop.integers() - start) // step + 1)
        return lengths, lambda rows, places: (start[rows] + places * step[rows]).astype(stop.kind.dtype)
    lengths, element = cells.field("len").integers(), cells.kind.written.parameter(0).name
    expect(element in NUMBERS)
    expect(lengths >= 0)
    exact = _interpolated(cells) if "lendiv" in fields else _stepped(cells)
    return lengths, lambda rows, places: exact(rows, places).astype(NUMBERS[element])


def _interpolated(cells: Cells) -> Elements:
    start, stop, parts = (cells.field(name).numbers() for name in ("start", "stop", "lendiv"))
    expect(start.dtype.kind == "f")
    expect(parts > 0)

    def elements(rows: Indices, places: Indices) -> NDArray[Any]:
        share = places / parts[rows]
        return np.asarray((1 - share) * start[rows] + share * stop[rows])

    return elements


def _stepped(cells: Cells) -> Elements:
    reference, step, shift = cells.field("ref"), cells.field("step"), 1 - cells.field("offset").integers()
    if not reference.kind.fields:
        first, size = reference.numbers(), step.numbers()
        dtype = size.dtype if size.dtype.kind == "f" else np.dtype(np.int64)
        expect(first.dtype == size.dtype or first.dtype.kind == size.dtype.kind == "i")
        return lambda rows, places: first[rows] + (places + shift[rows]).astype(dtype) * size[rows]
    high, low, step_high, step_low = (
        each.field(part).numbers() for each in (reference, step) for part in ("hi", "lo")
    )
    expect(high.dtype == np.float64)

    def elements(rows: Indices, places: Indices) -> NDArray[Any]:
        steps = places + shift[rows]
        a, b = high[rows], steps * step_high[rows]
        total = a + b
        error = np.where(np.abs(b) > np.abs(a), (b - total) + a, (a - total) + b)
        return np.asarray(total + (error + (steps * step_low[rows] + low[rows])))

    return elements


def bits(cells: Cells) -> Column:
    chunks, lengths = cells.field("chunks").held_arrays(), cells.field("len").integers()
    # A BitVector's `dims` is uninitialised memory.
    is_vector = len(cells.field("dims").kind.fields) == 1
    dims = lengths[:, None] if is_vector else tuple_of_integers(cells.field("dims"))
    words = numbers_in(chunks.items)
    expect(words.dtype == np.uint64)
    expect(
        (dims >= 0).all(axis=1)
        & (dims.prod(axis=1, dtype=float) == lengths)
        & (lengths <= 64 * chunks.lengths)
    )
    data, starts = words.view(np.uint8), 8 * np.asarray(chunks.offsets)

    def make(rows: Indices, places: Indices) -> Column:
        return Dense((data[starts[rows] + (places >> 3)] >> (places & 7).astype(np.uint8) & 1).view(bool))

    return computed(cells, dims, make)


def diagonals(cells: Cells) -> Column:
    diagonal = cells.field("diag").held_arrays()
    values, sizes, starts = numbers_in(diagonal.items), julia_dims(diagonal), np.asarray(diagonal.offsets)
    expect(sizes.shape[1] == 1)
    expect(sizes[:, 0] ** 2 <= _most_computed(cells))

    def make(rows: Indices, places: Indices) -> Column:
        place, off = np.divmod(places, sizes[rows, 0] + 1)
        return Dense(np.where(off == 0, values[starts[rows] + place], values.dtype.type(0)))

    return computed(cells, np.repeat(sizes, 2, axis=1), make)


def static(cells: Cells) -> Column:
    """The shape is only in the type. The data is a tuple, or a reference if that would be long."""
    data, shape = (
        cells.field("data"),
        [each.value for each in cells.kind.written.parameter(0).declared_fields().values()],
    )
    expect(bool(shape) and all(type(size) is int and 0 < size < 1 << 20 for size in shape))
    size, dims = math.prod(shape), np.broadcast_to(np.array(shape), (len(cells), len(shape)))
    if data.kind.datatype.family == "reference":
        stored = data.arrays()
        expect(stored.lengths == size)
        return arrays_of(cells, dims, stored.items)
    kinds = [each.kind for each in data.kind.fields.values()]
    expect(len(kinds) == size and len(set(kinds)) == 1 and size * kinds[0].size == data.kind.size)
    raw = np.ascontiguousarray(data.raw).reshape(len(cells) * size, kinds[0].size)
    items = Cells(cells.decoder, kinds[0], raw, data.trail.repeat(np.full(len(cells), size))).column()
    if kinds[0].has_references or not isinstance(items, Dense):
        return arrays_of(cells, dims, items)
    block = items.block.reshape((len(cells), *shape[::-1], *items.shape[1:]))
    return Dense(block, (len(shape), *items.stacked), items.meaning, source_type=cells.kind.julia.text)


def sparse(cells: Cells) -> Column:
    """Compressed columns are the compressed rows of the transpose, which is what reversed dimensions mean."""
    element, index = cells.kind.written.parameter(0), cells.kind.written.parameter(1).name
    is_complex = element.name == "Base.Complex" and element.parameter(0).name in (
        "Core.Float32",
        "Core.Float64",
    )
    expect((element.name in NUMBERS or is_complex) and index in NUMBERS and NUMBERS[index].kind in "iu")
    is_matrix = "colptr" in cells.kind.fields
    data, indices = cells.field("nzval").arrays(), cells.field("rowval" if is_matrix else "nzind").arrays()
    dims = np.column_stack([cells.field(name).integers() for name in ("nm" if is_matrix else "n")])
    if is_matrix:
        pointers = cells.field("colptr").held_arrays()
        expect((pointers.lengths == dims[:, 0] + 1) & (dims >= 0).all(axis=1))
        indptr, offsets = numbers_in(pointers.items).astype(np.int64) - 1, np.asarray(pointers.offsets)
        # Old versions of Julia may keep spare room after the last entry.
        counts = indptr[offsets[1:] - 1]
        expect(check_offsets(indptr, offsets))
    else:
        counts, offsets = data.lengths, 2 * np.arange(len(cells) + 1)
        indptr = np.column_stack([np.zeros_like(counts), counts]).reshape(-1)
    expect((data.lengths == counts) & (indices.lengths == counts))
    fields = {
        "dims": Dense(dims, (1,)),
        "data": data,
        "indices": indices.evolve(items=transformed(indices.items, lambda part: Dense(numbers_in(part) - 1))),
        "indptr": Ragged(offsets, Dense(indptr)),
    }
    return Table(fields, len(cells), "sparse", source_type=cells.kind.julia.text)
