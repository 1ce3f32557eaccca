"""Tables, keyed nodes and rows, in the hands of NumPy, pandas and matplotlib."""

import datetime
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import reshape_store as rs

ROWS = [np.array([1.0, 2.0, 9.0]), np.array([4.0]), np.array([5.0, 7.0])]
GAPPY = np.ma.masked_equal([5, -1, 7, 6], -1)
FRAME = pd.DataFrame(
    {
        "id": np.arange(4, dtype=np.int16),
        "n": pd.array([1, 3, None, 3], "Int64"),
        "name": ["a", "b", None, "b"],
        "size": pd.Categorical(["small", "large", "small", "large"], ["small", "large"], ordered=True),
    }
)


@pytest.fixture(params=["open", "load"])
def stored(request, tmp_path):
    def stored(value, layout="auto", root=False):
        rs.save(value if root else {"x": value}, tmp_path / "x.zarr", layout=layout, overwrite=True)
        store = getattr(rs, request.param)(tmp_path / "x.zarr")
        return store if root else store["x"]

    return stored


def test_a_comparison_chooses_the_rows_of_a_table(stored):
    table = stored(FRAME)
    for choose in (
        lambda t: t["n"] == 3,
        lambda t: t["n"] < 2,
        lambda t: t["n"] == 0,
        lambda t: np.less(t["n"], 2),
        lambda t: t["name"] == "b",
        lambda t: t["size"] != "small",
        lambda t: (t["n"] > 0) & (t["name"] == "a"),
    ):
        assert list(table[choose(table)]["id"]) == list(FRAME[choose(FRAME)]["id"])
    with pytest.raises(TypeError, match="order of their own"):
        _ = table["size"] < "small"
    with pytest.raises(TypeError, match="a table is not one array"):
        _ = table == 3
    with pytest.raises(IndexError, match="missing values"):
        table[table["n"]]


def test_a_table_keeps_its_columns_in_pandas(stored):
    table = stored(FRAME)
    expected = pd.DataFrame(FRAME.astype(object).where(FRAME.notna(), None).to_dict("records"))
    for rows in (table, list(table)):
        pd.testing.assert_frame_equal(pd.DataFrame(rows), expected.astype({"id": np.int16}))


def test_a_mapping_is_not_taken_for_its_keys(stored):
    for value in ({str(at): np.ones(2) for at in range(9)}, {"a": np.ones(2), "b": np.ones(2)}):
        for function in (np.asarray, np.sum, pd.DataFrame):
            with pytest.raises(TypeError, match="a mapping is not an array"):
                function(stored(value))


def test_padding_is_never_counted(stored):
    rows = stored([each.astype(int) for each in ROWS], "padded")
    assert np.asarray(rows).tolist() == [[1, 2, 9], [4, 0, 0], [5, 7, 0]]
    for function in (np.mean, np.min, np.median, np.size, np.exp):
        with pytest.raises(ValueError, match="do not form one array"):
            function(rows)
    assert np.ma.mean(rows, axis=1).tolist() == [each.mean() for each in ROWS]
    pd.testing.assert_frame_equal(pd.DataFrame(rows), pd.DataFrame([each.astype(int) for each in ROWS]))


def test_a_missing_value_is_never_zero(stored):
    column = stored(GAPPY)
    assert np.asarray(column.values).tolist() == list(column.values) == GAPPY.tolist()
    assert (column.values.min(), np.ma.mean(column), None in column) == (5, 6, True)
    assert stored(np.ma.masked_equal([2**53 + 1, 0], 0)).to_numpy().tolist() == [2**53 + 1, None]


@pytest.mark.parametrize("layout", ["csr", "padded"])
def test_matplotlib_keeps_rows_apart(stored, layout):
    rows, axes = stored(ROWS, layout)[:3], Figure().subplots()
    assert [line.get_ydata()[0] for line in axes.boxplot(rows)["medians"]] == list(map(np.median, ROWS))
    assert axes.hist(rows, 3)[0].tolist() == axes.hist(ROWS, 3)[0].tolist()
    with pytest.raises(ValueError, match="sequence"):
        axes.plot(rows)


