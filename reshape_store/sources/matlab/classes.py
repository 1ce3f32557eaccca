"""Decode objects of MATLAB's own classes from their properties, and leave out those of other classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.source_type import zoned_type
from reshape_store.columns.streams import (
    MixedPart,
    as_stream,
    mixed,
    transformed,
)
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, gather_bytes, offsets_of
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.block import numbered, rows_by_key
from reshape_store.sources.matlab.empties import with_typed_empties
from reshape_store.sources.matlab.properties import (
    MAX_COUNT,
    Instances,
    fields_of,
    first_number,
    items_of,
    left_out,
    numeric_parts,
    text_of,
    unusual,
)
from reshape_store.sources.matlab.subsystem import HANDLE_TAG, NO_SUBSYSTEM, Subsystem, is_inside
from reshape_store.sources.matlab.tables import table_row, timetable_row
from reshape_store.sources.matlab.values import (
    MAX_RANK,
    NUMBERS,
    check_dims,
    decoded_text,
    lists,
    loaded_integers,
)
from reshape_store.sources.reshaping import with_missing

# The handle of one object: the tag, the rank 2, the dimensions 1 and 1, and the object's and class's numbers.
_HANDLE_LENGTH = 6
# The units of times, each with its count in a millisecond. The first that can hold a whole array is used.
_UNITS = {"ns": 10**6, "us": 10**3, "ms": 1}


def decode_objects(
    subsystem: Subsystem, handles: Ragged, trail: Trail, *, is_variable: bool = False
) -> Column:
    """One row for each handle, which must be in memory."""
    words, offsets = np.asarray(handles.items).astype(np.int64), np.asarray(handles.offsets)
    if (handles.lengths < 3).any() or (words[offsets[:-1]] != HANDLE_TAG).any():
        raise UnreadableError(NO_SUBSYSTEM)
    classes, is_lone, parts = words[offsets[1:] - 1], handles.lengths == _HANDLE_LENGTH, list[MixedPart]()
    for rows in rows_by_key(classes, is_lone):
        name = subsystem.class_name(int(classes[rows[0]]))
        if name in CLASSES and is_lone[rows[0]]:
            objects = Instances(subsystem, words[offsets[rows + 1] - 2], trail[rows], is_variable)
            try:
                parts.append((rows, CLASSES[name](objects)))
            except UnreadableError as error:
                if error.cause.startswith("it is a MATLAB"):
                    raise
                raise UnreadableError(
                    f"it is a MATLAB {name}, which cannot be decoded: {error.cause}"
                ) from None
        else:
            parts.append((rows, left_out(name, len(rows), subsystem.session, subsystem.file)))
    return mixed(len(handles), parts)


def with_objects(arrays: Ragged, trail: Trail, subsystem: Callable[[], Subsystem]) -> Column:
    """Decode the handles among numeric arrays. Within a property, a handle is a plain column of uint32."""
    if arrays.source_type != "uint32" or arrays.shapes is None or not is_inside(trail):
        return arrays
    is_handle = (arrays.lengths >= 3) & (np.asarray(arrays.shapes)[:, -1] == arrays.lengths)
    if not is_handle.any() or (len(arrays) == 1 and first_number(arrays) != HANDLE_TAG):
        return arrays
    arrays = arrays.evolve(items=Dense(loaded_integers(arrays.items)))
    is_handle[is_handle] = np.asarray(arrays.items)[np.asarray(arrays.offsets)[:-1][is_handle]] == HANDLE_TAG
    handles, others = np.flatnonzero(is_handle), np.flatnonzero(~is_handle)
    decoded = decode_objects(subsystem(), arrays.gather(Ranges.each(handles)), trail[handles])
    return mixed(len(arrays), [(handles, decoded), (others, arrays.gather(Ranges.each(others)))])


def _shaped(dims: Indices, items: Column, name: str) -> Column:
    """Arrays with these elements. As with structs, one element is a single value, and a vector is a list."""
    counts = dims.prod(axis=1)
    whole = Ranges(offsets_of(counts)[:-1], counts)

    def of(rows: Indices) -> Column:
        return items if len(rows) == len(dims) else collect(items).gather(whole[rows])

    def arrays(rows: Indices) -> Column:
        return lists(dims[rows], name, lambda own: of(rows[own]))

    parts = [(rows, of(rows) if counts[rows[0]] == 1 else arrays(rows)) for rows in rows_by_key(counts == 1)]
    return mixed(len(dims), parts)


def _strings(objects: Instances) -> Column:
    """A string array is uint64: the version 1, its rank, its size, each string's length, and then UTF-16."""
    parts: list[MixedPart] = []
    for rows, part in numeric_parts(objects.property("any")):
        objects.subsystem.session.require(32 * len(part.items), "its text")
        words, offsets = loaded_integers(part.items), np.asarray(part.offsets)
        if words.dtype != np.uint64 or (part.lengths < 4).any() or (words[offsets[:-1]] != 1).any():
            raise unusual()
        ranks = words[offsets[:-1] + 1]
        for own in rows_by_key(ranks):
            rank, starts, stops = int(ranks[own[0]]), offsets[own] + 2, offsets[own + 1]
            if not 2 <= rank <= MAX_RANK or (starts + rank > stops).any():
                raise unusual()
            dims = check_dims(words.view(np.int64)[starts[:, None] + np.arange(rank)][:, ::-1])
            header = Ranges(starts + rank, dims.prod(axis=1))
            if (header.stops > stops).any():
                raise unusual()
            # A missing string has all the bits of its length set.
            lengths = words.view(np.int64)[header.indices()]
            is_missing, lengths = lengths == -1, np.where(lengths == -1, 0, lengths)
            units = Ranges(4 * header.stops, np.diff(offsets_of(lengths)[header.offsets]))
            if (lengths.view(np.uint64) > 4 * len(words)).any() or (units.stops > 4 * stops).any():
                raise unusual()
            codes = gather_bytes(words.view(np.uint8), units.scaled(2)).view("<u2")
            text = decoded_text(codes, lengths).evolve(source_type="string")
            parts.append((rows[own], _shaped(dims, with_missing(text, is_missing), "string")))
    return mixed(len(objects), parts)


