"""The promises of docs/store-format.md about checksums, compressed chunks, growth and xarray."""

import json
import re

import h5py
import numpy as np
import pytest
import xarray
import zarr

import reshape_store as rs
from reshape_store.store import manifest
from tests.support import CORPUS, ROOT, convert_small, data_files


def test_the_checksum_is_that_of_the_example():
    text, checksum = re.search(
        r"`(\{.*\})` has the checksum (\d+)", (ROOT / "docs/store-format.md").read_text()
    ).groups()
    assert manifest._checksum(json.loads(text), 2) == int(checksum)


def test_the_root_may_be_spelled_in_any_way(tmp_path):
    rs.save({"é\n": 1e22, "x": np.arange(3)}, tmp_path / "a.zarr")
    root = tmp_path / "a.zarr/zarr.json"
    text = json.dumps(json.loads(root.read_text()), indent=1, sort_keys=True, ensure_ascii=False)
    root.write_text(text.replace("1e+22", "1.0e22"), "utf-8")
    assert rs.open(tmp_path / "a.zarr")["é\n"] == 1e22
    root.write_text(text.replace("1e+22", "1.0e23"), "utf-8")
    with pytest.raises(rs.Error, match="does not match its checksum"):
        rs.open(tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("shape", "chunk"),
    [((9000,), (4096,)), ((400_000,), (4096,)), ((3000, 100), (40, 100)), ((30, 10_007), (1, 10_007))],
)
def test_compressed_chunks_are_small(tmp_path, shape, chunk):
    random = np.random.default_rng(0)
    values = random.integers(1000, size=shape)
    rs.save({"x": values}, tmp_path / "a.zarr", compress="zstd")
    stock, ours = zarr.open_array(tmp_path / "a.zarr/x"), rs.open(tmp_path / "a.zarr")["x"]
    assert stock.chunks == chunk
    rows = random.integers(len(values), size=50)
    for key in (slice(None), slice(7, -9), rows, *rows.tolist(), -1):
        assert np.array_equal(ours[key], values[key])
    assert np.array_equal(stock[:], values)


def test_a_compressed_row_is_checked(tmp_path):
    rs.save({"x": np.arange(100_000)}, tmp_path / "a.zarr", compress="zstd")
    path = tmp_path / "a.zarr/x/c/0"
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    column = rs.open(tmp_path / "a.zarr")["x"]
    assert column[5000] == 5000
    with pytest.raises(rs.Error, match="does not match its checksum"):
        column[5]


@pytest.mark.parametrize("compress", ["none", "zstd"])
@pytest.mark.parametrize("row_shape", [(), (3,), (11,), (7, 9)])
def test_more_rows_change_only_the_last_shard(tmp_path, row_shape, compress):
    files = []
    for rows in (101, 150):
        np.save(tmp_path / "a.npy", np.arange(rows * np.prod(row_shape, dtype=int)).reshape(rows, *row_shape))
        convert_small(tmp_path / "a.npy", tmp_path / "a.zarr", compress=compress)
        files.append(data_files(tmp_path / "a.zarr"))
    assert len(files[0]) > 2
    assert sum(data != files[1][name] for name, data in files[0].items()) <= 1


def arrays_in_xarray(store):
    with xarray.open_datatree(store, engine="zarr") as tree:
        return {
            f"{node.path}/{name}".lstrip("/"): each
            for node in tree.subtree
            for name, each in node.variables.items()
        }


@pytest.mark.parametrize("source", sorted(CORPUS.glob("*.jld2")), ids=lambda path: path.stem)
def test_xarray_opens_a_store(source, tmp_path):
    rs.convert(source, tmp_path / "a.zarr", skip_unreadable=True)
    nodes = manifest.read_manifest(tmp_path / "a.zarr").nodes
    shapes = {path: tuple(node["shape"]) for path, node in nodes.items() if node["node_type"] == "array"}
    assert {path: each.shape for path, each in arrays_in_xarray(tmp_path / "a.zarr").items()} == shapes


def test_xarray_opens_a_store_with_awkward_attributes_and_names(tmp_path):
    awkward = [
        *({"_FillValue": each} for each in (-9999.0, np.nan, "none", [1, 2])),
        *({"units": each} for each in ("steps since the start", "days since 2000-01-01", [1, 2], "days")),
        *(
            {name: each}
            for name in ("scale_factor", "add_offset", "missing_value")
            for each in ("x", [1, 2], np.nan)
        ),
        *({"coordinates": each} for each in (3, [1, 2], "no such")),
        {"_Encoding": "utf-8", "_Unsigned": "true", "dtype": "bool", "bounds": [0, 1], "calendar": 3},
    ]
    values = np.array([1.5, 1e300])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["coordinates"] = [1, 2]
        file["axis0_2"], file["group/axis0_2"] = np.arange(5), np.arange(2)
        for name, attrs in zip("abcdefghijklmnopqrstuvwxyz", awkward):
            file.create_dataset(name, data=values).attrs.update(attrs)
    rs.convert(tmp_path / "a.h5", tmp_path / "a.zarr")
    rs.verify(tmp_path / "a.zarr", tmp_path / "a.h5")
    found, ours = arrays_in_xarray(tmp_path / "a.zarr"), rs.open(tmp_path / "a.zarr")
    for name, attrs in zip("abcdefghijklmnopqrstuvwxyz", awkward):
        assert np.array_equal(found[name].values, values)
        assert ours[name].attrs.keys() == attrs.keys()
