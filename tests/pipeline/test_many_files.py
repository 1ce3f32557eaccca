import json
import shutil

import pytest

import reshape_store as rs
from tests.support import CORPUS, run


@pytest.fixture
def tree(tmp_path):
    for name, source in {
        "a.jld2": "ragged",
        "runs/1/a.jld2": "vov_equal",
        "runs/1/a.jld": "strings",
        "runs/b": "sparse",
    }.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CORPUS / f"{source}.jld2", tmp_path / "in" / name)
    (tmp_path / "in" / "a.txt").write_text("notes")
    return tmp_path / "in"


def sweep(tree, *more, target="out"):
    done = run("convert", "--each", "in", target, "--json", *more, cwd=tree.parent)
    lists = {
        key: value for key, value in json.loads(done.stdout).items() if isinstance(value, list) and value
    }
    return done, {key: [each["source"].removeprefix("in/") for each in value] for key, value in lists.items()}


ALL = ["a.jld2", "runs/1/a.jld", "runs/1/a.jld2", "runs/b"]


@pytest.mark.parametrize("target", ["out", "in"])
def test_a_tree_is_mirrored_and_only_changes_are_redone(tree, target):
    assert sweep(tree, target=target)[1] == {"converted": ALL, "ignored": ["a.txt"]}
    for name, store in zip(ALL, ["a.zarr", "runs/1/a.jld.zarr", "runs/1/a.jld2.zarr", "runs/b.zarr"]):
        rs.verify(tree.parent / target / store, tree / name)
    store = tree.parent / target / "a.zarr"
    assert "has changed" not in run("info", store).stdout
    shutil.copy(CORPUS / "vov_equal.jld2", tree / "a.jld2")
    assert "has changed" in run("info", store).stdout
    assert sweep(tree, target=target)[1] == {"converted": ALL[:1], "fresh": ALL[1:], "ignored": ["a.txt"]}
    rs.verify(store, CORPUS / "vov_equal.jld2")
    assert sweep(tree, "--compress", "zstd", target=target)[1]["converted"] == ALL


def test_it_goes_on_past_bad_files_and_lists_them(tree):
    (tree / "0.jld2").write_bytes((tree / "a.jld2").read_bytes()[:2000])
    (tree / "1.jld2").write_bytes(bytes(2000))
    done, lists = sweep(tree)
    assert (done.returncode, lists["failed"], lists["converted"]) == (1, ["0.jld2", "1.jld2"], ALL)
    assert "0.jld2: it is cut short" in done.stderr


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3)])
def test_parts_cover_each_file_once(tree, numbers):
    shares = [
        sweep(tree, "--part", f"{number}/3", "--overwrite")[1].get("converted", []) for number in numbers
    ]
    assert sorted(name for share in shares for name in share) == ALL


@pytest.mark.parametrize(
    "arguments", [["--each"], ["out", "--part", "1/2"], ["out", "--each", "--part", "3/2"]]
)
def test_wrong_usage(tree, arguments):
    assert run("convert", "in", *arguments, cwd=tree.parent).returncode == 2
