import json
import os
import subprocess
import sys

import numpy as np
import pytest

import reshape_store as rs
from reshape_store.columns.choices import Categorical, Nullable
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import pad
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import Keyed, Table
from reshape_store.integrations import warming as _warming
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from tests.integrations.helpers import library, libsvm_store, ragged, raw_store

torch = library("torch")
from torch.utils.data import DataLoader, Subset  # noqa: E402

from reshape_store.integrations.torch import Dataset  # noqa: E402


def batch(dataset, rows):
    return next(iter(DataLoader(dataset, batch_sampler=[rows])))


@pytest.fixture
def graph(tmp_path):
    """Row v holds v, v % 5 times; and its label is v."""
    nodes = np.repeat(np.arange(100), np.arange(100) % 5)
    np.stack([nodes, nodes], axis=1).tofile(tmp_path / "g.bin")
    rs.convert(tmp_path / "g.bin", format="edges", dtype="int64")
    return {"x": rs.open(tmp_path / "g.zarr")["neighbors"], "y": raw_store(tmp_path, np.arange(100), "y")}


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_shuffled_epoch_has_every_row_once(graph, start):
    dataset, seen = Dataset(graph), []
    assert dataset[7]["x"].tolist() == [7, 7]  # Files are open when the workers start.
    options = {"num_workers": 2, "multiprocessing_context": start} if start else {}
    for each in DataLoader(dataset, 16, shuffle=True, generator=torch.Generator().manual_seed(0), **options):
        (values, offsets), labels = each["x"], each["y"].tolist()
        assert [row.tolist() for row in values.split(offsets.diff().tolist())] == [
            [v] * (v % 5) for v in labels
        ]
        seen += labels
    assert sorted(seen) == list(range(100)) != seen


def test_padding_is_to_the_longest_of_the_batch(graph):
    values, lengths = batch(Dataset(graph["x"], padded=True, fill=-1), [2, 5, 11])
    assert (values.tolist(), lengths.tolist()) == ([[2, 2], [-1, -1], [11, -1]], [2, 0, 1])
    assert batch(Dataset(graph["x"], padded=True), [0, 5]).values.shape == (2, 0)
    with pytest.raises(rs.Error, match="does not fit"):
        Dataset(graph["x"], padded=True, fill=np.nan)
    with pytest.raises(rs.Error, match="need a number"):
        Dataset(graph["x"], padded=True, fill=None)


def test_a_batch_is_its_own_memory(graph):
    batch(Subset(Dataset(graph["x"]), [4]), [0]).values.zero_()
    assert graph["x"][4].tolist() == [4] * 4


def test_stores_are_joined_whatever_layout_each_run_left():
    equal = Dense(np.array([[4.0, 5], [6, 7]]), stacked=(1,))
    parts = [ragged([[1], [2, 3]]), equal, pad(ragged([[8, 9, 10], []]), (3,), None)]
    dataset = Dataset({"x": parts, "y": [np.array([0, 1]), np.array([2, 3]), np.array([4, 5])]})
    found = batch(dataset, [4, 0, 3, 5, 1, 0])
    assert found["y"].tolist() == [4, 0, 3, 5, 1, 0]
    assert found["x"].values.tolist() == [8, 9, 10, 1, 6, 7, 2, 3, 1]
    assert found["x"].offsets.tolist() == [0, 3, 4, 6, 6, 8, 9]
    assert [row["x"].tolist() for row in dataset] == [[1], [2, 3], [4, 5], [6, 7], [8, 9, 10], []]


def test_sparse_rows_tables_text_and_categories(tmp_path):
    store = libsvm_store(tmp_path, np.array([[np.nan, 5], [6, 7]]), np.array([0, 1]))
    names = text_column(["a", "b"])
    table = Table({"name": names, "kind": Categorical(np.array([1, 0], np.uint8), names)}, 2)
    found = batch(Dataset({"x": [store["features"]] * 2, "about": [table] * 2}), [3, 0])
    assert [part.tolist() for part in found["x"]] == [[6, 7, 5], [0, 2, 3], [0, 1, 1]]
    assert (found["about"]["name"], found["about"]["kind"].tolist()) == (["b", "a"], [0, 1])
    assert batch(Dataset(store), [1])["labels"].tolist() == [1]


