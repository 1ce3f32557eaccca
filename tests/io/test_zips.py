import json
import pickle
import shutil
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import zarr

import reshape_store as rs
from tests.support import CORPUS, convert_small, run


def same_rows(found, rows):
    return len(found) == len(rows) and all(map(np.array_equal, found, rows))


def data_start(path, entry):
    lengths = struct.unpack_from("<HH", path.read_bytes(), entry.header_offset + 26)
    return entry.header_offset + 30 + sum(lengths)


@pytest.fixture
def packed(source, tmp_path):
    rs.convert(source, tmp_path / "rows.zarr.zip")
    return tmp_path / "rows.zarr.zip"


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_it_holds_what_a_folder_would_and_zarr_opens_it(source, rows, tmp_path, compress):
    folder, packed = tmp_path / "a.zarr", tmp_path / "a.zarr.zip"
    rs.convert(source, folder, compress=compress)
    assert rs.convert(source, packed, compress=compress)["files"] == 1
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.zarr", "a.zarr.zip", "served"]
    files = {
        each.relative_to(folder).as_posix(): each.read_bytes() for each in folder.rglob("*") if each.is_file()
    }
    with zipfile.ZipFile(packed) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == files
        assert archive.namelist()[0] == "zarr.json"
        for entry in archive.infolist():
            assert entry.compress_type == zipfile.ZIP_STORED
            assert data_start(packed, entry) % (16384 if entry.file_size >= 65536 else 64) == 0
    with zarr.storage.ZipStore(packed, mode="r") as store:
        assert np.array_equal(zarr.open_group(store, mode="r")["rows/values"][:], np.concatenate(rows))
    for read in (rs.open, rs.load):
        assert same_rows(read(packed)["rows"], rows)
        assert np.array_equal(read(packed)["größe"], np.arange(1000))


@pytest.mark.parametrize("name", ["dataframe_pooled", "any_mixed", "dict_keys", "namedtuple_results"])
def test_many_small_shards_equal_their_source(name, tmp_path):
    convert_small(CORPUS / f"{name}.jld2", tmp_path / "a.zarr.zip")
    assert rs.verify(tmp_path / "a.zarr.zip", CORPUS / f"{name}.jld2")["bytes"] > 0


@pytest.mark.parametrize("kind", ["local", "network"])
def test_rows_are_read_where_they_lie(packed, rows, monkeypatch, kind):
    monkeypatch.setattr("reshape_store.system.mounts.Mount.kind", kind)
    column = rs.open(packed)["rows"]
    assert same_rows([column[7], *column.take([2999, 3])], [rows[7], rows[2999], rows[3]])


def test_the_commands_take_it_under_any_name(packed, source, rows, tmp_path):
    renamed = packed.rename(tmp_path / "broadcast")
    shown = json.loads(run("info", renamed, "--json").stdout)
    assert (shown["store"], shown["files"], shown["source_changed"]) == (str(renamed), 1, False)
    assert run("verify", renamed, "--source", source).returncode == 0
    assert same_rows(rs.load(renamed, select="rows")["rows"], rows)
    assert rs.analyze(renamed)["sources"][0]["format"] == "store"
    assert same_rows(rs.open(rs.convert(renamed, tmp_path / "unpacked.zarr")["store"])["rows"], rows)


def test_overwriting(packed, source, rows):
    with pytest.raises(rs.Error, match="exists already"):
        rs.convert(source, packed)
    before = rs.open(packed)
    sent = pickle.dumps(before["rows"])
    assert same_rows(pickle.loads(sent), rows)
    rs.save({"rows": [row + 1 for row in rows]}, packed, overwrite=True)
    assert np.array_equal(rs.open(packed)["rows"][7], rows[7] + 1)
    # The zip that was opened is still open, and whole.
    assert same_rows(before["rows"], rows)
    with pytest.raises(rs.Error, match="replaced after it was opened"):
        pickle.loads(sent)[7]
    assert sorted(each.name for each in packed.parent.iterdir()) == [packed.name, "served"]


