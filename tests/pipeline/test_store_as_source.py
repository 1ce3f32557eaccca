"""A store is a source: converting it gives what converting its own source gives."""

import json
import sys

import h5py
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.api.reading import info
from reshape_store.store.shards import Shards
from tests.pipeline.test_resuming import BULK, convert, cut_off
from tests.support import CORPUS, convert_small, data_files, run

ORIGINALS = ("any_mixed", "dataframe_pooled", "dict_keys", "matrix_of_vectors", "nested_deep", "sparse")
ROWS = [np.arange(number % 5, dtype=np.float32) + number for number in range(20)]


def layouts(store):
    """Each node's layout, shape and type of number."""
    nodes = json.loads((store / "zarr.json").read_text())["consolidated_metadata"]["metadata"]
    keys = ("layout", "stacked", "shape", "role", "kind", "meaning", "rows")
    return {
        path: (node.get("shape"), node.get("data_type"), *map(node["attributes"]["reshape_store"].get, keys))
        for path, node in nodes.items()
    }


def assert_same_stores(ours, theirs):
    assert layouts(ours) == layouts(theirs)
    assert data_files(ours) == data_files(theirs)


@pytest.fixture
def source(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["matrix"] = np.arange(12.0).reshape(3, 4)
        file["secret"] = np.arange(300)
        for number, row in enumerate(ROWS):
            file[f"runs/run_{number}/signal"] = row
            file[f"runs/run_{number}/image"] = np.full((2, 3), number)
            file[f"runs/run_{number}/seed"] = number
            file[f"runs/run_{number}"].attrs["label"] = f"label {number}"
            file[f"runs/run_{number}/signal"].attrs["unit"] = "mV"
        file["runs/notes"] = "none"
    return tmp_path / "in.h5"


@pytest.fixture
def store(source, tmp_path):
    rs.convert(source, tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


@pytest.mark.parametrize("name", ORIGINALS)
def test_changing_the_layout_gives_what_the_original_gives(name, tmp_path):
    original, auto, csr = CORPUS / f"{name}.jld2", tmp_path / "auto.zarr", tmp_path / "csr.zarr"
    rs.convert(original, auto)
    rs.convert(original, csr, layout="csr")
    for start, layout, wanted in ((csr, "auto", auto), (auto, "csr", csr)):
        rs.convert(start, made := tmp_path / f"to_{layout}.zarr", layout=layout)
        assert_same_stores(made, wanted)
    rs.verify(made, auto, partial=True)


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "zstd"},
        {"layout": "padded", "fill": -1},
        {"layout": "csr"},
        {"transpose": "matrix"},
        {"transpose": "runs/run_3/image", "select": "runs/run_[34]"},
        {"select": "matrix"},
        {"select": "runs/run_7"},
        {"select": "runs/run_1*"},
        {"select": "runs/*/signal"},
        {"exclude": ["secret", "runs/*/seed"]},
        {"exclude": "runs/run_2/seed"},
    ],
    ids=str,
)
@pytest.mark.parametrize("first", [{}, {"layout": "padded", "compress": "zstd"}], ids=["plain", "padded"])
def test_every_option_gives_what_the_original_gives(source, tmp_path, first, options):
    a, b, direct = (tmp_path / f"{name}.zarr" for name in ("a", "b", "direct"))
    rs.convert(source, a, **first)
    rs.convert(a, b, **options)
    rs.convert(source, direct, **options)
    assert data_files(b) == data_files(direct)
    assert layouts(b) == layouts(direct)
    assert bool(rs.verify(b, a, partial=True)["left_out"]) == bool({"select", "exclude"} & set(options))


def test_small_batches_change_nothing(source, tmp_path):
    convert_small(source, tmp_path / "a.zarr", batch=16)
    convert_small(tmp_path / "a.zarr", tmp_path / "b.zarr", batch=16)
    assert_same_stores(tmp_path / "b.zarr", tmp_path / "a.zarr")


