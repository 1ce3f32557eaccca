"""Builders that are saved and restored, or that are merged, give what one builder gives for all the rows."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reshape_store as rs
from reshape_store.build.buffers import MemorySink
from reshape_store.build.builders import Builder, Building, MergeError, build
from reshape_store.build.states import STATE_VERSION
from reshape_store.columns.choices import Categorical
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse
from reshape_store.distributed.temporary import TemporarySink
from reshape_store.store.checkpoint import deserialize, serialize
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.writer import lay_out
from tests.build.test_builders import SEEDED, as_batch, columns


def joined(folder, ranges, layout="auto"):
    """Merge builders as a Dask client does."""
    whole = Builder(Building(TemporarySink(folder), layout))
    for values in ranges:
        builder = Builder(Building(TemporarySink(folder), layout))
        builder.append(as_batch(values))
        state = pickle.loads(pickle.dumps(builder.state()))
        whole.merge(Builder.from_state(state, Building(TemporarySink(folder), layout)))
    return whole.finish()


def stored(column):
    return [
        (path, node, None if array is None else (array.shape, array.dtype, np.asarray(array).tobytes()))
        for path, (node, array) in lay_out(column).items()
    ]


@settings(SEEDED, max_examples=300)
@given(
    columns, st.lists(st.integers(0, 12), min_size=1, max_size=4), st.sampled_from(["auto", "csr", "padded"])
)
def test_random_rows(tmp_path_factory, values, cuts, layout):
    edges, folder = (
        [0, *sorted(min(cut, len(values)) for cut in cuts), len(values)],
        tmp_path_factory.getbasetemp(),
    )
    try:
        column = joined(folder, [values[a:b] for a, b in pairwise(edges)], layout)
    except MergeError:
        assert "None" in repr(values)
        column = joined(folder, [values], layout)
    assert repr(rs.to_python(column)) == repr(values)
    assert stored(column) == stored(build(as_batch(values), Building(MemorySink(), layout)))


@pytest.mark.parametrize(
    "ranges",
    [
        [[1, 2], ["a", 3, 0.5], [0.25], [[1], "b"]],
        [[None, None], [[1, 2]], [None], [[3], None, "a"]],
        [[None], [{"a": 1, "b": [2]}], [{"a": None, "b": []}]],
        [[[], []], [[[1], [2]]], [[[3, 4]]]],
    ],
)
def test_kinds_that_only_some_pieces_have(ranges, tmp_path):
    values = [row for rows in ranges for row in rows]
    assert stored(joined(tmp_path, ranges)) == stored(build(as_batch(values), Building(MemorySink())))


def test_absent_rows_in_another_first_variant_cannot_be_joined(tmp_path):
    with pytest.raises(MergeError):
        joined(tmp_path, [[1], ["a", None]])


@SEEDED
@given(columns, st.integers(0, 12), st.sampled_from(["auto", "csr", "padded"]))
def test_a_restored_builder_continues(values, cut, layout):
    first = Builder(Building(MemorySink(), layout))
    first.append(as_batch(values[:cut]))
    second = Builder.from_state(deserialize(serialize(first.state())), Building(MemorySink(), layout))
    second.append(as_batch(values[cut:]))
    column = second.finish()
    assert repr(rs.to_python(column)) == repr(values)
    assert stored(column) == stored(build(as_batch(values), Building(MemorySink(), layout)))


def every_builder(count):
    """A table whose fields need each class of builder."""
    numbers, offsets = np.arange(count), np.arange(count + 1)
    fields = {
        "times": Dense(numbers.astype("M8[s]")),
        "matrices": Ragged(offsets, Dense(numbers), np.ones((count, 2), np.int64)),
        "labels": Categorical(numbers % 2, text_column(["a", "b"])),
        "sparse": Sparse(offsets, Dense(numbers % 3), Dense(numbers / 2), (count, 3)),
        "mixed": as_batch([[1, "a", None][at % 3] for at in range(count)]),
        "absent \udcff": as_batch([None] * count),
    }
    return Table(fields, count)


@pytest.mark.parametrize("zstd", [False, True])
def test_a_store_sink_is_restored_and_merges_builders_of_other_sinks(zstd, tmp_path):
    batch, expected, other = (
        every_builder(30),
        Builder(Building(MemorySink())),
        Builder(Building(MemorySink())),
    )
    for _ in range(3):
        expected.append(batch)
    other.append(batch)
    with StoreSink(tmp_path, zstd, Sizes(32, 96)) as sink:
        builder = Builder(Building(sink))
        builder.append(batch)
        sink.flush()
        saved = serialize(builder.state())
        builder.append(every_builder(7))  # These rows are lost with the run.
        sink.flush()
    with StoreSink(tmp_path, zstd, Sizes(32, 96)) as sink:
        builder = Builder.from_state(deserialize(saved), Building(sink))
        builder.merge(other)
        builder.append(batch)
        assert stored(builder.finish()) == stored(expected.finish())


def key_lists(state):
    """The keys of each dict in a state, which must hold only plain data."""
    if isinstance(state, dict):
        named = (
            list(each.values()) if key == "fields" and isinstance(each, dict) else each
            for key, each in state.items()
        )
        return {" ".join(sorted(state))}.union(*map(key_lists, named))
    if isinstance(state, list):
        return set().union(*map(key_lists, state))
    assert state is None or type(state) in (bool, int, str, np.ndarray)
    return set()


def test_the_form_of_a_state_changes_only_with_its_version(tmp_path):
    """If this fails, raise STATE_VERSION, so that no run resumes from a checkpoint of the old form."""
    with StoreSink(tmp_path, False, Sizes(32, 96)) as sink:
        builder = Builder(Building(sink))
        builder.append(every_builder(30))
        sink.flush()
        form = key_lists(builder.state())
    assert (STATE_VERSION, form) == (
        6,
        {
            "",
            "attrs block class meaning object_id object_ids source_shape source_type stacked",
            "attrs categories class codes object_id object_ids ordered source_shape source_type",
            "attrs class data indices indptr object_id object_ids shape source_shape source_type",
            "attrs class fields length object_id object_ids role source_shape source_type",
            "attrs class items kind object_id object_ids offsets role shapes source_shape source_type",
            "attrs class items object_id object_ids offsets role shapes source_shape source_type",
            (
                "checksum chunk_checksums chunk_shape chunk_starts finished_shards "
                "itemsize partial_chunk position shape shard shard_shape size stem"
            ),
            "counts examples has_blanks if_empty mask row_shape union variants",
            "data indices indptr width",
            "fields ids length",
            "first_shape ids items max_shape min_shape offsets shapes",
            "ids length",
            "ids length values",
            "length pending writer",
            "offsets rows total",
        },
    )


def test_a_temporary_file_that_was_cut_short_is_an_error(tmp_path):
    column = joined(tmp_path, [list(range(500))])
    (piece,) = tmp_path.iterdir()
    piece.write_bytes(piece.read_bytes()[:-8])
    with pytest.raises(rs.Error, match="has 3,992 of the 4,000 bytes"):
        column[0]
