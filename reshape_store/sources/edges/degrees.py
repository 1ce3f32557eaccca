"""Count each node's edges. That is all a plan needs, and it takes no sorting and no scratch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged
from reshape_store.kernels.ranges import offsets_of
from reshape_store.sources.edges.text import TextEdges
from reshape_store.sources.raw import Numbers
from reshape_store.sources.session import Session

_STEP = 1 << 17


class Degrees:
    def __init__(self, numbers: Numbers | TextEdges, base: int, nodes: int, session: Session) -> None:
        self._numbers = numbers
        self._base = base
        self._nodes = nodes
        self._one = np.ones((), np.int32 if numbers.rows < 2**31 else np.int64)
        # Each pass over the file counts this many nodes.
        self._window = max(1, session.budget.degree_counts // self._one.itemsize)
        self._cached: dict[int, NDArray[Any]] = {}

    def rows(self, dtype: np.dtype[Any], start: int, stop: int) -> Iterator[Ragged]:
        """Yield rows of the true lengths, with zeros for values."""
        while start < stop:
            window, within = divmod(start, self._window)
            offsets = offsets_of(self._counts(window)[within:][: min(_STEP, stop - start)])
            yield Ragged(offsets, Dense(np.broadcast_to(np.zeros((), dtype), offsets[-1])))
            start += len(offsets) - 1

    def _counts(self, window: int) -> NDArray[Any]:
        if window not in self._cached:
            first, edges = window * self._window, self._numbers.rows
            self._cached.clear()
            self._cached[window] = counts = np.zeros(min(self._window, self._nodes - first), self._one.dtype)
            for at in range(0, edges, _STEP):
                sources = self._numbers.read(2 * at, 2 * min(at + _STEP, edges))[0::2].astype(np.int64)
                sources -= first + self._base
                if len(counts) < self._nodes:
                    sources = sources[(sources >= 0) & (sources < len(counts))]
                np.add.at(counts, sources, self._one)
        return self._cached[window]
