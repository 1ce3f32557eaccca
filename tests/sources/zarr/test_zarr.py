import json
import pickle
import shutil
import zipfile

import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import reshape_store as rs
from reshape_store.api.reading import info
from reshape_store.io.location import LocalPath
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.load import load_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.sources.zarr.source import ZarrSource
from reshape_store.system.budget import Budget
from tests.io.servers import Web, serving
from tests.support import convert_small, run
from tests.test_docs import blocks

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")

GRID = np.arange(35.0).reshape(5, 7)
ARRAYS = {
    "grid": GRID,
    "big_endian": GRID.astype(">i2"),
    "flags": GRID > 9,
    "complex": GRID * 1j,
    "single": np.array(2.5, "f2"),
    "empty": np.zeros((0, 3), "u1"),
    "fixed": np.array([["a", "ünï"], ["", "b"]]),
    "bytes": np.array([b"a", b"\xffb"]),
    "strings": np.array(["a", "", "ünï" * 9], np.dtypes.StringDType()),
    "times": np.array(["2020-01-01T01", "NaT"], "M8[s]"),
    "durations": np.array([1, 2], "m8[ms]"),
}


def write(path, version=3):
    root = zarr.open_group(path, mode="w", zarr_format=version, attributes={"by": {"who": ["x", 1]}})
    for name, values in ARRAYS.items():
        root.create_array(f"all/{name}", data=values, chunks=(2,) * values.ndim, attributes={"unit": name})
    root.create_array("table", data=np.array([(1, 2.5), (3, 4.5)], [("a", "i1"), ("b", "f8")]))
    root.create_array("holes", shape=(6, 6), chunks=(2, 2), dtype="u2", fill_value=65535)[2:4, 1:3] = 1
    if version == 2:
        root.create_array("other", data=GRID, chunks=(2, 3), order="F", filters=[numcodecs.Delta("f8")])
    else:
        transposed = [zarr.codecs.TransposeCodec(order=(1, 0))]
        root.create_array("other", data=GRID, chunks=(2, 2), shards=(4, 4), filters=transposed)
    return path


def assert_equal_to_zarr(found, path):
    root = zarr.open_group(path, mode="r")
    assert found.attrs == root.attrs.asdict() and set(found) == set(root)
    for name in (*(f"all/{each}" for each in ARRAYS), "holes", "other"):
        expected = np.asarray(root[name][...])
        values = np.asarray(found[name]) if expected.ndim else np.asarray(found[name], expected.dtype)
        assert (values.shape, values.tolist()) == (expected.shape, expected.tolist()), name
        assert expected.dtype.kind in "SUT" or values.dtype == expected.dtype.newbyteorder("=")
    assert found["all/grid"].attrs == {"unit": "grid"}
    assert rs.to_python(found["table"]["b"]) == root["table"][:]["b"].tolist()


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_equals_what_zarr_python_reads(tmp_path, version):
    source = write(tmp_path / "a.zarr", version)
    assert convert_small(source, tmp_path / "b.zarr", batch=64)["format"] == "zarr"
    assert_equal_to_zarr(rs.open(tmp_path / "b.zarr"), source)
    assert_equal_to_zarr(rs.load(source), source)
    assert rs.verify(tmp_path / "b.zarr", source)["left_out"] == []
    assert np.array_equal(rs.load(source / "other")["data"], GRID)
    assert list(rs.load(source, select="holes")) == ["holes"]
    for refused in (rs.open, info):
        with pytest.raises(
            rs.Error, match=r"a\.zarr: it is a Zarr store that another tool wrote; convert it"
        ):
            refused(source)
    for destination, message in ((None, "never replaced"), (source / "c.zarr", "inside the store")):
        with pytest.raises(rs.Error, match=message):
            rs.convert(source, destination, overwrite=True)


