"""Many like fields share a few arrays, and read as if they did not."""

import json

import numpy as np
import pandas as pd
import pytest
import zarr

import reshape_store as rs
from reshape_store.io.files import File

COLUMNS, ROWS = 500, 1000


def column(number):
    return np.arange(ROWS) + number / 1024


@pytest.fixture
def wide(tmp_path):
    table = np.empty(ROWS, [(f"c{number}", "f8") for number in range(COLUMNS)])
    for number in range(COLUMNS):
        table[f"c{number}"] = column(number)
    np.save(tmp_path / "wide.npy", table)
    rs.convert(tmp_path / "wide.npy", tmp_path / "wide.zarr")
    return tmp_path / "wide.zarr"


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a data file."""
    sizes, count = [], File._count

    def counting(file, size, *rest):
        if "/c/" in str(file.path):
            sizes.append(size)
        count(file, size, *rest)

    monkeypatch.setattr(File, "_count", counting)
    return sizes


def test_a_wide_table_takes_few_files_and_few_reads(wide, reads):
    assert sum(path.is_file() for path in wide.rglob("*")) < 15
    assert (wide / "zarr.json").stat().st_size < 5000
    table = rs.load(wide)["data"]
    assert len(reads) < 15
    assert table.keys() == [f"c{number}" for number in range(COLUMNS)]
    assert all(np.array_equal(table[f"c{number}"], column(number)) for number in range(COLUMNS))
    rs.verify(wide, wide.with_suffix(".npy"))


def test_one_column_is_read_alone(wide, reads):
    table = rs.open(wide)["data"]
    assert np.array_equal(table["c77"], column(77))
    assert np.array_equal(table["c499"][[999, 0, 5]], column(499)[[999, 0, 5]])
    assert table[3]["c1"] == column(1)[3]
    selected = rs.load(wide, select=["data/c3", "data/c400"])["data"]
    assert rs.to_python(selected["c400"]) == column(400).tolist()
    assert sum(reads) < 8 * COLUMNS * ROWS / 10


def test_zarr_slices_a_column_as_the_format_says(wide):
    block = zarr.open_group(wide, mode="r")["data/block0"]
    offsets, lengths = block["names/offsets"][:], block["index"][:, 1]
    assert block["names/values"][offsets[77] : offsets[78]].tobytes() == b"c77"
    stop = np.cumsum(lengths)[77]
    assert np.array_equal(block["values"][stop - lengths[77] : stop], column(77))


def test_a_whole_column_is_checked(wide):
    path = wide / "data/block0/values/c/0"
    data = bytearray(path.read_bytes())
    data[8 * (77 * ROWS + 5)] ^= 1
    path.write_bytes(data)
    for read in (lambda: np.asarray(rs.open(wide)["data"]["c77"]), lambda: rs.load(wide, select="data/c77")):
        with pytest.raises(rs.Error, match="does not match its checksum"):
            read()


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_columns_of_several_kinds_keep_their_order(tmp_path, compress):
    columns = {"block0": np.arange(4, dtype="u1")}
    for n in range(70):
        columns[f"number/{n}"] = np.arange(4.0) + n
        columns[f"text é{n}"] = ["x" * n, "", str(n), "end"]
        columns[f"maybe{n}"] = pd.array([n, None, 2, 3], "Int64")
        columns[f"day{n}"] = np.arange(n, n + 4).astype("M8[s]")
        columns[f"level{n}"] = pd.Categorical(["a", f"b{n}", "a", f"c{n % 2}"])
    frame = pd.DataFrame(columns)
    saved = rs.save({"frame": frame}, tmp_path / "a.zarr", compress=compress)
    assert saved["files"] < 100
    rs.convert(tmp_path / "a.zarr", tmp_path / "b.zarr")
    expected = {name: [None if pd.isna(each) else each for each in frame[name]] for name in frame}
    for store in (rs.open(tmp_path / "a.zarr"), rs.load(tmp_path / "a.zarr"), rs.load(tmp_path / "b.zarr")):
        assert list(rs.to_python(store["frame"]).items()) == list(expected.items())


def test_thousands_of_small_variables_take_few_files(tmp_path):
    fields = {}
    for n in range(1000):
        fields |= {f"x{n}": n / 4, f"v{n}": np.arange(n % 7 * 2).reshape(-1, 2), f"s{n}": f"text {n}"}
    # The fields of a tuple never become a keyed node.
    assert rs.save({"all": tuple(fields.values())}, tmp_path / "a.zarr")["files"] < 60
    assert (tmp_path / "a.zarr/zarr.json").stat().st_size < 100_000
    for read in (rs.open, rs.load):
        assert rs.to_python(read(tmp_path / "a.zarr")["all"]) == [
            np.array(v).tolist() for v in fields.values()
        ]


def test_large_columns_stay_apart(tmp_path):
    frame = pd.DataFrame({f"c{n}": np.full(2**17 + 1, n, "f8") for n in range(64)})
    rs.save({"frame": frame}, tmp_path / "a.zarr", compress="zstd")
    assert (
        "blocks"
        not in json.loads((tmp_path / "a.zarr/frame/zarr.json").read_text())["attributes"]["reshape_store"]
    )
    assert zarr.open_array(tmp_path / "a.zarr/frame/c63")[-1] == 63


def test_a_staged_selection_has_its_columns(wide, tmp_path):
    with rs.stage(wide, scratch=tmp_path / "scratch", select=["data/c1*"]) as staged:
        table = rs.load(staged)["data"]
        assert len(table.keys()) == 111
        assert np.array_equal(table["c199"], column(199))
