"""ReshapeStore.jl. Its tests are in julia/test; these write the stores that they read, and run them."""

import os
import re
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.columns.dense import Dense
from reshape_store.columns.records import Table
from reshape_store.store.geometry import Sizes
from tests.julia import stores
from tests.julia.comparing import difference
from tests.julia.programs import BIN, INTERPRETED, PACKAGE, julia, need_julia, run_tests
from tests.support import CORPUS, ROOT, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_julia()
    # Compiled once here, with the usual options, for all the tests.
    julia("-e", "using ReshapeStore")
    folder = tmp_path_factory.mktemp("stores")
    stores.write_corpus(folder)
    stores.write_large(folder)
    stores.write_foreign(folder)
    stores.write_lookalikes(folder)
    stores.write_layouts(folder)
    stores.write_graphs(folder)
    stores.write_blocks(folder)
    stores.write_combined(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("part", "option"),
    [
        ("json corpus", INTERPRETED),
        ("values", INTERPRETED),
        ("vectors", INTERPRETED),
        ("restore combined", INTERPRETED),
        ("sources", INTERPRETED),
        ("graphs", "--optimize=0"),
        ("integrity", "--optimize=0"),
        ("large", "--threads=4"),
    ],
)
def test_in_julia(folder, part, option):
    run_tests(option, folder, *part.split())


# A converted store has something else for these: what `JLD2.writeas` made, or a name in another module.
# The twins are random numbers, which may differ between versions of Julia.
NOT_COMPARED = re.compile(r"custom_serialization|twins|odd/by_method|types/(types|modules)")


def test_saved_values_are_restored_and_read_as_the_converted_ones(folder, tmp_path):
    run_tests(INTERPRETED, folder, "round_trips")
    sources = {each.stem: each for each in CORPUS.rglob("*.jld2")}
    paths = sorted((folder / "saved").glob("*.zarr"))
    assert len(paths) > 45
    differences = []
    for path in paths:
        rs.verify(path)
        if path.stem not in sources:
            continue
        if not (converted_path := folder / "auto" / path.name).exists():
            rs.convert(sources[path.stem], converted_path := tmp_path / path.name)
        saved, converted = rs.open(path), rs.open(converted_path)
        for name in saved:
            if not NOT_COMPARED.match(f"{path.stem}/{name}"):
                found = difference(rs.to_python(saved[name]), rs.to_python(converted[name]))
                differences += [f"{path.stem}/{name}{found}"] if found else []
    assert not differences


WIDE_TABLE = """
using ReshapeStore
for table in (ReshapeStore.load(ARGS[1], "table"), ReshapeStore.open(ARGS[1])["table"])
    tasks = map(k -> Threads.@spawn(sum(table[k])), 1:1200)
    println(sum(fetch, tasks))
end
"""


@pytest.mark.parametrize("limit", [64, 1024])
def test_a_table_of_1200_columns_needs_few_open_files(tmp_path, limit):
    need_julia()
    numbers = np.arange(3600).reshape(1200, 3)
    columns = {f"c{k}": Dense(each) for k, each in enumerate(numbers)}
    stores.save(tmp_path / "wide.zarr", {"table": Table(columns, 3, "frame")}, Sizes())

    def set_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    printed = julia(
        "--threads=4", INTERPRETED, "-e", WIDE_TABLE, tmp_path / "wide.zarr", preexec_fn=set_limit
    )
    assert printed.split() == [str(numbers.sum())] * 2


def test_the_manual_s_examples_run(tmp_path):
    need_julia()
    shutil.copy(CORPUS / "namedtuple_results.jld2", tmp_path / "data.jld2")
    run("convert", "data.jld2", "out.zarr", cwd=tmp_path, check=True)
    examples = re.findall(r"```julia\n(.*?)```", (ROOT / "docs" / "julia.md").read_text(), re.DOTALL)
    script = "\n".join([*examples, "print(length.(spikes))"])
    env = {"RESHAPE_STORE_SCRATCH": str(tmp_path)}
    assert julia(INTERPRETED, "-e", script, cwd=tmp_path, env=env) == "[2, 0, 5, 1]"


def test_julia_path_prints_the_checkout_s_package():
    assert Path(run("julia-path", check=True).stdout.removesuffix("\n")) == PACKAGE.resolve()


def test_the_manual_s_load_path_needs_no_registry(tmp_path):
    need_julia()
    (line,) = re.findall(r"^export .*", (ROOT / "docs" / "julia.md").read_text(), re.MULTILINE)
    script = f"{line}; julia --startup-file=no -e 'using ReshapeStore; print(pkgdir(ReshapeStore))'"
    env = os.environ | {"PATH": f"{BIN.parent}:{os.environ['PATH']}", "JULIA_LOAD_PATH": ""}
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout == str(PACKAGE.resolve()), done.stderr


def test_the_wheel_holds_a_package_that_installs_offline(tmp_path):
    need_julia()
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    assert (site / "reshape_store" / "julia_check" / "check.jl").exists()
    package = Path(run("julia-path", cwd=site, check=True).stdout.removesuffix("\n"))
    assert package.is_relative_to(site.resolve())

    # Pkg would try to download a registry if it had none, so it gets an empty one.
    registry = tmp_path / "depot" / "registries" / "Empty"
    registry.mkdir(parents=True)
    (registry / "Registry.toml").write_text(
        'name = "Empty"\nuuid = "00000000-0000-4000-8000-000000000001"\n[packages]\n'
    )
    script = 'using Pkg; Pkg.develop(path=ARGS[1]); print(Base.find_package("ReshapeStore"))'
    env = {
        "JULIA_DEPOT_PATH": f"{tmp_path / 'depot'}:",
        "JULIA_PKG_OFFLINE": "true",
        "JULIA_PKG_PRECOMPILE_AUTO": "0",
    }
    found = julia("-e", script, package, project=tmp_path / "project", env=env)
    assert Path(found) == package / "src" / "ReshapeStore.jl"
