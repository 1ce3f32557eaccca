import json
import os
import random
import resource
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import google_crc32c
import pytest

import reshape_store as rs
from benchmarks.harness import evict
from benchmarks.slow_mount import counts
from reshape_store.io.location import LocalPath
from reshape_store.staging import copying
from reshape_store.staging import scratch_cache as area
from reshape_store.staging.scratch import choose_scratch
from reshape_store.system.mounts import Mount
from tests.staging.helpers import AWKWARD, big_store, blob, contents, flip, listing, stage, wait_for
from tests.support import COMMAND, need, run


def test_a_file_is_copied_once_and_is_read_only(source, scratch):
    first, second = (json.loads(run("stage", source, "--format", "json").stdout)[0] for _ in range(2))
    copy = Path(first["path"])
    assert first == {"source": str(source), "path": str(copy), "staged": True, "reused": False}
    assert second == first | {"reused": True}
    assert copy.is_relative_to(scratch)
    assert (copy.name, copy.read_bytes()) == (source.name, source.read_bytes())
    assert copy.stat().st_mtime_ns == source.stat().st_mtime_ns
    assert not copy.stat().st_mode & 0o222
    assert [each.stat().st_mode & 0o777 for each in scratch.iterdir()] == [0o700]


def test_a_folder_is_copied_with_what_its_links_lead_to(tmp_path):
    folder = tmp_path / "set"
    (folder / "a/empty").mkdir(parents=True)
    (folder / "a/nothing").touch()
    blob(folder / ".nfs-notes")
    (folder / "link").symlink_to(blob(tmp_path / "outside"))
    copy = stage(".", cwd=folder)
    assert (copy.name, contents(copy)) == ("set", contents(folder))
    assert (copy / "a/empty").is_dir()
    assert not (copy / "link").is_symlink()


@pytest.mark.parametrize("oddity", ["circle", "broken link", "pipe", "levels of symbolic links"])
def test_a_folder_that_cannot_be_copied_whole_is_read_in_place(tmp_path, oddity):
    odd = tmp_path / "set/a/odd"
    odd.parent.mkdir(parents=True)
    target = {"circle": "..", "broken link": "nowhere"}.get(oddity, "odd")
    os.mkfifo(odd) if oddity == "pipe" else odd.symlink_to(target)
    result = run("stage", tmp_path / "set")
    assert (result.returncode, result.stdout) == (0, f"{tmp_path}/set\n")
    assert oddity in result.stderr


def test_a_change_that_keeps_size_and_time_is_staged_anew(tmp_path):
    source = blob(tmp_path / "data")
    before, old = source.stat(), source.read_bytes()
    first = stage(source)
    flip(source, 5)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stage(source).read_bytes() == source.read_bytes()
    assert first.read_bytes() == old  # It is still held.


def test_an_outdated_copy_goes_once_nobody_holds_it(tmp_path):
    with rs.stage(blob(tmp_path / "data"), keep=True) as old:
        pass
    assert old.exists()
    with rs.stage(blob(tmp_path / "data")):
        assert not old.exists()


def test_a_copy_that_lost_a_file_is_made_again_but_not_under_a_reader(tmp_path):
    big_store(store := tmp_path / "s.zarr", 1)
    with rs.stage(store, keep=True) as first, (first / "big/c/0").open("rb") as session:
        (first / "small/c").chmod(0o700)
        (first / "small/c/0").unlink()
        with rs.stage(store) as second, rs.stage(store) as third:
            assert (contents(second), third) == (contents(store), second)
        assert os.fstat(session.fileno()).st_nlink == 1
    assert (stage(store), contents(first)) == (first, contents(store))


def test_a_store_keeps_what_its_user_added(tmp_path):
    big_store(store := tmp_path / "s.zarr", 1)
    blob(store / "notes")
    with rs.stage(store, convert=True), rs.stage(store) as copy:
        assert contents(copy) == contents(store)


