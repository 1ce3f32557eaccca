"""Find the strings in the items of a pickled list, without making a Python object of each."""

import numpy as np

from reshape_store.kernels.compiled import BYTES, INDICES, INT, kernel
from reshape_store.kernels.ranges import Bytes, Indices

_pickled_strings = kernel("pickled_strings", INT, BYTES, INT, INT, INT, INT, INDICES, INDICES, INDICES)


def pickled_strings(data: Bytes, at: int, first_slot: int, count: int) -> tuple[Indices, Indices, int]:
    """The starts and lengths of `count` items whose opcodes begin at `at`, and where those end.

    None and NaN have the start -1. The end is -1 if an item is anything else.
    `first_slot` is the number of entries that the memo has at `at`.
    """
    starts, lengths, memo = (np.empty(count, np.int64) for _ in range(3))
    return starts, lengths, _pickled_strings(data, len(data), at, first_slot, count, starts, lengths, memo)
