"""Copies are read-only and no more open than their sources, and what a job writes there is never deleted."""

import os
import resource
import subprocess
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pytest

import reshape_store as rs
from tests.staging.helpers import big_store, blob, contents, stage
from tests.support import run


def test_a_user_cannot_move_a_file_into_a_copy_and_the_copy_is_still_removed(tmp_path):
    def as_user(folder):
        (folder / "d/sub").mkdir(parents=True)
        blob(folder / "d/sub/data")
        with rs.stage(folder / "d", scratch=folder / "scratch", require=True) as copy:
            for place in (copy, copy / "sub", copy.parent):
                assert subprocess.run(["mv", blob(folder / "m.npy"), place]).returncode == 1
        assert list((folder / "scratch").glob("*/*")) == []

    (tmp_path / "warm").mkdir()
    with rs.stage(tmp_path / "warm"):  # The other user may not be able to read the modules.
        pass
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o1777)
        if not (child := os.fork()):
            try:
                os.setuid(os.geteuid() or 65534)
                as_user(Path(name))
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("keep", [[], ["--keep"]])
def test_run_fails_if_its_command_wrote_into_a_copy_and_the_next_job_gets_a_clean_one(
    tmp_path, scratch, keep
):
    (tmp_path / "d").mkdir()
    blob(tmp_path / "d/data")
    result = blob(tmp_path / "m.npy").read_bytes()
    ran = run("run", *keep, "d", "--", "sh", "-c", 'chmod u+w "$0"; mv m.npy "$0"', "d", cwd=tmp_path)
    assert (ran.returncode, "m.npy was written to this node's scratch" in ran.stderr) == (1, True)
    with rs.stage(tmp_path / "d") as copy:
        assert contents(copy) == contents(tmp_path / "d")
    assert list(contents(scratch).values()) == [result]


def test_files_outlive_a_copy_whose_records_a_cleaner_took(tmp_path, scratch):
    with rs.stage(blob(tmp_path / "data"), keep=True) as copy:
        copy.parent.chmod(0o700)
        (copy.parent / "beside").write_text("one")
        (copy.parent.parent / "above").write_text("two")
    for record in copy.parent.parent.glob("*.json"):
        record.unlink()
    run("release", "--all", check=True)
    assert {b"one", b"two"} <= set(contents(scratch).values())


def test_a_copy_is_no_more_open_than_its_source(tmp_path):
    modes = {"d": 0o750, "d/sub": 0o700, "d/private": 0o600, "d/program": 0o750, "d/public": 0o644}
    for name, mode in modes.items():
        (tmp_path / name).mkdir() if name in ("d", "d/sub") else blob(tmp_path / name)
        (tmp_path / name).chmod(mode)
    copies = stage(tmp_path / "d", umask=0o022).parent
    assert {name: (copies / name).stat().st_mode & 0o777 for name in modes} == {
        name: mode & 0o555 for name, mode in modes.items()
    }


@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o500), (0o644, 0o555)])
def test_a_store_that_staging_makes_is_no_more_open_than_its_source(tmp_path, mode, expected):
    np.save(tmp_path / "m.npy", np.arange(3))
    big_store(tmp_path / "s.zarr", 1)
    for path in (tmp_path / "m.npy", tmp_path / "s.zarr/big/c/0"):
        path.chmod(mode)
    for arguments in (["--convert", "m.npy"], ["--select", "big", "s.zarr"]):
        assert stage(*arguments, cwd=tmp_path, umask=0o022).stat().st_mode & 0o777 == expected


def test_scratch_in_which_others_could_replace_a_copy_is_not_used(source, scratch):
    scratch.mkdir()
    scratch.chmod(0o777)
    with pytest.warns(UserWarning, match="not sticky"), rs.stage(source) as path:
        assert path == source


def test_many_paths_and_wide_tables_are_staged_with_few_descriptors(tmp_path):
    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    (folder := tmp_path / "d").mkdir()
    files = [blob(folder / str(number)) for number in range(100)]
    table = np.ones(3, [(f"c{number}", "i8") for number in range(100)])
    np.save(tmp_path / "t.npy", table)
    result = run("stage", "--require", folder, *files, preexec_fn=few, check=True)
    whole, *copies = map(Path, result.stdout.splitlines())
    assert contents(whole) == contents(folder)
    assert [each.read_bytes() for each in copies] == [each.read_bytes() for each in files]
    rs.convert(tmp_path / "t.npy", tmp_path / "packed.zarr", compress="zstd")
    for name in ("t.npy", "packed.zarr"):
        rs.verify(stage("--convert", "--require", tmp_path / name, preexec_fn=few), tmp_path / "t.npy")
