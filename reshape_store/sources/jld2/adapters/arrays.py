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
from reshape_store.columns.sparse import are_valid_offsets
from reshape_store.columns.streams import stepwise, transformed
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.jld2.encoded import Encoded, UnexpectedLayoutError, expect, julia_dims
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

# Gives elements from their arrays' row numbers and their indices in those arrays, both from 0.
Elements = Callable[[Indices, Indices], NDArray[Any]]


def arrays_of(encoded: Encoded, dims: Indices, items: Column) -> Ragged:
    """One array for each value. `dims` are in Julia's order."""
    shapes = dims[:, ::-1] if dims.shape[1] > 1 else None
    return Ragged(offsets_of(dims.prod(axis=1)), items, shapes, source_type=encoded.encoding.julia.text)


def computed(encoded: Encoded, dims: Indices, make: Callable[[Indices, Indices], Column]) -> Ragged:
    """Arrays whose elements are worked out as they are read."""
    encoded.decoder.session.spend(int(8 * dims.prod(axis=1, dtype=float).sum()))
    whole = Ranges(np.zeros(len(dims), np.int64), dims.prod(axis=1))

    def batch(start: int, stop: int) -> Column:
        which, own = whole.cut(start, stop)
        return make(np.repeat(np.arange(which.start, which.stop), own.lengths), own.indices())

    return arrays_of(encoded, dims, stepwise(whole.total, _STEP, batch))


def numbers_in(column: Column) -> NDArray[Any]:
    loaded = collect(column)
    if not isinstance(loaded, Dense) or loaded.block.ndim != 1 or loaded.dtype.kind not in "biufc":
        raise UnexpectedLayoutError
    return np.asarray(loaded)


def tuple_of_integers(encoded: Encoded) -> Indices:
    expect(len(encoded.encoding.fields) > 0)
    return np.column_stack([each.integers() for each in encoded.fields()])


def _max_computed(encoded: Encoded) -> int:
    """The most elements to compute. A larger range or diagonal matrix stays the numbers that define it."""
    return 1 << 24 if encoded.is_alone else 1 << 16


def ranges(encoded: Encoded) -> Column:
    lengths, elements = range_elements(encoded)
    expect(lengths <= _max_computed(encoded))
    return computed(encoded, lengths[:, None], lambda rows, indices: Dense(elements(rows, indices)))


