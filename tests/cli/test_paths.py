"""Odd paths and failing filesystems give the right result or a one-line error, in every command."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli import commands
from reshape_store.io.suffixes import KNOWN_SUFFIXES
from tests.support import COMMAND, ROOT

# Each has the path under test in the place of @.
COMMANDS = [
    "analyze @",
    "convert @",
    "convert in.npy @",
    "convert in.npy out.zarr --stage always --scratch @",
    "convert --each @ out",
    "convert --each tree @",
    "info @",
    "verify @",
    "verify in.zarr --source @",
    "stage @ --require",
    "stage in.npy --require --scratch @",
    "run @ --require -- true",
    "staged --scratch @",
    "release @",
    "prologue job @",
    "bench --fs @",
    "bench --fs . --local @",
    "bench --fs . --source @",
]
FUNCTIONS = {
    "analyze": rs.analyze,
    "convert": rs.convert,
    "destination": lambda path: rs.convert("in.npy", path),
    "save": lambda path: rs.save({"x": 1}, path),
    "open": rs.open,
    "load": rs.load,
    "verify": rs.verify,
    "source": lambda path: rs.verify("in.zarr", path),
    "stage": lambda path: rs.stage(path, require=True).__enter__(),
    "bench": rs.bench,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in ("work/tree", "home", "scratch"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RESHAPE_STORE_SCRATCH", str(tmp_path / "scratch"))
    np.save("in.npy", np.arange(3))
    np.save("tree/in.npy", np.arange(3))
    rs.convert("in.npy")
    return tmp_path / "work"


def invoke(line, path="@"):
    words = [path if word == "@" else word for word in line.split()]
    return CliRunner().invoke(commands, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("path", "cause"), [("", "empty"), ("n" * 300, "longer than")], ids=["empty", "long"]
)
def test_an_impossible_path(path, cause):
    for line in COMMANDS:
        done = invoke(line, path)
        assert done.exit_code == 1 and cause in done.stderr, line
    for function in FUNCTIONS.values():
        with pytest.raises(rs.Error, match=cause):
            function(path)


def test_a_deleted_working_folder(folder, monkeypatch):
    (folder / "gone").mkdir()
    monkeypatch.chdir(folder / "gone")
    (folder / "gone").rmdir()
    for line in COMMANDS:
        done = invoke(line, "name")
        assert done.exit_code == 1 and "working folder has been deleted" in done.stderr, line
    for function in FUNCTIONS.values():
        with pytest.raises(rs.Error, match="working folder has been deleted"):
            function("name")
    source, store = folder / "in.npy", folder / "out.zarr"
    for words in (["analyze", source], ["convert", source, store], ["info", store], ["stage", source]):
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_a_file_named_as_a_tilde(folder):
    assert invoke("convert in.npy ./~").exit_code == 0
    assert invoke("verify ./~ --source in.npy").exit_code == 0
    assert rs.open("./~")["data"].tolist() == rs.open(Path("./~"))["data"].tolist() == [0, 1, 2]
    assert (folder / "~/zarr.json").exists() and not list(Path.home().iterdir())
    assert invoke("convert in.npy ~/out.zarr").exit_code == 0
    assert (Path.home() / "out.zarr").exists()


@pytest.mark.parametrize(
    ("name", "store"),
    [
        ("sim_0.1", "sim_0.1.zarr"),
        ("sim_0.2.npy", "sim_0.2.zarr"),
        ("A.NPY", "A.zarr"),
        ("plain", "plain.zarr"),
    ],
)
def test_only_a_known_suffix_is_dropped(name, store):
    Path("in.npy").rename(name)
    assert rs.convert(name)["store"] == store


@pytest.mark.parametrize("line", ["--help", "info in.zarr", "analyze in.npy --json"])
def test_output_to_a_full_disk(line):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, *line.split()], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: cannot write the output: No space left on device\n")


def _try_closed_paths():
    # A command goes on without scratch, and these others only name the path.
    lines = [
        line for line in COMMANDS if "--scratch" not in line and not line.startswith(("release", "prologue"))
    ]
    for path in ("closed.zarr", "closed.zarr/inside", "closed.npy"):
        for line in lines:
            done = invoke(line, path)
            if not (done.exit_code == 1 and "closed" in done.stderr):
                print(line, path, done.output)
        for name, function in FUNCTIONS.items():
            try:
                function(path)
            except Exception as error:
                if not isinstance(error, rs.Error):
                    print(name, path, repr(error))
            else:
                print(name, path, "did not fail")


def test_an_unreadable_store_file_or_folder():
    rs.convert("in.npy", "closed.zarr")
    np.save("closed.npy", np.arange(3))
    for name in ("closed.zarr", "closed.npy"):
        Path(name).chmod(0)
    # Without these capabilities, root too is held to a file's mode.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    script = f"import runpy; runpy.run_path({__file__!r})['_try_closed_paths']()"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [*as_user, sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    Path("closed.zarr").chmod(0o700)
    assert done.returncode == 0 and not done.stdout, done.stdout + done.stderr


def test_julia_drops_the_same_suffixes_from_a_store_s_name():
    source = (ROOT / "julia" / "src" / "sources.jl").read_text()
    (listed,) = re.findall(r"const KNOWN_SUFFIXES = (\([^)]*\))", source)
    assert set(ast.literal_eval(listed)) == KNOWN_SUFFIXES
