"""Arrays, archives and folders, against what NumPy and SciPy read."""

import io
import json
import os
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
import zarr

import reshape_store as rs
from reshape_store.io.identity import identify
from tests.numpy_support import assert_identical, assert_same, converted, converted_within, objects, plain
from tests.support import run, shared_files

NUMBERS = [
    "?",
    "i1",
    "u1",
    "<i2",
    ">i2",
    "u4",
    ">i8",
    "u8",
    "f2",
    ">f4",
    "f8",
    "c8",
    ">c16",
    "M8[ns]",
    ">M8[D]",
    "m8[5s]",
]
STRUCT = np.dtype(
    [("id", ">i4"), ("name", "U5"), ("pos", "f4", (2, 3)), ("tags", "S2", (2,)), ("in", [("é", "M8[s]")])],
    align=True,
)


def noise(shape, dtype, seed=0):
    """Any bits, so NaNs with payloads too."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    count = int(np.prod(shape)) * dtype.itemsize
    return random.integers(0, 2 if dtype.kind == "b" else 256, count, np.uint8).view(dtype).reshape(shape)


def structs(shape):
    table = np.zeros(shape, STRUCT)
    numbers = np.arange(table.size).reshape(shape)
    table["id"], table["name"], table["in"]["é"] = numbers, np.strings.add("ü", numbers.astype("U4")), numbers
    table["pos"], table["tags"] = np.random.default_rng(0).random((*shape, 2, 3)), [b"a", b"\0b"]
    return table


@pytest.mark.parametrize("path", shared_files("public/npy/*"))
def test_public_files_agree_with_numpy_or_name_the_pickled_class(path, tmp_path):
    if "objarr" in path.name:
        with pytest.raises(rs.Error, match=r"holds builtins\.x?range, which is not plain data"):
            rs.convert(path, tmp_path / "out")
        return
    rs.convert(path, tmp_path / "out")
    rs.verify(tmp_path / "out", path)
    with pytest.warns() if "python2" in path.name else np.errstate():
        expected = np.load(path, allow_pickle=True, encoding="latin1")
    if isinstance(expected, np.ndarray):
        expected = {"data": expected}
    elif "format" in expected:
        expected = {"data": scipy.sparse.load_npz(path)}
    assert_same(rs.open(tmp_path / "out"), expected)
    assert rs.analyze(path)["sources"][0]["plan"]["variables"]


@pytest.mark.parametrize("dtype", NUMBERS)
def test_numbers_keep_their_bits_and_shape_in_either_order(dtype, tmp_path):
    shapes = [(0,), (7,), (5, 0), (3, 4), (2, 1, 3, 4)]
    arrays = {f"{order}{shape}": noise(shape, dtype).copy(order) for shape in shapes for order in "CF"}
    np.savez(tmp_path / "a.npz", **arrays)
    store = converted(tmp_path / "a.npz")
    for name, array in arrays.items():
        assert_identical(store[name], array)


@pytest.mark.parametrize(
    "array",
    [
        np.array(["", "a", "a\0b", "ünï", "😀x", "\udcff"]),
        np.array([["a", "bb"], ["ccc", "é"]], ">U3").T,
        np.array([b"", b"a\0b", b"\xff"]),
        np.array([b"ab\0", b"\0\0\0"], "V3"),
        np.array(["a", "a much longer string than fits inline"], np.dtypes.StringDType()),
        np.array("one"),
        np.array(2.5, "f4"),
        np.array(np.datetime64("2024-02-29")),
        np.array(["NaT"], "M8"),
        np.zeros(0, "U3"),
        structs((5,)),
        structs((0,)),
        structs((3, 4)).T,
        structs(()),
        np.zeros(3, [(("a title", "x"), "i2")]),
        np.zeros(3, [("列", "i2")]),
        np.zeros(2, [(f"field_{at}", "u1") for at in range(600)]),
    ],
    ids=lambda array: f"{str(array.dtype)[:12]}{array.shape}",
)
@pytest.mark.filterwarnings("ignore:Stored array in format", "ignore:Custom dtypes")
def test_other_dtypes(array, tmp_path):
    np.save(tmp_path / "a.npy", array)
    assert_same(converted(tmp_path / "a.npy")["data"], array)


def test_long_doubles_read_back_exactly(tmp_path):
    array = np.array([1, 2, np.inf], np.longdouble) / 3
    np.save(tmp_path / "a.npy", array)
    found = rs.to_python(converted(tmp_path / "a.npy")["data"])
    assert [np.longdouble(str(each) if isinstance(each, Decimal) else each) for each in found] == list(array)


def test_a_structured_array_becomes_columns_that_zarr_reads(tmp_path):
    np.save(tmp_path / "a.npy", table := structs((1000,)))
    converted_within(tmp_path / "a.npy", batch=1000, held=1000)
    assert_identical(zarr.open_array(tmp_path / "a.npy.zarr/data/id")[:], table["id"])
    assert_identical(zarr.open_array(tmp_path / "a.npy.zarr/data/pos")[:], table["pos"])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_large_members_stream(save, tmp_path):
    arrays = {"c": noise((300, 400), "f8"), "f": noise((300, 400), "f4").T, "s": structs((70, 80)).T}
    arrays["rows"] = objects([noise(at % 50, "i4", at) for at in range(4000)])
    save(tmp_path / "a.npz", **arrays)
    store, _ = converted_within(tmp_path / "a.npz", batch=20_000, held=100_000)
    assert_identical(store["c"], arrays["c"])
    assert_identical(store["f"], arrays["f"])
    assert_same(store["s"], arrays["s"])
    assert_identical(store["rows"].values, np.concatenate(arrays["rows"]))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_thousand_members_become_one_column_with_few_reads_and_files(save, tmp_path):
    rows = [noise((at % 7, 3), "f4", at).copy("CF"[at % 2]) for at in range(1000)]
    save(tmp_path / "a.npz", *rows, note="text")
    store, session = converted_within(tmp_path / "a.npz", batch=4 << 20, held=0, gap=128 << 10)
    assert list(store) == [*(f"arr_{at}" for at in range(1000)), "note"]
    assert_identical(store.rows.values, np.concatenate(rows))
    assert session.files[0].reads < 20
    assert sum(path.is_file() for path in (tmp_path / "a.npz.zarr").rglob("*")) < 20


def test_members_of_very_different_sizes_are_rows_of_one_column(tmp_path):
    rows = [noise((size, 2), "i2", size).copy("F") for size in (0, 5, 90_000, 3, 0, 70_000, 70_001, 1, 2)]
    np.savez_compressed(tmp_path / "a.npz", *rows)
    store, _ = converted_within(tmp_path / "a.npz", batch=5000, held=50_000)
    assert_identical(store.rows.values, np.concatenate(rows))


def test_the_format_is_told_by_content(tmp_path):
    with (tmp_path / "a.jld2").open("wb") as file:
        np.savez(file, x=[1, 2])
    assert rs.convert(tmp_path / "a.jld2")["format"] == "npz"


def test_arrays_that_were_saved_one_after_another_all_arrive(tmp_path):
    arrays = [np.arange(3), objects([[1], "a"]), np.eye(2)]
    with (tmp_path / "a.npy").open("wb") as file:
        for array in arrays:
            np.save(file, array)
        file.write(b"junk")
    assert "4 bytes after its array" in rs.convert(tmp_path / "a.npy")["warnings"][0]
    assert_same(rs.open(tmp_path / "a.zarr")["data"], {f"arr_{at}": each for at, each in enumerate(arrays)})


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("shape", [(30, 48), (4, 0)])
def test_sparse_archives_and_pickles_keep_their_shape(format, shape, tmp_path):
    random = np.random.default_rng(0)
    dense = (random.random(shape) * (random.random(shape) < 0.2)).astype("f4")
    matrix = scipy.sparse.csr_array(dense)
    matrix = matrix.tobsr((2, 3)) if format == "bsr" else matrix.asformat(format)
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    np.save(tmp_path / "a.npy", objects([matrix], ()))
    for name in ("a.npz", "a.npy"):
        store, _ = converted_within(tmp_path / name, batch=256, held=2000)
        assert store["data"].layout == "sparse"
        assert_identical(rs.to_python(store["data"]).toarray(), dense)


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    ("indices", "indptr"), [([0, 2], [0, 1, 2]), ([0, -1], [0, 1, 2]), ([0, 1], [0, 3, 2])]
)
def test_a_sparse_archive_whose_parts_do_not_fit_is_refused(format, indices, indptr, tmp_path):
    np.savez(tmp_path / "a.npz", format=format, shape=[2, 2], data=[1.0, 2.0], indices=indices, indptr=indptr)
    with pytest.raises(rs.Error, match=r"a\.npz: data: .*sparse matrix"):
        rs.convert(tmp_path / "a.npz")


def test_a_folder_is_keyed_in_numeric_order(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    rows = [noise(at % 9, "f8", at) for at in range(1000)]
    for at, row in enumerate(rows):
        np.save(folder / f"s{at}.npy", row)
    (folder / "._s1.npy").write_bytes(b"from macOS")
    (folder / "README").write_text("hello")
    result = rs.convert(folder)
    assert result["files"] < 20
    assert "'README'" in result["warnings"][0]
    rs.verify(tmp_path / "samples.zarr", folder, partial=True)
    store = rs.open(tmp_path / "samples.zarr")
    assert list(store) == [f"s{at}" for at in range(1000)]
    assert_identical(store.rows.values, np.concatenate(rows))


def test_a_folder_may_hold_folders_archives_pickles_and_its_own_store(tmp_path):
    expected = {"npz": {}, "pickles": {}}
    for name in expected:
        (tmp_path / name).mkdir()
    for at in range(10):
        sample = expected["npz"][f"{at:02}"] = expected["pickles"][f"{at:02}"] = {
            "x": np.arange(at),
            "y": at / 2,
        }
        np.savez_compressed(tmp_path / f"npz/{at:02}.npz", **sample)
        np.save(tmp_path / f"pickles/{at:02}.npy", sample)
    before = identify(tmp_path)
    assert run("convert", ".", cwd=tmp_path).returncode == 0
    assert identify(tmp_path) == before
    store = rs.open(tmp_path / "data.zarr")
    assert_same(store, expected)
    assert store["npz"].rows["x"].layout == store["pickles"].rows["x"].layout == "csr"


def test_a_folders_identity_follows_every_member(tmp_path):
    for name in "abc":
        np.save(tmp_path / name, np.zeros(3))
    seen = [identify(tmp_path)]
    np.save(tmp_path / "a.npy", np.ones(3))
    os.utime(tmp_path / "a.npy", ns=(1, 1))
    seen.append(identify(tmp_path))
    (tmp_path / "b.npy").rename(tmp_path / "d.npy")
    seen.append(identify(tmp_path))
    (tmp_path / "d.npy").unlink()
    assert len({*seen, identify(tmp_path)}) == 4


def test_a_bad_member_of_a_folder_is_named_and_can_be_skipped(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for at in range(12):
        np.save(folder / str(at), np.arange(at))
    os.truncate(folder / "7.npy", 140)
    (folder / "12.npy").symlink_to("nowhere")
    with pytest.raises(rs.Error, match=r"in: (7: it is cut short|12: .*cannot open it)"):
        rs.convert(folder)
    assert {each["path"] for each in rs.convert(folder, skip_unreadable=True)["skipped"]} == {"7", "12"}
    assert len(rs.open(tmp_path / "in.zarr")) == 11


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", [noise(500, "f8"), noise((300, 400), "f8"), noise((300, 400), "f8").T])
def test_a_flipped_bit_in_an_archive_is_noticed(save, array, tmp_path):
    save(tmp_path / "a.npz", x=array)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(rs.Error, match=r"a\.npz: x: .*damaged"):
        rs.convert(tmp_path / "a.npz")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.npz"]


@pytest.mark.parametrize(
    ("descr", "shape"),
    [
        ("'<f8'", "(-1,)"),
        ("'<f8'", f"({10**30},)"),
        ("'M8[0s]'", "(1,)"),
        ("'M8[s/0]'", "(1,)"),
        ("3", "()"),
        ("__import__('os').abort()", "()"),
        ("[" * 500 + "]" * 500, "()"),
        ("'<U0'", f"({10**15},)"),
        (f"[('a', [('b', '|S0')], ({2**30},))]", "(100000,)"),
    ],
    ids=range(9),
)
def test_a_bad_header_is_refused(descr, shape, tmp_path):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + bytes(8))
    with pytest.raises(
        rs.Error, match=r"a\.npy: data: its (header is damaged|repeated, computed or unwritten)"
    ):
        rs.load(tmp_path / "a.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, lambda file, x, y: np.save(file, y)])
@pytest.mark.filterwarnings("ignore:.*left out")
def test_damage_anywhere_gives_an_error_of_ours_or_a_result(save, tmp_path):
    save(file := io.BytesIO(), x=np.arange(4), y=structs((2,)))
    whole, random, path = file.getvalue(), np.random.default_rng(0), tmp_path / "a"
    for size in range(1, len(whole), 13):
        path.write_bytes(whole[:size])
        with pytest.raises(rs.Error):
            rs.load(path)
    refused = 0
    for _ in range(400):
        data = bytearray(whole)
        data[random.integers(len(data))] = random.integers(256)
        path.write_bytes(data)
        try:
            rs.load(path)
        except rs.Error:
            refused += 1
    assert refused > 100


def test_other_members_of_an_archive_are_bytes_and_other_archives_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1])
    for name in ("a.npz", "b.zip"):
        with zipfile.ZipFile(tmp_path / name, "a", zipfile.ZIP_BZIP2) as archive:
            archive.writestr("meta.json", "{}")
    assert plain(rs.to_python(converted(tmp_path / "a.npz"))) == {"x": [1], "meta.json": b"{}"}
    with pytest.raises(rs.Error, match=r"zip archive with no \.npy files"):
        rs.load(tmp_path / "b.zip")


def test_findings(tmp_path):
    random = np.random.default_rng(0)
    arrays = {
        "plain": np.zeros((2000, 1000)),
        "fortran": np.zeros((2000, 1000), order="F"),
        "table": np.zeros(100_000, "f8,f8,i8"),
        "rows": objects([random.random(at % 9) for at in range(5000)]),
        "equal": objects(list(random.random((5000, 4)))),
    }
    np.savez(tmp_path / "a.npz", *random.random((2000, 3)), **arrays)
    report = json.loads(run("analyze", tmp_path / "a.npz", "--json").stdout)["sources"][0]
    found = {(each["path"], each["code"]): each for each in report["findings"]}
    assert set(found) == {
        ("/", "many-datasets"),
        *((name, "strided") for name in ("fortran", "table")),
        *((name, "pickled") for name in ("rows", "equal")),
        ("rows", "ragged"),
        ("equal", "stackable"),
    }
    assert found["fortran", "strided"]["stride_bytes"] == 16_000
    assert found["table", "strided"]["read_per_useful_byte"] == 3
    assert found["rows", "ragged"]["objects"] == pytest.approx(5000, rel=0.01)


def test_a_folder_of_other_files_is_refused_with_advice_to_combine_them(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/1.pkl").write_bytes(pickle.dumps([1]))
    with pytest.raises(rs.Error, match=r"use rs\.combine to make one table"):
        rs.convert(tmp_path / "runs")
