import base64
import itertools
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import traceback
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from fsspec.spec import AbstractBufferedFile

import reshape_store as rs
from reshape_store.io.urls import located
from tests.io.test_zips import same_rows
from tests.support import CORPUS, data_files, run
from tests.test_docs import blocks


def test_a_source_gives_the_same_store(publish, source, rows, tmp_path):
    url = publish(source)
    rs.convert(source, tmp_path / "near.zarr")
    assert rs.convert(url, tmp_path / "far.zarr")["source"] == url
    assert data_files(tmp_path / "far.zarr") == data_files(tmp_path / "near.zarr")
    assert same_rows(rs.load(url)["rows"], rows)
    assert rs.verify(tmp_path / "near.zarr", url)["source"] == url
    assert rs.analyze(url)["sources"][0]["network"]


def test_other_formats(publish, tmp_path):
    served, matrix = tmp_path / "served", np.arange(12.0).reshape(3, 4)
    served.mkdir(exist_ok=True)
    (served / "a.jld2").write_bytes((CORPUS / "namedtuple_results.jld2").read_bytes())
    rs.convert(publish(served / "a.jld2"), tmp_path / "a.zarr")
    rs.verify(tmp_path / "a.zarr", served / "a.jld2")
    np.save(served / "a.npy", matrix)
    np.savez_compressed(served / "a.npz", data=matrix)
    for name in ("a.npy", "a.npz"):
        assert np.array_equal(rs.load(publish(served / name))["data"], matrix)
    matrix.tofile(served / "a.bin")
    assert np.array_equal(
        rs.load(publish(served / "a.bin"), format="raw", dtype="f8", columns=4)["data"], matrix
    )
    (served / "a.svm").write_text("1 1:0.5 3:2\n-1 2:4\n")
    rs.convert(publish(served / "a.svm"), tmp_path / "svm.zarr")
    rs.verify(tmp_path / "svm.zarr", served / "a.svm")


@pytest.mark.parametrize(
    ("name", "compress"), [("a.zarr", "none"), ("a.zarr", "zstd"), ("a.zarr.zip", "none")]
)
def test_a_store_is_read_in_place(publish, source, rows, name, compress):
    rs.convert(source, source.with_name(name), compress=compress)
    url = publish(source.with_name(name))
    column = rs.open(url)["rows"]
    assert same_rows([column[7], *column.take([2999, 3])], [rows[7], rows[2999], rows[3]])
    assert same_rows(pickle.loads(pickle.dumps(column))[10:20], rows[10:20])
    loaded = rs.load(url)
    assert same_rows(loaded["rows"], rows) and np.array_equal(loaded["größe"], np.arange(1000))
    assert rs.verify(url)["store"] == url


def test_the_commands(publish, source, tmp_path):
    url = publish(source)
    assert run("convert", url, cwd=tmp_path).returncode == 0
    store = publish((tmp_path / "rows.zarr").rename(source.with_suffix(".zarr")))
    shown = json.loads(run("info", f"{store}/", "--json").stdout)
    assert (shown["store"], shown["source"]["path"], shown["source_changed"]) == (store, url, None)


def test_what_is_missing_or_cannot_work_is_named(publish, source, tmp_path):
    url = publish(source)
    with pytest.raises(rs.Error, match=r"rows\.h5x: cannot open it: there is no such file"):
        rs.load(f"{url}x")
    with pytest.raises(rs.Error, match="no store is there"):
        rs.open(url)
    (folder := source.with_name("arrays")).mkdir()
    np.save(folder / "a.npy", np.arange(3))
    with pytest.raises(rs.Error, match=r"folder.* from a URL"):
        rs.load(publish(folder))
    (empty := source.with_name("empty")).touch()
    with pytest.raises(rs.Error, match="is empty"):
        rs.load(publish(empty))


