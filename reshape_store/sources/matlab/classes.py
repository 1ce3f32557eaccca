"""Decode objects of MATLAB's own classes from their properties, and leave out those of other classes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.streams import (
    Part,
    Stream,
    as_stream,
    mixed,
    sliced,
    stepwise,
    take_apart,
    transformed,
)
from reshape_store.errors import UnreadableError
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices, Ranges, gather_bytes, offsets_of
from reshape_store.sources.batching import Trail
from reshape_store.sources.h5.block import numbered, rows_by_key
from reshape_store.sources.matlab.empties import with_typed_empties
from reshape_store.sources.matlab.subsystem import HANDLE_TAG, NO_SUBSYSTEM, Subsystem, is_inside
from reshape_store.sources.matlab.values import (
    MAX_RANK,
    NUMBERS,
    check_dims,
    decoded_text,
    lists,
    loaded_integers,
    single,
)
from reshape_store.sources.reshaping import with_missing
from reshape_store.sources.session import Session

# The handle of one object: the tag, the rank 2, the dimensions 1 and 1, and the object's and class's numbers.
_HANDLE_LENGTH = 6
# The units of times, each with its count in a millisecond. The first that can hold a whole array is used.
_UNITS = {"ns": 10**6, "us": 10**3, "ms": 1}
_MAX_COUNT = 9.2e18
_TABLE_VERSION, _TIMETABLE_VERSION = 5, 7
_TABLE_ATTRS = ("Description", "VariableDescriptions", "VariableUnits", "VariableContinuity")
_TABLE_EXTRAS = ("UserData", "CustomProps", "VariableCustomProps", "rowEvents")


@dataclass(frozen=True)
class _Objects:
    """Some objects of one class."""

    subsystem: Subsystem
    numbers: Indices
    trail: Trail
    # Whether it is one object that becomes a node of its own, and so can have attributes.
    is_variable: bool

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Indices) -> "_Objects":
        return replace(self, numbers=self.numbers[rows], trail=self.trail[rows])

    def property(self, name: str) -> Column:
        return self.subsystem.property(self.numbers, name, self.trail)


def left_out(name: str, count: int, session: Session, file: Location) -> Column:
    """Descriptions in place of objects that are not decoded. `verify` then reports the store as partial."""
    session.diagnostics.omit(f"{file}: its objects of the MATLAB class {name} are left out")
    return text_column([f"a MATLAB {name}, which is left out"] * count, "description", name)


def decode_objects(
    subsystem: Subsystem, handles: Ragged, trail: Trail, *, is_variable: bool = False
) -> Column:
    """One row for each handle, which must be in memory."""
    words, offsets = np.asarray(handles.items).astype(np.int64), np.asarray(handles.offsets)
    if (handles.lengths < 3).any() or (words[offsets[:-1]] != HANDLE_TAG).any():
        raise UnreadableError(NO_SUBSYSTEM)
    classes, is_lone, parts = words[offsets[1:] - 1], handles.lengths == _HANDLE_LENGTH, list[Part]()
    for rows in rows_by_key(classes, is_lone):
        name = subsystem.class_name(int(classes[rows[0]]))
        if name in CLASSES and is_lone[rows[0]]:
            objects = _Objects(subsystem, words[offsets[rows + 1] - 2], trail[rows], is_variable)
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
    if not is_handle.any() or (len(arrays) == 1 and _first(arrays) != HANDLE_TAG):
        return arrays
    arrays = arrays.evolve(items=Dense(loaded_integers(arrays.items)))
    is_handle[is_handle] = np.asarray(arrays.items)[np.asarray(arrays.offsets)[:-1][is_handle]] == HANDLE_TAG
    handles, others = np.flatnonzero(is_handle), np.flatnonzero(~is_handle)
    decoded = decode_objects(subsystem(), arrays.gather(Ranges.each(handles)), trail[handles])
    return mixed(len(arrays), [(handles, decoded), (others, arrays.gather(Ranges.each(others)))])


def _unusual() -> UnreadableError:
    return UnreadableError("its properties are not those that MATLAB writes")


def _numeric(column: Column) -> Iterator[tuple[Indices, Ragged]]:
    """The parts of a column of numeric arrays."""
    mask, parts = take_apart(column)
    for rows, part in parts:
        if type(part) is not Ragged or part.shapes is None or part.source_type in ("cell", "struct", "char"):
            raise _unusual()
        yield rows, part
    if mask is not None:
        raise _unusual()


def _first(column: Column) -> Any:
    """The first number of a column's one array."""
    ((_, array),) = _numeric(column)
    first = collect(sliced(array.items, 0, 1)) if len(array.items) else None
    if not isinstance(first, Dense) or first.dtype.kind == "c" or not np.isfinite(first.row(0)):
        raise _unusual()
    return first.row(0).item()


