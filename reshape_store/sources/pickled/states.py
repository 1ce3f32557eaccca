"""Take apart the states of pickled objects, whose contents may be anything."""

from typing import Any

import numpy as np

from reshape_store.sources.numpy.constructors import Span, bytes_of, require
from reshape_store.sources.numpy.regions import InMemory, InRegion, Region
from reshape_store.sources.python.arrays import Plain
from reshape_store.sources.python.placeholders import ArrayRef, Call, FileArray, Pairs


def members(state: Any) -> dict[str, Any]:
    """The members of a pickled dictionary that have text keys."""
    require(type(state) is Pairs)
    return {key: value for key, value in zip(state[::2], state[1::2]) if type(key) is str}


def short_name(value: Any) -> str:
    """The name of a call without its module, which differs between releases. Empty for any other value."""
    return value.name.rpartition(".")[2] if isinstance(value, Call) else ""


def text_of(value: Any) -> str:
    text = value.load() if type(value) is Span else value
    require(type(text) is str)
    return str(text)


def region_of(data: Any) -> Region:
    """A value that must be bytes. Long ones stay in the file."""
    if type(data) is Span:
        return InRegion(data.region, data.offset, data.size)
    return InMemory(np.frombuffer(bytes_of(data), np.uint8))


def count_of(value: Any) -> int:
    require((type(value) is int or isinstance(value, np.integer)) and 0 <= value < 1 << 56)
    return int(value)


def array_of(value: Any, kinds: str) -> Plain:
    """A value that must be an array whose dtype is of one of these kinds."""
    array: Plain = value.table.array(value) if isinstance(value, ArrayRef) else value
    require(isinstance(array, np.ndarray | FileArray) and array.dtype.kind in kinds)
    return array
