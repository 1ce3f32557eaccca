"""Other programs read a store's arrays to the same values."""

import json
import subprocess
import sys

import numpy as np
import pytest
import zarr

import reshape_store as rs
from reshape_store.store.writer import lay_out
from tests.support import CORPUS, convert_small, row

READ_ALL = """
import json, sys, numpy, tensorstore, zarr
for store in sys.argv[1:]:
    found = {}
    for name, array in zarr.open_group(store, mode="r").members(max_depth=None):
        if isinstance(array, zarr.Array):
            spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{store}/{name}"}}
            values = array[...]
            assert tensorstore.open(spec).result().read().result().tobytes() == values.tobytes(), name
            found[name] = [values.shape, values.tobytes().hex()]
    print(json.dumps(found))
assert "reshape_store" not in sys.modules
"""
NAMES = [
    "ragged",
    "vov_equal",
    "vector_of_matrices",
    "eltypes_special",
    "ragged_zero_rows",
    "names_awkward",
    "sparse",
    "unions",
    "dataframe_dates",
]


@pytest.mark.parametrize(
    "options",
    [{"sizes": (1 << 20, 1 << 28)}, {}, {"compress": "zstd"}, {"layout": "padded", "sizes": (40, 120)}],
    ids=str,
)
def test_zarr_and_tensorstore_read_the_same_values_with_no_warning(options, tmp_path):
    for name in NAMES:
        convert_small(CORPUS / f"{name}.jld2", tmp_path / name, **options)
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", READ_ALL, *NAMES], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    stores = dict(zip(NAMES, map(json.loads, done.stdout.splitlines())))
    for name, found in stores.items():
        loaded = lay_out(rs.load(CORPUS / f"{name}.jld2", layout=options.get("layout", "auto")))
        arrays = {path: np.asarray(array) for path, (_, array) in loaded.items() if array is not None}
        assert found == {path: [list(each.shape), each.tobytes().hex()] for path, each in arrays.items()}
    shape, data = stores["vov_equal"]["x/values" if "layout" in options else "x"]
    assert np.frombuffer(bytes.fromhex(data)).reshape(shape).tolist() == [row(i, 8) for i in range(1, 101)]


def test_anndata_reads_a_sparse_matrix(tmp_path):
    import anndata
    import zarr

    rs.convert(CORPUS / "sparse.jld2", tmp_path / "out.zarr")
    wanted = np.zeros((6, 4))
    wanted[[0, 0, 4], [0, 2, 3]] = 1.5, 2.5, 4.5
    assert np.array_equal(
        anndata.io.read_elem(zarr.open_group(tmp_path / "out.zarr")["matrix"]).toarray(), wanted
    )


@pytest.mark.parametrize("repeats", [2, 500, 400_000])
def test_true_is_stored_as_1(tmp_path, repeats):
    flags = np.tile(np.array([0, 1, 2, 255], np.uint8), repeats)
    np.save(tmp_path / "flags.npy", flags.view(bool))
    rs.convert(tmp_path / "flags.npy", tmp_path / "out.zarr")
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr/data")[:].view(np.uint8), flags != 0)
    rs.verify(tmp_path / "out.zarr", tmp_path / "flags.npy")
