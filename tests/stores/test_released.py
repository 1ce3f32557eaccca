"""A store of each released format still opens. These stores are never regenerated."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.columns.summary import descendants
from reshape_store.pipeline.rewriting import rewrite_store
from reshape_store.store.manifest import read_manifest
from tests.julia.programs import julia, need_julia
from tests.support import row

VERSION_1 = Path(__file__).with_name("version1.zarr")
ROWS = [row(i, n) for i, n in enumerate([0, 3, 1, 0, 0, 7, 2, 12, 5, 0], 1)]


def block(i, height, width):
    return np.reshape(row(i, height * width), (width, height)).tolist()


@pytest.mark.parametrize("version", [1, 2], ids=["as it is", "upgraded"])
def test_python_reads_version_1(version, tmp_path):
    path = VERSION_1
    if version == 2:
        rs.convert(VERSION_1, path := tmp_path / "new.zarr")
        rs.verify(path, VERSION_1, partial=True)
    rs.verify(path)
    assert read_manifest(path).root["version"] == version
    store = rs.open(path)
    layouts = "dense csr padded text record nullable union categorical keyed sparse"
    found = {getattr(each, "layout", "dense") for each in descendants(store)}
    assert found == set(layouts.split()) - ({"padded"} if version == 2 else set())
    values = rs.to_python(store)
    matrix = values.pop("sparse")["matrix"]
    assert (matrix.shape, matrix[0, 2], matrix[4, 3], matrix.nnz) == ((6, 4), 2.5, 4.5, 4)
    assert sorted(values["scalars"].pop("set")) == [1, 2, 3]
    assert values == {
        "ragged": {"x": ROWS},
        "padded": {"x": ROWS},
        "vector_of_matrices": {
            "same": [block(i, 2, 3) for i in range(1, 5)],
            "differing": [
                block(i, *size) for i, size in enumerate([(2, 3), (4, 1), (0, 2), (3, 0), (3, 3)], 1)
            ],
        },
        "unions": {"three_way": [1, None, None], "int_or_float": [1, 2.5, 3]},
        "dataframe_pooled": {"df": {"size": ["low", "high", "low", "mid", "high"]}},
        "dataframe_dates": {
            "df": {"day": [datetime.date(*each) for each in [(1969, 12, 31), (2000, 2, 29), (2024, 12, 25)]]}
        },
        "dict_keys": {"by_int": {key: row(key, key % 4) for key in (-1, 0, 2, 10, 1000)}},
        "scalars": {
            **{
                "int": 42,
                "float": 0.1,
                "string": "plain",
                "symbol": "name",
                "none": None,
                "complex": 1.5 - 2j,
            },
            **{"date": datetime.date(2024, 2, 29), "tuple": [1, 2.5, "three"]},
        },
        "functions_and_types": {"named_function": "the function sin"},
    }


IN_JULIA = """
using Dates, ReshapeStore, SparseArrays
at(name) = ReshapeStore.load(ARGS[1], name)
row(i, n) = Float64[100i + j / 8 for j in 1:n]
@assert at("ragged/x") == at("padded/x") == row.(1:10, [0, 3, 1, 0, 0, 7, 2, 12, 5, 0])
@assert at("vector_of_matrices/same") == [reshape(row(i, 6), 2, 3) for i in 1:4]
@assert at("vector_of_matrices/differing")[2] == reshape(row(2, 4), 4, 1)
@assert isequal(collect(at("unions/three_way")), [1, missing, nothing])
@assert collect(Any, at("unions/int_or_float")) == [1, 2.5, 3]
@assert at("dataframe_pooled/df").size == ["low", "high", "low", "mid", "high"]
@assert at("dataframe_dates/df").day[2] == Date(2000, 2, 29)
@assert at("dict_keys/by_int")[10] == row(10, 2)
@assert at("sparse/matrix") == sparse([1, 3, 4], [1, 1, 5], [1.5, 2.5, 4.5], 4, 6)
@assert (at("scalars/symbol"), at("scalars/tuple"), at("scalars/set")) == (:name, (1, 2.5, "three"), Set(1:3))
print(at("functions_and_types/named_function").text)
"""


def test_julia_reads_version_1():
    need_julia()
    assert julia("--compile=min", "-e", IN_JULIA, VERSION_1) == "the function sin"


@pytest.mark.parametrize("change", ["none", "selected", "appended"])
def test_compressed_chunks_of_version_1_are_read_and_never_mixed_with_new_ones(tmp_path, change):
    path = shutil.copytree(VERSION_1.with_name("version1_zstd.zarr"), tmp_path / "old.zarr")
    if change == "selected":
        manifest, path = read_manifest(path), tmp_path / "copy.zarr"
        path.mkdir()
        assert not rewrite_store(manifest, path, ("long",), decompress=False, reserve=lambda sizes: None)
    elif change == "appended":
        with rs.writer(path, append=True) as writer:
            writer.append({"rows": [np.ones(2)]})
    rs.verify(path)
    wanted, column = np.arange(300_000) // 1000, rs.open(path)["long"]
    for key in (slice(None), slice(131_000, 131_100), 299_999, [270_000, 5, 140_000, 6]):
        assert np.array_equal(column[key], wanted[key])
    if change != "selected":
        assert rs.open(path)["rows"][19].tolist() == [0, 0.5, 1, 1.5, 2]
