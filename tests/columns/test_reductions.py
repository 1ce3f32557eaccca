"""`sum(axis=1)` and its like give what NumPy gives for each row."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import sparse

import reshape_store as rs

NAMES = ["sum", "mean", "min", "max", "std"]


def saved(tmp_path, value, **options):
    rs.save({"x": value}, tmp_path / "x.zarr", **options)
    return rs.open(tmp_path / "x.zarr")["x"]


def by_numpy(rows, name, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.array(
            [
                getattr(row, name)(axis=0, **options)
                if len(row) or name not in ("min", "max")
                else np.full(row.shape[1:], np.nan)
                for row in rows
            ]
        )


@pytest.mark.parametrize("layout", ["auto", "padded"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex128"])
@pytest.mark.parametrize(
    ("lengths", "inner"), [([0, 3, 1, 0, 9, 2, 0], ()), ([4, 4, 4], ()), ([2, 0, 5], (2,))]
)
def test_each_row_is_reduced_as_in_numpy(tmp_path, monkeypatch, layout, dtype, lengths, inner):
    monkeypatch.setattr("reshape_store.columns.reductions.BLOCK", 32)
    monkeypatch.setattr("reshape_store.columns.reductions._MAX_ROWS", 4)
    random = np.random.default_rng(0)
    rows = [random.integers(1, 120, (length, *inner)).astype(dtype) for length in lengths]
    column = saved(tmp_path, rows, layout=layout)
    for name, options in [*((name, {}) for name in NAMES), ("std", {"ddof": 1})]:
        expected = by_numpy(rows, name, **options)
        for found in (getattr(column, name)(axis=1, **options), getattr(np, name)(column, 1, **options)):
            np.testing.assert_allclose(found, expected, rtol=2e-3 if dtype == "float16" else 1e-6)
            assert found.dtype == expected.dtype or (name in ("min", "max") and 0 in lengths)


def test_an_empty_row_does_not_round_large_integers(tmp_path):
    found = saved(tmp_path, [np.array([2**60 + 1]), np.array([], np.int64)]).max(axis=1)
    assert found[0] == 2**60 + 1 and np.isnan(found[1])


def test_times(tmp_path):
    column = saved(tmp_path, [np.array([3, 1], "m8[s]"), np.array([], "m8[s]")])
    for name, expected in {"min": [1, "NaT"], "sum": [4, 0], "mean": [2, "NaT"]}.items():
        np.testing.assert_array_equal(getattr(column, name)(axis=1), np.array(expected, "m8[s]"))


@pytest.mark.parametrize(
    ("value", "sums", "largest"),
    [
        ([[-1, None, -2], [None], [4]], [-3, None, 4], [-1, None, 4]),
        ([np.array([1, 2]), None, np.array([4])], [3, None, 4], [2, None, 4]),
        ([np.array([1, 2]), np.array([0.5]), np.array([4])], [3, 0.5, 4], [2, 0.5, 4]),
        (np.ma.masked_equal([[1, 9], [9, 9]], 9), [1, None], [1, None]),
    ],
)
def test_missing_values_never_count(tmp_path, value, sums, largest):
    column = saved(tmp_path, value)
    assert (column.sum(axis=1).tolist(), column.max(axis=1).tolist()) == (sums, largest)


def test_a_nullable_column_compares_and_reduces_as_a_masked_array(tmp_path):
    expected = np.ma.masked_equal([4, 9, 1], 9)
    column = saved(tmp_path, [4, None, 1])
    assert (column > 2).tolist() == (expected > 2).tolist()
    assert all(getattr(column, name)() == getattr(expected, name)() for name in NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_the_zeros_of_a_sparse_matrix_count(tmp_path, name):
    matrix = np.array([[0, -2.0, 0], [0, 0, 0], [1, 2, 6]])
    found = getattr(saved(tmp_path, sparse.csr_array(matrix)), name)(axis=1)
    found = found.toarray().reshape(-1) if sparse.issparse(found) else found
    np.testing.assert_allclose(found, getattr(matrix, name)(axis=1))


def test_memory_does_not_grow_with_the_variable(tmp_path, monkeypatch):
    monkeypatch.setattr("reshape_store.columns.reductions.BLOCK", 1 << 17)
    column = saved(tmp_path, [np.ones(5000 + at) for at in range(200)])
    tracemalloc.start()
    try:
        assert column.sum(axis=1).tolist() == list(range(5000, 5200))
        assert tracemalloc.get_traced_memory()[1] < column.nbytes / 3
    finally:
        tracemalloc.stop()
