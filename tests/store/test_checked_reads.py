"""A reader gives the values of the store that it opened, or an error."""

import shutil
import subprocess
import sys
import time

import google_crc32c
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.store import shard_writer
from reshape_store.store.footer import footer_bytes
from tests.support import convert_small

OLD = np.arange(1003.0)
NEW = -OLD - 1
CHUNK, SHARD = 256, 2048


@pytest.fixture(params=["chunk checksums", "first release"])
def has_table(request, monkeypatch):
    if request.param == "first release":
        monkeypatch.setattr(
            shard_writer,
            "footer_bytes",
            lambda bounds, sums, slots: footer_bytes(bounds, sums, slots)[-16 * slots - 4 :],
        )
    return request.param == "chunk checksums"


def stored(path, values, sizes=(CHUNK, SHARD), **options):
    np.save(source := path.with_name(f"{path.name}.npy"), values)
    convert_small(source, path, sizes, **options)
    return path


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def copy_data(source, target):
    """As `cp` does, but stopped before the root. File times are coarse, so it waits for them to move on."""
    time.sleep(0.02)
    for path in source.glob("data/c/**/*"):
        if path.is_file():
            shutil.copyfile(path, target / path.relative_to(source))


def test_the_table_is_as_the_format_says(tmp_path):
    shard = (stored(tmp_path / "a", OLD) / "data/c/1").read_bytes()
    assert shard[:SHARD] == OLD.tobytes()[SHARD : 2 * SHARD]
    assert shard[SHARD : SHARD + 8] == b"RSCRC32C"
    sums = np.frombuffer(shard[SHARD + 8 : -16 * 8 - 4], "<u4")
    assert sums.tolist() == [google_crc32c.value(shard[:end]) for end in range(CHUNK, SHARD + 1, CHUNK)]


@pytest.mark.parametrize("compress", ["none", "zstd"])
@pytest.mark.parametrize("shape", [(7,), (1003,), (59, 17), (3, 67), (2, 331)])
def test_load_finds_a_flipped_bit_anywhere(tmp_path, has_table, shape, compress):
    values = np.resize(OLD, shape)
    store, random = stored(tmp_path / "a", values, compress=compress), np.random.default_rng(0)
    assert np.array_equal(rs.load(store)["data"], values)
    for path in filter(lambda path: path.is_file(), store.glob("data/c/**/*")):
        for at in (0, -1, *random.integers(path.stat().st_size, size=6)):
            flip(path, at)
            with pytest.raises(rs.Error, match=f"{path.relative_to(store)}: .*damaged"):
                rs.load(store)
            flip(path, at)


@pytest.mark.parametrize(
    ("damaged", "key"),
    [
        (40, slice(32, 64)),
        (40, slice(30, 70)),
        (40, slice(35, 200)),
        (40, [0, *range(32, 64), 900]),
        (1000, slice(992, None)),
        (1000, [3, *range(992, 1003)]),
    ],
)
def test_a_slice_checks_the_chunks_that_it_reads(tmp_path, damaged, key):
    store = stored(tmp_path / "a", OLD)
    assert np.array_equal(rs.open(store)["data"][key], OLD[key])
    shard, at = divmod(8 * damaged, SHARD)
    flip(store / f"data/c/{shard}", at)
    with pytest.raises(rs.Error, match="does not match its checksum"):
        np.asarray(rs.open(store)["data"][key])


def test_short_and_long_ranges_are_taken_together(tmp_path):
    values = np.arange(50_000.0)
    column = rs.open(stored(tmp_path / "a", values, (CHUNK, 1 << 16)))["data"]
    rows = [49_999, 5, *range(3000, 3100), 9000, *range(16_380, 16_390), 30_000, 5]
    assert np.array_equal(column.take(rows), values[rows])


