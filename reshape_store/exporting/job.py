"""What the writers of all formats share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store import display
from reshape_store.columns.arrays import Array, rows_of
from reshape_store.columns.column import Column, Node
from reshape_store.columns.records import Link, Names
from reshape_store.columns.references import has_references
from reshape_store.errors import ObjectError
from reshape_store.integrations.columns import expanded
from reshape_store.integrations.partition import batches, largest_batch
from reshape_store.io.location import Location
from reshape_store.system.budget import Budget


class CannotHoldError(ObjectError):
    """The format has no form for a variable."""

    def __init__(self, what: str) -> None:
        super().__init__(f"this format cannot hold {what}", hint=".h5 holds any store")


@dataclass
class Job:
    """One export: its memory, its progress and its warnings."""

    # The store that holds the variables, which for a selection may be a temporary one.
    store: Location
    budget: Budget
    total: int
    progress: Callable[[int, int], None] | None
    warnings: list[str] = field(default_factory=list)
    done: int = 0

    def advance(self, count: int) -> None:
        self.done += count
        if self.progress:
            self.progress(min(self.done, self.total), self.total)

    def require_room(self, column: Column, copies: int) -> None:
        """Raise unless that many copies of the longest row fit in memory."""
        if copies * column.nbytes > self.budget.work_memory:
            largest = largest_batch(column, self.budget.batch)
            if largest > 4 * self.budget.batch:
                self.budget.require(copies * largest, f"writing a row of about {display.size(largest)}")

    def batches(self, column: Column) -> Iterator[tuple[int, Any]]:
        """Yield the first row's number and the rows of each batch. The shape of an N-d array is ignored."""
        flat = column.evolve(source_shape=None)
        self.require_room(flat, copies=2)
        for rows in batches(flat, self.budget.batch):
            batch = flat.slice_rows(rows.start, rows.stop)
            yield rows.start, batch
            self.advance(batch.nbytes)

    def blocks(self, array: Array) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the first element's flat index and the flat elements of each block."""
        flat, step = array.reshape((array.size,)), max(1, self.budget.batch // array.dtype.itemsize)
        for start in range(0, array.size, step):
            block = np.ascontiguousarray(rows_of(flat, start, min(start + step, array.size)))
            yield start, block
            self.advance(block.nbytes)


@contextmanager
def naming(path: Names) -> Iterator[None]:
    """Add a variable's path to an error that names none."""
    try:
        yield
    except ObjectError as error:
        raise error.with_context(object="/".join(path) or "/") from None


def without_references(column: Column) -> Column:
    """Replace each reference by the object that it points to, for a format that has no references."""
    column = expanded(column)
    if has_references(column):
        raise CannotHoldError("a graph, whose objects refer to objects of their own type")
    return column


def without_link(node: Node, ancestors: tuple[Node, ...]) -> Node:
    """Replace a link by what it leads to, for a format that has no links and so must copy it."""
    if not isinstance(node, Link):
        return node
    if not node.path or any(node.target is each for each in ancestors):
        raise CannotHoldError("a group or struct that contains itself")
    return node.target
