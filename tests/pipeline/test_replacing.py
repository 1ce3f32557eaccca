"""A store is replaced only when that loses nothing, and is kept only when it is up to date."""

import json
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.api.reading import info
from reshape_store.cli.stores import convert as command
from reshape_store.pipeline import freshness
from reshape_store.store.manifest import OURS, read_manifest, structure_checksum, write_manifest
from reshape_store.system.mounts import mount_of
from tests.support import ROOT, TWINS, need

ONES, TWOS = np.full(2000, 1), np.full(2000, 2)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.fixture
def comparisons(monkeypatch):
    seen, real = [], freshness._compared
    monkeypatch.setattr(freshness, "_compared", lambda *a: seen.append(a[0].name) or real(*a))
    return seen


def each(source="in", *more):
    """The exit status, the number of entries in each list that has any, and the messages."""
    done = CliRunner().invoke(command, ["--each", source, "out", "--json", *more], catch_exceptions=False)
    lists = {key: len(value) for key, value in json.loads(done.stdout).items() if isinstance(value, list)}
    return done.exit_code, {key: count for key, count in lists.items() if count}, done.stderr


def stored(store, name="data"):
    return np.asarray(rs.open(store)[name]).tolist()


def twins(*paths):
    """Two files of one size and modification time."""
    for path, values in zip(paths, (ONES, TWOS)):
        np.save(path, values)
        os.utime(path, ns=(10**18, 10**18))


def swap(first, second):
    Path(first).rename("swapping")
    Path(second).rename(first)
    Path("swapping").rename(second)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_store_of_another_file_is_kept(is_deleted):
    Path("feb").mkdir()
    twins("in/run.npy", "feb/run.npy")
    each()
    if is_deleted:
        shutil.rmtree("in")
    status, lists, messages = each("feb")
    assert (status, lists, stored("out/run.zarr")) == (1, {"failed": 1}, ONES.tolist())
    assert "in/run.npy" in messages
    assert (each("feb", "--overwrite")[0], stored("out/run.zarr")) == (0, TWOS.tolist())


def test_a_link_that_now_leads_elsewhere_is_another_path():
    Path("feb").mkdir()
    twins("in/run.npy", "feb/run.npy")
    Path("latest").symlink_to("in")
    each("latest")
    Path("latest").unlink()
    Path("latest").symlink_to("feb")
    assert (each("latest")[0], stored("out/run.zarr")) == (1, ONES.tolist())


def test_a_saved_store_is_kept():
    np.save("in/run.npy", ONES)
    Path("out").mkdir()
    rs.save({"data": TWOS}, "out/run.zarr")
    assert (each()[0], stored("out/run.zarr")) == (1, TWOS.tolist())


@pytest.mark.parametrize("option", ["--select", "--exclude"])
def test_a_whole_store_is_not_replaced_by_a_part(option):
    np.savez("in/run.npz", a=ONES, b=TWOS)
    each()
    assert (each("in", option, "a")[0], list(rs.open("out/run.zarr"))) == (1, ["a", "b"])


def write_h5(datasets):
    with h5py.File("in/run.h5", "w") as file:
        file.update(datasets)


STEPS = {f"u/{step}": ONES for step in range(9)}
TABLE = np.zeros(3, [("x", "f8"), ("y", "i4")])


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        ({"a": ONES}, {}, "a"),
        ({"a": ONES, "g/b": 1, "g/c": 2}, {"a": TWOS, "g/c": 2}, "g/b"),
        ({"a": ONES}, {"a": ONES[:0]}, "a"),
        ({"t": TABLE}, {"t": np.zeros(3, [("x", "f8")])}, "t/y"),
        (STEPS, dict(list(STEPS.items())[:8]), "u/8"),
        (STEPS, dict(list(STEPS.items())[:2]), "u/2"),
        (dict(list(STEPS.items())[:2]), STEPS, None),
        ({"a": ONES}, {"a": TWOS[:5], "b": ONES}, None),
    ],
)
def test_a_changed_source_replaces_its_store_unless_a_variable_would_be_lost(before, after, lost):
    write_h5(before)
    each()
    shutil.copy("in/run.h5", "before.h5")
    write_h5(after)
    status, _, messages = each()
    assert status == bool(lost)
    assert not lost or f"holds '{lost}'" in messages
    rs.verify("out/run.zarr", "before.h5" if lost else "in/run.h5")
    assert [path.name for path in Path("out").iterdir()] == ["run.zarr"]


