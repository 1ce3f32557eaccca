"""On real filesystems of other kinds: slow, NFS, memory, full and read-only."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import reshape_store as rs
from benchmarks.harness import Unavailable
from benchmarks.slow_mount import counts, slow_mount
from reshape_store.benchmark import results
from reshape_store.benchmark.caches import cache_of
from reshape_store.io.files import File
from tests.support import COMMAND, CORPUS, TOOLS, need, run


@contextmanager
def mounted(point, *arguments):
    done = shutil.which("mount") and subprocess.run(["mount", *arguments, point], capture_output=True)
    need(done and not done.returncode, "the right to mount")
    try:
        yield point
    finally:
        subprocess.run(["umount", point], check=True)


@pytest.fixture
def slow(places, tmp_path):
    try:
        with slow_mount(places[0], tmp_path / "mount", 2, "--read-ahead-kb", 64) as mount:
            yield mount
    except Unavailable as reason:
        need(False, f"a slow mount: {reason}")


def test_an_evicted_file_is_fetched_again_even_if_it_is_mapped(slow, places):
    (places[0] / "data").write_bytes(bytes(1 << 20))
    path = slow / "data"
    mapped = np.memmap(path, mode="r")
    mapped.sum()
    with cache_of(path) as cache:
        before = counts(slow)["bytes"]["read"]
        mapped.sum()
        assert counts(slow)["bytes"]["read"] == before
        cache.evict()
        mapped.sum()
        assert counts(slow)["bytes"]["read"] == before + (1 << 20)
    assert cache.confirmed is True
    del mapped
    (places[0] / "data").unlink()


def test_pages_that_another_process_holds_are_not_called_evicted(tmp_path):
    (tmp_path / "data").write_bytes(bytes(1 << 16))
    script = "import sys, numpy; held = numpy.memmap(sys.argv[1], mode='r'); input(f'{held.sum()}\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "data"], **pipes) as holder:
        holder.stdout.readline()
        with cache_of(tmp_path / "data") as cache:
            cache.evict()
        holder.communicate(b"\n")
    assert cache.confirmed is False


def test_a_slow_mount_is_described_and_its_delay_is_seen(slow, places, brief):
    source = places[0] / "data.h5"
    with h5py.File(source, "w") as file:
        rows = [file.create_dataset(f"#refs#/{i}", data=np.full(400 + i, i)).ref for i in range(100)]
        file.create_dataset("rows", data=rows, dtype=h5py.ref_dtype)
    report = rs.bench(slow, local=places[1], source=slow / source.name)
    shared = report["filesystems"]["shared"]
    assert (shared["type"], shared["network"], shared["readahead_kb"]) == ("fuse.slowfs", True, 64)
    # The mount never answers sooner than its delay, so these hold on a machine of any speed.
    assert shared["small_read_us"] > 2000 and shared["open_us"] > 2000
    for result in report["results"]:
        if (result["place"], result["cache"]) == ("shared", "cold"):
            assert result["evicted"] and (result["reader"] == "load" or result["p50_us"] > 2000)
    assert "server probably has the data in its cache" in " ".join(report["notes"])
    source.unlink()


@pytest.mark.parametrize("action", ["convert", "stage", "both"])
def test_the_commands_that_it_advises_work_in_a_shell(tmp_path, brief, monkeypatch, action):
    source = tmp_path / "my $data; '.h5"
    with h5py.File(source, "w") as file:
        file["run [1]"], file["run 1"] = np.arange(100), np.arange(3)
    decide = results.decide
    monkeypatch.setattr(results, "decide", lambda case: decide(case) | {"action": action})
    (tmp_path / "local disk").mkdir()
    commands = rs.bench(tmp_path, local=tmp_path / "local disk", source=source)["verdict"]["commands"]
    path = {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    outputs = [
        subprocess.check_output(each, shell=True, env=os.environ | path, text=True) for each in commands
    ]
    result = source.with_suffix(".zarr") if action == "convert" else Path(outputs[-1].strip())
    assert result.is_relative_to(tmp_path / "local disk") == (action != "convert")
    assert set(rs.load(result)) == ({"run [1]", "run 1"} if action == "stage" else {"run [1]"})


def test_an_error_leaves_nothing_on_a_network_mount(slow, places, brief):
    """There a file that is still open cannot be removed."""

    def failing(read):
        def interrupt(file, *arguments):
            if "store/rows" in str(file.path) and file.path.local.is_relative_to(slow):
                raise rs.Error("a fault")
            return read(file, *arguments)

        return interrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(rs.Error, match="a fault"):
        patch.setattr(File, "read", failing(File.read))
        patch.setattr(File, "read_into", failing(File.read_into))
        rs.bench(slow, source=CORPUS / "ragged.jld2", local=places[1])


def test_on_nfs_cold_runs_send_reads_and_warm_runs_none():
    need(shutil.which("linux.uml") and not os.geteuid(), "root, and User-mode Linux for with-nfs")
    script = """
