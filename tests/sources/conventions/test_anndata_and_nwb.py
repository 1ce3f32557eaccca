"""h5ad against anndata, and NWB's tables against pynwb."""

import datetime

import anndata
import h5py
import numpy as np
import pandas as pd
import pynwb
import pytest
import scipy.sparse
from pynwb.testing.mock import ecephys, ophys
from pynwb.testing.mock.file import mock_NWBFile

import reshape_store as rs
from tests.sources.conventions.oracles import (
    assert_same_as_anndata,
    assert_same_as_pynwb,
    assert_same_frame,
    converted,
    plain,
)
from tests.support import shared_files


def assert_agrees(path, folder=None):
    """The store must hold what anndata reads, and so must the h5ad file that is exported from it."""
    store, theirs = converted(path, folder), anndata.read_h5ad(path)
    assert_same_as_anndata(store, theirs)
    assert {node.attrs.get("encoding-type") for _, node in store.walk()} <= {None, "reshape-store"}
    folder = folder or path.parent
    with pytest.raises(Exception, match=r"No read method registered .*'reshape-store'"):
        anndata.read_zarr(folder / f"{path.name}.zarr")
    rs.export(folder / f"{path.name}.zarr", folder / "again.h5ad", overwrite=True)
    again = anndata.read_h5ad(folder / "again.h5ad")
    assert_same_as_anndata(store, again)
    for name in ("obs", "var"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(theirs, name))
    return store


def write_cells(path):
    obs = {
        "kind": pd.Categorical(["B", "T", None], ordered=True),
        "n": pd.array([1, None, 3], "Int64"),
        "ok": pd.array([True, None, False], "boolean"),
        "size": [0.5, 1.5, 2.5],
        "whole": pd.array([1, 2, 3], "UInt8"),
        "none": pd.array([None] * 3, "Int64"),
        "unused": pd.Categorical([None] * 3, ["a", "b"]),
        "cluster": pd.Categorical([7, 5, 7]),
        "note": ["é", "", "c"],
        "cell": ["c1", "c2", "c3"],
    }
    matrix = np.array([[1, 0], [0, 0], [2, 3]], "f4")
    layers = {f"l{at}": scipy.sparse.csc_matrix(matrix * at) for at in range(9)}
    ranks = np.array([("g1", 0.5), ("g2", 1.5)], [("name", object), ("score", "f4")])
    cells = anndata.AnnData(
        scipy.sparse.csr_matrix(matrix),
        pd.DataFrame(obs, pd.Index(["c1", "c2", "c3"], name="cell")),
        layers=layers,
        obsm={"pca": matrix, "table": pd.DataFrame({"index": [1, 2, 3]}, pd.Index(obs["cell"], name="cell"))},
        uns={
            "method": "pca",
            "more": {"k": 3, "nothing": None, "on": True, "empty": {}, "none": np.zeros((0, 2))},
            "ranks": ranks,
            "colors": np.array([["red", "blue"]], object),
            "frame": pd.DataFrame({"index": [1.5]}, ["a"]),
        },
    )
    cells.raw = cells
    cells.write_h5ad(path)


def test_h5ad_has_tables_and_sparse_matrices(tmp_path):
    write_cells(path := tmp_path / "cells.h5ad")
    store = assert_agrees(path)
    assert store["X"].layout == store["layers/l8"].layout == "sparse"
    assert rs.to_python(store["obs"]["kind"]) == ["B", "T", None]


@pytest.mark.filterwarnings("ignore")
def test_a_file_from_before_anndata_0_7(tmp_path):
    with h5py.File(path := tmp_path / "old.h5ad", "w") as file:
        file["X"] = file["raw.X"] = np.eye(3, 2, dtype="f4")
        file["obs"] = np.array([(b"a", 1), (b"b", -1), (b"c", 0)], [("index", "S1"), ("kind", "i1")])
        file["var"] = file["raw.var"] = np.array([(b"g", 5), (b"h", 0)], [("index", "S1"), ("kind", "i1")])
        file["obsm"] = np.ones(3, [("X_pca", "f4", (2,))])
        file["uns/kind_categories"], file["uns/neighbors/method"] = (
            np.array([b"B", b"T"]),
            np.array([b"umap"]),
        )
        file["uns/neighbors/distances"] = np.eye(3)
        file.update({f"uns/many/m{at}": np.arange(at + 2) for at in range(9)})
    assert rs.to_python(assert_agrees(path)["obs"]["kind"]) == ["T", None, "B"]