@pytest.mark.parametrize("compress", ["none", "zstd"])
@pytest.mark.parametrize("length", [10, 1003])
def test_a_half_overwritten_store_is_refused(tmp_path, has_table, length, compress):
    old = stored(tmp_path / "a", np.full(length, 1.5), compress=compress)
    new = stored(tmp_path / "b", np.full(length, 2.5), compress=compress)
    assert (old / "data/c/0").stat().st_size == (new / "data/c/0").stat().st_size
    shutil.copyfile(new / "data/c/0", old / "data/c/0")
    with pytest.raises(rs.Error, match="partly overwritten"):
        rs.load(old)
    if has_table or length == 10:
        with pytest.raises(rs.Error, match="partly overwritten"):
            rs.open(old)["data"][3]


@pytest.mark.parametrize("is_read_first", [False, True])
@pytest.mark.parametrize("key", [3, [3, 900], slice(None)])
def test_a_store_that_is_overwritten_while_open_is_refused(tmp_path, has_table, is_read_first, key):
    old, new = stored(tmp_path / "a", OLD), stored(tmp_path / "b", NEW)
    column = rs.open(old)["data"]
    held = column[key] if is_read_first else OLD[key]
    copy_data(new, old)
    with pytest.raises(rs.Error, match="partly overwritten"):
        np.asarray(column[key])
    shutil.copyfile(new / "zarr.json", old / "zarr.json")
    with pytest.raises(rs.Error, match="replaced"):
        np.asarray(column[key])
    assert np.array_equal(held, OLD[key])


def test_a_shard_that_is_half_overwritten_in_place_is_refused(tmp_path, has_table):
    column = rs.open(stored(tmp_path / "a", OLD))["data"]
    assert column[3] == 3
    time.sleep(0.02)
    for row in (3, 300):
        with (tmp_path / f"a/data/c/{row // 256}").open("r+b") as file:
            file.write(NEW[:100].tobytes())
        with pytest.raises(rs.Error, match="partly overwritten"):
            column[row]


def test_a_zip_that_is_overwritten_while_open_is_refused(tmp_path):
    old, new = stored(tmp_path / "a.zarr.zip", OLD), stored(tmp_path / "b.zarr.zip", NEW)
    column = rs.open(old)["data"]
    assert column[3] == 3
    time.sleep(0.02)
    shutil.copyfile(new, old)
    with pytest.raises(rs.Error, match="replaced"):
        column[4]


def test_an_equal_copy_or_a_chmod_does_no_harm(tmp_path, has_table):
    store, same = stored(tmp_path / "a", OLD), stored(tmp_path / "b", OLD)
    column = rs.open(store)["data"]
    assert column[3] == 3
    copy_data(same, store)
    (store / "data/c/0").chmod(0o600)
    assert (column[4], column[900]) == (4, 900)


def test_truncation_does_not_kill_the_reader(tmp_path):
    rs.save({"x": np.arange(500_000.0).reshape(-1, 10)}, tmp_path / "a")
    script = """
import os, reshape_store as rs
column = rs.open("a")["x"]
row = column[40_000]
os.truncate("a/x/c/0/0", 0)
print(row[0])
try:
    column[30_000].sum()
except rs.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("400000.0\n") and "cut short" in done.stdout


@pytest.mark.parametrize("damaged", [5, (1 << 20) + 5, 2_399_999])
@pytest.mark.parametrize(("step", "overlap"), [(10_000, 0), (10_000, 1), (200_000, 0)])
def test_a_scan_in_small_batches_finds_a_flipped_bit(tmp_path, damaged, step, overlap):
    """The batches of a wide table hold less than a chunk of each column."""
    rs.save({"x": np.arange(300_000)}, store := tmp_path / "in.zarr")

    def scan():
        column = rs.open(store)["x"]
        return [np.asarray(column[start : start + step + overlap])[0] for start in range(0, 300_000, step)]

    assert scan() == list(range(0, 300_000, step))
    data = bytearray((store / "x/c/0").read_bytes())
    data[damaged] ^= 1
    (store / "x/c/0").write_bytes(data)
    with pytest.raises(rs.Error, match="does not match its checksum"):
        scan()
