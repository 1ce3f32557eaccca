"""The elements of NumPy arrays as columns, for every dtype that holds no objects."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import as_bytes
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text, text_column
from reshape_store.columns.records import Table
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import offsets_of


@functools.lru_cache(1024)
def label(dtype: np.dtype[Any]) -> str:
    """A dtype's name without its byte order, padding and text widths, which do not affect its column."""
    if dtype.names is not None:
        return f"{{{', '.join(f'{name!r}: {label(dtype[name])}' for name in dtype.names)}}}"
    if dtype.subdtype:
        return f"{label(dtype.base)}{list(dtype.shape)}"
    return {"U": "str", "S": "bytes"}.get(dtype.kind, dtype.name)


def elements_column(values: NDArray[Any]) -> Column:
    """A 1-d array as a column."""
    dtype = values.dtype
    if dtype.names is not None:
        return Table({name: _field(values[name]) for name in checked_names(dtype.names)}, len(values))
    if not dtype.isnative:
        values = values.astype(dtype.newbyteorder("="))
    if dtype.kind == "U":
        return _unicode(values)
    if dtype.kind == "S":
        lengths, data = _unpadded(values, np.uint8)
        return Text(offsets_of(lengths), Dense(data), kind="bytes")
    if dtype.kind == "V":
        data = as_bytes(values) if dtype.itemsize else np.empty(0, np.uint8)
        return Text(np.arange(len(values) + 1) * dtype.itemsize, Dense(data), kind="bytes")
    if dtype.kind == "c" and dtype.itemsize > 16:
        return Table(
            {"real": elements_column(values.real), "imag": elements_column(values.imag)}, len(values)
        )
    if dtype.kind == "f" and dtype.itemsize > 8:
        # Zarr has no such type. The shortest digits that read back to the same number stand for it.
        return text_column([np.format_float_scientific(each) for each in values], "bigfloat")
    if dtype.kind not in "biufcmM":
        raise UnreadableError(f"its dtype, {dtype}, is not one of NumPy's own")
    return Dense(np.ascontiguousarray(values))


def strings_column(strings: list[str]) -> Text:
    joined = "".join(strings)
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    if joined.isascii():
        return Text(offsets_of(lengths), Dense(np.frombuffer(joined.encode(), np.uint8)))
    return _utf8(lengths, np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32))


def checked_names(names: Sequence[str]) -> Sequence[str]:
    try:
        "".join(names).encode(errors="surrogateescape")
    except UnicodeError:
        raise UnreadableError("it has a name with a code point that UTF-8 cannot express") from None
    return names


def _field(values: NDArray[Any]) -> Column:
    """The column for one field of a structured array, which may have an array in each row."""
    count, *shape = values.shape
    items = elements_column(values.reshape(-1))
    if not shape:
        return items
    if isinstance(items, Dense):
        return Dense(items.block.reshape(values.shape), (len(shape),))
    shapes = np.tile(shape, (count, 1)) if len(shape) > 1 else None
    return Ragged(np.arange(count + 1) * math.prod(shape), items, shapes)


def _unpadded(values: NDArray[Any], unit: type[np.unsignedinteger[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each string's length and all their characters. As in NumPy, trailing zeros are padding."""
    if not values.nbytes:
        return np.zeros(len(values), np.int64), np.empty(0, unit)
    values = np.require(values, requirements=["C", "A"])
    grid, lengths = values.view(unit).reshape(len(values), -1), np.strings.str_len(values)
    return lengths, grid[np.arange(grid.shape[1]) < lengths[:, None]]


def _unicode(values: NDArray[Any]) -> Text:
    lengths, points = _unpadded(values, np.uint32)
    if points.max(initial=0) < 0x80:
        return Text(offsets_of(lengths), Dense(points.astype(np.uint8)))
    return _utf8(lengths, points)


def _utf8(lengths: NDArray[Any], points: NDArray[Any]) -> Text:
    try:
        data = points.tobytes().decode("utf-32-le", "surrogatepass").encode(errors="surrogateescape")
    except UnicodeError:
        raise UnreadableError("it holds text with a code point that UTF-8 cannot express") from None
    widths = np.ones(len(points), np.uint8)
    for threshold in (0x80, 0x800, 0x10000):
        widths += points >= threshold
    # Python's surrogate escapes for bytes that were not UTF-8 become those bytes again.
    widths[points >> 8 == 0xDC] = 1
    return Text(offsets_of(widths)[offsets_of(lengths)], Dense(np.frombuffer(data, np.uint8)))
