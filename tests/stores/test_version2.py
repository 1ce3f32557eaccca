"""A store of version 2 from each language's writer opens in both. These stores are never regenerated."""

import datetime
from pathlib import Path

import pytest

import reshape_store as rs
from tests.julia.comparing import difference
from tests.julia.programs import INTERPRETED, julia, need_julia

STORES = {language: Path(__file__).with_name(f"version2_{language}.zarr") for language in ("julia", "python")}

VALUES = {
    "ragged": [[1.5], [], [2.5, 3.5]],
    "grid": [[1, 2, 3], [4, 5, 6]],
    "mixed": [1, "two", None],
    "pairs": [[1, "a"], [2, "é"]],
    "by_number": {2: 0.5, 10: 1.5},
    "sparse": [[0, 7.0], [0, 0], [8.0, 0]],
    "settings": {"dt": 0.25, "name": "run", "day": datetime.date(2024, 2, 29)},
    "table": {"dose": ["high", "low"], **{f"c{k}": [k, -k] for k in range(1, 65)}},
    "first": [9.0],
    "second": [9.0],
    "twice": [[4.0], [5.0], [4.0]],
}


@pytest.mark.parametrize("language", STORES)
def test_python_reads_version_2(language):
    rs.verify(STORES[language])
    values = rs.to_python(rs.open(STORES[language]))
    ring = values.pop("ring")
    assert difference(values, VALUES) is None
    assert (ring["id"], ring["next"]["id"]) == (1, 2) and ring["next"]["next"] is ring
    assert values["first"] is values["second"] and values["twice"][0] is values["twice"][2]


IN_JULIA = """
using Dates, ReshapeStore, SparseArrays
mutable struct Ring
    id::Int
    next::Union{Nothing,Ring}
end
member(record, name) = record isa AbstractDict ? record[String(name)] : getproperty(record, name)
for path in ARGS
    store = ReshapeStore.load(path)
    @assert length(store) == 12 && store["ragged"] == [[1.5], [], [2.5, 3.5]]
    @assert store["grid"] == [1 4; 2 5; 3 6]
    @assert isequal(store["mixed"], [1, "two", nothing]) && store["pairs"] == [(1, "a"), (2, "é")]
    @assert store["by_number"] == Dict(2 => 0.5, 10 => 1.5) && store["sparse"] == sparse([0 0 8.0; 7 0 0])
    settings = [member(store["settings"], name) for name in (:dt, :name, :day)]
    @assert settings == [0.25, "run", Date(2024, 2, 29)]
    table, ring = store["table"], store["ring"]
    @assert table.dose == ["high", "low"] && table.dose[2] < table.dose[1]
    @assert length(table) == 65 && all(k -> table[Symbol(:c, k)] == [k, -k], 1:64)
    @assert store["first"] === store["second"] == [9.0] && store["twice"] == [[4.0], [5.0], [4.0]]
    @assert member(member(member(ring, :next), :next), :id) == member(ring, :id) == 1
    @assert member(member(ring, :next), :id) == 2
end
ring, twice, settings = ReshapeStore.restore(ARGS[1], "ring", "twice", "settings")
@assert ring isa Ring && ring.next.next === ring && twice isa Vector{Vector{Float64}} && twice[1] === twice[3]
print(settings === (dt=0.25, name="run", day=Date(2024, 2, 29)))
"""


def test_julia_reads_version_2():
    need_julia()
    assert julia(INTERPRETED, "-e", IN_JULIA, *STORES.values()) == "true"
