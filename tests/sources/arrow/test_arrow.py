"""Parquet and Arrow files, Arrow objects and a store's variables become stores with the same values."""

import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import reshape_store as rs
from tests.support import CORPUS, SAMPLES

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

NOON = datetime.datetime(2024, 2, 29, 12)
COLUMNS = {
    "id": pa.array([2**53 + 1, None, -1]),
    "a.b": pa.array([True, False, True]),
    "name": pa.array(["é", "", None]),
    "raw": pa.array([b"\0a", b"bc", b"de"], pa.binary(2)),
    "trace": pa.array([[1.5, None], None, []]),
    "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
    "a": pa.array([{"b": 1, "c": ["x"]}, None, {"b": None, "c": []}]),
    "when": pa.array([NOON, None, NOON]),
    "day": pa.array([NOON.date()] * 3),
    "time": pa.array([NOON.time(), None, NOON.time()]),
    "span": pa.array([datetime.timedelta(1)] * 3),
    "price": pa.array([decimal.Decimal("1.10"), None, decimal.Decimal("-3.25")]),
    "none": pa.nulls(3),
    "level": pa.DictionaryArray.from_arrays(pa.array([1, None, 0]), ["low", "high", "unused"], ordered=True),
}
TABLE = pa.table(COLUMNS)


def write(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=2)
        return
    with (pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream)(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def saved(tmp_path, value):
    rs.save({"x": value}, tmp_path / "saved.zarr", overwrite=True)
    return rs.open(tmp_path / "saved.zarr")["x"]


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".arrows"])
def test_a_file_is_a_source(tmp_path, suffix):
    write(TABLE, source := tmp_path / f"t{suffix}")
    rs.convert(source)
    rs.verify(tmp_path / "t.zarr", source)
    table = rs.open(tmp_path / "t.zarr")["data"]
    assert rs.to_python(table) == TABLE.to_pydict()
    assert list(table["level"].categories) == ["low", "high", "unused"] and table["level"].ordered
    assert rs.load(source, select="data/id")["data"].keys() == ["id"]
    assert rs.analyze(source)
    write(TABLE[:0], source)
    assert rs.to_python(rs.load(source)["data"]) == TABLE[:0].to_pydict()
    write(TABLE, source)
    source.write_bytes(source.read_bytes()[:-30])
    with pytest.raises(rs.Error, match=f"t{suffix}: data: pyarrow cannot read it"):
        rs.load(source)


def test_arrow_objects_are_saved(tmp_path):
    for value in (TABLE[1:], TABLE.to_batches()[0][1:], TABLE[1:].to_reader(1)):
        assert rs.to_python(saved(tmp_path, value)) == TABLE[1:].to_pydict()
    variants = [pa.array([1, 2, None]), pa.array(["a", "b", "c"])]
    tags = pa.array([0, 1, 0], pa.int8())
    for array in (
        pa.UnionArray.from_sparse(tags, variants),
        pa.UnionArray.from_dense(tags, pa.array([0, 2, 2], pa.int32()), variants),
        pa.array(["a", None, "b"], pa.string_view()),
    ):
        assert rs.to_python(saved(tmp_path, array[1:])) == array[1:].to_pylist()
    maps = pa.array([[("a", 1)], None, [("b", 2), ("c", None)]], pa.map_(pa.string(), pa.int64()))
    assert rs.to_python(saved(tmp_path, maps[1:])) == [None, {"b": 2, "c": None}]
    zoned = pa.array([0, None], pa.timestamp("us", "+02:00"))
    assert rs.to_arrow(saved(tmp_path, zoned)) == zoned


def test_polars_and_duckdb_are_saved(tmp_path):
    pl, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    columns = {"id": [2**53 + 1, None], "tags": [["a", None], None], "level": ["b", "a"]}
    frame = pl.DataFrame(columns, schema_overrides={"level": pl.Enum(["b", "c", "a"])})
    assert pl.DataFrame(saved(tmp_path, frame)).equals(frame)
    assert list(saved(tmp_path, frame["id"])) == columns["id"]
    assert rs.to_python(saved(tmp_path, duckdb.sql("select range as n from range(3)"))) == {"n": [0, 1, 2]}


def test_batches_with_their_own_categories_make_one_categorical(tmp_path):
    def chunks(ordered):
        lists = (["a", "b"], ["c", "a"])
        return pa.chunked_array(
            [pa.DictionaryArray.from_arrays([1, 0], each, ordered=ordered) for each in lists]
        )

    found = saved(tmp_path, chunks(False))
    assert (list(found), list(found.categories)) == (["b", "a", "a", "c"], ["a", "b", "c"])
    with pytest.raises(rs.Error, match="different orders"):
        saved(tmp_path, chunks(True))


def test_a_stream_is_read_once_and_not_held(tmp_path):
    held = []

    def batches():
        for at in range(20):
            held.append(tracemalloc.get_traced_memory()[0])
            yield pa.record_batch({"n": np.full(50_000, at)})

    reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
    tracemalloc.start()
    try:
        rs.save({"a": reader, "b": reader}, tmp_path / "x.zarr")
    finally:
        tracemalloc.stop()
    assert held[-1] - held[1] < 1_000_000
    for name in "ab":
        assert np.array_equal(rs.open(tmp_path / "x.zarr")[name]["n"], np.repeat(np.arange(20), 50_000))


def test_a_writer_takes_arrow_streams_and_variables(tmp_path):
    stored = saved(tmp_path, TABLE)
    with rs.writer(tmp_path / "grown.zarr") as writer:
        for value in (TABLE.to_reader(2), stored, TABLE):
            writer.append({"x": value})
    assert rs.to_python(rs.open(tmp_path / "grown.zarr")["x"]) == pa.concat_tables([TABLE] * 3).to_pydict()


def test_a_part_of_a_table_keeps_its_categories(tmp_path):
    rs.save(
        {"t": pd.DataFrame({"c": pd.Categorical(["b", "a"], ["c", "b", "a"], True)})}, tmp_path / "t.zarr"
    )
    part = saved(tmp_path, rs.open(tmp_path / "t.zarr")["t"][:1])
    assert (list(part["c"]), list(part["c"].categories), part["c"].ordered) == (["b"], ["c", "b", "a"], True)


@pytest.mark.parametrize(
    "source",
    [CORPUS / f"{name}.jld2" for name in SAMPLES if name != "cycle_array"],
    ids=lambda path: path.stem,
)
def test_the_variables_of_a_store_are_saved(tmp_path, source):
    rs.convert(source, tmp_path / "x.zarr")
    store = rs.open(tmp_path / "x.zarr")
    variables = {str(at): node for at, (_, node) in enumerate(store.walk()) if node.row_count is not None}
    rs.save(variables, tmp_path / "y.zarr")
    copy = rs.open(tmp_path / "y.zarr")
    for name, node in variables.items():
        assert repr(rs.to_python(copy[name])) == repr(rs.to_python(node.with_source_shape()))


def test_a_graph_of_another_store_is_refused(tmp_path):
    ring = [{"id": at} for at in range(3)]
    for at, each in enumerate(ring):
        each["next"] = ring[at - 1]
    with pytest.raises(rs.Error, match="y: it is a graph in another store"):
        rs.save({"y": saved(tmp_path, ring)}, tmp_path / "y.zarr")