def _items(column: Column) -> Column:
    """The elements of a column's one array."""
    if type(row := single(column)) is not Ragged:
        raise _unusual()
    return row.items


def _text(column: Column) -> Text:
    if not len(column):
        return text_column([])
    if not isinstance(loaded := collect(column), Text):
        raise _unusual()
    return Text(loaded.offsets, loaded.items)


def _fields(column: Column) -> dict[str, Column]:
    if not isinstance(row := single(column), Table):
        raise _unusual()
    return dict(row.fields)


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


def _strings(objects: _Objects) -> Column:
    """A string array is uint64: the version 1, its rank, its size, each string's length, and then UTF-16."""
    parts: list[Part] = []
    for rows, part in _numeric(objects.property("any")):
        objects.subsystem.session.require(32 * len(part.items), "its text")
        words, offsets = loaded_integers(part.items), np.asarray(part.offsets)
        if words.dtype != np.uint64 or (part.lengths < 4).any() or (words[offsets[:-1]] != 1).any():
            raise _unusual()
        ranks = words[offsets[:-1] + 1]
        for own in rows_by_key(ranks):
            rank, starts, stops = int(ranks[own[0]]), offsets[own] + 2, offsets[own + 1]
            if not 2 <= rank <= MAX_RANK or (starts + rank > stops).any():
                raise _unusual()
            dims = check_dims(words.view(np.int64)[starts[:, None] + np.arange(rank)][:, ::-1])
            header = Ranges(starts + rank, dims.prod(axis=1))
            if (header.stops > stops).any():
                raise _unusual()
            # A missing string has all the bits of its length set.
            lengths = words.view(np.int64)[header.indices()]
            is_missing, lengths = lengths == -1, np.where(lengths == -1, 0, lengths)
            units = Ranges(4 * header.stops, np.diff(offsets_of(lengths)[header.offsets]))
            if (lengths.view(np.uint64) > 4 * len(words)).any() or (units.stops > 4 * stops).any():
                raise _unusual()
            codes = gather_bytes(words.view(np.uint8), units.scaled(2)).view("<u2")
            text = decoded_text(codes, lengths).evolve(source_type="string")
            parts.append((rows[own], _shaped(dims, with_missing(text, is_missing), "string")))
    return mixed(len(objects), parts)


def _datetimes(objects: _Objects) -> Column:
    zones, codes = numbered(_text(objects.property("tz")).decode_all())
    if "UTCLeapSeconds" in zones:
        raise UnreadableError("it counts leap seconds, which NumPy's times do not")
    parts = [
        (rows[own], _times(part, "datetime", zones[codes[rows[0]]]))
        for rows in rows_by_key(codes)
        for own, part in _numeric(objects[rows].property("data"))
    ]
    return mixed(len(objects), parts)


def _durations(objects: _Objects) -> Column:
    parts = [(rows, _times(part, "duration", "")) for rows, part in _numeric(objects.property("millis"))]
    return mixed(len(objects), parts)


def _times(arrays: Ragged, name: str, zone: str) -> Column:
    """Decode milliseconds, in which NaN is NaT. An imaginary part is the rounding error of the real part."""

    def millis(batch: Column) -> NDArray[Any]:
        if not isinstance(batch, Dense) or batch.dtype.kind not in "fc":
            raise _unusual()
        return np.where(np.isnan(np.asarray(batch)), 0, np.asarray(batch))

    batches = as_stream(arrays.items).read(0, len(arrays.items))
    largest = max((float(np.abs(millis(each)).max(initial=0)) for each in batches), default=0)
    unit = next((unit for unit, scale in _UNITS.items() if largest * scale < _MAX_COUNT), None)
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
        return Dense(times, source_type=f"datetime64[{unit}, {zone}]" if zone else name)

    return _shaped(np.asarray(arrays.shapes), transformed(arrays.items, converted), name)


