"""A filesystem that fails gives a correct store or a clear error, and the old store survives."""

import errno
import itertools
import os
import shutil
import subprocess

import numpy as np
import pytest

import reshape_store as rs
from benchmarks.jld2_writer import write_rows
from tests.support import CORPUS, TWINS, convert_small, data_files, need, run

BULK, OLD = TWINS / "bulk.jld2", CORPUS / "ragged.jld2"


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    need(
        shutil.which("mount") and not subprocess.run(command, capture_output=True).returncode,
        "to mount a tmpfs",
    )
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(("options", "words"), [([], "it needs about 4"), (["--resume"], "No space left")])
def test_a_full_disk(small_disk, options, words, tmp_path):
    source, store = write_rows(tmp_path / "in.jld2", np.full(5000, 100)), small_disk / "out.zarr"
    rs.convert(OLD, store)
    done = run("convert", source, store, "--overwrite", *options)
    assert (done.returncode, len(done.stderr.splitlines()), words in done.stderr) == (1, 1, True), done.stderr
    assert list(small_disk.iterdir()) == [store]
    rs.verify(store, OLD)


def test_padding_is_pointed_out_and_refused_if_it_cannot_fit(small_disk, tmp_path):
    source = write_rows(tmp_path / "in.jld2", np.array([1] * 99 + [5000]))
    with pytest.raises(rs.Error, match=r"needs about 4.* are free; layout='csr'"):
        rs.convert(source, small_disk / "out.zarr", layout="padded")
    assert "padding makes it 98 times as large" in rs.convert(source, layout="padded")["warnings"][0]


def failing(real, at, number):
    calls = itertools.count(1)

    def call(*arguments):
        if next(calls) >= at:
            raise OSError(number, os.strerror(number))
        return real(*arguments)

    return call


@pytest.mark.parametrize("at", [1, 3, 9, 27])
@pytest.mark.parametrize(
    ("name", "number"), [("fsync", errno.EDQUOT), ("preadv", errno.EIO), ("preadv", errno.ESTALE)]
)
def test_a_failing_call_is_reported_and_never_skipped(name, number, at, tmp_path, monkeypatch):
    store = tmp_path / "out.zarr"
    rs.convert(OLD, store)
    with monkeypatch.context() as patch:
        patch.setattr(os, name, failing(getattr(os, name), at, number))
        with pytest.raises(rs.Error, match=os.strerror(number)):
            convert_small(BULK, store, (4096, 16384), skip_unreadable=True)
    assert list(tmp_path.iterdir()) == [store]
    rs.verify(store, OLD)


def test_an_error_that_shows_only_when_a_shard_is_closed(tmp_path, monkeypatch):
    """The last bytes are still in the buffer then, and /dev/full refuses them."""
    need(os.access("/dev/full", os.W_OK), "/dev/full")
    monkeypatch.setattr(
        "reshape_store.store.shard_writer.ShardWriter._path", lambda *_: type(tmp_path)("/dev/full")
    )
    with pytest.raises(rs.Error, match="cannot write it: No space left"):
        rs.convert(OLD, tmp_path / "out.zarr")
    assert not list(tmp_path.iterdir())


def test_short_reads_change_nothing(tmp_path, monkeypatch):
    rs.convert(BULK, tmp_path / "whole")
    pread, preadv = os.pread, os.preadv
    monkeypatch.setattr(os, "pread", lambda file, count, at: pread(file, min(count, 97), at))
    monkeypatch.setattr(os, "preadv", lambda file, buffers, at: preadv(file, [buffers[0][:97]], at))
    rs.convert(BULK, tmp_path / "short")
    rs.verify(tmp_path / "short", BULK)
    assert data_files(tmp_path / "short") == data_files(tmp_path / "whole")


@pytest.mark.parametrize("change", ["replaced", "cut", "deleted"])
def test_a_source_that_is_changed_meanwhile_gives_no_store(change, tmp_path):
    source, other = shutil.copy2(BULK, tmp_path / "in.jld2"), shutil.copy2(BULK, tmp_path / "other")

    def meddle(done, total):
        if other.exists():
            # The replacement has the same size and time.
            other.replace(source)
            {"cut": lambda: os.truncate(source, 9000), "deleted": source.unlink}.get(change, lambda: None)()

    with pytest.raises(rs.Error, match=r"in\.jld2: "):
        rs.convert(source, progress=meddle)
    assert {each.name for each in tmp_path.iterdir()} <= {"in.jld2"}


@pytest.mark.parametrize("was_there", [False, True])
def test_overwrite_never_deletes_what_appeared_during_the_run(was_there, tmp_path):
    store = tmp_path / "out.zarr"
    if was_there:
        rs.convert(OLD, store)

    def meddle(done, total):
        if not (store / "thesis").exists():
            shutil.rmtree(store, ignore_errors=True)
            (store / "thesis").mkdir(parents=True)

    with pytest.raises(rs.Error, match="in the meantime"):
        rs.convert(BULK, store, overwrite=True, progress=meddle)
    assert (store / "thesis").exists()
