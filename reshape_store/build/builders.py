"""Builders append batches to a column, and choose its layout at the end. `build` drives them.

The result depends on the rows alone, never on how they were cut into batches. A `Builder` has a builder
of its own for each type of row that it meets. Besides `append()` and `finish()`, it has:

- `state()`, which describes it between two batches as plain data;
- `from_state()`, which makes a builder that continues from there, given a sink of the same class;
- `merge(other)`, which adds the rows of another builder as if they had been appended. The other one may have
  any sink whose arrays can be read, and cannot be used afterwards.
"""

import collections
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, MemorySink, Sink
from reshape_store.build.filling import INT64, NestedGuess, Present, append_zeros, computed, constant, spread
from reshape_store.build.groups import GroupBuilder, can_join, is_group, joined
from reshape_store.build.states import State, column_from_state, column_state
from reshape_store.build.variants import (
    CategoricalBuilder,
    DenseBuilder,
    RaggedBuilder,
    ReferenceBuilder,
    SparseBuilder,
    TableBuilder,
    Variant,
)
from reshape_store.build.variants import Layout as Layout
from reshape_store.columns.arrays import Array, Shape, blocks, mapped, rows_of
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference
from reshape_store.columns.source_type import holding
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Mixed, MixedPart, Stream, chained, sliced, take_apart
from reshape_store.kernels.ranges import Ranges

# A vector of up to this many bytes is written without a builder or a checkpoint.
_SHORT = 256 << 10


class MergeError(Exception):
    """Two builders cannot be merged, and the rows have to be appended to one new builder instead.

    Blanks are stored in a column's first variant, and the other builder has its blanks in a different one.
    Or groups have too many names for one table, so that their tables depend on the order of all the rows.
    """


class Checkpoints(Protocol):
    """Saves the states of a run's steps, such as the building of one column, so that it can be resumed."""

    def begin_step(self) -> State | None:
        """Start the next step. Returns its last saved state, if an interrupted run left one."""

    def save_if_due(self, state: Callable[[], State], *, is_last: bool = False) -> None:
        """Save the current step's state, if enough has been written since the last time."""


def _read_all(stream: Stream) -> Iterator[tuple[int, Column]]:
    start = 0
    for batch in stream.read(0, len(stream)):
        yield start, batch
        start += len(batch)


@dataclass(frozen=True, eq=False, repr=False)
class Building:
    """How to build a column."""

    sink: Sink
    layout: Layout = "auto"
    fill: Any = None
    # Called after each batch of each stream, even of one inside a row. It may raise to stop the work.
    on_batch: Callable[[], None] = lambda: None
    checkpoints: Checkpoints | None = None
    # Yields a stream's batches, each with the number of its first row. `analyze` yields only a sample.
    read: Callable[[Stream], Iterator[tuple[int, Column]]] = _read_all

    def builder(self, guess: Callable[[], Guess] = Guess) -> "Builder":
        return Builder(self, guess)

    def build(self, column: Column) -> Column:
        return build(column, self)


def build(column: Column, how: Building) -> Column:
    """Read a column from its source into the sink. This is the loop that drives the builders."""
    checkpoints = how.checkpoints
    saved = checkpoints.begin_step() if checkpoints else None
    builder = Builder.from_state(saved, how) if saved else None
    remaining = batches(sliced(column, builder.length, len(column)) if builder else column, how)
    for batch in remaining:
        if builder is None and isinstance(batch, Dense) and _is_short_vector(column, batch):
            numbers = _short_vector(column, batch, how.sink)
            collections.deque(remaining, 0)  # A stream may check its data at its end.
            return numbers
        builder = builder or builder_for(column, how)
        builder.append(batch)
        if checkpoints:
            checkpoints.save_if_due(builder.state)
    builder = builder or builder_for(column, how)
    if checkpoints:
        checkpoints.save_if_due(builder.state, is_last=True)
    return finished(builder, column, how)


def _short_vector(column: Column, batch: Dense, sink: Sink) -> Dense:
    """Write a short vector straight to a buffer. In a wide table, making builders would take most time."""
    buffer = sink.buffer(batch.dtype)
    buffer.append(np.asarray(batch.block))
    return batch.evolve(block=buffer.finish(), object_ids=None, **_kept(column, batch, None))


def _is_short_vector(column: Column, batch: Dense) -> bool:
    """Whether a batch is all of a column, and a few plain numbers."""
    block = batch.block
    return column.source_shape is None and block.shape == (len(column),) and 0 < block.nbytes <= _SHORT


