import collections
import dataclasses
import datetime
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import reshape_store as rs
from tests.integrations.helpers import library
from tests.numpy_support import assert_identical, assert_same, objects
from tests.support import ROOT, run


def saved(folder, variables, **options):
    rs.save(variables, folder / "out.zarr", **options)
    rs.verify(folder / "out.zarr")
    return rs.open(folder / "out.zarr")


@pytest.mark.parametrize(("layout", "expected"), [("auto", "csr"), ("padded", "padded")])
def test_rows_are_stored_as_a_conversion_would_store_them(layout, expected, tmp_path):
    rows = [np.arange(at % 11, dtype="f4") for at in range(2000)]
    np.savez(tmp_path / "a.npz", rows=objects(rows))
    rs.convert(tmp_path / "a.npz", layout=layout)
    assert saved(tmp_path, {"rows": rows}, layout=layout)["rows"].layout == expected
    ours, theirs = (zarr.open_array(tmp_path / f"{name}.zarr/rows/values")[:] for name in ("out", "a"))
    assert_identical(ours, theirs)
    assert_same(rs.open(tmp_path / "out.zarr")["rows"], rows)
    assert run("info", tmp_path / "out.zarr").returncode == 0


def test_views_with_any_strides(tmp_path):
    cube = np.random.default_rng(0).random((3, 1200, 1000))
    views = {
        "turned": cube.T,
        "wide": cube[:, ::-1],
        "stepped": cube[0, ::2, 1],
        "big": cube[1].astype(">f4"),
    }
    store = saved(tmp_path, views | {"rows": [cube[0].T, cube[1, :5, :3]]}, compress="zstd")
    for name, view in views.items():
        assert_identical(store[name], view)
    assert_identical(store["rows"][0], cube[0].T)


def test_python_values(tmp_path):
    Point = collections.namedtuple("Point", "x y")
    Run = dataclasses.make_dataclass("Run", ["seed", "trace"])
    variables = {
        "z": 1,
        "config": {"name": "é", "rate": 0.1, "none": None, "shape": (2, 3)},
        "by_id": {7: np.arange(2), 3: np.arange(3)},
        "samples": {f"s{at}": np.arange(at) for at in range(20)},
        "words": [{f"w{at}": at} for at in range(20)],
        "sparse": {
            each: scipy.sparse.csr_array(np.eye(2, 3)).asformat(each) for each in ("csc", "lil", "dok", "coo")
        },
        "masked": np.ma.array([[1.5, 2], [3, 4]], mask=[[0, 1], [0, 0]]).T,
        "empty": [],
    }
    store = saved(tmp_path, variables | {"points": [Point(1, 2.5)], "runs": [Run(1, [0.5]), Run(2, [])]})
    assert list(store) == [*variables, "points", "runs"]
    assert_same(
        store,
        variables
        | {"points": [{"x": 1, "y": 2.5}], "runs": [{"seed": 1, "trace": [0.5]}, {"seed": 2, "trace": []}]},
    )
    assert [store[name].layout for name in ("by_id", "samples", "words", "runs")] == [
        "keyed",
        "keyed",
        "csr",
        "record",
    ]


def test_a_frame(tmp_path):
    frame = pd.DataFrame(
        {
            "x": np.array([1.5, np.nan, 3], "f4"),
            "count": pd.array([2**62 + 1, None, 3], "Int64"),
            "flag": pd.array([None, True, False], "boolean"),
            "text": pd.array(["a", None, "é"], "string"),
            "loose": ["a", np.nan, None],
            "size": pd.Categorical(["s", None, "l"], ["s", "m", "l"], ordered=True),
            "when": pd.to_datetime(["2020-01-01 01:00", None, "2021-01-01 01:00"]).tz_localize(
                "Europe/Paris"
            ),
            "trace": [np.arange(2), np.arange(0), np.arange(1)],
            5: [1, 2, 3],
        },
        pd.Index([10, 20, 30], name="id"),
    )
    table = saved(tmp_path, {"frame": frame})["frame"]
    expected = {
        "id": [10, 20, 30],
        "x": frame["x"].to_numpy(),
        "count": [2**62 + 1, None, 3],
        "flag": [None, True, False],
        "text": ["a", None, "é"],
        "loose": ["a", None, None],
        "size": ["s", None, "l"],
        "when": [datetime.datetime(2020, 1, 1), None, datetime.datetime(2021, 1, 1)],
        "trace": [[0, 1], [], [0]],
        "5": [1, 2, 3],
    }
    assert (len(table), table.keys()) == (3, list(expected))
    assert_same(table, expected)
    assert table["when"].attrs == {"timezone": "Europe/Paris"}
    assert (table["size"].values.ordered, list(table["size"].values.categories)) == (True, ["s", "m", "l"])


def test_series_and_frames_as_rows(tmp_path):
    frames = [pd.DataFrame({"a": range(size), "b": ["x"] * size}) for size in (2, 0, 1)]
    variables = {
        "frames": frames,
        "plain": pd.Series([1, 2]),
        "indexed": pd.Series([1], ["k"]),
        "none": frames[1],
    }
    assert rs.to_python(saved(tmp_path, variables)) == {
        "frames": [each.to_dict("list") for each in frames],
        "plain": [1, 2],
        "indexed": {"index": ["k"], "values": [1]},
        "none": {"a": [], "b": []},
    }


