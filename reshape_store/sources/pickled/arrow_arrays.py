"""Pickled Arrow arrays, in which pandas 3 keeps its text. Their buffers stay in the file."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.source_type import zoned_type
from reshape_store.columns.streams import Stream, chained, stepwise
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import cuts
from reshape_store.sources.numpy.constructors import require
from reshape_store.sources.numpy.regions import Region
from reshape_store.sources.pickled.states import count_of, region_of, short_name, text_of
from reshape_store.sources.pickled.times import zone_name
from reshape_store.sources.python.placeholders import Call
from reshape_store.sources.reshaping import read_rows, rows_per_batch, with_missing
from reshape_store.sources.session import Session

_DTYPES = {"halffloat": "f2", "float": "f4", "double": "f8"}
_UNIT = "(s|ms|us|ns)"


def arrow_column(array: Any, session: Session) -> Column:
    match short_name(array), getattr(array, "arguments", ()):
        case "_restore_array", (data,):
            return _column(data, session)
        case "chunked_array", (list(chunks), *_):
            require(all(short_name(each) == "_restore_array" for each in chunks))
            return chained([arrow_column(each, session) for each in chunks])
    raise UnreadableError("it is an Arrow array in an unknown form")


def _column(data: Any, session: Session) -> Column:
    require(type(data) is tuple and len(data) >= 6 and type(data[4]) is type(data[5]) is list)
    arrow_type, length, _, first, buffers, children, *_ = data
    length, first, buffers = count_of(length), count_of(first), [*buffers[:3], None, None, None]
    session.spend(length, 0.1)
    step = rows_per_batch(session)
    name, validity, values = _type_name(arrow_type), _buffer(buffers[0]), _buffer(buffers[1])

    def masked(column: Column, start: int) -> Column:
        return with_missing(column, ~_bits(validity, start, start + len(column))) if validity.size else column

    if not re.fullmatch("(large_)?(string|binary|list)", name):
        decode, common = _decoder(name, arrow_type, values)
        return stepwise(
            length, step, lambda a, b: masked(decode(first + a, first + b).evolve(**common), first + a)
        ).evolve(**common)

    width = "<i8" if name.startswith("large") else "<i4"
    text = _buffer(buffers[2])
    require(len(children) == name.endswith("list"))
    items = _column(children[0], session) if children else None

    def rows(start: int, stop: int) -> Iterator[Column]:
        offsets = (
            _numbers(values, width, start, stop + 1).astype(np.int64)
            if start < stop
            else np.zeros(1, np.int64)
        )
        require(offsets.min() >= 0 and (np.diff(offsets) >= 0).all())
        require(offsets[-1] <= (text.size if items is None else len(items)))
        for a, b in cuts(offsets, session.budget.batch // (1 if items is None else 8)):
            begin, end = int(offsets[a]), int(offsets[b])
            session.require((end - begin) * (2 if items is None else 16), "one of its rows")
            own = offsets[a : b + 1] - begin
            if items is None:
                kind: Any = "string" if name.endswith("string") else "bytes"
                yield masked(Text(own, Dense(_numbers(text, "u1", begin, end)), kind=kind), start + a)
            else:
                yield masked(Ragged(own, read_rows(items, begin, end)), start + a)

    def read(start: int, stop: int) -> Iterator[Column]:
        for at in range(start, max(stop, start + 1), step):
            yield from rows(first + at, first + min(at + step, stop))

    return Stream(length, read)


def _type_name(arrow_type: Any) -> str:
    require(type(arrow_type) is Call)
    name = short_name(arrow_type)
    return text_of((*arrow_type.arguments, None)[0]) if name == "type_for_alias" else name.rstrip("_")


def _decoder(
    name: str, arrow_type: Call, values: Region
) -> tuple[Callable[[int, int], Column], dict[str, Any]]:
    """A function that reads a range of values of a fixed width, and what their column says of their type."""
    common: dict[str, Any] = {}
    if name == "bool":
        return lambda a, b: Dense(_bits(values, a, b)), common
    if name == "date32[day]":
        return lambda a, b: Dense(_numbers(values, "<i4", a, b).astype("M8[D]")), common
    if name == "timestamp":
        require(
            len(arrow_type.arguments) == 2 and re.fullmatch(_UNIT, unit := text_of(arrow_type.arguments[0]))
        )
        dtype = f"M8[{unit}]"
        if arrow_type.arguments[1] is not None:
            zone = re.sub("^(?=[+-])", "UTC", zone_name(arrow_type.arguments[1]))
            common = {"source_type": zoned_type(unit, zone), "attrs": {"timezone": zone}}
    elif re.fullmatch(rf"duration\[{_UNIT}\]", name):
        dtype = name.replace("duration", "m8")
    elif name in _DTYPES or re.fullmatch("u?int(8|16|32|64)", name):
        dtype = _DTYPES.get(name, name)
    else:
        raise UnreadableError(
            f"it is an Arrow array of the type {name[:80]}, which is not read from a pickle",
            hint="if you trust the file, load it with pandas, and pass the frame to `rs.save`",
        )
    return lambda a, b: Dense(_numbers(values, dtype, a, b)), common


def _buffer(buffer: Any) -> Region:
    if buffer is not None:
        require(short_name(buffer) == "py_buffer" and len(buffer.arguments) == 1)
    return region_of(b"" if buffer is None else buffer.arguments[0])


def _numbers(buffer: Region, dtype: str, start: int, stop: int) -> NDArray[Any]:
    size = np.dtype(dtype).itemsize
    require(stop * size <= buffer.size or start == stop)
    return (
        buffer.read(start * size, (stop - start) * size).view(dtype) if start < stop else np.empty(0, dtype)
    )


def _bits(buffer: Region, start: int, stop: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(_numbers(buffer, "u1", start // 8, -(-stop // 8)), bitorder="little")
    return bits[start % 8 :][: stop - start].view(bool)