def test_scratch_is_not_made_inside_the_source(source):
    result = run("stage", source.parent, "--scratch", source.parent / "tmp")
    assert (result.stdout, "is inside it" in result.stderr) == (f"{source.parent}\n", True)
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize("select", [(), "big"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_a_damaged_store_is_an_error_and_leaves_no_copy(tmp_path, scratch, damage, select):
    big_store(tmp_path / "s.zarr", 10)
    shard = tmp_path / "s.zarr/big/c/0"
    {"flip": lambda: flip(shard, 9_000_000), "cut": lambda: os.truncate(shard, 99), "delete": shard.unlink}[
        damage
    ]()
    with pytest.raises(rs.Error, match="big/c/0"), rs.stage(tmp_path / "s.zarr", select=select):
        pass
    assert contents(scratch) == {}


def test_checksums_of_runs_combine_to_that_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(copying, "_SEGMENT_BYTES", 1024)
    monkeypatch.setattr(copying, "_READ_BYTES", 256)
    generator = random.Random(1)
    for size in (0, 1, 1023, 1024, 1025, *(generator.randrange(20_000) for _ in range(30))):
        data = generator.randbytes(size)
        (tmp_path / "from").write_bytes(data)
        copying.copy_files(
            [
                copying.Transfer(
                    LocalPath(tmp_path / "from"), tmp_path / str(size), size, google_crc32c.value(data)
                )
            ]
        )
        assert (tmp_path / str(size)).read_bytes() == data


def test_a_missing_source_is_an_error_before_anything_is_copied(source, tmp_path):
    result = run("stage", source, tmp_path / "absent")
    assert (result.returncode, result.stdout) == (1, "")
    assert "absent: cannot open it: No such file" in result.stderr
    assert listing() == []


def test_with_no_room_the_original_is_printed_unless_required(tmp_path, small_scratch):
    source = blob(tmp_path / "large", 11)
    result = run("stage", "large", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, f"{source}\n")
    assert "has room for 10.5 MB, not 11 MB (it is memory" in result.stderr
    result = run("stage", source, "--require")
    assert (result.returncode, result.stdout) == (1, "")
    with pytest.warns(UserWarning, match="not staged"), rs.stage(source) as path:
        assert path == source
    assert contents(small_scratch) == {}


def test_a_write_that_fails_midway_falls_back(tmp_path, scratch):
    source = blob(tmp_path / "large", 2)
    result = run(
        "stage", source, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    )
    assert (result.returncode, result.stdout) == (0, f"{source}\n")
    assert "File too large" in result.stderr
    assert contents(scratch) == {}


def test_scratch_is_chosen_by_what_it_is(mount, source, tmp_path, monkeypatch):
    remote = mount()
    monkeypatch.delenv("RESHAPE_STORE_SCRATCH")
    monkeypatch.setenv("SLURM_TMPDIR", str(remote))
    monkeypatch.setenv("PBS_JOBFS", str(tmp_path / "absent"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert choose_scratch() == tmp_path
    assert choose_scratch(needed=1 << 60) is None
    assert stage(source).is_relative_to(tmp_path / f"reshape-store-{os.geteuid()}")
    result = run("stage", source, "--scratch", remote)
    assert result.stdout == f"{source}\n"
    assert "is on a network mount (fuse.slowfs)" in result.stderr


@pytest.mark.parametrize("kind", ["fuse", "fuse.mfs", "pvfs2", "newfs", "overlay", "xfs"])
def test_scratch_that_other_nodes_may_share_is_not_used(source, monkeypatch, kind):
    monkeypatch.setattr(area, "mount_of", lambda path: Mount("/", kind, "rw"))
    with warnings.catch_warnings(record=True, action="always") as caught, rs.stage(source) as path:
        is_refused = kind not in ("overlay", "xfs")
        assert (path == source, any("may share" in str(each.message) for each in caught)) == (is_refused,) * 2


@pytest.mark.parametrize("planted", ["link", "open folder", "stranger's folder", "file"])
def test_what_another_has_planted_is_left_alone(source, scratch, tmp_path, planted):
    scratch.mkdir()
    ours, victim = scratch / f"reshape-store-{os.geteuid()}", tmp_path / "victim"
    (victim / ("0" * 20)).mkdir(parents=True)
    blob(victim / ("0" * 20) / "precious")
    if planted in ("link", "file"):
        ours.symlink_to(victim) if planted == "link" else ours.touch()
    else:
        victim = victim.rename(ours)
        need(planted == "open folder" or not os.geteuid(), "root")
        ours.chmod(0o777) if planted == "open folder" else os.chown(ours, 65534, 65534)
    before = contents(victim)
    result = run("stage", source)
    assert (result.returncode, result.stdout) == (0, f"{source}\n")
    assert run("release", "--all").returncode == 0
    assert contents(victim) == before


@pytest.mark.parametrize("name", [AWKWARD, "two\nlines", "-dash", "\udcff"])
def test_odd_names_stay_text(tmp_path, name):
    source, options = blob(tmp_path / name), {"cwd": tmp_path, "capture_output": True, "check": True}
    for scratch in (tmp_path / f"scratch {name}", "/dev/null/none"):
        exports = subprocess.run(
            [*COMMAND, "stage", "--scratch", scratch, "--format=sh", "--", name], **options
        )
        assert (
            subprocess.run(["sh", "-c", exports.stdout + b'cat "$STAGED"'], **options).stdout
            == source.read_bytes()
        )
    assert not (tmp_path / "pwned").exists()


def test_a_task_prolog_gets_no_quotes_and_no_second_line(tmp_path):
    source = blob(tmp_path / AWKWARD)
    copy = stage(source)
    assert (
        run("stage", source, "--format=task-prolog").stdout
        == f"export STAGED={copy}\nexport STAGED_1={copy}\n"
    )
    result = run(
        "stage", blob(tmp_path / "a\nexport B=1"), "--format=task-prolog", "--scratch=/dev/null/none"
    )
    assert (result.returncode, result.stdout) == (1, "")


def test_staging_again_reads_no_data(mount, tmp_path):
    big_store(tmp_path / "shared/s.zarr", 10)
    remote = mount()
    copy = stage(remote / "s.zarr")
    assert contents(copy) == contents(tmp_path / "shared/s.zarr")
    evict(remote)
    before = counts(remote)
    assert before["requests"]["read"] < 30
    assert stage(remote / "s.zarr") == copy
    assert counts(remote)["requests"]["read"] == before["requests"]["read"]


def test_a_source_that_changes_while_it_is_copied_is_read_in_place(mount, spawn, tmp_path, scratch):
    blob(tmp_path / "shared/data", 4)
    remote = mount("--mbps", 4)
    process = spawn(*COMMAND, "stage", remote / "data")
    wait_for(lambda: counts(remote)["bytes"]["read"])
    flip(remote / "data", 0)
    output, errors = process.communicate()
    assert (process.returncode, output) == (0, f"{remote}/data\n")
    assert "changed while" in errors
    assert contents(scratch) == {}


def test_eight_stage_at_once_and_the_copier_is_killed(mount, spawn, tmp_path, scratch):
    big_store(tmp_path / "shared/s.zarr", 24)
    remote = mount("--mbps", 12)
    copier = spawn(*COMMAND, "stage", remote / "s.zarr")
    wait_for(lambda: counts(remote)["bytes"]["read"] > 4e6)
    copier.send_signal(signal.SIGSTOP)
    others = [spawn(*COMMAND, "stage", remote / "s.zarr", "--format=json") for _ in range(7)]
    assert all("Waiting for another process" in each.stderr.readline() for each in others)
    assert [each["whole"] for each in listing()] == [False]
    copier.kill()
    results = [json.loads(each.communicate()[0])[0] for each in others]
    (copy,) = {Path(each["path"]) for each in results}
    assert sorted(each["reused"] for each in results) == [False] + [True] * 6
    assert contents(copy) == contents(tmp_path / "shared/s.zarr")
    assert list(scratch.rglob("s.zarr")) == [copy]


@pytest.mark.parametrize("arguments", [["--help"], ["stage", "s.zarr"], ["run", "s.zarr", "--", "true"]])
def test_no_heavy_library_is_loaded(tmp_path, arguments):
    big_store(tmp_path / "s.zarr", 1)
    command = [sys.executable, "-X", "importtime", "-m", "reshape_store", *arguments]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "h5py", "zarr"}
