"""Sets and maps of many addresses, held in arrays."""

import numpy as np

from reshape_store.kernels.ranges import Indices


def positions(ordered: Indices, wanted: Indices) -> Indices:
    """Where each wanted value is among some ascending ones, or -1."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    at = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    at[ordered[at] != wanted] = -1
    return at


class AddressMap:
    """Maps addresses to numbers from 0. Runs of like size are merged, so many small additions stay cheap."""

    def __init__(self) -> None:
        self._runs: list[tuple[Indices, Indices]] = []

    def add(self, addresses: Indices, values: Indices) -> None:
        """Add ascending addresses that it does not have yet."""
        while self._runs and len(self._runs[-1][0]) <= 2 * len(addresses):
            earlier, theirs = self._runs.pop()
            joined = np.concatenate([earlier, addresses])
            order = np.argsort(joined, kind="stable")
            addresses, values = joined[order], np.concatenate([theirs, values])[order]
        if len(addresses):
            self._runs.append((addresses, values))

    def get(self, addresses: Indices) -> Indices:
        """The number of each address, or -1."""
        found = np.full(len(addresses), -1)
        for own, values in self._runs:
            at = positions(own, addresses)
            np.copyto(found, values[at], where=at >= 0)
        return found