def test_chosen_members_keep_their_own_attributes(store, tmp_path):
    rs.convert(store, tmp_path / "one.zarr", select="runs/run_7")
    run_7 = rs.open(tmp_path / "one.zarr")["runs/run_7"]
    assert (run_7.attrs, run_7["signal"].attrs, run_7["seed"]) == ({"label": "label 7"}, {"unit": "mV"}, 7)
    rows = rs.load(store, select=["runs/run_3", "runs/run_9"])["runs"].rows
    assert rows.attrs == {"label": ["label 3", "label 9"], "signal/unit": "mV"}


def test_a_zip_is_packed_and_unpacked(store, tmp_path):
    rs.convert(store, tmp_path / "b.zarr.zip")
    rs.convert(tmp_path / "b.zarr.zip", tmp_path / "c.zarr")
    assert_same_stores(tmp_path / "c.zarr", store)
    assert run("verify", tmp_path / "c.zarr", "--source", tmp_path / "b.zarr.zip").returncode == 0


def test_resuming_accepts_a_finished_store_until_its_source_is_replaced(source, store, tmp_path):
    rs.convert(store, tmp_path / "b.zarr")
    assert rs.convert(store, tmp_path / "b.zarr", resume=True)["bytes_read"] == 0
    assert info(tmp_path / "b.zarr")["source_changed"] is False
    rs.convert(source, store, select="matrix", overwrite=True)
    assert info(tmp_path / "b.zarr")["source_changed"] is True
    with pytest.raises(rs.Error):
        rs.verify(tmp_path / "b.zarr", store)


def test_a_store_of_a_partial_store_does_not_pass_as_whole(source, tmp_path):
    rs.convert(source, tmp_path / "part.zarr", exclude="secret")
    rs.convert(tmp_path / "part.zarr", tmp_path / "between.zarr")
    (skipped,) = rs.convert(tmp_path / "between.zarr", source.with_suffix(".zarr"))["skipped"]
    assert "'secret' was excluded" in skipped["cause"]
    with pytest.raises(rs.Error, match="differs from the source"):
        rs.verify(source.with_suffix(".zarr"), source)
    with rs.stage(source, convert=True, scratch=tmp_path / "scratch") as copy:
        assert "secret" in rs.open(copy)


def test_damage_is_not_passed_on_under_new_checksums(store, tmp_path):
    (store / "runs/values/seed/c/0").write_bytes(bytes(8 * len(ROWS)))
    with pytest.raises(rs.Error, match=r"damaged|checksum"):
        rs.convert(store, tmp_path / "b.zarr", select="runs/run_3")
    assert not (tmp_path / "b.zarr").exists()


def test_the_store_that_is_read_is_never_changed(store):
    for destination in (None, store, store / "inner.zarr"):
        with pytest.raises(rs.Error, match="name another destination"):
            rs.convert(store, destination, overwrite=True)


def test_a_private_store_gives_a_private_store(store, tmp_path):
    store.chmod(0o700)
    rs.convert(store, tmp_path / "b.zarr")
    assert (tmp_path / "b.zarr").stat().st_mode & 0o077 == 0


def test_analyze_plans_what_convert_writes(store, tmp_path):
    (found,) = rs.analyze(store, select="runs/run_1*", layout="padded")["sources"]
    written = rs.convert(store, tmp_path / "b.zarr", select="runs/run_1*", layout="padded")
    assert (found["format"], found["findings"]) == ("store", [])
    assert (found["plan"]["bytes"], found["plan"]["files"]) == (written["bytes"], written["files"])
    assert run("analyze", store).returncode == 0


@pytest.mark.parametrize(("select", "numbers"), [("run_7", [7]), ("run_1*", [1, *range(10, 20)])])
def test_stage_chooses_among_keyed_members(store, tmp_path, select, numbers):
    with rs.stage(store, select=f"runs/{select}", scratch=tmp_path / "scratch") as copy:
        runs = rs.open(copy)["runs"]
        assert list(runs) == [f"run_{number}" for number in numbers]
        for number in numbers:
            np.testing.assert_array_equal(runs[f"run_{number}"]["signal"], ROWS[number])