@pytest.mark.parametrize("name", ["notes.txt", "data/c/.hidden", "more/zarr.json"])
def test_a_file_that_a_user_put_in_a_store_stops_its_replacement(name):
    np.save("in/run.npy", ONES)
    each()
    (own := Path("out/run.zarr", name)).parent.mkdir(exist_ok=True)
    own.write_text("mine")
    np.save("in/run.npy", TWOS)
    assert name in each()[2]
    assert name in each("in", "--overwrite")[2]
    with pytest.raises(rs.Error, match=name):
        rs.save({"a": 1}, "out/run.zarr", overwrite=True)
    assert (own.read_text(), stored("out/run.zarr")) == ("mine", ONES.tolist())


def test_a_file_that_arrives_during_the_conversion_or_is_in_a_zip_is_noticed():
    np.save("run.npy", ONES)
    rs.convert("run.npy")
    with pytest.raises(rs.Error, match="late"):
        rs.convert("run.npy", overwrite=True, progress=lambda *_: Path("run.zarr/late").touch())
    rs.convert("run.npy", "run.zarr.zip")
    with zipfile.ZipFile("run.zarr.zip", "a") as archive:
        archive.writestr("README", "mine")
    with pytest.raises(rs.Error, match="README"):
        rs.convert("run.npy", "run.zarr.zip", overwrite=True)


def test_files_that_swap_names_are_converted_again():
    twins("in/a.npy", "in/b.npy")
    each()
    swap("in/a.npy", "in/b.npy")
    assert info("out/a.zarr")["source_changed"] is not False
    assert each()[:2] == (0, {"converted": 2})
    assert stored("out/a.zarr") == np.load("in/a.npy").tolist() == TWOS.tolist()


def test_a_folder_whose_members_swap_names_is_another_source():
    twins("in/a.npy", "in/b.npy")
    rs.convert("in", "s.zarr")
    assert rs.convert("in", "s.zarr", resume=True)["bytes_read"] == 0
    swap("in/a.npy", "in/b.npy")
    with pytest.raises(rs.Error, match="exists already"):
        rs.convert("in", "s.zarr", resume=True)


@pytest.mark.real_fsync
@pytest.mark.parametrize("parent", [".", "/dev/shm"])
def test_a_file_that_is_finished_through_a_memory_map_is_converted_again(parent):
    need(os.access(parent, os.W_OK), parent)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        mapped = np.lib.format.open_memmap(f"{folder}/run.npy", "w+", ONES.dtype, ONES.shape)
        mapped[:] = ONES
        each(folder)
        mapped[:] = TWOS
        mapped.flush()
        assert (each(folder)[:2], stored("out/run.zarr")) == ((0, {"converted": 1}), TWOS.tolist())


def as_released(store):
    """Leave in a store's root only what the first release recorded of the source."""
    nodes = read_manifest(Path(store)).nodes
    for key in ("ctime_ns", "inode", "real_path"):
        del nodes[""]["attributes"][OURS]["source"][key]
    write_manifest(Path(store), nodes, {})


@pytest.mark.parametrize(
    ("touch", "count"),
    [
        (lambda: Path("in").rename("moved"), 0),
        (lambda: (Path("in/run.npy").chmod(0o640), Path("in").rename("moved")), 1),
        (lambda: shutil.copytree("in", "moved", copy_function=shutil.copyfile), 1),
        (lambda: (as_released("out/run.zarr"), Path("in").rename("moved")), 1),
    ],
    ids=["moved", "chmod", "copied", "released"],
)
def test_the_same_contents_are_compared_once_and_not_converted(comparisons, touch, count):
    need(mount_of(Path()).kind != "memory", "a temporary folder on a disk")
    np.save("in/run.npy", ONES)
    each()
    touch()
    root = Path("out/run.zarr/zarr.json").read_bytes()
    assert [each("moved")[:2] for _ in range(2)] == [(0, {"fresh": 1})] * 2
    assert (len(comparisons), Path("out/run.zarr/zarr.json").read_bytes()) == (count, root)
    assert info("out/run.zarr")["source_changed"] is False
    np.save("moved/run.npy", TWOS)
    assert (each("moved")[:2], stored("out/run.zarr")) == ((0, {"converted": 1}), TWOS.tolist())
    assert [path.name for path in Path("out").iterdir()] == ["run.zarr"]


@pytest.mark.parametrize(
    "damage",
    [lambda: Path("out/run.zarr/data/c/0").unlink(), lambda: os.truncate("out/run.zarr/data/c/0", 8)],
)
def test_a_store_that_lacks_data_is_made_again(damage):
    np.save("in/run.npy", ONES)
    each()
    damage()
    assert (each()[:2], stored("out/run.zarr")) == ((0, {"converted": 1}), ONES.tolist())


