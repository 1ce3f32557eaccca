"""The columns of pandas frames. pandas is never imported here: whoever has a frame has done that."""

import datetime
import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, Categorical, absent
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.records import INDEX
from reshape_store.columns.source_type import zoned_type
from reshape_store.columns.streams import as_stream, mixed
from reshape_store.errors import UnreadableError
from reshape_store.sources.python.dtypes import checked_names
from reshape_store.sources.python.placeholders import Frame, Series


def frame_of(frame: Any) -> Frame:
    return Frame(len(frame), frame.shape[1], functools.partial(_named_series, frame))


def series_of(series: Any) -> Series:
    objects = series.tolist if series.dtype == object else None
    return Series(len(series), functools.partial(_series_column, series), objects)


def _named_series(frame: Any) -> dict[str, Series]:
    """The columns, after the index unless that only counts the rows."""
    levels = [] if has_plain_index(frame) else range(frame.index.nlevels)
    unnamed = "index" if len(levels) == 1 else "level_{}"
    names = [unnamed.format(at) if frame.index.names[at] is None else frame.index.names[at] for at in levels]
    found = [(name, frame.index.get_level_values(at).to_series()) for at, name in enumerate(names)]
    found += frame.items()
    for name, count in Counter(checked_names([str(name) for name, _ in found])).items():
        if count > 1:
            raise UnreadableError(
                f"the frame has {count} columns or index levels named {name!r}", hint="rename them"
            )
    columns = {str(name): series_of(series) for name, series in found}
    # Nothing else tells row names with a name of their own from a column, and an h5ad file needs them.
    if (index := frame.index).name is not None and index.inferred_type == "string" and not index.hasnans:
        name = str(index.name)
        read = columns[name].column
        columns[name].column = lambda elements: read(elements).evolve(attrs={INDEX: name})
    return columns


def has_plain_index(data: Any) -> bool:
    index = data.index
    if index.name is not None or index.dtype.kind != "i" or index.hasnans:
        return False
    return bool((index == np.arange(len(index))).all())


def _series_column(series: Any, elements: Callable[[Any], Column]) -> Column:
    """Make a column of a series. `elements` is the function that does so for a NumPy array."""
    pandas, dtype = sys.modules["pandas"], series.dtype
    common: dict[str, Any] = {"source_type": str(dtype)}
    if isinstance(dtype, pandas.ArrowDtype) and getattr(dtype.pyarrow_dtype, "tz", None):
        return _series_column(series.array.__arrow_array__().to_pandas(), elements)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        # The type names the zone too, since a column inside rows keeps no attributes.
        zone, times = _zone_name(dtype.tz), series.dt.tz_convert(None).to_numpy()
        return Dense(times.view(), source_type=zoned_type(dtype.unit, zone), attrs={"timezone": zone})
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return elements(series.to_numpy()).evolve(**common)
    is_missing = np.asarray(series.isna())
    present = series[~is_missing]
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = collect(_series_column(dtype.categories.to_series(), elements))
        values: Column = Categorical(present.cat.codes.to_numpy(), categories, bool(dtype.ordered))
    elif str(dtype) == "time64[ns][pyarrow]":
        # Python's times end at microseconds.
        counts = np.asarray(present.array.__arrow_array__().cast("int64"))
        values = Dense(counts.view("m8[ns]"), meaning="time")
    elif isinstance(dtype, pandas.ArrowDtype) and (
        ", tz=" in str(dtype) or any(map(_has_nulls, present.array.__arrow_array__().chunks))
    ):
        # In NumPy a time would lose its zone, and a null would turn the integers around it into floats.
        values = elements(np.fromiter(present.array.__arrow_array__().to_pylist(), object, len(present)))
    else:
        plain = getattr(dtype, "numpy_dtype", np.dtype(object))
        values = elements(present.to_numpy(plain if plain.kind in "biufc" else object))
    if is_missing.any():
        missing = absent(int(is_missing.sum()), Absence.MISSING)
        values = mixed(
            len(is_missing), [(np.flatnonzero(~is_missing), values), (np.flatnonzero(is_missing), missing)]
        )
    return as_stream(values).evolve(**common)


def _zone_name(zone: datetime.tzinfo) -> str:
    """As in `Europe/Paris` or `UTC+02:00`, whichever library the zone is from."""
    if named := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(named)
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    # dateutil knows a zone only by its file.
    return str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]


def _has_nulls(array: Any) -> bool:
    """Whether an Arrow array has a null at any depth."""
    inner = (
        [array.values]
        if hasattr(array, "values")
        else [array.field(at) for at in range(array.type.num_fields)]
    )
    return bool(array.null_count) or any(map(_has_nulls, inner))
