import contextlib
import json
import os
import sys

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.staging import copying, jobs
from tests.io.test_zips import same_rows
from tests.staging.conftest import scratch  # noqa: F401
from tests.support import run


def test_a_zip_is_staged_as_one_checked_file(source, rows):
    rs.convert(source, packed := source.with_name("a.zarr.zip"))
    for convert in (False, True):
        with rs.stage(packed, convert=convert, require=True) as copy:
            assert copy != packed and copy.name == packed.name and copy.read_bytes() == packed.read_bytes()
            assert same_rows(rs.open(copy)["rows"], rows)
    data = bytearray(packed.read_bytes())
    data[len(data) // 2] ^= 1
    packed.write_bytes(data)
    with pytest.raises(rs.Error, match=f"{packed}/rows/values/c/0: .*checksum"), rs.stage(packed):
        pass


@pytest.mark.parametrize(("compress", "options"), [("none", {"select": "rows"}), ("zstd", {"convert": True})])
def test_a_part_or_an_uncompressed_form_of_a_zip_is_a_folder(source, rows, compress, options):
    rs.convert(source, packed := source.with_name("a.zarr.zip"), compress=compress)
    with rs.stage(packed, require=True, **options) as copy:
        assert copy.is_dir() and copy.name == "a.zarr" and "zstd" not in (copy / "zarr.json").read_text()
        assert ("größe" in rs.open(copy)) == ("select" not in options)
        assert same_rows(rs.open(copy)["rows"], rows)


def test_a_source_at_a_url(publish, source, rows, tmp_path, monkeypatch):
    monkeypatch.setenv("RESHAPE_STORE_CACHE", str(tmp_path / "cache"))
    url = publish(source)
    with rs.stage(url) as copy, rs.stage(url) as again:
        assert copy == again and copy.name == "rows.h5" and copy.read_bytes() == source.read_bytes()
        source.write_bytes(source.read_bytes()[:-1] + b"\x55")
        with rs.stage(publish(source)) as newer:
            assert newer.read_bytes() == source.read_bytes() != copy.read_bytes()
    with rs.stage(url, convert=True) as copy:
        assert copy.name == "rows.zarr" and rs.verify(copy, source)
    assert rs.convert(url, tmp_path / "a.zarr", stage="always")["staging"]["staged"]
    rs.verify(tmp_path / "a.zarr", source)


@pytest.mark.parametrize("name", ["a.zarr", "a.zarr.zip"])
def test_a_store_at_a_url(publish, source, name):
    rs.convert(source, source.with_name(name))
    url = publish(source.with_name(name))
    with rs.stage(url) as copy:
        assert copy.name == name and rs.verify(copy, source)
    with rs.stage(url, select="größe") as copy:
        assert list(rs.open(copy)) == ["größe"] and np.array_equal(rs.open(copy)["größe"], np.arange(1000))


def test_a_server_without_ranges_sends_it_once(web, source, monkeypatch):
    monkeypatch.setattr(copying, "_SEGMENT_BYTES", 1 << 20)
    web.ranges = False
    with rs.stage(f"{web.url}/rows.h5") as copy:
        assert copy.read_bytes() == source.read_bytes()
    assert [span for _, span in web.requests].count(None) == 1


def test_files_that_only_a_query_tells_apart_are_not_confused(web):
    with contextlib.ExitStack() as stack:
        for name in "ab":
            (web.folder / "get").write_text(name)
            os.utime(web.folder / "get", (1e9, 1e9))  # The server makes its ETag of this.
            assert stack.enter_context(rs.stage(f"{web.url}/get?id={name}")).read_text() == name


def test_a_key_with_a_hash_sign_keeps_its_name(s3, source):
    s3.client.put(str(source), "bucket/run#1.h5")
    with rs.stage("s3://bucket/run#1.h5") as copy:
        assert (copy.name, copy.read_bytes()) == ("run#1.h5", source.read_bytes())


def test_there_is_no_falling_back_to_a_url(web, source):
    web.omitted = ["ETag", "Last-Modified"]
    with (
        pytest.raises(rs.Error, match="not staged: its server tells neither"),
        rs.stage(f"{web.url}/rows.h5"),
    ):
        pass


def test_the_commands_keep_no_credentials(web, source, tmp_path, monkeypatch):
    web.admits = lambda request: request.path.endswith("?sig=hunter2")
    url = f"{web.url}/rows.h5?sig=hunter2"
    size = run(
        "run", url, "--", sys.executable, "-c", "import os, sys; print(os.stat(sys.argv[1]).st_size)", url
    )
    assert int(size.stdout) == source.stat().st_size
    runs = [
        run("stage", url, "--convert", "--format=json"),
        run("staged", "--json"),
        run("prologue", "job", url),
    ]
    copy = json.loads(runs[0].stdout)[0]["path"]
    kept = [each.read_bytes() for each in (tmp_path / "scratch").rglob("*") if each.is_file()]
    runs.append(run("release", url))
    assert [done.returncode for done in runs] == [0, 0, 1, 0] and not os.path.lexists(copy)
    assert kept and not any(b"hunter2" in data for data in kept)
    assert not any("hunter2" in done.stdout + done.stderr for done in runs)
    monkeypatch.setattr(jobs, "nodes_to_cover", lambda: 2)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(rs.Error, match="srun would show"), rs.stage(url):
        pass
