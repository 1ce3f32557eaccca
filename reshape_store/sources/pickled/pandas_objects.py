"""The frames, series, indexes and single values in pickles of pandas 1 to 3. pandas is not imported."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import to_python
from reshape_store.columns.ragged import text_column
from reshape_store.columns.streams import as_stream, sliced
from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.constructors import construct, require
from reshape_store.sources.numpy.headers import MalformedError
from reshape_store.sources.pickled import times
from reshape_store.sources.pickled.pandas_arrays import (
    CLOSED,
    INDEXES,
    PandasArrays,
    Values,
    index_parts,
    length_of,
)
from reshape_store.sources.pickled.pandas_rules import (
    counts_rows,
    index_names,
    label,
    marked_as_index,
    marked_missing,
)
from reshape_store.sources.pickled.states import array_of, members, short_name, text_of
from reshape_store.sources.python.arrays import whole
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Call,
    Fields,
    FileArray,
    Frame,
    Missing,
    Objects,
    Pairs,
    Series,
)
from reshape_store.sources.reshaping import read_whole
from reshape_store.sources.session import Session

# What a column of a frame takes in memory before it is read.
_COLUMN_COST = 1500
_MAX_ATTRIBUTE_VALUES = 10_000


def pandas_value(call: Call, session: Session) -> Any:
    name, arguments = short_name(call), call.arguments
    match name:
        case "NA" | "NaT" | "_nat_unpickle" | "__nat_unpickle":
            return Missing()
        case _ if type(call) is not Call:
            call.refuse()
        case "DataFrame" | "Series":
            return _Tables(session).frame(call)
        case "_unpickle_timestamp" | "Timestamp":
            return times.timestamp(arguments)
        case "_timedelta_unpickle" | "Timedelta":
            return times.timedelta(arguments)
        case "Period":
            require(len(arguments) == 3)
            return times.periods(Dense(np.array([times.counted(arguments[2], "i8")])), arguments[1])[0]
        case "Interval":
            require(len(arguments) == 3 and text_of(arguments[2]) in CLOSED)
            return Fields(["left", arguments[0], "right", arguments[1], "closed", arguments[2]])
    return _Tables(session).index(call) if name in INDEXES else _Tables(session).array(call)


class _Tables:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._arrays = PandasArrays(session)

    def array(self, call: Call) -> Series:
        return self._series(self._arrays.values(call))

    def index(self, call: Call) -> Series | Frame:
        """An index by itself is a column, or a table if it has a name or several levels."""
        given, levels = zip(*self._arrays.levels(call))
        if len(levels) == 1 and given[0] is None:
            return self._series(levels[0])
        columns = dict(zip(index_names(given, []), map(self._series, levels)))
        return Frame(length_of(levels[0]), len(columns), columns.copy, index_parts(call)[0][:80])

    def frame(self, call: Call) -> Frame:
        state, source_type = members(call.state), short_name(call)
        axes, blocks = _axes_and_blocks(state.get("_mgr", state.get("_data")))
        require(len(axes) == (1 if source_type == "Series" else 2))
        given, levels = zip(*self._arrays.levels(axes[-1]))
        length, attrs = length_of(levels[0]), self._attributes(state.get("attrs"))
        if source_type == "Series":
            require(len(blocks) == 1)
            name = state.get("_name", state.get("name"))
            names, blocks = (
                ["values" if name is None else label(name)],
                [(blocks[0][0], np.zeros(1, np.int64))],
            )
        else:
            axis_names, labels = zip(*self._arrays.levels(axes[0]))
            names = self._labels(labels)
            if any(each is not None for each in axis_names):
                attrs.setdefault(
                    "column_levels", [None if each is None else label(each) for each in axis_names]
                )
        columns = self._columns(blocks, len(names), length)
        index = dict(zip(index_names(given, names), map(self._series, levels)))
        if len(given) == 1 and given[0] is None and (names or not length) and self._counts_rows(levels[0]):
            index = {}
        elif len(given) == 1 and given[0] is not None:
            ((key, level),) = index.items()
            index[key] = Series(
                length, lambda elements: marked_as_index(level.column(elements), key), level.objects
            )
        fields = index | dict(zip(names, columns))
        return Frame(length, len(fields), fields.copy, source_type, attrs)

    def _counts_rows(self, index: Values) -> bool:
        return not index.items if isinstance(index, Objects) else counts_rows(index, self._session)

    def _columns(self, blocks: list[tuple[Any, Any]], width: int, length: int) -> list[Series]:
        """A block is a matrix with a row for each of some columns, and the positions of those."""
        found: dict[int, Series] = {}
        for array, placement in blocks:
            values, positions = self._arrays.values(array), self._positions(placement, width)
            require(length_of(values) == len(positions) * length and found.keys().isdisjoint(positions))
            self._session.spend(0, 0.1)
            for row, position in enumerate(positions):
                found[position] = self._series(values, row * length, (row + 1) * length)
        require(sorted(found) == list(range(width)))
        return [found[at] for at in range(width)]

    def _positions(self, placement: Any, width: int) -> Sequence[int]:
        if short_name(placement) == "slice":
            require(all(each is None or type(each) is int for each in placement.arguments))
            return construct(lambda: range(width)[slice(*placement.arguments)])
        array = array_of(placement, "i")
        require(len(array.shape) == 1 and array.shape[0] <= width)
        return list(whole(array, self._session).tolist())

    def _series(self, values: Values, start: int = 0, stop: int | None = None) -> Series:
        end = length_of(values) if stop is None else stop

        def objects() -> Sequence[Any]:
            assert isinstance(values, Objects)
            return marked_missing(values.items[start:end])

        def column(elements: Callable[[Any], Column]) -> Column:
            self._session.spend(8 * (end - start))
            if not isinstance(values, Objects):
                return sliced(values, start, end)
            return as_stream(elements(Objects((end - start,), objects())) if start < end else text_column([]))

        return Series(end - start, column, objects if isinstance(values, Objects) else None)

    def _labels(self, levels: Sequence[Values]) -> list[str]:
        width = length_of(levels[0])
        self._session.spend(_COLUMN_COST * width)
        self._session.require(_COLUMN_COST * width, f"its list of {width:,} columns")
        parts = zip(*map(self._label_values, levels))
        return [label(each if len(levels) > 1 else each[0]) for each in parts]

    def _label_values(self, level: Values) -> Sequence[Any]:
        if isinstance(level, Objects):
            return level.items
        column = read_whole(level, self._session, "its labels")
        if isinstance(column, Dense) and "timezone" in level.attrs:
            zone = times.named_zone(level.attrs["timezone"])
            return [times.zoned_text(each, zone).replace("T", " ") for each in np.asarray(column)]
        return [_as_label(each) for each in to_python(column)]

    def _attributes(self, attrs: Any) -> dict[str, Any]:
        """A frame's `attrs`, which may hold text, numbers, and lists and dictionaries of them."""
        count = 0

        def plain(value: Any) -> Any:
            nonlocal count
            if (count := count + 1) > _MAX_ATTRIBUTE_VALUES:
                raise UnreadableError(
                    f"its `attrs` hold over {_MAX_ATTRIBUTE_VALUES:,} values, which is the limit"
                )
            if type(value) is Pairs:
                return {label(key): plain(each) for key, each in zip(value[::2], value[1::2])}
            if isinstance(value, list | tuple):
                return list(map(plain, value))
            if isinstance(value, ArrayRef | FileArray | np.ndarray):
                return whole(array_of(value, "biuf"), self._session).tolist()
            value = value.item() if isinstance(value, np.generic) and value.dtype.kind in "biuf" else value
            if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 1 << 64):
                return value
            try:
                text = label(value)
            except UnreadableError:
                raise UnreadableError("its `attrs` hold a value that is no text, number or time") from None
            self._session.spend(len(text))
            return text

        return dict(plain(attrs)) if type(attrs) is Pairs else {}


