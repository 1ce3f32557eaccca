"""How a frame's labels, index and missing values become a table's, in a pickle and in an HDFStore alike."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import INDEX, Table
from reshape_store.columns.streams import as_stream
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Ranges
from reshape_store.sources.numpy.constructors import Span
from reshape_store.sources.pickled.states import short_name
from reshape_store.sources.python.placeholders import Call, Missing
from reshape_store.sources.reshaping import checked_codes, read_rows, with_missing
from reshape_store.sources.session import Session


def label(value: Any, is_part: bool = False) -> str:
    """The name for a column or an index that has this label, as `str` gives it."""
    if type(value) is tuple and not is_part:
        return f"({', '.join(label(each, True) for each in value)}{',' * (len(value) == 1)})"
    if isinstance(value, Span) or (
        isinstance(value, Call) and value.name.startswith(("pandas.", "datetime."))
    ):
        is_timestamp, value = short_name(value) in ("_unpickle_timestamp", "Timestamp"), value.load()
        if is_timestamp:
            value = value.replace("T", " ") if type(value) is str else value.astype("M8[us]").item()
    if isinstance(value, str):
        return repr(str(value)) if is_part else str(value)
    if isinstance(value, Missing):
        return "nan"
    if type(value) is int and value.bit_length() > 1024:
        raise UnreadableError("it has a label that is a number of more than 1,024 bits")
    if value is None or isinstance(
        value, int | float | bytes | np.generic | datetime.date | datetime.timedelta
    ):
        return str(value)
    raise UnreadableError("it has a label that is not a string, a number or a time")


def index_names(given: Sequence[Any], columns: Sequence[str]) -> list[str]:
    """The names that the levels of an index take as columns, from their own, which may be None."""
    taken = set(columns)
    if len(taken) < len(columns):
        raise UnreadableError("two of its columns have one name")
    names = []
    for at, own in enumerate(given):
        name = label(own) if own is not None else "index" if len(given) == 1 else f"level_{at}"
        names.append(unused_name(name, taken))
        taken.add(names[-1])
    return names


def marked_as_index(index: Column, name: str) -> Column:
    """Mark the one level of a named index, if it is text. Nothing else tells row names from a column."""
    is_text = len(index) and isinstance(read_rows(index, 0, 1), Text)
    return index.evolve(attrs={**index.attrs, INDEX: name}) if is_text else index


def counts_rows(index: Column, session: Session) -> bool:
    """Whether an index is 0, 1, 2 and so on. If it has no name either, it is left out."""
    done = 0
    for batch in as_stream(index).read(0, len(index)):
        part = collect(batch)
        if not (isinstance(part, Dense) and part.dtype.kind == "i"):
            return not len(index)
        if not np.array_equal(part.block, np.arange(done, done + len(part))):
            return False
        if session.planning:  # A plan reads only samples.
            break
        done += len(part)
    return True


def taken(values: Column, codes: Column) -> Column:
    """The values at some positions, where -1 stands for a missing one."""
    found = checked_codes(codes, len(values))
    if not len(values):
        return with_missing(Table({}, len(found)) if len(found) else values, found < 0)
    return with_missing(values.gather(Ranges.each(np.maximum(found, 0).astype(np.int64))), found < 0)


def marked_missing(values: Sequence[Any]) -> Sequence[Any]:
    """The objects of a column, with `Missing` for each that pandas counts as missing."""
    if {type(None), float, np.float64}.isdisjoint(map(type, values)):
        return values
    missing = Missing()
    return [
        missing if each is None or (isinstance(each, float) and each != each) else each for each in values
    ]
