"""Attributes, links, data in other files, locks and damage."""

import fcntl
import json
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest

import reshape_store as rs
from tests.sources.hdf5.oracle import assert_agrees, assert_same, attributes, converted
from tests.support import run


@pytest.fixture
def path(tmp_path):
    (tmp_path / "own").mkdir()
    return tmp_path / "own" / "data.h5"


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_attributes_carry_over(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file["g/x"], file["kind"] = [1], np.dtype("i2")
        for item in (file, file["g"], file["g/x"]):
            item.attrs.update(
                nan=np.nan, big=np.uint64(2**64 - 1), raw=np.void(b"\0\xff"), text="é", yes=True
            )
            item.attrs.update(target=file["g/x"].ref, none=h5py.Empty("i4"), matrix=np.eye(2, dtype=">f4"))
            item.attrs.update(looks="$ref:/g", long=np.arange(2000.0), invalid=np.bytes_(b"\xff"), empty=[])
            item.attrs.create("named", 3, dtype=file["kind"])
    store, summary = converted(path)
    with h5py.File(path) as file:
        for node, item in ((store, file), (store["g"], file["g"]), (store["g/x"], file["g/x"])):
            assert_same(dict(node.attrs), attributes(item))
    stored = json.loads((path.with_name("data.h5.zarr") / "g" / "zarr.json").read_text())["attributes"]
    assert (stored["target"], stored["raw"]) == ("$ref:/g/x", "$bytes:AP8=")
    assert summary["h5py_fallbacks"] == 0


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_links_are_followed_or_listed(path, libver):
    with h5py.File(path.with_name("other.h5"), "w") as other:
        other["inner/y"] = [4, 5]
    with h5py.File(path, "w", libver=libver) as file:
        file["g/x"] = [1, 2]
        file["hard"], file["g/relative"], file["soft"] = file["g/x"], h5py.SoftLink("x"), h5py.SoftLink("/g")
        file["dangling"], file["self"] = h5py.SoftLink("/nowhere"), h5py.SoftLink("self")
        file["external"], file["lost"] = (
            h5py.ExternalLink("other.h5", "/inner"),
            h5py.ExternalLink("no.h5", "/"),
        )
        file["through"], file["up/root"] = h5py.SoftLink("external/y"), file["/"]
    store, summary = assert_agrees(path)
    assert summary["described"] == ["dangling", "lost", "self", "up/root"]
    assert store["dangling"] == "a link to /nowhere, which is missing"


def test_links_that_lead_to_and_fro_end(path):
    for here, there in ((path, "other.h5"), (path.with_name("other.h5"), path.name)):
        with h5py.File(here, "w") as file:
            file["x"], file["there"] = 1, h5py.ExternalLink(there, "/")
    store, summary = converted(path)
    assert (store["there/x"], summary["described"]) == (1, ["there/there"])


def test_a_damaged_external_file_stops_only_its_link(path):
    with h5py.File(path, "w") as file:
        file["x"], file["there"] = 1, h5py.ExternalLink("other.h5", "/")
    path.with_name("other.h5").write_bytes(path.read_bytes()[:300])
    with pytest.raises(rs.Error, match=r"there: .*other.h5: it is cut short"):
        rs.load(path)
    assert rs.to_python(rs.load(path, exclude="there")) == {"x": 1}


def test_nothing_outside_the_folder_is_read(path):
    outside = path.parent.parent / "outside.h5"
    with h5py.File(outside, "w") as file:
        file["x"] = np.arange(4)
    path.with_name("alias.h5").symlink_to(outside)
    names = {"absolute": str(outside), "relative": "../outside.h5", "symbolic": "alias.h5"}
    with h5py.File(path, "w") as file:
        for name, target in names.items():
            file[f"link/{name}"] = h5py.ExternalLink(target, "x")
            file.create_dataset(f"raw/{name}", (4,), "u1", external=[(target, 0, 4)])
            layout = h5py.VirtualLayout((4,), "i8")
            layout[:] = h5py.VirtualSource(target, "x", (4,))
            file.create_virtual_dataset(f"virtual/{name}", layout)
    store, summary = converted(path, skip_unreadable=True)
    causes = [*rs.to_python(store["link"]).values(), *(each["cause"] for each in summary["skipped"])]
    assert len(causes) == 9
    assert all("outside the source's folder" in each for each in causes)


def test_external_and_virtual_data_in_the_folder(path):
    path.with_name("raw.bin").write_bytes(bytes(range(20)))
    with h5py.File(path.with_name("part.h5"), "w") as file:
        file["x"] = np.arange(6).reshape(2, 3)
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "raw", (6,), "u1", external=[("raw.bin", 10, 2), ("raw.bin", 1, h5py.h5f.UNLIMITED)]
        )
        layout = h5py.VirtualLayout((3, 3), ">i8")
        layout[1:] = h5py.VirtualSource("part.h5", "x", (2, 3))
        file.create_virtual_dataset("virtual", layout, fillvalue=-1)
    store, summary = converted(path)
    assert rs.to_python(store) == {"raw": [10, 11, 1, 2, 3, 4], "virtual": [[-1] * 3, [0, 1, 2], [3, 4, 5]]}
    assert summary["h5py_fallbacks"] == 2
    path.with_name("part.h5").unlink()
    with pytest.raises(rs.Error, match=r"virtual: .* its source part.h5:x is missing"):
        rs.load(path)


