"""rs.writer, and rs.save of batches."""

import errno
import os
import shutil
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import reshape_store as rs
from reshape_store.store import manifest
from tests.support import ROOT


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.zarr"


def append(store, *batches, **options):
    with rs.writer(store, append=True, **options) as writer:
        for batch in batches:
            writer.append(batch)
    return rs.open(store)


def inodes(store):
    return {
        str(path.relative_to(store)): path.stat().st_ino for path in store.rglob("c/**/*") if path.is_file()
    }


@pytest.mark.parametrize("size", [3, 300_000])
def test_an_array_may_change_after_it_is_appended(store, size):
    u = np.zeros(size)
    with rs.writer(store) as writer:
        for step in range(5):
            u[:] = step
            writer.append({"t": [step / 2], "u": [u], "same": [u], "slices": u[None]})
    group = zarr.open_group(store, mode="r")
    assert group["t"][:].tolist() == [0, 0.5, 1, 1.5, 2]
    for name in ("u", "same", "slices"):
        assert np.array_equal(group[name][:], np.arange(5.0)[:, None].repeat(size, axis=1))


@pytest.mark.parametrize("compress", ["none", "zstd"])
@pytest.mark.parametrize("width", [1, 7, 128, 256, 331, 1024, 1031])
def test_full_shards_are_kept(store, small_shards, width, compress):
    rows = np.arange(width * (count := 4 + 2000 // width) * 2).reshape(-1, width)
    append(store, {"x": rows[:count], "other": rows}, compress=compress)
    before = inodes(store)
    with rs.writer(store, append=True) as writer:
        writer.append({"x": rows[count:]})
    after = inodes(store)
    assert len(before) > 6 and len([name for name in before if before[name] != after[name]]) <= 1
    assert np.array_equal(zarr.open_group(store, mode="r")["x"][:], rows)
    rs.verify(store)


def test_a_dense_column_keeps_its_shards_as_it_becomes_csr_and_nullable(store, small_shards):
    rows = np.arange(4000.0).reshape(-1, 8)
    append(store, {"x": rows})
    before = set(inodes(store).values())
    grown = append(store, {"x": np.ones((1, 3))}, {"x": [None]})["x"]
    assert len(before & set(inodes(store).values())) >= len(before) - 1 > 5
    assert [None if row is None else row.tolist() for row in grown] == [*rows.tolist(), [1, 1, 1], None]


def test_single_values_are_stored_once(store):
    same = {"dt": 0.5, "note": "long " * 400, "none": None, "options": {"steps": 3}}
    with rs.writer(store) as writer:
        writer.append(same | {"seed": (seed := np.array(7))})
        seed += 1
        writer.append(same)
    assert rs.to_python(append(store, same)) == same | {"seed": 7}


def test_a_filesystem_without_hard_links(store, small_shards, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    append(store, {"x": np.arange(3000), "y": np.arange(3000)})
    monkeypatch.setattr(os, "link", refuse)
    grown = append(store, {"x": np.arange(3000, 4000)})
    assert (list(grown["x"]), list(grown["y"])) == (list(range(4000)), list(range(3000)))


def test_damage_is_not_given_a_new_checksum(store, small_shards):
    append(store, {"x": np.arange(700)})
    with (store / "x/c/1").open("r+b") as file:
        file.write(b"bad")
    with pytest.raises(rs.Error, match="damaged"):
        append(store, {"x": np.arange(3)})


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([1.5], [2], "int64.* to float64"),
        ([np.ones(2, "f4")], [np.ones(2)], "float64.* to float32"),
        (np.ones((2, 2), "i2"), np.ones((2, 3), "i4"), "int32.* to int16"),
        (["a"], [b"a"], "bytes.* to text"),
        ([1, None], [np.arange(2)], "1-d arrays.* to int64"),
        ([{"a": 1}], [{"b": 1}], "fields b.* to rows with the fields a"),
        (np.zeros(1, "M8[s]"), np.zeros(1, "M8[ms]"), r"\[ms\].* to datetime64\[s\]"),
        (*(pd.Series(pd.to_datetime([0], utc=True)).dt.tz_convert(z) for z in ("UTC", "CET")), "timezone"),
        (pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]}), "columns b to the columns a"),
        (*(pd.Series(pd.Categorical(each, ordered=True)) for each in (["a", "c"], ["b"])), "ordered"),
        (*(pd.Series(each, dtype="category") for each in (["a"], [1])), "int64.* to text"),
        (1.5, 2.5, "single value"),
    ],
)
def test_another_type_is_refused(store, first, second, message, commits):
    # Even if the error is caught, leaving the block says that rows were discarded.
    with pytest.raises(rs.Error, match="the writer is closed"), rs.writer(store) as writer:
        writer.append({"x": first})
        if commits:
            writer.commit()
        with pytest.raises(rs.Error, match=f"x: .*{message}"):
            writer.append({"y": [1], "x": second})
    assert list(rs.open(store)) == ["x"] if commits else not store.exists()


