"""h5ad against anndata, and NWB's tables against pynwb."""

import datetime

import anndata
import h5py
import numpy as np
import pandas as pd
import pynwb
import pytest
import scipy.sparse

import reshape_store as rs
from tests.sources.conventions.oracles import assert_same_frame, converted, plain
from tests.support import shared_files


def assert_same_as_anndata(path, folder=None):
    store, theirs = converted(path, folder), anndata.read_h5ad(path)
    for name in ("obs", "var"):
        assert_same_frame(store[name], getattr(theirs, name).reset_index())
    assert plain(rs.to_python(store["X"]) if "X" in store else None) == plain(theirs.X)
    for name in {"layers", "obsm", "obsp", "uns"} & set(store):
        assert plain(rs.to_python(store[name])) == plain(dict(getattr(theirs, name)))
    assert not any("encoding-type" in node.attrs for _, node in store.walk())
    return store


def write_cells(path):
    obs = {
        "kind": pd.Categorical(["B", "T", None], ordered=True),
        "n": pd.array([1, None, 3], "Int64"),
        "ok": pd.array([True, None, False], "boolean"),
        "size": [0.5, 1.5, 2.5],
    }
    matrix = np.array([[1, 0], [0, 0], [2, 3]], "f4")
    layers = {f"l{at}": scipy.sparse.csc_matrix(matrix * at) for at in range(9)}
    anndata.AnnData(
        scipy.sparse.csr_matrix(matrix),
        pd.DataFrame(obs, pd.Index(["c1", "c2", "c3"], name="cell")),
        layers=layers,
        obsm={"pca": matrix},
        uns={"method": "pca", "more": {"k": 3, "nothing": None}},
    ).write_h5ad(path)


def test_h5ad_has_tables_and_sparse_matrices(tmp_path):
    write_cells(path := tmp_path / "cells.h5ad")
    store = assert_same_as_anndata(path)
    assert store["X"].layout == store["layers/l8"].layout == "sparse"
    assert rs.to_python(store["obs"]["kind"]) == ["B", "T", None]


def test_an_unknown_encoding_or_a_wrong_code_is_an_error(tmp_path):
    write_cells(path := tmp_path / "cells.h5ad")
    with h5py.File(path, "a") as file:
        file["obsm/pca"].attrs["encoding-type"] = "awkward-array"
        file["obs/kind/codes"][0] = 2
    for name, cause in (("obsm", "awkward-array"), ("obs", "a code lies outside")):
        with pytest.raises(rs.Error, match=f"an anndata element.*{cause}"):
            rs.load(path, select=name)


@pytest.mark.parametrize("source", shared_files("public/h5ad/*"))
def test_an_h5ad_file_that_others_wrote(source, tmp_path):
    assert_same_as_anndata(source, tmp_path)


def test_nwb_tables_have_rows(tmp_path):
    session = pynwb.NWBFile("a session", "1", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    session.add_unit_column("bursts", "lists of lists", index=2)
    for count in (3, 0, 2):
        session.add_unit(
            spike_times=np.arange(count) + 0.5,
            obs_intervals=np.ones((count + 1, 2)) * count,
            waveform_mean=np.arange(4.0) + count,
            bursts=[[1] * (at + 1) for at in range(count + 1)],
        )
        session.add_epoch(0.0, 1.0 + count, ["tag"] * (count + 1))
    with pynwb.NWBHDF5IO(path := tmp_path / "units.nwb", "w") as file:
        file.write(session)
    store = converted(path)
    with pynwb.NWBHDF5IO(path) as file:
        theirs = file.read()
        assert_same_frame(store["units"], theirs.units.to_dataframe().reset_index())
        assert_same_frame(store["intervals/epochs"], theirs.epochs.to_dataframe().reset_index())
    assert store["units"]["spike_times"].lengths.tolist() == [3, 0, 2]

    with h5py.File(path, "a") as file:
        file["units/notes"] = "no column"
        file["intervals/epochs/tags_index"][0] = 200
    units = rs.load(path, select="units")["units"]
    assert (len(units["table"]), units["notes"]) == (3, "no column")
    with pytest.raises(rs.Error, match="NWB table whose index does not fit"):
        rs.load(path)
