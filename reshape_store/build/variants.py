"""The builders for rows of one type. A `Builder` has one for each type that it meets."""

import math
from collections.abc import Callable
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Guess, MemoryBuffer, Sink
from reshape_store.build.filling import (
    INT64,
    STEP,
    NestedGuess,
    ObjectIds,
    Offsets,
    Present,
    append_zeros,
    spread,
)
from reshape_store.build.states import State
from reshape_store.columns.arrays import LazyArray, Scattered, Shape, blocks, mapped
from reshape_store.columns.choices import Categorical
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import pad
from reshape_store.columns.ragged import Ragged, row_rank
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference, unpack
from reshape_store.columns.source_type import holding
from reshape_store.columns.sparse import Sparse

# "flat" keeps rows as sources yield them, so that the result can be appended again.
Layout = Literal["auto", "csr", "padded", "flat"]


class Variant(Protocol):
    """A builder for rows of one type."""

    @property
    def example(self) -> Column:
        """An empty batch of that type."""

    def append(self, column: Any, present: Present) -> None: ...
    def blanks(self, count: int) -> None: ...
    def state(self) -> State: ...
    def restore(self, state: State) -> None: ...
    def merge(self, other: Any) -> None: ...
    def finish(self) -> Column: ...


class Nested(Protocol):
    """The `Builder` of a variant's items or fields."""

    def append(self, column: Column, present: Present = None) -> None: ...
    def blanks(self, count: int) -> None: ...
    def state(self) -> State: ...
    def restore(self, state: State) -> None: ...
    def merge(self, other: Any) -> None: ...
    def finish(self) -> Column: ...


class Context(Protocol):
    """What a variant needs from `Building`."""

    @property
    def sink(self) -> Sink: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def fill(self) -> Any: ...
    def builder(self, guess: Callable[[], Guess] = ...) -> Nested: ...
    def build(self, column: Column) -> Column: ...


class DenseBuilder:
    def __init__(self, first: Dense, how: Context, guess: Callable[[], Guess]) -> None:
        self.example = first.evolve_rows(
            block=np.empty((0, *first.shape[1:]), first.dtype), attrs={}, inner_ids={}
        )
        self._ids = ObjectIds(how.sink)
        self._buffer = how.sink.buffer(first.dtype, NestedGuess(guess, first.shape[1:], None))
        self._length = 0

    def append(self, column: Dense, present: Present) -> None:
        values = column.block if present is None else spread(np.asarray(column.block), present)
        reader = values.reader if isinstance(values, LazyArray) else None
        if isinstance(reader, Scattered) and isinstance(self._buffer, MemoryBuffer):
            reader.join_into(self._buffer.grow(values.nbytes))
        else:
            for block in blocks(values):
                self._buffer.append(block)
        if column.stacked:
            self._ids.append(self._length, column, present)
        self._length += len(values)

    def blanks(self, count: int) -> None:
        append_zeros(self._buffer, count * math.prod(self.example.shape[1:]), self.example.dtype)
        self._length += count

    def state(self) -> State:
        return {"length": self._length, "values": self._buffer.state(), "ids": self._ids.state()}

    def restore(self, state: State) -> None:
        self._length = state["length"]
        self._buffer.restore(state["values"])
        self._ids.restore(state["ids"])

    def merge(self, other: Self) -> None:
        self._ids.merge(self._length, other._ids)
        self._length += other._length
        self._buffer.extend(other._buffer.finish())

    def finish(self) -> Dense:
        return self.example.evolve(
            block=self._buffer.finish().reshape((self._length, *self.example.shape[1:])),
            object_ids=self._ids.finish(self._length),
        )


