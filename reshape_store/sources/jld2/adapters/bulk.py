"""Decode many small containers at once, where each would otherwise be opened by itself."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.streams import interleaved
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Entry
from reshape_store.sources.following import cut_by_size, in_batches
from reshape_store.sources.jld2.adapters.containers import each_as_row
from reshape_store.sources.jld2.encoded import Decode, Encoded, UnexpectedLayoutError, distinct, expect


def in_bulk(
    decode: Decode, adapter: Callable[[Encoded], Entry], costs: Callable[[Encoded], Indices]
) -> Decode:
    """Make the adapter for a column of containers, which decodes them in batches of about equal `costs`.

    `decode` takes a batch, and must give the rows that `adapter` gives one by one. The adapter remains for
    containers that are large or shared, and for batches in which `decode` meets an unexpected layout.
    """

    def one_by_one(encoded: Encoded) -> Column:
        return each_as_row(encoded, adapter)

    def batch(encoded: Encoded) -> Column:
        try:
            return decode(encoded) if len(encoded) > 1 else one_by_one(encoded)
        except UnexpectedLayoutError:
            return one_by_one(encoded)

    def batches(encoded: Encoded) -> Column:
        session = encoded.decoder.session
        try:
            bounds = cut_by_size(costs(encoded), session.budget.max_batch)
        except UnexpectedLayoutError:
            return one_by_one(encoded)
        if len(bounds) == 1:
            return batch(encoded)
        return in_batches(bounds, lambda start, stop: batch(encoded[start:stop].for_new_batch()), 0)

    def rows(encoded: Encoded) -> Column:
        expect(len(encoded) > 0)
        which = distinct(encoded)[1]
        return split_in_order(encoded, np.bincount(which)[which] > 1, one_by_one, batches)

    return rows


def split_in_order(
    encoded: Encoded, chosen: NDArray[np.bool_], decode_chosen: Decode, decode_others: Decode
) -> Column:
    """Like `split`, for rows of one type that may be too large to be put in order in memory."""
    ways = (np.flatnonzero(chosen), decode_chosen), (np.flatnonzero(~chosen), decode_others)
    parts = [(rows, decode(encoded[rows])) for rows, decode in ways if len(rows)]
    return interleaved(np.ones(len(encoded), np.int64), parts)


def contents(vectors: Ragged) -> list[Hashable]:
    """A key for each vector in memory, which is equal for vectors with the same items."""
    items = hashable_rows(vectors.items)
    # The repr tells -0.0 from 0.0, and makes a NaN equal to itself.
    keys = items if isinstance(vectors.items, Text) else list(map(repr, items))
    return [tuple(keys[start:stop]) for start, stop in pairwise(np.asarray(vectors.offsets).tolist())]


def equal_rows(keys: Iterable[Hashable]) -> list[Indices]:
    """The indices of each distinct key, in the order in which the keys first appear."""
    rows: dict[Hashable, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [np.array(each) for each in rows.values()]
