"""Attributes, links, data in other files, locks and damage."""

import ctypes
import fcntl
import json
import os
import re
import resource

import h5py
import numpy as np
import pytest
from numcodecs.jenkins import jenkins_lookup3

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
    assert summary["described"] == ["dangling", "lost", "self"]
    assert store["up/root/up/root/hard"][:].tolist() == [1, 2]
    assert store["dangling"] == "a link to /nowhere, which is missing"
    with pytest.warns(UserWarning, match="links lead to nothing") as caught:
        rs.load(path)
    assert caught[0].filename == __file__
    assert not converted(path, select="g")[1]["warnings"]


def test_samples_keep_the_attributes_of_what_they_link_to(path):
    with h5py.File(path, "w") as file, h5py.File(path.with_name("other.h5"), "w") as other:
        for at in range(12):
            other.create_dataset(f"g{at}/x", data=[at]).attrs["gain"] = at
            file[f"runs/r{at}/raw"] = h5py.ExternalLink("other.h5", f"g{at}")
            file[f"runs/r{at}/y"] = at
            file[f"runs/r{at}/y"].attrs["s"], file[f"runs/r{at}"].attrs["y/s"] = "inner", "outer"
    attrs = assert_agrees(path)[0]["runs"].rows.attrs
    assert attrs == {"raw/x/gain": list(range(12)), "y/s": "inner", "./y/s": "outer"}


def test_a_symbolic_link_to_a_source_finds_the_files_beside_it(path, monkeypatch):
    with h5py.File(path.with_name("part.h5"), "w") as file:
        file["x"] = [1, 2]
    with h5py.File(path, "w") as file:
        file["link"], layout = h5py.ExternalLink("part.h5", "x"), h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("part.h5", "x", (2,))
        file.create_virtual_dataset("virtual", layout)
    for name in ("work", "current"):
        path.parent.with_name(name).mkdir()
    alias = path.parent.with_name("work") / "alias.h5"
    alias.symlink_to(path)
    monkeypatch.chdir(path.parent.with_name("current"))
    assert rs.to_python(rs.load(alias)) == {"link": [1, 2], "virtual": [1, 2]}
    # The library would take this one first.
    h5py.File("part.h5", "w").close()
    with pytest.raises(rs.Error, match="outside the source's folder"):
        rs.load(alias, select="virtual")


def test_more_files_than_may_be_open_are_refused(path):
    with h5py.File(path, "w") as file:
        for at in range(150):
            path.with_name(f"{at}.bin").write_bytes(b"x")
            file.create_dataset(f"s{at}", (1,), "u1", external=[(f"{at}.bin", 0, 1)])
    result = run("convert", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150)))
    assert result.returncode == 1
    assert "more files than the 150 that may be open at once; raise `ulimit -n`" in result.stderr


def test_links_that_lead_to_and_fro_end(path):
    for here, there in ((path, "other.h5"), (path.with_name("other.h5"), path.name)):
        with h5py.File(here, "w") as file:
            file["x"], file["there"] = 1, h5py.ExternalLink(there, "/")
    store, summary = converted(path)
    assert (store["there/there/there/x"], summary["described"]) == (1, [])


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
    causes = [each["cause"] for each in converted(path, skip_unreadable=True)[1]["skipped"]]
    assert len(causes) == 9
    assert all("outside the source's folder" in each for each in causes)


def test_a_link_out_of_the_folder_is_followed_once_its_folder_is_trusted(path, monkeypatch):
    with h5py.File(path.parent.with_name("outside.h5"), "w") as file:
        file["x"] = np.arange(4)
    with h5py.File(path, "w") as file:
        file["x"], file["lost"] = h5py.ExternalLink("../outside.h5", "x"), h5py.ExternalLink("../no.h5", "x")
        layout = h5py.VirtualLayout((4,), "i8")
        layout[:] = h5py.VirtualSource("../outside.h5", "x", (4,))
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(rs.Error, match=r"data\.h5: x: .*'\.\./outside\.h5'") as refusal:
        converted(path, select="x")
    monkeypatch.setenv(*re.search(r"set (\w+)=([^;]+)", str(refusal.value)).groups())
    store = converted(path)[0]
    with h5py.File(path) as file:
        assert store["x"][:].tolist() == store["virtual"][:].tolist() == file["x"][:].tolist()
    assert store["lost"] == "a link to ../no.h5:x, which is missing"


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


@pytest.mark.parametrize("part", [slice(0, 4), slice(1, 5, 1), ...])
def test_a_virtual_dataset_does_not_read_past_its_source(path, part):
    with h5py.File(path, "w") as file:
        file["x"], file["next"], layout = [1, 2], [3, 4, 5], h5py.VirtualLayout((4,), "i8")
        source = h5py.VirtualSource(".", "x", (4,) if part is ... else (5,))
        layout[:] = source if part is ... else source[part]
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(rs.Error, match=r"virtual: .*(has the shape \(2,\)|insufficient elements)"):
        rs.load(path)


def test_a_virtual_dataset_may_follow_a_source_that_has_not_grown(path):
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((2,), "i8", maxshape=(None,))
        source = h5py.VirtualSource(file.create_dataset("x", data=[1, 2], maxshape=(None,)))
        layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("virtual", layout)
    assert_agrees(path)


