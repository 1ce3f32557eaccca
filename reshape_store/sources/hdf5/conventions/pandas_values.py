"""The types of the values in a pandas HDFStore: text, times with their zones, periods, and labels."""

import datetime
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.hdf5.conventions.pickled import Call
from reshape_store.sources.reshaping import as_utf8, integers, with_missing

# Python's ordinal of 1970-01-01.
_EPOCH = 719163
# The frequencies whose periods pandas counts as NumPy does, by the name of their class.
_PERIODS = {"Day": "D", "Hour": "h", "Minute": "m", "Second": "s", "Milli": "ms", "Micro": "us", "Nano": "ns"}
_PERIODS |= {"MonthEnd": "M"}
_TIMESTAMP_UNITS = {7: "s", 8: "ms", 9: "us", 10: "ns"}


def typed(stored: Column, dtype: str, zone: Any = None) -> Column:
    """Stored numbers as pandas's type of this name."""
    if dtype.startswith(("datetime64", "timedelta64")):
        name = dtype.partition(",")[0].rstrip("]") + "]" if "[" in dtype else f"{dtype}[ns]"
        times = integers(stored).astype(np.int64, copy=False).view(name)
        return Dense(times, source_type=name if zone is None else f"{name[:-1]}, {_zone_name(zone)}]")
    if dtype == "date":
        return Dense((integers(stored).astype(np.int64) - _EPOCH).view("M8[D]"))
    if dtype == "bool":
        return Dense(integers(stored) != 0)
    return stored


def periods(stored: Column, frequency: Any) -> Column:
    """Periods as the times at which they start."""
    if not isinstance(frequency, Call):
        raise UnreadableError("its periods have no frequency")
    if frequency.name.endswith("._reconstructor"):  # Before pandas 1.1, the class is an argument.
        frequency = Call(frequency.arguments[0].name)
    name, counts = frequency.name.rpartition(".")[2], integers(stored).astype(np.int64)
    is_missing = counts == np.iinfo(np.int64).min
    match name, frequency.arguments[2:]:
        case _ if name in _PERIODS:
            unit = _PERIODS[name]
        case (("QuarterEnd" | "YearEnd"), [12]):
            unit = "3M" if name == "QuarterEnd" else "Y"
        case (("QuarterEnd" | "YearEnd"), [int(last_month)]):
            unit, counts = "M", counts * (3 if name == "QuarterEnd" else 12) + last_month - 12
        # Weeks and business days are counted from a Monday before 1970-01-01, which was a Thursday.
        case "Week", [int(last_weekday)]:
            unit, counts = "D", counts * 7 + (last_weekday + 1) % 7 - 10
        case "BusinessDay", _:
            unit, counts = "D", (counts + 3) // 5 * 7 + (counts + 3) % 5 - 3
        case _:
            raise UnreadableError(f"its periods have the frequency {name}, which is not read")
    counts[is_missing] = np.iinfo(np.int64).min
    return Dense(counts.view(f"M8[{unit}]"), source_type=f"period[{unit}]")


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


def label(value: Any, is_part: bool = False) -> str:
    """The name for a column or an index that has this label, as `str` gives it."""
    if type(value) is tuple and not is_part:
        return f"({', '.join(label(each, True) for each in value)})"
    if isinstance(value, Call) and value.name.endswith("_unpickle_timestamp") and value.arguments[2] is None:
        count, _, _, *unit = value.arguments
        value = (
            np.array(int(count), f"M8[{_TIMESTAMP_UNITS[unit[0] if unit else 10]}]").astype("M8[us]").item()
        )
    if isinstance(value, str):
        return repr(str(value)) if is_part else str(value)
    if value is None or isinstance(
        value, int | float | bytes | np.generic | datetime.date | datetime.timedelta
    ):
        return str(value)
    raise UnreadableError("it has a label that is not a string, a number or a time")


def _zone_name(zone: Any) -> str:
    if isinstance(zone, Call):
        names = [each for each in zone.arguments if isinstance(each, str) and each != "_unpickle"]
        classes = [zone.name, *(each.name for each in zone.arguments if isinstance(each, Call))]
        if any(each.endswith(("._UTC", ".tzutc")) for each in classes):
            return "UTC"
        if zone.name == "pytz.FixedOffset":
            zone = datetime.timezone(datetime.timedelta(minutes=zone.arguments[0]))
        elif names:
            zone = names[0]
    if isinstance(zone, datetime.timezone):
        return str(datetime.timezone(zone.utcoffset(None)))
    if not isinstance(zone, str) or "\n" in zone:
        raise UnreadableError("its time zone is of an unknown kind")
    # dateutil knows a zone only by its file.
    return zone.rpartition("zoneinfo/")[2].removeprefix("dateutil/")