import json, os, pathlib, re, sys
import reshape_store as rs
from reshape_store.benchmark import filesystems
from reshape_store.benchmark import running
from reshape_store.benchmark import trials
running._MAX_ROUNDS, trials._MAX_ROWS, filesystems._PROBE_SIZES = 2, 3, (1 << 20, 1 << 20)
def reads():
    text = pathlib.Path("/proc/self/mountstats").read_text()
    return sum(map(int, re.findall(r"\\sREAD(?:_PLUS)?: (\\d+)", text)))
shared, local = os.environ["NFS_DIR"], os.environ["LOCAL_DIR"]
report = rs.bench(shared, local=local, rows=60)
left = os.listdir(shared) + [name for name in os.listdir(local) if name != "lost+found"]
print(json.dumps([report, reads(), left]))
"""
    done = subprocess.run(
        [TOOLS / "with-nfs", "--rtt-ms", "1", "--", sys.executable, "-c", script],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    report, total, left = json.loads(done.stdout)
    assert (report["filesystems"]["shared"]["type"], report["filesystems"]["shared"]["network"]) == (
        "nfs4",
        True,
    )
    shared = [each for each in report["results"] if each["place"] == "shared"]
    assert [each["nfs_reads"] > 0 for each in shared] == [True, False] * 3
    assert [each["evicted"] for each in shared] == [True, None] * 3
    assert sum(each["nfs_reads"] for each in shared) < total
    assert {each["nfs_reads"] for each in report["results"] if each["place"] == "local"} == {None}
    assert left == []


def test_memory_is_never_called_cold(places, brief):
    with mounted(places[1], "-t", "tmpfs", "tmpfs"):
        report = rs.bench(places[0], local=places[1], source=CORPUS / "ragged.jld2")
        assert not list(places[1].iterdir())
    cold = {(each["place"], each["evicted"]) for each in report["results"] if each["cache"] == "cold"}
    assert cold == {("shared", True), ("local", False)}
    assert "tmpfs is memory" in " ".join(report["notes"])
    assert "not seen to leave" not in " ".join(report["verdict"]["summary"])


@pytest.mark.parametrize("full", [0, 1])
def test_a_full_folder_is_named(places, full):
    with mounted(places[full], "-t", "tmpfs", "-o", "size=1m", "tmpfs"):
        done = run("bench", "--fs", places[0], "--local", places[1])
        assert not list(places[full].iterdir())
    assert done.returncode == 1
    assert done.stderr == f"Error: {places[full]}: cannot write in it: No space left on device\n"


def test_a_folder_that_cannot_be_written_works_with_a_source_in_it(places, tmp_path):
    folder = tmp_path / "theirs"
    folder.mkdir()
    source = shutil.copy(CORPUS / "vov_equal.jld2", folder)
    command = [*COMMAND, "bench", "--fs", folder, "--local", places[1], "--json"]
    need(not os.geteuid() and shutil.which("setpriv"), "root and setpriv, to stand in for another user")
    for path in (folder, source):
        os.chown(path, 12345, 12345)
    command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *command]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 1 and "cannot be written" in refused.stderr
    report = json.loads(
        subprocess.run([*command, "--source", source], stdout=subprocess.PIPE, check=True).stdout
    )
    cold = {(each["reader"], each["place"]): each["evicted"] for each in report["results"][::2]}
    assert cold == {
        ("objects", "shared"): None,
        ("load", "shared"): None,
        ("objects", "local"): True,
        ("load", "local"): True,
        ("store", "local"): True,
    }
    assert report["filesystems"]["shared"]["writable"] is False and report["verdict"]["convert"] is None
    assert "could not be confirmed" in " ".join(report["notes"])
    assert "not seen to leave" in " ".join(report["verdict"]["summary"])
