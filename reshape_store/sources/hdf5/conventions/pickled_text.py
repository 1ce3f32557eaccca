"""Read a pickled array of strings as text, which takes a tenth of the time of the pickle interpreter."""

import math
import pickletools
import re

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.streams import stepwise
from reshape_store.kernels.pickled_text import pickled_strings
from reshape_store.kernels.ranges import Ranges, gather_bytes, offsets_of
from reshape_store.sources.reshaping import with_missing
from reshape_store.sources.session import Session

# What NumPy writes before and after the elements of an array of objects, in the protocols 4 and 5.
_HEAD = re.compile(
    rb"\x80[\x04\x05]\x95.{8}\x8c.numpy\._?core\.multiarray\x94\x8c\x0c_reconstruct\x94\x93\x94"
    rb"\x8c\x05numpy\x94\x8c\x07ndarray\x94\x93\x94K\x00\x85\x94C\x01b\x94\x87\x94R\x94"
    rb"\(K\x01(?P<shape>(?:K.|M..|J....){1,2})[\x85\x86]\x94"
    rb"(?:h\x03|\x8c\x05numpy\x94)\x8c\x05dtype\x94\x93\x94\x8c\x02O8\x94\x89\x88\x87\x94R\x94"
    rb"\(K\x03\x8c\x01\|\x94NNNJ\xff{4}J\xff{4}K\?t\x94b[\x88\x89]\]\x94",
    re.DOTALL,
)
_TAIL = b"t\x94b."


def pickled_text(rows: Column, session: Session) -> Column | None:
    """The elements of the one pickle in `rows`, or None unless it is an array of strings, None and NaN."""
    if not (isinstance(rows, Ragged) and len(rows) == 1):
        return None
    data = np.ascontiguousarray(rows.items).reshape(-1).view(np.uint8)
    if not (head := _HEAD.match(data[:256].tobytes())):
        return None
    shape = tuple(int(size) for _, size, _ in pickletools.genops(head["shape"] + b".") if size is not None)
    if min(shape) <= 0 or (count := math.prod(shape)) > len(data):
        return None
    session.require(len(data) + 24 * count, "its pickled values")
    slots = sum(opcode.name == "MEMOIZE" for opcode, _, _ in pickletools.genops(head[0] + b"."))
    starts, lengths, end = pickled_strings(data, head.end(), slots, count)
    if end != len(data) - len(_TAIL) or data[end:].tobytes() != _TAIL:
        return None
    # One string may be in many rows, so the text can be far larger than the pickle.
    session.spend(size := int(lengths.sum()) + 8 * count)

    def batch(start: int, stop: int) -> Column:
        ranges = Ranges(np.maximum(starts[start:stop], 0), lengths[start:stop])
        text = Text(offsets_of(ranges.lengths), Dense(gather_bytes(data, ranges)))
        return with_missing(text, starts[start:stop] < 0)

    return stepwise(count, max(1, session.budget.batch * count // size), batch).evolve(source_shape=shape)
