"""Fortran order and `transpose`, against NumPy's and SciPy's own transposes."""

import itertools
import json
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import reshape_store as rs
from reshape_store.build.builders import collect
from reshape_store.columns.dense import Dense
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import sliced, stepwise
from reshape_store.external.dense import Reversed
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.transpose import transposing
from reshape_store.sources.base import Group
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget
from tests.numpy_support import assert_identical, assert_same, converted, converted_within, objects
from tests.support import CORPUS, run

SHAPES = [(2, 500), (500, 2), (37, 41), (1, 9), (3, 20, 17), (30, 2, 3, 5), (2, 2, 300), (300, 1, 2, 2)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_any_range_under_any_budget(shape, monkeypatch):
    monkeypatch.setattr("reshape_store.external.dense._SAMPLE", 16)
    array, random = np.arange(np.prod(shape), dtype="i4").reshape(shape), np.random.default_rng(0)

    def read(start, stop):
        return np.array_split(array.reshape(-1)[start:stop], 3)

    for held, gap, seekable in itertools.product([64, 400, 3000, 1 << 20], [4, 1 << 20], [False, True]):
        session = Session(Budget(batch=held // 4, work_memory=held, gap=gap))
        turned = Reversed(read, shape, array.dtype, session, seekable=seekable)
        ranges = [(1, 8), (0, array.size), *np.sort(random.integers(0, array.size, (4, 2))).tolist()]
        for start, stop in ranges:
            assert_identical(
                np.concatenate(list(turned.elements(start, stop))), array.T.reshape(-1)[start:stop]
            )


@pytest.mark.parametrize("shape", [(2000, 2000), (1_000_000, 4), (4, 1_000_000), (100, 200, 200)], ids=str)
def test_a_fortran_array_is_read_once_in_large_reads_within_the_budget(shape, tmp_path, monkeypatch):
    # On a busy disk, what waits for the writer would otherwise be most of the array.
    monkeypatch.setattr("reshape_store.store.parts._MAX_QUEUED", 1 << 20)
    array = np.random.default_rng(0).random(shape[::-1]).T
    np.save(tmp_path / "a.npy", array)
    session = Session(Budget(batch=512 << 10, work_memory=4 << 20, threads=2))
    tracemalloc.start()
    try:
        convert_source(tmp_path / "a.npy", tmp_path / "out", Options(), session)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_identical(rs.open(tmp_path / "out")["data"], array)
    assert session.bytes_read < 1.01 * array.nbytes
    assert session.bytes_read / session.files[0].reads > 200 << 10
    assert peak < array.nbytes


@pytest.mark.parametrize(
    "matrix",
    [
        np.arange(600, dtype="i2").reshape(20, 30),
        np.arange(600).reshape(20, 30).astype("M8[s]").T,
        np.arange(600).reshape(20, 30) * 1j,
        np.zeros((0, 3)),
        np.zeros((3, 0)),
        np.array([["a", "bb", ""], ["é", "d", "e"]]),
        objects([1.5, None, 2.5, "x", [1], 3.5], (2, 3)),
    ],
    ids=lambda matrix: f"{matrix.dtype}{matrix.shape}",
)
def test_a_matrix_of_anything(matrix, tmp_path):
    np.savez(tmp_path / "a.npz", x=matrix, y=matrix)
    store, _ = converted_within(tmp_path / "a.npz", batch=64, held=400, transpose=("x",))
    assert_same(store, {"x": matrix.T, "y": matrix})
    assert_same(rs.load(tmp_path / "a.npz", transpose="y"), {"x": matrix, "y": matrix.T})
    assert_same(rs.load(tmp_path / "a.npz.zarr", transpose="x")["x"], matrix)


@pytest.mark.parametrize("layout", ["auto", "csr", "padded"])
def test_rows_of_one_length(layout, tmp_path):
    matrix = np.random.default_rng(0).random((50, 7))
    np.savez(tmp_path / "a.npz", x=objects(list(matrix)), y=objects(matrix.tolist()))
    store, _ = converted_within(tmp_path / "a.npz", batch=64, held=400, transpose=("x", "y"), layout=layout)
    assert_identical(store["x"], matrix.T)
    assert_identical(store["y"], matrix.T)
    converted(tmp_path / "a.npz", layout=layout)
    assert_identical(rs.load(tmp_path / "a.npz.zarr", transpose="x")["x"], matrix.T)


@pytest.mark.parametrize("shape", [(60, 45), (1, 900), (900, 1), (3, 0)], ids=str)
def test_sparse(shape, tmp_path):
    matrix = scipy.sparse.random_array(shape, density=0.3, format="csr", rng=0)
    matrix.data[:1] = 0
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    store, _ = converted_within(tmp_path / "a.npz", batch=256, held=4000, transpose=("data",))
    found, expected = rs.to_python(store["data"]), matrix.T.tocsr()
    assert found.shape == expected.shape
    for part in ("data", "indices", "indptr"):
        assert np.array_equal(getattr(found, part), getattr(expected, part))
    assert_same(rs.load(tmp_path / "a.npz.zarr", transpose="data")["data"], matrix)


def test_sources_that_yield_runs_of_whole_rows(tmp_path):
    matrix = scipy.sparse.random_array((40, 9), density=0.3, format="csr", rng=0)
    dense = matrix.toarray()
    whole = Sparse(matrix.indptr, Dense(matrix.indices), Dense(matrix.data), matrix.shape)
    entries = [
        stepwise(40, 7, lambda a, b: sliced(whole, a, b)),
        stepwise(40, 7, lambda a, b: Dense(dense[a:b])),
    ]
    source = SimpleNamespace(format="test", root=lambda: Group("group", "ab", entries.__getitem__))
    root = transposing(source, ["*"], tmp_path, Session(Budget(batch=256, work_memory=2000))).root()
    for place in range(2):
        found = rs.to_python(collect(root.open(place)))
        assert np.array_equal(found if place else found.toarray(), dense.T)


def test_julia_matrices_vectors_of_vectors_and_sparse_ones(tmp_path):
    checked = 0
    for name in ("vov_equal", "vov_equal_matrix", "sparse", "matrix_of_vectors"):
        source = tmp_path / f"{name}.jld2"
        shutil.copy(CORPUS / source.name, source)
        for key, node in rs.load(source).items():
            if len(getattr(node, "shape", None) or getattr(node, "source_shape", None) or ()) != 2:
                continue
            before = rs.to_python(node)
            expected = before.T if scipy.sparse.issparse(before) else list(zip(*before))
            assert_same(converted(source, transpose=key)[key], expected)
            checked += 1
    assert checked >= 4


def test_the_command_records_it_and_verify_replays_it(tmp_path):
    matrices = [np.arange(6).reshape(2, 3) + at for at in range(9)]
    np.savez(tmp_path / "a.npz", *matrices, deep={"x": matrices[0]})
    assert run("convert", tmp_path / "a.npz", "--transpose", "arr_3", "--transpose", "deep/x").returncode == 0
    assert json.loads(run("info", tmp_path / "a.zarr", "--json").stdout)["options"]["transpose"] == [
        "arr_3",
        "deep/x",
    ]
    assert run("verify", tmp_path / "a.zarr", "--source", tmp_path / "a.npz").returncode == 0
    store = rs.open(tmp_path / "a.zarr")
    assert_identical(store["arr_3"], matrices[3].T)
    assert_identical(store["arr_2"], matrices[2])
    assert_identical(store["deep/x"], matrices[0].T)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("cubes", "no variable to transpose matches 'cubes'. Did you mean 'cube'"),
        ("cube", "cube: only a matrix .* has 3 dimensions"),
        ("vector", "vector: only a matrix .* not vectors"),
        ("ragged", "ragged: only a matrix .* has rows of 2 and of 3 elements"),
        ("first_empty", "first_empty: only a matrix .* has rows of 0 and of 1 elements"),
        ("holed", "holed: only a matrix .* not vectors"),
        ("group", "group: only a matrix .* has named members"),
    ],
)
def test_what_is_no_matrix_is_refused(path, message, tmp_path):
    rows = {"ragged": [[1, 2], [3, 4, 5], [6]], "first_empty": [[], [1]], "holed": [[1], None]}
    arrays = {name: objects(each) for name, each in rows.items()}
    np.savez(tmp_path / "a.npz", cube=np.ones((2, 2, 2)), vector=[1], group={"a": 1}, **arrays)
    with pytest.raises(rs.Error, match=message):
        rs.convert(tmp_path / "a.npz", transpose=path, skip_unreadable=True)
    assert not (tmp_path / "a.zarr").exists()