@pytest.mark.parametrize(("version", "name", "inside"), [(2, "a.zip", "a.zarr/"), (3, "a.zarr.zip", "")])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip(tmp_path, version, name, inside, compression):
    source = write(tmp_path / "a.zarr", version)
    with zipfile.ZipFile(tmp_path / name, "w", compression) as archive:
        for file in source.rglob("*"):
            archive.write(file, inside + str(file.relative_to(source)))
    rs.convert(tmp_path / name, tmp_path / "b.zarr")
    assert_equal_to_zarr(rs.open(tmp_path / "b.zarr"), source)
    assert info(tmp_path / "b.zarr")["source_changed"] is False
    with pytest.raises(rs.Error, match="another tool wrote"):
        rs.open(tmp_path / name)


@pytest.mark.parametrize(("version", "name"), [(2, "a"), (3, "a.zarr")])
def test_a_url(tmp_path, version, name):
    source, store = write(tmp_path / name, version), tmp_path / "b.zarr"
    with serving(Web(tmp_path)) as web:
        url = f"{web.url}/{name}"
        with pytest.raises(rs.Error, match="no consolidated metadata"):
            rs.load(url)
        zarr.consolidate_metadata(source)
        rs.convert(url, store)
        assert_equal_to_zarr(rs.open(store), source)
        assert rs.analyze(f"{url}/holes")["sources"][0]["format"] == "zarr"
        zarr.open_array(source / "holes")[0, 0] = 5
        with pytest.raises(rs.Error, match="exists already"):
            rs.convert(url, store, resume=True)
        # A chunk that the server withholds is not a missing one.
        web.admits = lambda request: not request.path.endswith(("holes/0.0", "holes/c/0/0"))
        with pytest.raises(rs.Error, match="403"):
            rs.load(url, select="holes")


@pytest.mark.parametrize("dtype", ["i4", "T"])
@pytest.mark.parametrize("chunks", [(9, 2, 3), (1, 1, 4), (1, 10, 2), (4, 10, 11), (2, 3, 50), (20, 20, 20)])
def test_any_chunks_and_range_with_little_memory(tmp_path, chunks, dtype):
    values = np.arange(990).reshape(9, 10, 11).astype(dtype)
    zarr.create_array(tmp_path / "a", data=values, chunks=chunks, compressors=None)
    path, scale = LocalPath(tmp_path / "a"), 1 if dtype == "i4" else 64
    with Session(Budget(batch=128 * scale, work_memory=2400 * scale)) as session:
        stream = ZarrSource(path, path, session).root().open(0)
        for start, stop in ((0, 990), (7, 8), (115, 700)):
            found = [each for batch in stream.read(start, stop) for each in rs.to_python(batch)]
            assert found == values.ravel()[start:stop].tolist()
            if (start, dtype) == (0, "i4"):
                assert session.bytes_read == path.identity().size


def test_many_tiny_chunks_become_a_few_files(tmp_path):
    version2_array(tmp_path / "a.zarr", shape=[2400], dtype="<i8")
    for at, chunk in enumerate(np.arange(1, 2401).reshape(-1, 2)):
        chunk.tofile(tmp_path / "a.zarr" / str(at))
    (finding,) = rs.analyze(tmp_path / "a.zarr")["sources"][0]["findings"]
    assert (finding["code"], finding["level"], finding["objects"]) == ("many-chunks", "warning", 1200)
    assert finding["command"].endswith("a.converted.zarr")
    assert rs.convert(tmp_path / "a.zarr", tmp_path / "b.zarr")["files"] == 3
    assert np.array_equal(rs.open(tmp_path / "b.zarr")["data"], np.arange(1, 2401))


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_reads_the_same_after_conversion(tmp_path, version):
    xr.Dataset(
        {
            "packed": (("time", "x"), [[280.0, np.nan], [281.5, 279.0]]),
            "floats": ("x", np.array([np.nan, 1], "f4"), {"units": "m", "valid_max": 0}),
            "marked": ("x", [np.nan, 1.0]),
            "counts": ("x", np.array([65535, 0], "u2")),
            "flags": ("x", [True, False]),
            "words": ("x", np.array(["ünï", ""], object)),
            "raw": ("x", [b"ab", b"c"]),
            "span": ("x", pd.to_timedelta(["1h", None])),
            "flag": True,
            "name": "run",
        },
        {"time": pd.to_datetime(["2020-01-01", "2021-05-06"]), "x": ["a", "bc"], "height": 2.0},
        {"title": "t"},
    ).to_zarr(
        tmp_path / "a.zarr",
        zarr_format=version,
        encoding={
            "packed": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 280.0, "_FillValue": -1},
            "marked": {"_FillValue": -9999.0},
        },
    )
    rs.convert(tmp_path / "a.zarr", tmp_path / "b.zarr")
    rs.verify(tmp_path / "b.zarr", tmp_path / "a.zarr")
    xr.testing.assert_equal(*(xr.open_zarr(tmp_path / name, chunks=None) for name in ("b.zarr", "a.zarr")))
    for found in (rs.open(tmp_path / "b.zarr"), rs.load(tmp_path / "a.zarr")):
        assert np.ma.asarray(rs.to_python(found["packed"])).tolist() == [[280.0, None], [281.5, 279.0]]
        assert list(rs.to_python(found["counts"])) == [65535, 0]
        np.testing.assert_array_equal(found["floats"].values, [np.nan, 1])


