"""Arrow, pandas and Dask."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import Table
from tests.integrations.helpers import library, libsvm_store, ragged, raw_store, variables
from tests.support import CORPUS

pa, pd, dask = library("pyarrow"), library("pandas"), library("dask")
NAMES = [path.stem for path in sorted(CORPUS.glob("*.jld2")) if "_v0" not in path.stem]
MASK = np.array([0, 1, 0], np.uint8)
WIDE = np.array([[5, 0], [2**64 - 1, 2**64 - 1], [0, 1]], np.uint64)
LAYOUTS = {
    "integers": (Nullable(MASK, Dense(np.array([2**60 + 1, 0, 3]))), [2**60 + 1, None, 3]),
    "flags": (Dense(np.array([True, False, True])), [True, False, True]),
    "vectors": (Nullable(MASK, Dense(np.arange(6).reshape(3, 2))), [[0, 1], None, [4, 5]]),
    "lists": (Nullable(MASK, ragged([[1], [], [2, 3]])), [[1], None, [2, 3]]),
    "text": (Nullable(MASK, text_column(["é", "", ""])), ["é", None, ""]),
    "int128": (Dense(WIDE, meaning="int128"), [5, -1, 2**64]),
    "times": (
        Dense(np.array([0, 1, 3600], "m8[s]"), meaning="time"),
        [datetime.time(0), datetime.time(0, 0, 1), datetime.time(1)],
    ),
    "categories": (
        Nullable(MASK, Categorical(np.array([1, 0, 0]), text_column(["a", "b"]))),
        ["b", None, "a"],
    ),
    "pool": (Categorical(np.array([2, 1, 0]), Nullable(MASK, text_column(["a", "", "b"]))), ["b", None, "a"]),
    "union": (
        Nullable(
            MASK,
            Union(np.array([1, 0, 0]), np.array([0, 0, 1]), (Dense(np.array([0, 7])), text_column(["x"]))),
        ),
        ["x", None, 7],
    ),
    "structs": (Nullable(MASK, Table({"a": Dense(np.arange(3))}, 3)), [{"a": 0}, None, {"a": 2}]),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_keep_their_values(name):
    column, expected = LAYOUTS[name]
    assert rs.to_arrow(column).to_pylist() == expected
    table = Table({"x": column}, 3)
    for frame in (rs.to_pandas(table), rs.to_dask(table, block_size=1).compute()):
        rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in frame["x"].tolist()]
        assert [None if gone else row for row, gone in zip(rows, frame["x"].isna())] == expected


@pytest.mark.parametrize("name", NAMES)
def test_the_corpus_is_handed_over_or_refused_with_a_cause(corpus, name):
    for path, variable in variables(corpus(name)).items():
        length = len(getattr(variable, "key_column", variable))
        try:
            arrow = rs.to_arrow(variable)
        except rs.Error as error:
            assert ("is a graph" if name == "cycle_array" else "Invalid UTF8") in str(error), path
            continue
        assert len(arrow) == (getattr(variable, "source_shape", None) or [length])[0], path
        assert len(rs.to_pandas(variable)) == len(arrow), path
        assert rs.to_dask(variable).compute(scheduler="sync").shape[0] == len(arrow), path


@pytest.mark.parametrize("layout", ["csr", "padded"])
def test_rows_reach_polars_and_awkward(corpus, layout):
    (variable, *_), (expected, *_) = (
        corpus("ragged", layout).values(),
        rs.load(CORPUS / "ragged.jld2").values(),
    )
    rows = [row.tolist() for row in expected]
    assert library("polars").from_arrow(rs.to_arrow(variable)).to_list() == rows
    assert library("awkward").from_arrow(rs.to_arrow(variable)).tolist() == rows


def test_arrow_copies_no_values(tmp_path):
    rows = ragged([[1, 2], [3]])
    assert rs.to_arrow(rows).values.buffers()[1].address == rows.values.ctypes.data
    stored = raw_store(tmp_path, np.arange(600_000.0).reshape(-1, 3))
    before, arrow = pa.total_allocated_bytes(), rs.to_arrow(stored)
    assert np.array_equal(arrow.values, np.arange(600_000.0))
    assert pa.total_allocated_bytes() == before


def test_sparse_rows_and_a_store_as_a_table(tmp_path):
    store = libsvm_store(tmp_path, np.array([[np.nan, 0], [np.nan, np.nan]]), np.array([1, 0]))
    assert rs.to_arrow(store).to_pydict() == {"features": [[{"index": 1, "value": 0}], []], "labels": [1, 0]}


def test_a_frame_can_be_written_to(tmp_path):
    stored = raw_store(tmp_path, np.arange(6.0).reshape(3, 2))
    frame = rs.to_pandas(stored)
    frame.iloc[0, 0] = 9
    assert frame.to_numpy().tolist() == [[9, 1], [2, 3], [4, 5]]
    assert stored[0][0] == 0


def test_keys_become_the_index(corpus):
    keyed = next(each for each in variables(corpus("timeseries_groups")).values() if each.layout == "keyed")
    assert list(rs.to_pandas(keyed).index) == rs.to_arrow(keyed)["keys"].to_pylist() == list(keyed.key_column)


def test_keys_and_categories_are_not_rounded(tmp_path):
    big = 2**53 + 1
    kinds = pd.Categorical.from_codes([0, 1], pd.Index([big, 0.5], object))
    rs.save({"mixed": {big: 1, 0.5: 2}, "whole": {big: 1, 0: 2}, "kinds": kinds}, tmp_path / "x")
    mixed, whole, kinds = map(rs.to_pandas, rs.open(tmp_path / "x").values())
    assert mixed.index.tolist() == kinds.tolist() == [big, 0.5]
    assert whole.index.dtype == np.int64


def test_members_of_a_record_must_have_the_same_keys(tmp_path):
    rs.save({"x": {1: 10, 2: 20}, "y": {2: 20, 1: 10}}, tmp_path / "x")
    with pytest.raises(rs.Error, match="'x' and 'y' have different keys"):
        rs.to_pandas(rs.open(tmp_path / "x"))


def test_members_that_are_not_rows_are_not_left_out_in_silence(tmp_path):
    rs.save({f"s{at}": np.arange(at) for at in range(9)} | {"notes": "text"}, tmp_path / "x")
    with pytest.raises(rs.Error, match="1 member unlike the others, such as 'notes'"):
        rs.to_arrow(rs.open(tmp_path / "x"))
    assert len(rs.to_arrow(rs.open(tmp_path / "x").rows)) == 9


@pytest.mark.parametrize("dtype", ["M8[10ms]", "M8[3D]", "M8[D]", "M8[M]", "M8[s]", "m8[2s]", "m8[h]"])
def test_times_keep_their_unit_and_nat_is_null(dtype):
    values = np.array([7, 1, "NaT"], object).astype(dtype)
    for column, expected in ((Dense(values), values[1].item()), (Nullable(MASK, Dense(values)), None)):
        assert rs.to_arrow(column).to_pylist() == [values[0].item(), expected, None]
        series = rs.to_pandas(column)
        assert (series.to_numpy()[0], series.isna().tolist()) == (values[0], [False, expected is None, True])


@pytest.mark.parametrize("values", [np.array([2**32], "M8[D]"), np.array([2**61], "m8[h]")])
def test_times_that_would_wrap_around_are_refused(values):
    with pytest.raises(rs.Error, match="out of range"):
        rs.to_arrow(values)


def test_numbers_that_arrow_has_no_type_for_are_refused():
    with pytest.raises(rs.Error, match="Arrow cannot hold"):
        rs.to_arrow(np.ones(3, np.longdouble))


def test_workers_read_their_own_blocks(tmp_path, client):
    values = np.random.default_rng(0).random((100_000, 10))
    lazy = rs.to_dask(raw_store(tmp_path, values), block_size="1MB")
    assert lazy.chunks == ((12_500,) * 8, (10,))
    assert len(pickle.dumps(lazy)) < 20_000
    np.testing.assert_array_equal(client.compute(lazy).result(), values)


def test_parts_align_sparse_features_with_labels(tmp_path, client):
    matrix = np.where(np.tri(40), 2.0, np.nan)
    store = libsvm_store(tmp_path, matrix, np.arange(40))
    parts = rs.partition(store["features"], 3)
    features, labels, frame = (rs.to_dask(each, parts=parts) for each in (*store.values(), store))
    assert features.chunks[0] == labels.chunks[0]
    np.testing.assert_array_equal(client.compute(features).result().toarray(), np.nan_to_num(matrix))
    assert client.compute(frame.loc[5:30]).result()["labels"].tolist() == list(range(5, 31))
    with pytest.raises(rs.Error, match="must cover"):
        rs.to_dask(store["labels"], parts=parts[1:])


def test_a_missing_library_says_how_to_install_it():
    code = "import sys; sys.modules['pyarrow'] = None; import reshape_store as rs; rs.to_arrow([])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install cffi pyarrow" in done.stderr
