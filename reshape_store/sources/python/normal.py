"""Bring any value to one of the few types that columns are made from, or refuse it by name."""

import dataclasses
import datetime
import decimal
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.records import Keyed
from reshape_store.columns.references import ObjectRow, ObjectTuple
from reshape_store.errors import UnreadableError
from reshape_store.sources.python.dtypes import elements_column
from reshape_store.sources.python.frames import frame_of, has_plain_index, series_of
from reshape_store.sources.python.packed import Container
from reshape_store.sources.python.placeholders import (
    ArrayRef,
    Fields,
    FileArray,
    FileGroup,
    Frame,
    Masked,
    Missing,
    Objects,
    Pairs,
    Series,
    SetItems,
    SparseParts,
    Structs,
)
from reshape_store.sources.python.sparse import parts_of

SCALARS = {type(None), Missing, bool, int, float, complex, str, bytes, decimal.Decimal}
SCALARS |= {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}


_CONTAINERS = {list, tuple, Pairs, Fields, FileGroup, SetItems, Structs, Masked, SparseParts, Frame, Series}


def is_normal(cls: type) -> bool:
    """Whether every value of this type is left as it is."""
    return cls in SCALARS or cls in _CONTAINERS or issubclass(cls, ArrayRef | np.number | np.bool_)


def normal(value: Any) -> Any:
    """The normal form of a value. A 0-d array becomes its element, unless it is still in a file."""
    cls = type(value)
    if cls is np.ndarray:
        return _array(value)
    if cls is Container:
        return value.unpacked()
    if cls is dict:
        return Pairs(itertools.chain.from_iterable(value.items()))
    if isinstance(value, FileArray | Objects | np.datetime64) or is_normal(cls):
        return value
    if isinstance(value, np.void):
        return value.tobytes() if value.dtype.names is None else _fields(value.dtype.names, value)
    if (found := _from_library(value)) is not None:
        return found
    if isinstance(value, Dense) and not value.meaning:
        return _array(np.asarray(value))
    if isinstance(value, Column) or (isinstance(value, Keyed) and value.rows is None):
        # They would pass for a dataclass and a dictionary.
        raise UnreadableError(
            f"it holds a {value.layout} variable of a store inside a row",
            hint="give it a name of its own, or pass rs.to_python of it",
        )
    if isinstance(value, ObjectRow | ObjectTuple):
        # Each lookup makes a new Python object, so a cycle among them would never be seen to close.
        raise UnreadableError("it holds a referenced object of a store", hint="pass rs.to_python of it")
    if isinstance(value, Mapping):
        return Pairs(itertools.chain.from_iterable(value.items()))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _fields(value._fields, value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return _fields(names, [getattr(value, name) for name in names])
    if isinstance(value, Set):
        return SetItems(_in_order(value))
    if isinstance(value, list | tuple | deque | range):
        return list(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__"):
        # As an array, a table would lose its names and types, and integers with a null would be rounded.
        raise UnreadableError(
            f"it holds a {cls.__module__}.{cls.__qualname__} inside a row",
            hint="give it a name of its own, or make it a pandas frame or a NumPy array",
        )
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _array(np.asarray(value))
    raise UnreadableError(f"it holds a {cls.__module__}.{cls.__qualname__}, which is not plain data")


def _from_library(value: Any) -> Any:
    """Normalize a masked array or a SciPy or pandas value, without importing those libraries."""
    if (masks := sys.modules.get("numpy.ma")) and isinstance(value, masks.MaskedArray):
        return Masked(np.asarray(value.data), masks.getmaskarray(value))
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        return parts_of(value)
    if not (pandas := sys.modules.get("pandas")):
        return None
    if isinstance(value, pandas.DataFrame):
        return frame_of(value)
    if isinstance(value, pandas.MultiIndex):
        return frame_of(value.to_frame(index=False, allow_duplicates=True))
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value)
    if isinstance(value, pandas.Series):
        name = "values" if value.name is None else value.name
        return series_of(value) if has_plain_index(value) else frame_of(value.to_frame(name))
    if value is pandas.NA or value is pandas.NaT:
        return Missing()
    if isinstance(value, pandas.Timestamp) and value.tz:
        return value.isoformat()
    return value.to_numpy() if isinstance(value, pandas.Timestamp | pandas.Timedelta) else None


def _array(array: NDArray[Any]) -> Any:
    if array.dtype.kind in "OT":
        return Objects(array.shape, array.reshape(-1).tolist())
    if array.dtype.hasobject and array.ndim:
        fields = {name: array[name].reshape(-1, *array.dtype[name].shape) for name in array.dtype.names or ()}
        return Structs(array.shape, {name: _rows(field) for name, field in fields.items()})
    if not array.ndim and array.dtype.kind in "UV" and not array.dtype.hasobject:
        elements_column(array.reshape(1))  # It refuses code points from which NumPy would make a broken str.
    return array if array.ndim else normal(array[()])


def _rows(field: NDArray[Any]) -> Any:
    return field if field.ndim == 1 else Objects((len(field),), list(field))


def _fields(names: Iterable[str], values: Any) -> Fields:
    return Fields(each for at, name in enumerate(names) for each in (name, values[at]))


def _in_order(members: Set[Any]) -> list[Any]:
    """Sort a set if possible, since a set of strings has another order in every process."""
    try:
        return sorted(members)
    except TypeError:
        return list(members)
