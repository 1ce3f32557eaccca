import bz2
import gzip
import importlib.util
import json
import pickle
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numcodecs import Zstd

import reshape_store as rs
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.store.checkpoint import Checkpoint
from reshape_store.store.geometry import Sizes
from reshape_store.system.budget import Budget
from tests.support import CORPUS, data_files, need, run


@pytest.mark.parametrize("dtype", ["float32", "Float64", "uint8", "int64", "complex64", ">f4", ">i2", "<u2"])
@pytest.mark.parametrize("columns", [None, 1, 7])
def test_numbers_equal_numpys_reading(tmp_path, dtype, columns):
    values = np.arange(70).astype(dtype.lower())
    values.tofile(tmp_path / "x.bin")
    rs.convert(tmp_path / "x.bin", format="raw", dtype=dtype, columns=columns)
    stored = zarr.open_array(tmp_path / "x.zarr/data")[:]
    np.testing.assert_array_equal(stored, values.reshape(-1, columns) if columns else values)
    assert stored.dtype == values.dtype.newbyteorder("=")


@pytest.mark.parametrize("columns", [100, 1_500_000])
def test_many_batches_and_rows_longer_than_one(tmp_path, columns):
    values = np.random.default_rng(0).random(3_000_000, np.float32).reshape(-1, columns)
    values.tofile(tmp_path / "x.bin")
    options = {"format": "raw", "dtype": np.float32, "columns": columns}
    rs.convert(tmp_path / "x.bin", **options)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "x.zarr/data")[:], values)
    np.testing.assert_array_equal(rs.load(tmp_path / "x.bin", **options)["data"], values)


def test_verify_replays_the_options(tmp_path):
    source, store = tmp_path / "x.bin", tmp_path / "x.zarr"
    np.arange(12, dtype=">i4").tofile(source)
    assert run("convert", source, "--from", "raw", "--dtype", ">i4", "--columns", 3).returncode == 0
    options = json.loads(run("info", store, "--json").stdout)["options"]
    assert (options["format"], options["dtype"], options["columns"]) == ("raw", ">i4", 3)
    rs.verify(store, source)
    np.arange(1, 13, dtype=">i4").tofile(source)
    with pytest.raises(rs.Error, match="differs"):
        rs.verify(store, source)


def test_a_size_that_does_not_divide_gives_the_remainder(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(812))
    done = run("convert", tmp_path / "x.bin", "--from", "raw", "--dtype", "float32", "--columns", 100)
    assert done.returncode == 1
    assert "x.bin: its 812 bytes are 2 rows of 400 bytes, with a remainder of 12 bytes" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x.bin"]


