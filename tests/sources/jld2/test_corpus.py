"""Files that JLD2.jl wrote, against what Julia held in memory."""

import json
import runpy

import numpy as np
import pytest

import reshape_store as rs
from tests.support import CORPUS, TOOLS, TWINS, convert_small, data_files, row

differences = runpy.run_path(str(TOOLS / "check-corpus"))["differences"]
FILES = pytest.mark.parametrize("source", sorted(CORPUS.glob("*.jld2")), ids=lambda path: path.stem)


def expected(source):
    variables = json.loads(source.with_suffix(".json").read_text("utf-8"))["variables"]
    values = {name: entry["value"] for name, entry in variables.items()}
    if source.stem == "structs_immutable_v0.4.55":
        # JLD2 0.4 stores no trace of a struct's singleton fields.
        for name in ("marker", "nothing_here"):
            assert name.encode() not in source.read_bytes()
            for shape in values["shapes"]:
                del shape[name]
    return values


def assert_exact(source, store):
    for name, value in expected(source).items():
        assert not list(differences(value, rs.to_python(store[name]), name))


@FILES
def test_convert_and_load_are_exact(source, tmp_path):
    rs.convert(source, tmp_path / "out.zarr")
    for store in (rs.open(tmp_path / "out.zarr"), rs.load(tmp_path / "out.zarr"), rs.load(source)):
        assert_exact(source, store)


@FILES
@pytest.mark.parametrize(
    "options", [{}, {"layout": "csr", "compress": "zstd"}, {"layout": "padded"}], ids=str
)
def test_every_layout_is_exact_across_small_shards_and_batches(source, options, tmp_path):
    large = source.stem.startswith(("compress", "ragged_one", "strings_awk", "iostream"))
    convert_small(source, tmp_path / "out.zarr", (4096, 32768) if large else (64, 256), **options)
    assert_exact(source, rs.open(tmp_path / "out.zarr"))
    rs.verify(tmp_path / "out.zarr", source, partial=source.stem.startswith(("cycle", "functions")))


@pytest.mark.parametrize("name", ["bulk", "twins", "groups", "bulk_deflate"])
def test_data_files_do_not_depend_on_batches(name, tmp_path):
    for batch in (256, 1 << 20):
        convert_small(TWINS / f"{name}.jld2", tmp_path / str(batch), (2048, 16384), batch)
    assert data_files(tmp_path / "256") == data_files(tmp_path / str(1 << 20))


def test_lazy_arrays_equal_what_julia_collects():
    def plain(value):
        if isinstance(value, dict):
            return [[key, plain(item)] for key, item in value.items()]
        return list(map(plain, value)) if isinstance(value, list) else value

    twins = rs.load(TWINS / "twins.jld2")
    assert len(twins["plain"]) > 25
    for name in twins["plain"]:
        assert plain(rs.to_python(twins["odd"][name])) == rs.to_python(twins["plain"][name]), name


@pytest.mark.parametrize("batch", [256, 4096, 1 << 20])
def test_rows_in_bulk(batch, tmp_path):
    convert_small(TWINS / "bulk.jld2", tmp_path / "out.zarr", (512, 2048), batch)
    store, rows = rs.open(tmp_path / "out.zarr"), [row(i, i * 7 % 11) for i in range(1, 301)]
    assert rs.to_python(store) == {
        "rows": rows,
        "shuffled": [rows[i * 7 % 300] for i in range(1, 301)],
        "events": [{"id": i, "label": f"event {i}" * (i % 4), "hits": row(i, i % 3)} for i in range(1, 101)],
        "words": [f"w{i}" * (i % 5) for i in range(1, 1001)],
        "boxed": [[None if i == 7 else i / 2 for i in range(1, 11)]] * 6,
        "mixed": [[i, "s" * i, row(i, 2), None][i % 4] for i in range(1, 101)],
        "by_number": {10 * i: row(i, i % 3) for i in range(1, 41)},
        "by_name": {f"run-{i}": row(i, i % 3) for i in range(1, 13)},
    }
    assert (store["boxed"].layout, store["boxed"].values.dtype) == ("nullable", np.float64)
    assert list(store["by_number"]) == list(range(10, 401, 10))
    assert list(store["by_name"]) == [f"run-{i}" for i in range(1, 13)]


def test_a_long_compressed_chunk_is_streamed(tmp_path):
    convert_small(TWINS / "bulk_deflate.jld2", tmp_path / "out.zarr", (1 << 16, 1 << 18), batch=30_000)
    store = rs.open(tmp_path / "out.zarr")
    assert np.array_equal(store["long"], np.arange(1, 100_001) // 1000)
    assert rs.to_python(store["rows"]) == [row(i, i * 7 % 11) for i in range(1, 301)]


def test_like_members_become_one_keyed_column():
    groups = rs.load(TWINS / "groups.jld2")
    steps = [0, 9, 36, 72, 108, 144, 180, 216, 1000]
    series = groups["series/u"]
    assert list(series) == [*map(str, sorted([*steps, 17])), "serialized"]
    assert rs.to_python(series.rows) == ["unlike" if n == 17 else row(n, 3) for n in sorted([*steps, 17])]
    assert groups["series/u/36"].tolist() == row(36, 3)
    assert (groups["series/u/17"], groups["series/u/serialized/grid/n"]) == ("unlike", 3)
    assert list(groups["samples"].rows["x"]) == steps
    assert groups["samples/s108/y"].tolist() == row(108, 3)
    assert list(groups["times"].rows) == [-1.0, -0.5, 1e-5, 0.25, 0.5, 2.0, 3.0, 10.0]
    assert (groups["alike"].layout, groups["alike/ba"], groups["few"].layout) == ("keyed", 9, "record")


def test_attributes_carry_over(tmp_path):
    rs.convert(TWINS / "groups.jld2", tmp_path / "groups.zarr")
    attrs = rs.open(tmp_path / "groups.zarr")["noted"].attrs
    assert (attrs["unit"], attrs["limits"][0], np.isnan(attrs["limits"][1])) == ("m/s", 0.5, True)
    frame = rs.load(CORPUS / "dataframe_edge.jld2")["noted"]
    assert frame.attrs == {
        "metadata": {"source": ["formula", "note"]},
        "colmetadata": {"time": {"unit": ["s", "note"]}},
    }


def test_scalars_and_names_make_no_files(tmp_path):
    result = rs.convert(
        CORPUS / "functions_and_types.jld2", tmp_path / "out.zarr", exclude=["rows", "*/weights", "closure"]
    )
    assert result["files"] == 1
    assert result["described"] == []
    assert rs.open(tmp_path / "out.zarr")["parametric"] == "Core.Array{Core.Array{Core.Int64, 1}, 1}"


def test_rows_of_no_known_value_keep_their_type():
    empty = rs.load(CORPUS / "ragged_zero_rows.jld2", layout="csr")
    assert (empty["small"].values.dtype, empty["deep"].values.values.dtype) == (np.int16, np.float32)


def test_each_type_of_number_keeps_its_limits(tmp_path):
    rs.convert(TWINS / "numbers.jld2", tmp_path / "out.zarr")
    store = rs.open(tmp_path / "out.zarr")
    assert len(store) == 10
    for name, rows in store.items():
        limits = [np.iinfo(name).min, np.iinfo(name).max] if "int" in name else [-np.inf, np.inf]
        assert (rows.values.dtype, rs.to_python(rows)) == (name, [limits, [], [0, 1, 2]])