def test_a_folder_replaces_a_zip_and_a_zip_a_folder(packed, source, tmp_path):
    plain = packed.rename(tmp_path / "plain")
    rs.convert(source, plain, overwrite=True)
    assert plain.is_dir()
    rs.convert(source, plain.rename(packed), overwrite=True)
    assert zipfile.is_zipfile(packed)
    assert sorted(each.name for each in tmp_path.iterdir()) == [packed.name, "served"]


def test_someone_elses_zip_is_left_alone(source, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zarr.zip", "w") as archive:
        archive.writestr("notes.txt", "mine")
    with pytest.raises(rs.Error, match="not a store of ours"):
        rs.convert(source, tmp_path / "a.zarr.zip", overwrite=True)
    with pytest.raises(rs.Error, match=r"no zarr\.json lies at its top"):
        rs.open(tmp_path / "a.zarr.zip")


def test_a_failure_while_zipping_keeps_the_old_one(packed, source, monkeypatch):
    def full(*arguments, **named):
        raise OSError(28, "No space left on device")

    before = packed.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "open", full)
    with pytest.raises(rs.Error, match="No space left"):
        rs.convert(source, packed, overwrite=True)
    assert packed.read_bytes() == before
    assert sorted(each.name for each in packed.parent.iterdir()) == [packed.name, "served"]


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("step", ["open", "close"], ids=["at the first file", "after the last"])
def test_a_kill_while_zipping_publishes_nothing(source, tmp_path, resume, step):
    script = (
        "import os, sys, zipfile, reshape_store as rs\n"
        f"zipfile.ZipFile.{step} = lambda *_, **__: os._exit(9)\n"
        "rs.convert(*sys.argv[1:])"
    )
    packed = tmp_path / "a.zarr.zip"
    assert subprocess.run([sys.executable, "-c", script, source, packed]).returncode == 9
    assert not packed.exists()
    rs.convert(source, packed, resume=resume)
    rs.verify(packed, source)
    assert sorted(each.name for each in tmp_path.iterdir()) == [packed.name, "served"]


def test_damage_is_named(packed):
    whole = packed.read_bytes()
    with zipfile.ZipFile(packed) as archive:
        entry = archive.getinfo("rows/values/c/0")
    for at, words in [(data_start(packed, entry) + 9, "checksum"), (entry.header_offset + 31, "header")]:
        packed.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(rs.Error, match=f"1 damaged file: rows/values/c/0: .*{words}"):
            rs.verify(packed)
    for size in (0, 10, len(whole) // 2, len(whole) - 1):
        packed.write_bytes(whole[:size])
        with pytest.raises(rs.Error, match="cut short"):
            rs.load(packed)


def test_any_damage_to_the_directory_is_harmless_or_an_error(tmp_path):
    packed, values = tmp_path / "a.zarr.zip", np.arange(50.0)
    rs.save({"a": values, "b": -values}, packed)
    whole = packed.read_bytes()
    for at in range(whole.index(b"PK\1\2"), len(whole)):
        packed.write_bytes(whole[:at] + bytes([whole[at] ^ 0xC0]) + whole[at + 1 :])
        try:
            store = rs.open(packed)
            assert np.array_equal([np.asarray(store[name]) for name in "ab"], [values, -values])
        except rs.Error as error:
            assert str(packed) in str(error)


def test_a_zip_of_another_tool_is_read_unless_it_is_compressed(source, rows, tmp_path):
    rs.convert(source, folder := tmp_path / "a.zarr")
    with zipfile.ZipFile(tmp_path / "stored.zarr.zip", "w") as archive:
        for each in folder.rglob("*"):
            archive.write(each, each.relative_to(folder))
    assert same_rows(rs.open(tmp_path / "stored.zarr.zip")["rows"], rows)
    with pytest.raises(rs.Error, match="unzip the store"):
        rs.open(shutil.make_archive(folder, "zip", folder))


def test_offsets_in_zip64_fields(source, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    rs.convert(source, tmp_path / "a.zarr.zip")
    assert b"PK\6\6" in (tmp_path / "a.zarr.zip").read_bytes()[-200:]
    assert same_rows(rs.open(tmp_path / "a.zarr.zip")["rows"], rows)
