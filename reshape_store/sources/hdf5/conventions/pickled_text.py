"""Read a pickled array of strings as text, without making a Python object of each."""

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.columns.streams import stepwise
from reshape_store.kernels.ranges import Ranges, gather_bytes
from reshape_store.sources.python.packed import Packed
from reshape_store.sources.python.placeholders import Objects
from reshape_store.sources.reshaping import with_missing
from reshape_store.sources.session import Session


def pickled_text(array: Objects, session: Session) -> Column | None:
    """The elements of an array, or None unless they are packed and are all strings, None or NaN."""
    items = array.items
    if not (isinstance(items, Packed) and len(items) and (found := items.examples())):
        return None
    types, codes = list(map(type, found[0])), found[1]
    if not set(types) <= {str, float, type(None)}:
        return None
    if float in types and not np.isnan(items[np.flatnonzero(codes == types.index(float))].numbers(0.0)).all():
        return None
    is_missing, ranges = np.array([each is not str for each in types])[codes], items.ranges
    ranges = Ranges(np.where(is_missing, 0, ranges.starts), ranges.lengths)
    # One string may be in many rows, so the text can be far larger than the pickle.
    session.spend(size := ranges.total + 8 * len(items))

    def batch(start: int, stop: int) -> Column:
        own = ranges[start:stop]
        text = Text(own.offsets, Dense(gather_bytes(items.pickle.nodes.pool, own)))
        return with_missing(text, is_missing[start:stop])

    step = max(1, session.budget.batch * len(items) // size)
    return stepwise(len(items), step, batch).evolve(source_shape=array.shape)
