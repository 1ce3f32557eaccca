"""Each language appends to what the other wrote. julia/test/appending.jl has Julia's batch."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import reshape_store as rs
from tests.julia.comparing import difference
from tests.julia.programs import INTERPRETED, need_julia, run_tests

ROW = np.array([1.0, 2.0])
DAY = datetime.datetime(2020, 1, 1)
NUMBERED = {f"r{k}": np.full(k, 0.5) for k in range(10)}

# For each variable: Python's rows, those rows as they read back, and Julia's rows as Python reads them.
CASES = {
    "mixed": ([1, "a"], None, [2.5, "b", None, 3]),
    "records": ([{"a": 1, "b": "x"}], None, [{"a": 3, "b": "z"}]),
    "unlike": ([{"a": 1}, {"b": 2}], None, [{"b": 5}, {"c": 6}]),
    "by_number": ({1: ROW}, {1: [1, 2]}, {5: [5]}),
    "matrix": (csr_array([[0, 1.0, 0]]), [[0, 1, 0]], [[0, 0, 7]]),
    "sparse_rows": ([csr_array([[3.0, 0]])], [[[3, 0]]], [[[0, 4]]]),
    "blocks": ([np.ones((1, 3))], [[[1, 1, 1]]], [[[1, 3], [2, 4]]]),
    "bytes": ([b"a"], None, [b"bc"]),
    "stamps": ([DAY], None, [datetime.datetime(2021, 1, 1, microsecond=5000)]),
    "spans": ([datetime.timedelta(1)], None, [datetime.timedelta(minutes=1)]),
    "shared": ([ROW, ROW], [[1, 2], [1, 2]], [[9], None]),
    "frame": (
        pd.DataFrame({"id": [1], "name": ["a"]}),
        {"id": [1], "name": ["a"]},
        {"id": [3], "name": ["c"]},
    ),
    "wide": (
        pd.DataFrame({f"c{k}": [k, k] for k in range(70)}),
        {f"c{k}": [k, k] for k in range(70)},
        {f"c{k}": [-k] for k in range(70)},
    ),
    "sets": ([{1}], [[1]], [[7]]),
    "pairs": ([(1, "a")], [[1, "a"]], [[3, "c"]]),
    "grid": (np.array([[1.0, 2.0]]), [[1, 2]], [[7, 8]]),
}
FIRST = {name: case[0] for name, case in CASES.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_julia()
    folder = tmp_path_factory.mktemp("appended")
    rs.save(FIRST, folder / "save.zarr")
    with rs.writer(folder / "writer.zarr") as writer:
        writer.append(FIRST)
    rs.save({"runs": NUMBERED | {"log": ["a"]}}, folder / "keyed.zarr")
    rs.save(NUMBERED, folder / "keyed_root.zarr")
    rs.save({"x": [ROW, ROW[:1]]}, folder / "compressed.zarr", compress="zstd")
    rs.save({"x": [ROW, ROW[:1]]}, folder / "padded.zarr", layout="padded")
    run_tests(INTERPRETED, folder, "appending")
    return folder


def joined(first, second):
    if not isinstance(first, dict):
        return first + second
    return {key: first.get(key, []) + second.get(key, []) for key in first | second}


def read(store, name):
    rs.verify(store)
    return rs.to_python(rs.open(store)[name])


@pytest.mark.parametrize("how", ["save", "writer"])
@pytest.mark.parametrize("name", CASES)
def test_julia_appends_to_what_python_wrote(folder, how, name):
    given, plain, added = CASES[name]
    assert difference(read(folder / f"{how}.zarr", name), joined(plain or given, added)) is None


def test_shared_rows_stay_shared_when_their_layout_changes(folder):
    first, second, *_ = read(folder / "save.zarr", "shared")
    assert first is second


def test_a_wide_table_stays_in_a_block(folder):
    assert {each.name for each in (folder / "save.zarr/wide").iterdir()} == {"block0", "zarr.json"}


def test_julia_adds_keys(folder):
    expected = {name: row.tolist() for name, row in NUMBERED.items()} | {"r10": [1, 2]}
    assert rs.to_python(rs.open(folder / "keyed_root.zarr")) == expected
    assert read(folder / "keyed.zarr", "runs") == expected | {"log": ["a", "b"]}


# Python casts no value, so these rows are given in the types that Julia stored.
IN_JULIA_S_TYPES = {
    "bytes": ([np.array([97], np.uint8)], [[97]], [[98, 99]]),
    "stamps": (np.array([DAY], "M8[ms]"), [DAY], CASES["stamps"][2]),
    "spans": ([{"value": 2}], [{"value": 2}], [{"value": 1}]),
}


@pytest.mark.parametrize("name", CASES)
def test_python_appends_to_what_julia_wrote(folder, name):
    given, plain, stored = (CASES | IN_JULIA_S_TYPES)[name]
    with rs.writer(folder / "from_julia.zarr", append=True) as writer:
        writer.append({name: given})
    assert difference(read(folder / "from_julia.zarr", name), joined(stored, plain or given)) is None
