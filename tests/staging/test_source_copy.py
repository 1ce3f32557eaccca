"""convert --stage."""

import json
import os
import random

import h5py
import numpy as np
import pytest

import reshape_store as rs
from benchmarks.slow_mount import counts
from reshape_store.staging import copies
from reshape_store.system.budget import Budget
from tests.staging.helpers import contents, listing
from tests.support import run


def test_a_source_that_is_read_once_is_read_in_place(mount, source, scratch, tmp_path):
    result = run("convert", mount() / source.name, tmp_path / "out.zarr", "--json")
    assert "in place: it is read once" in result.stderr
    assert json.loads(result.stdout)["staging"]["staged"] is False
    assert contents(scratch) == {}


def references(path, *, shuffle):
    """A dataset of references to 24 small rows, which lie in the file in order or not."""
    with h5py.File(path, "w") as file:
        rows = [file.create_dataset(f"#refs#/{i}", data=np.arange(i % 7 + 1.0) + i).ref for i in range(24)]
        if shuffle:
            random.Random(0).shuffle(rows)
        file["rows"] = np.array(rows, h5py.ref_dtype)
    return path


@pytest.fixture
def tiny_budget(monkeypatch):
    """With it, a small file is read as a large one is."""
    monkeypatch.setattr(Budget, "within", lambda memory: Budget(batch=2048, gap=0, work_memory=4096))


def test_rows_that_lie_in_order_are_read_in_place(mount, tmp_path, tiny_budget):
    source = references(tmp_path / "shared/data.h5", shuffle=False)
    assert rs.convert(mount() / source.name, tmp_path / "out.zarr")["staging"]["staged"] is False


def test_a_change_after_the_copy_is_made_fails_the_conversion(source, tmp_path, monkeypatch):
    real = copies.acquire
    monkeypatch.setattr(copies, "acquire", lambda *a: (real(*a), os.utime(source, (1, 1)))[0])
    with pytest.raises(rs.Error, match="changed while"):
        rs.convert(source, tmp_path / "out.zarr", stage="always")
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
def test_a_source_that_is_read_in_small_pieces_is_copied(mount, tmp_path, scratch, tiny_budget, mode):
    source = references(tmp_path / "shared/data.h5", shuffle=True)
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
        == f"{remote}/data.h5"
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
