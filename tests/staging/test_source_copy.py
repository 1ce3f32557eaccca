"""convert --stage."""

import json
import shutil

import pytest

import reshape_store as rs
from benchmarks.slow_mount import counts
from reshape_store.staging import source_copy
from reshape_store.system.budget import Budget
from tests.staging.helpers import contents, listing
from tests.support import CORPUS, run


def test_a_source_that_is_read_once_is_read_in_place(mount, source, scratch, tmp_path):
    result = run("convert", mount() / source.name, tmp_path / "out.zarr", "--json")
    assert "in place: it is read once" in result.stderr
    assert json.loads(result.stdout)["staging"]["staged"] is False
    assert contents(scratch) == {}


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
def test_a_source_that_is_read_in_small_pieces_is_copied(mount, tmp_path, scratch, monkeypatch, mode):
    source = shutil.copyfile(CORPUS / "eltypes_numeric.jld2", tmp_path / "shared/data.jld2")
    # A small file with a tiny budget is read as a large, scattered one is.
    monkeypatch.setattr(Budget, "within", lambda memory: Budget(batch=64, gap=0, work_memory=0))
    monkeypatch.setattr(source_copy, "_MIN_WASTE", 1 << 20)
    remote, seen = mount(), []
    result = rs.convert(
        remote / source.name,
        tmp_path / "out.zarr",
        stage=mode,
        progress=lambda *_: seen.extend(scratch.glob("*/*/copy")),
    )
    assert result["staging"]["staged"] == bool(seen) == (mode != "never")
    assert ("small pieces" in result["staging"]["reason"]) == (mode == "auto")
    assert contents(scratch) == {}
    rs.verify(tmp_path / "out.zarr", source)
    assert (
        json.loads(run("info", tmp_path / "out.zarr", "--json").stdout)["source"]["path"]
        == f"{remote}/data.jld2"
    )


def test_a_copy_that_is_there_already_is_used_and_left(mount, source, tmp_path):
    remote = mount()
    with rs.stage(remote / source.name, keep=True):
        before = counts(remote)["bytes"]["read"]
    rs.convert(remote / source.name, tmp_path / "out.zarr", stage="always")
    assert counts(remote)["bytes"]["read"] == before
    assert len(listing()) == 1


def test_with_no_scratch_the_conversion_goes_on(source):
    result = run("convert", source, "--stage=always", "--scratch=/dev/null/none")
    assert result.returncode == 0
    assert "not staged" in result.stderr
    rs.verify(source.with_suffix(".zarr"), source)


def test_an_error_names_the_source_and_leaves_no_copy(source, scratch):
    source.write_bytes(source.read_bytes()[:-600])
    result = run("convert", source, "--stage=always")
    assert result.stderr.startswith(f"Error: {source}: it is cut short")
    assert contents(scratch) == {}
