"""Convert NumPy arrays to nested lists of Python scalars."""

import datetime
import math
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError

# How to interpret numbers for which NumPy has no dtype.
Meaning = Literal["time", "int128", "uint128"]

# The rows of an empty array take no space in a file, but each becomes a list.
_MAX_EMPTY_LISTS = 1 << 26


def plain_numbers(array: NDArray[Any], meaning: Meaning | None) -> Any:
    """Return `array.tolist()`, but with exact times and 128-bit integers."""
    if not array.size:
        check_empty_rows([array.shape])
    if meaning in ("int128", "uint128"):
        high = array[..., 1].astype(np.int64 if meaning == "int128" else np.uint64)
        return np.array(array[..., 0].astype(object) + high.astype(object) * 2**64, object).tolist()
    if array.dtype.kind not in "mM":
        return array.tolist()
    return nest([_python_time(value, meaning) for value in array.reshape(-1)], array.shape)


def _python_time(value: Any, meaning: Meaning | None) -> Any:
    """Return a `datetime` object if one can hold the value exactly, or else the NumPy scalar."""
    plain = value.item()
    if isinstance(plain, int) and np.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        plain = coarse.item() if coarse == value else plain
    if isinstance(plain, int):
        return value
    if meaning == "time" and plain is not None:
        return (datetime.datetime.min + plain).time() if plain.days == 0 else value
    return plain


def check_empty_rows(shapes: Iterable[Sequence[int]]) -> None:
    """Raise if empty arrays of these shapes would become too many empty lists."""
    count = sum(math.prod(takewhile(bool, shape)) for shape in shapes if 0 in shape[1:])
    if count > _MAX_EMPTY_LISTS:
        raise UnreadableError(
            f"an empty array would become {count:,} empty lists, and the limit is {_MAX_EMPTY_LISTS:,}"
        )


def nest(flat: list[Any], shape: Sequence[int]) -> Any:
    """Reshape a flat list into nested lists."""
    if len(shape) < 2:
        return flat if shape else flat[0]
    size = math.prod(shape[1:])
    return [nest(flat[i * size : (i + 1) * size], shape[1:]) for i in range(shape[0])]
