"""Pickle files, against `pickle` and `pandas.read_pickle`."""

import argparse
import bz2
import collections
import datetime
import gzip
import lzma
import os
import pickle
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import reshape_store as rs
from tests.integrations.helpers import library
from tests.numpy_support import assert_identical, assert_isomorphic, assert_same, converted, converted_within
from tests.sources.numpy.test_pickles import HARMFUL, Calls, dumps
from tests.sources.pickled.frames import samples
from tests.sources.pickled.oracles import assert_pandas, damaged


def saved(tmp_path, value, protocol=5, name="a.pkl"):
    (tmp_path / name).write_bytes(dumps(value, protocol))
    return tmp_path / name


def test_a_list_of_arrays_is_rows(tmp_path):
    path = saved(tmp_path, [np.ones(size, "f4") for size in (1, 3, 2)], name="rows")
    rows = converted(path)["data"]
    assert (rows.layout, rows.values.dtype, list(rows.lengths)) == ("csr", np.float32, [1, 3, 2])
    report = rs.analyze(path)
    assert "pickled" in str(report) and "'format': 'pickle'" in str(report)


@pytest.mark.parametrize("protocol", [0, 1, 2, 3, 4, 5, "py2"])
def test_plain_data_in_every_protocol(protocol, tmp_path):
    cube = np.arange(240).reshape(4, 6, 10)
    value = {
        "scalars": [1, 2**70, -2.5, True, None, "é\n\\", "x" * 9000, (1, "a")],
        "arrays": [cube, cube.T, cube.transpose(1, 0, 2), cube[:2, :2, :1].copy().transpose(1, 0, 2)],
        "text": np.array(["a", "bc"]),
        "ordered": collections.OrderedDict(z=np.float32(1), a={3}),
        "sparse": scipy.sparse.csr_matrix(np.eye(50)),
    }
    path = saved(tmp_path, value, protocol)
    assert_same(converted_within(path, batch=1000, held=1 << 20)[0]["data"], value)


