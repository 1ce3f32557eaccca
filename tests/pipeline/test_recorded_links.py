"""A store remembers which names were one object, so that an exclusion takes them all."""

import h5py
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.sources.stored_links import stored_links
from reshape_store.store.manifest import read_manifest

pytestmark = pytest.mark.filterwarnings("ignore:.*to excluded data left out too")


def write(path, alias="alias", target="secret", kind="soft", libver=None):
    with h5py.File(path, "w", libver=libver) as file:
        file.update({"secret": [777], "other": [1], "group/pin": 777, "group/name": "Ann"})
        file.update({f"runs/r{at}": at for at in range(10)})
        file[alias] = h5py.SoftLink(f"/{target}") if kind == "soft" else file[target]
    return path


def without(store, exclude):
    return rs.to_python(rs.load(store, exclude=exclude))


@pytest.mark.parametrize(("kind", "libver"), [("soft", None), ("hard", "earliest"), ("hard", "latest")])
@pytest.mark.parametrize("alias", ["alias", "runs/r10"])
@pytest.mark.parametrize("target", ["group/pin", "group/name", "runs/r3"])
def test_a_single_value_with_two_names(tmp_path, target, alias, kind, libver):
    source = write(tmp_path / "in.h5", alias, target, kind, libver)
    rs.convert(source, store := tmp_path / "a.zarr")
    found = without(store, target)
    assert "alias" not in found and "r10" not in found["runs"]
    for exclude in (target, alias):
        assert without(store, exclude) == without(source, exclude)


@pytest.mark.parametrize("way", ["convert", "select", "stage", "export", "writer"])
def test_links_outlive_a_copy(tmp_path, way):
    rs.convert(write(tmp_path / "in.h5"), first := tmp_path / "a.zarr")
    copy = tmp_path / "b.zarr"
    if way == "stage":
        with rs.stage(first, select=["secret", "alias", "other"], scratch=tmp_path / "scratch") as copy:
            assert list(without(copy, "secret")) == ["other"]
        return
    if way == "export":
        rs.export(first, copy := tmp_path / "b.h5")
    elif way == "writer":
        with rs.writer(copy := first, append=True) as writer:
            writer.append({"other": np.array([2])})
    else:
        rs.convert(first, copy, select=["secret", "alias", "other"] if way == "select" else ())
    assert "alias" not in without(copy, "secret")


@pytest.mark.parametrize("way", ["combine", "update", "append"])
def test_the_links_of_every_source_count(tmp_path, way):
    store = tmp_path / "all.zarr"
    files = [write(tmp_path / "1.h5", "alias", "other"), write(tmp_path / "2.h5", "alias", "secret")]
    if way == "append":
        with h5py.File(files[0], "r+") as file:
            del file["alias"]
            file["alias"] = [5]
        rs.convert(files[0], store, exclude="runs")
        rs.convert(files[1], store, append=True)
    else:
        for some in [files] if way == "combine" else [files[1:], files]:
            rs.combine(some, store)
    rs.convert(store, part := tmp_path / "part.zarr", exclude="secret" if way == "append" else "data/secret")
    kept = (rs.open(part) if way == "append" else rs.open(part)["data"]).keys()
    assert "other" in kept and not {"secret", "alias"} & set(kept)


def test_what_is_not_selected_is_not_named_but_still_links(tmp_path):
    source = write(tmp_path / "in.h5", "alias", "group/pin")
    rs.convert(source, store := tmp_path / "a.zarr", select=["alias", "group/name", "other"])
    (graph,) = stored_links(read_manifest(store))
    assert {name for links in graph.values() for name in links} == {"alias", "group", "/0"}
    assert without(store, "group") == {"other": [1]}


def test_a_source_without_links_records_none(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["group/x"] = 1
    rs.convert(tmp_path / "in.h5", tmp_path / "a.zarr")
    assert "links" not in read_manifest(tmp_path / "a.zarr").root
