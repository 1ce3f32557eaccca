import numpy as np
import pytest
from scipy.sparse import coo_array, csr_matrix

import reshape_store as rs
from reshape_store.columns.choices import Categorical, Nullable
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import pad
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import Table
from tests.integrations.helpers import library, libsvm_store, ragged, raw_store
from tests.support import shared_files

xgboost = library("xgboost")
from reshape_store.integrations.xgboost import DataIter, _wait_for, dask_matrix  # noqa: E402

PARAMETERS = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1}


def predictions(matrix, on):
    return xgboost.train(PARAMETERS, matrix, 4).inplace_predict(on)


@pytest.fixture
def data():
    """Rows that end early. The label is whether a value is there, so reading absent as zero would show."""
    random = np.random.default_rng(0)
    matrix = random.integers(2, size=(400, 6)).astype(float)
    matrix[:, 4] = 0
    lengths = np.sort(random.integers(1, 7, 400))
    matrix[np.arange(6) >= lengths[:, None]] = np.nan
    return matrix, (lengths > 4).astype(int), [row[:length] for row, length in zip(matrix, lengths)]


@pytest.mark.parametrize("path", shared_files("public/libsvm/*.train"))
def test_agaricus_predicts_as_from_memory(tmp_path, path):
    features, labels = library("sklearn.datasets").load_svmlight_file(path, zero_based=True)
    rs.convert(path, tmp_path / "x.zarr")
    ours = xgboost.QuantileDMatrix(DataIter(*rs.open(tmp_path / "x.zarr").values(), batch_size="200kB"))
    expected = predictions(xgboost.QuantileDMatrix(features, labels), features)
    np.testing.assert_array_equal(predictions(ours, features), expected)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("layout", ["dense", "sparse", "csr", "padded"])
def test_what_is_absent_stays_missing(tmp_path, data, layout, external):
    matrix, labels, rows = data
    features = {
        "dense": lambda: raw_store(tmp_path, matrix),
        "sparse": lambda: libsvm_store(tmp_path, matrix, labels)["features"],
        "csr": lambda: ragged(rows),
        "padded": lambda: pad(ragged(rows, np.int16), (6,), 0),
    }[layout]()
    batches = DataIter(
        features, labels, batch_size=2000, cache_prefix=tmp_path / "cache" if external else None
    )
    ours = (xgboost.ExtMemQuantileDMatrix if external else xgboost.QuantileDMatrix)(batches)
    assert (ours.num_row(), ours.num_col(), ours.num_nonmissing()) == (400, 6, sum(map(len, rows)))
    expected = predictions(xgboost.QuantileDMatrix(matrix, labels), matrix)
    np.testing.assert_allclose(predictions(ours, matrix), expected, rtol=1e-6)


def test_a_matrix_with_missing_elements_keeps_its_columns(tmp_path, data):
    matrix, labels, _ = data
    rs.save({"x": np.ma.array(np.nan_to_num(matrix).astype(int), mask=np.isnan(matrix))}, tmp_path / "x")
    ours = xgboost.QuantileDMatrix(DataIter(rs.open(tmp_path / "x")["x"], labels, batch_size=2000))
    expected = predictions(xgboost.QuantileDMatrix(matrix, labels), matrix)
    np.testing.assert_allclose(predictions(ours, matrix), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [float, bool])
def test_entries_at_one_place_are_added_as_scipy_adds_them(tmp_path, dtype):
    matrix = coo_array((np.array([1, 2, 4, 8], dtype), ([0, 0, 0, 1], [1, 0, 1, 1])))
    rs.save({"x": matrix}, tmp_path / "x")
    ours = xgboost.QuantileDMatrix(DataIter(rs.open(tmp_path / "x")["x"]))
    theirs = xgboost.QuantileDMatrix(matrix.tocsr().astype(float))
    assert ours.num_nonmissing() == 3
    np.testing.assert_array_equal(ours.get_quantile_cut()[1], theirs.get_quantile_cut()[1])


def test_batches_are_sized_by_bytes_within_the_rows_asked_for():
    features, seen = csr_matrix(np.tri(200)), []
    batches = DataIter(features, np.arange(200), rows=slice(50, None), batch_size="30kB")
    while batches.next(lambda data, label: seen.append((data.nnz * 12, label))):
        pass
    assert np.concatenate([label for _, label in seen]).tolist() == list(range(50, 200))
    assert all(25_000 < size < 32_400 for size, _ in seen)


def test_weights_and_query_groups_survive_batching():
    features, labels = np.arange(60.0), np.arange(60) % 3
    weighted = xgboost.QuantileDMatrix(DataIter(features, labels, weights=features + 1, batch_size=100))
    assert weighted.get_weight().tolist() == list(range(1, 61))
    ranked = xgboost.QuantileDMatrix(DataIter(features, labels, qid=np.arange(60) // 25, batch_size=100))
    assert ranked.get_uint_info("group_ptr").tolist() == [0, 25, 50, 60]
    with pytest.raises(rs.Error, match="qid falls at row 12"):
        DataIter(features, labels, qid=np.arange(60) % 12, batch_size=100)


def test_a_table_keeps_names_categories_and_gaps():
    fields = {
        "size": Nullable(np.array([0, 1, 0], np.uint8), Dense(np.array([4, 0, 0]))),
        "kind": Categorical(np.array([1, 0, 1]), text_column(["a", "b"])),
    }
    matrix = xgboost.QuantileDMatrix(DataIter(Table(fields, 3)), enable_categorical=True)
    assert (matrix.feature_names, matrix.feature_types) == (["size", "kind"], ["q", "c"])
    assert matrix.num_nonmissing() == 5
    with pytest.raises(rs.Error, match="such as 'name'"):
        DataIter(Table(fields | {"name": text_column(["a", "b", "c"])}, 3))


def test_lengths_that_differ_are_an_error():
    with pytest.raises(rs.Error, match=r"features has 5 rows and labels has 100\. .*transpose="):
        DataIter(np.zeros((5, 100)), np.zeros(100))
    with pytest.raises(rs.Error, match=r"features has 5 rows and labels has 6$"):
        DataIter(np.zeros((5, 100)), np.zeros(6))


@pytest.mark.parametrize("layout", ["sparse", "padded"])
def test_dask_workers_train_on_even_shares(tmp_path, data, client, layout):
    matrix, labels, rows = data
    store = libsvm_store(tmp_path, matrix, labels)
    features = store["features"] if layout == "sparse" else pad(ragged(rows, np.int16), (6,), 0)
    ours = dask_matrix(client, features, store["labels"], batch_size=4000)
    assert len(ours.worker_map) == 2
    assert len({len(parts) for parts in ours.worker_map.values()}) == 1
    booster = library("xgboost.dask").train(client, PARAMETERS, ours, 4)["booster"]
    expected = predictions(xgboost.QuantileDMatrix(matrix, labels), matrix)
    np.testing.assert_allclose(booster.inplace_predict(matrix), expected, rtol=1e-5)


def test_dask_refuses_fewer_rows_than_workers(client):
    with pytest.raises(rs.Error, match="1 row cannot fill 2 parts"):
        dask_matrix(client, np.zeros((1, 3)), np.zeros(1))


def test_a_worker_that_has_left_is_reported_and_not_waited_for(client):
    stranded = client.submit(int, workers=["gone"])
    with pytest.raises(rs.Error, match="worker gone left"):
        _wait_for([stranded], client, [*client.nthreads(), "gone"])