def test_dask_gives_the_same_store(store, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        rs.convert(store, tmp_path / "b.zarr", client=client)
    assert_same_stores(tmp_path / "b.zarr", store)


def test_an_interrupted_conversion_of_a_store_is_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr("reshape_store.store.checkpoint.Checkpoint.is_busy", False)
    rs.convert(BULK, store := tmp_path / "a.zarr")
    batches = convert(store, tmp_path / "whole")
    cut_off(store, tmp_path / "b.zarr", batches - 2)
    assert convert(store, tmp_path / "b.zarr", resume=True) < batches
    assert data_files(tmp_path / "b.zarr") == data_files(tmp_path / "whole")


def test_loading_reads_each_array_once(store, monkeypatch):
    reads, copy = [], Shards.copy
    monkeypatch.setattr(
        Shards, "copy", lambda self, *span: reads.append(self.files[0][0]) or copy(self, *span)
    )
    monkeypatch.delattr(Shards, "read")
    monkeypatch.delattr(Shards, "gather")
    np.testing.assert_array_equal(rs.load(store)["runs/run_9/signal"], ROWS[9])
    assert sorted(reads) == sorted(data_files(store))


def test_deep_nesting_converts_and_leaves_the_recursion_limit(tmp_path):
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file["/".join(["g"] * 90)] = 1
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(250)
    try:
        rs.convert(tmp_path / "deep.h5")
        assert sys.getrecursionlimit() == 250
    finally:
        sys.setrecursionlimit(limit)
    assert rs.open(tmp_path / "deep.zarr")["/".join(["g"] * 90)] == 1


def test_a_sampled_matrix_is_planned_at_its_full_size(source, store, monkeypatch):
    monkeypatch.setattr("reshape_store.analysis.planning._EXACT", 0)
    with h5py.File(source, "a") as file:
        file["large"] = np.ones((3000, 40))
    rs.convert(source, store, overwrite=True)
    for path in (source, store):
        (variable,) = rs.analyze(path, select="large")["sources"][0]["plan"]["variables"]
        assert (variable["shape"], variable["bytes"]) == ([3000, 40], 3000 * 40 * 8)


@pytest.mark.parametrize("exclude", ["a/secret", "b/secret", "twin", "a"])
def test_what_is_excluded_from_a_store_of_hdf5_goes_under_all_its_names(tmp_path, exclude):
    source, whole = tmp_path / "in.h5", tmp_path / "whole.zarr"
    with h5py.File(source, "w") as file:
        file["a/secret"], file["a/open"], file["other"] = np.full(9, 777), np.arange(3), np.arange(4)
        file["b"], file["twin"] = file["a"], file["a/secret"]
    rs.convert(source, whole)
    rs.convert(whole, tmp_path / "part.zarr", exclude=exclude)
    rest = {} if exclude == "a" else {"a": {"open": [0, 1, 2]}, "b": {"open": [0, 1, 2]}}
    assert rs.to_python(rs.open(tmp_path / "part.zarr")) == rest | {"other": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    "exclude", ["secret", "runs/r3", "best", "runs/r4", "groups/r2", "groups/r2/x", "alias/x", "x", "wide/r1"]
)
def test_rows_of_keyed_groups_are_excluded_under_all_their_names(tmp_path, exclude):
    source, whole = tmp_path / "in.h5", tmp_path / "whole.zarr"
    with h5py.File(source, "w") as file:
        file["secret/key"] = np.full(3, 777)
        for at in range(10):
            file[f"runs/r{at}"], file[f"groups/r{at}/x"] = np.full(3, at), np.full(2, at)
            file[f"users/r{at}/n"], file[f"users/r{at}/key"] = at, file["secret/key"]
            file.update({f"wide/r{at}/n{name}": [name] for name in range(64 * (exclude == "wide/r1") + 1)})
        file["best"], file["runs/r10"] = file["runs/r3"], file["runs/r4"]
        file["alias"], file["x"], file["n"] = file["groups/r2"], file["groups/r3/x"], file["wide/r1/n0"]
    rs.convert(source, whole)
    rs.convert(whole, tmp_path / "part.zarr", exclude=exclude)
    assert rs.to_python(rs.open(tmp_path / "part.zarr")) == rs.to_python(rs.load(source, exclude=exclude))
