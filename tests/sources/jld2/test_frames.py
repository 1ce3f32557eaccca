"""Many small frames, a wide frame and many groups are read in bulk. make_frames.jl gives every value."""

import lzma
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.analysis.planning import plan_of
from reshape_store.io.location import as_location
from reshape_store.pipeline.options import Options
from reshape_store.sources.h5 import matching
from reshape_store.sources.session import Session
from tests.support import convert_small, data_files

PACKED = Path(__file__).parents[2] / "corpus" / "twins" / "frames.jld2.xz"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("frames") / "frames.jld2"
    path.write_bytes(lzma.decompress(PACKED.read_bytes()))
    return path


def numbers(i, n):
    return [i + k / 8 for k in range(1, n + 1)]


def column(kind, i, n):
    places = range(i + 1, i + n + 1)
    words, labels = [f"w{at}" for at in places], [f"l{at % 2}" for at in places]
    if 2 <= kind <= 5:
        values = [numbers(i, n), words, labels, places][kind - 2]
        return [value if at % 3 else None for at, value in zip(places, values)]
    bits, vectors = [at % 2 == 1 for at in places], [numbers(i, k + 1) for k in range(n)]
    return {0: numbers(i, n), 1: words, 6: bits, 7: vectors}[kind]


def columns(i, kinds):
    return {f"c{kind}": column(kind, i, i % 4) for kind in kinds}


def rows(fields):
    return [dict(zip(fields, each)) for each in zip(*fields.values())]


def plain(value):
    if isinstance(value, Mapping):
        return {key: plain(value[key]) for key in value}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [plain(each) for each in value] if isinstance(value, rs.Column | list) else value


EXPECTED = {
    "alike": [rows(columns(i, range(8))) for i in range(200)],
    "unlike": [rows(columns(i, range(i % 3, 8, 2))) for i in range(40)],
    "retyped": [rows({"c": column(i % 8, i, i % 5)}) for i in range(40)],
    "by_number": {i: rows(columns(i, range(2))) for i in range(40)},
    "tuples": [columns(i, (4, 5)) for i in range(40)],
    "wide": rows({f"c{i}": column(i % 4, i, 5) for i in range(600)}),
    "unions": [[f"w{i}"] for i in range(60)],
    "optional": {
        str(i): {f"m{bit}": numbers(i, bit) for bit in range(8) if i >> bit & 1} for i in range(1, 256)
    },
}


@pytest.mark.parametrize("name", EXPECTED)
def test_values(source, name):
    assert plain(rs.load(source, select=[name])[name]) == EXPECTED[name]


@pytest.mark.parametrize("name", ["alike", "wide", "optional"])
def test_far_fewer_headers_are_parsed_than_there_are_members(source, name, monkeypatch):
    parsed, parse = [], matching.parse_header
    monkeypatch.setattr(matching, "parse_header", lambda *given: parsed.append(given) or parse(*given))
    rs.load(source, select=[name])
    assert len(parsed) < 150


def test_analysis_counts_the_objects_of_each_column_of_a_wide_frame_by_itself(source):
    plan = plan_of(as_location(source), Options(select=("wide",)), Session())
    # Only a vector of strings or missing values has an object for each element.
    assert [each.objects for each in plan.variables[4:]] == [1, 1, 1, 6] * 149


def test_arrays_keep_element_types_that_are_stored_apart(source):
    unions = rs.load(source, select=["unions"])["unions"]
    assert np.array_equal(unions.tags, np.arange(60) % 3)
    for variant, name in zip(unions.variants, ["Nothing", "Missing", "AbstractString"], strict=True):
        assert name in variant.source_type


def test_shared_frames_and_those_with_metadata_keep_their_places(source):
    odd = rs.load(source, select=["odd"])["odd"]
    expected = {at: rows(columns(i, range(2))) for at, i in {0: 1, 1: 2, 3: 1, 4: 0, 5: 5}.items()}
    assert {at: plain(odd[at]) for at in expected} == expected
    assert plain(odd[2]["columns"]) == list(columns(3, range(2)).values())
    assert odd[2]["metadata"]["unit"][0] == "m"


def test_the_store_is_the_same_when_frames_are_read_one_by_one(source, tmp_path):
    select = ["retyped", "odd"]
    convert_small(source, tmp_path / "one.zarr", select=select)
    convert_small(source, tmp_path / "bulk.zarr", batch=1 << 20, select=select)
    assert data_files(tmp_path / "one.zarr") == data_files(tmp_path / "bulk.zarr")


def test_excluding_columns_leaves_the_others(source):
    loaded = rs.load(source, select=["unlike", "wide"], exclude=["unlike/c7", "wide/c*1"])
    kept = [rows(columns(i, range(i % 3, 7, 2))) for i in range(40)]
    assert plain(loaded["unlike"]) == kept
    wanted = {f"c{i}": column(i % 4, i, 5) for i in range(600) if i % 10 != 1}
    assert plain(loaded["wide"]) == rows(wanted)


def damaged(source, folder, text, shift):
    data = bytearray(source.read_bytes())
    data[data.index(text) + shift] ^= 1
    (path := folder / "damaged.jld2").write_bytes(data)
    return path


def test_a_damaged_column_of_a_wide_frame_is_named_and_can_be_skipped(source, tmp_path):
    path = damaged(source, tmp_path, np.array(numbers(400, 5)).tobytes(), -12)
    with pytest.raises(rs.Error, match=r"wide/c400: .*checksum"):
        rs.load(path, select=["wide"])
    summary = rs.convert(path, tmp_path / "out.zarr", select=["wide"], skip_unreadable=True)
    assert [each["path"] for each in summary["skipped"]] == ["wide/c400"]
    assert plain(rs.open(tmp_path / "out.zarr")["wide"]["c404"]) == numbers(404, 5)


def test_a_damaged_name_in_one_of_many_groups_is_found(source, tmp_path):
    with pytest.raises(rs.Error, match=r"optional/128: .*checksum"):
        rs.load(damaged(source, tmp_path, b"\x02m7", 2), select=["optional"])
