"""The arrays and indexes in pickles of pandas 1 to 3, as flat columns whose elements stay in the file."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import Table
from reshape_store.columns.source_type import zoned_type
from reshape_store.columns.streams import Stream, as_stream, stepwise, transformed
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.numpy.constructors import construct, require
from reshape_store.sources.pickled.arrow_arrays import arrow_column
from reshape_store.sources.pickled.pandas_rules import marked_missing, taken
from reshape_store.sources.pickled.states import array_of, count_of, members, short_name, text_of
from reshape_store.sources.pickled.times import periods, zone_name
from reshape_store.sources.python.addresses import Addresses
from reshape_store.sources.python.arrays import elements_of, whole
from reshape_store.sources.python.loading import Loader
from reshape_store.sources.python.placeholders import Call, Objects, Pairs, not_plain_data
from reshape_store.sources.python.rows import Rows
from reshape_store.sources.reshaping import (
    categorical,
    integers,
    read_rows,
    read_whole,
    rows_per_batch,
    with_missing,
)
from reshape_store.sources.session import Session

# The elements of an array: Python objects, whose column depends on where they are used, or any others.
Values = Objects | Column

INDEXES = (
    "_new_Index",
    "_new_DatetimeIndex",
    "_new_TimedeltaIndex",
    "_new_PeriodIndex",
    "_new_IntervalIndex",
)
CLOSED = ("left", "right", "both", "neither")
_MASKED = ("IntegerArray", "FloatingArray", "BooleanArray")
_ARROW = ("ArrowStringArray", "ArrowStringArrayNumpySemantics", "ArrowExtensionArray")
_WRAPPERS = ("StringArray", "StringArrayNumpySemantics", "NumpyExtensionArray", "PandasArray")
# An index of categories that are intervals of zoned times is the deepest that pandas makes.
_MAX_DEPTH = 8


def length_of(values: Values) -> int:
    return len(values.items) if isinstance(values, Objects) else len(values)


def index_parts(index: Any) -> tuple[str, dict[str, Any]]:
    """The name of an index's class, and its members."""
    require(isinstance(index, Call))
    if short_name(index) not in INDEXES:
        index.refuse()
    require(len(index.arguments) == 2)
    cls, parts = index.arguments
    return short_name(cls), members(parts)