def test_a_missing_filter_is_named(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (4,), "u1", compression=40000, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"abcd")
    result = run("convert", path)
    assert result.returncode == 1
    assert "x: it is packed with filter 40000" in result.stderr
    assert os.listdir(path.parent) == [path.name]  # noqa: PTH208


def test_a_file_that_its_writer_has_locked_converts(path):
    code = (
        "import h5py, sys; file = h5py.File(sys.argv[1], 'w', libver='latest', locking=True);"
        "file.create_dataset('x', data=[0] * 500, compression='lzf');"
        "file.flush(); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=-1, stdout=-1) as writer:
        writer.stdout.readline()
        with path.open("rb") as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        result = run("convert", path, "--json", env=os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"})
        writer.communicate(b"\n")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["h5py_fallbacks"] == 1
    assert rs.to_python(rs.open(path.with_suffix(".zarr"))) == {"x": [0] * 500}


def write_everything(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        made = [file.create_dataset(f"g/s{at}", data=np.arange(at)) for at in range(10)]
        file.create_dataset("rows", data=[each.ref for each in made], dtype=h5py.ref_dtype)
        file.create_dataset("x", data=np.ones((6, 6)), chunks=(2, 3), maxshape=(None, 6), compression="gzip")
        file["table"] = np.array([(1, "a")], [("n", "i4"), ("s", h5py.string_dtype())])
        file["soft"], file["x"].attrs["unit"], file.attrs["x"] = h5py.SoftLink("x"), "m", file["x"].ref
    return path.read_bytes()


def test_a_file_that_is_cut_short_says_so(path):
    whole = write_everything(path, "earliest")
    for size in (30, 200, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(rs.Error, match="cut short"):
            rs.load(path)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_damage_gives_an_error_and_no_traceback(path, libver):
    whole, random, refused = write_everything(path, libver), np.random.default_rng(0), 0
    used = np.flatnonzero(np.frombuffer(whole, np.uint8))
    for _ in range(100):
        data = bytearray(whole)
        data[min(random.choice(used) + random.integers(3), len(data) - 1)] = random.integers(256)
        path.write_bytes(data)
        try:
            rs.load(path)
        except rs.Error as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 10


def test_one_damaged_sample_is_named_and_can_be_skipped(path):
    data = bytearray(write_everything(path, "latest"))
    with h5py.File(path) as file:
        data[h5py.h5o.get_info(file["g/s4"].id).addr + 20] ^= 1
    path.write_bytes(data)
    with pytest.raises(rs.Error, match=r"g/s4: .*checksum"):
        rs.load(path)
    store, summary = converted(path, skip_unreadable=True)
    assert [each["path"] for each in summary["skipped"]] == ["g/s4", "rows"]
    assert len(store["g"]) == 9