@pytest.mark.parametrize("value", [np.arange(12.0).reshape(3, 4), GAPPY], ids=["matrix", "masked"])
def test_matplotlib_draws_an_array_as_numpys(stored, value):
    def drawn(data):
        axes = Figure().subplots()
        lines = [*axes.plot(data), *axes.boxplot(data)["medians"]]
        return [line.get_xydata() for line in lines]

    ours = stored(value)
    np.testing.assert_equal(drawn(ours), drawn(value))
    hist = Figure().subplots().hist
    np.testing.assert_equal(hist(ours)[:2], hist(value.compressed() if value is GAPPY else value)[:2])


@pytest.mark.parametrize("lengths", [(2,) * 6, (2, 3, 2, 4, 2, 5)], ids=["equal", "ragged"])
def test_a_matrix_of_vectors_is_indexed_as_a_matrix(stored, lengths):
    cells = np.fromiter((np.arange(n) + at for at, n in enumerate(lengths)), object).reshape(2, 3)
    ours = pickle.loads(pickle.dumps(stored(cells)))
    assert (len(ours), len(ours[1]), ours[1, 2, 1]) == (2, 3, cells[1, 2][1])
    assert ours[0, 1].tolist() == ours[0][1].tolist() == cells[0, 1].tolist()
    assert rs.to_python(ours[:, 1]) == [each.tolist() for each in cells[:, 1]]


def test_a_field_of_a_matrix_of_structs_is_a_matrix(stored):
    structs = np.array([[(1, 0.5), (2, 1.5)], [(3, 2.5), (4, 3.5)]], [("a", int), ("b", float)])
    ours = stored(structs)
    assert ours["a"][1, 0] == ours[1, 0]["a"] == ours[1]["a"][0] == 3
    assert np.array_equal(ours["b"] * 2, structs["b"] * 2)


def test_times_of_day_stay_times(stored):
    times = [datetime.time(hour) for hour in (1, 5, 9)]
    ours = stored(times)
    assert ((ours == times[1]).tolist(), ours[(2,)]) == ([False, True, False], times[2])


@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize(
    "stray",
    [np.arange(3, dtype=np.int8), np.ones((2, 2)), "text", {"a": 1}],
    ids=lambda each: type(each).__name__,
)
def test_a_numbered_member_of_another_type_keeps_its_place(stored, stray, root):
    members = {f"u{at}": stray if at in (0, 4) else np.full(3, at / 2) for at in range(12)}
    keyed = stored(members | {"title": "run"}, root=root)
    assert list(keyed) == [*keyed.key_column, "title"] == [*members, "title"]
    expected = list(map(rs.to_python, members.values()))
    assert [rs.to_python(row) for row in keyed.rows] == rs.to_python(keyed.rows) == expected
    assert (
        list(rs.to_python(keyed).values())
        == [rs.to_python(keyed[key]) for key in keyed]
        == [*expected, "run"]
    )


def test_a_numbered_member_that_contains_its_group_stays_beside_the_rows(tmp_path):
    with h5py.File(tmp_path / "steps.h5", "w") as file:
        for at in (0, 1, 2, 3, 5, 6, 7, 8, 9):
            file[f"steps/u{at}"] = np.full(3, at)
        file["steps/u4/parent"] = file["steps"]
    steps = rs.load(tmp_path / "steps.h5")["steps"]
    assert [row[0] for row in steps.rows] == [int(key[1:]) for key in steps.key_column]
    assert steps["u4/parent/u9"].tolist() == [9, 9, 9]


def test_values_reshape_as_an_array_does(stored):
    values, flat = stored(ROWS).values, np.concatenate(ROWS)
    for shape in [(-1,), (2, 3), ((3, -1),), ([1, 6],), (6,)]:
        assert values.reshape(*shape)[-1].tolist() == flat.reshape(*shape)[-1].tolist()
        assert values.reshape(*shape).shape == flat.reshape(*shape).shape
    with pytest.raises(ValueError, match="cannot reshape"):
        values.reshape((2, 2))
