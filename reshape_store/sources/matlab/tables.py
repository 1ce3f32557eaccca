"""Decode MATLAB's tables and timetables as data frames."""

import re
from functools import partial

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.streams import (
    Stream,
    sliced,
    stepwise,
)
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.matlab.empties import with_typed_empties
from reshape_store.sources.matlab.properties import (
    MAX_COUNT,
    Instances,
    fields_of,
    first_number,
    items_of,
    left_out,
    text_of,
    unusual,
)
from reshape_store.sources.matlab.values import (
    NUMBERS,
    single,
)
from reshape_store.sources.session import Session

_TABLE_VERSION, _TIMETABLE_VERSION = 5, 7
_TABLE_ATTRS = ("Description", "VariableDescriptions", "VariableUnits", "VariableContinuity")
_TABLE_EXTRAS = ("UserData", "CustomProps", "VariableCustomProps", "rowEvents")


def table_row(one: Instances) -> Column:
    settings = _settings(one.property("props"), _TABLE_VERSION)
    settings["VariableNames"], count = one.property("varnames"), int(first_number(one.property("nrows")))
    index = {}
    if len(row_names := items_of(one.property("rownames"))):
        index[next(iter(_names(settings, "DimensionNames")), "Row")] = row_names
    return _frame(one, "table", count, index, one.property("data"), settings)


def timetable_row(one: Instances) -> Column:
    """A timetable has the properties of a table under shorter names, and a time for each row."""
    stored = _settings(one.property("any"), _TIMETABLE_VERSION)
    if not {"arrayProps", "numRows", "rowTimes", "data", "dimNames"} <= stored.keys():
        raise unusual()
    settings = fields_of(stored["arrayProps"])
    for name, value in stored.items():
        name = re.sub("^(use)?(?:var|Var)(?!iable)", r"\1Variable", name)
        settings[re.sub("Orig$", "Original", re.sub("[dD]imNames", "DimensionNames", name))] = value
    count, session = int(first_number(stored["numRows"])), one.subsystem.session
    if isinstance(times := single(stored["rowTimes"]), Table):
        if (regular := _regular_times(dict(times.fields), count, session)) is None:
            return left_out("timetable with a calendar step", 1, session, one.subsystem.file)
        times = regular
    index = {next(iter(_names(settings, "DimensionNames")), "Time"): _variable(times, count, session)}
    return _frame(one, "timetable", count, index, stored["data"], settings)


def _regular_times(fields: dict[str, Column], count: int, session: Session) -> Column | None:
    """The times that follow from an origin and a rate or a step; or None if that is in days or months."""
    if not {"origin", "specifiedAsRate", "sampleRate", "stepSize"} <= fields.keys() or count < 0:
        raise unusual()
    origin = collect(fields["origin"])
    if not isinstance(origin, Dense) or origin.dtype.kind not in "mM":
        raise unusual()
    unit, step = np.timedelta64(1, np.datetime_data(origin.dtype)[0]), 0.0  # type: ignore[call-overload]
    if not first_number(fields["specifiedAsRate"]):
        if not isinstance(size := collect(fields["stepSize"]), Dense) or size.dtype.kind != "m":
            return None
        step = float(size.row(0) / unit)
    elif rate := first_number(fields["sampleRate"]):
        step = float(np.timedelta64(1, "s") / unit) / rate
    if not (
        step and abs(int(np.asarray(origin).view(np.int64)[0]) + step * count) < MAX_COUNT > abs(step) * count
    ):
        raise UnreadableError("its times are beyond the range of NumPy's")
    session.spend(8 * count)

    def batch(start: int, stop: int) -> Column:
        rows = np.arange(start, stop)
        offsets = rows * int(step) + np.round(rows * (step - int(step))).astype(np.int64)
        return origin.evolve(block=origin.row(0) + offsets * unit)

    return stepwise(count, session.budget.batch // 8, batch)


def _settings(struct: Column, known_version: int) -> dict[str, Column]:
    settings = fields_of(struct)
    if "minCompatibleVersion" in settings and first_number(settings["minCompatibleVersion"]) > known_version:
        raise UnreadableError("it was saved in a newer form than those that are known")
    return settings


def _names(settings: dict[str, Column], key: str) -> list[str]:
    """Names that older releases do not allow are saved apart, beside substitutes for those releases."""
    for each in (f"{key}2048", f"{key}Original"):
        if each in settings and f"use{each}" in settings and first_number(settings[f"use{each}"]):
            return text_of(items_of(settings[each])).decode_all()
    return text_of(items_of(settings[key])).decode_all() if key in settings else []


def _frame(
    one: Instances,
    name: str,
    count: int,
    index: dict[str, Column],
    cells: Column,
    settings: dict[str, Column],
) -> Column:
    """A table as one row. `index` has its row names or times, and `cells` a cell for each variable."""
    session, variables, data = one.subsystem.session, _names(settings, "VariableNames"), items_of(cells)
    if len(set(variables)) != len(variables) or len(variables) != len(data) or not 0 <= count < 2**55:
        raise unusual()
    columns: dict[str, Column] = {}
    for label, column in index.items():
        if len(column) != count:
            raise unusual()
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
            attrs[key] = value.row(0) if isinstance(value, Text) else text_of(items_of(value)).decode_all()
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
