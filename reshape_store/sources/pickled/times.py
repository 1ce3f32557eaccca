"""Pickled time zones and frequencies, and pandas's single times. HDFStore files hold the same pickles."""

import datetime
import functools
import zoneinfo
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy.constructors import construct, require
from reshape_store.sources.pickled.states import members, short_name
from reshape_store.sources.python.placeholders import Call, Pairs
from reshape_store.sources.reshaping import integers

# The frequencies whose periods pandas counts as NumPy does, by the name of their class.
_PERIODS = {"Day": "D", "Hour": "h", "Minute": "m", "Second": "s", "Milli": "ms", "Micro": "us", "Nano": "ns"}
_PERIODS |= {"MonthEnd": "M"}
# The classes by pandas's aliases, which pandas 2.2 changed.
_ALIASES = {unit: name for name, unit in _PERIODS.items()} | {
    "min": "Minute",
    "B": "BusinessDay",
    "W": "Week",
}
_ALIASES |= {"H": "Hour", "T": "Minute", "S": "Second", "L": "Milli", "U": "Micro", "N": "Nano"}
_ALIASES |= {"Q": "QuarterEnd", "Y": "YearEnd", "A": "YearEnd"}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_ENDS = dict(zip(_MONTHS, range(1, 13))) | dict(zip(_WEEKDAYS, range(7)))
# pandas pickles a unit as NumPy's number for it.
_UNITS = {7: "s", 8: "ms", 9: "us", 10: "ns"}


def zone_name(zone: Any) -> str:
    """As in `Europe/Paris` or `UTC+02:00`, for a zone of datetime, zoneinfo, pytz or dateutil."""
    match short_name(zone), getattr(zone, "arguments", ()):
        case (("_UTC" | "tzutc"), _):
            return "UTC"
        case "FixedOffset", (int(minutes), *_):
            zone = construct(lambda: datetime.timezone(datetime.timedelta(minutes=minutes)))
        case "tzoffset", _:
            zone = construct(datetime.timezone, members(zone.state).get("_offset"))
        case (
            ("_p", (name, *_))
            | ("tzfile", (_, name))
            | ("getattr", (Call(name="zoneinfo.ZoneInfo"), str("_unpickle"), name, *_))
        ):
            zone = name
    if isinstance(zone, datetime.timezone):
        return str(datetime.timezone(zone.utcoffset(None)))
    if isinstance(zone, Call):
        raise UnreadableError(f"its time zone is of an unknown kind, {zone.name}")
    if not isinstance(zone, str) or "\n" in zone:
        raise UnreadableError("its time zone is of an unknown kind")
    # dateutil knows a zone only by its file.
    return zone.rpartition("zoneinfo/")[2].removeprefix("dateutil/")


def in_zone(local: datetime.datetime, zone: Any) -> datetime.datetime:
    """A local time with the offset that a pickled zone has then."""
    return local.replace(tzinfo=_rules(zone))


def timestamp(arguments: tuple[Any, ...]) -> np.datetime64 | str:
    """A pandas Timestamp. With a zone it is ISO 8601 text, since no dtype has zones."""
    require(len(arguments) in (3, 4))
    count, _, zone, unit = (*arguments, 10)[:4]
    moment: np.datetime64 = counted(count, f"M8[{_unit(unit)}]")
    return moment if zone is None else zoned_text(moment, _rules(zone))


def timedelta(arguments: tuple[Any, ...]) -> Any:
    require(len(arguments) in (1, 2))
    return counted(arguments[0], f"m8[{_unit((*arguments, 10)[1])}]")


def counted(count: Any, dtype: str) -> Any:
    """A pickled count as a value of a 64-bit dtype."""
    require(type(count) is int or isinstance(count, np.integer))
    return construct(np.array, int(count), np.int64).view(dtype)[()]


def zoned_text(moment: np.datetime64, zone: datetime.tzinfo) -> str:
    """A time in UTC as `Timestamp.isoformat` shows it in a zone."""
    seconds, _, fraction = str(moment).partition(".")
    try:
        local = datetime.datetime.fromisoformat(f"{seconds}Z").astimezone(zone).isoformat()
    except (ValueError, OverflowError):
        raise UnreadableError("it has a time with a zone outside the years 1 to 9999") from None
    digits = fraction.ljust(9, "0").removesuffix("000")
    return f"{local[:19]}.{digits}{local[19:]}" if int(digits) else local


def periods(stored: Column, frequency: Any) -> Dense:
    """Periods as the times at which they start. The frequency is a pickled offset, or its alias."""
    counts = integers(stored).astype(np.int64)
    is_missing = counts == np.iinfo(np.int64).min
    match _class_and_end(frequency):
        case name, _ if name in _PERIODS:
            unit = _PERIODS[name]
        case (("QuarterEnd" | "YearEnd") as name, 12):
            unit = "3M" if name == "QuarterEnd" else "Y"
        case (("QuarterEnd" | "YearEnd") as name, int(last_month)):
            unit, counts = "M", counts * (3 if name == "QuarterEnd" else 12) + last_month - 12
        # Weeks and business days are counted from a Monday before 1970-01-01, which was a Thursday.
        case "Week", int(last_weekday):
            unit, counts = "D", counts * 7 + (last_weekday + 1) % 7 - 10
        case "BusinessDay", _:
            unit, counts = "D", (counts + 3) // 5 * 7 + (counts + 3) % 5 - 3
        case name, _:
            raise UnreadableError(f"its periods have the frequency {name[:40]}, which is not read")
    counts[is_missing] = np.iinfo(np.int64).min
    return Dense(counts.view(f"M8[{unit}]"), source_type=f"period[{unit}]")


def _class_and_end(frequency: Any) -> tuple[str, int | None]:
    """A frequency's class, and the month or weekday with which its periods end, if it has one."""
    if type(frequency) is str:
        # A multiple makes periods longer, but they are still counted in the plain unit.
        alias, _, end = (
            frequency.removeprefix("period[").removesuffix("]").lstrip("0123456789").partition("-")
        )
        return _ALIASES.get(alias, alias), _ENDS.get(end)
    if not isinstance(frequency, Call):
        raise UnreadableError("its periods have no frequency")
    state = members(frequency.state) if type(frequency.state) is Pairs else {}  # Before pandas 1.1.
    ends = (*frequency.arguments[2:3], *map(state.get, ("startingMonth", "month", "weekday")))
    return short_name(frequency), next((each for each in ends if type(each) is int and 0 <= each <= 12), None)


def named_zone(name: str) -> datetime.tzinfo:
    """The zone with a name that `zone_name` gave."""
    if name == "UTC" or name.startswith(("UTC+", "UTC-")):
        zone = construct(datetime.time.fromisoformat, f"00:00{name[3:] or 'Z'}").tzinfo
        assert zone is not None
        return zone
    # ZoneInfo would look for any other name among the installed modules.
    if name not in _known_zones():
        raise UnreadableError(f"its time zone, {name[:80]!r}, is not in this system's database")
    return zoneinfo.ZoneInfo(name)


def _rules(zone: Any) -> datetime.tzinfo:
    # pytz gives each time a zone with the offset that was in force.
    if short_name(zone) == "_p" and len(zone.arguments) > 1:
        return construct(lambda: datetime.timezone(datetime.timedelta(seconds=zone.arguments[1])))
    return named_zone(zone_name(zone))


_known_zones = functools.cache(zoneinfo.available_timezones)


def _unit(number: Any) -> str:
    require(type(number) is int and number in _UNITS)
    return _UNITS[number]
