"""How one pass over a source divides its memory and its threads. All sizes are in bytes."""

from dataclasses import dataclass, field, replace

from reshape_store import display
from reshape_store.errors import Error, ObjectError
from reshape_store.system.limits import cpus, memory_limit

MIN_MEMORY = 200_000_000
# The interpreter with its libraries, and the queue of the writer.
_RESIDENT = 128 << 20
_MAX_BATCH = 8 << 20
_DEFAULT_WORK_MEMORY = 128 << 20
_MAX_THREADS = 4
_MEMORY_PER_THREAD = 128 << 20


@dataclass(frozen=True)
class Budget:
    # How much of the source one batch covers.
    batch: int = _MAX_BATCH
    # Ranges this close are read as one: on a network, a round trip costs more than the bytes between.
    gap: int = 128 << 10
    # What may be used beside the batches: to cache scattered rows, to transpose a block, or to sort.
    work_memory: int = _DEFAULT_WORK_MEMORY
    # The limit for the whole process.
    memory: int = field(default_factory=memory_limit)
    # How many batches are decoded at once. With 0, the caller does all the work.
    threads: int = field(default_factory=lambda: min(_MAX_THREADS, cpus()))

    @classmethod
    def within(cls, memory: int | None) -> "Budget":
        """The budget for a memory limit. With None it stays modest, however high the job's limit is."""
        limit = memory_limit() if memory is None else memory
        if memory is not None and memory < MIN_MEMORY:
            raise Error(
                f"{display.size(memory)} of memory is too little",
                hint=f"give at least {display.size(MIN_MEMORY)}",
            )
        spare = max(limit, MIN_MEMORY) - _RESIDENT
        return cls(
            batch=min(_MAX_BATCH, spare // 64),
            work_memory=spare // 3 if memory else min(spare // 3, _DEFAULT_WORK_MEMORY),
            memory=limit,
            threads=max(1, min(_MAX_THREADS, cpus(), spare // _MEMORY_PER_THREAD)),
        )

    def for_sampling(self) -> "Budget":
        """The budget for reading a few rows of each variable, with as little read around them as possible."""
        return Budget(batch=256 << 10, gap=4 << 10, work_memory=0, memory=self.memory, threads=0)

    def for_loading(self) -> "Budget":
        """The budget for loading a source into memory. Larger batches are faster, where there is space."""
        return replace(self, batch=2 * self.batch) if self.memory >= 1 << 31 else self

    def require(self, count: int, what: str) -> None:
        """Raise unless `count` bytes fit in memory at once. `what` names the work that needs them."""
        needed = count + self.baseline
        if needed > self.memory and count > self.work_memory:
            raise ObjectError(
                f"{what} needs {display.size(needed)} of memory, and the limit is {display.size(self.memory)}"
            )

    # Multiples of a batch.

    @property
    def baseline(self) -> int:
        """What a conversion uses in any case: the interpreter, and the batches being decoded or written."""
        return _RESIDENT + 16 * self.batch

    @property
    def load_reserve(self) -> int:
        """What must stay free for decoding while a source is loaded into memory."""
        return 24 * self.batch

    @property
    def write_queue(self) -> int:
        """About how much decoded data waits for the writer."""
        return 4 * self.batch

    @property
    def max_batch(self) -> int:
        """Rows up to this size stay one batch, since cutting them in two would gain little."""
        return 2 * self.batch

    @property
    def recut_batch(self) -> int:
        """A batch that was cut by estimated sizes is cut again if its true size is above this."""
        return 4 * self.batch

    @property
    def eager_decode(self) -> int:
        """How much nested data a batch decodes at once. The rest becomes streams."""
        return 3 * self.batch

    @property
    def max_gap_bytes(self) -> int:
        """How much one batch may read in the gaps between the ranges that it needs."""
        return 3 * self.batch

    @property
    def read_cache(self) -> int:
        """How much of its recent reads each thread keeps."""
        return 2 * self.batch

    # Shares of the work memory.

    @property
    def external_memory(self) -> int:
        """For sorting or transposing through a spill file. Even a sample, with no work memory, needs some."""
        return self.work_memory or 16 << 20

    @property
    def small_file_cache(self) -> int:
        """For keeping small files and archive members that were read for their headers."""
        return self.work_memory // 2

    @property
    def chunk_band(self) -> int:
        """For the decoded chunks of an HDF5 dataset that cover the same rows."""
        return self.work_memory // 3

    @property
    def spill_buffer(self) -> int:
        """How much of each parsed column of a text file stays in memory before the rest is spilled."""
        return self.work_memory // 8

    # Shares of the whole limit.

    @property
    def degree_counts(self) -> int:
        """For counting the edges of each node, when a graph is analyzed."""
        return self.memory // 4
