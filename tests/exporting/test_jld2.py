"""JLD2.jl and PythonCall.jl come from Julia's registry, so what needs them may skip even in CI."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reshape_store as rs
from reshape_store.exporting import jld2
from reshape_store.exporting.stand_ins import stand_ins
from tests.exporting.support import differences, expected
from tests.support import CORPUS


@pytest.fixture(scope="module")
def one_julia():
    """Runs all exports in one process, which saves compiling JLD2 for each."""
    with contextlib.ExitStack() as stack:
        try:
            call = stack.enter_context(jld2.julia_process(CORPUS, "this test"))
        except rs.Error as error:
            if "this test needs" not in str(error):
                raise
            pytest.skip(str(error))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(jld2, "julia_process", lambda *arguments: contextlib.nullcontext(call))
        yield


def test_a_session_with_the_users_types_gets_them_back(one_julia, tmp_path):
    def julia(*arguments):
        script = Path(__file__).with_name("user_types.jl")
        command = [shutil.which("julia"), "--startup-file=no", "-O0", script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    julia("save", tmp_path / "in.jld2")
    rs.convert(tmp_path / "in.jld2", tmp_path / "in.zarr")
    assert rs.export(tmp_path / "in.zarr", tmp_path / "out.jld2")["warnings"] == []
    assert julia("check", tmp_path / "out.jld2") == ""


@pytest.mark.parametrize(
    "name",
    [
        "custom_serialization",
        "cycle",
        "eltypes_special",
        "graphs",
        "shared_references",
        "static_arrays",
        "structs_mutable",
        "undef_entries",
        "unions",
    ],
)
def test_the_file_holds_the_values_of_the_corpus(name, one_julia, corpus_store, tmp_path):
    rs.export(corpus_store(name), tmp_path / "out.jld2")
    again = rs.load(tmp_path / "out.jld2")
    for variable, want in expected(name).items():
        assert not list(differences(want, rs.to_python(again[variable]), variable))


def test_no_type_of_ours_is_saved_at_any_depth(one_julia, tmp_path):
    rows = [np.arange(2.0), np.arange(3.0)]
    ring = {"rows": rows, "inner": [{"rows": rows}, {"rows": rows[:1]}]}
    ring["inner"].append(ring)
    levels = pd.Categorical(["high", "low"], ["low", "high"], ordered=True)
    values = {"ring": ring, "pair": (1, rows), "frame": pd.DataFrame({"level": levels})}
    rs.save(values, tmp_path / "python.zarr")
    rs.convert(CORPUS / "types/wrappers.jld2", tmp_path / "julia.zarr", select="offset*")
    for name in ("python", "julia"):
        warnings = rs.export(tmp_path / f"{name}.zarr", tmp_path / f"{name}.jld2")["warnings"]
        assert any("categories" in each for each in warnings) == (name == "python")
        assert b"ReshapeStore" not in (tmp_path / f"{name}.jld2").read_bytes()
    again = rs.to_python(rs.load(tmp_path / "python.jld2"))
    assert again["pair"] == [1, [[0, 1], [0, 1, 2]]]
    assert again["ring"]["inner"][2]["inner"][1]["rows"] == [[0, 1]]


def test_stand_ins_have_the_names_and_fields_of_the_source(corpus_store):
    found = {each[2]: each for each in stand_ins(rs.open(corpus_store("structs_immutable")))}
    assert found.keys() == {"Track", "Point", "Shape", "Marker"}
    assert " ".join(found["Point"]) == "struct Main Point 0 x Float64 flag Bool y Float32"
    assert " ".join(found["Track"]) == "mutable Main Track 0 id Int32 charge Float32 hits Any label String"
    assert (found["Shape"][3], found["Marker"][4:]) == ("1", [])