def _as_label(value: Any) -> Any:
    """A label that was read from a column, in the form in which `label` shows it as pandas does."""
    if isinstance(value, dict) and list(value) == ["left", "right", "closed"]:
        opening, closing = (
            "(["[value["closed"] in ("left", "both")],
            ")]"[value["closed"] in ("right", "both")],
        )
        return f"{opening}{_as_label(value['left'])}, {_as_label(value['right'])}{closing}"
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] in ("s", "ms", "us", "ns"):
        is_exact = (rounded := value.astype("M8[us]")) == value
        return rounded.item() if is_exact else str(value).replace("T", " ")
    return math.nan if value is None else value


def _axes_and_blocks(manager: Any) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """A block manager's indexes, and the values and the placement of each of its blocks."""
    if short_name(manager) in ("BlockManager", "SingleBlockManager"):
        match manager.arguments, manager.state:
            case _, (_, _, _, Pairs() as versions):
                state = members(members(versions).get("0.14.1"))
                require(type(state.get("axes")) is type(state.get("blocks")) is list)
                blocks = map(members, state["blocks"])
                return state["axes"], [(each.get("values"), each.get("mgr_locs")) for each in blocks]
            case (tuple(calls) | list(calls), list(axes), *_), None:
                return axes, list(map(_block, calls))
    raise UnreadableError(
        "it is a frame or a series in a form that pandas 1 to 3 do not write",
        hint="if you trust the file, load it with pandas, and pass the data to `rs.save`",
    )


def _block(call: Any) -> tuple[Any, Any]:
    match short_name(call), getattr(call, "arguments", ()):
        # pandas 1.3 wraps `new_block` in a partial function.
        case (("_unpickle_block" | "new_block"), (values, placement, *_)) | (
            "partial",
            (Call(), values, placement),
        ):
            return values, placement
    raise MalformedError