@pytest.mark.parametrize("name", ["cell", None])
@pytest.mark.parametrize("format", ["pickle", "parquet"])
def test_an_index_of_text_names_the_rows_of_an_exported_h5ad(tmp_path, format, name):
    frame = pd.DataFrame({"n": [3, 4]}, pd.Index(["b", "a"], name=name))
    source = tmp_path / "in"
    getattr(frame, f"to_{format}")(source)
    rs.convert(source, tmp_path / "frame.zarr")
    rs.save(dict.fromkeys(["obs", "var"], rs.open(tmp_path / "frame.zarr")["data"]), tmp_path / "a.zarr")
    rs.export(tmp_path / "a.zarr", tmp_path / "out.h5ad")
    found = anndata.read_h5ad(tmp_path / "out.h5ad").obs
    assert (found.index.name, found.to_dict()) == (name, frame.to_dict())


def test_a_saved_store_or_a_selection_is_exported_as_h5ad(tmp_path):
    store, file = tmp_path / "cells.zarr", tmp_path / "cells.h5ad"
    uns = {"runs": {f"run{at}": {"loss": np.arange(at), "name": "a", "seed": at} for at in range(9)}}
    cells = {
        "X": np.eye(2),
        "obs": pd.DataFrame({"n": [1, 2]}),
        "var": pd.DataFrame({"m": [3, 4]}),
        "uns": uns,
    }
    rs.save(cells | {"other": 1}, store)
    with pytest.raises(rs.Error, match="other: this format cannot hold a variable that is none of X"):
        rs.export(store, file)
    with pytest.raises(rs.Error, match="without the tables obs and var"):
        rs.export(store, file, select="X")
    assert not file.exists()
    rs.export(store, file, select=list(cells))
    found = anndata.read_h5ad(file)
    assert found.obs["n"].to_dict() == {"0": 1, "1": 2}
    assert plain([found.X, found.uns]) == plain([cells["X"], uns])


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
    assert_agrees(source, tmp_path)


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


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_nwb_references_regions_and_enumerations(tmp_path):
    session = mock_NWBFile()
    session.add_epoch(0.0, 1.0, ["a"], [ecephys.mock_ElectricalSeries(nwbfile=session)])
    ophys.mock_RoiResponseSeries(nwbfile=session)
    session.add_unit(spike_times=[1.0, 2.0], electrodes=[0, 1])
    session.add_trial_column("kind", "a stimulus", enum=True)
    for kind in "aba":
        session.add_trial(0.0, 1.0, kind=kind)
    with pynwb.NWBHDF5IO(path := tmp_path / "session.nwb", "w") as file:
        file.write(session, cache_spec=False)
    with pynwb.NWBHDF5IO(path) as file:
        assert_same_as_pynwb(store := converted(path, tmp_path), file)
    assert rs.to_python(store["intervals/trials"]["kind"]) == ["a", "b", "a"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", shared_files("public/nwb/*"))
def test_an_nwb_file_that_others_wrote(source, tmp_path):
    with pynwb.NWBHDF5IO(source) as file:
        assert_same_as_pynwb(converted(source, tmp_path), file)


def test_a_saved_frames_index_names_the_rows_of_an_export(tmp_path):
    obs = pd.DataFrame({"n": [1, 2]}, ["c1", "c2"])
    var = pd.DataFrame({"kind": ["u", "v", "w"]}, pd.Index(["g", "h", "i"], name="gene"))
    uns = {"plain": pd.DataFrame({"name": ["a", "b"]}), "numbered": pd.DataFrame({"n": [1, 2]}, [7, 5])}
    rs.save({"X": np.ones((2, 3)), "obs": obs, "var": var, "uns": uns}, tmp_path / "x.zarr")
    rs.export(tmp_path / "x.zarr", tmp_path / "x.h5ad")
    found = anndata.read_h5ad(tmp_path / "x.h5ad")
    for ours, theirs in ((found.obs, obs), (found.var, var)):
        assert (ours.index.name, ours.to_dict()) == (theirs.index.name, theirs.to_dict())
    assert found.uns["plain"].to_dict("list") == {"name": ["a", "b"]}
    assert found.uns["numbered"].to_dict("list") == {"index": [7, 5], "n": [1, 2]}


def test_an_indexed_frame_can_be_appended_to_its_columns(tmp_path):
    frame = pd.DataFrame({"gene": ["g"], "n": [1]})
    rs.save({"var": frame}, store := tmp_path / "x.zarr")
    with rs.writer(store, append=True) as writer:
        writer.append({"var": frame.set_index("gene")})
    assert rs.to_python(rs.open(store)["var"]) == {"gene": ["g", "g"], "n": [1, 1]}
