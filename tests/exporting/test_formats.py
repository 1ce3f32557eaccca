"""Each export is read by the format's own library."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import reshape_store as rs
from tests.exporting.support import assert_round_trip, assert_same


def exported(folder, suffix, values, **options):
    rs.save(values, folder / "in.zarr", overwrite=True)
    rs.export(folder / "in.zarr", folder / f"out.{suffix}", overwrite=True, **options)
    return folder / f"out.{suffix}"


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_convert_back_through_parquet(seed, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    random = np.random.default_rng(seed)
    rows = [
        {
            "id": int(random.integers(-(2**62), 2**62)),
            "name": None if random.random() < 0.3 else "é" * int(random.integers(3)),
            "row": random.random(random.integers(4)).tolist(),
            "inner": {"ok": bool(random.integers(2)), "x": random.random()},
        }
        for _ in range(random.integers(2, 40))
    ]
    path = exported(tmp_path, "parquet", {"table": rows})
    assert_same(rows, parquet.read_table(path).to_pylist())
    rs.convert(path, tmp_path / "again.zarr")
    before, after = rs.open(tmp_path / "in.zarr")["table"], rs.open(tmp_path / "again.zarr")["data"]
    for column in before.keys():  # noqa: SIM118
        assert_same(rs.to_python(before[column]), rs.to_python(after[column]))


def test_empty_rows_and_empty_structs_are_readable(tmp_path, matio):
    parquet = pytest.importorskip("pyarrow.parquet")
    path = exported(tmp_path, "parquet", {"x": np.zeros((2, 0))})
    assert parquet.read_table(path).to_pydict() == {"x": [[], []]}
    assert "x" in matio.load_from_mat(exported(tmp_path, "mat", {"x": {}}))


def test_the_forms_of_a_numpy_archive(tmp_path):
    values = {"m": np.eye(2, 3, dtype="f4"), "g": {"n": 3, "s": "é"}, "some": [1, None], "names": ["ab", "c"]}
    with np.load(exported(tmp_path, "npz", values), allow_pickle=False) as file:
        assert file["m"].dtype == "f4"
        assert {name: each.tolist() for name, each in file.items()} == {
            "m": [[1, 0, 0], [0, 1, 0]],
            "g/n": 3,
            "g/s": "é",
            "some/values": [1, 0],
            "some/mask": [0, 2],
            "names/values": list(b"abc"),
            "names/offsets": [0, 2, 3],
        }


def test_a_mat_file_keeps_its_classes_and_dimensions(tmp_path, matio):
    cell, structs = np.empty((2, 3), object), np.empty((1, 2), [("b", object), ("a", object)])
    for at, index in enumerate(np.ndindex(2, 3)):
        cell[index] = np.full((2, 2), at, "f4")
    structs[0, 0], structs[0, 1] = (np.ones((1, 3)), np.array(["x"])), (np.ones((1, 2)), np.array(["yz"]))
    values = {
        "matrix": np.arange(6, dtype="i2").reshape(2, 3),
        "row": np.array([[1 + 2j, 3]]),
        "flags": np.array([[True], [False]]),
        "empty": np.zeros((0, 3)),
        "text": np.array(["héllo"]),
        "cell": cell,
        "structs": structs,
        "sparse": scipy.sparse.csc_array(np.array([[0, 1.5, 0], [2, 0, 0]])),
    }
    matio.save_to_mat(tmp_path / "in.mat", values, version="v7.3")
    rs.convert(tmp_path / "in.mat", tmp_path / "in.zarr")
    rs.export(tmp_path / "in.zarr", tmp_path / "out.mat")

    def plain(value):
        if scipy.sparse.issparse(value):
            return "sparse", value.toarray().tolist()
        if value.dtype.names:
            return [(name, plain(value[name])) for name in value.dtype.names]
        items = list(map(plain, value.flat)) if value.dtype == object else value.tolist()
        return value.dtype.str, value.shape, items

    want, got = (matio.load_from_mat(tmp_path / name) for name in ("in.mat", "out.mat"))
    assert {name: plain(got[name]) for name in values} == {name: plain(want[name]) for name in values}


def test_python_values_in_a_mat_file(tmp_path):
    mat73 = pytest.importorskip("mat73")
    values = {
        "s": {"z": "é", "pair": (1.5, "a")},
        "words": ["a", "bc"],
        "trials": {f"t{n}": np.arange(n + 2.0) for n in range(70)},
    }
    found = mat73.loadmat(exported(tmp_path, "mat", values))
    assert found["s"] == {"z": "é", "pair": [1.5, "a"]} and found["words"] == ["a", "bc"]
    assert found["trials"]["t1"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("suffix", "value", "cause"),
    [
        ("mat", [1.5, None], "missing value"),
        ("mat", np.array(["2020"], "M8[D]"), "dates"),
        ("mat", {"a b": 1}, "not a MATLAB identifier"),
        ("npz", {"a/b": np.ones(2), "a": {"b": np.ones(2)}}, "two arrays with one path"),
        ("parquet", {"a": np.ones(2), "b": np.ones(3)}, "rows"),
    ],
)
def test_what_a_format_cannot_hold_is_an_error(suffix, value, cause, tmp_path):
    pytest.importorskip("pyarrow")
    with pytest.raises(rs.Error, match=rf"in\.zarr: culprit.*{cause}.*\.h5"):
        exported(tmp_path, suffix, {"culprit": value})
    assert [each.name for each in tmp_path.iterdir()] == ["in.zarr"]


@pytest.mark.parametrize("suffix", ["mat", "npz", "parquet"])
def test_a_cycle_is_refused(suffix, corpus_store, tmp_path):
    pytest.importorskip("pyarrow")
    with pytest.raises(rs.Error, match=r"\.h5"):
        rs.export(corpus_store("cycle"), tmp_path / f"out.{suffix}")


def test_attributes_that_are_left_out_are_named(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("x", data=[1, 2]).attrs["unit"] = "mV"
    rs.convert(tmp_path / "in.h5", tmp_path / "in.zarr")
    (warning,) = rs.export(tmp_path / "in.zarr", tmp_path / "out.npz")["warnings"]
    assert "'unit'" in warning


def test_packed_netcdf_variables_keep_their_values(tmp_path):
    with scipy.io.netcdf_file(tmp_path / "in.nc", "w") as file:
        file.createDimension("n", 2)
        variable = file.createVariable("x", "i2", ("n",))
        variable[:], variable.scale_factor = [1, 3], 0.5
    rs.convert(tmp_path / "in.nc", tmp_path / "in.zarr")
    rs.export(tmp_path / "in.zarr", tmp_path / "out.npz", select="x")
    assert np.load(tmp_path / "out.npz")["x"].tolist() == [0.5, 1.5]
    assert assert_round_trip(tmp_path / "in.zarr", tmp_path)["x"][:].tolist() == [0.5, 1.5]


def test_a_sparse_matrix_reaches_matlab_sorted_and_summed(tmp_path):
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 3.0, 4.0], [2, 0, 0, 1], [0, 3, 3, 4]), shape=(3, 3))
    rs.save({"m": matrix}, tmp_path / "m.zarr")
    rs.export(tmp_path / "m.zarr", tmp_path / "m.mat")
    with h5py.File(tmp_path / "m.mat") as file:
        parts = [file["m"][name][:].tolist() for name in ("data", "ir", "jc")]
    assert parts == [[5, 1, 4], [0, 2, 1], [0, 2, 2, 3]]
