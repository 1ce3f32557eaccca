"""What is excluded is not in the store, under any name."""

import h5py
import numpy as np
import pytest

import reshape_store as rs
from tests.support import CORPUS

SECRET = np.frombuffer(b"TOPSECRET-1234567890", np.uint8)


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["public"], file["secret/key"] = np.arange(3), SECRET
        yield file


def stored(file, tmp_path, **options):
    file.close()
    store = rs.convert(tmp_path / "in.h5", tmp_path / "out.zarr", **options)["store"]
    rs.verify(store, tmp_path / "in.h5", partial=True)
    rs.convert(tmp_path / "in.h5", tmp_path / "whole.zarr")
    again = rs.convert(tmp_path / "whole.zarr", tmp_path / "out2.zarr", **options)["store"]
    files = (each for each in tmp_path.glob("out*.zarr/**/*") if each.is_file())
    assert not any(SECRET.tobytes() in each.read_bytes() for each in files)
    assert rs.to_python(rs.open(again)) == rs.to_python(rs.open(store))
    return rs.to_python(rs.open(store))


@pytest.mark.parametrize("target", ["/secret", "/secret/key"])
@pytest.mark.parametrize("kind", ["soft", "hard", "external", "chain"])
def test_links_to_excluded_data(kind, target, file, tmp_path):
    file["hop"] = h5py.SoftLink(target)
    file["links/alias"] = {
        "soft": h5py.SoftLink(target),
        "hard": file[target],
        "external": h5py.ExternalLink("in.h5", target),
        "chain": h5py.SoftLink("/hop"),
    }[kind]
    assert stored(file, tmp_path, exclude="secret") == {"public": [0, 1, 2], "links": {}}


@pytest.mark.parametrize("exclude", ["secret/key", "alias/key"])
def test_a_link_to_the_group_that_holds_it(exclude, file, tmp_path):
    file["alias"], file["secret/n"] = h5py.SoftLink("/secret"), 1
    found = stored(file, tmp_path, exclude=exclude)
    assert found["alias"] == found["secret"] == {"n": 1}


def test_a_field_of_a_table_with_two_names(file, tmp_path):
    file["table"] = np.array([(1, SECRET)], [("n", "i4"), ("key", "u1", SECRET.shape)])
    file["alias"] = h5py.SoftLink("/table")
    found = stored(file, tmp_path, exclude=["secret", "table/key"])
    assert found["alias"] == found["table"] == [{"n": 1}]


@pytest.mark.parametrize("linked", [range(20), [11]])
def test_links_inside_the_rows_of_a_keyed_group(linked, file, tmp_path):
    for number in range(20):
        file[f"runs/{number}/n"] = number
        file[f"runs/{number}/x"] = h5py.SoftLink("/secret/key" if number in linked else "/public")
    wanted = {str(n): {"n": n} | ({} if n in linked else {"x": [0, 1, 2]}) for n in range(20)}
    assert stored(file, tmp_path, exclude="secret")["runs"] == wanted
    assert len(rs.open(tmp_path / "out.zarr")["runs"].rows) >= 19


def test_the_attributes_of_an_excluded_field_of_a_keyed_group(file, tmp_path):
    for number in range(8):
        for name in ("n", "patient"):
            file.create_dataset(f"runs/{number}/{name}", data=number).attrs["note"] = name
    stored(file, tmp_path, exclude=["secret", "runs/*/patient"])
    assert dict(rs.open(tmp_path / "out.zarr")["runs"].rows.attrs) == {"n/note": "n"}


def test_a_link_through_an_excluded_external_link(file, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["group/key"] = SECRET
    file["secret/far"], file["alias"] = (
        h5py.ExternalLink("other.h5", "/group"),
        h5py.SoftLink("/secret/far/key"),
    )
    assert stored(file, tmp_path, exclude="secret") == {"public": [0, 1, 2]}


def test_what_excluded_links_point_at_is_kept(file, tmp_path):
    file["latest"], file["secret/out"] = h5py.SoftLink("/public"), h5py.SoftLink("/public")
    file["secret/up"] = file["/"]
    assert stored(file, tmp_path, exclude=["secret", "latest"]) == {"public": [0, 1, 2]}


def test_a_key_of_groups_that_become_dictionaries(file, tmp_path):
    for number in range(8):
        for name in range(70):
            file[f"runs/{number}/many/n{name}"] = np.uint8([name])
        file[f"runs/{number}/many/key"] = h5py.SoftLink("/secret/key")
    found = stored(file, tmp_path, exclude="secret")
    assert found["runs"]["7"]["many"] == {f"n{name}": [name] for name in range(70)}


@pytest.mark.parametrize(
    "options",
    [
        {"exclude": "typo"},
        {"exclude": "/"},
        {"exclude": "results/train/typo"},
        {"exclude": "results/spikes/x", "skip_unreadable": True},
        {"exclude": "results/*/typo", "select": "results/test"},
    ],
)
def test_an_exclusion_that_matches_nothing_is_an_error(options, tmp_path):
    with pytest.raises(rs.Error, match="nothing to exclude matches"):
        rs.convert(CORPUS / "namedtuple_results.jld2", tmp_path / "out.zarr", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("exclude", ["results/train/trace", ["results/train", "results/train/id"]])
def test_an_exclusion_may_name_what_is_left_out_anyway(exclude):
    found = rs.load(CORPUS / "namedtuple_results.jld2", select="results/spikes", exclude=exclude)
    assert list(found["results"]) == ["spikes"]


def test_an_exact_name_comes_before_a_pattern(tmp_path):
    table = np.zeros(1, [("a[1]", "i4"), ("a1", "i4")])
    with h5py.File(source := tmp_path / "in.h5", "w") as file:
        file.update({"a[1]": 1, "a1": 2, "group/a1": 3, "table": table})
    found = rs.to_python(rs.load(source, exclude=["a[1]", "*/a[1]"]))
    assert found == {"a1": 2, "group": {}, "table": [{"a1": 0}]}
    assert list(rs.load(source, select="a[1]")) == ["a[1]"]


def test_among_many_files_an_exclusion_must_match_in_one(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(3))
    np.savez(tmp_path / "b.npz", x=np.arange(3), secret=SECRET)
    plans = [each["plan"] for each in rs.analyze(tmp_path, exclude="secret")["sources"]]
    assert [[each["path"] for each in plan["variables"]] for plan in plans] == [["x"], ["x"]]
    with pytest.raises(rs.Error, match="nothing to exclude matches 'typo'"):
        rs.analyze(tmp_path, exclude="typo")
