"""MAT files laid out as MATLAB does. Those that MATLAB itself wrote are in test_public.py."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import reshape_store as rs
from tests.sources.hdf5.oracle import converted

CLASSES = {"float64": "double", "complex128": "double", "bool": "logical"}


class Cell(list):
    pass


class Structs(list):
    pass


def put(group, name, value):
    """Shapes are MATLAB's."""
    refs = group.file.require_group("#refs#")

    def references(values):
        made = [put(refs, f"r{len(refs)}", each).ref for each in values]
        return np.array(made, h5py.ref_dtype).reshape(-1, 1)

    if isinstance(value, Cell):
        item, kind = group.create_dataset(name, (len(value), 1), h5py.ref_dtype), "cell"
        item[...] = references(value)
    elif isinstance(value, Structs | dict):
        item, kind, fields = (
            group.create_group(name),
            "struct",
            value if isinstance(value, dict) else value[0],
        )
        names = np.empty(len(fields), h5py.vlen_dtype("S1"))
        for at, field in enumerate(fields):
            names[at] = np.frombuffer(field.encode(), "S1")
            if isinstance(value, dict):
                put(item, field, value[field])
            else:
                item[field] = references([each[field] for each in value])
        item.attrs["MATLAB_fields"] = names
    elif scipy.sparse.issparse(value):
        item, kind = group.create_group(name), CLASSES[value.dtype.name]
        item.attrs["MATLAB_sparse"], item["jc"] = np.uint64(value.shape[0]), value.indptr.astype("u8")
        if value.nnz:
            item["ir"], item["data"] = value.indices.astype("u8"), stored(value.data)
    else:
        is_text = isinstance(value, str)
        data = np.atleast_2d(np.frombuffer(value.encode("utf-16-le"), "u2") if is_text else value)
        kind = "char" if is_text else CLASSES.get(data.dtype.name, data.dtype.name)
        item = group.create_dataset(name, data=stored(data.T) if data.size else np.array(data.shape, "u8"))
        if not data.size:
            item.attrs["MATLAB_empty"] = np.uint8(1)
    item.attrs["MATLAB_class"], item.attrs["H5PATH"] = np.bytes_(kind), np.bytes_(item.name)
    return item


def stored(data):
    if data.dtype.kind == "c":
        return np.ascontiguousarray(data).view([("real", "f8"), ("imag", "f8")])
    return data.astype("u1") if data.dtype == bool else data


def saved(tmp_path, **variables):
    path = tmp_path / "data.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    store, summary = converted(path)
    assert rs.verify(summary["store"], source=path)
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


@pytest.mark.parametrize("version", ["4", "5"])
def test_an_older_mat_file_is_named(tmp_path, version):
    scipy.io.savemat(tmp_path / "old.mat", {"x": np.eye(2)}, format=version)
    with pytest.raises(rs.Error, match=r"a MAT file older than v7\.3"):
        rs.load(tmp_path / "old.mat")
