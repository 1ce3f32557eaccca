"""Cut pointers into batches of a bounded size, and track the references that led to each row."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, cuts
from reshape_store.sources.session import MAX_DEPTH, Session

# What decoding costs in memory for each object, and for each that needs a read of its own.
MIN_COST = 128
_FAR_COST = 4 << 10
# From this many rows on, a loop over their few ancestors beats broadcasting.
_MIN_LOOPED_ROWS = 256


def address_batches(addresses: Indices, session: Session) -> list[tuple[int, int]]:
    """Cut pointers into ranges whose targets fill about a batch, taking each to end where the next starts."""
    if len(addresses) < 2:
        return [(0, len(addresses))]
    # There may be a million, so one array serves for their sizes, their costs and the sums of those.
    offsets = np.zeros(len(addresses) + 1, np.int64)
    sizes = offsets[1:]
    np.subtract(addresses[1:], addresses[:-1], out=sizes[:-1])
    if (sizes[:-1] <= 0).any():
        session.diagnostics.record_scatter(scatter_of(addresses, session))
        distinct, which = np.unique(addresses, return_inverse=True)
        sizes[:] = np.diff(distinct, append=distinct[-1])[which]
    sizes[sizes > session.budget.gap] = _FAR_COST
    np.maximum(sizes, MIN_COST, out=sizes).cumsum(out=sizes)
    return (
        [(0, len(sizes))] if offsets[-1] <= session.budget.max_batch else cuts(offsets, session.budget.batch)
    )


def scatter_of(addresses: Indices, session: Session) -> int:
    """The bytes that shuffled addresses span, or 0 if they are mostly in order or lie close together."""
    jumps = np.diff(addresses)
    is_shuffled = (jumps < 0).sum() > 0.1 * len(addresses) and np.abs(jumps).sum() > 8 * session.budget.batch
    return int(np.ptp(addresses)) if is_shuffled else 0


def addresses_at(raw: Bytes, offset: int) -> Indices:
    """The address that each row of bytes holds at an offset."""
    return np.ascontiguousarray(raw[:, offset : offset + 8]).view("<i8")[:, 0]


class Allowance:
    """A number of bytes that can be used up, such as those that one batch may decode at once."""

    def __init__(self, count: int) -> None:
        self._left = count

    def take(self, count: int) -> bool:
        fits = count <= self._left
        self._left -= count if fits else 0
        return fits


@dataclass(frozen=True)
class Trail:
    """The references that led to the rows of a batch, kept to find cycles and to limit memory."""

    ancestors: Indices  # For each row, the addresses of the objects that hold it.
    allowance: Allowance
    # Added to addresses to give those of a census, since the files of one source use the same ones.
    origin: int = 0
    # The struct types of the ancestors, and whether one of them lies inside itself.
    structs: frozenset[Hashable] = frozenset()
    is_recursive: bool = False
    # Whether the next objects are decoded in place even if they are pooled.
    is_inlined: bool = False
    # Whether the rows belong to one batch of a stream, and so are not all that a variable has at this level.
    is_in_batch: bool = False

    @classmethod
    def start(cls) -> "Trail":
        return cls(np.empty((1, 0), np.int64), Allowance(0))

    def with_ancestors(self, ancestors: Indices) -> "Trail":
        """The trail of other rows in the same batch."""
        return replace(self, ancestors=ancestors)

    def inlined(self) -> "Trail":
        return self if self.is_inlined else replace(self, is_inlined=True)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Trail":
        return self.with_ancestors(self.ancestors[rows])

    def repeat(self, counts: Indices | int) -> "Trail":
        if len(self.ancestors) > 1:
            return self.with_ancestors(np.repeat(self.ancestors, counts, axis=0))
        shape = (int(np.sum(counts)) * len(self.ancestors), self.ancestors.shape[1])
        return self.with_ancestors(np.broadcast_to(self.ancestors, shape))

    def descend(self, addresses: Indices, struct: Hashable = None) -> "Trail":
        """The trail of what these objects hold, one for each row. `struct` is their type, if a struct."""
        if self.ancestors.shape[1] >= MAX_DEPTH:
            raise UnreadableError(f"it is nested more than {MAX_DEPTH} references deep, which is the limit")
        return replace(
            self,
            ancestors=np.column_stack([self.ancestors, addresses]),
            structs=self.structs if struct is None else self.structs | {struct},
            is_recursive=self.is_recursive or struct in self.structs,
            is_inlined=False,
        )

    def for_new_batch(self, session: Session) -> "Trail":
        """The same trail with a fresh allowance."""
        return replace(self, allowance=Allowance(session.budget.eager_decode), is_in_batch=True)

    def deferred(self) -> "Trail":
        """The same trail with no allowance, so that nested data becomes streams and is not read yet."""
        return replace(self, allowance=Allowance(0))

    def cyclic_rows(self, addresses: Indices) -> Indices:
        """The rows that point back to an object that holds them."""
        if len(addresses) < _MIN_LOOPED_ROWS:
            return np.flatnonzero((self.ancestors == addresses[:, None]).any(axis=1))
        found = np.zeros(len(addresses), bool)
        for level in self.ancestors.T:
            found |= level == addresses
        return np.flatnonzero(found)