def test_frames_gain_rows_categories_and_absent_values(store):
    count = 300
    frame = pd.DataFrame(
        {
            "n": pd.array([*range(count - 1), None], "Int64"),
            "kind": [f"k{at % 200}" for at in range(count)],
            "when": pd.date_range("2020", periods=count, freq="h", tz="CET"),
        }
    )
    for start in range(0, count, 100):
        append(store, {"f": frame[start : start + 100].astype({"kind": "category"}), "dt": 0.5})
    grown = rs.open(store)
    assert grown["dt"] == 0.5 and len(grown["f"]["kind"].categories) == 200
    back = rs.to_pandas(grown["f"])
    assert [back[name].tolist() for name in frame] == [frame[name].tolist() for name in frame]


def test_sparse_rows_text_matrices_and_unions(store):
    matrix = scipy.sparse.random_array((9, 5), density=0.4, format="csr", rng=0)
    text = np.array([["a", "b"], ["c", "d"]])
    append(store, {"m": matrix[:4], "text": text, "mixed": [1, "a"], "rows": [[1.5]]})
    grown = append(
        store, {"m": matrix[4:], "text": text, "mixed": ["b", 2.5, 3], "rows": [np.ones(1), [2.0]]}
    )
    assert np.array_equal(rs.to_python(grown["m"]).toarray(), matrix.toarray())
    assert np.asarray(grown["text"]).tolist() == text.tolist() * 2
    assert list(grown["mixed"]) == [1, "a", "b", 2.5, 3]
    assert np.asarray(grown["rows"]).tolist() == [[1.5], [1], [2]]
    assert [list(row) for row in append(store, {"text": np.array([["e"]])})["text"]][3:] == [
        ["c", "d"],
        ["e"],
    ]


@pytest.mark.parametrize("widths", [(np.int32, np.int64), (np.int64, np.int32)])
def test_the_width_of_sparse_indices_is_no_type(store, widths):
    for value, width in enumerate(widths, 1):
        matrix = scipy.sparse.csr_array(([value], np.array([value], width), np.array([0, 1], width)), (1, 3))
        assert matrix.indices.dtype == width
        back = rs.to_python(append(store, {"matrix": matrix, "rows": [matrix]}))
    assert back["matrix"].toarray().tolist() == [[0, 1, 0], [0, 0, 2]]
    assert [each.toarray().tolist() for each in back["rows"]] == [[[0, 1, 0]], [[0, 0, 2]]]


def test_dictionaries_with_equal_keys_join_those_with_any_keys(store):
    batches = [
        [{f"k{at}": at, "s": "a"} for at in range(100)],
        [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}],
        [{}],
        [{"a": 1}, {"b": 2, "c": "z"}, {"a": 3}],
    ]
    for batch in batches:
        grown = append(store, {"x": batch})["x"]
    assert grown.layout == "csr" and rs.to_python(grown) == [row for batch in batches for row in batch]


def test_an_exception_keeps_the_last_commit_and_an_open_reader_its_version(store):
    reader = append(store, {"x": np.arange(500)})["x"]
    with pytest.raises(ZeroDivisionError), rs.writer(store, append=True) as writer:
        writer.append({"x": np.arange(500, 600)})
        writer.commit()
        writer.append({"x": np.arange(9)})
        raise ZeroDivisionError
    assert list(rs.open(store)["x"]) == list(range(600))
    assert [each.name for each in store.parent.iterdir()] == [store.name]
    with pytest.raises(rs.Error, match="replaced after it was opened"):
        reader[:]


def test_a_store_that_is_opened_in_the_middle_of_a_commit_is_waited_for(store, monkeypatch):
    append(store, {"x": [1]})
    rename, waiting, renamed, readers = os.rename, threading.Event(), threading.Event(), []

    def sleep(seconds):
        waiting.set()
        assert renamed.wait(30)

    def rename_with_a_reader(source, target):
        if target == store:
            monkeypatch.setattr(manifest, "time", types.SimpleNamespace(sleep=sleep))
            readers.append(pool.submit(rs.open, store))
            assert waiting.wait(30)
            rename(source, target)
            renamed.set()
        else:
            rename(source, target)

    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(os, "rename", rename_with_a_reader)
        append(store, {"x": [2]})
    assert list(readers[0].result()["x"]) == [1, 2]