def _categorical(one: _Objects) -> Column:
    categories, is_ordered = _text(_items(one.property("categoryNames"))), _first(one.property("isOrdinal"))
    ((_, array),) = _numeric(one.property("codes"))

    def converted(batch: Column) -> Column:
        codes = loaded_integers(batch).astype(np.int64)  # They count from 1, and 0 is <undefined>.
        if ((codes < 0) | (codes > len(categories))).any():
            raise UnreadableError("a categorical array has a code for which there is no category")
        own = np.maximum(codes - 1, 0).astype(np.min_scalar_type(-1 - len(categories)))
        return with_missing(
            Categorical(own, categories, bool(is_ordered), source_type="categorical"), codes == 0
        )

    return _shaped(np.asarray(array.shapes), transformed(array.items, converted), "categorical")


def _map(one: _Objects) -> Column:
    def unwrapped(part: Column) -> Column:
        is_scalar = type(part) is Ragged and part.source_type in NUMBERS and (part.lengths == 1).all()
        return part.items if is_scalar and isinstance(part, Ragged) else part

    fields = _fields(one.property("serialization"))
    if not {"keys", "values", "valueType"} <= fields.keys():
        raise _unusual()
    keys, values = transformed(_items(fields["keys"]), unwrapped), _items(fields["values"])
    if len(keys) != len(values):
        raise _unusual()
    is_numeric = _text(fields["valueType"]).row(0) in NUMBERS
    values = transformed(values, unwrapped) if is_numeric else with_typed_empties(values, NUMBERS)
    entries = Table({"keys": keys if len(keys) else text_column([]), "values": values}, len(keys))
    return Ragged(np.array([0, len(keys)]), entries, role="dict", source_type="containers.Map")


def _table(one: _Objects) -> Column:
    settings = _settings(one.property("props"), _TABLE_VERSION)
    settings["VariableNames"], count = one.property("varnames"), int(_first(one.property("nrows")))
    index = {}
    if len(row_names := _items(one.property("rownames"))):
        index[next(iter(_names(settings, "DimensionNames")), "Row")] = row_names
    return _frame(one, "table", count, index, one.property("data"), settings)


def _timetable(one: _Objects) -> Column:
    """A timetable has the properties of a table under shorter names, and a time for each row."""
    stored = _settings(one.property("any"), _TIMETABLE_VERSION)
    if not {"arrayProps", "numRows", "rowTimes", "data", "dimNames"} <= stored.keys():
        raise _unusual()
    settings = _fields(stored["arrayProps"])
    for name, value in stored.items():
        name = re.sub("^(use)?(?:var|Var)(?!iable)", r"\1Variable", name)
        settings[re.sub("Orig$", "Original", re.sub("[dD]imNames", "DimensionNames", name))] = value
    count, session = int(_first(stored["numRows"])), one.subsystem.session
    if isinstance(times := single(stored["rowTimes"]), Table):
        if (regular := _regular_times(dict(times.fields), count, session)) is None:
            return left_out("timetable with a calendar step", 1, session, one.subsystem.file)
        times = regular
    index = {next(iter(_names(settings, "DimensionNames")), "Time"): _variable(times, count, session)}
    return _frame(one, "timetable", count, index, stored["data"], settings)


