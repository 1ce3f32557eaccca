"""Staging that selects, converts or decompresses."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import reshape_store as rs
from benchmarks.harness import evict
from benchmarks.slow_mount import counts
from reshape_store.pipeline import convert as running
from reshape_store.staging import materialize
from reshape_store.staging.shared_stores import SharedStores
from tests.staging.helpers import big_store, blob, contents, flip, sources, stage
from tests.support import COMMAND, CORPUS, need, run

VARIABLES = set(json.loads((CORPUS / "eltypes_numeric.json").read_text())["variables"])
INT8 = [[-128, 127], [], [0, 1, 2], [100]]
NO_SCRATCH = "/dev/null/none"


@pytest.fixture
def conversions(monkeypatch):
    """The sources that this process converts from here on, other than by rs.convert."""
    assert rs.convert
    seen, real = [], running.convert_source
    monkeypatch.setattr(running, "convert_source", lambda *a, **k: seen.append(a[0].local) or real(*a, **k))
    return seen


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RESHAPE_STORE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def check(store, source, variables=VARIABLES):
    assert set(rs.open(store)) == variables
    assert rs.to_python(rs.open(store)["int8"]) == INT8
    assert rs.open(store)["int8"].layout == "csr"
    assert b'"name":"zstd"' not in (store / "zarr.json").read_bytes()
    rs.verify(store, source, partial=variables != VARIABLES)


def test_convert_prints_a_store_and_writes_nothing_beside_the_source(source, scratch):
    store = stage("--convert", source)
    assert (store.name, store.is_relative_to(scratch)) == ("data.zarr", True)
    check(store, source)
    assert list(source.parent.iterdir()) == [source]


def test_each_selection_is_a_copy_of_its_own(source):
    with rs.stage(source, convert=True, select="int8") as part, rs.stage(source, convert=True) as whole:
        check(part, source, {"int8"})
        check(whole, source)


@pytest.mark.parametrize(
    ("options", "select", "is_used"),
    [
        ({}, (), True),
        ({}, ("int8",), True),
        ({"compress": "zstd"}, (), True),
        ({"compress": "zstd"}, ("int8",), True),
        ({"select": "int8"}, ("int8",), True),
        ({"select": ["int8", "int16"]}, ("int8",), True),
        ({"select": "int8"}, (), False),
        ({"select": "int8"}, ("int8", "int16"), False),
        ({"exclude": "int16"}, (), False),
        ({"layout": "padded"}, (), False),
        ({"layout": "csr"}, (), False),
    ],
)
def test_a_store_beside_the_source_stands_in_only_for_what_it_holds(
    source, conversions, options, select, is_used
):
    rs.convert(source, **options)
    with rs.stage(source, convert=True, select=select) as store:
        check(store, source, set(select) or VARIABLES)
    assert conversions == ([] if is_used else [source])


@pytest.mark.parametrize("kept", ["beside", "in the cache", "on scratch"])
def test_a_changed_source_is_never_answered_from_an_old_store(tmp_path, cache, kept):
    source = shutil.copyfile(CORPUS / "ragged.jld2", tmp_path / "data.jld2")
    if kept == "beside":
        rs.convert(source)
    else:
        with rs.stage(source, convert=True, keep=kept == "on scratch"):
            pass
    before = source.stat()
    old, new = (np.float64(each).tobytes() for each in (300.125, 7))
    source.write_bytes(source.read_bytes().replace(old, new))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rs.open(stage("--convert", source))["x"][2].tolist() == [7]
    assert len(list(cache.iterdir())) == 1


def test_a_damaged_store_beside_the_source_is_passed_over(source):
    rs.convert(source)
    flip(source.with_suffix(".zarr") / "int8/values/c/0", 0)
    with pytest.warns(UserWarning, match="checksum"), rs.stage(source, convert=True) as store:
        check(store, source)


def test_a_damaged_store_in_the_cache_is_replaced(source, cache):
    with rs.stage(source, convert=True):
        (cached,) = cache.iterdir()
    flip(cached / "int8/values/c/0", 0)
    with pytest.warns(UserWarning, match="checksum"), rs.stage(source, convert=True) as store:
        check(store, source)
    check(cached, source)


def test_a_second_job_reads_the_cache_and_none_of_the_source(mount, source, cache, tmp_path):
    remote = mount()
    stage("--convert", remote / source.name)
    evict(remote)
    before = counts(remote)["bytes"]["read"]
    for number, select in enumerate(([], ["--select=int8"])):
        store = stage("--convert", *select, remote / source.name, "--scratch", tmp_path / f"node{number}")
        check(store, source, {"int8"} if select else VARIABLES)
    assert counts(remote)["bytes"]["read"] == before


@pytest.mark.parametrize(
    ("folder_mode", "file_mode", "group", "expected"),
    [
        (0o755, 0o644, None, 0o055),
        (0o755, 0o600, None, 0),
        (0o700, 0o644, None, 0),
        (0o755, 0o640, None, 0o050),
        (0o755, 0o640, 65534, 0),
    ],
)
def test_the_cache_keeps_a_private_source_private(source, cache, folder_mode, file_mode, group, expected):
    need(group is None or not os.geteuid(), "root")
    # Others cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        source = shutil.copyfile(source, Path(folder, source.name))
        os.chown(source, -1, group or os.getegid())
        source.chmod(file_mode)
        source.parent.chmod(folder_mode)
        stage("--convert", source, umask=0o022)
    assert [each.stat().st_mode & 0o077 for each in cache.iterdir()] == [expected]


def test_a_cache_that_cannot_be_written_only_warns(source, monkeypatch):
    monkeypatch.setenv("RESHAPE_STORE_CACHE", NO_SCRATCH)
    with pytest.warns(UserWarning, match="not kept"), rs.stage(source, convert=True) as store:
        check(store, source)


def test_with_no_scratch_the_answer_is_a_shared_store_or_an_error(source, monkeypatch, tmp_path):
    def attempt():
        result = run("stage", "--convert", source, "--scratch", NO_SCRATCH)
        return result.returncode, result.stdout

    assert attempt() == (1, "")
    rs.convert(source)
    assert attempt() == (0, f"{source.with_suffix('.zarr')}\n")
    rs.convert(source, compress="zstd", overwrite=True)
    assert attempt() == (1, "")
    monkeypatch.setenv("RESHAPE_STORE_CACHE", str(tmp_path / "cache"))
    status, output = attempt()
    (cached,) = (tmp_path / "cache").glob("*.zarr")
    assert (status, output) == (0, f"{cached}\n")
    check(cached, source)
    # A job may be reading it, so it outlasts a change of the source.
    os.utime(source)
    assert attempt()[1] != output
    assert cached.exists()


def test_a_variable_of_any_name_can_be_converted_into_the_cache(tmp_path, cache):
    np.savez(tmp_path / "a.npz", store=[1], compressed=[2])
    rs.convert(tmp_path / "a.npz", compress="zstd")
    result = run("stage", "--convert", tmp_path / "a.npz", "--scratch", NO_SCRATCH, check=True)
    assert rs.to_python(rs.open(result.stdout.strip())) == {"store": [1], "compressed": [2]}


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_a_selection_reads_only_its_own_files(mount, tmp_path, compress):
    arrays = big_store(tmp_path / "shared/s.zarr", 3, compress)
    remote = mount()
    store = stage(remote / "s.zarr", "--select=small")
    assert counts(remote)["bytes"]["read"] < 100_000
    assert list(zarr.open_group(store, mode="r")) == ["small"]
    np.testing.assert_array_equal(zarr.open_array(store / "small", mode="r")[:], arrays["small"])
    rs.verify(store)


def test_a_compressed_store_comes_out_as_if_it_had_never_been(tmp_path):
    big_store(tmp_path / "packed.zarr", 3, "zstd")
    big_store(tmp_path / "plain.zarr", 3)
    assert contents(stage("--convert", tmp_path / "packed.zarr")) == contents(tmp_path / "plain.zarr")
    assert stage("--convert", tmp_path / "plain.zarr") == stage(tmp_path / "plain.zarr")


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_a_half_overwritten_store_does_not_become_a_whole_one(tmp_path, scratch, compress):
    for value in (1, 2):
        np.savez(tmp_path / f"{value}.npz", a=np.full(5000, value), b=np.full(5000, value))
        rs.convert(tmp_path / f"{value}.npz", compress=compress)
    shutil.copyfile(tmp_path / "2.zarr/a/c/0", tmp_path / "1.zarr/a/c/0")
    with (
        pytest.raises(rs.Error, match=r"1\.zarr/a/c/0: .*checksum"),
        rs.stage(tmp_path / "1.zarr", convert=True),
    ):
        pass
    assert contents(scratch) == {}


def test_every_layout_survives_decompressing(tmp_path):
    for source in sorted(CORPUS.glob("*.jld2")):
        rs.convert(source, tmp_path / "s.zarr", compress="zstd", overwrite=True)
        with rs.stage(tmp_path / "s.zarr", convert=True) as store:
            # A store keeps only a description of some values, such as a cycle.
            rs.verify(store, source, partial=True)


@pytest.mark.parametrize(
    ("name", "select"),
    [
        ("nested_groups", "a/b"),
        ("structs_immutable", "*/id"),
        ("timeseries_groups", "timeseries/t"),
        ("timeseries_groups", "timeseries/t/1*"),
    ],
)
def test_selecting_from_a_fresh_store_gives_what_the_source_would(tmp_path, name, select):
    source = shutil.copyfile(CORPUS / f"{name}.jld2", tmp_path / "data.jld2")
    rs.convert(source)
    with rs.stage(source, convert=True, select=select) as store:
        assert rs.verify(store, source, partial=True)["select"] == [select]


def test_a_bad_selection_is_an_error(source):
    assert "add --convert" in run("stage", source, "--select=int8").stderr
    assert "Did you mean 'int8'" in run("stage", source, "--convert", "--select=in8").stderr
    rs.convert(source)
    result = run("stage", source, "--convert", "--select=in8")
    assert (result.returncode, result.stdout, result.stderr.count("Did you mean")) == (1, "", 1)


@pytest.mark.parametrize(("compress", "convert"), [("none", False), ("zstd", False), ("zstd", True)])
def test_a_selection_chooses_among_a_stores_keyed_members(tmp_path, compress, convert):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        for step in range(0, 200, 10):
            file[f"t/{step}"] = np.arange(3.0) + step
    rs.convert(tmp_path / "t.h5", compress=compress)
    with rs.stage(tmp_path / "t.zarr", select=["t/10", "t/30"], convert=convert) as store:
        chosen = rs.open(store)["t"]
        assert {str(key): chosen[key].tolist() for key in chosen} == {"10": [10, 11, 12], "30": [30, 31, 32]}


def test_a_conversion_that_outgrows_scratch_is_given_up(source, small_scratch, tmp_path):
    with rs.stage(blob(tmp_path / "filler", 10.4)):
        result = run("stage", "--convert", source)
        assert (result.returncode, result.stdout) == (1, "")
        assert "has room for" in result.stderr
        assert sources() == ["filler"]


def test_a_large_source_whose_store_cannot_fit_is_not_begun(
    source, small_scratch, tmp_path, monkeypatch, conversions
):
    monkeypatch.setattr(materialize, "_MIN_BYTES_TO_PLAN", 0)
    shutil.copyfile(CORPUS / "ragged_one_huge_row.jld2", source)
    with rs.stage(blob(tmp_path / "filler", 10.47)), pytest.raises(rs.Error, match="has room for"):
        rs.stage(source, convert=True).__enter__()
    assert conversions == []


def link_to(values, folder):
    """A file that links to one with these values. Only the latter is written anew."""
    if not (folder / "main.h5").exists():
        with h5py.File(folder / "main.h5", "w") as file:
            file["x"] = h5py.ExternalLink("linked.h5", "x")
    with h5py.File(folder / "new.h5", "w") as file:
        file["x"] = values
    (folder / "new.h5").rename(folder / "linked.h5")
    return folder / "main.h5"


@pytest.mark.parametrize("keep", [True, False])
def test_a_store_is_stale_once_a_linked_file_changes(cache, tmp_path, conversions, keep):
    for number, values in enumerate(([1, 2], [3, 4]), 1):
        link_to(values, tmp_path)
        for _ in range(2):
            with rs.stage(tmp_path / "main.h5", convert=True, keep=keep) as store:
                assert rs.to_python(rs.open(store)["x"]) == values
        assert len(conversions) == number


@pytest.mark.parametrize("options", [[], ["--scratch", NO_SCRATCH]])
def test_a_store_in_use_outlasts_a_change_of_a_linked_file(cache, tmp_path, options):
    stores = [run("stage", "--convert", link_to([at], tmp_path), *options).stdout.strip() for at in range(3)]
    assert [zarr.open_array(f"{each}/x", mode="r")[0] for each in stores] == [0, 1, 2]
    assert run("stage", "--convert", tmp_path / "main.h5", *options).stdout.strip() == stores[2]


def test_a_linked_file_that_changes_meanwhile_gives_no_store(tmp_path, scratch, monkeypatch):
    real = running.convert_source
    monkeypatch.setattr(running, "convert_source", lambda *a, **k: (real(*a, **k), link_to([2], tmp_path))[0])
    with pytest.raises(rs.Error, match="links to changed"), rs.stage(link_to([1], tmp_path), convert=True):
        pass
    assert contents(scratch) == {}


def test_a_store_that_another_node_has_just_cached_is_not_replaced(source, cache, monkeypatch):
    real, theirs = SharedStores.caching, []

    def overtaken(shared):
        store = Path(run("stage", "--convert", source, "--scratch", NO_SCRATCH).stdout.strip())
        theirs.append((store, (store / "zarr.json").stat().st_ctime_ns))
        return real(shared)

    monkeypatch.setattr(SharedStores, "caching", overtaken)
    monkeypatch.setattr(materialize, "_POLL_SECONDS", 0)
    with (
        pytest.warns(UserWarning, match="using"),
        rs.stage(source, convert=True, scratch=NO_SCRATCH) as store,
    ):
        assert theirs == [(store, (store / "zarr.json").stat().st_ctime_ns)]


def test_nodes_that_convert_at_once_leave_one_store_in_the_cache(source, cache, spawn, tmp_path):
    places = [tmp_path / "node1", tmp_path / "node2", NO_SCRATCH, NO_SCRATCH]
    for node in [spawn(*COMMAND, "stage", "--convert", source, "--scratch", each) for each in places]:
        output, errors = node.communicate()
        assert (node.returncode, "not kept" in errors) == (0, False), errors
        check(Path(output.strip()), source)
    check(*cache.glob("*.zarr"), source)


def test_a_transposed_store_does_not_stand_in_for_its_source(tmp_path):
    np.save(tmp_path / "m.npy", matrix := np.arange(6).reshape(2, 3))
    rs.convert(tmp_path / "m.npy", transpose="data")
    with rs.stage(tmp_path / "m.npy", convert=True) as store:
        np.testing.assert_array_equal(np.asarray(rs.open(store)["data"]), matrix)