def test_the_text_protocol_of_python_2(tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(b"(dp1\nS'a\\n\\xc3\\xa9'\np2\n(lp3\nI01\naL5L\naF0.5\nag2\nas.")
    assert_same(rs.load(path)["data"], pickle.loads(path.read_bytes(), encoding="utf-8"))


def test_shared_objects_and_cycles_stay(tmp_path):
    value = {"a": (shared := [1, 2]), "b": shared, "people": [{"friend": None}, {"friend": None}]}
    value["people"][0]["friend"], value["people"][1]["friend"] = value["people"][::-1]
    assert_isomorphic(rs.to_python(converted(saved(tmp_path, value))["data"]), value)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_pickle(module, tmp_path):
    data = module.compress(pickle.dumps(value := {"x": np.arange(5000)}))
    (path := tmp_path / "a.pkl.z").write_bytes(data)
    assert_same(converted(path)["data"], value)
    path.write_bytes(data[:-9])
    with pytest.raises(rs.Error, match="cut short"):
        rs.load(path)


def test_appended_pickles_are_rows_and_little_is_read_twice(tmp_path):
    rows = [{"step": at, "x": np.full(2000, at)} for at in range(100)]
    (path := tmp_path / "a.pkl").write_bytes(b"".join(map(pickle.dumps, rows)))
    store, session = converted_within(path, batch=1 << 20, held=1 << 20)
    assert_same(store["data"], rows)
    assert session.bytes_read < 5 * path.stat().st_size
    path.write_bytes(pickle.dumps([1]) + b"more")
    with pytest.warns(UserWarning, match="the 4 bytes after its pickle"):
        assert_same(rs.load(path)["data"], [1])


def test_namespaces_and_times_in_named_zones(tmp_path):
    zone = zoneinfo.ZoneInfo("Europe/Paris")
    times = [datetime.datetime(2020, 10, 25, 2, 30, tzinfo=zone, fold=fold) for fold in (0, 1)]
    times.append(pd.Timestamp("2020-07-01", tz="US/Eastern").to_pydatetime())
    path = saved(tmp_path, argparse.Namespace(rate=0.1, times=times))
    assert_same(rs.load(path)["data"], {"rate": 0.1, "times": [each.isoformat() for each in times]})


@pytest.mark.parametrize("protocol", [0, 4])
def test_code_is_not_run_and_the_rest_can_be_converted(protocol, tmp_path):
    code = {
        "call": Calls(os.mkdir, (str(tmp_path / "ran"),)),
        "class": collections.UserList([1]),
        "name": print,
    }
    path = saved(tmp_path, code | {"x": [1, 2]}, protocol)
    with pytest.raises(rs.Error, match=r"data/call: its pickle holds posix\.mkdir, which is not plain data"):
        rs.convert(path)
    result = rs.convert(path, skip_unreadable=True)
    assert [each["path"] for each in result["skipped"]] == [f"data/{name}" for name in code]
    assert_same(rs.open(tmp_path / "a.zarr")["data"], {"x": [1, 2]})
    assert not (tmp_path / "ran").exists()


def test_a_call_that_would_change_other_data_is_refused(tmp_path):
    (path := tmp_path / "a.pkl").write_bytes(b"(lp0\nI1\nacoperator\nsetitem\n(g0\nI0\nI5\ntR0.")
    assert pickle.loads(path.read_bytes()) == [5]
    with pytest.raises(rs.Error, match=r"holds operator\.setitem"):
        rs.load(path)


def test_harmful_pickles_are_refused_as_files_too(tmp_path):
    for data in HARMFUL.values():
        (tmp_path / "a.pkl").write_bytes(data)
        with pytest.raises(rs.Error):
            rs.convert(tmp_path / "a.pkl", memory="300MB")


def test_joblib_is_named(tmp_path):
    library("joblib").dump([np.ones(3)], tmp_path / "a.pkl")
    with pytest.raises(rs.Error, match="written by joblib"):
        rs.load(tmp_path / "a.pkl")


def test_the_values_of_pandas(tmp_path):
    pd.to_pickle(samples(), path := tmp_path / "a.pkl", protocol=2)
    store = converted(path)["data"]
    for name, expected in pd.read_pickle(path).items():
        assert_pandas(store[name], expected)


@pytest.mark.parametrize("release", ["1.0.5", "1.5.3", "3.1.2"])
def test_the_pickles_of_other_releases_of_pandas(release):
    found = rs.load(Path(__file__).parent / "releases" / f"pandas-{release}.pkl.xz")["data"]
    for name, expected in samples().items():
        assert_pandas(found[name], expected)


def arrow_frame():
    import pyarrow as pa

    columns = {
        pa.large_string(): ["é", None, "", "x" * 300],
        pa.binary(): [b"a", b"", None, b"\xff"],
        pa.bool_(): [True, None, False, True],
        pa.int16(): [1, 2, None, -4],
        pa.float64(): [0.5, None, 1.0, 2.0],
        pa.date32(): [1, None, 3, 4],
        pa.duration("ms"): [1, None, 3, 4],
        pa.timestamp("us", "+02:00"): [1, None, 3, 4],
        pa.list_(pa.string()): [["a", None], None, [], ["b"]],
    }
    return pd.DataFrame(
        {
            str(at): pd.arrays.ArrowExtensionArray(pa.array(rows * 9, kind))
            for at, (kind, rows) in enumerate(columns.items())
        }
    )


def test_arrow_columns_as_pandas_3_has_for_text(tmp_path):
    library("pyarrow")
    frame = arrow_frame().assign(text=lambda own: own["0"].astype("string[pyarrow]")).iloc[11:]
    frame.columns = frame.columns.astype("string[pyarrow]")
    assert_pandas(converted_within(saved(tmp_path, frame), batch=80, held=1 << 20)[0]["data"], frame)


def test_units_attributes_and_the_names_of_labels(tmp_path):
    frame = pd.DataFrame({"t": pd.date_range("2020", periods=2, tz="Asia/Tokyo", unit="ms")})
    frame.attrs, frame.columns.name = {"run": {"seeds": [1, np.int8(2)]}}, "sensor"
    found = converted(saved(tmp_path, frame))["data"]
    assert_pandas(found, frame)
    assert (found["t"].dtype, found["t"].attrs["timezone"]) == ("M8[ms]", "Asia/Tokyo")
    assert dict(found.attrs) == {"run": {"seeds": [1, 2]}, "column_levels": ["sensor"]}


def test_frames_as_rows(tmp_path):
    frames = [pd.DataFrame({"a": np.arange(size), "b": [str(size)] * size}) for size in (2, 0, 3)]
    found = converted(saved(tmp_path, frames))["data"]
    assert rs.to_python(found) == [each.to_dict("list") for each in frames]
    zoned = [
        pd.DataFrame({"t": pd.date_range("2020", periods=size, tz="Asia/Tokyo", unit="s")}) for size in (1, 2)
    ]
    assert converted(saved(tmp_path, zoned))["data"].items["t"].source_type == "datetime64[s, Asia/Tokyo]"


def test_frames_as_rows_keep_their_own_time_zones(tmp_path):
    library("pyarrow")
    zones = ["Europe/Paris", "Asia/Tokyo", None]
    frames = [pd.DataFrame({"t": pd.date_range("2020", periods=2, tz=zone, unit="ns")}) for zone in zones]
    found = converted(saved(tmp_path, frames))["data"]
    for row, frame in zip(found, frames, strict=True):
        times = rs.to_pandas(row)["t"]
        assert [(each, str(each.tzinfo)) for each in times] == [
            (each, str(each.tzinfo)) for each in frame["t"]
        ]


@pytest.mark.parametrize("protocol", [4, 5])
def test_large_blocks_are_read_in_parts(protocol, tmp_path, monkeypatch):
    matrix, needs = np.arange(400_000.0).reshape(-1, 8), []
    frames = {"c": pd.DataFrame(matrix), "f": pd.DataFrame(np.asfortranarray(matrix))}
    monkeypatch.setattr(
        "reshape_store.system.budget.Budget.require", lambda _, count, what: needs.append(count)
    )
    path = saved(tmp_path, frames, protocol)
    store, session = converted_within(path, batch=50_000, held=400_000)
    for name in frames:
        assert_identical(np.stack([store["data"][name][str(at)] for at in range(8)], 1), matrix)
    assert max(needs) < matrix.nbytes / 10 and session.bytes_read < 1.5 * path.stat().st_size


def test_what_cannot_be_read_in_parts_is_refused_with_its_size(tmp_path):
    size = 400_000_000
    with (path := tmp_path / "a.pkl").open("wb") as file:
        file.write(b"\x80\x02X" + size.to_bytes(4, "little"))
        file.seek(size, os.SEEK_CUR)
        file.write(b".")
    with pytest.raises(rs.Error, match=r"needs \d+(\.\d+)? MB of memory, and the limit is 200"):
        rs.convert(path, memory="200MB")


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("protocol", [0, 5])
def test_damage_gives_an_error_of_ours_or_a_result(protocol, tmp_path):
    library("pyarrow")
    values = samples()
    columns = values.pop("columns").drop(columns="dateutil")
    refused = 0
    for value in [arrow_frame()[:4], values["levels"], *(columns.iloc[:, at::4] for at in range(4))]:
        for data in damaged(dumps(value, protocol), 12):
            (tmp_path / "a.pkl").write_bytes(data)
            try:
                rs.load(tmp_path / "a.pkl")
            except rs.Error:
                refused += 1
    assert refused > 30
