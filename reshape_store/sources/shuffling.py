"""Notice rows that lie shuffled over more of a file than fits in memory, and hand them to `reordering`."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.streams import Stream
from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.sources.batching import Trail, addresses_at
from reshape_store.sources.session import Session

# Gives the offsets in a stored value at which it holds addresses.
Pointers = Callable[[], Sequence[int]]

# Rows count as shuffled if more than this share of them is out of place.
_MIN_SHARE = 0.1
# A first look at this many pairs of rows spares most vectors a sort, which is of this many consecutive rows.
_SAMPLE, _MAX_SORTED = 1024, 1 << 17


def may_reorder(trail: Trail, session: Session) -> bool:
    """Whether rows with this trail could be read in the file's order, should they turn out to be shuffled.

    The rows inside one batch cannot, since every batch would take a pass over the file. Nor can rows of which
    some fields are left out, since those fields would be read.
    """
    is_large = session.expansion.source_size > session.budget.work_memory
    return is_large and not (trail.is_in_batch or session.planning or session.reading.is_partial)


def shuffled_pointer(
    raw: Bytes, count: int, pointers: Pointers, trail: Trail, session: Session
) -> int | None:
    """The offset of an address by which `count` rows should be read, or None if their own order will do.

    `raw` has the stored bytes of the first of them.
    """
    budget = session.budget
    sample = np.arange(0, len(raw) - 1, max(1, len(raw) // _SAMPLE) | 1)
    distinct_counts = {}
    for pointer in pointers():
        jumps = addresses_at(raw[sample + 1], pointer) - addresses_at(raw[sample], pointer)
        far = sample[np.abs(jumps) > budget.batch]
        if len(far) <= _MIN_SHARE * len(sample):
            continue
        first = max(0, min(int(far[len(far) // 2]), len(raw) - _MAX_SORTED))
        addresses = addresses_at(raw[first : first + _MAX_SORTED], pointer)
        is_followed = addresses > 0
        if (pooled := session.reading.references(addresses + trail.origin)) is not None:
            is_followed &= pooled < 0
        distinct, rows = np.unique(addresses[is_followed], return_index=True)
        span = int(np.ptp(distinct)) if len(distinct) else 0
        # Rows that are long or far apart are worth a read each.
        is_dense = 2 * span < budget.gap * count * is_followed.mean()
        # A batch that interleaves up to this many stretches of the file still takes long reads.
        stretches = budget.batch // max(1, budget.gap)
        is_shuffled = np.count_nonzero(np.abs(np.diff(rows)) > stretches) > _MIN_SHARE * len(rows)
        if span > budget.work_memory and is_dense and is_shuffled:
            distinct_counts[pointer] = len(distinct)
    # Many strings share a heap, so its address orders the rows only roughly.
    return max(distinct_counts, key=distinct_counts.__getitem__, default=None)


def decoded_in_file_order(
    raw: Bytes, pointers: Pointers, trail: Trail, session: Session, decode: Callable[[Bytes, Trail], Column]
) -> Column:
    """The rows of `decode(raw, trail)`. If they are shuffled, reading them goes through the file in order."""
    is_possible = may_reorder(trail, session)
    if not is_possible or shuffled_pointer(raw, len(raw), pointers, trail, session) is None:
        return decode(raw, trail)

    def read(start: int, stop: int) -> Iterable[Column]:
        own, own_trail = raw[start:stop], trail[start:stop]
        if (pointer := shuffled_pointer(own, len(own), pointers, trail, session)) is None:
            return [decode(own, own_trail.for_new_batch(session))]
        return reordered(
            [own], pointer, lambda rows, raw: decode(raw, own_trail[rows].for_new_batch(session)), session
        )

    return Stream(len(raw), read, splittable=False)


def reordered(
    stored: Iterable[Bytes], pointer: int, decode: Callable[[Indices, Bytes], Column], session: Session
) -> Iterable[Column]:
    """Yield the batches of all rows in order, having read the file in the order of their addresses.

    `stored` yields a row of bytes for each, with the address at the offset `pointer`. `decode` takes the
    numbers of some rows, and their bytes.
    """
    from reshape_store.sources.reordering import Reordering

    return Reordering(stored, pointer, decode, session).batches()
