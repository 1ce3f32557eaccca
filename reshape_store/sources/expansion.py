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
# Beyond that, its output may be this many times its size, and it may take a step per _STEP_BYTES.
MAX_EXPANSION = 1000
_STEP_BYTES = 16
# Shared objects that share others multiply. Below this many levels of that, the limits no longer grow with
# the source. Otherwise a cyclic graph in a large file would take hours to refuse.
_MAX_LEVELS = 6
_MAX_NESTED_BYTES = 1 << 28
_MAX_NESTED_STEPS = 1000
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
    """An estimate, from its first row, of how many levels of shared objects lie on the way to a batch."""

    # For the whole source, by address: how often an object was entered, and from where the first time.
    uses: Counter[int] = field(default_factory=Counter)
    parents: dict[int, int] = field(default_factory=dict)
    max_uses: int = 1
    levels: int = 0
    # What has been spent below the outermost shared object.
    nested_cost: Cost = field(default_factory=Cost)
    # Added to addresses, since the files of one source may use the same addresses.
    origin: int = 0

    def descend(self, addresses: Indices, parent: int) -> "Sharing":
        first, parent = int(addresses[0]) + self.origin, parent + self.origin
        self.uses[first] = uses = self.uses[first] + int((addresses == addresses[0]).sum())
        has_other_parent = self.parents.setdefault(first, parent) != parent
        growth = uses / self.max_uses
        levels = self.levels
        if growth >= 3:
            levels += 2
        elif growth >= 1.5 or has_other_parent:
            levels += 1
        # Each batch of rows that are the source's own may meet the same few shared objects again.
        nested_cost = Cost() if levels < 2 else self.nested_cost
        return Sharing(self.uses, self.parents, max(uses, self.max_uses), levels, nested_cost, self.origin)

    def fanned_out(self) -> "Sharing":
        """The sharing for several batches below this one, since none alone would show its uses growing."""
        return replace(self, levels=self.levels + 2) if self.max_uses >= 1000 else self


@dataclass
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

    def spend(self, count: int, steps: float, sharing: Sharing | None) -> None:
        with self._lock:
            self.cost.add(count, steps)
            if sharing and sharing.levels > _MAX_LEVELS:
                nested = sharing.nested_cost
                nested.add(count, steps)
                if nested.bytes > _MAX_NESTED_BYTES or nested.steps > _MAX_NESTED_STEPS:
                    self.cost = Cost()
                    raise nested_sharing_error()
            max_bytes = (_FREE_BYTES + MAX_EXPANSION * self.source_size) * self.starts
            max_steps = (_FREE_STEPS + self.source_size / _STEP_BYTES) * self.starts
            if self.cost.bytes > max_bytes or self.cost.steps > max_steps:
                self.cost = Cost()
                raise ExpansionError(
                    "its shared, cyclic, computed or unwritten parts expand past the limit for a source of "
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


def nested_sharing_error() -> ExpansionError:
    return ExpansionError("its shared or cyclic parts share others in turn, and expand past the limit")