def test_a_headerless_file_is_shown_the_options(tmp_path):
    np.arange(100, dtype=np.float32).tofile(tmp_path / "x.bin")
    done = run("convert", tmp_path / "x.bin")
    assert done.returncode == 1
    assert "--from raw --dtype float32" in done.stderr
    assert "--from edges --dtype int32" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "raw"}, "needs dtype="),
        ({"format": "csv"}, "one of raw, edges, libsvm"),
        ({"format": "raw", "dtype": "float"}, "float32"),
        ({"format": "raw", "dtype": object}, "float32"),
        ({"format": "edges", "dtype": "float32"}, "edges takes int8"),
        ({"format": "raw", "dtype": "int32", "nodes": 3}, "nodes= applies to format='edges'"),
        ({"format": "raw", "dtype": "int32", "columns": 0}, "whole number from 1"),
        ({"one_based": True}, "one_based= applies to format='edges' or libsvm, not to jld2"),
        ({"format": "raw", "dtype": "uint8"}, "it has a header"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(rs.Error, match=message):
        rs.load(CORPUS / "ragged.jld2", **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("edges.txt", b"a b\nb c\nc d\nd e\nf g\nh 1\n", "it is text|not an edge"),
        ("edges.gz", gzip.compress(bytes(64), mtime=0), "gzipped"),
        ("edges.npy", b"\x93NUMPY" + bytes(122), "it has a header"),
        ("edges.npz", b"PK\x03\x04" + bytes(124), "it has a header"),
        ("edges.bz2", bz2.compress(bytes(64)), "compressed with bzip2; unpack"),
        ("edges.zst", Zstd().encode(bytes(64)), "compressed with zstd; unpack"),
        ("edges.bin", b"", "empty"),
    ],
)
@pytest.mark.parametrize("kind", ["raw", "edges"])
def test_files_that_are_not_bare_numbers_are_refused(tmp_path, kind, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(rs.Error, match=message):
        rs.load(tmp_path / name, format=kind, dtype="int32")


@pytest.mark.parametrize("kind", ["raw", "edges", "libsvm"])
def test_a_conversion_that_was_cut_off_is_resumed(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(Checkpoint, "is_busy", False)
    source, ids = tmp_path / "x", np.random.default_rng(0).integers(500, size=(3000, 2), dtype=np.int32)
    source.write_bytes(
        b"".join(b"%d %d:1\n" % tuple(row) for row in ids) if kind == "libsvm" else ids.tobytes()
    )
    options, calls = Options(format_options=FormatOptions(kind, None if kind == "libsvm" else "int32")), []

    def convert(name, **more):
        session = Session(Budget(batch=1024, work_memory=40_000))
        convert_source(source, tmp_path / name, options, session, sizes=Sizes(256, 2048), **more)

    def stop(done, total):
        calls.append(done)
        if len(calls) == 15:
            raise SystemExit

    convert("whole")
    with pytest.raises(SystemExit):
        convert("resumed", progress=stop)
    convert("resumed", resume=True)
    assert data_files(tmp_path / "resumed") == data_files(tmp_path / "whole")


def test_a_tree_of_raw_files(tmp_path):
    (tmp_path / "in").mkdir()
    np.arange(6, dtype=np.int32).tofile(tmp_path / "in" / "a.bin")
    done = run("convert", tmp_path / "in", tmp_path / "out", "--each", "--from", "raw", "--dtype", "int32")
    assert done.returncode == 0, done.stderr
    assert rs.to_python(rs.open(tmp_path / "out" / "a.bin.zarr")) == {"data": [0, 1, 2, 3, 4, 5]}


CSV = "ville;température;note\n" + "Zürich;12,5;été\nGenève;9,25;hiver\n" * 4


def padded(content):
    """To a whole number of edges, so that the size gives nothing away."""
    return content + b"\n" * (-len(content) % 8)


TEXTS = {
    **{name: padded(CSV.encode(name)) for name in ("utf-8", "utf-8-sig", "cp1252")},
    **{name: (CSV * 4)[:255].encode(name) for name in ("utf-16", "utf-32")},
    "gbk": padded("城市,温度\n北京,12\n上海,18\n".encode("gbk")),
    "no numbers": padded("ville,pays\nZürich,Suisse\nKöln,Allemagne\n".encode("cp1252")),
    "long line": padded(",".join(f"column{at}" for at in range(2000)).encode()),
}


def assert_refused(path, message, as_edges=None):
    """As numbers, as edges, and with no options, where --from raw must not be suggested."""
    for format_options in ({"format": "raw", "dtype": "float16"}, {"format": "edges", "dtype": "uint8"}, {}):
        is_edges = as_edges and format_options.get("format") == "edges"
        with pytest.raises(rs.Error, match=as_edges if is_edges else message) as refusal:
            rs.load(path, **format_options)
        assert "format='raw'" not in str(refusal.value)


@pytest.mark.parametrize("name", TEXTS)
def test_text_in_any_encoding_is_not_numbers(tmp_path, name):
    (tmp_path / "x").write_bytes(TEXTS[name])
    assert_refused(
        tmp_path / "x", "t is text", as_edges="is not an edge|UTF-16 or UTF-32 text|more than 1,000 fields"
    )
    assert rs.load(tmp_path / "x", format="raw", dtype="uint8")["data"].values.tobytes() == TEXTS[name]


@pytest.mark.parametrize("protocol", range(2, 6))
@pytest.mark.parametrize(
    "value", [np.arange(9.0), {"a": [1.5]}, [1, 2], (1, 2, 3), "text"], ids=lambda v: type(v).__name__
)
def test_a_pickle_is_not_numbers(tmp_path, protocol, value):
    (tmp_path / "x").write_bytes(pickle.dumps(value, protocol))
    for format, dtype in (("raw", "float16"), ("edges", "uint8")):
        with pytest.raises(rs.Error, match=r"it is a Python pickle.*leave out format"):
            rs.load(tmp_path / "x", format=format, dtype=dtype)


@pytest.mark.parametrize("kind", ["Parquet", "Feather", "ORC"])
def test_a_table_of_another_format_is_not_numbers(tmp_path, kind):
    need(importlib.util.find_spec("pyarrow"), "pyarrow")
    getattr(pd.DataFrame({"a": [1.5, 2]}), f"to_{kind.lower()}")(tmp_path / "x")
    for format in ("raw", "edges", None) if kind == "ORC" else ("raw", "edges"):
        with pytest.raises(rs.Error, match=f"{kind} file"):
            rs.load(tmp_path / "x", format=format, dtype="int32")


def test_containers_are_not_numbers_whatever_their_suffix(tmp_path):
    (tmp_path / "x").write_bytes(gzip.compress(bytes(64)))
    assert_refused(tmp_path / "x", "t is gzipped")
    with tarfile.open(tmp_path / "y", "w") as archive:
        archive.add(tmp_path / "x", "x")
    assert_refused(tmp_path / "y", "with tar; unpack it first")
    h5py.File(tmp_path / "z", "w", userblock_size=4096).close()
    with pytest.raises(rs.Error, match="it has a header"):
        rs.load(tmp_path / "z", format="raw", dtype="uint8")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "int32"])
def test_numbers_are_not_taken_for_text(tmp_path, dtype):
    random = np.random.default_rng(0)
    samples = [np.full(64, value / 100) for value in range(0, 20_000, 397)]
    samples += [np.full(64, 0.01), np.resize([0.01, 0.02, 0.04, 172.4], 64)]
    samples += [random.normal(size=64) * 10.0**power for power in range(-6, 4)]
    for values in samples:
        values.astype(dtype).tofile(tmp_path / "x")
        found = rs.load(tmp_path / "x", format="raw", dtype=dtype)["data"]
        np.testing.assert_array_equal(found, values.astype(dtype))
