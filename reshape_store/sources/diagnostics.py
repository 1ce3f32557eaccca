"""What a pass over a source learns beside its values: counts, causes of slow reading, and warnings."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(eq=False, repr=False)
class Strided:
    """Values that are used together lie apart in the file."""

    code: ClassVar[str] = "strided"
    cause: str
    stride_bytes: int
    read_per_useful_byte: float


@dataclass(eq=False, repr=False)
class InterleavedEdges(Strided):
    """The sources and targets of a graph's edges alternate in the file."""

    edges: int
    least_id: int
    largest_id: int
    overflows_int32: bool


@dataclass(eq=False, repr=False)
class Pickled:
    """The values are Python objects in a pickle."""

    code: ClassVar[str] = "pickled"
    objects: int


@dataclass(eq=False, repr=False)
class NumbersAsText:
    """The numbers must be parsed."""

    code: ClassVar[str] = "text"


@dataclass(eq=False, repr=False)
class SmallChunks:
    """A Zarr array is many small files."""

    code: ClassVar[str] = "many-chunks"
    objects: int


# A cause of slow reading that the decoded columns do not show. `analyze` reports it as a finding with this
# `code`, and with its fields as JSON keys.
Slowdown = Strided | Pickled | NumbersAsText | SmallChunks


@dataclass(eq=False, repr=False)
class VariableDiagnostics:
    """What was learned while one variable was read."""

    # By code.
    slowdowns: dict[str, Slowdown] = field(default_factory=dict)
    # The widest span of the file, in bytes, over which rows lay out of order.
    scatter: int = 0
    # The most bytes that had to be in memory at once.
    memory_needed: int = 0


class Diagnostics:
    """Any thread may call the methods. Read the attributes, but change them only through the methods."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._variable = VariableDiagnostics()
        # Objects read through a pointer or a name, and the bytes that only lead to or describe them.
        self.objects = 0
        self.overhead = 0
        # The bytes that sorting the source would use, given unlimited work memory.
        self.sort_memory = 0
        # Counts that the summary of a conversion shows under these names.
        self.counts: Counter[str] = Counter()
        # Warnings about the source, without repeats.
        self.notes: list[str] = []
        # Those warnings that name content which no store keeps. `verify` reports them.
        self.omissions: list[str] = []
        # Whether an object that was read may have a second name.
        self.has_links = False

    def count_objects(self, objects: int, overhead: int = 0) -> None:
        with self._lock:
            self.objects += objects
            self.overhead += overhead

    def take_objects(self) -> tuple[int, int]:
        """Return the count of objects and their overhead, and restart both from 0."""
        with self._lock:
            taken = self.objects, self.overhead
            self.objects = self.overhead = 0
        return taken

    def add_counts(self, counts: Mapping[str, int]) -> None:
        with self._lock:
            self.counts.update(counts)

    def record_link(self) -> None:
        self.has_links = True

    def warn(self, note: str) -> None:
        """Add a warning, which starts with the file's name."""
        with self._lock:
            if note not in self.notes:
                self.notes.append(note)

    def omit(self, note: str) -> None:
        """Warn that some content of the source is not carried over. The note starts with the file's name."""
        self.warn(note)
        with self._lock:
            if note not in self.omissions:
                self.omissions.append(note)

    def record_slowdown(self, slowdown: Slowdown) -> None:
        """Replace any earlier slowdown with the same code, except that pickled objects add up."""
        with self._lock:
            earlier = self._variable.slowdowns.get(slowdown.code)
            if isinstance(earlier, Pickled) and isinstance(slowdown, Pickled):
                slowdown = Pickled(earlier.objects + slowdown.objects)
            self._variable.slowdowns[slowdown.code] = slowdown

    def record_scatter(self, span: int) -> None:
        with self._lock:
            self._variable.scatter = max(self._variable.scatter, span)

    def record_memory_needed(self, count: int) -> None:
        with self._lock:
            self._variable.memory_needed = max(self._variable.memory_needed, count)

    def record_sort_memory(self, count: int) -> None:
        with self._lock:
            self.sort_memory = max(self.sort_memory, count)

    def take_variable(self) -> VariableDiagnostics:
        """Return what was recorded since the last call."""
        with self._lock:
            taken, self._variable = self._variable, VariableDiagnostics()
        return taken
