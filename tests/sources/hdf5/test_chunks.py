"""Chunked datasets: their indexes, their filters, and the parts that were never written."""

import h5py
import hdf5plugin
import numpy as np
import pytest

import reshape_store as rs
from tests.sources.hdf5.oracle import assert_agrees, converted

# Importing netCDF4 points h5py at plugins that were built for another copy of the HDF5 library.
hdf5plugin.register(force=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.bin"


@pytest.mark.parametrize(("size", "limit"), [(3000, 3000), (140_000, None)])
def test_chunk_indexes_with_pages(path, size, limit):
    with h5py.File(path, "w", libver="latest") as file:
        dataset = file.create_dataset("x", (size,), "i4", chunks=(1,), maxshape=(limit,), fillvalue=-1)
        for start in (0, size // 2 - 100, size - 2500, size - 300):
            dataset[start : start + 300] = np.arange(start, start + 300)
        theirs = dataset[()]
    assert np.array_equal(rs.load(path)["x"], theirs)


def test_chunks_that_need_no_index(path):
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset(
            "x", data=np.arange(35).reshape(5, 7), dcpl=options, chunks=(2, 2), maxshape=(9, 9)
        )
    assert b"FAHD" not in path.read_bytes()
    assert_agrees(path)


@pytest.mark.parametrize(
    "filter_set",
    [
        hdf5plugin.Blosc("snappy"),
        hdf5plugin.Bitshuffle(),
        {"compression": "szip"},
        {"scaleoffset": 0},
    ],
)
def test_other_filters_go_through_h5py_and_are_counted(path, filter_set):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.arange(3000).reshape(30, 100), chunks=(7, 64), **filter_set)
    assert assert_agrees(path)[1]["h5py_fallbacks"] == 1


def test_common_plugin_filters_are_read_without_h5py(path):
    filter_sets = [hdf5plugin.Zstd(), hdf5plugin.BZip2(), hdf5plugin.LZ4(), hdf5plugin.LZ4(512)]
    codecs = ("blosclz", "lz4", "lz4hc", "zlib", "zstd")
    filter_sets += [hdf5plugin.Blosc(codec, 5, shuffle) for codec in codecs for shuffle in range(3)]
    noise = np.random.default_rng(0).integers(0, 1 << 63, (30, 100))
    with h5py.File(path, "w") as file:
        for at, filter_set in enumerate(filter_sets):
            options = {"chunks": (7, 64), "shuffle": at % 2 == 1, **filter_set}
            file.create_dataset(f"{'x' * at}_even", data=np.arange(3000).reshape(30, 100), **options)
            file.create_dataset(f"{'x' * at}_noise", data=noise, fletcher32=at % 3 == 0, **options)
    assert assert_agrees(path)[1]["h5py_fallbacks"] == 0


@pytest.mark.parametrize(
    "filter_set",
    [hdf5plugin.Bitshuffle(), hdf5plugin.Bitshuffle(64, "none"), hdf5plugin.Blosc("snappy")],
    ids=lambda each: type(each).__name__,
)
def test_pointers_behind_filters_that_set_their_own_options(path, filter_set):
    with h5py.File(path, "w") as file:
        file["a"], file["b"] = [1], [2, 3]
        refs = [file[name].ref for name in "abb"] * 100
        file.create_dataset("refs", data=refs, dtype=h5py.ref_dtype, chunks=(256,), **filter_set)
    assert_agrees(path)


def test_compressed_pointers(path):
    with h5py.File(path, "w") as file:
        file["a"] = [1, 2]
        file.create_dataset("text", data=["", "", "b"] * 100, chunks=(128,), compression="lzf")
        file.create_dataset("refs", data=[file["a"].ref] * 300, dtype=h5py.ref_dtype, compression="lzf")
    assert assert_agrees(path)[1]["h5py_fallbacks"] == 2


def test_an_array_that_is_mostly_unwritten_converts(path, monkeypatch):
    # At this scale, the arrays are to the limit on expansion as ones of 16 GB are to the real one.
    monkeypatch.setattr("reshape_store.sources.expansion._FREE_BYTES", 1 << 16)
    monkeypatch.setattr("reshape_store.sources.expansion.MAX_EXPANSION", 1)
    shape = (256, 512)
    with h5py.File(path, "w") as file:
        file.create_dataset("chunked", shape, "f8", chunks=(8, 8), fillvalue=-1)[100, 200] = 5
        file.create_dataset("contiguous", shape, "f8", fillvalue=2)
        layout = h5py.VirtualLayout(shape, "f8")
        layout[0] = h5py.VirtualSource(file["chunked"])[100]
        file.create_virtual_dataset("virtual", layout)
    store = converted(path)[0]
    with h5py.File(path) as file:
        for name in file:
            np.testing.assert_array_equal(store[name], file[name])


@pytest.mark.parametrize("chunks", [None, (1000,)])
def test_more_than_a_terabyte_of_fill_values_is_refused_as_such(path, chunks):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (2**41,), "u1", chunks=chunks, maxshape=chunks and (None,))
    with pytest.raises(rs.Error, match=r"x: 2\.2 TB of it were never written"):
        converted(path)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_fill_value_that_is_never_written_is_not_read(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_chunk((2,)), options.set_fill_value(np.array(7))
        options.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_I64LE, h5py.h5s.create_simple((6,)), options)
        file["x"][:2] = 1
    assert assert_agrees(path)[0]["x"][:].tolist() == [1, 1, 0, 0, 0, 0]
