import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

import reshape_store as rs
from tests.support import COMMAND, CORPUS, TWINS, data_files, run

RAGGED = CORPUS / "ragged.jld2"


def assert_one_error(done, *words):
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1), done.stderr
    assert all(str(word) in done.stderr for word in words), done.stderr


def test_convert_info_and_verify(tmp_path):
    source = shutil.copy(CORPUS / "namedtuple_results.jld2", tmp_path / "my run.v2.jld2")
    done, store = run("convert", source), tmp_path / "my run.v2.zarr"
    assert (done.returncode, done.stderr) == (0, "")
    lines = [line.split()[:3] for line in done.stdout.splitlines()]
    assert ["results/states", "dense", "10"] in lines
    assert ["results/train/trace", "csr", "8"] in lines
    assert done.stdout.splitlines()[1] in run("info", store).stdout
    info = json.loads(run("info", store, "--json").stdout)
    assert info["files"] == sum(path.is_file() for path in store.rglob("*"))
    assert info["bytes"] == sum(map(len, data_files(store).values()))
    assert json.loads(run("verify", store, "--source", source, "--json").stdout)["files"] == info["files"]
    values = {each["path"]: each.pop("value") for each in info["variables"] if each["layout"] == "scalar"}
    assert values["results/settings/dt"] == "0.01"
    assert (
        json.loads(run("convert", source, "--overwrite", "--json").stdout)["variables"] == info["variables"]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (RAGGED.read_bytes()[:300], "cut short"),
        (RAGGED.read_bytes()[:-1], "cut short"),
        (RAGGED.read_bytes()[:512] + bytes(999), "still being written"),
        (b"\x1b[2Jid,value\n1,2\n", "JLD2"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_source_gets_one_message_and_leaves_nothing(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "in.jld2").write_bytes(content)
    done = run("convert", tmp_path / "in.jld2")
    assert_one_error(done, tmp_path / "in.jld2", cause)
    assert "\x1b" not in done.stderr
    assert {each.name for each in tmp_path.iterdir()} <= {"in.jld2"}


def test_only_a_store_of_ours_is_replaced_and_only_when_asked(tmp_path):
    store, folder = tmp_path / "out.zarr", tmp_path / "thesis"
    rs.convert(RAGGED, store)
    before = data_files(store)
    assert_one_error(run("convert", RAGGED, store), store, "--overwrite")
    assert_one_error(run("convert", RAGGED, store, "--overwrite", "--select", "y"), "'y'", "'x'")
    assert data_files(store) == before
    folder.mkdir()
    (folder / "draft").write_text("mine")
    assert_one_error(run("convert", RAGGED, folder, "--overwrite"), folder, "not a store")
    assert (folder / "draft").read_text() == "mine"
    inside = shutil.copy(RAGGED, store)
    assert_one_error(run("convert", inside, store, "--overwrite"), "the source lies there")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out.zarr", "thesis"]


@pytest.mark.parametrize(
    "destination", ["/proc/out.zarr", RAGGED / "out.zarr", CORPUS / "no" / "out.zarr"], ids=str
)
def test_a_destination_that_cannot_be_written(destination):
    assert_one_error(run("convert", RAGGED, destination), destination, "cannot write")


@pytest.mark.parametrize(
    "arguments", [["--fill", "0"], ["--layout", "padded", "--fill", "x"], ["--memory", "lots"]]
)
def test_wrong_usage_exits_with_2(arguments, tmp_path):
    assert run("convert", RAGGED, tmp_path / "out.zarr", *arguments).returncode == 2


def test_a_source_that_changes_meanwhile_gives_no_store(tmp_path):
    source = shutil.copy(TWINS / "bulk.jld2", tmp_path)
    with pytest.raises(rs.Error, match="changed while"):
        rs.convert(source, progress=lambda done, total: os.utime(source, (1, 1)))
    assert [each.name for each in tmp_path.iterdir()] == ["bulk.jld2"]


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=theirs, check=True)
    environment = os.environ | {"TQDM_MININTERVAL": "0"}
    subprocess.run(
        [*COMMAND, "convert", RAGGED, tmp_path / "out.zarr"], stderr=theirs, env=environment, check=True
    )
    shown = os.read(ours, 1 << 16).decode()
    assert all(part in shown for part in ("ragged.jld2", "%|", "B/s", "<00:00"))


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "h5py", "zarr", "scipy"}
