"""Compare a store with what pandas or PyTorch gives, with no help from the sources' code."""

import datetime
import decimal
import os

import numpy as np
import pandas as pd

import reshape_store as rs


def comparable(value):
    """A value of pandas or of a store, in a form that is equal for the same value in both."""
    match value:
        case pd.Interval():
            return comparable({"left": value.left, "right": value.right, "closed": value.closed})
        case dict():
            return {key: comparable(each) for key, each in value.items()}
        case list() | tuple() | np.ndarray():
            return [comparable(each) for each in value]
        case _ if pd.isna(value):
            return None
        case pd.Period():
            return comparable(value.start_time)
        case np.datetime64() | datetime.date():
            return "time", pd.Timestamp(value).tz_localize(None) if not getattr(
                value, "tzinfo", None
            ) else value.isoformat()
        case np.timedelta64() | datetime.timedelta():
            return "duration", pd.Timedelta(value)
        case np.generic():
            return comparable(value.item())
        case str() if value[10:11] == "T" and value[-6:-5] in "+-":
            return "time", value
        case bool() | int() | float() | complex() | decimal.Decimal():
            return type(value), value
    return value


def assert_column(found, values):
    series = pd.Series(values).reset_index(drop=True)
    dtype = series.dtype
    if zone := getattr(dtype, "tz", None) or getattr(getattr(dtype, "pyarrow_dtype", None), "tz", None):
        name = found.source_type.removesuffix("]").partition(", ")[2]
        moments = pd.to_datetime(["2020-01-01", "2020-07-01"], utc=True)
        assert list(map(str, moments.tz_convert(name))) == list(map(str, moments.tz_convert(zone)))
        series = series.dt.tz_convert(None)
    if isinstance(series.dtype, np.dtype) and series.dtype != object and found.layout == "dense":
        # The default unit of times depends on the release of pandas.
        assert found.dtype.str.partition("[")[0] == series.dtype.str.partition("[")[0]
    if isinstance(dtype, pd.CategoricalDtype) and series.notna().any():
        coded = getattr(found, "slots", found)
        assert coded.ordered == dtype.ordered
        assert comparable(rs.to_python(coded.categories)) == comparable(list(dtype.categories))
    assert comparable(rs.to_python(found)) == comparable(list(series.array))


def assert_pandas(found, expected):
    if isinstance(expected, pd.Index) and expected.nlevels == 1 and expected.name is None:
        expected = expected.array
    if isinstance(expected, pd.api.extensions.ExtensionArray):
        return assert_column(found, expected)
    if isinstance(expected, pd.Series):
        expected = expected.to_frame("values" if expected.name is None else expected.name)
    if isinstance(expected, pd.Index):
        expected = pd.DataFrame(index=expected)
    if not isinstance(expected, pd.DataFrame):
        assert comparable(rs.to_python(found)) == comparable(expected)
        return None
    index, columns = expected.index, {str(name): each.array for name, each in expected.items()}
    is_plain = index.names == [None] and (
        not len(index) or (index.dtype.kind == "i" and list(index) == list(range(len(index))) and columns)
    )
    levels = {}
    for at, name in enumerate([] if is_plain else index.names):
        name = str(name) if name is not None else "index" if index.nlevels == 1 else f"level_{at}"
        levels[name + "_" * (name in columns)] = index.get_level_values(at).array
    assert list(found.keys()) == [*levels, *columns]
    for name, values in (levels | columns).items():
        assert_column(found.fields[name], values)
    return None


def as_numpy(tensor):
    import torch

    tensor = tensor.detach().resolve_conj().resolve_neg()
    wider = {
        torch.bfloat16: torch.float32,
        torch.float8_e5m2: torch.float16,
        torch.float8_e4m3fn: torch.float16,
    }
    return tensor.to(wider.get(tensor.dtype, tensor.dtype)).numpy()


def damaged(whole, count):
    """Seeded mutations of a file. RESHAPE_STORE_FUZZ sets how many."""
    random = np.random.default_rng(0)
    for _ in range(int(os.environ.get("RESHAPE_STORE_FUZZ", count))):
        data = bytearray(whole)
        at, other = random.integers(len(data), size=2)
        data[at] = random.choice([random.integers(256), data[other], (data[at] + 1) % 256])
        yield bytes(data[:other] if random.random() < 0.05 else data)
