"""Links that the HDF5 library added to files that JLD2.jl wrote."""

import shutil

import h5py
import pytest

import reshape_store as rs
from tests.support import CORPUS

NESTED = CORPUS / "nested_groups.jld2"


def with_links(tmp_path, links):
    """Text stands for a soft link."""
    path = shutil.copy(NESTED, tmp_path / "links.jld2")
    with h5py.File(path, "r+") as file:
        for name, link in links.items():
            file[name] = h5py.SoftLink(link) if isinstance(link, str) else link
    return path


def loaded(path, **options):
    return rs.to_python(rs.load(path, **options))


def test_a_soft_link_gives_its_target(tmp_path):
    path = with_links(tmp_path, {"absolute": "/a/rows", "a/relative": "b/c", "chain": "a/relative/d/name"})
    wanted = loaded(NESTED)
    wanted["a"]["relative"] = wanted["a"]["b"]["c"]
    rs.convert(path, tmp_path / "out.zarr")
    rs.verify(tmp_path / "out.zarr", path)
    assert rs.to_python(rs.open(tmp_path / "out.zarr")) == wanted | {
        "absolute": wanted["a"]["rows"],
        "chain": "deep",
    }


def test_links_that_lead_nowhere_are_described_and_cycles_are_kept(tmp_path):
    path = with_links(tmp_path, {"lost": "/none", "loop": "loop", "other/root": "/", "other/up": "/other"})
    with pytest.warns(UserWarning, match="some of its links lead to nothing"):
        found = loaded(path)
    assert found["lost"] == "a link to /none, which is missing"
    assert found["loop"] == "a link to loop, which leads through more than 16 other links"
    assert found["other"]["root"] is found
    assert found["other"]["up"] is found["other"]


def test_an_external_link_is_refused_by_name(tmp_path):
    path = with_links(tmp_path, {"away": h5py.ExternalLink("other.h5", "/x")})
    with pytest.raises(rs.Error, match=r"away: .* the file 'other\.h5'"):
        rs.load(path)
    assert loaded(path, exclude="away") == loaded(NESTED)


def test_an_exclusion_holds_through_soft_links(tmp_path):
    path = with_links(tmp_path, {"same": "/a/b/c", "inside": "/a/b/c/d/name", "above": "/a/b"})
    with pytest.warns(UserWarning, match="2 other links to excluded data"):
        found = loaded(path, exclude="a/b/c")
    assert list(found) == ["top", "a", "other", "above"]
    assert found["above"] == found["a"]["b"] == {"rows": loaded(NESTED)["a"]["b"]["rows"]}


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [("top", {"top", "number"}), ("same", {"same"}), ("a", {"a", "same", "inside"}), ("a/rows", set())],
)
def test_excluding_from_the_store_leaves_out_the_same(tmp_path, exclude, gone):
    path = with_links(tmp_path, {"number": "/top", "same": "/a", "inside": "/a/b/c/d/name"})
    with h5py.File(path, "r+") as file:
        file["twin"] = file["a/rows"]
    rs.convert(path, tmp_path / "whole.zarr")
    found = loaded(tmp_path / "whole.zarr", exclude=exclude)
    assert loaded(path).keys() - found.keys() == gone
    assert found == loaded(path, exclude=exclude)


def test_excluding_a_soft_link_leaves_its_target(tmp_path):
    assert loaded(with_links(tmp_path, {"same": "/a"}), exclude="same") == loaded(NESTED)


def test_variables_that_share_an_array_are_excluded_separately(tmp_path):
    path = with_links(tmp_path, {"soft": "/twin"})
    with h5py.File(path, "r+") as file:
        file["twin"] = file["a/rows"]
    found = loaded(path, exclude="a/rows")
    assert found["twin"] == found["soft"] == loaded(NESTED)["a"]["rows"]


def test_soft_links_inside_the_rows_of_a_keyed_group(tmp_path):
    path = shutil.copy(NESTED, tmp_path / "links.jld2")
    with h5py.File(path, "r+", libver=("v108", "v108")) as file:
        for number in range(8):
            inner = file.create_group(f"runs/{number}/inner")
            inner["x"] = file["top" if number % 2 else "other/flag"]
            inner["relative"], inner["absolute"] = h5py.SoftLink("x"), h5py.SoftLink("/top")
    runs = rs.load(path)["runs"]
    assert runs.layout == "keyed"
    assert rs.to_python(runs) == {
        str(number): {"inner": {"x": x, "relative": x, "absolute": 1}}
        for number, x in enumerate([False, 1] * 4)
    }
