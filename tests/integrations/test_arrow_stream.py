"""pyarrow, Polars and DuckDB take tables and columns through Arrow's PyCapsule interface."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import reshape_store as rs
from reshape_store.store.shards import Shards
from tests.support import CORPUS, ROOT, SAMPLES

pa = pytest.importorskip("pyarrow")
pl = pytest.importorskip("polars")
duckdb = pytest.importorskip("duckdb")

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


@pytest.mark.parametrize(
    "read", [lambda t: pa.table(t).to_pydict(), lambda t: pl.DataFrame(t).to_dict(as_series=False), by_duckdb]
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


def test_a_stream_reads_the_chosen_columns_a_batch_at_a_time(store, monkeypatch):
    reads, copy = [], Shards.copy
    monkeypatch.setattr(
        Shards, "copy", lambda self, a, b: reads.append((self.where(), b - a)) or copy(self, a, b)
    )
    t = store["large"][["a"]]
    reader = pa.RecordBatchReader.from_stream(t)
    assert not reads
    assert len(reader.read_next_batch()) == sum(count for _, count in reads) < len(t)
    assert duckdb.sql("select sum(a) from t").fetchall() == [(len(t) * (len(t) - 1) // 2,)]
    assert list(rs.to_pandas(store["large"], columns=["a"])) == ["a"]
    assert all(where.endswith("large/a") for where, _ in reads)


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
    pytest.importorskip("awkward")
    shutil.copy(CORPUS / "namedtuple_results.jld2", tmp_path / "data.jld2")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/tools.md").read_text(), re.DOTALL | re.MULTILINE
    )
    assert len(examples) > 5
    exec("".join(examples), {})
