"""Julia's `save` and `writer`. julia/test/saving.jl writes the stores that these tests read."""

import datetime
import shutil
import subprocess

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.io.locks import DestinationLock
from reshape_store.store.geometry import Sizes
from tests.julia import stores
from tests.julia.programs import INTERPRETED, PACKAGE, julia, need_julia, run_tests


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_julia()
    folder = tmp_path_factory.mktemp("saved")
    fields = {
        "rows": Ragged(np.array([0, 1, 3]), Dense(np.array([1.0, 2.0, 3.0]))),
        "names": text_column(["a", "b"]),
        "long": Dense(np.arange(63.0)),
    }
    stores.save(folder / "python.zarr", fields, Sizes(64, 128))
    (folder / "first_shard").hardlink_to(folder / "python.zarr/long/c/0")
    shutil.copytree(folder / "python.zarr", folder / "damaged.zarr")
    with (folder / "damaged.zarr/long/c/3").open("r+b") as file:
        file.write(b"\1")
    lock = DestinationLock(folder / "locked.zarr")
    try:
        julia("-e", "using ReshapeStore")
        run_tests(INTERPRETED, folder, "saving")
    finally:
        lock.release()
    return folder


def plain(store, name):
    rs.verify(store)
    return rs.to_python(rs.open(store)[name])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ragged", [[1.0], [], [2.0, 3.0]]),
        ("equal", [[1, 2], [3, 4]]),
        ("matrix", [[1, 4], [2, 5], [3, 6]]),
        ("hits", [{"id": 1, "label": "a", "trace": [0.5]}, None, {"id": 2, "label": "é", "trace": [1.5]}]),
        ("mixed", [1, "two", None, (3, 4.0)]),
        ("deep/er/model/day", datetime.date(1970, 1, 3)),
        ("deep/er/model/large", 2**100),
        ("deep/er/model/f", "Base.sin"),
        ("by_number", {1: [], 2: [1.0]}),
        ("by_name", {f"k{i}": i for i in range(1, 11)}),
        ("charges", [-1, 1]),
        ("symmetric", [[1, 2], [2, 4]]),
    ],
)
def test_python_reads_what_julia_saved(folder, name, expected):
    np.testing.assert_equal(rs.to_python(rs.open(folder / "values.zarr")[name]), expected)


def test_shared_objects_and_cycles_are_kept(folder):
    rs.verify(folder / "values.zarr")
    values = rs.to_python(rs.open(folder / "values.zarr"))
    assert values["first"] is values["second"] is values["twice"][0] is values["twice"][2]
    assert values["ring"]["next"]["next"] is values["ring"]
    assert values["nest"][1][1] is values["nest"][1]
    link, ids = values["chain"], []
    while link:
        ids.append(link["id"])
        link = link["next"]
    assert ids == list(range(3000, 0, -1))
    assert rs.open(folder / "values.zarr")["copies"].layout == "reference"


def test_zarr_reads_shards_that_julia_wrote(folder):
    import zarr

    wide = zarr.open_group(folder / "values.zarr", mode="r")["wide"][:]
    np.testing.assert_array_equal(wide, np.arange(1.0, 400_007).reshape(2, -1))


def test_julia_appends_to_a_store_from_python(folder):
    store = folder / "python.zarr"
    np.testing.assert_equal(plain(store, "rows"), [[1.0], [2.0, 3.0], [4.0, 5.0, 6.0]])
    np.testing.assert_equal(plain(store, "names"), ["a", "b", "c"])
    np.testing.assert_equal(plain(store, "long"), [*range(63), -1, -2])
    assert (store / "long/c/0").samefile(folder / "first_shard")


def test_python_appends_to_a_store_from_julia(folder):
    store = folder / "grown.zarr"
    with rs.writer(store, append=True) as writer:
        writer.append({"rows": [np.array([4.0, 5.0])], "late": ["y"]})
    np.testing.assert_equal(plain(store, "rows"), [[1.0, 2.0], [1.0, 2.0], [3.0], [4.0, 5.0]])
    np.testing.assert_equal(plain(store, "late"), [None, "x", "y"])
    np.testing.assert_equal(plain(store, "grid"), [[1, 3], [2, 4], [5, 6]])
    hits = [{"id": 1, "label": "a", "trace": [0.5]}, None, {"id": 2, "label": "bc", "trace": [1.5, 2.5]}]
    np.testing.assert_equal(plain(store, "hits"), hits)


# Kills itself between the two renames of its second commit, when no version has the store's name.
KILLED = """
using ReshapeStore
ReshapeStore.writer(ARGS[1]) do w
    ReshapeStore.commit(append!(w; x=[1, 2]))
    @eval ReshapeStore.Writing function rename(from::String, to::String)
        ccall(:rename, Cint, (Cstring, Cstring), from, to)
        endswith(to, "/old") && ccall(:raise, Cint, (Cint,), 9)
    end
    invokelatest(ReshapeStore.commit, append!(w; x=[3]))
end
"""


def run_until_killed(script, *arguments):
    command = ["julia", "--startup-file=no", INTERPRETED, f"--project={PACKAGE}", "-e", script, *arguments]
    assert subprocess.run(command, check=False).returncode == -9


def test_a_kill_during_a_commit_loses_nothing(folder):
    store = folder / "killed.zarr"
    run_until_killed(KILLED, store)
    assert not store.exists()
    np.testing.assert_equal(plain(store, "x"), [1, 2])


# Checks that the store has its first values, then kills itself at the step ARGS[2] of replacing them.
KILLED_SAVING = """
using ReshapeStore
ReshapeStore.restore(ARGS[1], "x") == [1, 2] || exit(1)
ARGS[2] == "none" && exit(0)
@eval ReshapeStore.Writing begin
    die_at(step) = ARGS[2] == step && ccall(:raise, Cint, (Cint,), 9)
    write_all(file::IOStream, bytes::Vector{UInt8}) = (write(file, bytes); flush(file); die_at("writing"))
    function rename(from::String, to::String)
        ccall(:rename, Cint, (Cstring, Cstring), from, to)
        endswith(to, "/old") && die_at("renaming")
    end
end
ReshapeStore.save(ARGS[1]; x=collect(1:300_000), overwrite=true)
"""


def test_a_kill_during_save_loses_nothing(folder, tmp_path):
    store = tmp_path / "kept.zarr"
    rs.save({"x": [1, 2]}, store)
    run_until_killed(KILLED_SAVING, store, "writing")
    assert plain(store, "x") == [1, 2]
    run_until_killed(KILLED_SAVING, store, "renaming")
    assert not store.exists()
    # Julia's reader puts the last commit back, and removes what is unfinished.
    julia(INTERPRETED, "-e", KILLED_SAVING, store, "none")
    assert list(tmp_path.iterdir()) == [store]
