"""Single values of one type as a column."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import text_column
from reshape_store.columns.streams import mixed
from reshape_store.errors import UnreadableError
from reshape_store.sources.python.dtypes import elements_column, strings_column
from reshape_store.sources.python.packed import Packed
from reshape_store.sources.python.placeholders import Missing

# Writing an integer in decimal takes time that grows with the square of this.
_MAX_BITS = 1 << 16
_DTYPES = {bool: "?", float: "f8", complex: "c16"}
_EPOCH = datetime.datetime(1970, 1, 1)
_WHOLE_SECONDS = len(_EPOCH.isoformat())


def scalars_column(given: Sequence[Any], first: Any) -> Column:
    """A column of values that have the signature of `first`."""
    cls = type(first)
    if first is None or cls is Missing:
        return absent(len(given), Absence.NOTHING if first is None else Absence.MISSING)
    if isinstance(given, Packed):
        if cls in (str, bytes):
            return given.text("string" if cls is str else "bytes")
        if cls is datetime.datetime and first.tzinfo:
            return _zoned_text(*given.moments_and_zones())
        return elements_column(given.numbers(first))
    values = list(given)
    if cls in _DTYPES:
        return Dense(np.array(values, _DTYPES[cls]))
    if cls is int:
        return _integers(values)
    if cls is str:
        return strings_column(values)
    if cls is bytes:
        return text_column(values, "bytes")
    if cls is Decimal:
        return text_column(list(map(str, values)), "bigfloat", "Decimal")
    if cls is datetime.date:
        # NumPy's own conversion is twenty times as slow.
        days = np.fromiter(map(datetime.date.toordinal, values), np.int64, len(values)) - _EPOCH.toordinal()
        return Dense(days.view("M8[D]"))
    if cls is datetime.timedelta:
        return _durations(values)
    if cls in (datetime.datetime, datetime.time):
        return _times(values)
    return elements_column(np.array(values, first.dtype))


def _integers(values: list[int]) -> Column:
    try:
        return Dense(np.array(values, np.int64))
    except OverflowError:
        smallest, largest = min(values), max(values)
    if smallest >= 0 and largest < 1 << 64:
        return Dense(np.array(values, np.uint64))
    if max(-smallest, largest).bit_length() > _MAX_BITS:
        raise UnreadableError(f"it holds an integer of more than {_MAX_BITS:,} bits, which is the limit")
    return text_column([str(Decimal(each)) for each in values], "bigint", "int")


def _durations(values: list[datetime.timedelta]) -> Column:
    # NumPy's own conversion overflows silently.
    counts = [each // datetime.timedelta.resolution for each in values]
    if max(map(abs, counts)) >= 1 << 63:
        raise UnreadableError("it holds a timedelta of more microseconds than 64 bits can count")
    return Dense(np.array(counts, "m8[us]"))


def _zoned_text(moments: Packed, zones: Packed) -> Column:
    """What `isoformat` gives for datetimes with time zones."""
    times, (found, codes) = moments.numbers(_EPOCH), zones.distinct_values()
    offsets = [_EPOCH.replace(tzinfo=zone).isoformat()[_WHOLE_SECONDS:] for zone in found]
    text = times.astype("S26")
    text = np.where(times.view(np.int64) % 1_000_000, text, text.astype(f"S{_WHOLE_SECONDS}"))
    return elements_column(np.strings.add(text, np.array(offsets, "S")[codes])).evolve(kind="string")


def _microseconds(moments: list[datetime.datetime]) -> NDArray[np.int64]:
    return np.array([(each - _EPOCH) // datetime.timedelta.resolution for each in moments], np.int64)


def _times(values: list[Any]) -> Column:
    """A column of times or datetimes. One with a time zone becomes ISO 8601 text: no dtype has zones."""
    aware = np.array([each.tzinfo is not None for each in values])
    naive = [each for each in values if each.tzinfo is None]
    if isinstance(values[0], datetime.time):
        moments = [datetime.datetime.combine(_EPOCH, each) for each in naive]
        numbers = Dense(_microseconds(moments).view("m8[us]"), meaning="time")
    else:
        numbers = Dense(_microseconds(naive).view("M8[us]"))
    text = strings_column([each.isoformat() for each in values if each.tzinfo is not None])
    return mixed(len(values), [(np.flatnonzero(~aware), numbers), (np.flatnonzero(aware), text)])
