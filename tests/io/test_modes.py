"""An output's mode allows no more than that of its source, or of the store that it replaces."""

import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli.stores import convert as command
from tests.support import need


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    Path("in/sub").mkdir(parents=True)
    for name in ("in/a.npy", "in/sub/b.npy"):
        np.save(name, np.arange(2000))
    yield
    os.umask(before)


def modes(path):
    """Of the path and of all below it."""
    return {each.stat().st_mode & 0o777 for each in (Path(path), *Path(path).rglob("*"))}


def each(*more):
    assert CliRunner().invoke(command, ["--each", "in", "out", *more]).exit_code == 0


@pytest.mark.parametrize(
    ("mode", "folder", "file"),
    [(0o600, 0o700, 0o600), (0o440, 0o750, 0o640), (0o644, 0o755, 0o644), (0o666, 0o755, 0o644)],
)
def test_a_store_and_a_zip_follow_their_source(mode, folder, file):
    Path("in/a.npy").chmod(mode)
    rs.convert("in/a.npy", "a.zarr")
    rs.convert("in/a.npy", "a.zarr.zip")
    assert (modes("a.zarr"), modes("a.zarr.zip")) == ({folder, file}, {file})
    with zipfile.ZipFile("a.zarr.zip") as archive:
        assert {entry.external_attr >> 16 & 0o777 for entry in archive.infolist()} == {file}


def test_the_access_of_one_group_is_not_given_to_another():
    need(not os.geteuid(), "root")
    os.chown("in/a.npy", -1, 65534)
    Path("in/a.npy").chmod(0o640)
    rs.convert("in/a.npy", "a.zarr")
    assert modes("a.zarr") == {0o700, 0o600}


@pytest.mark.parametrize("private", ["in", "in/sub", "in/sub/b.npy"])
def test_any_private_part_of_a_folder_makes_its_store_private(private):
    Path(private).chmod(0o700)
    rs.convert("in", "all.zarr")
    assert modes("all.zarr") == {0o700, 0o600}


def test_a_private_linked_file_makes_a_store_private():
    with h5py.File("main.h5", "w") as main, h5py.File("part.h5", "w") as part:
        part["x"], main["x"] = np.arange(2000), h5py.ExternalLink("part.h5", "x")
    Path("part.h5").chmod(0o600)
    rs.convert("main.h5")
    assert modes("main.zarr") == {0o700, 0o600}


@pytest.mark.parametrize(
    "replace",
    [
        lambda: rs.convert("in/a.npy", "out/a.zarr", overwrite=True),
        lambda: rs.save({"x": np.arange(2000)}, "out/a.zarr", overwrite=True),
        lambda: each("--compress", "zstd"),
    ],
)
def test_a_private_store_stays_private_when_it_is_replaced(replace):
    each()
    Path("out/a.zarr").chmod(0o700)
    replace()
    assert modes("out/a.zarr") == {0o700, 0o600}


def test_the_work_folder_is_private():
    seen = set()
    rs.convert("in/a.npy", "a.zarr", progress=lambda *_: seen.add(Path(".a.zarr.partial").stat().st_mode))
    assert seen == {0o40700}


def test_each_mirrors_the_modes_of_folders_and_follows_a_source_that_is_made_private():
    Path("in/sub").chmod(0o700)
    each()
    assert (modes("out/sub"), modes("out/a.zarr")) == ({0o700, 0o600}, {0o755, 0o644})
    Path("in").chmod(0o750)
    each()
    assert modes("out/a.zarr") == {0o750, 0o640}
