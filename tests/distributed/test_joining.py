"""Builders that each took a range of random rows, joined, give what one builder gives for all."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reshape_store as rs
from reshape_store.build.buffers import Guess, MemorySink
from reshape_store.build.builders import Building, build
from reshape_store.distributed.joining import Builder, MergeError, join
from reshape_store.distributed.pieces import PieceSink
from reshape_store.store.writer import lay_out
from tests.build.test_builders import SEEDED, as_batch, columns


def joined(folder, ranges, layout="auto"):
    pieces = []
    for values in ranges:
        sink = PieceSink(folder)
        pieces.append(Builder(Building(sink, layout), Guess))
        pieces[-1].append(as_batch(values), None)
        sink.seal()
    whole = Builder(Building(PieceSink(folder), layout), Guess)
    join(whole, pickle.loads(pickle.dumps(pieces)))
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


def test_a_temporary_file_that_was_cut_short_is_an_error(tmp_path):
    column = joined(tmp_path, [list(range(500))])
    (piece,) = tmp_path.iterdir()
    piece.write_bytes(piece.read_bytes()[:-8])
    with pytest.raises(rs.Error, match="has 3,992 of the 4,000 bytes"):
        column[0]