def test_external_data_that_ends_early_is_refused(path):
    path.with_name("raw.bin").write_bytes(b"\1\2")
    with h5py.File(path, "w") as file:
        file.create_dataset("raw", (3,), "u1", external=[("raw.bin", 0, 3)])
    with pytest.raises(rs.Error, match=r"raw: .*'raw\.bin' is cut short: it has 2 of 3 bytes"):
        rs.load(path)


def test_a_user_block_that_is_left_out_gets_a_warning(path):
    h5py.File(path, "w", userblock_size=512).close()
    assert not converted(path)[1]["warnings"]
    path.write_bytes(b"<notes/>" + path.read_bytes()[8:])
    assert "its user block, the first 512 bytes" in converted(path)[1]["warnings"][0]


def test_metadata_that_a_cache_image_outdates_is_not_read(path):
    with h5py.File(path, "w", libver="latest") as file:
        file["old"] = 1
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_LATEST, h5py.h5f.LIBVER_LATEST)
    # h5py has no call for this. The fields are a version, "make an image", and an age limit of none.
    config = (ctypes.c_int * 3)(1, 1, -1)
    ctypes.CDLL(h5py.h5p.__file__).H5Pset_mdc_image_config(ctypes.c_int64(access.id), config)
    with h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDWR, access)) as file:
        file["new"] = 2
    with pytest.raises(rs.Error, match="its metadata is in a cache image"):
        rs.load(path)


def test_a_missing_filter_is_named(path):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (4,), "u1", compression=40000, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"abcd")
    result = run("convert", path)
    assert result.returncode == 1
    assert "x: it is compressed with filter 40000" in result.stderr
    assert os.listdir(path.parent) == [path.name]  # noqa: PTH208


def test_a_file_that_another_process_has_locked_converts(path):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("x", data=[0] * 500, compression="lzf")
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        result = run("convert", path, "--json", env=os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"})
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["h5py_fallbacks"] == 1
    assert rs.to_python(rs.open(path.with_suffix(".zarr"))) == {"x": [0] * 500}


@pytest.mark.parametrize(("libver", "swmr"), [("earliest", False), ("v108", False), ("latest", True)])
def test_a_file_whose_writer_was_killed_is_refused(path, libver, swmr):
    killed = path.with_name("killed.h5")
    with h5py.File(path, "w", libver=(libver, "latest")) as file:
        dataset = file.create_dataset("x", (1000,), "f8", chunks=(100,))
        dataset[:500] = 1
        file.flush()
        if swmr:
            file.swmr_mode = True
        dataset[500:] = 1
        killed.write_bytes(path.read_bytes())  # What a kill would leave.
    assert_agrees(path)
    with h5py.File(path, "w") as file:
        file["link"] = h5py.ExternalLink(killed.name, "x")
    for source in (killed, path):
        with pytest.raises(rs.Error, match=r"killed\.h5: its writer has not closed it"):
            rs.load(source)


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


@pytest.mark.filterwarnings("ignore:.*links lead to nothing")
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


def replace(path, old, new):
    """Numbers of 8 bytes, in a file with no checksums."""
    old, new, data = np.array(old, "<u8").tobytes(), np.array(new, "<u8").tobytes(), path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))


def test_two_chunks_in_one_place_are_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones(2000, "u1"), chunks=(1000,))
    replace(path, [1000, 1000, 0], [1000, 0, 0])  # A chunk's size and corner.
    with pytest.raises(rs.Error, match="x: two of its chunks are in one place"):
        rs.load(path)


@pytest.mark.parametrize("is_attribute", [False, True])
def test_an_empty_array_cannot_claim_any_shape(path, is_attribute):
    with h5py.File(path, "w") as file:
        (file.attrs if is_attribute else file)["x"] = np.zeros((12345, 0))
    replace(path, [12345], [2**56])
    with pytest.raises(rs.Error, match=r"no array can have|expand past the limit"):
        converted(path)


def test_fields_that_overlap_are_refused(path):
    with h5py.File(path, "w") as file:
        file["x"] = np.zeros(2, [("a", "u1"), ("b", "S1234")])
    data = path.read_bytes()
    size, offset = (1235).to_bytes(4, "little"), b"b".ljust(8, b"\0")
    data = data.replace(b"\x02\0\0" + size, b"\x02\0\0" + (1234).to_bytes(4, "little"))
    path.write_bytes(data.replace(offset + b"\x01", offset + b"\0"))
    with pytest.raises(rs.Error, match="x: the fields of its struct overlap"):
        rs.load(path)


def test_a_shape_past_its_own_limit_is_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones(1234, "u1"), chunks=(1000,))
    replace(path, [1234, 1234], [5330, 1234])
    with pytest.raises(rs.Error, match="x: its shape is larger than its greatest"):
        rs.load(path)


def test_a_size_past_64_bits_is_damage(path):
    with h5py.File(path, "w", libver="latest") as file:
        for at in range(12):
            file[f"s{at}"] = at
    data = bytearray(path.read_bytes())
    heap = data.index(b"FRHP")
    data[heap + 119] = 0x80  # The top of the size of its first block.
    data[heap + 142 : heap + 146] = jenkins_lookup3(bytes(data[heap : heap + 142])).to_bytes(4, "little")
    path.write_bytes(data)
    with pytest.raises(rs.Error, match="damaged"):
        rs.load(path)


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
