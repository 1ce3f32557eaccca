"""What pandas gave to `rs.save`, it gets back."""

import datetime

import numpy as np
import pytest

import reshape_store as rs
from tests.integrations.helpers import library

pa, pd, dask = library("pyarrow"), library("pandas"), library("dask")
TIMES = pd.Series(pd.to_datetime(["2020-01-01 12:00", None, "2020-07-01 12:00"]))


def saved(tmp_path, value, **options):
    rs.save({"x": value}, tmp_path / "x.zarr", **options)
    return rs.open(tmp_path / "x.zarr")["x"]


def through_dask(variable):
    return rs.to_dask(variable, block_size=1).compute(scheduler="sync")


def listed(series):
    return [None if row is None else row.tolist() for row in series]


@pytest.mark.parametrize("hand_over", [rs.to_pandas, through_dask])
@pytest.mark.parametrize(
    ("rows", "layout"),
    [
        ([[1, 2], [], [2**60 + 1]], "csr"),
        ([[1, 2], [], [3]], "padded"),
        ([[1.5, 2], [3, 4], [5, 6]], "auto"),
        ([[1, 2], None, [3]], "auto"),
        ([["a", "b"], ["c"], ["é"]], "auto"),
    ],
)
def test_vectors_are_ndarrays(tmp_path, hand_over, rows, layout):
    kind = object if rows[0][0] == "a" else type(rows[0][0])
    frame = pd.DataFrame({"n": [1, 2, 3], "v": [row if row is None else np.array(row, kind) for row in rows]})
    found = hand_over(saved(tmp_path, frame, layout=layout))
    assert found["v"].dtype == object and found["v"][0].dtype == frame["v"][0].dtype
    pd.testing.assert_frame_equal(found.explode("v"), frame.explode("v"))
    assert listed(found["v"].dropna() * 2) == listed(frame["v"].dropna() * 2)
    found.to_parquet(tmp_path / "x.parquet")
    assert listed(pd.read_parquet(tmp_path / "x.parquet")["v"]) == rows
    found["v"][0][0] = found["v"][0][1]


@pytest.mark.parametrize("hand_over", [rs.to_pandas, through_dask])
def test_matrices_keep_their_axes(tmp_path, hand_over):
    masked = np.ma.masked_equal(np.arange(12).reshape(2, 6), 4)
    values = {"masked": masked, "cube": masked.reshape(2, 2, 3), "text": np.array([["a", "b"], ["c", "d"]])}
    store = saved(tmp_path, values)
    assert hand_over(store["masked"]).to_numpy(object, na_value=None).tolist() == masked.tolist()
    assert hand_over(store["text"]).to_numpy().tolist() == values["text"].tolist()
    assert listed(hand_over(store["cube"])) == values["cube"].tolist()
    assert rs.partition(store["masked"], 2) == [slice(0, 1), slice(1, 2)]


@pytest.mark.parametrize(
    "zone",
    [
        "Europe/Paris",
        "UTC",
        "dateutil/America/New_York",
        datetime.timezone(datetime.timedelta(hours=-3.5), "CET"),
    ],
)
@pytest.mark.parametrize("is_arrow", [False, True])
def test_time_zones_are_kept(tmp_path, zone, is_arrow):
    times = TIMES.dt.tz_localize(zone)
    expected = [each.isoformat() for each in times.dropna()]
    if is_arrow:
        times = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(times)))
    table = saved(tmp_path, pd.DataFrame({"when": times}))
    for found in (
        rs.to_pandas(table)["when"],
        rs.to_pandas(table[:]["when"]),
        rs.to_arrow(table).to_pandas()["when"],
        through_dask(table)["when"],
        through_dask(table["when"]),
    ):
        assert found.isna().tolist() == [False, True, False]
        assert [each.isoformat() for each in found.dropna()] == expected


def test_time_zones_are_kept_inside_other_layouts(tmp_path):
    times = TIMES.dropna().reset_index(drop=True).dt.tz_localize("Asia/Tokyo")
    expected = [each.isoformat() for each in times]
    values = {
        "categories": times.astype("category"),
        "ragged": [times, times[:1]],
        "equal": [times, times],
        "zones": [times, times.dt.tz_convert("UTC")],
        "frames": [times.to_frame("t"), times[:1].to_frame("t")],
    }
    store = saved(tmp_path, values)
    for hand_over in (lambda each: rs.to_pandas(each).tolist(), lambda each: rs.to_arrow(each).to_pylist()):
        assert [each.isoformat() for each in hand_over(store["categories"])] == expected
        assert [each["t"].isoformat() for each in hand_over(store["frames"])[0]] == expected
        for name in ("ragged", "equal", "zones"):
            assert [each.isoformat() for each in hand_over(store[name])[0]] == expected, name
