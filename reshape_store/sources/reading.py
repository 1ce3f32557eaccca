"""One pass over a source: how much it may hold and overlap, and a tally of what it met."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from reshape_store import display
from reshape_store.columns.ranges import Indices, Ranges
from reshape_store.errors import Error, Refused
from reshape_store.fs.files import File, open_file
from reshape_store.fs.inputs import Input
from reshape_store.fs.limits import cpus, memory_limit
from reshape_store.sources.expansion import Expansion, Sharing

# How many references may lie on the way to an object.
MOST_DEPTH = 100
LEAST_MEMORY = 200_000_000
# The interpreter with its libraries, and the queue of the writer.
_RESIDENT = 128 << 20


@dataclass
class Reading:
    # The bytes of source that one batch covers.
    batch: int = 8 << 20
    # Ranges this close are read as one: on a network, a round trip costs more than the bytes between.
    gap: int = 128 << 10
    # What a source may hold beside its batches: scattered rows, a block to transpose, a run to sort.
    held: int = 128 << 20
    # The most that the process may take. What must be held whole is refused if it cannot fit in this.
    memory: int = field(default_factory=memory_limit)
    # Where to spill what does not fit. None is the system's folder for temporary files.
    scratch: Path | None = None
    # Batches that are decoded at once. With none, all work is done by the caller.
    threads: int = field(default_factory=lambda: min(4, cpus()))
    # Only a plan is made, so a source may give an Outline where its values would be dear, and writes nothing.
    planning: bool = False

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
    files: list[File] = field(default_factory=list)
    # The other files that the source led to, as they were before they were read.
    inputs: set[Input] = field(default_factory=set)
    # What a source must do before its files are closed.
    closers: list[Callable[[], object]] = field(default_factory=list)
    # What was read of the source other than through `files`.
    other_read: int = 0
    # Warnings about the source.
    notes: list[str] = field(default_factory=list)
    # The warnings that name content of the source which no store holds. `verify` reports these.
    omissions: list[str] = field(default_factory=list)
    on_open: Callable[[File], None] | None = None
    # For `bench`: told of the ranges that a decoder needs; and of the objects, with those that hold them.
    on_bytes: Callable[[Ranges], None] | None = None
    on_objects: Callable[[Indices, Indices], None] | None = None
    # Is told, before a range of rows is read, how many bytes of other rows that takes reading. It may raise.
    on_detour: Callable[[float], None] = lambda count: None
    expansion: Expansion = field(default_factory=Expansion)
    _spills: list[BinaryIO] = field(default_factory=list)

    @classmethod
    def within(cls, memory: int | None) -> "Reading":
        """Unless a size is given, stay modest whatever the job's limit."""
        limit = memory_limit() if memory is None else memory
        if memory is not None and memory < LEAST_MEMORY:
            raise Error(
                f"{display.size(memory)} of memory is too little; give at least {display.size(LEAST_MEMORY)}"
            )
        spare = max(limit, LEAST_MEMORY) - _RESIDENT
        threads = max(1, min(4, cpus(), spare // (128 << 20)))
        held = spare // 3 if memory else min(spare // 3, 128 << 20)
        return cls(batch=min(8 << 20, spare // 64), held=held, memory=limit, threads=threads)

    def require(self, count: int, what: str) -> None:
        """Refuse something that must be in memory whole, before it is begun."""
        self.needed = max(self.needed, count)
        needed = count + _RESIDENT + 16 * self.batch
        if needed > self.memory and count > self.held:
            raise Refused(
                f"{what} needs {display.size(needed)} of memory, and the limit is {display.size(self.memory)}"
            )

    def omit(self, note: str) -> None:
        """Warn that some content of the source is not carried over. The note starts with the file's name."""
        if note not in self.omissions:
            self.omissions.append(note)
            self.notes.append(note)

    def spill_file(self) -> BinaryIO:
        """It has no name, so nothing is left however the process ends."""
        self._spills.append(tempfile.TemporaryFile(dir=self.scratch))  # noqa: SIM115
        return self._spills[-1]

    def open(self, path: Path) -> File:
        file = open_file(path)
        self.files.append(file)
        self.expansion.source_size += file.size
        if self.on_open:
            self.on_open(file)
        return file

    def close(self) -> None:
        while self.closers:
            self.closers.pop()()
        for file in self.files:
            file.close()
        # NFS keeps a name for a deleted file that is open, and the store would be published with it.
        for spill in self._spills:
            with contextlib.suppress(OSError):  # A write that failed has been reported.
                spill.close()

    @property
    def bytes_read(self) -> int:
        return self.other_read + sum(file.bytes_read for file in self.files)

    def spend(self, count: int, steps: float = 0, sharing: Sharing | None = None) -> None:
        """Note bytes of output and steps of decoding, against the limits on expansion."""
        self.expansion.spend(count, steps, sharing)
