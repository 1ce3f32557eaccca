"""MAT files of v5 to v7, against SciPy and against the same values in v7.3."""

import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import reshape_store as rs
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget
from tests.sources.matlab.oracle import assert_agrees, assert_same, by_scipy, expected
from tests.sources.matlab.samples import arrays, cell, compressed, element, mat_file, matrix, save, structs
from tests.support import convert_small, data_files, shared_files
from tests.test_docs import blocks

SCIPY = Path(scipy.io.matlab.__file__).with_name("tests") / "data"
DAMAGED = ("bad_", "broken", "corrupted", "debigged", "malformed")


def test_a_ragged_cell_array(tmp_path):
    trials = cell(*(np.ones((1, count)) for count in (1, 2, 3)))
    scipy.io.savemat(path := tmp_path / "v7.mat", {"trials": trials}, do_compression=True)
    assert rs.to_python(rs.load(path)) == {"trials": [[[1.0]] * count for count in (1, 2, 3)]}


@pytest.mark.parametrize("is_compressed", [False, True])
def test_the_store_is_that_of_the_same_values_in_v73(tmp_path, is_compressed):
    tree = structs({"value": np.eye(1), "rest": structs({"value": np.eye(1), "rest": np.array(["end"])})})
    values = arrays() | {f"trial{at}": np.ones((1, at + 2)) for at in range(10)} | {"trees": cell(tree, tree)}
    scipy.io.savemat(path := tmp_path / "data.set", values, appendmat=False, do_compression=is_compressed)
    ours, theirs, small = (tmp_path / f"{name}.zarr" for name in ("v7", "v73", "small"))
    assert rs.convert(path, ours)["format"] == "mat5"
    rs.convert(save(tmp_path / "v73.mat", values, "v7.3"), theirs)
    assert data_files(ours) == data_files(theirs)
    assert [each.describe() for _, each in rs.open(ours).listing()] == [
        each.describe() for _, each in rs.open(theirs).listing()
    ]
    convert_small(path, small)
    found = rs.to_python(rs.open(small))
    for name, value in by_scipy(path).items():
        assert_same(found[name], expected(value), name)


@pytest.mark.filterwarnings("ignore:.*function_handle are left out")
def test_scipys_own_files(tmp_path):
    paths = [each for each in sorted(SCIPY.glob("*.mat")) if not each.name.startswith(DAMAGED)]
    if not (paths := [each for each in paths if scipy.io.matlab.matfile_version(each)[0] == 1]):
        pytest.skip("SciPy was installed without its tests")
    for path in paths:
        ours, theirs = rs.to_python(rs.load(path)), by_scipy(path)
        assert_same(ours, {name: expected(theirs[name]) for name in sorted(theirs)}, path.name)


@pytest.mark.parametrize("path", shared_files("faults/public/sccn__eeglab*"))
def test_eeglabs_files(path, tmp_path):
    assert_agrees(path, by_scipy(path), tmp_path / "out.zarr")


@pytest.mark.parametrize("order", "<>")
def test_numbers_get_the_type_of_their_class(tmp_path, order):
    """MATLAB stores each array in the smallest type that is exact, and an unassigned cell as nothing."""

    def row(kind, code, *values):
        data = struct.pack(f"{order}{len(values)}{code}", *values)
        return matrix(6, (len(values), 1), element(kind, data, order), order=order)

    rows = [row(2, "B", 1, 255), row(9, "d", 0.5), element(14, b"", order), row(3, "h", -300), row(2, "B", 7)]
    (path := tmp_path / "c.mat").write_bytes(
        mat_file(matrix(1, (1, 5), *rows, name=b"c", order=order), order=order)
    )
    loaded = rs.load(path)["c"]
    assert (loaded.layout, loaded.values.dtype) == ("csr", "f8")
    assert [each.ravel().tolist() for each in loaded] == [[1, 255], [0.5], [], [-300], [7]]


def test_many_cells_of_cells_and_any_depth(tmp_path):
    deep = np.array(["end"])
    for _ in range(120):
        deep = cell(deep)
    lists = cell(*(cell(*(np.full((1, 1), at + 0.5) for at in range(row % 4 + 1))) for row in range(400)))
    scipy.io.savemat(path := tmp_path / "data.mat", {"deep": deep, "lists": lists})
    assert_agrees(path, by_scipy(path), tmp_path / "out.zarr")


