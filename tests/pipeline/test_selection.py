import pytest

import reshape_store as rs
from tests.support import CORPUS, TWINS, row

RESULTS = CORPUS / "namedtuple_results.jld2"


def paths(source, tmp_path, **options):
    result = rs.convert(source, tmp_path / "out.zarr", **options)
    rs.verify(tmp_path / "out.zarr", source, partial=True)
    assert rs.to_python(rs.open(tmp_path / "out.zarr")) == rs.to_python(rs.load(source, **options))
    return [each["path"] for each in result["variables"]]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"select": "results/spikes"}, ["spikes"]),
        ({"select": ["/results/s[tp]*/", "results/settings/dt"]}, ["states", "spikes", "settings/dt"]),
        ({"select": "results/*/trace"}, ["train", "train/trace", "test", "test/trace"]),
        ({"select": "results/test", "exclude": "*/*/t*"}, ["test", "test/id", "test/converged"]),
        ({"exclude": ["results/t*", "results/settings"]}, ["states", "spikes"]),
    ],
)
def test_paths_and_wildcards(options, wanted, tmp_path):
    assert paths(RESULTS, tmp_path, **options) == [f"results/{each}" for each in wanted]


def test_a_field_of_a_vector_of_structs(tmp_path):
    assert paths(TWINS / "bulk.jld2", tmp_path, select="events/hits") == ["events", "events/hits"]


def test_members_and_fields_of_a_keyed_group(tmp_path):
    paths(TWINS / "groups.jld2", tmp_path, select=["series/u/36", "samples/*/x"], exclude="samples/s9")
    steps = (0, 36, 72, 108, 144, 180, 216, 1000)
    assert rs.to_python(rs.open(tmp_path / "out.zarr")) == {
        "series": {"u": {"36": row(36, 3)}},
        "samples": {f"s{step}": {"x": step} for step in steps},
    }


@pytest.mark.parametrize("select", ["series/u/36", "series/u/1*", "samples/*/x", "alike", "few/3"])
def test_a_store_is_selected_from_as_its_source_is(select, tmp_path):
    rs.convert(TWINS / "groups.jld2", tmp_path / "out.zarr")
    wanted = rs.to_python(rs.load(TWINS / "groups.jld2", select=select))
    assert rs.to_python(rs.load(tmp_path / "out.zarr", select=select)) == wanted


def test_a_name_that_looks_like_a_pattern_or_a_path_is_found():
    assert list(
        rs.load(CORPUS / "names_awkward.jld2", select="table/speed (m/s)")["table"]["speed (m/s)"]
    ) == [1.5, 2.5]


@pytest.mark.parametrize(
    "select", ["results/spike", "results/spikes/x", ["results/spikes", "nothing"], "results/train/no", ""]
)
def test_a_selection_that_matches_nothing_is_an_error(select, tmp_path):
    with pytest.raises(rs.Error, match="nothing to select matches"):
        rs.convert(RESULTS, tmp_path / "out.zarr", select=select)
    assert not list(tmp_path.iterdir())
