"""Values of pandas to pickle. Run this file with any release from 1.0 to add its pickle to `releases/`."""

import datetime
import decimal
from pathlib import Path

import numpy as np
import pandas as pd


def samples():
    days = pd.date_range("2020-03-28", periods=3)
    columns = {
        "int": np.array([1, -2, 3], "i2"),
        "float": [0.5, np.nan, 2.0],
        "other float": [4.0, 5.0, 6.0],
        "bool": [True, False, True],
        "complex": [1j, 2, 3],
        "text": ["é", None, ""],
        "string": pd.array(["a", None, "c"], dtype="string"),
        "objects": [1, pd.Timestamp("2020-01-01 00:00:00.000000001"), decimal.Decimal("1.10")],
        "missing": [pd.NA, pd.NaT, datetime.date(2020, 1, 1)],
        "vectors": [np.ones(2), np.ones(0), np.arange(40.0)],
        "when": days,
        "later": days.insert(1, pd.NaT)[:3],
        "paris": days.tz_localize("Europe/Paris"),
        "utc": days.tz_localize("UTC"),
        "dateutil": days.tz_localize("dateutil/Asia/Tokyo"),
        "offset": days.tz_localize(datetime.timezone(-datetime.timedelta(hours=3, minutes=30))),
        "span": days - days[0],
        "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
        "bins": pd.cut([1, 5, 9], [0, 4, 10]),
        "Int8": pd.array([1, None, 3], dtype="Int8"),
        "UInt64": pd.array([2**63, 1, None], dtype="UInt64"),
        "boolean": pd.array([True, None, False], dtype="boolean"),
        "sparse": pd.arrays.SparseArray([0, 7, 0]),
        "blocks": pd.arrays.SparseArray([np.nan, 1.0, 2.0], kind="block"),
    }
    for frequency in ("D", "M", "Q", "Q-MAR", "W-WED", "2min"):
        columns[frequency] = pd.period_range("2020-01-01", periods=2, freq=frequency).insert(1, pd.NaT)
    levels = pd.MultiIndex.from_arrays([["a", "a", None], days.tz_localize("UTC")], names=["key", None])
    matrix = np.arange(600.0).reshape(200, 3)
    return {
        "columns": pd.DataFrame(columns),
        "some rows": pd.DataFrame(columns).iloc[1:],
        "no rows": pd.DataFrame({"a": np.ones(0), "b": np.array([], object)}),
        "nothing": pd.DataFrame(),
        "no columns": pd.DataFrame(index=["a", "b"]),
        "by rows": pd.DataFrame(matrix),
        "by columns": pd.DataFrame(np.asfortranarray(matrix), index=range(400, 0, -2))[[2, 0, 1]],
        "levels": pd.DataFrame(matrix[:3, :2], levels, pd.MultiIndex.from_tuples([("x", 1), ("y", 2)])),
        "dated labels": pd.DataFrame(matrix[:1], columns=days),
        "zoned labels": pd.DataFrame(matrix[:1], columns=days.tz_localize("Europe/Paris")),
        "binned labels": pd.DataFrame(matrix[:1], columns=pd.interval_range(0, 3)),
        "index named as a column": pd.DataFrame({"a": [1, 2]}, pd.Index(["x", "y"], name="a")),
        "series": pd.Series([1.5, 2.5]),
        "named series": pd.Series(
            ["a", "b", "c"], days.tz_localize("US/Eastern").rename("when"), name=("x", 1)
        ),
        "index": pd.CategoricalIndex([3, 1, 3]),
        "named index": pd.Index([1.5], name="x"),
        "multiindex": levels,
        "array": pd.array([1, None]),
        "timestamp": pd.Timestamp("2020-07-01 01:02:03.000000004", tz="Europe/Paris"),
        "timedelta": pd.Timedelta(5),
        "period": pd.Period("2020-02"),
        "interval": pd.Interval(0, 1.5, "both"),
    }


if __name__ == "__main__":
    pd.to_pickle(samples(), str(Path(__file__).parent / "releases" / f"pandas-{pd.__version__}.pkl.xz"))
