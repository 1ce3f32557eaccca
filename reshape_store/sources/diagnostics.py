"""What a pass over a source learns beside its values: counts, causes of slowness, and warnings."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Diagnostics:
    # Objects that were read through a pointer or a name, and the bytes that only lead to or describe them.
    objects: int = 0
    overhead: int = 0
    # Causes of slowness that the decoded columns do not show: a finding's code, and its numbers.
    hints: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The widest span of rows that were out of order, and the most that had to be in memory whole.
    scatter: int = 0
    needed: int = 0
    # What a sort would take in memory if it might, so that it takes all of `held` up to this.
    sorting: int = 0
    # Other things worth counting, which the summary shows by these names.
    counts: Counter[str] = field(default_factory=Counter)
    # Warnings about the source.
    notes: list[str] = field(default_factory=list)
    # The warnings that name content of the source which no store holds. `verify` reports these.
    omissions: list[str] = field(default_factory=list)

    def omit(self, note: str) -> None:
        """Warn that some content of the source is not carried over. The note starts with the file's name."""
        if note not in self.omissions:
            self.omissions.append(note)
            self.notes.append(note)
