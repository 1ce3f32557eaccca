"""Find the ids that occur more than once in arrays of any size, in bounded memory.

The arrays are read end to end in runs that fit in memory. With several runs, each one's distinct ids are
spilled in buckets, and the buckets are matched one at a time.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.arrays import Array, rows_of
from reshape_store.columns.column import NO_ID
from reshape_store.kernels.ranges import Indices, Ranges

if TYPE_CHECKING:
    from reshape_store.external.spill import Workspace

# The memory for each id of a run, which is grouped and matched; and for each that is only merged.
_ID_BYTES, _MERGED_ID_BYTES = 224, 48
_INT64 = np.dtype(np.int64)
# An odd multiplier that spreads evenly spaced addresses over the buckets.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def repeats(arrays: Sequence[Array], workspace: "Workspace") -> Iterator[tuple[Indices, Indices]]:
    """Yield the positions of repeated ids in rising order, with the position at which each id first occurs.

    Positions count through the arrays end to end. NO_ID is never a repeat.
    """
    memory = workspace.budget.external_memory
    if not _may_repeat(arrays, max(8, memory // _MERGED_ID_BYTES)):
        return
    capacity = max(8, memory // _ID_BYTES)
    count = -(-sum(map(len, arrays)) // capacity)
    matches = _matches_between_runs(arrays, capacity, count, workspace) if count > 1 else None
    for start, ids in _runs(arrays, capacity):
        distinct, first, is_repeated, inverse = _grouped(ids)
        found = next(matches) if matches else np.where(is_repeated & (distinct != NO_ID), start + first, -1)
        found = found[inverse]
        if len(at := np.flatnonzero(found >= 0)):
            yield start + at, found[at]


def _runs(arrays: Sequence[Array], step: int) -> Iterator[tuple[int, Indices]]:
    lengths = np.array([len(each) for each in arrays], np.int64)
    whole = Ranges(np.zeros_like(lengths), lengths)
    for start in range(0, whole.total, step):
        which, parts = whole.cut(start, min(start + step, whole.total))
        yield (
            start,
            np.concatenate([*map(rows_of, arrays[which], parts.starts.tolist(), parts.stops.tolist())]),
        )


def _may_repeat(arrays: Sequence[Array], capacity: int) -> bool:
    """Merge blocks in the order of their lowest ids. That is cheap where each array mostly rises."""
    step = min(capacity // 8, 1 << 18)

    def block(array: Array, start: int) -> Indices:
        ids = rows_of(array, start, min(start + step, len(array)))
        return np.compress(ids != NO_ID, ids)

    blocks = sorted(
        (int(ids.min()), number, start)
        for number, array in enumerate(arrays)
        for start in range(0, len(array), step)
        if len(ids := block(array, start))
    )
    merged, waiting, count = np.empty(0, np.int64), [], 0
    for at, (_, number, start) in enumerate(blocks, 1):
        ids = block(arrays[number], start)
        waiting.append(ids if (ids[1:] >= ids[:-1]).all() else np.sort(ids))
        count += len(waiting[-1])
        if count < len(merged) and at < len(blocks):
            continue
        # A stable sort merges rising stretches in linear time.
        merged, waiting, count = np.concatenate([merged, *waiting]), [], 0
        merged.sort(kind="stable")
        if (merged[1:] == merged[:-1]).any():
            return True
        merged = merged[np.searchsorted(merged, blocks[at][0]) :] if at < len(blocks) else merged[:0]
        if len(merged) > capacity:
            return True
    return False


def _grouped(ids: Indices) -> tuple[Indices, Indices, NDArray[np.bool_], Indices]:
    """The distinct ids, the first index of each, whether it repeats, and the index of each id among them."""
    order = np.argsort(ids)
    ids = ids[order]
    is_new = np.concatenate([[True], ids[1:] != ids[:-1]])
    starts, inverse = np.flatnonzero(is_new), np.empty_like(order)
    inverse[order] = np.cumsum(is_new) - 1
    return ids[starts], np.minimum.reduceat(order, starts), np.diff(starts, append=len(ids)) > 1, inverse


def _matches_between_runs(
    arrays: Sequence[Array], capacity: int, count: int, workspace: "Workspace"
) -> Iterator[Indices]:
    """For the distinct ids of each run in turn: where each first occurs in any run, or -1 if only once."""
    from reshape_store.external.spill import Spill

    spill, offsets, bounds = Spill(workspace), [], []
    for start, ids in _runs(arrays, capacity):
        distinct, first, is_repeated, _ = _grouped(ids)
        buckets = (distinct.view(np.uint64) * _MIXER >> np.uint64(32)) % np.uint64(count)
        order = np.argsort(buckets.astype(np.min_scalar_type(count)), kind="stable")
        records = np.column_stack([distinct, start + first, is_repeated, np.arange(len(order))])
        offsets.append(spill.append(records[order]))
        bounds.append(np.searchsorted(buckets[order], np.arange(count + 1, dtype=np.uint64)))

    def read(run: int, start: int, stop: int) -> Indices:
        return spill.read(offsets[run] + 32 * int(start), 4 * int(stop - start), _INT64).reshape(-1, 4)

    for bucket in range(count):
        parts = [read(run, *own[bucket : bucket + 2]) for run, own in enumerate(bounds)]
        if not len(records := np.concatenate(parts)):
            continue
        _, first, is_repeated, inverse = _grouped(records[:, 0])
        is_repeated = (is_repeated[inverse] | records[:, 2].astype(bool)) & (records[:, 0] != NO_ID)
        records[:, 1] = np.where(is_repeated, records[first[inverse], 1], -1)
        for run, part in enumerate(np.split(records, np.cumsum([len(each) for each in parts[:-1]]))):
            spill.write(offsets[run] + 32 * int(bounds[run][bucket]), part)
    for run, own in enumerate(bounds):
        records, found = read(run, 0, own[-1]), np.empty(own[-1], np.int64)
        found[records[:, 3]] = records[:, 1]
        yield found