@pytest.fixture
def sharded(tmp_path):
    """Long rows in several small shards, so that some cross from one to the next."""
    lengths = np.random.default_rng(0).integers(3000, size=200)
    edges = np.stack([np.repeat(np.arange(200), lengths), np.arange(lengths.sum()) % 199], axis=1)
    edges.tofile(tmp_path / "g.bin")
    options, sizes = (
        Options(format_options=FormatOptions("edges", "int64")),
        Sizes(chunk=1 << 14, shard=1 << 17),
    )
    convert_source(tmp_path / "g.bin", tmp_path / "g.zarr", options, Session(), sizes=sizes)
    return rs.open(tmp_path / "g.zarr")["edge_ids"], np.split(np.arange(len(edges)), np.cumsum(lengths))


@pytest.mark.parametrize("is_local", [True, False])
def test_batches_from_several_shards(sharded, is_local):
    column, rows = sharded
    column.values.reader.folder.is_local = is_local
    assert len(column.values.reader.files) > 10
    for chosen in np.random.default_rng(0).permutation(200).reshape(-1, 10).tolist():
        expected = np.concatenate([rows[row] for row in chosen])
        np.testing.assert_array_equal(batch(Dataset(column), chosen).values, expected)


def test_a_store_on_a_network_is_read_ahead_if_it_fits(sharded, monkeypatch):
    column, opened = sharded[0], []
    monkeypatch.setattr(_warming, "open_file", lambda path: opened.append(path.open()) or opened[-1])
    column.values.reader.folder.is_local = True
    assert _warming.warm([column]) is None
    column.values.reader.folder.is_local = False
    _warming.warm([column]).join()
    assert sum(file.bytes_read for file in opened) == sum(file.size for file in opened) >= column.nbytes
    assert all(file.reads == 1 for file in opened)
    monkeypatch.setattr(_warming, "memory_limit", lambda: column.nbytes)
    assert _warming.warm([column]) is None


def keyed(*keys):
    return Keyed(text_column(list(keys)), Dense(np.arange(len(keys))), "group")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": np.zeros(3), "y": np.zeros(4)}, "x has 3 rows and y has 4"),
        ({"x": [np.zeros(3), np.zeros(4)], "y": [np.zeros(4), np.zeros(3)]}, r"x\[0\] has 3 rows and y\[0\]"),
        ({"x": [np.zeros(3)] * 2, "y": np.zeros(6)}, "one variable from every store"),
        ({"x": keyed("a", "b"), "y": keyed("a", "c")}, "different keys: row 1 is 'b' .* 'c'"),
        ({"x": [np.zeros(3), np.zeros(3, np.float32)]}, r"x\[0\] holds float64, but x\[1\] holds float32"),
        ({"x": [Categorical(np.array([0]), text_column([name])) for name in "ab"]}, "categories"),
        ({"x": Nullable(np.zeros(1, np.uint8), Dense(np.zeros(1)))}, "x has no form as tensors"),
        ({}, "at least one"),
    ],
)
def test_columns_that_do_not_belong_together_are_refused(columns, message):
    with pytest.raises(rs.Error, match=message):
        Dataset(columns)


RANK = """
import json, sys, torch.distributed as dist, reshape_store as rs
from torch.utils.data import DataLoader, DistributedSampler
from reshape_store.integrations.torch import Dataset
folder, rank = sys.argv[1:]
dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=int(rank), world_size=2)
dataset = Dataset({"x": rs.open(f"{folder}/g.zarr")["neighbors"], "y": rs.open(f"{folder}/y.zarr")["data"]})
batches = list(DataLoader(dataset, 8, sampler=DistributedSampler(dataset)))
total = sum(batch["x"].values.sum() for batch in batches)
dist.all_reduce(total)
print(json.dumps([total.item(), [label for batch in batches for label in batch["y"].tolist()]]))
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_share_an_epoch(tmp_path, graph):
    options = {"stdout": subprocess.PIPE, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, tmp_path, rank], **options) for rank in "01"]
    try:
        totals, labels = zip(*(json.loads(rank.communicate(timeout=120)[0]) for rank in ranks))
    finally:
        for rank in ranks:
            rank.kill()
    assert set(totals) == {sum(v * (v % 5) for v in range(100))}
    assert (len(labels[0]), sorted(labels[0] + labels[1])) == (50, list(range(100)))