def _datetimes(objects: Instances) -> Column:
    zones, codes = numbered(text_of(objects.property("tz")).decode_all())
    if "UTCLeapSeconds" in zones:
        raise UnreadableError("it counts leap seconds, which NumPy's times do not")
    parts = [
        (rows[own], _times(part, "datetime", zones[codes[rows[0]]]))
        for rows in rows_by_key(codes)
        for own, part in numeric_parts(objects[rows].property("data"))
    ]
    return mixed(len(objects), parts)


def _durations(objects: Instances) -> Column:
    parts = [(rows, _times(part, "duration", "")) for rows, part in numeric_parts(objects.property("millis"))]
    return mixed(len(objects), parts)


def _times(arrays: Ragged, name: str, zone: str) -> Column:
    """Decode milliseconds, in which NaN is NaT. An imaginary part is the rounding error of the real part."""

    def millis(batch: Column) -> NDArray[Any]:
        if not isinstance(batch, Dense) or batch.dtype.kind not in "fc":
            raise unusual()
        return np.where(np.isnan(np.asarray(batch)), 0, np.asarray(batch))

    batches = as_stream(arrays.items).read(0, len(arrays.items))
    largest = max((float(np.abs(millis(each)).max(initial=0)) for each in batches), default=0)
    unit = next((unit for unit, scale in _UNITS.items() if largest * scale < MAX_COUNT), None)
    if unit != "ns" and len(arrays) > 1:  # An array's unit must not depend on the others in its batch.
        arrays = arrays.evolve(items=collect(arrays.items))
        rows = np.arange(len(arrays))[:, None]
        return mixed(len(rows), [(row, _times(arrays.gather(Ranges.each(row)), name, zone)) for row in rows])
    if unit is None:
        raise UnreadableError("it has an infinite time, or one beyond the range of NumPy's")

    def converted(batch: Column) -> Column:
        stored, scale = millis(batch), _UNITS[unit]
        fraction, whole = np.modf(stored.real.astype(float))
        counts = whole.astype(np.int64) * scale + np.round((fraction + stored.imag) * scale).astype(np.int64)
        counts[np.isnan(np.asarray(batch))] = np.iinfo(np.int64).min
        times = counts.view(f"{'M' if name == 'datetime' else 'm'}8[{unit}]")
        return Dense(times, source_type=zoned_type(unit, zone) if zone else name)

    return _shaped(np.asarray(arrays.shapes), transformed(arrays.items, converted), name)


def _categorical(one: Instances) -> Column:
    categories, is_ordered = (
        text_of(items_of(one.property("categoryNames"))),
        first_number(one.property("isOrdinal")),
    )
    ((_, array),) = numeric_parts(one.property("codes"))

    def converted(batch: Column) -> Column:
        codes = loaded_integers(batch).astype(np.int64)  # They count from 1, and 0 is <undefined>.
        if ((codes < 0) | (codes > len(categories))).any():
            raise UnreadableError("a categorical array has a code for which there is no category")
        own = np.maximum(codes - 1, 0).astype(np.min_scalar_type(-1 - len(categories)))
        return with_missing(
            Categorical(own, categories, bool(is_ordered), source_type="categorical"), codes == 0
        )

    return _shaped(np.asarray(array.shapes), transformed(array.items, converted), "categorical")


def _map(one: Instances) -> Column:
    def unwrapped(part: Column) -> Column:
        is_scalar = type(part) is Ragged and part.source_type in NUMBERS and (part.lengths == 1).all()
        return part.items if is_scalar and isinstance(part, Ragged) else part

    fields = fields_of(one.property("serialization"))
    if not {"keys", "values", "valueType"} <= fields.keys():
        raise unusual()
    keys, values = transformed(items_of(fields["keys"]), unwrapped), items_of(fields["values"])
    if len(keys) != len(values):
        raise unusual()
    is_numeric = text_of(fields["valueType"]).row(0) in NUMBERS
    values = transformed(values, unwrapped) if is_numeric else with_typed_empties(values, NUMBERS)
    entries = Table({"keys": keys if len(keys) else text_column([]), "values": values}, len(keys))
    return Ragged(np.array([0, len(keys)]), entries, role="dict", source_type="containers.Map")


def _one_by_one(decode: Callable[[Instances], Column], objects: Instances) -> Column:
    rows = np.arange(len(objects))[:, None]
    return mixed(len(objects), [(row, decode(objects[row])) for row in rows])


# Each gives one row for each of some objects of its class.
CLASSES: dict[str, Callable[[Instances], Column]] = {
    "string": _strings,
    "datetime": _datetimes,
    "duration": _durations,
    "categorical": partial(_one_by_one, _categorical),
    "containers.Map": partial(_one_by_one, _map),
    "table": partial(_one_by_one, table_row),
    "timetable": partial(_one_by_one, timetable_row),
}