class PandasArrays:
    def __init__(self, session: Session) -> None:
        self._session = session

    def values(self, array: Any, depth: int = 0) -> Values:
        """The flat elements of a NumPy array, an extension array, or an index with one level."""
        require(depth < _MAX_DEPTH)
        if isinstance(array, Objects):
            return array
        if not isinstance(array, Call):
            return self._plain(array, "biufcmMSUV")
        if not array.name.startswith("pandas."):
            array.refuse()
        if short_name(array) in INDEXES:
            return self._index(*index_parts(array), depth + 1)
        name, state = _class_and_state(array)
        if name in _MASKED:
            return self._masked(state)
        if name in _ARROW:
            return arrow_column(state.get("_pa_array", state.get("_data")), self._session)
        data = state.get("_ndarray", state.get("_codes", state.get("_data")))
        dtype: Any = state.get("_dtype")
        match name:
            case "DatetimeArray" | "TimedeltaArray":
                zone = members(dtype.state).get("tz") if isinstance(dtype, Call) else None
                return _zoned(self._plain(data, "mM"), zone, array_of(data, "mM").dtype)
            case "PeriodArray":
                require(isinstance(dtype, Call))
                frequency = dtype.arguments[0] if dtype.arguments else members(dtype.state).get("freq")
                return self._periods(data, frequency)
            case "Categorical":
                details = members(dtype.state) if isinstance(dtype, Call) else {}
                categories = self.in_memory(details.get("categories"), depth + 1, "its categories")
                decode = functools.partial(categorical, categories, details.get("ordered") is True)
                return transformed(self._plain(data, "i"), decode).evolve(source_type="category")
            case "IntervalArray":
                details = members(dtype.state) if isinstance(dtype, Call) else {}
                closed = state.get("_closed") if details.get("closed") is None else details["closed"]
                return self._intervals(state.get("_left"), state.get("_right"), closed, depth + 1)
            case "SparseArray":
                return self._sparse(state)
        if name not in _WRAPPERS:
            array.refuse()
        return self.values(data, depth + 1)

    def levels(self, index: Any) -> list[tuple[Any, Values]]:
        """The name and the values of each level of an index."""
        cls, parts = index_parts(index)
        if cls != "MultiIndex":
            return [(parts.get("name"), self.values(index))]
        levels, codes, names = (
            _listed(each)
            for each in (parts.get("levels"), parts.get("codes", parts.get("labels")), parts.get("names"))
        )
        require(len(levels) == len(codes) == len(names) > 0)
        self._session.spend(0, len(levels) / 4)
        found: list[tuple[Any, Values]] = []
        for name, level, own in zip(names, levels, codes):
            values = self.in_memory(level, 1, "a level of its index")
            column = transformed(self._plain(own, "i"), functools.partial(taken, values))
            found.append((name, column.evolve(source_type=values.source_type, attrs=values.attrs)))
        require(len({length_of(values) for _, values in found}) == 1)
        return found

    def in_memory(self, array: Any, depth: int, what: str) -> Column:
        values = self._column(self.values(array, depth))
        self._session.spend(8 * len(values))
        return read_whole(values, self._session, what).evolve(attrs=values.attrs)

    def _column(self, values: Values) -> Column:
        if not isinstance(values, Objects):
            return values
        rows = Rows(Loader(self._session, from_file=True, may_share=False), Addresses())
        return rows.column(marked_missing(values.items), ()) if values.items else text_column([])

    def _plain(self, array: Any, kinds: str) -> Stream:
        return elements_of(array_of(array, kinds), self._session)

    def _index(self, cls: str, parts: dict[str, Any], depth: int) -> Values:
        data = parts.get("data")
        if cls == "RangeIndex":
            return self._range(*(parts.get(name) for name in ("start", "stop", "step")))
        if cls == "IntervalIndex":
            return self._intervals(parts.get("left"), parts.get("right"), parts.get("closed", "right"), depth)
        if cls == "PeriodIndex" and not isinstance(data, Call):
            return self._periods(data, parts.get("freq"))
        if cls == "DatetimeIndex" and not isinstance(data, Call):
            return _zoned(self._plain(data, "M"), parts.get("tz"), array_of(data, "M").dtype)
        return self.values(data, depth)

    def _range(self, *bounds: Any) -> Column:
        require(all(type(each) is int or isinstance(each, np.integer) for each in bounds))
        require(all(-(1 << 63) <= each < 1 << 63 for each in bounds))
        numbers = construct(range, *map(int, bounds))
        length = count_of(construct(len, numbers))
        self._session.spend(length)
        return stepwise(
            length,
            rows_per_batch(self._session),
            lambda a, b: Dense(np.arange(a, b) * numbers.step + numbers.start),
        )

    def _masked(self, state: dict[str, Any]) -> Column:
        data, mask = self._plain(state.get("_data"), "biuf"), self._plain(state.get("_mask"), "b")
        name = array_of(state["_data"], "biuf").dtype.name
        source_type = "boolean" if name == "bool" else name.capitalize().replace("Ui", "UI")
        return self._paired(
            data, mask, lambda values, flags: with_missing(values, integers(flags).view(np.uint8) != 0)
        ).evolve(source_type=source_type)

    def _periods(self, ordinals: Any, frequency: Any) -> Column:
        source_type = periods(Dense(np.empty(0, np.int64)), frequency).source_type
        column = transformed(self._plain(ordinals, "i"), lambda part: periods(part, frequency))
        return column.evolve(source_type=source_type)

    def _intervals(self, left: Any, right: Any, closed: Any, depth: int) -> Column:
        require(text_of(closed) in CLOSED)
        lefts, rights = (self._column(self.values(each, depth + 2)) for each in (left, right))

        def table(left: Column, right: Column) -> Column:
            ends = Categorical(np.zeros(len(left), np.int8), text_column([closed]))
            return Table({"left": left, "right": right, "closed": ends}, len(left))

        return self._paired(lefts, rights, table).evolve(source_type="interval")

    def _paired(self, first: Column, second: Column, join: Callable[[Column, Column], Column]) -> Stream:
        require(len(first) == len(second))

        def read(start: int, stop: int) -> Iterator[Column]:
            for batch in as_stream(first).read(start, stop):
                yield join(batch, read_rows(second, start, start + len(batch)))
                start += len(batch)

        return Stream(len(first), read, splittable=False)

    def _sparse(self, state: dict[str, Any]) -> Values:
        """A sparse array with its fill value written out."""
        session, index = self._session, state.get("_sparse_index")
        dtype: Any = state.get("_dtype")
        require(isinstance(dtype, Call))
        fill, stored = members(dtype.state).get("_fill_value"), state.get("_sparse_values")
        require(
            (short_name(index), len(getattr(index, "arguments", ()))) in (("IntIndex", 2), ("BlockIndex", 3))
        )
        assert isinstance(index, Call)
        length = count_of(index.arguments[0])
        starts, *sizes = (
            whole(array_of(each, "i"), session).astype(np.int64).ravel() for each in index.arguments[1:]
        )
        count = (
            len(stored.items) if isinstance(stored, Objects) else math.prod(array_of(stored, "biufcmM").shape)
        )
        require(not sizes or (len(sizes[0]) == len(starts) and ((sizes[0] >= 0) & (sizes[0] <= count)).all()))
        runs = Ranges(starts, sizes[0]) if sizes else Ranges.each(starts)
        require(runs.total == count)
        positions = runs.indices()
        require((np.diff(positions, prepend=-1, append=length) > 0).all())
        session.spend(8 * length)
        if isinstance(stored, Objects):
            session.require(16 * length, "a sparse column of objects")
            items = [fill] * length
            for at, each in zip(positions.tolist(), stored.items):
                items[at] = each
            return Objects((length,), items)
        values = whole(array_of(stored, "biufcmM"), session).ravel()
        is_missing = (
            isinstance(fill, Call)
            or fill is None
            or (isinstance(fill, float) and fill != fill and values.dtype.kind not in "fc")
        )
        require(is_missing or isinstance(fill, int | float | complex | np.generic))
        blank = np.zeros((), values.dtype) if is_missing else construct(np.array, fill, values.dtype)

        def batch(start: int, stop: int) -> Column:
            a, b = positions.searchsorted([start, stop])
            filled, is_filled = np.full(stop - start, blank), np.full(stop - start, is_missing)
            filled[positions[a:b] - start], is_filled[positions[a:b] - start] = values[a:b], False
            return with_missing(Dense(filled), is_filled)

        return stepwise(length, rows_per_batch(session), batch)


def _class_and_state(array: Call) -> tuple[str, dict[str, Any]]:
    """An extension array's class and members. Since pandas 1.3, most are pickled as a dtype and an array."""
    name, state = short_name(array), array.state
    if name.startswith("__pyx_unpickle_") and array.arguments:
        name = short_name(array.arguments[0])
    match state:
        case Pairs():
            return name, members(state)
        case tuple((Pairs() as own,)):
            return name, members(own)
        case tuple((dtype, data, *_)):
            return name, {"_dtype": dtype, "_ndarray": data}
    raise not_plain_data(array.name)


def _listed(value: Any) -> list[Any]:
    if short_name(value) == "FrozenList" and value.arguments:
        value = value.arguments[0]
    require(type(value) in (list, tuple))
    return list(value)


def _zoned(times: Stream, zone: Any, dtype: np.dtype[Any]) -> Column:
    if zone is None:
        return times
    name = zone_name(zone)
    # The type names the zone too, since a column inside rows keeps no attributes.
    source_type = zoned_type(np.datetime_data(dtype)[0], name)
    column = transformed(times, lambda part: part.evolve(source_type=source_type))
    return column.evolve(source_type=source_type, attrs={"timezone": name})