@pytest.mark.parametrize("kind", ["link", "virtual", "external"])
def test_hdf5_that_needs_other_files_is_refused(web, source, kind):
    with h5py.File(source.with_name("a.h5"), "w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink("rows.h5", "größe")
        elif kind == "external":
            file.create_dataset("x", (8,), "u1", external=[("rows.h5", 0, 8)])
        else:
            layout = h5py.VirtualLayout((1000,), "i8")
            layout[:] = h5py.VirtualSource("rows.h5", "größe", (1000,))
            file.create_virtual_dataset("x", layout)
    with pytest.raises(rs.Error, match="from a URL; copy"):
        rs.load(f"{web.url}/a.h5")


def test_a_destination_is_refused(web, source, tmp_path):
    (tmp_path / "empty").mkdir()
    for more in ([source], ["--each", source.parent]):
        done = run("convert", *more, f"{web.url}/a.zarr?key=hunter2", cwd=tmp_path / "empty")
        assert (done.returncode, "must be a path" in done.stderr, "hunter2" in done.stderr) == (
            1,
            True,
            False,
        )
    with pytest.raises(rs.Error, match="must be a path"):
        rs.save({"a": 1}, f"{web.url}/a.zarr")
    assert not web.requests and not list((tmp_path / "empty").iterdir())


def test_reads_are_ranged_merged_and_concurrent(web, source, rows):
    rs.convert(source, source.with_suffix(".zarr"))
    column = rs.open(f"{web.url}/rows.zarr")["rows"]
    assert np.array_equal(column[2000], rows[2000]) and web.sent < 100_000
    web.requests.clear()
    assert same_rows(column.take(range(0, 3000, 30)), rows[::30]) and len(web.requests) <= 6
    web.requests.clear()
    web.delay, web.sent = 0.05, 0
    rs.load(f"{web.url}/rows.h5")
    assert len(web.requests) < 25 and web.most_waiting > 2 and web.sent < 1.5 * source.stat().st_size


def test_without_ranges_a_file_is_fetched_once(web, source, tmp_path, monkeypatch):
    web.ranges = False
    monkeypatch.setattr("reshape_store.analysis.preflight._AMPLE", 10**15)  # A plan is made first.
    rs.convert(f"{web.url}/rows.h5", tmp_path / "a.zarr")
    assert [span for _, span in web.requests if span != "bytes=0-0"] == [None]


@pytest.mark.parametrize(
    ("ranges", "fault"), [(True, "drop"), (True, "short"), (True, "shifted"), (True, 503), (False, "drop")]
)
def test_a_bad_answer_is_asked_for_again_or_is_an_error(web, source, rows, tmp_path, ranges, fault):
    rs.convert(source, source.with_suffix(".zarr"))
    web.ranges = ranges
    for name in ("rows.h5", "rows.zarr"):
        web.faults = iter([fault, None, None, fault, fault])
        assert same_rows(rs.load(f"{web.url}/{name}")["rows"], rows)
        assert ranges is False or next(web.faults, None) is None
    for good in range(3 if ranges else 1):
        web.faults = itertools.chain([None] * good, itertools.repeat(fault))
        with pytest.raises(rs.Error, match=r"rows\.h5: cannot (read|download) it"):
            rs.convert(f"{web.url}/rows.h5", tmp_path / "a.zarr", skip_unreadable=True)
        assert [each.name for each in tmp_path.iterdir()] == ["served"]
        web.faults = itertools.chain([None] * good, itertools.repeat(fault))
        with pytest.raises(rs.Error, match=r"cannot (read|download) it"):
            rs.load(f"{web.url}/rows.zarr")


def test_a_dropped_connection_to_s3(s3, source, rows, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    s3.client.put(str(source), "bucket/dropped.h5")
    try:
        s3.drops = 2
        assert same_rows(rs.load("s3://bucket/dropped.h5")["rows"], rows) and s3.drops <= 0
        s3.drops = 10_000
        with pytest.raises(rs.Error, match=r"dropped\.h5: cannot read it"):
            rs.load("s3://bucket/dropped.h5")
    finally:
        s3.drops = 0


def test_a_server_that_tells_no_size_is_refused(web, source):
    web.ranges, web.omitted = False, ["Content-Length"]
    with pytest.raises(rs.Error, match="does not tell its size"):
        rs.load(f"{web.url}/rows.h5")


@pytest.mark.parametrize("name", ["a.zarr", "a.zarr.zip"])
def test_a_replaced_store_is_never_mixed_with_the_old(publish, tmp_path, rows, name):
    (store := tmp_path / "served" / name).parent.mkdir(exist_ok=True)
    rs.save({"rows": rows}, store)
    column = rs.open(publish(store))["rows"]
    assert np.array_equal(column[7], rows[7])
    rs.save({"rows": [row + 1 for row in rows]}, store, overwrite=True)
    publish(store)
    try:
        assert np.array_equal(column[2000], rows[2000])  # From a download.
    except rs.Error as error:
        assert "changed" in str(error) or "replaced" in str(error)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_goes_on_reading(publish, source, rows):
    rs.convert(source, source.with_suffix(".zarr"))
    column = rs.open(publish(source.with_suffix(".zarr")))["rows"]
    column[7]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(column[2000], rows[2000])), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0 and np.array_equal(column[2001], rows[2001])


def test_credentials_are_sent_but_never_shown_or_stored(web, source, tmp_path):
    query, login = "sig=a%2Fhunter2%3D&x=1", f"Basic {base64.b64encode(b'alice:p@hunter2').decode()}"
    web.admits = lambda request: (
        request.path.endswith(f"?{query}") and request.headers["Authorization"] == login
    )
    top = web.url.replace("//", "//alice:p%40hunter2@")
    done = run("convert", f"{top}/rows.h5?{query}", source.with_suffix(".zarr"), "--json")
    assert json.loads(done.stdout)["source"] == f"{web.url}/rows.h5"
    store = rs.open(f"{top}/rows.zarr?{query}")
    shown = [done.stdout, done.stderr, (source.with_suffix(".zarr") / "zarr.json").read_text(), repr(store)]
    web.faults = itertools.repeat("drop")
    wrong = [f"{top}/rows.h5?{query}", f"{top}/rows.h5?sig=hunter2", f"{top}/none?{query}"]
    wrong += [f"{top}99999/a?{query}", f"{top}/a".replace("%40", "/"), "nosuch://alice:hunter2@b/a"]
    for url in wrong:
        with pytest.raises(rs.Error) as caught:
            rs.load(url)
        shown += traceback.format_exception(caught.value)
    assert not [text for text in shown if "hunter2" in text or "alice" in text]


def test_keys_in_an_s3_url_are_refused_unsent(s3):
    with pytest.raises(rs.Error, match=r"^s3://bucket/a\.h5: s3 takes no credentials in a URL"):
        rs.load("s3://KEY:sec/ret+@bucket/a.h5")


@pytest.mark.parametrize(
    ("given", "shown", "name"),
    [
        ("https://h:8080/a@b/c%20d.h5?x=a@b#y", "https://h:8080/a@b/c%20d.h5", "c d.h5"),
        ("https://token@h/a.h5", "https://h/a.h5", "a.h5"),
        ("https://me:p?s@s@h/a.h5?k=v", "https://h/a.h5", "a.h5"),
        ("https://me@site:pass@h/a.h5", "https://h/a.h5", "a.h5"),
        ("s3://KEY:/secret@bucket/run#1.h5", "s3://bucket/run#1.h5", "run#1.h5"),
        ("http://[::1]:80/a.zarr/", "http://[::1]:80/a.zarr", "a.zarr"),
        ("simplecache::ftp://me:pass@h/a.h5", "simplecache::ftp://h/a.h5", "a.h5"),
        ("zip://a.h5::https://h/b.zip?k=v", "zip://a.h5::https://h/b.zip", "a.h5"),
        ("file:///data/a%20b.h5", "/data/a b.h5", "a b.h5"),
        ("run:3/a?.h5", "run:3/a?.h5", "a?.h5"),
    ],
)
def test_how_a_url_is_shown(given, shown, name):
    place = located(given)
    assert (str(place), place.name) == (shown, name)


def test_other_protocols_of_fsspec(source, rows, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source, "rows.h5")
    assert same_rows(rs.load(f"zip://rows.h5::file://{tmp_path}/all.zip")["rows"], rows)


def test_the_examples_of_the_manual_run(web, tmp_path):
    shutil.copy(CORPUS / "namedtuple_results.jld2", web.folder / "data.jld2")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command, language in ((["sh", "-ec"], "sh"), ([sys.executable, "-c"], "python")):
        script = "".join(blocks("docs/places.md", language)).replace("https://example.org", web.url)
        done = subprocess.run(
            [*command, script], cwd=web.folder, env=environment, capture_output=True, text=True
        )
        assert script and done.returncode == 0, done.stderr


def test_a_second_reader_of_an_s3_file_refuses_a_newer_version(s3, monkeypatch):
    s3.client.pipe("bucket/versions", b"old")
    file, read = located("s3://bucket/versions").open(), AbstractBufferedFile.read

    def read_while_another_starts(opened, count):
        monkeypatch.undo()
        data = read(opened, count)
        s3.client.pipe("bucket/versions", b"new")
        with pytest.raises(rs.Error, match="changed"):
            file.read(0, 3)
        return data

    monkeypatch.setattr(AbstractBufferedFile, "read", read_while_another_starts)
    assert file.read(0, 3) == b"old"
    with pytest.raises(rs.Error, match="changed"):
        file.read(0, 3)