class RaggedBuilder:
    def __init__(self, first: Ragged, how: Context, guess: Callable[[], Guess]) -> None:
        self._how = how
        self._rank = row_rank(first)
        shapes = None if first.shapes is None else np.empty((0, self._rank), np.int64)
        self.example = first.evolve_rows(
            offsets=np.zeros(1, np.int64), items=Table({}, 0), shapes=shapes, attrs={}
        )
        self._offsets = Offsets(how.sink)
        self._ids = ObjectIds(how.sink)
        self._shapes = (
            how.sink.buffer(INT64, NestedGuess(Guess, (self._rank,), True)) if self._rank > 1 else None
        )
        self._min_shape = np.full(self._rank, np.iinfo(np.int64).max)
        self._max_shape = np.zeros(self._rank, np.int64)
        self._first = NestedGuess(guess, (), False)  # Gets the first non-empty row's shape.
        self._may_stack = type(first) is Ragged and not first.role and how.layout != "flat"
        self._items = how.builder(self._first if self._may_stack else Guess)

    def append(self, column: Ragged, present: Present) -> None:
        lengths = column.lengths
        self._ids.append(self._offsets.rows, column, present)
        self._add_rows(
            spread(lengths[:, None] if column.shapes is None else np.asarray(column.shapes), present)
        )
        self._items.append(column.items)

    def blanks(self, count: int) -> None:
        for start in range(0, count, STEP):
            self._add_rows(np.zeros((min(STEP, count - start), self._rank), np.int64))

    def _add_rows(self, shapes: NDArray[Any]) -> None:
        if not len(shapes):
            return
        lengths = shapes[:, 0] if self._rank == 1 else shapes.prod(axis=1)
        self._offsets.append(lengths)
        if self._shapes:
            self._shapes.append(shapes.astype(np.int64, copy=False))
        self._min_shape = np.minimum(self._min_shape, shapes.min(axis=0))
        self._max_shape = np.maximum(self._max_shape, shapes.max(axis=0))
        if not self._first.shape and lengths.any():
            self._first.shape = tuple(shapes[np.argmax(lengths > 0)].tolist())

    def state(self) -> State:
        return {
            "offsets": self._offsets.state(),
            "shapes": self._shapes.state() if self._shapes else None,
            "min_shape": self._min_shape.tolist(),
            "max_shape": self._max_shape.tolist(),
            "first_shape": list(self._first.shape),
            "items": self._items.state(),
            "ids": self._ids.state(),
        }

    def restore(self, state: State) -> None:
        self._offsets.restore(state["offsets"])
        if self._shapes:
            self._shapes.restore(state["shapes"])
        self._min_shape, self._max_shape = np.array(state["min_shape"]), np.array(state["max_shape"])
        self._first.shape = tuple(state["first_shape"])
        self._items.restore(state["items"])
        self._ids.restore(state["ids"])

    def merge(self, other: Self) -> None:
        self._ids.merge(self._offsets.rows, other._ids)
        self._offsets.merge(other._offsets)
        if self._shapes and other._shapes:
            self._shapes.extend(other._shapes.finish())
        self._min_shape = np.minimum(self._min_shape, other._min_shape)
        self._max_shape = np.maximum(self._max_shape, other._max_shape)
        self._first.shape = self._first.shape or other._first.shape
        self._items.merge(other._items)

    def finish(self) -> Column:
        """Choose the layout: dense if rows of numbers all have one shape, and otherwise csr or padded."""
        count, items, layout = self._offsets.rows, self._items.finish(), self._how.layout
        shapes = self._shapes.finish().reshape((count, self._rank)) if self._shapes else None
        rows = self.example.evolve(
            offsets=self._offsets.finish(), items=items, shapes=shapes, object_ids=self._ids.finish(count)
        )
        if not (self._may_stack and isinstance(items, Dense)):
            return rows
        longest: Shape = tuple(self._max_shape.tolist())
        shared = self._min_shape == self._max_shape
        if layout == "auto" and shared.all():
            block = items.block.reshape((count, *longest, *items.shape[1:]))
            source_type = holding(rows.source_type, items.source_type)
            dense = items.regrouped(block, stacked=(self._rank, *items.stacked), source_type=source_type)
            return dense.evolve(object_ids=rows.object_ids)
        if shapes is not None and shared[1:].all() and (width := math.prod(longest[1:])):
            block = items.block.reshape((self._offsets.total // width, *longest[1:], *items.shape[1:]))
            offsets = mapped(rows.offsets, lambda flat: flat // width, np.int64)
            rows, longest = (
                rows.evolve(offsets=offsets, items=items.regrouped(block), shapes=None),
                longest[:1],
            )
        return pad(rows, longest, self._how.fill) if layout == "padded" else rows


class TableBuilder:
    def __init__(self, first: Table, how: Context) -> None:
        self.example = Table(
            dict.fromkeys(first.fields, Table({}, 0)), 0, first.role, source_type=first.source_type
        )
        self._fields = {name: how.builder() for name in first.fields}
        self._ids = ObjectIds(how.sink)
        self._length = 0

    def append(self, column: Table, present: Present) -> None:
        for name, builder in self._fields.items():
            builder.append(column.fields[name], present)
        self._ids.append(self._length, column, present)
        self._length += len(column if present is None else present)

    def blanks(self, count: int) -> None:
        for builder in self._fields.values():
            builder.blanks(count)
        self._length += count

    def state(self) -> State:
        fields = [builder.state() for builder in self._fields.values()]
        return {"length": self._length, "fields": fields, "ids": self._ids.state()}

    def restore(self, state: State) -> None:
        self._length = state["length"]
        self._ids.restore(state["ids"])
        for builder, saved in zip(self._fields.values(), state["fields"]):
            builder.restore(saved)

    def merge(self, other: Self) -> None:
        self._ids.merge(self._length, other._ids)
        self._length += other._length
        for name, builder in self._fields.items():
            builder.merge(other._fields[name])

    def finish(self) -> Table:
        return self.example.evolve(
            fields={name: b.finish() for name, b in self._fields.items()},
            length=self._length,
            object_ids=self._ids.finish(self._length),
        )


class CategoricalBuilder:
    def __init__(self, first: Categorical, how: Context) -> None:
        self._how = how
        self._codes = DenseBuilder(Dense(first.codes), how, Guess)
        self.example = Categorical(
            self._codes.example.block, first.categories, first.ordered, source_type=first.source_type
        )

    def append(self, column: Categorical, present: Present) -> None:
        self._codes.append(Dense(column.codes), present)

    def blanks(self, count: int) -> None:
        self._codes.blanks(count)

    def state(self) -> State:
        return self._codes.state()

    def restore(self, state: State) -> None:
        self._codes.restore(state)

    def merge(self, other: Self) -> None:
        self._codes.merge(other._codes)

    def finish(self) -> Categorical:
        return self.example.evolve(
            codes=self._codes.finish().block, categories=self._how.build(self.example.categories)
        )


class SparseBuilder:
    def __init__(self, first: Sparse, how: Context) -> None:
        empty, shape = Table({}, 0), (0,) * len(first.shape)
        self.example = Sparse(np.zeros(1, np.int64), empty, empty, shape, source_type=first.source_type)
        self._width = 0
        self._indptr = Offsets(how.sink)
        self._indices, self._data = how.builder(), how.builder()

    def append(self, column: Sparse, present: Present) -> None:
        self._indptr.append(spread(np.diff(column.indptr), present))
        self._indices.append(column.indices)
        self._data.append(column.data)
        self._width = max(self._width, column.shape[-1])

    def blanks(self, count: int) -> None:
        self._indptr.append(np.zeros(count, np.int64))

    def state(self) -> State:
        return {
            "width": self._width,
            "indptr": self._indptr.state(),
            "indices": self._indices.state(),
            "data": self._data.state(),
        }

    def restore(self, state: State) -> None:
        self._width = state["width"]
        self._indptr.restore(state["indptr"])
        self._indices.restore(state["indices"])
        self._data.restore(state["data"])

    def merge(self, other: Self) -> None:
        self._width = max(self._width, other._width)
        self._indptr.merge(other._indptr)
        self._indices.merge(other._indices)
        self._data.merge(other._data)

    def finish(self) -> Sparse:
        shape = (self._width,) if len(self.example.shape) == 1 else (self._indptr.rows, self._width)
        parts = self._indptr.finish(), self._indices.finish(), self._data.finish()
        return Sparse(*parts, shape, source_type=self.example.source_type)


class ReferenceBuilder:
    """Keeps the codes as batches have them, and renumbers them once it has seen all their tables."""

    def __init__(self, how: Context) -> None:
        self.example = Reference(np.empty(0, np.int64))
        self._is_flat = how.layout == "flat"
        self._codes = DenseBuilder(Dense(self.example.codes), how, Guess)
        self._tables: set[int] = set()

    def append(self, column: Reference, present: Present) -> None:
        codes = np.asarray(column.as_batch().codes, np.int64)
        self._tables.update(np.flatnonzero(np.bincount(unpack(codes)[0])).tolist())
        self._codes.append(Dense(codes), present)

    def blanks(self, count: int) -> None:
        self._codes.blanks(count)

    def state(self) -> State:
        return {"tables": sorted(self._tables), "codes": self._codes.state()}

    def restore(self, state: State) -> None:
        self._tables = set(state["tables"])
        self._codes.restore(state["codes"])

    def merge(self, other: Self) -> None:
        self._tables |= other._tables
        self._codes.merge(other._codes)

    def finish(self) -> Reference:
        codes, tables = self._codes.finish().block, tuple(sorted(self._tables))
        if self._is_flat:
            return Reference(codes)

        def renumbered(packed: NDArray[Any]) -> NDArray[Any]:
            numbers, rows = unpack(packed)
            return rows * len(tables) + np.searchsorted(tables, numbers)  # A blank stays 0.

        return Reference(mapped(codes, renumbered, np.int64) if any(tables) else codes, tables)