def batches(column: Column, how: Building) -> Iterator[Column]:
    """The batches of a stream in order, with progress reported after each. Any other column is one batch."""
    if not isinstance(column, Stream) or not len(column):
        yield column
        return
    for _, batch in how.read(column):
        yield from batches(batch, how)
        how.on_batch()


def builder_for(column: Column, how: Building) -> "Builder":
    """An empty builder for the rows of a column."""
    shape = column.source_shape
    return Builder(how, Guess, shape[1:] if shape and how.layout != "flat" else None)


def finished(builder: "Builder", column: Column, how: Building) -> Column:
    """Finish a builder that has the rows of `column`, keeping that one's type, shape and attributes."""
    built, shape = builder.finish(), column.source_shape
    if shape and isinstance(built, Dense) and not built.stacked and how.layout != "flat":
        built, shape = built.evolve(block=built.block.reshape((*shape, *built.shape[1:]))), None
    return built.evolve(**_kept(column, built, shape))


def _kept(column: Column, built: Column, shape: Shape | None) -> dict[str, Any]:
    """The fields that a finished column takes from the one whose rows it has."""
    return {
        "source_type": holding(column.source_type, built.source_type),
        "source_shape": shape,
        "attrs": column.attrs,
        "object_id": column.object_id,
    }


def collect(column: Column) -> Column:
    """Read a column into memory, so that no streams are left in it."""
    return column if isinstance(column, Dense) else build(column, Building(MemorySink(), "flat"))


def _slot_edges(present: NDArray[np.bool_]) -> NDArray[Any]:
    """Where each supplied row's slots start and end, with blanks counted to the row before them."""
    return np.concatenate([[0], np.flatnonzero(present)[1:], [len(present)]])


def _type_key(column: Column) -> Hashable:
    """Equal for batches that belong in one variant. Several different keys make a union."""
    details: tuple[Any, ...]
    match column:
        case Reference():
            return Reference
        case Dense():
            details = (column.dtype, column.shape[1:], column.stacked, column.meaning)
        case Text():
            details = (column.kind,)
        case Ragged():
            details = (column.role, None if column.shapes is None else column.shapes.shape[1])
        case Table():
            details = column.signature
        case Categorical():
            details = (column.codes.dtype, column.ordered, repr(hashable_rows(column.categories)))
        case _:
            details = ()
    return type(column), column.source_type, details


