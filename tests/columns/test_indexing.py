"""An index means the same whatever layout the rows happened to get."""

import numpy as np
import pytest

import reshape_store as rs
from tests.support import CORPUS, TWINS, row

ODD = TWINS / "odd.jld2"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    store = tmp_path_factory.mktemp("odd") / "odd.zarr"
    result = rs.convert(ODD, store)
    rs.verify(store, ODD)
    return store, result


@pytest.fixture
def odd(converted):
    return rs.open(converted[0])


@pytest.mark.parametrize("layout", ["auto", "csr", "padded"])
def test_two_numbers_name_an_element_not_two_rows(layout):
    rows = rs.load(CORPUS / "vov_equal.jld2", layout=layout)["x"]
    assert (rows[1, 2], rows[-1, :2].tolist()) == (row(2, 3)[2], row(100, 2))
    if layout != "auto":
        with pytest.raises(IndexError):
            rows[:, 0]


def test_a_matrix_of_mixed_values_keeps_its_shape_and_digits(odd):
    assert np.asarray(odd["wide"]).tolist() == [[2**53 + 1, None], [0.5, "a"]]
    assert odd["wide"][1, 0] == 0.5
    assert np.asarray(rs.load(CORPUS / "strings.jld2")["table"])[2, 1] == "r2c3"


def test_a_field_is_a_column_through_unions_gaps_and_rows(odd):
    assert (rs.to_python(odd["gappy/a"]), rs.to_python(odd["gappy"]["b"])) == ([1, 2], [None, 2.0])
    assert rs.to_python(rs.load(CORPUS / "undef_entries.jld2")["tracks/id"]) == [None, 2]
    assert rs.to_python(rs.load(CORPUS / "structs_mutable.jld2")["generations/id"]) == [[1, 2], [], [1]]


def test_the_order_that_a_group_was_written_in_does_not_matter(odd):
    assert (odd["steps"].rows.layout, list(odd["steps"].rows["p"])) == ("record", [-i for i in range(1, 10)])


def test_keys_and_rows_that_differ_only_in_their_type(odd):
    assert rs.to_python(odd["by_method"]) == {("Euler", ()): 1, ("RK4", ()): 2}
    assert rs.to_python(odd["by_spelling"]) == {("Symbol", "a"): 1, ("String", "a"): 2, "b": 3}
    assert {each.source_type for each in odd["by_method"].key_column} == {"Euler", "RK4"}


def test_an_unknown_sign_is_pointed_out_and_long_ranges_in_rows_stay_short(converted, odd):
    assert converted[1]["warnings"] == [
        "the file does not say whether Sign is signed; its bits are kept as uint8"
    ]
    assert list(odd["sweep/t/len"]) == [1_000_001] * 300


def test_choosing_inside_like_members(converted):
    assert rs.to_python(rs.load(ODD, select="runs/*/a")) == {
        "runs": {f"r{i}": {"a": i} for i in range(1, 10)}
    }
    assert rs.to_python(rs.load(converted[0], select="gappy", exclude="gappy/b")) == {
        "gappy": [{"a": 1}, {"a": 2}]
    }
    steps = rs.to_python(rs.load(ODD, select="steps"))
    del steps["steps"]["1"]["p"]
    assert rs.to_python(rs.load(converted[0], select="steps", exclude="steps/1/p")) == steps
    with pytest.raises(rs.Error, match="nothing to exclude matches"):
        rs.load(converted[0], exclude="typo")


def test_loading_a_store_takes_an_exact_name_before_a_pattern(tmp_path):
    rs.save({"a[1]": 1, "a1": 2, "g": {"b": 3}}, tmp_path / "x")
    assert list(rs.load(tmp_path / "x", exclude="a[1]")) == ["a1", "g"]
    assert list(rs.load(tmp_path / "x", select="a[1]", exclude="g/b")) == ["a[1]"]
