"""Compressed chunks are Blosc's, and reading a row decodes only the blocks that hold it."""

import os
import pickle

import numpy as np
import pytest
import tensorstore
import zarr
import zstandard
from numcodecs import blosc

import reshape_store as rs
from reshape_store.columns import arrays
from reshape_store.store.codec import Codec
from tests.support import convert_small, data_files


@pytest.fixture
def random():
    return np.random.default_rng(0)


def saved(tmp_path, values, compress="zstd"):
    rs.save({"x": values}, tmp_path / "a.zarr", compress=compress)
    return rs.open(tmp_path / "a.zarr")["x"]


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
def test_stock_readers_decode_shuffled_plain_and_incompressible_chunks(tmp_path, random, dtype):
    count = 40_001 // np.dtype(dtype).itemsize
    noise = random.integers(256, size=count * np.dtype(dtype).itemsize, dtype="u1").view(dtype)
    values = np.concatenate([np.arange(count).astype(dtype), random.choice(noise[:20], 2 * count), noise])
    ours, path = saved(tmp_path, values), tmp_path / "a.zarr/x"
    store = tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}).result()
    for found in (np.asarray(ours), zarr.open_array(path)[:], store.read().result()):
        assert found.tobytes() == values.tobytes()


def test_a_block_that_compresses_to_its_own_size_is_not_taken_for_raw_bytes(random):
    chunks = random.integers(256, size=(80, 200), dtype="u1") * (np.arange(200) >= np.arange(80)[:, None])
    assert 200 in [len(zstandard.ZstdCompressor(write_checksum=True).compress(each)) for each in chunks]
    assert b"".join(map(blosc.decompress, Codec(200, 1, 200).compress(chunks.ravel()))) == chunks.tobytes()


def test_the_shuffle_is_used_only_where_it_helps(tmp_path, random):
    rising, repeating = np.arange(50_000) / 8, random.normal(size=50_000).round(2)
    for values, limit in ((rising, 0.7), (repeating, 1.05)):
        rs.save({"x": values}, tmp_path / f"{limit}", compress="zstd")
        plain = sum(len(zstandard.compress(values[at : at + 1024])) for at in range(0, len(values), 1024))
        assert sum(map(len, data_files(tmp_path / f"{limit}").values())) < limit * plain


@pytest.mark.parametrize("shape", [(70_001,), (700, 101), (9, 4999), (3, 20_011), (2, 3, 9001)])
def test_any_range_has_the_values_that_were_written(tmp_path, random, shape):
    values = random.integers(1000, size=shape)
    np.save(tmp_path / "a.npy", values)
    convert_small(tmp_path / "a.npy", tmp_path / "a", (30_000, 100_000), 1 << 16, compress="zstd")
    flat = pickle.loads(pickle.dumps(rs.open(tmp_path / "a")["data"].block)).reshape(-1)
    for length in (1, 700, 3000, 20_000, values.size):
        for start in (0, *random.integers(values.size, size=8).tolist(), max(0, values.size - length)):
            assert np.array_equal(flat[start : start + length], values.ravel()[start : start + length])
    for count in (2, 30, 5000):
        rows = random.integers(values.size, size=count)
        assert np.array_equal(flat[rows], values.ravel()[rows])


def test_rows_decode_only_their_blocks(tmp_path, monkeypatch):
    column, decoded, decompress = saved(tmp_path, np.arange(200_000)), [], Codec.decompress_into

    def noting(self, target, *rest):
        decoded.append(len(target))
        decompress(self, target, *rest)

    monkeypatch.setattr(Codec, "decompress_into", noting)
    assert (column[5000], column[5001]) == (5000, 5001)
    assert column[[150_000, 9, 900, 70_000]].tolist() == [150_000, 9, 900, 70_000]
    assert decoded == [8192, 3 * 8192]


def test_scattered_rows_are_checked(tmp_path):
    saved(tmp_path, np.arange(100_000))
    path = tmp_path / "a.zarr/x/c/0"
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    with pytest.raises(rs.Error, match="does not match its checksum"):
        rs.open(tmp_path / "a.zarr")["x"][[3000, 50_000]]


def test_a_damaged_chunk_that_passes_its_checksum_gives_an_error():
    codec, values = Codec(1024, 8, 256), np.arange(128).view(np.uint8)
    (chunk,), target = codec.compress(values), np.empty_like(values)
    blocks = np.array([[0, number] for number in range(4)])
    # The shuffle's flag, and unused bits of zstd's headers, are guarded by the shard's checksums alone.
    flipped = [chunk[:at] + bytes([chunk[at] ^ 0x80]) + chunk[at + 1 :] for at in range(len(chunk))]
    for damaged in (*flipped, *(chunk[:size] for size in range(len(chunk)))):
        try:
            codec.decompress_into(target, damaged, blocks)
        except ValueError:
            continue
        assert len(damaged) == len(chunk) and np.array_equal(target, values)


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_offsets_are_kept_once_they_are_looked_up_often(tmp_path, monkeypatch, compress):
    rows = [np.arange(1 + number % 5) + number for number in range(20_000)]
    column, reads, pread = saved(tmp_path, rows, compress), [], os.pread
    assert all(np.array_equal(column[number], rows[number]) for number in range(0, 20_000, 100))
    offsets = (tmp_path / "a.zarr/x/offsets/c/0").stat().st_ino
    monkeypatch.setattr(os, "pread", lambda fd, *span: reads.append(os.fstat(fd).st_ino) or pread(fd, *span))
    assert np.array_equal(column[-1], rows[-1])
    assert np.array_equal(column[[19_999, 7]].values, np.concatenate([rows[-1], rows[7]]))
    assert reads and offsets not in reads


def test_kept_offsets_stay_within_their_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MAX_KEPT_BYTES", 2000)
    monkeypatch.setattr(arrays, "_kept", kept := {})
    columns = {f"x{size}": [np.arange(row % 3) + size for row in range(size)] for size in (150, 160, 300)}
    rs.save(columns, tmp_path / "a.zarr")
    store = rs.open(tmp_path / "a.zarr")
    for name, rows in columns.items():
        column = store[name]
        assert all(np.array_equal(column[number], row) for number, row in enumerate(rows))
        assert 0 < sum(each.nbytes for each in kept.values()) <= 2000
