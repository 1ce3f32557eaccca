"""Checks by JLD2.jl. It and PythonCall.jl come from Julia's registry, so these may skip even in CI."""

import importlib.util
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import google_crc32c
import pytest

import reshape_store as rs
from reshape_store.julia_check import time_jld2_load
from reshape_store.julia_check.session import julia_session
from reshape_store.store.manifest import read_manifest, write_manifest
from tests.julia.programs import julia, need_julia
from tests.support import CORPUS, need, run, shared_files

RESULTS = CORPUS / "namedtuple_results.jld2"
# JLD2.jl itself fails on these, at least without the packages and structs that they were written with.
MAY_NOT_LOAD = {"cycle_array", "dataframe_csv_types", "dataframe_pooled"}

NEXT_NODE = "_reshape_store/objects/Node/next/values/c/0"


@pytest.fixture(scope="module")
def call():
    try:
        with julia_session(RESULTS) as call:
            yield call
    except rs.Error as error:
        if "with_julia=True needs" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def store(tmp_path):
    rs.convert(RESULTS, tmp_path / "out.zarr")
    return tmp_path / "out.zarr"


def test_the_scripts_are_valid_julia():
    """The only check of them that needs no package from the registry."""
    need_julia()
    scripts = list(Path(rs.__file__).with_name("julia_check").glob("*.jl"))
    code = """for path in ARGS, part in Meta.parseall(read(path, String)).args
        lowered = Meta.lower(Main, part)
        lowered isa Expr && lowered.head in (:error, :incomplete) && println(path, ": ", lowered)
    end"""
    assert scripts
    assert julia("-e", code, *scripts) == ""


def change(store, name, old, new):
    """Change a value, with checksums to match, as a fault in the converter would."""
    manifest, data = read_manifest(store), (store / name).read_bytes()
    assert old in data
    (store / name).write_bytes(data := data.replace(old, new, 1))
    files = manifest.files | {name: (len(data), google_crc32c.value(data))}
    write_manifest(store, manifest.nodes, {"files": files})
    rs.verify(store)


@pytest.mark.parametrize(
    "source", sorted([*CORPUS.glob("*.jld2"), *CORPUS.glob("types/*.jld2")]), ids=lambda path: path.stem
)
def test_jld2_agrees_on_the_corpus(call, source, tmp_path):
    rs.convert(source, tmp_path / "out.zarr")
    try:
        assert call("compare_whole", str(source), str(tmp_path / "out.zarr")).startswith("0.")
    except rs.Error as error:
        if source.stem not in MAY_NOT_LOAD or "JLD2.jl cannot load it" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("source", shared_files("public/jld2/*.jld2"))
def test_jld2_agrees_on_files_that_others_wrote(call, source, tmp_path):
    """Many are from older versions of Julia, whose own types JLD2.jl loads as stand-ins."""
    rs.convert(source, tmp_path / "out.zarr")
    try:
        assert call("compare_whole", str(source), str(tmp_path / "out.zarr")).startswith("0.")
    except rs.Error as error:
        if "JLD2.jl cannot load it" not in str(error):
            raise
        pytest.skip(str(error))


def number(value):
    return struct.pack("<d", value)


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "says"),
    [
        ("eltypes_numeric", "float64/values/c/0", number(-0.0), number(0.0), r"float64\[3\]\[1\]: .* -0.0"),
        ("strings", "words/values/c/0", b"alpha", b"alphb", r'words\[1\]: .* "alphb"'),
        ("unions", "three_way/mask/c/0", b"\1\2", b"\2\1", r"three_way\[2\]: .* missing, .* nothing"),
        ("ragged", "x/offsets/c/0", struct.pack("<q", 3), struct.pack("<q", 2), r"x\[2\]: .* size \(2,\)"),
        ("dict_keys", "by_int/keys/c/0", struct.pack("<q", 10), struct.pack("<q", 11), "the key 10"),
        ("sparse", "matrix/data/c/0", number(4.5), number(5.5), "matrix.* 5.5"),
        ("structs_mutable", "walkers/alive/c/0", b"\0", b"\1", r"walkers\[1\].alive"),
        (
            "cycle",
            NEXT_NODE,
            struct.pack("<2q", 1, 0),
            struct.pack("<2q", 1, 2),
            "ring -> Node #2.next: .* two",
        ),
        ("timeseries_groups", "timeseries/t/values/c/0", number(1.5), number(7.0), "timeseries/t/30: "),
    ],
)
def test_one_changed_value_is_found(call, tmp_path, name, file, old, new, says):
    source, store = CORPUS / f"{name}.jld2", tmp_path / "out.zarr"
    rs.convert(source, store)
    change(store, file, old, new)
    with pytest.raises(rs.Error, match=says):
        call("compare_whole", str(source), str(store))