def range_elements(encoded: Encoded) -> tuple[Indices, Elements]:
    """Each range's length, and its elements to the last bit as Julia works them out."""
    fields = encoded.encoding.fields
    if "indices" in fields:
        return range_elements(encoded.field("indices"))
    if "len" not in fields:
        ones = np.ones(len(encoded), np.int64)
        start, step = (
            encoded.field(name).integers() if name in fields else ones for name in ("start", "step")
        )
        stop = encoded.field("stop")
        expect(step != 0)
        lengths = np.maximum(0, (stop.integers() - start) // step + 1)
        return lengths, lambda rows, indices: (start[rows] + indices * step[rows]).astype(stop.encoding.dtype)
    lengths, element = encoded.field("len").integers(), encoded.encoding.written.parameter(0).name
    expect(element in NUMBERS)
    expect(lengths >= 0)
    exact = _interpolated(encoded) if "lendiv" in fields else _stepped(encoded)
    return lengths, lambda rows, indices: exact(rows, indices).astype(NUMBERS[element])


def _interpolated(encoded: Encoded) -> Elements:
    start, stop, parts = (encoded.field(name).numbers() for name in ("start", "stop", "lendiv"))
    expect(start.dtype.kind == "f")
    expect(parts > 0)

    def elements(rows: Indices, indices: Indices) -> NDArray[Any]:
        share = indices / parts[rows]
        return np.asarray((1 - share) * start[rows] + share * stop[rows])

    return elements


def _stepped(encoded: Encoded) -> Elements:
    reference, step, shift = (
        encoded.field("ref"),
        encoded.field("step"),
        1 - encoded.field("offset").integers(),
    )
    if not reference.encoding.fields:
        first, size = reference.numbers(), step.numbers()
        dtype = size.dtype if size.dtype.kind == "f" else np.dtype(np.int64)
        expect(first.dtype == size.dtype or first.dtype.kind == size.dtype.kind == "i")
        return lambda rows, indices: first[rows] + (indices + shift[rows]).astype(dtype) * size[rows]
    high, low, step_high, step_low = (
        each.field(part).numbers() for each in (reference, step) for part in ("hi", "lo")
    )
    expect(high.dtype == np.float64)

    def elements(rows: Indices, indices: Indices) -> NDArray[Any]:
        steps = indices + shift[rows]
        a, b = high[rows], steps * step_high[rows]
        total = a + b
        error = np.where(np.abs(b) > np.abs(a), (b - total) + a, (a - total) + b)
        return np.asarray(total + (error + (steps * step_low[rows] + low[rows])))

    return elements


def bits(encoded: Encoded) -> Column:
    chunks, lengths = encoded.field("chunks").loaded_arrays(), encoded.field("len").integers()
    # A BitVector's `dims` is uninitialised memory.
    is_vector = len(encoded.field("dims").encoding.fields) == 1
    dims = lengths[:, None] if is_vector else tuple_of_integers(encoded.field("dims"))
    words = numbers_in(chunks.items)
    expect(words.dtype == np.uint64)
    expect(
        (dims >= 0).all(axis=1)
        & (dims.prod(axis=1, dtype=float) == lengths)
        & (lengths <= 64 * chunks.lengths)
    )
    data, starts = words.view(np.uint8), 8 * np.asarray(chunks.offsets)

    def make(rows: Indices, indices: Indices) -> Column:
        return Dense((data[starts[rows] + (indices >> 3)] >> (indices & 7).astype(np.uint8) & 1).view(bool))

    return computed(encoded, dims, make)


def diagonals(encoded: Encoded) -> Column:
    diagonal = encoded.field("diag").loaded_arrays()
    values, sizes, starts = numbers_in(diagonal.items), julia_dims(diagonal), np.asarray(diagonal.offsets)
    expect(sizes.shape[1] == 1)
    expect(sizes[:, 0] ** 2 <= _max_computed(encoded))

    def make(rows: Indices, indices: Indices) -> Column:
        index, off = np.divmod(indices, sizes[rows, 0] + 1)
        return Dense(np.where(off == 0, values[starts[rows] + index], values.dtype.type(0)))

    return computed(encoded, np.repeat(sizes, 2, axis=1), make)


def static(encoded: Encoded) -> Column:
    """Decode static arrays. The shape is in the type, and the data is a tuple, or a reference if long."""
    data, shape = (
        encoded.field("data"),
        [each.value for each in encoded.encoding.written.parameter(0).declared_fields().values()],
    )
    expect(bool(shape) and all(type(size) is int and 0 < size < 1 << 20 for size in shape))
    size, dims = math.prod(shape), np.broadcast_to(np.array(shape), (len(encoded), len(shape)))
    if data.encoding.datatype.family == "reference":
        stored = data.arrays()
        expect(stored.lengths == size)
        return arrays_of(encoded, dims, stored.items)
    encodings = [each.encoding for each in data.encoding.fields.values()]
    expect(
        len(encodings) == size and len(set(encodings)) == 1 and size * encodings[0].size == data.encoding.size
    )
    raw = np.ascontiguousarray(data.raw).reshape(len(encoded) * size, encodings[0].size)
    items = Encoded(
        encoded.decoder, encodings[0], raw, data.trail.repeat(np.full(len(encoded), size))
    ).column()
    if encodings[0].has_references or not isinstance(items, Dense):
        return arrays_of(encoded, dims, items)
    block = items.block.reshape((len(encoded), *shape[::-1], *items.shape[1:]))
    return Dense(block, (len(shape), *items.stacked), items.meaning, source_type=encoded.encoding.julia.text)


def sparse(encoded: Encoded) -> Column:
    """Decode CSC matrices and sparse vectors. With their dimensions reversed, the same arrays are CSR."""
    element, index = encoded.encoding.written.parameter(0), encoded.encoding.written.parameter(1).name
    is_complex = element.name == "Base.Complex" and element.parameter(0).name in (
        "Core.Float32",
        "Core.Float64",
    )
    expect((element.name in NUMBERS or is_complex) and index in NUMBERS and NUMBERS[index].kind in "iu")
    is_matrix = "colptr" in encoded.encoding.fields
    data, indices = (
        encoded.field("nzval").arrays(),
        encoded.field("rowval" if is_matrix else "nzind").arrays(),
    )
    dims = np.column_stack([encoded.field(name).integers() for name in ("nm" if is_matrix else "n")])
    if is_matrix:
        pointers = encoded.field("colptr").loaded_arrays()
        expect((pointers.lengths == dims[:, 0] + 1) & (dims >= 0).all(axis=1))
        indptr, offsets = numbers_in(pointers.items).astype(np.int64) - 1, np.asarray(pointers.offsets)
        # Old versions of Julia may keep spare capacity after the last entry.
        counts = indptr[offsets[1:] - 1]
        expect(are_valid_offsets(indptr, offsets))
    else:
        counts, offsets = data.lengths, 2 * np.arange(len(encoded) + 1)
        indptr = np.column_stack([np.zeros_like(counts), counts]).reshape(-1)
    expect((data.lengths == counts) & (indices.lengths == counts))
    fields = {
        "dims": Dense(dims, (1,)),
        "data": data,
        "indices": indices.evolve(items=transformed(indices.items, lambda part: Dense(numbers_in(part) - 1))),
        "indptr": Ragged(offsets, Dense(indptr)),
    }
    return Table(fields, len(encoded), "sparse", source_type=encoded.encoding.julia.text)