def test_links_to_folders_are_followed_but_not_in_circles():
    Path("elsewhere").mkdir()
    np.save("elsewhere/run.npy", ONES)
    Path("in/linked").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../in")
    assert (each()[:2], stored("out/linked/run.zarr")) == ((0, {"converted": 1}), ONES.tolist())
    Path("in/up").symlink_to("..")
    status, lists, messages = each()
    assert (status, lists, "in/up" in messages) == (1, {"fresh": 1, "failed": 1}, True)


def test_a_store_that_is_no_longer_updated_is_named_and_kept():
    twins("in/a.npy", "in/b.npy")
    each()
    Path("in/a.npy").unlink()
    np.savez("in/b.npz", x=ONES)
    status, lists, messages = each()
    assert (status, lists, stored("out/a.zarr")) == (0, {"converted": 2, "orphaned": 2}, ONES.tolist())
    assert "out/a.zarr" in messages
    assert "out/b.zarr" in messages


def test_an_unreadable_folder_fails_alone():
    # Others cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        np.save(f"{folder}/run.npy", ONES)
        each(folder)  # The child may not be able to read the modules that this imports.
        Path(folder, "closed").mkdir(0)
        os.chdir(folder)
        if not (child := os.fork()):
            try:
                if not os.geteuid():
                    os.setuid(65534)
                os._exit(each(".")[:2] != (1, {"converted": 1, "failed": 1}))
            finally:
                os._exit(2)
        assert (os.waitpid(child, 0)[1], stored("out/run.zarr")) == (0, ONES.tolist())


@pytest.mark.parametrize("store", ["run.zarr", "run.zarr.zip"])
def test_resuming_a_finished_store_succeeds_only_if_it_is_up_to_date(store):
    np.save("run.npy", ONES)
    first, second = (rs.convert("run.npy", store, resume=True) for _ in range(2))
    assert (second.keys(), second["variables"], second["bytes_read"]) == (first.keys(), first["variables"], 0)
    assert CliRunner().invoke(command, ["run.npy", store, "--resume"]).exit_code == 0
    with pytest.raises(rs.Error, match="exists already"):
        rs.convert("run.npy", store, resume=True, compress="zstd")
    np.save("run.npy", TWOS)
    with pytest.raises(rs.Error, match="exists already"):
        rs.convert("run.npy", store, resume=True)


def test_an_exclusion_must_match_in_some_file_of_the_tree():
    np.savez("in/a.npz", x=ONES, secret=TWOS)
    np.savez("in/b.npz", x=ONES)
    mistyped = CliRunner().invoke(command, ["--each", "in", "out", "--exclude", "secert"])
    assert ("nothing to exclude" in str(mistyped.exception), Path("out").exists()) == (True, False)
    assert each("in", "--exclude", "secret")[:2] == (0, {"converted": 2})
    assert list(rs.open("out/a.zarr")) == ["x"]
    Path("in/b.npz").chmod(0o600)
    assert each("in", "--exclude", "secret")[:2] == (0, {"fresh": 2})


def test_a_store_of_version_1_that_has_a_wrapper_as_its_fields_is_upgraded():
    source = Path(shutil.copy(TWINS / "symmetric.jld2", "in"))
    store = Path(shutil.copytree(ROOT / "tests/stores/version1_symmetric.zarr", "out/symmetric.zarr"))
    root = json.loads((store / "zarr.json").read_text())
    recorded = root["attributes"][OURS]["source"]
    recorded["path"] = str(source.absolute())
    nodes = root["consolidated_metadata"]["metadata"] | {"": root}
    root["attributes"][OURS]["checksum"] = structure_checksum(nodes, 1)
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(rs.Error, match=r"version 1, .* may be unchanged"):
        rs.verify(store, source, partial=True)
    assert "it holds 's/data'" in each("in", "--select", "s")[2]
    os.utime(source, ns=(0, int(recorded["mtime_ns"].removeprefix("$int:"))))
    assert each("in", "--select", "s")[:2] == (0, {"converted": 1})
    assert stored(store, "s") == [[1, 2], [2, 4]]


def test_a_field_of_a_graphs_objects_is_not_lost():
    def save_ring(**fields):
        nodes = [dict(fields) for _ in range(3)]
        for node, following in zip(nodes, [*nodes[1:], nodes[0]]):
            node["next"] = following
        np.save("in/ring.npy", np.array(nodes))

    save_ring(id=1, weight=2.0)
    each()
    save_ring(id=5, weight=2.0)
    assert each()[:2] == (0, {"converted": 1})
    save_ring(id=5)
    assert "it holds 'data/weight'" in each()[2]
