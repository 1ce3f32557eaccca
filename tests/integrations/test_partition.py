import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import reshape_store as rs
from reshape_store.columns.records import Table
from tests.integrations.helpers import ragged, variables
from tests.support import CORPUS


def assert_covers(parts, length):
    assert [row for rows in parts for row in range(length)[rows]] == list(range(length))
    assert all(rows.start < rows.stop for rows in parts)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 0, 1, 3, 50, 5000]), min_size=1, max_size=60), st.data())
def test_no_part_is_more_than_a_row_over_even(lengths, data):
    count = data.draw(st.integers(1, len(lengths)))
    parts = rs.partition(ragged([np.zeros(length) for length in lengths]), count)
    assert len(parts) == count
    assert_covers(parts, len(lengths))
    sizes = 8 * np.array(lengths) + 8
    assert max(sizes[rows].sum() for rows in parts) <= sizes.sum() / count + sizes.max()


def test_bytes_count_and_not_rows():
    rows = [np.ones(299)] + [np.ones(2)] * 100
    assert rs.partition(ragged(rows), 2) == [slice(0, 1), slice(1, 101)]
    assert rs.partition(Table({"x": ragged(rows)}, 101), 2) == [slice(0, 1), slice(1, 101)]
    assert rs.partition(csr_array(np.tri(100)), 2)[0].stop in (70, 71)
    assert rs.partition(np.zeros((9, 0)), 3) == [slice(0, 3), slice(3, 6), slice(6, 9)]


@pytest.mark.parametrize(
    "name", [path.stem for path in sorted(CORPUS.glob("*.jld2")) if "_v0" not in path.stem]
)
def test_every_layout(corpus, name):
    for variable in variables(corpus(name)).values():
        if length := len(getattr(variable, "key_column", variable)):
            length = (getattr(variable, "source_shape", None) or [length])[0]
            assert_covers(rs.partition(variable, min(3, length)), length)


def test_fewer_rows_than_parts_is_said():
    with pytest.raises(rs.Error, match="3 rows cannot fill 4 parts"):
        rs.partition(np.zeros(3), 4)
    with pytest.raises(rs.Error, match="whole number from 1"):
        rs.partition(np.zeros(3), 0)
    with pytest.raises(rs.Error, match="has no rows"):
        rs.partition("x.zarr", 2)
