"""JLD2.jl and PythonCall.jl come from Julia's registry, so this may skip even in CI."""

import pytest

import reshape_store as rs
from tests.exporting.support import differences, expected


def test_jld2_saves_the_values_with_their_types_and_sharing(corpus_store, tmp_path):
    store = corpus_store("shared_references")
    try:
        rs.export(store, tmp_path / "out.jld2")
    except rs.Error as error:
        if "exporting to .jld2 needs" not in str(error):
            raise
        pytest.skip(str(error))
    before, after = rs.open(store), rs.load(tmp_path / "out.jld2")
    values = rs.to_python(after)
    for name, want in expected("shared_references").items():
        assert not list(differences(want, values[name], name))

    def pattern(root):
        """For each list, the position of the first that is the same object."""
        found, waiting, first = [], [root[name] for name in sorted(root)], {}
        while waiting:
            if isinstance(value := waiting.pop(), list | dict):
                found.append(first.setdefault(id(value), len(first)))
                waiting += value.values() if isinstance(value, dict) else value
        return found

    shared = pattern(rs.to_python(before))
    assert pattern(values) == shared and len(set(shared)) < len(shared)
    arrays = [name for name in before if str(before.fields[name].source_type).startswith("Vector{Vector")]
    assert arrays and all(after[name].source_type == before[name].source_type for name in arrays)
