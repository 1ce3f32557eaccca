"""`verify` finds any damage and names the file. Readers refuse what they can see is wrong."""

import json

import h5py
import numpy as np
import pytest
import zarr

import reshape_store as rs
from tests.support import CORPUS, convert_small, run

SOURCE = CORPUS / "ragged.jld2"


@pytest.fixture(params=["none", "zstd"])
def store(request, tmp_path):
    convert_small(SOURCE, tmp_path / "out.zarr", (32, 96), compress=request.param)
    return tmp_path / "out.zarr"


def flip(path, at=3):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["x/values/c/1", "x/offsets/c/0"])
@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-1])]
)
def test_a_missing_or_short_shard_is_never_read_as_zeros(store, name, damage):
    damage(store / name)
    for read in (
        rs.verify,
        rs.load,
        lambda path: list(rs.open(path)["x"]),
        lambda path: rs.open(path)["x"][7],
    ):
        with pytest.raises(rs.Error, match=name):
            read(store)


def test_a_flipped_bit_in_any_file_is_found(store):
    for path in filter(lambda path: path.is_file(), store.rglob("*")):
        flip(path)
        with pytest.raises(rs.Error, match=path.relative_to(store).as_posix()):
            rs.verify(store)
        flip(path)
    done = run("verify", store, "--source", SOURCE)
    assert (done.returncode, "Every value" in done.stdout) == (0, True)


def test_changed_metadata_is_refused_on_opening(store):
    root = store / "zarr.json"
    root.write_text(root.read_text().replace("float64", "int64"))
    with pytest.raises(rs.Error, match=r"zarr\.json: the metadata is damaged"):
        rs.open(store)


def test_a_later_format_is_named(store):
    document = json.loads((store / "zarr.json").read_text())
    document["attributes"]["reshape_store"]["version"] = 3
    (store / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(rs.Error, match=r"version 3.*upgrade"):
        rs.open(store)


def test_an_attribute_that_a_user_adds_is_no_damage(store):
    zarr.open_group(store).attrs["by"] = "me"
    zarr.open_array(store / "x/values").attrs["unit"] = "m"
    assert rs.verify(store, SOURCE)["files"] > 4


@pytest.mark.parametrize("changed", ["0.75", "1" + "0" * 400])
def test_a_changed_attribute_is_refused_and_gets_no_new_checksum(tmp_path, changed):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("x", data=np.arange(9)).attrs["scale_factor"] = 0.25
    rs.convert(tmp_path / "in.h5", store := tmp_path / "in.zarr")
    (store / "zarr.json").write_text((store / "zarr.json").read_text().replace(":0.25", f":{changed}"))
    for use in (
        rs.open,
        rs.load,
        rs.verify,
        lambda store: rs.convert(store, tmp_path / "out.zarr"),
        lambda store: rs.export(store, tmp_path / "out.h5"),
    ):
        with pytest.raises(rs.Error, match="an attribute of the source does not match"):
            use(store)


def test_one_changed_value_in_the_source_is_found(store, tmp_path):
    other = tmp_path / "other.jld2"
    other.write_bytes(SOURCE.read_bytes().replace(np.float64(800.5).tobytes(), np.float64(800.75).tobytes()))
    with pytest.raises(rs.Error, match=r"other\.jld2: x: .*value 16, which is 800\.5 and not 800\.75"):
        rs.verify(store, other)


def test_another_source_is_found(store):
    for name in ("vov_equal", "ragged_all_empty", "scalars"):
        with pytest.raises(rs.Error, match="differs"):
            rs.verify(store, CORPUS / f"{name}.jld2")


def test_a_store_that_was_replaced_is_not_read_by_its_old_metadata(store):
    vecs = rs.open(store)["x"]
    rs.convert(CORPUS / "vov_equal.jld2", store, layout="csr", overwrite=True)
    with pytest.raises(rs.Error, match="replaced"):
        vecs[1]


def test_an_empty_array_may_be_of_any_width(tmp_path):
    rs.save({"x": np.empty((0, 1 << 40))}, tmp_path / "out.zarr")
    assert rs.open(tmp_path / "out.zarr")["x"].shape == (0, 1 << 40)


def test_a_store_that_would_not_open_is_not_written(tmp_path):
    with pytest.raises(rs.Error, match=r"vast: .* too large for a store"):
        rs.save({"vast": np.empty((1 << 57, 0), np.uint8)}, tmp_path / "out.zarr")
    assert not list(tmp_path.iterdir())