def test_an_index_is_kept_unless_it_only_counts_rows(tmp_path):
    variables = {
        "gap": pd.Series([5, 6], pd.array([0, None], "Int64")),
        "levels": pd.MultiIndex.from_tuples([(1, "a")], names=["n", "s"]),
    }
    assert rs.to_python(saved(tmp_path, variables)) == {
        "gap": {"index": [0, None], "values": [5, 6]},
        "levels": {"n": [1], "s": ["a"]},
    }


def test_columns_with_arrows_types_keep_every_digit(tmp_path):
    pa, big = library("pyarrow"), 2**53 + 1
    rows = {"lists": [[big, None], None, []], "structs": [{"a": [big]}, {"a": [None]}, None]}
    arrays = {
        "times": pa.array([1001, None, 0], pa.time64("ns")),
        "whole": pa.array([[1], None, [2, 3]], pa.list_(pa.float32())),
    }
    table = saved(tmp_path, {"x": pa.table(rows | arrays).to_pandas(types_mapper=pd.ArrowDtype)})["x"]
    for name, expected in rows.items():
        assert_same(table[name], expected)
    assert rs.to_arrow(table["times"]) == arrays["times"]
    assert_identical(table["whole"][2], np.array([2, 3], "f4"))


def test_arrow_and_polars_are_not_cast_to_one_type_of_number(tmp_path):
    pa, pl, columns = library("pyarrow"), library("polars"), {"id": [2**53 + 1, None], "x": [0.5, 1]}
    for value in (
        pa.table(columns),
        pa.array(columns["id"]),
        pl.DataFrame(columns),
        pl.Series(columns["id"]),
    ):
        with pytest.raises(
            rs.Error, match=r"a: it holds a (pyarrow|polars)\..* inside a row; give it a name"
        ):
            rs.save({"a": [value]}, tmp_path / "out")


def test_a_stores_variables_are_not_saved_as_their_inner_parts(tmp_path):
    others = {
        "rows": [[1], [2, 3]],
        "set": {1},
        "time": [datetime.time(1)],
        "frame": pd.DataFrame({"a": [1]}),
    }
    rs.save(others | {"matrix": np.eye(2, dtype="f4")}, tmp_path / "first", layout="padded")
    store = rs.open(tmp_path / "first")
    assert_identical(saved(tmp_path, {"a": store["matrix"]})["a"], np.eye(2, dtype="f4"))
    for name in others:
        with pytest.raises(rs.Error, match=r"variable of a store inside a row; .* rs\.to_python of it$"):
            rs.save({"a": [store[name]]}, tmp_path / "second")


def in_itself():
    array = np.empty((), object)
    array.reshape(1)[:] = objects([array])
    return array


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ([1], "save takes a mapping with text keys"),
        ({1: 1}, "save takes a mapping with text keys"),
        (
            {"a": {"b": [print]}},
            r"out: a/b: it holds a builtins\.builtin_function_or_method, which is not plain data$",
        ),
        ({"a": pd.DataFrame([[1, 2]], columns=[1, "1"])}, "2 columns or index levels named '1'"),
        ({"a": in_itself()}, "a: it has an array with no dimensions whose only element is that array"),
        ({"a": ["\ud800"]}, "UTF-8 cannot express"),
        ({"\ud800": 1}, "out: it has a name with a code point that UTF-8 cannot express$"),
        ({"a": {"\ud800": 1}}, "a: it has a name with"),
        ({"a": {f"\ud800{at}": at for at in range(9)}}, "a: it has a name with"),
        ({"a": [{"\ud800": 1}]}, "a: it has a name with"),
        ({"a": np.zeros(1, [("\ud800", "i4")])}, "a: it has a name with"),
        ({"a": np.zeros(1, [("\ud800", "O")])}, "a: it has a name with"),
        ({"a": [pd.DataFrame([[1]], columns=pd.Index(["\ud800"], object))]}, "a: it has a name with"),
        ({"a": datetime.timedelta.max}, "more microseconds"),
    ],
)
def test_what_cannot_be_saved_is_named_and_leaves_nothing(variables, message, tmp_path):
    with pytest.raises(rs.Error, match=message):
        rs.save(variables, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_only_a_store_is_overwritten_and_only_when_asked(tmp_path):
    saved(tmp_path, {"a": 1})
    with pytest.raises(rs.Error, match="exists already"):
        saved(tmp_path, {"a": 2})
    assert saved(tmp_path, {"a": 3}, overwrite=True)["a"] == 3
    with pytest.raises(rs.Error, match="not a store of ours"):
        rs.save({}, tmp_path, overwrite=True)


def test_a_summary_shows_paths_whole_so_that_they_can_be_copied(tmp_path):
    name = "coefficients_of_the_first_two_hundred_modes_at_the_last_step"
    rs.save({"results": {name: [np.ones(2), np.ones(3)], "note": "x" * 100}}, tmp_path / "out.zarr")
    assert f"results/{name}  csr" in repr(rs.open(tmp_path / "out.zarr"))


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/numpy.md").read_text(), re.DOTALL), {}
    assert len(examples) == 2
    for example in examples:
        exec(example, names)
