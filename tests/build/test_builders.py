"""Random nested values come back from every layout, however they were cut into batches."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reshape_store as rs
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Building, build, collect
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Record, Table
from reshape_store.columns.streams import chained, mixed
from reshape_store.kernels.ranges import Ranges, gather_bytes, offsets_of
from reshape_store.pipeline.comparison import Comparison
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.writer import write_store

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)

leaves = st.sampled_from(
    [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text(max_size=3), st.none()]
)
kinds = st.recursive(
    leaves,
    lambda inner: st.one_of(
        inner.map(lambda each: st.lists(each, max_size=4)),
        inner.map(lambda each: st.lists(each, min_size=3, max_size=3)),
        st.tuples(inner, inner).map(lambda pair: st.tuples(*pair).map(lambda both: dict(zip("ab", both)))),
        st.tuples(inner, inner).map(st.one_of),
    ),
    max_leaves=4,
)
columns = kinds.flatmap(lambda kind: st.lists(kind, max_size=12))


def as_batch(values):
    parts = []
    for kind in dict.fromkeys(map(type, values)):
        rows = np.array([at for at, each in enumerate(values) if type(each) is kind])
        own = [values[at] for at in rows]
        if kind is list:
            part = Ragged(
                offsets_of(np.array(list(map(len, own)))), as_batch([item for each in own for item in each])
            )
        elif kind is dict:
            part = Table({name: as_batch([each[name] for each in own]) for name in "ab"}, len(own))
        elif kind is str:
            part = text_column(own)
        else:
            part = absent(len(own), Absence.NOTHING) if own[0] is None else Dense(np.array(own))
        parts.append((rows, part))
    return mixed(len(values), parts)


def in_batches(values, cuts):
    edges = [0, *sorted(min(cut, len(values)) for cut in cuts), len(values)]
    return chained([as_batch(values[a:b]) for a, b in pairwise(edges)])


@SEEDED
@given(
    columns, st.lists(st.integers(0, 12), max_size=3), st.sampled_from(["auto", "csr", "padded"]), st.data()
)
def test_rows_come_back_from_memory(values, cuts, layout, data):
    column = build(in_batches(values, cuts), Building(MemorySink(), layout))
    assert repr(rs.to_python(column)) == repr(values)
    assert [rs.to_python(each) for each in column] == values
    rows = data.draw(st.lists(st.integers(-len(values), len(values) - 1), max_size=5)) if values else []
    assert rs.to_python(column.take(rows)) == [values[at] for at in rows]


@settings(SEEDED, max_examples=80)
@given(
    columns,
    st.lists(st.integers(0, 12), max_size=3),
    st.sampled_from(["auto", "csr", "padded"]),
    st.booleans(),
)
def test_rows_come_back_from_a_store(tmp_path_factory, values, cuts, layout, zstd):
    folder = tmp_path_factory.mktemp("store")
    with StoreSink(folder, zstd, Sizes(16, 48)) as sink:
        tree = Record({"x": build(in_batches(values, cuts), Building(sink, layout))})
        write_store(tree, sink, {"source": None, "options": {}, "skipped": []})
    rs.verify(folder)
    store = rs.open(folder)
    assert repr(rs.to_python(store["x"])) == repr(values)
    assert [rs.to_python(store["x"][at]) for at in range(len(values))] == values
    Comparison(store, Session(), lambda: None).visit(("x",), as_batch(values))


@SEEDED
@given(columns, st.data(), st.sampled_from(["auto", "csr", "padded"]))
def test_a_comparison_tells_any_two_columns_apart(values, data, layout):
    other = data.draw(st.one_of(st.permutations(values), columns))
    comparison = Comparison(
        Record({"x": build(as_batch(values), Building(MemorySink(), layout))}), Session(), lambda: None
    )
    if repr(other) == repr(values):
        comparison.visit(("x",), as_batch(other))
    else:
        with pytest.raises(rs.Error, match="differs"):
            comparison.visit(("x",), as_batch(other))


@SEEDED
@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 300))),
    st.sampled_from([1, 2, 8, 24]),
    st.integers(0, 9),
    st.booleans(),
)
def test_ranges_are_gathered_as_slices_would(pairs, unit, shift, in_order):
    data = np.random.default_rng(0).integers(256, size=1 << 19, dtype=np.uint8)
    starts, lengths = np.array(pairs, np.int64).reshape(-1, 2).T * unit
    starts = (np.cumsum(starts // 50 + lengths) - lengths if in_order else starts) + shift
    wanted = b"".join(data[a : a + n].tobytes() for a, n in zip(starts, lengths))
    assert gather_bytes(data, Ranges(starts, lengths)).tobytes() == wanted


def test_offsets_that_decrease_are_refused():
    with pytest.raises(rs.Error, match="offsets decrease"):
        collect(Ragged(np.array([0, 4, 2, 5]), Dense(np.arange(5))))