def version2_array(path, **metadata):
    path.mkdir(parents=True)
    plain = {"shape": [2], "chunks": [2], "dtype": "|O", "fill_value": 0, "order": "C", "zarr_format": 2}
    (path / ".zarray").write_text(json.dumps(plain | {"compressor": None, "filters": None} | metadata))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("place", ["object filter", "filter", "compressor", "codec", "shard"])
def test_the_pickle_codec_is_refused(tmp_path, place):
    source, codec = tmp_path / "a.zarr", {"id": "pickle"}
    if place in ("codec", "shard"):
        zarr.create_array(source, data=np.arange(2), chunks=(1,), shards=(2,))
        document = json.loads((source / "zarr.json").read_text())
        holder = document if place == "codec" else document["codecs"][0]["configuration"]
        holder["codecs"].append({"name": "numcodecs.zlib", "configuration": codec})
        (source / "zarr.json").write_text(json.dumps(document))
    else:
        codecs = {"compressor": codec} if place == "compressor" else {"filters": [codec]}
        version2_array(source, dtype="|O" if place == "object filter" else "<i8", **codecs)
    (source / ("c/0" if place in ("codec", "shard") else "0")).write_bytes(
        pickle.dumps(Trap(tmp_path / "ran"))
    )
    with pytest.raises(rs.Error, match="data: its codec is pickle"):
        rs.load(source)
    assert not (tmp_path / "ran").exists()


def test_what_only_zarr_python_2_reads(tmp_path):
    rows, codec = np.array([np.array([1.5, 2]), np.array([3.0])], object), numcodecs.VLenArray("<f8")
    version2_array(tmp_path / "rows", shape=[3], filters=[codec.get_config()])
    (tmp_path / "rows/0").write_bytes(codec.encode(rows))
    assert [list(each) for each in rs.load(tmp_path / "rows")["data"]] == [[1.5, 2], [3], []]
    version2_array(tmp_path / "nested", shape=[1, 2], chunks=[1, 2], dtype="|u1")
    (tmp_path / "nested/0").mkdir()
    (tmp_path / "nested/0/0").write_bytes(b"\1\2")
    assert np.array_equal(rs.load(tmp_path / "nested")["data"], [[1, 2]])