def _regular_times(fields: dict[str, Column], count: int, session: Session) -> Column | None:
    """The times that follow from an origin and a rate or a step; or None if that is in days or months."""
    if not {"origin", "specifiedAsRate", "sampleRate", "stepSize"} <= fields.keys() or count < 0:
        raise _unusual()
    origin = collect(fields["origin"])
    if not isinstance(origin, Dense) or origin.dtype.kind not in "mM":
        raise _unusual()
    unit, step = np.timedelta64(1, np.datetime_data(origin.dtype)[0]), 0.0  # type: ignore[call-overload]
    if not _first(fields["specifiedAsRate"]):
        if not isinstance(size := collect(fields["stepSize"]), Dense) or size.dtype.kind != "m":
            return None
        step = float(size.row(0) / unit)
    elif rate := _first(fields["sampleRate"]):
        step = float(np.timedelta64(1, "s") / unit) / rate
    if not (
        step
        and abs(int(np.asarray(origin).view(np.int64)[0]) + step * count) < _MAX_COUNT > abs(step) * count
    ):
        raise UnreadableError("its times are beyond the range of NumPy's")
    session.spend(8 * count)

    def batch(start: int, stop: int) -> Column:
        rows = np.arange(start, stop)
        offsets = rows * int(step) + np.round(rows * (step - int(step))).astype(np.int64)
        return origin.evolve(block=origin.row(0) + offsets * unit)

    return stepwise(count, session.budget.batch // 8, batch)


def _settings(struct: Column, known_version: int) -> dict[str, Column]:
    settings = _fields(struct)
    if "minCompatibleVersion" in settings and _first(settings["minCompatibleVersion"]) > known_version:
        raise UnreadableError("it was saved in a newer form than those that are known")
    return settings


def _names(settings: dict[str, Column], key: str) -> list[str]:
    """Names that older releases do not allow are saved apart, beside substitutes for those releases."""
    for each in (f"{key}2048", f"{key}Original"):
        if each in settings and f"use{each}" in settings and _first(settings[f"use{each}"]):
            return _text(_items(settings[each])).decode_all()
    return _text(_items(settings[key])).decode_all() if key in settings else []


def _frame(
    one: _Objects, name: str, count: int, index: dict[str, Column], cells: Column, settings: dict[str, Column]
) -> Column:
    """A table as one row. `index` has its row names or times, and `cells` a cell for each variable."""
    session, variables, data = one.subsystem.session, _names(settings, "VariableNames"), _items(cells)
    if len(set(variables)) != len(variables) or len(variables) != len(data) or not 0 <= count < 2**55:
        raise _unusual()
    columns: dict[str, Column] = {}
    for label, column in index.items():
        if len(column) != count:
            raise _unusual()
        columns[unused_name(label, variables)] = column

    def read(at: int, start: int, stop: int) -> list[Column]:
        return [sliced(_variable(single(sliced(data, at, at + 1)), count, session), start, stop)]

    # Each variable is opened only when it is read, so that one at a time is in memory.
    columns |= {each: Stream(count, partial(read, at), splittable=False) for at, each in enumerate(variables)}
    attrs = {}
    for key in filter(settings.__contains__, _TABLE_ATTRS + _TABLE_EXTRAS):
        if _is_empty(value := single(settings[key])):
            continue
        if key in _TABLE_EXTRAS or not one.is_variable:
            session.diagnostics.omit(
                f"{one.subsystem.file}: the property {key} of a MATLAB {name} is left out"
            )
        else:
            attrs[key] = value.row(0) if isinstance(value, Text) else _text(_items(value)).decode_all()
    return Ragged(np.array([0, count]), Table(columns, count, "frame"), source_type=name, attrs=attrs)


def _is_empty(row: Column) -> bool:
    return not row.fields if isinstance(row, Table) else isinstance(row, Ragged) and not len(row.items)


def _variable(row: Column, count: int, session: Session) -> Column:
    """A variable of a table as a column. One that has several columns gives an array for each row."""
    if isinstance(row, Text) and row.kind == "description":
        session.spend(count * len(row.items))
        return stepwise(count, 1 << 12, lambda start, stop: row.gather(Ranges.each(np.zeros(stop - start))))
    items, shape = row, [1]
    if type(row) is Ragged and not row.role:
        items = with_typed_empties(row.items, NUMBERS)
        shape = [len(items)] if row.shapes is None else np.asarray(row.shapes)[0].tolist()
    if len(items) == count or not count:
        return sliced(items, 0, count)
    if count > 1 and len(items) and shape[-1] != count:
        raise UnreadableError("a variable of a MATLAB table does not have the table's number of rows")
    session.require(48 * max(len(items), count), "a table's variable of several columns")
    order = np.arange(len(items)).reshape(-1, count).T.reshape(-1)
    shapes = np.tile(shape[:-1], (count, 1)) if len(shape) > 2 else None
    offsets = np.arange(count + 1) * (len(items) // count)
    return Ragged(offsets, collect(items).gather(Ranges.each(order)), shapes, source_type=row.source_type)


def _one_by_one(decode: Callable[[_Objects], Column], objects: _Objects) -> Column:
    rows = np.arange(len(objects))[:, None]
    return mixed(len(objects), [(row, decode(objects[row])) for row in rows])


# Each gives one row for each of some objects of its class.
CLASSES: dict[str, Callable[[_Objects], Column]] = {
    "string": _strings,
    "datetime": _datetimes,
    "duration": _durations,
    "categorical": partial(_one_by_one, _categorical),
    "containers.Map": partial(_one_by_one, _map),
    "table": partial(_one_by_one, _table),
    "timetable": partial(_one_by_one, _timetable),
}
