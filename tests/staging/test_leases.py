import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import reshape_store as rs
from tests.staging.helpers import SHELL_COMMAND, blob, listing, sources, stage
from tests.support import run


def shell(spawn, script, **environment):
    """A shell that has run the script, and waits. Returns it with the path in $D."""
    process = spawn("bash", "-c", f'{script}; echo "$D"; read; :', env=os.environ | environment)
    return process, Path(process.stdout.readline().removesuffix("\n"))


def leave(path):
    with rs.stage(path, keep=True):
        pass


def test_the_longest_unused_copies_make_room_and_a_held_one_never(tmp_path, small_scratch):
    held, a, b, c, new = (blob(tmp_path / name, 2.4) for name in ("held", "a", "b", "c", "new"))
    with rs.stage(held):
        for each in (a, b, c, a):
            leave(each)
        leave(new)
        assert sources() == ["a", "c", "held", "new"]
        with pytest.raises(rs.Error, match="has room for"), rs.stage(blob(tmp_path / "big", 9), require=True):
            pass
        assert sources() == ["a", "c", "held", "new"]  # Evicting would not have been enough.


def test_a_copy_is_not_evicted_to_make_room_for_a_copy_of_it(tmp_path, small_scratch):
    with rs.stage(source := blob(tmp_path / "data", 6), keep=True) as copy:
        pass
    with pytest.warns(UserWarning, match="has room for"), rs.stage(copy) as path:
        assert path.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("remover", ["run", "block", "release", "eviction"])
def test_what_a_job_wrote_beside_its_copy_is_not_deleted(tmp_path, small_scratch, remover):
    source = blob(tmp_path / "data", 6)
    command = ["sh", "-c", 'chmod u+w "${0%/*}"; echo result >"$0.out"', source]
    if remover == "run":
        message = run("run", source, "--", *command).stderr
    elif remover == "block":
        with pytest.warns(UserWarning, match="written") as caught, rs.stage(source) as copy:
            copy.parent.chmod(0o700)
            copy.with_suffix(".out").write_text("result\n")
        message = str(caught[0].message)
        assert caught[0].filename == __file__
    else:
        run("run", "--keep", source, "--", *command)
        other = blob(tmp_path / "other", 6)
        message = run(*(["release", source] if remover == "release" else ["run", other, "--", "true"])).stderr
    (result,) = (each for each in small_scratch.rglob("*") if each.is_file())
    assert (result.name, result.read_text()) == ("data.out", "result\n")
    assert str(result.parent) in (run("staged").stderr if remover == "eviction" else message)


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ('chmod u+w "${0%/*}"; sed -i s/old/new/ "$0"', b"new"),
        ('chmod u+w "$0"; printf new 1<>"$0"; chmod u-w "$0"', b"new"),
        ('chmod u+w "$0"; t=$(stat -c %y "$0"); printf new 1<>"$0"; touch -d "$t" "$0"', b"new"),
        ('chmod -R u+w "${0%/*}"', None),
        ('chmod u+w "$0"; printf new >"$0"', b"new"),
        ('touch -d tomorrow "$0"', None),
    ],
)
def test_a_copy_is_kept_only_if_a_job_changed_it(tmp_path, small_scratch, line, kept):
    source = tmp_path / "data"
    source.write_bytes(b"old")
    assert run("run", source, "--", "sh", "-c", line, source).returncode == (1 if kept else 0)
    assert [each.read_bytes() for each in small_scratch.rglob("data")] == ([kept] if kept else [])
    assert source.read_bytes() == b"old"


def test_a_link_to_a_folder_that_a_job_put_beside_its_copy_is_kept(tmp_path, small_scratch):
    source = blob(tmp_path / "data", 1)
    run("run", source, "--", "sh", "-c", 'chmod u+w "${0%/*}"; ln -s / "$0.results"', source)
    assert [each.name for each in small_scratch.glob("*/written-*/*")] == ["data.results"]


