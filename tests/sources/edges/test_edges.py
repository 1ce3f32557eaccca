import json
import tempfile

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.sparse import coo_array, csr_array

import reshape_store as rs
from reshape_store.build.builders import collect
from reshape_store.cli import commands
from reshape_store.columns.streams import sliced
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.detect import open_source
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget
from tests.support import run


def graph(kind, count=5000):
    random = np.random.default_rng(1)
    sources = {
        "even": random.integers(300, size=count),
        "skewed": np.minimum(random.pareto(0.5, count), 99_999).astype(int),
        "star": np.full(count, 7),
        "sorted": np.arange(count) // 3,
        "thin": random.integers(100_000, size=count),
    }[kind]
    return np.stack([sources, random.integers(40, size=count)], axis=1)


def assert_holds(store, edges, nodes):
    neighbors, edge_ids = store["neighbors"], store["edge_ids"]
    order = np.argsort(edges[:, 0], kind="stable")
    np.testing.assert_array_equal(edge_ids.values, order)
    np.testing.assert_array_equal(neighbors.values, edges[order, 1])
    np.testing.assert_array_equal(neighbors.offsets, edge_ids.offsets)
    # SciPy adds up duplicates, so equal counts show that each was kept.
    ones, shape = np.ones(len(edges)), (nodes, nodes)
    ours = csr_array((ones, np.array(neighbors.values), np.array(neighbors.offsets)), shape)
    assert (ours != coo_array((ones, edges.T), shape).tocsr()).nnz == 0


@pytest.mark.parametrize("kind", ["even", "skewed", "star", "sorted", "thin"])
@pytest.mark.parametrize("held", [20_000, 200_000, 1 << 27])
def test_graphs_equal_scipys_csr_at_any_budget(tmp_path, kind, held):
    edges, source, store = graph(kind), tmp_path / "g.bin", tmp_path / "g.zarr"
    edges.astype(np.int32).tofile(source)
    options = Options(format_options=FormatOptions("edges", "int32"))
    convert_source(source, store, options, Session(Budget(batch=4096, work_memory=held, threads=2)))
    assert_holds(rs.open(store), edges, edges.max() + 1)
    assert sorted(path.name for path in store.iterdir()) == ["edge_ids", "neighbors", "zarr.json"]
    rs.verify(store, source)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64", ">i4"])
def test_one_based_ids_of_any_type(tmp_path, dtype):
    edges = np.array([[254, 0], [0, 254], [0, 0], [3, 1], [0, 254]])
    (edges + 1).astype(dtype).tofile(tmp_path / "g.bin")
    store = rs.load(tmp_path / "g.bin", format="edges", dtype=dtype, one_based=True, nodes=300)
    assert_holds(store, edges, 300)
    assert store["neighbors"].values.dtype == np.dtype(dtype).newbyteorder("=")


@pytest.mark.parametrize("kind", ["skewed", "thin"])
def test_any_range_of_nodes_can_be_read(tmp_path, kind):
    edges = graph(kind)
    edges.tofile(tmp_path / "g.bin")
    session = Session(Budget(work_memory=40_000, threads=2))
    stream = open_source(tmp_path / "g.bin", session, FormatOptions("edges", "int64")).root().open(0)
    for start, stop in [(5, 9), (0, 1), (3, 3), (len(stream) - 50, len(stream)), (1, 700)]:
        found = rs.to_python(collect(sliced(stream, start, stop)))
        assert found == [edges[edges[:, 0] == node, 1].tolist() for node in range(start, stop)]
    session.close()


