"""One pass over a source, which owns the files that it opens and its spill files."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

from reshape_store.io.files import File
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.sources.diagnostics import Diagnostics
from reshape_store.sources.expansion import Expansion
from reshape_store.sources.graph.reading import Reading
from reshape_store.system.budget import Budget

# How many references may lie on the way to an object.
MAX_DEPTH = 100


@dataclass(eq=False)
class Session:
    """A context manager that closes all its files at the end.

    Every decoder is given the session, and reaches the pass's budget, diagnostics and limit on expansion
    through it.
    """

    budget: Budget = field(default_factory=lambda: Budget.within(None))
    # The folder for spill files. None is the system's folder for temporary files.
    scratch: Path | None = None
    # If true, only sizes are wanted, so a source may give an Outline instead of costly values.
    planning: bool = False
    # A source file or folder, and a staged copy of it that is read instead.
    local_copy: tuple[Location, Path] | None = None

    def __post_init__(self) -> None:
        self.diagnostics = Diagnostics()
        self.expansion = Expansion()
        # The walk replaces it for each variable.
        self.reading = Reading()
        self.files: list[File] = []
        # The other files that the source led to, as they were before they were read.
        self.inputs: set[Input] = set()
        # The names of the unlimited dimensions of the netCDF variables that were opened.
        self.unlimited_dimensions: set[str] = set()
        self._closers: list[Callable[[], object]] = []
        self._other_read = 0
        self._spills: list[BinaryIO] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def open(self, location: Location) -> File:
        """Open a file of the source. It stays open until the session ends."""
        if copy := self._copy_of(location):
            file = File(copy)
            # Messages, and links to other files, still go by the original.
            file.path, file.is_local = location, True
        else:
            file = location.open()
        self.files.append(file)
        self.expansion.add_source(file.size)
        return file

    def spill_file(self) -> BinaryIO:
        """Create a temporary file. It has no name, so nothing is left however the process ends."""
        import tempfile

        spill = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
        self._spills.append(spill)
        return spill

    def on_close(self, release: Callable[[], object]) -> None:
        """Call `release` at the end, before the files are closed."""
        self._closers.append(release)

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()
        for file in self.files:
            file.close()
        # NFS keeps a name for a deleted file that is open, and the store would be published with it.
        for spill in self._spills:
            with contextlib.suppress(OSError):  # A write that failed has been reported.
                spill.close()

    @property
    def bytes_read(self) -> int:
        return self._other_read + sum(file.bytes_read for file in self.files)

    def count_read(self, count: int) -> None:
        """Add bytes of the source that were read from files which this session did not open."""
        with self._lock:
            self._other_read += count

    def require(self, count: int, what: str) -> None:
        """Raise unless `count` bytes fit in memory at once, and record the need for `analyze`."""
        self.diagnostics.record_memory_needed(count)
        self.budget.require(count, what)

    def spend(self, count: int, steps: float = 0) -> None:
        """Count bytes of output and steps of decoding, and raise if they pass the limit on expansion."""
        self.expansion.spend(count, steps)

    def _copy_of(self, location: Location) -> Path | None:
        if not self.local_copy:
            return None
        source, copy = self.local_copy
        if location == source:
            return copy
        if location.local and source.local and location.local.is_relative_to(source.local):
            return copy / location.local.relative_to(source.local)
        return None
