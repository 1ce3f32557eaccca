"""How one pass over a source divides its memory and its threads."""

from dataclasses import dataclass, field

from reshape_store import display
from reshape_store.errors import Error, ObjectError
from reshape_store.system.limits import cpus, memory_limit

MIN_MEMORY = 200_000_000
# The interpreter with its libraries, and the queue of the writer.
_RESIDENT = 128 << 20


@dataclass(frozen=True)
class Budget:
    # The bytes of source that one batch covers.
    batch: int = 8 << 20
    # Ranges this close are read as one: on a network, a round trip costs more than the bytes between.
    gap: int = 128 << 10
    # What a source may hold beside its batches: scattered rows, a block to transpose, a run to sort.
    held: int = 128 << 20
    # The most that the process may take.
    memory: int = field(default_factory=memory_limit)
    # Batches that are decoded at once. With none, all work is done by the caller.
    threads: int = field(default_factory=lambda: min(4, cpus()))

    @classmethod
    def within(cls, memory: int | None) -> "Budget":
        """The budget for a limit in bytes. With None it stays modest, whatever the job's limit."""
        limit = memory_limit() if memory is None else memory
        if memory is not None and memory < MIN_MEMORY:
            raise Error(
                f"{display.size(memory)} of memory is too little; give at least {display.size(MIN_MEMORY)}"
            )
        spare = max(limit, MIN_MEMORY) - _RESIDENT
        threads = max(1, min(4, cpus(), spare // (128 << 20)))
        held = spare // 3 if memory else min(spare // 3, 128 << 20)
        return cls(batch=min(8 << 20, spare // 64), held=held, memory=limit, threads=threads)

    def require(self, count: int, what: str) -> None:
        """Raise unless `count` bytes can be held in memory at once. `what` names the work that needs them."""
        needed = count + _RESIDENT + 16 * self.batch
        if needed > self.memory and count > self.held:
            raise ObjectError(
                f"{what} needs {display.size(needed)} of memory, and the limit is {display.size(self.memory)}"
            )
