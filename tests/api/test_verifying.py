"""`verify STORE --source FILE && rm FILE` must be safe."""

import json

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli import commands


def verify(store, source, *more):
    return CliRunner().invoke(commands, ["verify", str(store), "--source", str(source), *more])


def assert_lacks(store, source, *names):
    done = verify(store, source)
    assert done.exit_code == 3, done.output
    assert all(name in done.stdout for name in names), done.stdout
    done = verify(store, source, "--json")
    assert done.exit_code == 3 and json.loads(done.stdout)["left_out"]
    assert verify(store, source, "--partial").exit_code == 0
    with pytest.raises(rs.Error, match="holds only a part"):
        rs.verify(store, source)
    assert rs.verify(store, source, partial=True)["left_out"]


def converted(source, **options):
    return rs.convert(source, source.parent / "out.zarr", **options)["store"]


@pytest.fixture
def source(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["first"], file["group/second"] = np.arange(3), np.arange(4)
        file["table"] = np.zeros(3, [("x", "i4"), ("y", "f8")])
        for number in range(9):
            file[f"runs/{number}/x"], file[f"runs/{number}/y"] = number, np.arange(number)
    return tmp_path / "in.h5"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"select": "first"}, "Left out group:"),
        ({"exclude": "group/second"}, "Left out group/second:"),
        ({"exclude": "table/y"}, "Left out table/y:"),
        ({"exclude": "runs/3"}, "Left out runs/3:"),
        ({"exclude": "runs/*/y"}, "Left out runs/*/y:"),
        ({"select": ["*/x", "group", "runs"]}, "Left out first:"),
    ],
)
def test_a_part_of_the_variables(options, name, source):
    assert_lacks(converted(source, **options), source, name)


@pytest.mark.parametrize("options", [{}, {"select": "*"}, {"skip_unreadable": True}, {"layout": "padded"}])
def test_a_store_that_holds_everything_passes(options, source):
    store = converted(source, **options)
    assert verify(store, source).exit_code == 0 and rs.verify(store, source)["left_out"] == []


def test_partial_does_not_accept_a_difference(source):
    store = converted(source, select="first")
    with h5py.File(source, "r+") as file:
        file["first"][0] = 7
    assert verify(store, source, "--partial").exit_code == 1


def test_an_attribute_that_the_store_lacks_is_a_difference(source):
    store = converted(source)
    with h5py.File(source, "r+") as file:
        file["runs/3/y"].attrs["unit"] = "m"
    assert verify(store, source).exit_code == 1


def test_a_skipped_variable(tmp_path):
    np.savez(tmp_path / "in.npz", good=np.arange(3), bad=np.array([slice(1)], object))
    assert_lacks(converted(tmp_path / "in.npz", skip_unreadable=True), tmp_path / "in.npz", "Left out bad:")


def test_descriptions(tmp_path):
    source = tmp_path / "in.h5"
    with h5py.File(source, "w") as file:
        file["named"] = np.dtype("i4")
    assert_lacks(rs.convert(source, tmp_path / "out.zarr")["store"], source, "only as a description")


@pytest.mark.parametrize("link", [h5py.SoftLink("/nowhere"), h5py.ExternalLink("gone.h5", "/x")])
def test_a_link_that_was_not_followed(link, source):
    with h5py.File(source, "r+") as file:
        file["link"] = link
    assert_lacks(converted(source), source, "Left out link:")


@pytest.mark.parametrize("other", ["notes.txt", ".hidden.npy", ".git/config", "old.zarr/zarr.json", "link"])
def test_a_folders_other_files(other, tmp_path):
    folder = tmp_path / "in"
    (folder / other).parent.mkdir(parents=True)
    np.save(folder / "a.npy", np.arange(3))
    store = converted(folder)
    assert verify(store, folder).exit_code == 0
    if other == "link":
        (tmp_path / "empty").mkdir()
        (folder / other).symlink_to(tmp_path / "empty")
    else:
        (folder / other).write_text("{}")
    assert_lacks(store, folder, other)


def test_a_store_inside_its_source_folder_would_be_removed_with_it(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    assert_lacks(rs.convert(tmp_path, tmp_path / "out.zarr")["store"], tmp_path, "out.zarr")


def test_bytes_after_an_array(tmp_path):
    with (tmp_path / "in.npy").open("wb") as file:
        np.save(file, np.arange(3))
        file.write(b"notes")
    assert_lacks(converted(tmp_path / "in.npy"), tmp_path / "in.npy", "5 bytes after")


def test_a_user_block(tmp_path):
    with h5py.File(source := tmp_path / "in.h5", "w", userblock_size=4096) as file:
        file["x"] = 1
    with source.open("r+b") as raw:
        raw.seek(2000)
        raw.write(b"notes")
    assert_lacks(converted(source), source, "user block")


def test_libsvm_side_files_and_rounding(tmp_path):
    source = tmp_path / "in.libsvm"
    source.write_text("1 0:0.123456789012 2:1\n")
    assert_lacks(converted(source, dtype="float32"), source, "rounded")
    store = converted(source, overwrite=True)
    assert verify(store, source).exit_code == 0
    (tmp_path / "in.libsvm.weight").write_text("2\n")
    assert_lacks(store, source, "in.libsvm.weight")


def test_a_saved_store_is_held_to_the_whole_source(tmp_path):
    rs.save({"a": np.arange(3)}, tmp_path / "out.zarr")
    np.savez(tmp_path / "in.npz", a=np.arange(3), b=np.arange(2))
    assert verify(tmp_path / "out.zarr", tmp_path / "in.npz").exit_code == 1
