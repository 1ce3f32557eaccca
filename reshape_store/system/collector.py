"""Make Python's garbage collections rare while many lasting objects are made."""

import contextlib
import gc
from collections.abc import Iterator

# The number of new objects after which Python looks for cycles. Its own default is 700 to 2,000.
RARE_THRESHOLD = 100_000


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Raise the collector's threshold in the block, unless it is that high already or is 0, for never.

    A full collection visits every object of the program. In one that has imported a large library, those
    take up to 40% of the time to read a source with many small parts.
    """
    before = gc.get_threshold()
    if not 0 < before[0] < RARE_THRESHOLD:
        yield
        return
    gc.set_threshold(RARE_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)
