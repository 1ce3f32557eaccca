"""Limits on expansion. With computed, unwritten or repeated parts, a small file can stand for any size."""

import threading
from dataclasses import dataclass, field

from reshape_store import display
from reshape_store.errors import ExpansionError, UnreadableError

# Any source may take this much output, and this many steps of decoding, which are slow however few the rows.
_FREE_BYTES = 1 << 30
_FREE_STEPS = 2000
# Beyond that, its output may be this many times its size, and it may take a step per _STEP_BYTES.
MAX_EXPANSION = 1000
_STEP_BYTES = 16
# An array that was created large and written in part is ordinary, so its fill values count this much less.
FILL_DISCOUNT = 1024


@dataclass
class Cost:
    bytes: int = 0
    steps: float = 0

    def add(self, count: int, steps: float) -> None:
        self.bytes += count
        self.steps += steps


@dataclass(eq=False, repr=False)
class Expansion:
    """The output and work of one pass. The count restarts after an error, in case the variable is skipped."""

    source_size: int = 0
    cost: Cost = field(default_factory=Cost)
    # Multiplies the limits. `verify` needs one start for each restart of the conversion that it checks.
    starts: int = 1
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add_source(self, size: int) -> None:
        """Raise the limits for `size` more bytes of source."""
        with self._lock:
            self.source_size += size

    def spend(self, count: int, steps: float) -> None:
        with self._lock:
            self.cost.add(count, steps)
            max_bytes = (_FREE_BYTES + MAX_EXPANSION * self.source_size) * self.starts
            max_steps = (_FREE_STEPS + self.source_size / _STEP_BYTES) * self.starts
            if self.cost.bytes > max_bytes or self.cost.steps > max_steps:
                self.cost = Cost()
                raise ExpansionError(
                    "its repeated, computed or unwritten parts expand past the limit for a source of "
                    f"{display.size(self.source_size)}, counting the variables before it"
                )


def fill_cost(count: int) -> int:
    """What `count` bytes of fill values cost. Raises for so many that the shape is probably damaged."""
    if count > (limit := FILL_DISCOUNT * _FREE_BYTES):
        raise UnreadableError(
            f"{display.size(count)} of it were never written, and the limit for fill values is "
            f"{display.size(limit)}"
        )
    return count // FILL_DISCOUNT