def test_damage_and_other_files_are_named(tmp_path):
    source = write(tmp_path / "a.zarr")
    (source / "holes/notes.txt").write_text("x")
    (source / "all/loop").symlink_to("..")
    rs.convert(source, tmp_path / "b.zarr")
    with pytest.raises(rs.Error, match=r"only a part .*holes/notes\.txt"):
        rs.verify(tmp_path / "b.zarr", source)
    (source / "all/grid/c/1/1").write_bytes(b"junk")
    with pytest.raises(rs.Error, match="all/grid: zarr-python cannot read one of its chunks"):
        rs.convert(source, tmp_path / "c.zarr")
    skipped = rs.convert(source, tmp_path / "c.zarr", skip_unreadable=True)["skipped"]
    assert [each["path"] for each in skipped] == ["all/grid"]
    version2_array(tmp_path / "huge", shape=[2**40], chunks=[1], dtype="|u1")
    with pytest.raises(rs.Error, match="limit"):
        load_source(tmp_path / "huge", Options(), Session())


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (2,)}], ids=str)
def test_a_damaged_count_of_strings_takes_no_memory(tmp_path, options):
    source, words = tmp_path / "a.zarr", np.array(["a", "bc"], "T")
    zarr.create_array(source, data=words, chunks=(2,), compressors=None, **options)
    assert rs.to_python(rs.load(source)) == {"data": ["a", "bc"]}
    (chunk,) = (each for each in source.rglob("0") if each.is_file())
    chunk.write_bytes((20_000_000).to_bytes(4, "little") + chunk.read_bytes()[4:])
    with pytest.raises(rs.Error, match=r"data: .* too short for the 20,000,000 strings"):
        rs.load(source)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shards": (10,)},
        {"compressors": zarr.codecs.GzipCodec()},
        *(
            {"zarr_format": 2, "compressors": name and {"id": name}}
            for name in (None, "blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd")
        ),
    ],
    ids=str,
)
def test_a_huge_chunk_of_strings_is_refused_with_its_size(tmp_path, options, monkeypatch):
    words = [f"{at:05}" * 20_000 for at in range(10)]
    zarr.create_array(source := tmp_path / "a.zarr", data=np.array(words, "T"), chunks=(10,), **options)
    assert rs.to_python(rs.load(source)) == {"data": words}
    for codec in (numcodecs.Zstd, numcodecs.GZip, numcodecs.Blosc, numcodecs.Zlib):
        monkeypatch.setattr(codec, "decode", lambda *_: pytest.fail("it was inflated"))
    with pytest.raises(rs.Error, match=r"data: a chunk of 1(\.0)? MB needs"):
        convert_source(
            source, tmp_path / "b", Options(), Session(Budget(work_memory=1 << 20, memory=1 << 27))
        )


def test_long_strings_are_decoded_a_few_at_a_time(tmp_path, monkeypatch):
    words = [f"{at:05}" * 2000 for at in range(300)]
    zarr.create_array(source := tmp_path / "a.zarr", data=np.array(words, "T"), chunks=(10,))
    counts, read = [], zarr.Array.__getitem__
    monkeypatch.setattr(
        zarr.Array, "__getitem__", lambda *both: counts.append(len(got := read(*both))) or got
    )
    loaded = load_source(source, Options(), Session(Budget(batch=1 << 18, work_memory=1 << 20)))
    assert rs.to_python(loaded) == {"data": words}
    assert (sum(counts), max(counts) <= 30) == (300, True)


def test_each_and_stage_notice_a_changed_chunk(tmp_path, monkeypatch):
    monkeypatch.delenv("RESHAPE_STORE_CACHE", raising=False)
    source, store = tmp_path / "in/a.zarr", tmp_path / "out/a.zarr"
    array = zarr.create_array(source, data=GRID, chunks=(2, 7), zarr_format=2)
    (tmp_path / "scratch").mkdir()

    def update():
        done = json.loads(run("convert", "--each", source.parent, store.parent, "--json", check=True).stdout)
        with rs.stage(source, convert=True, keep=True, scratch=tmp_path / "scratch") as copy:
            assert copy.is_relative_to(tmp_path / "scratch")
            assert np.array_equal(rs.open(copy)["data"], array[:])
        assert np.array_equal(rs.open(store)["data"], array[:])
        return len(done["converted"]), len(done["fresh"])

    assert (update(), update()) == ((1, 0), (0, 1))
    array[4, 0] = -1
    assert info(store)["source_changed"] is True
    assert update() == (1, 0)
    (source / "0.0").unlink()
    assert update() == (1, 0)
    shutil.rmtree(store)
    assert rs.convert(source, store, stage="always", scratch=tmp_path / "scratch")["staging"]["staged"]
    assert np.array_equal(rs.open(store)["data"], array[:])


def test_the_example_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("docs/zarr.md", "python")), {})
    assert (tmp_path / "ours.zarr").is_dir()
