"""Arrays that Julia stores as something else: ranges, bits, static, offset and sparse arrays."""

import dataclasses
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
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.jld2.adapters.scalars import EPOCH_DAY
from reshape_store.sources.jld2.encoded import Encoded, UnexpectedLayoutError, expect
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
_MONTHS = {"Month": 1, "Quarter": 3, "Year": 12}
# The length of each period, and of the unit in which each kind of instant counts.
_NANOSECONDS = {
    **dict.fromkeys(["Nanosecond", "Time"], 1),
    "Microsecond": 10**3,
    **dict.fromkeys(["Millisecond", "DateTime"], 10**6),
    "Second": 10**9,
    "Minute": 60 * 10**9,
    "Hour": 3600 * 10**9,
    **dict.fromkeys(["Day", "Date"], 86_400 * 10**9),
    "Week": 7 * 86_400 * 10**9,
}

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


def max_computed(encoded: Encoded) -> int:
    """The most elements to compute. A larger range or banded matrix stays the numbers that define it."""
    return 1 << 24 if encoded.is_alone else 1 << 16


def ranges(encoded: Encoded) -> Column:
    if encoded.encoding.julia.parameter(0).name.startswith("Dates."):
        return _date_ranges(encoded)
    lengths, elements = range_elements(encoded)
    expect(lengths <= max_computed(encoded))
    return computed(encoded, lengths[:, None], lambda rows, indices: Dense(elements(rows, indices)))


def _date_ranges(encoded: Encoded) -> Column:
    """Ranges of dates, times or periods. Each of those is stored as one int64."""
    has_length = "len" in encoded.encoding.fields
    start, step = encoded.field("ref" if has_length else "start"), encoded.field("step")
    first, size = start.view("<i8"), step.view("<i8")
    last = first if has_length else encoded.field("stop").view("<i8")
    expect((np.abs(np.array([first, size, last], float)) < 2**61).all(axis=0))
    element, period = (each.encoding.julia.name.removeprefix("Dates.") for each in (start, step))
    is_monthly = period in _MONTHS and element in ("Date", "DateTime")
    if is_monthly:
        day, size = _NANOSECONDS["Day"] // _NANOSECONDS[element], size * _MONTHS[period]
        months = _month_of(first // day)
    elif element != period:
        expect({element, period} <= _NANOSECONDS.keys() and _NANOSECONDS[period] >= _NANOSECONDS[element])
        scale = _NANOSECONDS[period] // _NANOSECONDS[element]
        expect(np.abs(size) < 2**61 // scale)
        size = size * scale
    if has_length:
        lengths = encoded.field("len").integers()
        expect((lengths >= 0) & (encoded.field("offset").integers() == 1))
    else:
        expect(size != 0)
        span = _month_of(last // day) - months if is_monthly else last - first
        lengths = np.where(np.sign(last - first) == -np.sign(size), 0, span // size + 1)
    expect(lengths <= max_computed(encoded))

    def make(rows: Indices, indices: Indices) -> Column:
        if is_monthly:
            # As in Julia, a day that a shorter month lacks becomes its last.
            days, time = np.divmod(first[rows], day)
            month = months[rows] + indices * size[rows]
            days = np.minimum(_first_day(month) + days - _first_day(months[rows]), _first_day(month + 1) - 1)
            counts = days * day + time
        else:
            counts = first[rows] + indices * size[rows]
        if element == "Time":
            counts %= _NANOSECONDS["Day"]
        raw = counts.view(np.uint8).reshape(-1, 8)
        return Encoded(encoded.decoder, start.encoding, raw, Trail.start().repeat(len(raw))).column()

    return computed(encoded, lengths[:, None], make)


def _month_of(days: Indices) -> Indices:
    return (days - EPOCH_DAY).view("M8[D]").astype("M8[M]").view(np.int64)


def _first_day(months: Indices) -> Indices:
    return months.view("M8[M]").astype("M8[D]").view(np.int64) + EPOCH_DAY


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


def offset_array(encoded: Encoded) -> Entry:
    parent, offsets = encoded.field("parent").value(), tuple_of_integers(encoded.field("offsets"))
    expect(not isinstance(parent, Group))
    return dataclasses.replace(parent, attrs={**parent.attrs, "offsets": offsets[0].tolist()})


def offset_rows(encoded: Encoded) -> Column:
    fields = {name: encoded.field(name).column() for name in ("parent", "offsets")}
    return Table(fields, len(encoded), "offset", source_type=encoded.encoding.julia.text)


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