class Builder:
    """Takes rows of any type, and becomes nullable or a union when it has to."""

    def __init__(
        self, how: Building, guess: Callable[[], Guess] = Guess, row_shape: Shape | None = None
    ) -> None:
        """`row_shape` is for rows that are the elements of an N-d array: its shape after the first axis."""
        self.length = 0
        self._how = how
        self._guess = guess
        self._row_shape = row_shape
        self._tags: dict[Hashable, int] = {}
        self._variants: list[Variant] = []
        # The rows in each variant. Blanks go to the first, and are only counted until it exists.
        self._counts = [0]
        self._has_blanks = False
        self._mask: Buffer | None = None
        self._union: tuple[Buffer, Buffer] | None = None  # Each row's variant, and its index in that.
        self._if_empty: Column = Table({}, 0)

    def append(self, column: Column, present: Present = None) -> None:
        if present is not None and present.all():
            present = None
        if not len(column):
            self._note_type(column)
            self.blanks(0 if present is None else len(present))
        elif isinstance(column, Stream):
            self._append_stream(column, present)
        elif isinstance(column, Mixed | Nullable | Union):
            self._note_categories(column)
            self._append_parts(*take_apart(column), len(column), present)
        elif self._tag(column) or self._mask or self._union:
            self._append_parts(None, [(np.arange(len(column)), column)], len(column), present)
        else:
            self._variants[0].append(column, present)
            self._has_blanks |= present is not None
            self.length = self._counts[0] = self.length + len(column if present is None else present)

    def state(self) -> State:
        return {
            "row_shape": None if self._row_shape is None else list(self._row_shape),
            "counts": list(self._counts),
            "has_blanks": self._has_blanks,
            "examples": [column_state(variant.example) for variant in self._variants],
            "variants": [variant.state() for variant in self._variants],
            "mask": self._mask.state() if self._mask else None,
            "union": [buffer.state() for buffer in self._union or ()],
            # Even an empty batch may have streams in it.
            "if_empty": None if self._variants else column_state(collect(self._if_empty)),
        }

    @classmethod
    def from_state(cls, state: State, how: Building) -> Self:
        builder = cls(how, Guess, None if state["row_shape"] is None else tuple(state["row_shape"]))
        builder.restore(state)
        return builder

    def restore(self, state: State) -> None:
        """Continue from a state. This builder must be empty."""
        for example, variant in zip(state["examples"], state["variants"]):
            tag = self._tag(column_from_state(example))
            self._variants[tag].restore(variant)
        for buffer, saved in zip(self._union or (), state["union"]):
            buffer.restore(saved)
        if state["mask"]:
            self._nullable().restore(state["mask"])
        if state["if_empty"]:
            self._if_empty = column_from_state(state["if_empty"])
        self._counts, self._has_blanks = list(state["counts"]), state["has_blanks"]
        self.length = sum(self._counts)

    def merge(self, other: Self) -> None:
        """Add the rows of `other`. After a `MergeError`, neither builder can be used."""
        self._note_type(other._if_empty)
        tags = [self._tag(variant.example) for variant in other._variants] or [0]
        if (other._has_blanks and tags[0]) or sum(is_group(each.example) for each in self._variants) > 1:
            raise MergeError
        if other._mask:
            self._nullable().extend(other._mask.finish())
        elif self._mask:
            self._mask.extend(constant(other.length, 0, np.uint8))
        if self._union:
            arrays = other._renumbered(tags, [self._counts[tag] for tag in tags])
            for buffer, array in zip(self._union, arrays):
                buffer.extend(array)
        for tag, variant in zip(tags, other._variants):
            self._variants[tag].merge(variant)
        if self._variants and not other._variants:
            self._variants[0].blanks(other.length)
        for tag, count in zip(tags, other._counts):
            self._counts[tag] += count
        self._has_blanks |= other._has_blanks
        self.length += other.length

    def _renumbered(self, new_tags: list[int], new_starts: list[int]) -> tuple[Array, Array]:
        """Each row's tag and index in a union where each variant has a new tag, and starts at a new index."""
        count, renamed, starts = self.length, np.array(new_tags, np.int32), np.array(new_starts, np.int64)
        if not self._union:
            return (
                constant(count, new_tags[0], np.int32),
                computed(count, lambda a, b: np.arange(a, b) + starts[0], np.int64),
            )
        tags, index = (buffer.finish() for buffer in self._union)
        return (
            computed(count, lambda a, b: renamed[rows_of(tags, a, b)], np.int32),
            computed(count, lambda a, b: rows_of(index, a, b) + starts[rows_of(tags, a, b)], np.int64),
        )

    def _nullable(self) -> Buffer:
        """The mask of absent rows, which is created when it is first needed."""
        if self._mask is None:
            self._mask = self._how.sink.buffer(np.dtype(np.uint8))
            append_zeros(self._mask, self.length, np.uint8)
        return self._mask

    def _union_buffers(self) -> tuple[Buffer, Buffer]:
        return self._how.sink.buffer(np.dtype(np.int32)), self._how.sink.buffer(INT64)

    def blanks(self, count: int) -> None:
        """Add rows of zeros or empty rows, for slots that an enclosing column marks as absent."""
        if count:
            self._append_parts(None, [], 0, np.zeros(count, bool))

    def _note_type(self, empty: Column) -> None:
        """Record the type of a batch with no rows. The column gets that type if no row ever comes."""
        if self._variants or isinstance(empty, Mixed | Nullable | Union):
            return
        if isinstance(empty, Stream):
            for batch in empty.read(0, 0):
                self._note_type(batch)
        elif isinstance(self._if_empty, Table) and not (self._if_empty.fields or self._if_empty.source_type):
            self._if_empty = empty

    def _note_categories(self, column: Column) -> None:
        """Record a categorical column's type, so that its categories are kept even if every row is absent."""
        if isinstance(column, Mixed) and column.parts:
            self._note_categories(min(column.parts, key=lambda part: part[0][:1].tolist())[1])
        elif isinstance(column, Nullable) and isinstance(column.slots, Categorical):
            self._note_type(column.slots.slice_rows(0, 0))

    def _append_stream(self, stream: Stream, present: Present) -> None:
        """Append a stream that is inside a batch, such as the items of one very long row."""
        edges = _slot_edges(present) if present is not None else np.empty(0, np.int64)
        for start, batch in self._how.read(stream):
            slots = None if present is None else present[edges[start] : edges[start + len(batch)]]
            self.append(batch, slots)
            self._how.on_batch()

    def _append_parts(
        self, mask: NDArray[Any] | None, parts: list[MixedPart], count: int, present: Present
    ) -> None:
        positions = np.arange(count) if present is None else np.flatnonzero(present)
        total = count if present is None else len(present)
        if mask is not None:
            self._nullable().append(spread(mask, present))
        elif self._mask:
            self._mask.append(np.zeros(total, np.uint8))

        by_tag: dict[int, list[MixedPart]] = {}
        tags, supplied = np.zeros(total, np.int32), np.zeros(total, bool)
        for rows, part in parts:
            tag = self._tag(part)
            by_tag.setdefault(tag, []).append((rows, part))
            tags[positions[rows]], supplied[positions[rows]] = tag, True
        self._has_blanks |= not supplied.all()

        index = np.empty(total, np.int64)
        for tag in sorted({0, *by_tag}):
            slots = np.flatnonzero(tags == tag)
            index[slots] = self._counts[tag] + np.arange(len(slots))
            self._counts[tag] += len(slots)
            if tag in by_tag:
                self._append_variant(self._variants[tag], by_tag[tag], supplied[slots])
            elif self._variants:
                self._variants[0].blanks(len(slots))
        if self._union:
            self._union[0].append(tags)
            self._union[1].append(index)
        self.length += total

    def _append_variant(self, variant: Variant, parts: list[MixedPart], supplied: NDArray[np.bool_]) -> None:
        columns = [column for _, column in parts]
        rows = np.concatenate([rows for rows, _ in parts])
        if len(columns) > 1 and is_group(columns[0]):
            columns = [joined(parts)]
        elif (rows[1:] < rows[:-1]).any():
            columns = [collect(chained(columns)).gather(Ranges.each(np.argsort(rows)))]
        edges, done = _slot_edges(supplied), 0
        for column in columns:
            present = supplied[edges[done] : edges[done + len(column)]]
            variant.append(column, None if len(present) == len(column) else present)
            done += len(column)

    def _tag(self, column: Column) -> int:
        """The number of the variant for a batch. A new type of row gets a new variant."""
        if (tag := self._tags.get(key := _type_key(column))) is None:
            tag = self._tags[key] = self._tag_of_new_type(column)
        if tag == len(self._variants):
            self._variants.append(self._new_variant(column))
            if tag == 0:
                self._variants[0].blanks(self.length)
            else:
                self._counts.append(0)
            if tag == 1:
                self._union = self._union_buffers()
                append_zeros(self._union[0], self.length, np.int32)
                for block in blocks(computed(self.length, np.arange, np.int64)):
                    self._union[1].append(block)
        return tag

    def _tag_of_new_type(self, column: Column) -> int:
        """The number of the next variant, unless the rows are groups that an earlier table can take."""
        for tag, variant in enumerate(self._variants if is_group(column) else ()):
            if can_join(variant.example, column):
                assert isinstance(variant, GroupBuilder) and isinstance(column, Table)
                variant.add_fields(column)
                return tag
        return len(self._variants)

    def _new_variant(self, first: Column) -> Variant:
        match first:
            case Dense():
                shape = self._row_shape
                return DenseBuilder(
                    first, self._how, self._guess if shape is None else NestedGuess(Guess, shape, True)
                )
            case Ragged():
                return RaggedBuilder(first, self._how, self._guess)
            case Table(role="group"):
                return GroupBuilder(first, self._how)
            case Table():
                return TableBuilder(first, self._how)
            case Categorical():
                return CategoricalBuilder(first.evolve(categories=collect(first.categories)), self._how)
            case Reference():
                return ReferenceBuilder(self._how)
            case Sparse():
                return SparseBuilder(first, self._how)
        raise TypeError(f"a source cannot yield a {type(first).__name__}")

    def finish(self) -> Column:
        if not self._variants:
            self._tag(self._if_empty)
            self._variants[0].append(self._if_empty, None)
        variants = tuple(variant.finish() for variant in self._variants)
        column = variants[0]
        if self._union:
            tags, index = (buffer.finish() for buffer in self._union)
            if len(variants) <= 128:
                tags = mapped(tags, lambda wide: wide.astype(np.int8), np.int8)
            column = Union(tags, index, variants)
        return Nullable(self._mask.finish(), column) if self._mask else column
