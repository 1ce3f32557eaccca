"""Types are kept whole, and wrappers read as Julia's own `getindex` reads them."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Builder, Building
from reshape_store.store.checkpoint import deserialize, serialize
from reshape_store.store.manifest import OURS, read_manifest
from reshape_store.store.reader import open_store

FILES = Path(__file__).parents[2] / "corpus" / "types"


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("types")
    for name in ("meaning", "types"):
        rs.convert(FILES / f"{name}.jld2", folder / f"{name}.zarr")
    return folder


@pytest.fixture(scope="module")
def meaning(stores):
    return rs.open(stores / "meaning.zarr")


@pytest.fixture(scope="module")
def types(stores):
    return rs.open(stores / "types.zarr")


def plain(value):
    """Python values, with sparse arrays made dense."""
    if isinstance(value, list):
        return list(map(plain, value))
    return value.toarray().tolist() if hasattr(value, "toarray") else value


def test_wrappers_equal_what_julia_collects_alone_and_as_rows():
    cases = rs.load(FILES / "wrappers.jld2")
    assert len(cases) > 20
    for name, case in cases.items():
        expected = rs.to_python(case["plain"])
        assert plain([rs.to_python(each) for each in case["alone"].values()]) == expected, name
        assert plain(rs.to_python(case["rows"])) == expected, name
        assert plain([rs.to_python(row) for row in case["rows"]]) == expected, name
        assert name.startswith("sparse") == hasattr(rs.to_python(case["rows"][0]), "toarray"), name


def test_wrappers_record_what_else_defines_them(meaning, tmp_path):
    assert np.asarray(meaning["symmetric"]).tolist() == [[1, 2], [2, 4]]
    assert (meaning["symmetric"].source_type.name, meaning["symmetric"].source_type.uplo) == (
        "Symmetric",
        "U",
    )
    assert meaning["hermitian"].source_type.uplo == "L"
    assert (rs.to_python(meaning["offset"]), meaning["offset"].attrs) == ([1, 2, 3], {"offsets": [-2]})
    assert rs.to_python(meaning["days"]) == [datetime.date(2020, 1, day) for day in (1, 2, 3)]
    assert rs.to_python(meaning["bits"]) == [1, 70]
    rs.convert(FILES / "wrappers.jld2", tmp_path / "out.zarr", select=["offset/rows", "bidiagonal/rows"])
    store = rs.open(tmp_path / "out.zarr")
    assert rs.to_python(store["offset/rows"]["offsets"]) == [[-2], [6]]
    assert [each.source_type.uplo for each in store["bidiagonal/rows"].variants] == ["U", "L"]


def test_values_of_different_types_are_never_merged(meaning, types):
    for column in (meaning["amounts"], meaning["periods"], meaning["people"]["state"]):
        assert len(column.variants) == 2
    for name in ("cells", "enums", "tagged", "long"):
        assert len(types[name].variants) == len(types[name]), name
    modules = [each.source_type.module for each in types["cells"].variants]
    assert modules == ["Main.North.Grid", "Main.South.Grid"]


def test_parameters_that_are_values(meaning, types):
    (axes,) = meaning["packed"].source_type.parameters
    assert axes == {"weight": {"start": 1, "stop": 2}, "bias": {"start": 3, "stop": 3}}
    assert [each.source_type for each in meaning["amounts"].variants] == [
        "Quantity{(Unit{:Meter}(3),)}",
        "Quantity{(Unit{:Gram}(3),)}",
    ]
    assert meaning["angle"].source_type.parameters == ("π",)
    assert types["long"].variants[1].source_type.parameters == (("x" * 400, 2),)


def test_declared_and_actual_element_types(meaning, types):
    boxed = types["boxed"]
    assert (boxed.source_type, boxed.source_type.element.module) == ("Vector{Any}", "Dates")
    assert boxed[0].source_type == "Day"
    assert types["boxed_rows"].source_type.element.element == "Spin"
    assert types["no_keys"].source_type.parameters == ("Symbol", "Vector{Spin}")
    assert meaning["spins"].source_type.parameters[0].name == "Spin"
    variable, body = types["bounded"].source_type.parameters[0].parameters
    assert (variable.parameters[1], body.name) == ("Real", "Array")


def test_functions_types_and_modules_are_kept_by_their_full_names(types, stores):
    assert rs.to_python(types["functions"]) == ["Base.sin", "Base.Iterators.flatten", "LinearAlgebra.norm"]
    assert rs.to_python(types["modules"]) == ["Base.Iterators", "Main.North.Grid"]
    array, union, bounded, tagged = rs.to_python(types["types"])
    assert (array, tagged) == ("Core.Array{Main.North.Grid.Cell, 1}", "Main.Tagged{:a}")
    assert set(union.removeprefix("Union{").removesuffix("}").split(", ")) == {"Base.Missing", "Core.Int64"}
    assert bounded.endswith("<:Core.Real")
    assert rs.to_python(types["closure"]) == {"factor": 2.5}
    assert rs.to_python(types["expression"]) == {"head": "call", "args": ["f", "x", 1]}
    assert rs.verify(stores / "types.zarr", FILES / "types.jld2")["described"] == []


def test_categories_are_kept_when_every_row_is_missing(types):
    column = types["unanswered"]
    assert (rs.to_python(column), list(column.categories), column.ordered) == (
        [None] * 2,
        ["no", "yes"],
        True,
    )


@pytest.mark.parametrize("name", ["meaning", "types"])
def test_a_store_made_from_a_store_has_the_same_types(stores, name, tmp_path):
    source, copy = stores / f"{name}.zarr", tmp_path / "copy.zarr"
    rs.verify(source, FILES / f"{name}.jld2")
    rs.convert(source, copy)
    first, second = (read_manifest(each) for each in (source, copy))
    assert first.root["types"] == second.root["types"]
    assert first.nodes.keys() == second.nodes.keys()
    assert all(node == second.nodes[path] for path, node in first.nodes.items() if path)


def test_types_survive_checkpoints_and_pickling():
    column, how = rs.load(FILES / "types.jld2")["tagged"], Building(MemorySink())
    builder = Builder(how)
    builder.append(column)
    resumed = Builder.from_state(deserialize(serialize(builder.state())), how)
    resumed.append(column)
    expected = [each.source_type.digest for each in column.variants]
    assert [each.source_type.digest for each in resumed.finish().variants] == expected
    assert [pickle.loads(pickle.dumps(each.source_type)).digest for each in column.variants] == expected


def test_a_type_id_outside_the_table_is_damage(stores):
    manifest = read_manifest(stores / "meaning.zarr")
    manifest.nodes["spins"]["attributes"][OURS]["type_id"] = 10**6
    with pytest.raises(rs.Error, match="no entry"):
        open_store(manifest)