@pytest.mark.parametrize(
    "line",
    [
        "D=$(STAGE)",
        "D=$(STAGE | cat)",
        "D=$(timeout 60 STAGE)",
        'D=$(sh -c "STAGE; true")',
        "STAGE >path; read -r D <path",
        "timeout 60 STAGE >path; read -r D <path",
    ],
)
def test_a_copy_lasts_as_long_as_the_shell_that_asked(tmp_path, small_scratch, spawn, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    first, second = blob(tmp_path / "first", 6), blob(tmp_path / "second", 6)
    process, copy = shell(spawn, line.replace("STAGE", f"{SHELL_COMMAND} stage first"))
    assert listing()[0]["leases"] == [{"job": None, "pid": process.pid}]
    assert run("stage", "--require", second).returncode == 1
    assert copy.read_bytes() == first.read_bytes()
    process.kill()
    process.wait()
    stage(second)
    assert not copy.exists()


def test_release_ends_only_the_callers_lease(source, spawn):
    other, copy = shell(spawn, f"D=$({SHELL_COMMAND} stage {shlex.quote(str(source))})")
    assert stage(source) == copy
    assert f"held by process {other.pid}\n" in run("release", source).stderr
    assert run("release", "--all").returncode == 0
    assert copy.exists()
    other.communicate("\n")
    assert "not held" in run("staged").stdout
    assert "Removed" in run("release", copy).stderr
    assert listing() == []


def test_release_with_no_path_spares_what_an_earlier_job_kept(tmp_path):
    leave(blob(tmp_path / "kept"))
    stage(blob(tmp_path / "mine"))
    run("release", "--keep")
    assert [each["leases"] for each in listing()] == [[], []]
    stage(tmp_path / "mine")
    run("release")
    assert sources() == ["kept"]
    run("release", "--all")
    assert sources() == []


def test_a_job_holds_a_copy_while_any_of_its_processes_runs(source, spawn):
    job = {"PBS_JOBID": f"{os.getpid()}.test"}
    rest = spawn("cat", env=os.environ | job)
    stager, _ = shell(spawn, f"D=$({SHELL_COMMAND} stage {shlex.quote(str(source))})", **job)
    stager.communicate("\n")
    assert listing()[0]["leases"] == [{"job": job["PBS_JOBID"], "pid": None}]
    rest.communicate()
    assert listing()[0]["leases"] == []


def test_a_job_on_nodes_that_cannot_be_reached_reads_in_place(source, tmp_path, monkeypatch):
    (tmp_path / "nodes").write_text("one\none\ntwo\n")
    monkeypatch.setenv("PBS_JOBID", "1.test")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    result = run("stage", source)
    assert (result.returncode, result.stdout) == (0, f"{source}\n")
    assert "has 2 nodes" in result.stderr
    assert listing() == []
    assert stage(source, "--this-node") != source


def test_a_heterogeneous_job_reads_in_place(source, monkeypatch):
    job = {"JOB_ID": "1", "JOB_NUM_NODES": "1", "HET_SIZE": "2", "JOB_NUM_NODES_HET_GROUP_1": "3"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.warns(UserWarning, match="heterogeneous"), rs.stage(source) as path:
        assert path == source


def test_the_context_manager_removes_a_copy_with_its_last_holder(source, tmp_path):
    other = blob(tmp_path / "other")
    with pytest.raises(ZeroDivisionError), rs.stage(source) as outer:
        with rs.stage(other, source) as (extra, inner):
            assert (inner, extra.read_bytes()) == (outer, other.read_bytes())
        assert (outer.exists(), extra.exists()) == (True, False)
        raise ZeroDivisionError
    assert listing() == []


def test_a_forked_child_that_leaves_the_block_removes_nothing(source):
    script = (
        "import os, sys, reshape_store as rs\n"
        "with rs.stage(sys.argv[1]) as copy:\n"
        "    os.fork() or sys.exit()\n"
        "    os.wait()\n"
        "    print(copy.exists())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, source], text=True) == "True\n"
