"""Stores in the cache, and beside a source, are not stale, lost or more open than their source."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.pipeline import convert as running


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RESHAPE_STORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def staged(source, **options):
    with rs.stage(source, convert=True, **options) as store:
        return rs.to_python(rs.open(store))


@pytest.mark.parametrize("is_beside", [True, False])
def test_a_chmod_does_not_mean_converting_again(tmp_path, cache, monkeypatch, is_beside):
    np.save(source := tmp_path / "a.npy", [1, 2])
    (rs.convert if is_beside else staged)(source)
    source.chmod(0o400)
    monkeypatch.delattr(running, "convert_source")
    assert staged(source) == {"data": [1, 2]}


def test_a_store_beside_another_file_of_the_same_size_and_time_is_not_used(tmp_path):
    for value in (1, 2):
        (tmp_path / str(value)).mkdir()
        np.save(tmp_path / f"{value}/a.npy", [value])
        os.utime(tmp_path / f"{value}/a.npy", ns=(10**18, 10**18))
    rs.convert(tmp_path / "1/a.npy", tmp_path / "2/a.zarr")
    assert staged(tmp_path / "2/a.npy") == {"data": [2]}


@pytest.mark.real_fsync
def test_a_write_through_a_memory_map_outdates_the_cache(tmp_path, cache):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "i8", (2,))
    for value in (1, 2):
        mapped[:] = value
        assert staged(tmp_path / "a.npy") == {"data": [value, value]}


@pytest.mark.parametrize("reason", ["variable", "file", None])
def test_an_older_store_is_dropped_only_if_nothing_goes_with_it(tmp_path, cache, reason):
    np.savez(source := tmp_path / "a.npz", a=[1], b=[2])
    staged(source)
    (old,) = cache.glob("*.zarr")
    if reason == "file":
        (old / "notes.txt").touch()
    np.savez(source, **({"a": [3]} if reason == "variable" else {"a": [3], "b": [4]}))
    assert staged(source)["a"] == [3]
    assert old.exists() == bool(reason)


@pytest.mark.parametrize("private", ["a.npz", "."])
def test_cached_stores_are_closed_once_their_source_is(cache, private):
    # Others cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        np.savez(source := Path(folder, "a.npz"), a=[1], b=[2])
        staged(source, select="a")
        staged(source, keep=True)
        assert [each.stat().st_mode & 0o077 for each in cache.glob("*.zarr")] == [0o055] * 2
        Path(folder, private).chmod(0o700)
        staged(source)
    assert [each.stat().st_mode & 0o077 for each in cache.glob("*.zarr")] == [0] * 2
