"""pyarrow, Polars and DuckDB take tables and columns through Arrow's PyCapsule interface."""

import importlib.util
import json
import pickle
import re
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import reshape_store as rs
from reshape_store.store.shards import Shards
from tests.support import CORPUS, ROOT, SAMPLES, need

_LIBRARIES = ("awkward", "duckdb", "polars", "pyarrow")
need(all(map(importlib.util.find_spec, _LIBRARIES)), ", ".join(_LIBRARIES))
ak, duckdb, pl, pa = map(importlib.import_module, _LIBRARIES)

LEVELS = ["low", "mid;é", "high"]
FRAME = {
    "id": [3, 1, 2],
    "level": ["high", "low", None],
    "mixed": [1, 2.5, None],
    "trace": [[1.0], [], [2.0, 3.0]],
    "half": [0.5, 1.5, 2.0],
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    frame = pd.DataFrame(FRAME | {"mixed": pd.Series(FRAME["mixed"], dtype=object)})
    frame["level"] = pd.Categorical(frame["level"], LEVELS, ordered=True)
    frame["half"] = frame["half"].astype(np.float16)
    path, count = tmp_path_factory.mktemp("stream") / "a.zarr", 1_200_000
    large = pd.DataFrame({"a": np.arange(count), "b": np.ones(count)})
    rs.save({"t": frame, "large": large, "wide": [2**60 + 1, 0.5], "any": [1, "a", None]}, path)
    return rs.open(path)


def by_duckdb(t):
    found = duckdb.sql("select * from t")
    return dict(zip(found.columns, map(list, zip(*found.fetchall()))))


@pytest.fixture
def reads(monkeypatch):
    """The path and the number of elements of each read."""
    reads, copy = [], Shards.copy
    monkeypatch.setattr(
        Shards, "copy", lambda self, a, b: reads.append((self.where(), b - a)) or copy(self, a, b)
    )
    return reads


@pytest.mark.filterwarnings("ignore:DuckDB compares")
@pytest.mark.parametrize(
    "read",
    [
        lambda t: pa.table(t).to_pydict(),
        lambda t: pl.DataFrame(t).to_dict(as_series=False),
        by_duckdb,
        lambda t: by_duckdb(rs.to_duckdb(t)),
    ],
)
def test_a_table_arrives_with_its_values(store, read):
    assert read(store["t"]) == FRAME
    assert read(store["t"][["trace", "id"]][np.array([True, False, True])]) == {
        "trace": [[1.0], [2.0, 3.0]],
        "id": [3, 2],
    }
    # No one type holds these, so each gets a field.
    assert read(store[["wide"]]) == {
        "wide": [{"int64": 2**60 + 1, "float64": None}, {"int64": None, "float64": 0.5}]
    }
    found = read(store[["any"]])["any"]
    assert [each and list(each.values()) for each in found] == [[1, None], [None, "a"], None]


@pytest.mark.parametrize("name", FRAME)
def test_a_column_arrives_as_one_array(store, name):
    column = store["t"][name]
    assert pa.chunked_array(column).to_pylist() == pa.array(column).to_pylist() == FRAME[name]
    assert pl.Series(column).to_list() == FRAME[name]


def test_categories_keep_their_order(store):
    assert pl.DataFrame(store["t"]).schema["level"] == pl.Series(store["t/level"]).dtype == pl.Enum(LEVELS)
    assert pa.table(store["t"]).schema.field("level").type.ordered


def test_a_stream_reads_the_chosen_columns_a_batch_at_a_time(store, reads):
    t = store["large"][["a"]]
    reader = pa.RecordBatchReader.from_stream(t)
    assert not reads
    assert len(reader.read_next_batch()) == sum(count for _, count in reads) < len(t)
    assert duckdb.sql("select sum(a) from t").fetchall() == [(len(t) * (len(t) - 1) // 2,)]
    assert list(rs.to_pandas(store["large"], columns=["a"])) == ["a"]
    assert all(where.endswith("large/a") for where, _ in reads)


def test_a_lone_column_is_read_a_batch_at_a_time(store, reads):
    t = store["large/a"]
    t.__arrow_c_stream__()
    assert not reads
    chunks = pa.chunked_array(t)
    assert chunks.num_chunks > 1 and np.array_equal(chunks, np.arange(len(t)))
    assert duckdb.sql("select sum(#1) from t").fetchall() == [(len(t) * (len(t) - 1) // 2,)]
    assert pa.chunked_array(store["t/id"], pa.int8()).equals(pa.chunked_array([FRAME["id"]], pa.int8()))
    del chunks
    before = pa.total_allocated_bytes()
    pa.chunked_array(store["t/half"])
    assert pa.total_allocated_bytes() == before


def test_a_failed_read_never_looks_like_the_end_of_a_stream(store, monkeypatch):
    def fail(self, start, stop):
        raise rs.Error("it is damaged")

    monkeypatch.setattr(Shards, "copy", fail)
    with pytest.raises(Exception, match="it is damaged"):
        pa.chunked_array(store["large/a"])
    with pytest.raises(Exception, match="it is damaged"):
        rs.to_duckdb(store["large"]).sum("a").fetchall()


def test_a_relation_reads_the_columns_of_each_query(store, reads):
    t = rs.to_duckdb(store["large"], connection := duckdb.connect())
    count = len(store["large"])
    assert connection.sql("select sum(b) from t").fetchall() == [(count,)]
    assert {where[-7:] for where, _ in reads} == {"large/b"}
    assert connection.sql("select sum(b) from t where a < 10").fetchall() == [(10,)]
    assert connection.sql("select count(*) from t").fetchall() == [(count,)]
    assert t.filter("a = 7").fetchall() == [(7, 1)]
    assert rs.to_duckdb(store["t/trace"]).fetchall() == [(each,) for each in FRAME["trace"]]


def test_duckdb_keeps_the_order_of_categories_or_says_so(store, tmp_path):
    t = rs.to_duckdb(store["t"])
    assert t.order("level").project("id").fetchall() == [(1,), (3,), (2,)]
    assert t.aggregate("max(level)").fetchall() == [("high",)]
    assert t.filter("level = 'low'").project("id").fetchall() == [(1,)]
    assert duckdb.sql("select a.id from t a, t b where a.level < b.level").fetchall() == [(1,)]
    with pytest.warns(UserWarning, match="'level' by their values.*to_duckdb"):
        by_duckdb(store["t"])
    with warnings.catch_warnings(action="error"):
        pa.table(store["t"]), pl.DataFrame(store["t"]), by_duckdb(store["t"][["id"]])

    labels = pa.DictionaryArray.from_arrays([1, 0], ["z'); --", "a"], ordered=True)
    rows = pa.ListArray.from_arrays([0, 2], pa.StructArray.from_arrays([labels], ['x"']))
    rs.save({"t": pa.table({'a "b': rows})}, tmp_path / "a.zarr")
    t = rs.to_duckdb(rs.open(tmp_path / "a.zarr")["t"])
    assert t.project('list_max("a ""b")').fetchall() == [({'x"': "a"},)]


@pytest.mark.parametrize(
    "rows",
    [
        [{"z": 1, "a": [1.5], "s": {"t": "x"}}, {"z": 2, "a": [], "s": {"t": "y"}}],
        [[{"z": 1}], [{"z": 2}, {"z": 3}]],
        [{"z": 1}, None],
        [[1.0], [2.0, 3.0]],
    ],
)
def test_awkward_takes_the_rows(rows, tmp_path):
    rs.save({"x": rows}, tmp_path / "a.zarr")
    assert ak.Array(rs.open(tmp_path / "a.zarr")["x"]).tolist() == rows


def test_awkward_never_takes_keys_for_values(tmp_path):
    values = {
        "group": {"p": np.arange(2), "q": np.ones(2)},
        "keyed": {f"k{at}": np.ones(at % 2) for at in range(70)},
        "dicts": [{"d": {1: 2.0}}, {"d": {3: 4.0, 5: 6.0}}],
        "sparse": scipy.sparse.csr_array(np.eye(2)),
    }
    rs.save(values, tmp_path / "a.zarr")
    for variable in rs.open(tmp_path / "a.zarr").values():
        with pytest.raises(TypeError, match="to_arrow"):
            ak.Array(variable)
        assert len(ak.Array(rs.to_arrow(variable))) in (2, 70)
    graph = rs.load(ROOT / "tests/columns/agents.jld2")
    with pytest.raises(TypeError, match="shared structs"):
        ak.Array(next(node for _, node in graph.walk() if isinstance(node, rs.Reference)))


def test_a_row_is_a_read_only_dict(store):
    row = store["t"][["level", "id"]][0]
    assert json.dumps(row, default=int) == '{"level": "high", "id": 3}'
    assert pickle.loads(pickle.dumps(row)) == row != store["t"][["level", "id"]][1]
    with pytest.raises(TypeError, match="read-only"):
        row["id"] = 4


def test_wrong_names_are_refused(store):
    with pytest.raises(KeyError, match="trace"):
        store["t"][["id", "trac"]]
    with pytest.raises(rs.Error, match="2 times"):
        store["t"][["id", "id"]]
    with pytest.raises(TypeError, match="not a table"):
        store["t/id"][["id"]]


def test_pandas_and_numpy_take_a_table_row_by_row(store):
    assert [row["id"] for row in np.asarray(store["t"])] == FRAME["id"]
    assert pd.DataFrame(store["t"][["id", "half"]].head(2)).to_dict("list") == {
        "id": [3, 1],
        "half": [0.5, 1.5],
    }


@pytest.mark.filterwarnings("ignore:DuckDB compares")
@pytest.mark.parametrize(
    "path",
    [CORPUS / f"{name}.jld2" for name in SAMPLES],
    ids=lambda path: path.stem,
)
def test_polars_and_duckdb_take_whatever_arrow_can_hold(path):
    for _, node in rs.load(path).walk():
        try:
            count = len(rs.to_arrow(node))
        except rs.Error:
            continue
        t = node if isinstance(node, rs.Keyed) and node.rows is not None else rs.Record({"x": node})
        if not (isinstance(node, rs.Record) or getattr(node, "source_shape", None)):
            assert (
                len(pl.DataFrame(pa.table(t))) == len(duckdb.sql("select * from t").to_arrow_table()) == count
            )
            assert len(rs.to_duckdb(t).to_arrow_table()) == count
        else:
            assert len(pl.Series(pa.chunked_array(node))) == count


def test_xgboost_takes_chosen_columns(store):
    xgboost = pytest.importorskip("xgboost")
    from reshape_store.integrations.xgboost import DataIter

    assert xgboost.QuantileDMatrix(DataIter(store["t"][["half", "id"]])).feature_names == ["half", "id"]


def test_torch_takes_chosen_columns(store):
    pytest.importorskip("torch")
    from reshape_store.integrations.torch import Dataset

    assert {name: each.item() for name, each in Dataset(store["t"][["id", "half"]])[1].items()} == {
        "id": 1,
        "half": 1.5,
    }


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    shutil.copy(CORPUS / "namedtuple_results.jld2", tmp_path / "data.jld2")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/tools.md").read_text(), re.DOTALL | re.MULTILINE
    )
    assert len(examples) > 5
    exec("".join(examples), {})
