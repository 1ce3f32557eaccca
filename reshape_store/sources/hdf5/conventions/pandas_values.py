"""The types of the values in a pandas HDFStore: text, and times with their zones."""

from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.pickled.times import zone_name
from reshape_store.sources.reshaping import as_utf8, integers, with_missing

# Python's ordinal of 1970-01-01.
_EPOCH = 719163


def typed(stored: Column, dtype: str, zone: Any = None) -> Column:
    """Stored numbers as pandas's type of this name."""
    if dtype.startswith(("datetime64", "timedelta64")):
        name = dtype.partition(",")[0].rstrip("]") + "]" if "[" in dtype else f"{dtype}[ns]"
        times = integers(stored).astype(np.int64, copy=False).view(name)
        return Dense(times, source_type=name if zone is None else f"{name[:-1]}, {zone_name(zone)}]")
    if dtype == "date":
        return Dense((integers(stored).astype(np.int64) - _EPOCH).view("M8[D]"))
    if dtype == "bool":
        return Dense(integers(stored) != 0)
    return stored


def strings(stored: Text, encoding: str, missing: str | None) -> Column:
    """Fixed-length text, in which the word `missing` stands for no value."""
    text = as_utf8(stored, encoding)
    if missing is None:
        return text
    word, is_missing = np.frombuffer(missing.encode(), np.uint8), np.zeros(len(text), bool)
    rows = np.flatnonzero(text.lengths == len(word))
    found = np.asarray(text.gather(Ranges.each(rows)).items).reshape(len(rows), len(word))
    is_missing[rows] = (found == word).all(axis=1)
    return with_missing(text, is_missing)