def test_what_cannot_be_appended_to(store, tmp_path):
    rs.save({"x": [1]}, store)
    rs.save(iter([{"x": [1]}, {"x": [2]}]), archive := tmp_path / "one.zarr.zip")
    assert list(rs.open(archive)["x"]) == [1, 2]
    for place, options, message in [
        (store, {}, "exists already"),
        (store, {"append": True, "compress": "zstd"}, "appending cannot change"),
        (archive, {"append": True}, "convert it to a folder"),
        ("s3://bucket/run.zarr", {"append": True}, "convert it to a local folder"),
        (tmp_path, {"append": True}, "not a store"),
    ]:
        with pytest.raises(rs.Error, match=message):
            rs.writer(place, **options)


def test_a_store_of_version_1_is_upgraded(store):
    shutil.copytree(ROOT / "tests/stores/version1.zarr", store)
    before = rs.to_python(rs.load(store))
    grown = append(store, {"ragged": {"x": [np.ones(2)]}})
    rs.verify(store)
    assert zarr.open_group(store, mode="r").attrs["reshape_store"]["version"] == 2
    before["ragged"]["x"].append([1.0, 1.0])
    assert repr(rs.to_python(rs.load(store))) == repr(before) and grown["ragged/x"][-1].tolist() == [1, 1]


def test_shared_objects_and_graphs_of_the_store_stay(store):
    shared, cycle = np.arange(3), {"name": "a"}
    cycle["next"] = [cycle]
    rs.save({"rows": [shared, shared], "graph": [cycle]}, store)
    back = rs.to_python(append(store, {"rows": [np.arange(2)]}))
    assert back["rows"][0] is back["rows"][1] and back["graph"][0]["next"][0] is back["graph"][0]
    with pytest.raises(rs.Error, match=r"cannot append int64 .*to reference rows"):
        append(store, {"graph": [1]})


def test_rows_reach_only_the_variable_that_they_are_for(store):
    empty, group = np.zeros(1), {"a": np.zeros(1)}
    rs.save(
        {"rows": [empty], "t": empty, "u": empty, "v": empty, "g": group, "h": group, "gs": [group]}, store
    )
    back = rs.to_python(append(store, {"u": [1.0]}, {"t": [2.0], "g": {"a": [3.0]}}, {"v": [4.0]}))
    assert back == {
        "rows": [[0]],
        "t": [0, 2],
        "u": [0, 1],
        "v": [0, 4],
        "g": {"a": [0, 3]},
        "h": {"a": [0]},
        "gs": [{"a": [0]}],
    }


def ring(length, first):
    nodes = [{"value": first + at} for at in range(length)]
    for at, node in enumerate(nodes):
        node["next"] = nodes[(at + 1) % length]
    return nodes[0]


def tree(depth, value):
    return {"value": value, "children": [tree(depth - 1, 2 * value + at) for at in range(2 if depth else 0)]}


@pytest.mark.parametrize("commits", [False, True])
def test_graphs_gain_rows(store, small_shards, commits):
    batches = [
        {"rings": [ring(3, 0), None], "trees": [tree(0, 1)]},
        {"trees": [tree(8, 2), tree(0, 3)], "rings": [ring(600, 10)]},
        {"trees": [tree(1, 4)], "both": [tree(4, 5), ring(2, 1000)]},
        {"both": [ring(1, 2000)], "rings": [ring(2, 3000)]},
    ]
    for part in ([each] for each in batches) if commits else [batches]:
        grown = append(store, *part)
    rs.verify(store)
    back = rs.to_python(grown)
    node = long = back["rings"].pop(2)
    for value in range(10, 610):
        assert node["value"] == value
        node = node["next"]
    assert node is long
    del batches[1]["rings"]
    for name, rows in back.items():
        # The text of a dictionary shows where it meets itself.
        assert repr(rows) == repr([row for batch in batches for row in batch.get(name, ())])
    assert len(grown.objects) == 2


def test_saving_batches_takes_bounded_memory(store):
    tracemalloc.start()
    try:
        summary = rs.save(({"x": [np.full(16_000, float(at))]} for at in range(1200)), store)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < summary["bytes"] / 2 and np.array_equal(rs.open(store)["x"][:, -1], np.arange(1200))