def test_a_ring_stays_csr_and_its_options_are_replayed(tmp_path):
    np.array([1, 2, 2, 3, 3, 1], np.int32).tofile(tmp_path / "g.bin")
    assert run("convert", tmp_path / "g.bin", "--from", "edges", "--dtype", "int32", "--one-based").stdout
    neighbors = rs.open(tmp_path / "g.zarr")["neighbors"]
    assert (neighbors.layout, rs.to_python(neighbors)) == ("csr", [[1], [2], [0]])
    assert run("verify", tmp_path / "g.zarr", "--source", tmp_path / "g.bin").returncode == 0


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        (
            [0, 1, 2, -1, 1, 1, -5, -5],
            {},
            r"2 of its 4 edges have an id below 0\. The first is edge 1 .*2 -> -1",
        ),
        (
            [0, 1, 1, 2, 9, 0],
            {"nodes": 3},
            r"1 of its 3 edges has an id outside 0 to 2\. .*byte 16\): 9 -> 0",
        ),
        ([1, 2, 2, 3], {"nodes": 3}, "add one_based=True"),
        ([1, 2, 0, 3], {"one_based": True}, "leave out one_based=True"),
        ([1, 2, 3], {}, "1 edge of 8 bytes, with a remainder of 4 bytes"),
        ([0, 2**31 - 1], {}, "past the limit .* the largest id is 2,147,483,647"),
        ([0, 1], {"nodes": 10**15}, "past the limit"),
    ],
)
def test_bad_ids_are_named_and_counted(tmp_path, ids, options, message):
    np.array(ids, np.int32).tofile(tmp_path / "g.bin")
    with pytest.raises(rs.Error, match=f"g.bin: .*{message}"):
        rs.convert(tmp_path / "g.bin", format="edges", dtype="int32", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["g.bin"]


def test_bad_ids_are_counted_across_batches(tmp_path):
    edges = np.zeros((2_000_000, 2), np.int32)
    edges[[700_000, 700_001, 1_999_999], 1] = 10
    edges.tofile(tmp_path / "g.bin")
    with pytest.raises(rs.Error, match=r"3 of its 2,000,000 edges .* The first is edge 700,000 "):
        rs.load(tmp_path / "g.bin", format="edges", dtype="int32", nodes=10)


def test_analyze_gives_the_stride_the_ids_and_a_command_that_works(tmp_path):
    (graph("even") + 1).astype(np.int32).tofile(tmp_path / "g.bin")
    options = ["--from", "edges", "--dtype", "int32", "--one-based"]
    report = " ".join(run("analyze", "g.bin", *options, cwd=tmp_path).stdout.split())
    assert "a stride of 8 B" in report
    assert "5,000 edges, with ids from 1 to 300." in report
    assert "overflow" not in report
    result = json.loads(run("analyze", "g.bin", *options, "--json", cwd=tmp_path).stdout)
    assert result["sources"][0]["findings"][0]["command"].split()[1:] == ["convert", "g.bin", *options]


def test_analyze_says_when_int32_offsets_would_overflow(tmp_path, monkeypatch):
    # The real limit takes a file of 4 GB.
    monkeypatch.setattr("reshape_store.sources.edges.source._INT32_MAX", 4999)
    graph("even").tofile(tmp_path / "g.bin")
    result = CliRunner().invoke(
        commands, ["analyze", str(tmp_path / "g.bin"), "--from=edges", "--dtype=int64"]
    )
    assert "overflow int32 offsets" in " ".join(result.output.split())


def test_a_plan_is_exact_for_skewed_graphs_and_needs_no_scratch(tmp_path, monkeypatch):
    graph("skewed", 1_200_000).tofile(tmp_path / "g.bin")
    options = {"format": "edges", "dtype": "int64"}
    written = rs.convert(tmp_path / "g.bin", **options)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    plan = rs.analyze(tmp_path / "g.bin", **options)["sources"][0]["plan"]
    assert (plan["files"], plan["estimated"]) == (written["files"], False)
    # A plan counts each array's last chunk as a whole one.
    assert 0 <= plan["bytes"] - written["bytes"] < 2 << 20


def test_degrees_are_counted_in_several_passes_where_memory_is_short(tmp_path):
    edges = graph("even")
    (edges + 1).tofile(tmp_path / "g.bin")
    session = Session(Budget(memory=1000), planning=True)
    source = open_source(tmp_path / "g.bin", session, FormatOptions("edges", "int64", one_based=True))
    np.testing.assert_array_equal(collect(source.root().open(0)).lengths, np.bincount(edges[:, 0]))
    session.close()


@pytest.mark.parametrize(("written", "format_options"), [("<i8", "int32"), (">i8", ">i4"), ("<u4", "uint16")])
@pytest.mark.parametrize("options", [{}, {"nodes": 300}, {"one_based": True}])
def test_ids_of_twice_the_width_are_refused(tmp_path, written, format_options, options):
    graph("even").astype(written).tofile(tmp_path / "g.bin")
    with pytest.raises(rs.Error, match=f"its ids seem to have {8 * int(written[-1])} bits"):
        rs.load(tmp_path / "g.bin", format="edges", dtype=format_options, **options)


def test_a_star_into_node_0_is_read_from_64_bit_ids(tmp_path):
    edges = np.array([[1, 0], [2, 0]], np.int64)
    edges.tofile(tmp_path / "g.bin")
    assert_holds(rs.load(tmp_path / "g.bin", format="edges", dtype="int64"), edges, 3)
