"""What works without the optional libraries, and what the error says where one is needed."""

import json
import pickle
import re
import subprocess
import sys
import tomllib

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli import commands
from reshape_store.extras import PACKAGES, extra
from tests.support import CORPUS, ROOT, TWINS

VALUES = np.arange(600.0).reshape(20, 30)


@pytest.fixture
def without_scipy(monkeypatch):
    for name in [each for each in sys.modules if each.partition(".")[0] == "scipy"]:
        monkeypatch.setitem(sys.modules, name, None)


def test_messages_name_the_packages_of_each_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for_users = extras.keys() - {"all", "benchmarks", "lint", "test"}
    declared = {name: tuple(each.partition(">=")[0] for each in extras[name]) for name in for_users}
    assert declared == PACKAGES
    assert set(re.findall(r"[\[,](\w+)", extras["all"][0])) == for_users - {"torch", "xgboost"}


def test_the_error_says_what_to_install():
    with pytest.raises(ModuleNotFoundError) as caught, extra("dask", "a cluster"):
        import absent_library.part  # noqa: F401
    assert isinstance(caught.value, rs.Error) and caught.value.name == "absent_library"
    assert str(pickle.loads(pickle.dumps(caught.value))) == (
        "a cluster needs absent_library, which is not installed; "
        "run `pip install 'dask[array,dataframe,distributed]'`, "
        "or repeat your `uv tool install` with `--with 'dask[array,dataframe,distributed]'`"
    )


def test_commands_take_sparse_data_without_scipy(without_scipy, tmp_path):
    source, store = CORPUS / "sparse.jld2", tmp_path / "out.zarr"
    for arguments in (
        ["analyze", source],
        ["convert", source, store],
        ["verify", store, "--source", source],
        ["info", store],
        *(["show", store, name] for name in rs.load(source)),
        ["export", store, tmp_path / "out.h5"],
        ["convert", store, tmp_path / "again.zarr"],
    ):
        done = CliRunner().invoke(commands, list(map(str, arguments)))
        assert done.exit_code == 0, (arguments, done.output)


def test_only_computing_with_a_sparse_matrix_needs_scipy(tmp_path, request):
    rs.save({"x": scipy.sparse.csr_array(np.eye(3))}, tmp_path / "out.zarr")
    request.getfixturevalue("without_scipy")
    matrix = rs.open(tmp_path / "out.zarr")["x"]
    assert np.array_equal(matrix.indices, [0, 1, 2]) and "sparse" in repr(matrix).lower()
    for use in (lambda: matrix[0], lambda: matrix.sum(axis=1), lambda: rs.to_python(matrix)):
        with pytest.raises(rs.Error, match=r"needs scipy.*`pip install scipy`.*`--with scipy`"):
            use()


def test_only_unusual_filters_need_hdf5plugin(tmp_path):
    source, store = tmp_path / "in.h5", tmp_path / "out.zarr"
    built_in = {
        "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "lzf": {"compression": "lzf"},
        **{name: getattr(hdf5plugin, name)() for name in ("Blosc", "BZip2", "LZ4", "Zstd")},
    }
    with h5py.File(source, "w") as file:
        for name, options in (built_in | {"plugin": hdf5plugin.Bitshuffle()}).items():
            file.create_dataset(name, data=VALUES, **options)
        lzo = file.create_dataset("z", (4,), "u1", chunks=(4,), compression=305, allow_unknown_filter=True)
        lzo.id.write_direct_chunk((0,), b"1234")
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource(file["plugin"])
        file.create_virtual_dataset("virtual", layout)
    # A process of its own, since this one has registered the filters, and may have set HDF5_PLUGIN_PATH.
    script = (
        "import sys; sys.modules['hdf5plugin'] = None; import reshape_store as rs;"
        "rs.load(sys.argv[3], select=['blosc', '*lz4*']);"
        "rs.convert(sys.argv[1], sys.argv[2], skip_unreadable=True)"
    )
    arguments = [source, store, TWINS / "filters.jld2"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, env={"PYTHONPATH": str(ROOT)})
    converted = rs.open(store)
    assert converted.keys() == built_in.keys()
    assert all(np.array_equal(each, VALUES) for each in converted.values())
    skipped = json.loads(CliRunner().invoke(commands, ["info", str(store), "--json"]).stdout)["skipped"]
    assert [each["path"] for each in skipped] == ["plugin", "virtual", "z"]
    assert ["`pip install hdf5plugin`" in each["cause"] for each in skipped] == [True, True, False]
