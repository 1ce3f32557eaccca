"""How the current variable is being read: as a tree until that proves wrong, or by the result of a census."""

import threading
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from reshape_store.errors import ObjectError, UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.graph.addresses import positions

# A tree is read to this depth before a census is taken. Python's default limit on recursion allows it.
TREE_DEPTH = 24
# A census is taken when a variable has decoded this many times the span of the source that it lies in, plus
# some free bytes. The census pools only from twice as much, so the moment of stopping changes no result.
MAX_REPEATS = 2
FREE_BYTES = 1 << 19


class NotATreeError(ObjectError):
    """A variable cannot be read as a tree. The walk takes a census of it, and reads it again."""


@dataclass
class Decoded:
    """The stored bytes that were decoded, counting each use, and the addresses between which they lie."""

    size: int = 0
    low: int = 1 << 63
    high: int = 0


@dataclass(eq=False)
class Reading:
    """Decoders find it as `session.reading`. Any thread may call its methods."""

    # Whether a census has been taken. If so, these are the pooled objects' addresses, in ascending order, and
    # the value of a reference to each.
    has_census: bool = False
    addresses: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    values: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    # Whether only some fields are selected. Then no reference may be followed before its rows are wanted.
    is_partial: bool = False
    decoded: Decoded = field(default_factory=Decoded)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def references(self, addresses: Indices) -> Indices | None:
        """The value of a reference to each object, or -1 if it is not pooled. None if none is pooled."""
        if not len(self.addresses):
            return None
        at = positions(self.addresses, addresses)
        return np.where(at >= 0, self.values[at], -1) if at.max() >= 0 else None

    def suspect(self, cause: str) -> None:
        """Stop for a census, unless one has been taken. Call it for a struct type inside itself."""
        if not self.has_census:
            raise NotATreeError(cause)

    def refuse(self, cause: str) -> NoReturn:
        """Stop for a census, or fail if one has not helped. Call it for a cycle."""
        self.suspect(cause)
        raise UnreadableError(cause)

    def count(self, addresses: Indices, sizes: Indices) -> None:
        """Count objects that are about to be decoded as rows, with their sizes as `describe` gives them."""
        if len(addresses) and not self.has_census:
            self.add(Decoded(int(sizes.sum()), int(addresses.min()), int((addresses + sizes).max())))

    def add(self, more: Decoded) -> None:
        with self._lock:
            own = self.decoded
            own.size += more.size
            own.low, own.high = min(own.low, more.low), max(own.high, more.high)
            if own.size > MAX_REPEATS * max(0, own.high - own.low) + FREE_BYTES:
                self.suspect("it refers to the same objects many times")