@pytest.mark.parametrize("left_out", ["results/spikes", "results/train/id"])
def test_only_a_partial_store_may_lack_members(call, tmp_path, left_out):
    rs.convert(RESULTS, tmp_path / "out.zarr", exclude=left_out)
    assert call("compare_part", str(RESULTS), str(tmp_path / "out.zarr"))
    with pytest.raises(rs.Error, match="which the store lacks"):
        call("compare_whole", str(RESULTS), str(tmp_path / "out.zarr"))


def test_verify_with_julia(call, store):
    done = run("verify", store, "--source", RESULTS, "--with-julia", "--json", check=True)
    assert json.loads(done.stdout)["jld2_version"].startswith("0.")
    change(store, "results/train/trace/values/c/0", number(100.25), number(100.5))
    done = run("verify", store, "--source", RESULTS, "--with-julia")
    assert done.returncode == 1
    assert "results.train.trace[1][2]: JLD2.jl loads 100.25, and the store has 100.5" in done.stderr


def test_each_load_is_timed(call):
    calls = []
    seconds = time_jld2_load(RESULTS, "results", lambda: calls.append(1), 3)
    assert len(calls) == len(seconds) == 3 and min(seconds) > 0


def refusal(store, **env):
    clean = {name: value for name, value in os.environ.items() if "JULIA" not in name}
    done = run("verify", store, "--source", RESULTS, "--with-julia", env=clean | env)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return done.stderr


def test_without_juliacall(store, tmp_path):
    # The same packages, but for juliacall.
    for folder in filter(lambda each: each.endswith("site-packages"), sys.path):
        for name in os.listdir(folder):  # noqa: PTH208
            if not name.startswith("juliacall"):
                (tmp_path / name).symlink_to(f"{folder}/{name}")
    command = [
        sys.executable,
        "-S",
        "-m",
        "reshape_store",
        "verify",
        store,
        "--source",
        RESULTS,
        "--with-julia",
    ]
    path = os.pathsep.join([str(CORPUS.parent.parent), str(tmp_path)])
    done = subprocess.run(command, env={"PYTHONPATH": path}, capture_output=True, text=True)
    assert (
        done.returncode == 1 and "needs juliacall" in done.stderr and "pip install juliacall" in done.stderr
    )


def test_without_julia(store, tmp_path):
    need(importlib.util.find_spec("juliacall"), "juliacall")
    assert "needs Julia 1.10 or later" in refusal(store, PATH=str(tmp_path))


def test_without_jld2_nothing_is_downloaded(store, tmp_path):
    need(importlib.util.find_spec("juliacall"), "juliacall")
    need_julia()
    message = refusal(store, JULIA_DEPOT_PATH=f"{tmp_path / 'depot'}:", JULIA_LOAD_PATH="@:@stdlib")
    assert 'Pkg.add("JLD2"); Pkg.add(name="PythonCall", version="0.' in message
    assert not any((tmp_path / "depot" / name).exists() for name in ("registries", "packages"))


def test_a_transposed_store_is_not_called_different(tmp_path):
    source = CORPUS / "vov_equal_matrix.jld2"
    rs.convert(source, tmp_path / "out.zarr", transpose="x")
    with pytest.raises(rs.Error, match="cannot check a transposed store"):
        rs.verify(tmp_path / "out.zarr", source, with_julia=True)


def test_it_needs_a_jld2_source(store, tmp_path):
    assert run("verify", store, "--with-julia").returncode == 2
    other = shutil.copy(store / "zarr.json", tmp_path)
    assert "is for JLD2 files" in run("verify", store, "--source", other, "--with-julia").stderr
