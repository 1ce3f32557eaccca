"""One pass over a source: the files that it has open, and its spill files."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from reshape_store.io.files import File, open_file
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.diagnostics import Diagnostics
from reshape_store.sources.expansion import Expansion, Sharing
from reshape_store.system.budget import Budget

# How many references may lie on the way to an object.
MAX_DEPTH = 100


@dataclass
class Session:
    budget: Budget = field(default_factory=lambda: Budget.within(None))
    # Where to spill what does not fit. None is the system's folder for temporary files.
    scratch: Path | None = None
    # Only a plan is made, so a source may give an Outline where its values would be dear, and writes nothing.
    planning: bool = False

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    files: list[File] = field(default_factory=list)
    # The other files that the source led to, as they were before they were read.
    inputs: set[Input] = field(default_factory=set)
    # What a source must do before its files are closed.
    closers: list[Callable[[], object]] = field(default_factory=list)
    # What was read of the source other than through `files`.
    other_read: int = 0
    on_open: Callable[[File], None] | None = None
    # For `bench`: told of the ranges that a decoder needs; and of the objects, with those that hold them.
    on_bytes: Callable[[Ranges], None] | None = None
    on_objects: Callable[[Indices, Indices], None] | None = None
    # Is told, before a range of rows is read, how many bytes of other rows that takes reading. It may raise.
    on_detour: Callable[[float], None] = lambda count: None
    expansion: Expansion = field(default_factory=Expansion)
    _spills: list[BinaryIO] = field(default_factory=list)

    def require(self, count: int, what: str) -> None:
        """Raise unless `count` bytes can be held in memory at once, and record the need for `analyze`."""
        self.diagnostics.record_memory_needed(count)
        self.budget.require(count, what)

    def spill_file(self) -> BinaryIO:
        """It has no name, so nothing is left however the process ends."""
        self._spills.append(tempfile.TemporaryFile(dir=self.scratch))  # noqa: SIM115
        return self._spills[-1]

    def open(self, path: Location) -> File:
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