def test_analyze_finds_the_cells(tmp_path):
    rows = cell(*(np.ones((1, at % 9 + 1)) for at in range(1500)))
    scipy.io.savemat(path := tmp_path / "data.mat", {"rows": rows}, do_compression=True)
    (finding,) = rs.analyze(path)["sources"][0]["findings"]
    assert (finding["code"], finding["path"], finding["rows"]) == ("ragged", "rows", 1500)
    assert "cellfun" in finding["next_time"]


@pytest.mark.parametrize("form", ["matrix", "cells"])
def test_a_compressed_variable_is_read_in_parts(tmp_path, form, monkeypatch):
    # On a busy disk, what waits for the writer would otherwise be most of the variable.
    monkeypatch.setattr("reshape_store.store.parts._MAX_QUEUED", 1 << 20)
    row = matrix(6, (1, 1000), element(9, bytes(8000)))
    variable = {
        "matrix": lambda: matrix(6, (1000, 4000), element(9, bytes(32_000_000)), name=b"x"),
        "cells": lambda: matrix(1, (1, 4000), row * 4000, name=b"x"),
    }[form]()
    (path := tmp_path / "data.mat").write_bytes(mat_file(compressed(variable)))
    tracemalloc.start()
    try:
        convert_source(path, tmp_path / "out.zarr", Options(), Session(Budget(batch=1 << 19, threads=0)))
        assert tracemalloc.get_traced_memory()[1] < len(variable) / 2
    finally:
        tracemalloc.stop()
    assert np.prod(rs.open(tmp_path / "out.zarr")["x"].shape) == 4_000_000


def test_text_that_will_not_fit_is_refused_with_its_size(tmp_path):
    (path := tmp_path / "data.mat").write_bytes(mat_file(matrix(4, (1, 10**8), element(4, b""), name=b"x")))
    with pytest.raises(rs.Error, match=r"x: its text needs 9\d\d MB of memory"):
        rs.convert(path, tmp_path / "out.zarr", memory="200MB")


GOOD = matrix(6, (1, 2), element(9, struct.pack("<2d", 1, 2)), name=b"x")
INDICES = [element(5, struct.pack(f"<{len(each)}i", *each)) for each in ([2], [0, 1])]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (GOOD[:-4], "ends before byte"),
        (element(9, bytes(64)), "no variable starts at byte 128"),
        (compressed(GOOD[:-8]), "x: its compressed data has the wrong size"),
        (compressed(GOOD + bytes(8)), "x: its compressed data has the wrong size"),
        (matrix(6, (1, 3), element(9, bytes(16)), name=b"x"), "x: its data does not have the size"),
        (matrix(6, (-1, 3), element(9, b""), name=b"x"), "no array can have"),
        (matrix(9, (1, 1), element(3, b"\0\1"), name=b"x"), "numbers that its class cannot hold"),
        (matrix(1, (2**30, 4), GOOD, name=b"x"), "too small for its elements"),
        (matrix(40, (1, 1), name=b"x"), "unknown class 40"),
        (matrix(5, (2, 1), *INDICES, element(9, bytes(8)), name=b"x"), "an entry outside its rows"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_is_named(tmp_path, data, cause):
    (path := tmp_path / "bad.mat").write_bytes(mat_file(data))
    with pytest.raises(rs.Error, match=cause):
        rs.load(path)


def test_a_wrong_checksum_costs_only_its_variable(tmp_path):
    bad = bytearray(compressed(matrix(6, (1, 1000), element(9, bytes(8000)), name=b"a")))
    bad[-1] ^= 1
    (path := tmp_path / "bad.mat").write_bytes(mat_file(bad, compressed(GOOD)))
    with pytest.raises(rs.Error, match="a: its compressed data is damaged"):
        rs.load(path)
    rs.convert(path, tmp_path / "out.zarr", skip_unreadable=True)
    assert rs.to_python(rs.open(tmp_path / "out.zarr")) == {"x": [[1], [2]]}


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks("docs/matlab.md", "python")
    exec(example, {})
