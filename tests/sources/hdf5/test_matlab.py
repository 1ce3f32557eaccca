"""MAT files laid out as MATLAB does. Those that MATLAB itself wrote are in test_public.py."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import reshape_store as rs
from tests.sources.hdf5.matfiles import Cell, Structs, mat_file
from tests.sources.hdf5.oracle import converted


def saved(tmp_path, **variables):
    path = tmp_path / "data.mat"
    path.write_bytes(mat_file(**variables))
    store, summary = converted(path)
    assert rs.verify(summary["store"], source=path, partial=bool(summary["described"]))
    assert (summary["format"], summary["h5py_fallbacks"], list(store)) == ("mat73", 0, sorted(variables))
    return store


def test_a_cell_array_is_rows(tmp_path):
    vectors = [np.arange(at % 5, dtype=float) for at in range(40)]
    store = saved(tmp_path, c=Cell(vectors), words=Cell(["a", "", "né 😀"]), deep=Cell([Cell(["x"]), 2.0]))
    assert store["c"].layout == "csr"
    assert [row.shape for row in store["c"]] == [(len(each), 1) for each in vectors]
    assert np.array_equal(np.ravel(store["c"].values), np.concatenate(vectors))
    assert (store["words"].layout, list(store["words"])) == ("text", ["a", "", "né 😀"])
    assert rs.to_python(store["deep"]) == [["x"], [[2.0]]]


@pytest.mark.parametrize("leading", [0, 1, 1100])
def test_an_empty_matrix_among_singles_is_an_empty_row(tmp_path, leading):
    empty, row = np.zeros((0, 0)), np.arange(3, dtype="f4")
    rows = [empty] * leading + [row, empty, row[:2]]
    store = saved(tmp_path, c=Cell(rows))
    assert (store["c"].layout, store["c"].values.dtype) == ("csr", "f4")
    assert [(each.shape, each.ravel().tolist()) for each in store["c"]] == [
        (np.atleast_2d(each).T.shape, each.ravel().tolist()) for each in rows
    ]


def test_an_empty_matrix_takes_the_class_of_its_own_column_only(tmp_path):
    empty, single, small = np.zeros((0, 0)), np.ones(2, "f4"), np.ones(3, "i2")
    store = saved(
        tmp_path,
        structs=Structs([{"a": empty, "b": small, "c": empty}, {"a": single, "b": empty, "c": empty}]),
        nested=Cell([Cell([empty]), Cell([single, empty])]),
        unlike=Cell([single, empty, small]),
        sized=Cell([single, np.zeros((0, 3))]),
    )
    assert [store["structs"][name][at].dtype for name in "abc" for at in (0, 1)] == [*"ffhhdd"]
    assert store["nested"].values.layout == "csr"
    assert [each.dtype for each in store["unlike"]] == ["f4", "f8", "i2"]
    assert [each.dtype for each in store["sized"]] == ["f4", "f8"]


def test_structs_are_columns_in_their_own_order(tmp_path):
    structs = [{"z": float(at), "name": f"n{at}", "ok": at % 2 == 0} for at in range(5)]
    store = saved(tmp_path, array=Structs(structs), cell=Cell(structs), lone=structs[2])
    for table in (store["array"], store["cell"]):
        assert table.keys() == ["z", "name", "ok"]
        assert np.ravel(table["z"]).tolist() == [0, 1, 2, 3, 4]
        assert list(table["name"]) == ["n0", "n1", "n2", "n3", "n4"]
        assert np.ravel(table["ok"]).tolist() == [True, False, True, False, True]
    assert list(rs.to_python(store["lone"]).items()) == list(structs[2].items())


def test_struct_arrays_in_a_cell(tmp_path):
    store = saved(
        tmp_path, c=Cell([Structs([{"a": "p"}, {"a": "q"}]), {"a": "r"}, Structs([{"a": "s"}] * 3)])
    )
    assert rs.to_python(store["c"]) == [[{"a": "p"}, {"a": "q"}], {"a": "r"}, [{"a": "s"}] * 3]


def test_arrays_reverse_their_dimensions(tmp_path):
    arrays = {
        "z": np.array([[1 + 2j, 3j, 4]]),
        "mask": np.eye(2, 3, dtype=bool),
        "none": np.zeros((0, 3), "int16"),
    }
    store = saved(tmp_path, **arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(store[name], array.T, strict=True)
        assert not store[name].attrs


def test_sparse_arrays_alone_and_as_rows(tmp_path):
    full = scipy.sparse.random_array((5, 3), density=0.5, format="csc", rng=0)
    matrices = [full, scipy.sparse.csc_array((2, 4)), full * 1j, full > 0.5, full[:2]]
    store = saved(tmp_path, c=Cell(matrices), **{f"s{at}": each for at, each in enumerate(matrices)})
    for at, matrix in enumerate(matrices):
        for ours in (store["c"][at], store[f"s{at}"]):
            np.testing.assert_array_equal(rs.to_python(ours).toarray(), matrix.toarray().T, strict=True)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("text", [2**40, 0], "expand past the limit"),
        ("none", [0, 2**57], "no array can have"),
        ("sparse/jc", [0, 2, 1], "out of order"),
    ],
)
def test_impossible_sizes_are_refused(tmp_path, name, change, cause):
    saved(tmp_path, text="", none=np.zeros((0, 0)), sparse=scipy.sparse.eye_array(2, format="csc"))
    with h5py.File(tmp_path / "data.mat", "r+") as file:
        file[name][:] = change
    with pytest.raises(rs.Error, match=cause):
        converted(tmp_path / "data.mat")


def test_a_mat_file_of_v4_is_named(tmp_path):
    scipy.io.savemat(tmp_path / "old.mat", {"x": np.eye(2)}, format="4")
    with pytest.raises(rs.Error, match="a MAT file of v4"):
        rs.load(tmp_path / "old.mat")


def test_a_long_list_of_fields_is_a_dataset_of_its_own(tmp_path):
    (path := tmp_path / "data.mat").write_bytes(mat_file(s={"zb": 1.0, "a": 2.0}))
    with h5py.File(path, "r+") as file:
        names = file["s"].attrs["MATLAB_fields"]
        listed = file.create_dataset("#refs#/names", data=names, dtype=h5py.vlen_dtype("S1"))
        file["s"].attrs["MATLAB_fields"] = listed.ref
    assert list(rs.load(path)["s"]) == ["zb", "a"]
