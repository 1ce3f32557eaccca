"""Limits on expansion. A shared object is written for each use, so a small file can stand for any size."""

import threading
from collections import Counter
from dataclasses import dataclass, field, replace

from reshape_store import display
from reshape_store.errors import ExpansionError, UnreadableError
from reshape_store.kernels.ranges import Indices

# Any source may take this much output, and this many steps of decoding, which are slow however few the rows.
_FREE_BYTES = 1 << 30
_FREE_STEPS = 2000
# Beyond that, it may multiply its size by this, and take a step for each so many bytes.
MAX_EXPANSION = 1000
_STEP_BYTES = 16
# Sharing within sharing multiplies. What lies behind more levels of it than this is a tangle, and has limits
# that do not grow with the source. Else a cyclic graph in a large file would take hours to refuse.
_MAX_LEVELS = 6
_TANGLE_BYTES = 1 << 28
_TANGLE_STEPS = 1000
# An array that was created large and written in part is ordinary, so its fill values count this much less.
FILL_DISCOUNT = 1024


@dataclass
class Cost:
    bytes: int = 0
    steps: float = 0

    def add(self, count: int, steps: float) -> None:
        self.bytes += count
        self.steps += steps


@dataclass(frozen=True)
class Sharing:
    """The levels of sharing on the way to a batch, going by its first row."""

    # For the whole source, by address: how often an object was entered, and from where the first time.
    uses: Counter[int] = field(default_factory=Counter)
    holders: dict[int, int] = field(default_factory=dict)
    most_uses: int = 1
    levels: int = 0
    tangle: Cost = field(default_factory=Cost)
    # Added to addresses, since the files of one source may have their objects at like ones.
    origin: int = 0

    def into(self, addresses: Indices, holder: int) -> "Sharing":
        first, holder = int(addresses[0]) + self.origin, holder + self.origin
        self.uses[first] = uses = self.uses[first] + int((addresses == addresses[0]).sum())
        has_other_holder = self.holders.setdefault(first, holder) != holder
        growth = uses / self.most_uses
        levels = self.levels + (2 if growth >= 3 else growth >= 1.5 or has_other_holder)
        # Each batch of rows that are the source's own may meet the same small tangle again.
        tangle = Cost() if levels < 2 else self.tangle
        return Sharing(self.uses, self.holders, max(uses, self.most_uses), levels, tangle, self.origin)

    def fanned_out(self) -> "Sharing":
        """For several batches below this one. No batch is large enough to show that their uses grow."""
        return replace(self, levels=self.levels + 2) if self.most_uses >= 1000 else self


@dataclass
class Expansion:
    """What one pass has spent. A refusal starts it anew, for the next variable if this one is skipped."""

    source_size: int = 0
    cost: Cost = field(default_factory=Cost)
    # A pass that goes around what another skipped must be allowed all that the other's fresh starts were.
    starts: int = 1
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add_source(self, size: int) -> None:
        """Raise the limits for `size` more bytes of source."""
        with self._lock:
            self.source_size += size

    def spend(self, count: int, steps: float, sharing: Sharing | None) -> None:
        with self._lock:
            self.cost.add(count, steps)
            if sharing and sharing.levels > _MAX_LEVELS:
                nested = sharing.tangle
                nested.add(count, steps)
                if nested.bytes > _TANGLE_BYTES or nested.steps > _TANGLE_STEPS:
                    self.cost = Cost()
                    raise tangled()
            max_bytes = (_FREE_BYTES + MAX_EXPANSION * self.source_size) * self.starts
            max_steps = (_FREE_STEPS + self.source_size / _STEP_BYTES) * self.starts
            if self.cost.bytes > max_bytes or self.cost.steps > max_steps:
                self.cost = Cost()
                raise ExpansionError(
                    "its shared, cyclic, computed or unwritten parts expand past the limit for a source of "
                    f"{display.size(self.source_size)}, counting the variables before it"
                )


def fill_cost(count: int) -> int:
    """What so many bytes of fill values count for. Too many are more likely a damaged shape than data."""
    if count > (most := FILL_DISCOUNT * _FREE_BYTES):
        raise UnreadableError(
            f"{display.size(count)} of it were never written, and the limit for fill values is "
            f"{display.size(most)}"
        )
    return count // FILL_DISCOUNT


def tangled() -> ExpansionError:
    return ExpansionError("its shared or cyclic parts share others in turn, and expand past the limit")
