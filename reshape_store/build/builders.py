"""Append batches to one column, and settle its layout at the end.

The result depends on the rows alone, never on how they were cut into batches.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import Buffer, Guess, MemoryBuffer, MemorySink, Sink
from reshape_store.columns.arrays import Array, LazyArray, Scattered, Shape, blocks, mapped
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import pad
from reshape_store.columns.python import hashable_rows
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Mixed, Part, Stream, chained, sliced, take_apart
from reshape_store.kernels.ranges import Ranges

# "flat" keeps rows as sources yield them, so that the result can be appended again.
Layout = Literal["auto", "csr", "padded", "flat"]

# Which of the rows being added the batch supplies. The others are blank: the slots of absent rows.
# None means all of them.
Present = NDArray[np.bool_] | None

_INT64 = np.dtype(np.int64)
_STEP = 1 << 20


@dataclass(frozen=True)
class Building:
    sink: Sink
    layout: Layout = "auto"
    fill: Any = None


def build(column: Column, how: Building) -> Column:
    """Read a batch to its end."""
    shape = column.source_shape
    row_shape = shape[1:] if shape and how.layout != "flat" else None
    with how.sink.task(lambda: _AnyBuilder(how, Guess, row_shape), how) as (builder, reached):
        builder.append(sliced(column, builder.length, len(column)), None, reached)
    built = builder.finish()
    if shape and isinstance(built, Dense) and not built.stacked and how.layout != "flat":
        built, shape = built.evolve(block=built.block.reshape((*shape, *built.shape[1:]))), None
    source_type = built.source_type if _names_a_zone(built) else column.source_type or built.source_type
    return built.evolve(source_type=source_type, source_shape=shape, attrs=column.attrs)


def _names_a_zone(column: Column) -> bool:
    """Whether its type is that of times with a time zone. Nothing else records the zone."""
    return column.source_type.startswith("datetime64[") and ", " in column.source_type


def collect(column: Column) -> Column:
    """A batch in memory, with no streams left in it."""
    return column if isinstance(column, Dense) else build(column, Building(MemorySink(), "flat"))


class _Builder(Protocol):
    def append(self, column: Any, present: Present) -> None: ...
    def blanks(self, count: int) -> None: ...
    def finish(self) -> Column: ...


def _spread(values: NDArray[Any], present: Present) -> NDArray[Any]:
    if present is None:
        return values
    slots = np.zeros((len(present), *values.shape[1:]), values.dtype)
    slots[present] = values
    return slots


def _append_steps(buffer: Buffer, count: int, make: Callable[[int, int], NDArray[Any]]) -> None:
    for start in range(0, count, _STEP):
        buffer.append(make(start, min(start + _STEP, count)))


def _append_zeros(buffer: Buffer, count: int, dtype: Any) -> None:
    _append_steps(buffer, count, lambda start, stop: np.zeros(stop - start, dtype))


def _kind(column: Column) -> Hashable:
    """Rows of one kind share a builder. Several kinds make a union."""
    details: tuple[Any, ...]
    match column:
        case Dense():
            details = (column.dtype, column.shape[1:], column.stacked, column.meaning)
        case Text():
            details = (column.kind,)
        case Ragged():
            details = (column.role, None if column.shapes is None else column.shapes.shape[1])
        case Table():
            details = column._signature
        case Categorical():
            details = (column.codes.dtype, column.ordered, repr(hashable_rows(column.categories)))
        case _:
            details = ()
    return type(column), column.source_type, details


@dataclass
class _Rows:
    """A guess that extends an outer one. Unlike a closure it can be saved with a builder's state."""

    outer: Callable[[], Guess]
    shape: Shape
    # None for an array's own trailing dimensions, which are as sure as what lies outside them.
    certain: bool | None

    def __call__(self) -> Guess:
        outer = self.outer()
        certain = outer.certain or not outer.row_shape if self.certain is None else self.certain
        return Guess((*outer.row_shape, *self.shape), certain)


class _AnyBuilder:
    """Takes rows of any kind, and becomes nullable or a union when it has to."""

    def __init__(self, how: Building, guess: Callable[[], Guess], row_shape: Shape | None = None) -> None:
        self._how = how
        self._guess = guess
        self._row_shape = row_shape  # Of the N-d array that these rows are the flat form of.
        self.length = 0
        self._tags: dict[Hashable, int] = {}
        self._variants: list[_Builder] = []
        # Blank rows go to the first variant; they wait here until there is one.
        self._counts = [0]
        self._mask: Buffer | None = None
        self._union: tuple[Buffer, Buffer] | None = None
        self._if_empty: Column = Table({}, 0)

    def append(self, column: Column, present: Present, reached: Callable[[], None] | None = None) -> None:
        """`reached` is called between the batches of a stream."""
        if present is not None and present.all():
            present = None
        if not len(column):
            self._note_kind(column)
            self.blanks(0 if present is None else len(present))
        elif isinstance(column, Stream):
            self._append_stream(column, present, reached)
        elif isinstance(column, Mixed | Nullable | Union):
            self._append_parts(*take_apart(column), len(column), present)
        elif self._tag(column) or self._mask or self._union:
            self._append_parts(None, [(np.arange(len(column)), column)], len(column), present)
        else:
            self._variants[0].append(column, present)
            self.length = self._counts[0] = self.length + len(column if present is None else present)

    def __getstate__(self) -> dict[str, Any]:
        """Even an empty batch may hold streams, which cannot be saved."""
        return vars(self) | {"_if_empty": collect(self._if_empty)}

    def blanks(self, count: int) -> None:
        if count:
            self._append_parts(None, [], 0, np.zeros(count, bool))

    def _note_kind(self, empty: Column) -> None:
        """A batch with no rows decides the kind only if no row ever comes."""
        if self._variants or isinstance(empty, Mixed | Nullable | Union):
            return
        if isinstance(empty, Stream):
            for batch in empty.read(0, 0):
                self._note_kind(batch)
        elif isinstance(self._if_empty, Table) and not (self._if_empty.fields or self._if_empty.source_type):
            self._if_empty = empty

    def _append_stream(self, stream: Stream, present: Present, reached: Callable[[], None] | None) -> None:
        edges = (
            None if present is None else np.concatenate([[0], np.flatnonzero(present)[1:], [len(present)]])
        )
        for start, batch in self._how.sink.batches(stream):
            if present is None or edges is None:
                self.append(batch, None, reached)
                if reached:
                    reached()
            else:
                self.append(batch, present[edges[start] : edges[start + len(batch)]])

    def _append_parts(
        self, mask: NDArray[Any] | None, parts: list[Part], count: int, present: Present
    ) -> None:
        places = np.arange(count) if present is None else np.flatnonzero(present)
        total = count if present is None else len(present)
        if mask is not None and self._mask is None:
            self._mask = self._how.sink.buffer(np.dtype(np.uint8))
            _append_zeros(self._mask, self.length, np.uint8)
        if self._mask:
            self._mask.append(np.zeros(total, np.uint8) if mask is None else _spread(mask, present))

        by_tag: dict[int, list[Part]] = {}
        tags, supplied = np.zeros(total, np.int32), np.zeros(total, bool)
        for rows, part in parts:
            tag = self._tag(part)
            by_tag.setdefault(tag, []).append((rows, part))
            tags[places[rows]], supplied[places[rows]] = tag, True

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

    @staticmethod
    def _append_variant(variant: _Builder, parts: list[Part], supplied: NDArray[np.bool_]) -> None:
        columns = [column for _, column in parts]
        rows = np.concatenate([rows for rows, _ in parts])
        if (rows[1:] < rows[:-1]).any():
            columns = [collect(chained(columns)).gather(Ranges.each(np.argsort(rows)))]
        edges, done = np.concatenate([[0], np.flatnonzero(supplied)[1:], [len(supplied)]]), 0
        for column in columns:
            present = supplied[edges[done] : edges[done + len(column)]]
            variant.append(column, None if len(present) == len(column) else present)
            done += len(column)

    def _tag(self, column: Column) -> int:
        tag = self._tags.setdefault(_kind(column), len(self._variants))
        if tag == len(self._variants):
            self._variants.append(self._new_variant(column))
            if tag == 0:
                self._variants[0].blanks(self.length)
            else:
                self._counts.append(0)
            if tag == 1:
                self._union = self._how.sink.buffer(np.dtype(np.int32)), self._how.sink.buffer(_INT64)
                _append_zeros(self._union[0], self.length, np.int32)
                _append_steps(self._union[1], self.length, np.arange)
        return tag

    def _new_variant(self, first: Column) -> _Builder:
        match first:
            case Dense():
                shape = self._row_shape
                return _DenseBuilder(
                    first, self._how, self._guess if shape is None else _Rows(Guess, shape, True)
                )
            case Ragged():
                return _RaggedBuilder(first, self._how, self._guess)
            case Table():
                return _TableBuilder(first, self._how)
            case Categorical():
                return _CategoricalBuilder(first, self._how)
            case Sparse():
                return _SparseBuilder(first, self._how)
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


class _DenseBuilder:
    def __init__(self, first: Dense, how: Building, guess: Callable[[], Guess]) -> None:
        self._like = first.evolve(
            block=np.empty((0, *first.shape[1:]), first.dtype), source_shape=None, attrs={}
        )
        self._buffer = how.sink.buffer(first.dtype, _Rows(guess, first.shape[1:], None))
        self._length = 0

    def append(self, column: Dense, present: Present) -> None:
        values = column.block if present is None else _spread(np.asarray(column.block), present)
        reader = values.reader if isinstance(values, LazyArray) else None
        if isinstance(reader, Scattered) and isinstance(self._buffer, MemoryBuffer):
            reader.join_into(self._buffer.grow(values.nbytes))
        else:
            for block in blocks(values):
                self._buffer.append(block)
        self._length += len(values)

    def blanks(self, count: int) -> None:
        _append_zeros(self._buffer, count * math.prod(self._like.shape[1:]), self._like.dtype)
        self._length += count

    def finish(self) -> Dense:
        return self._like.evolve(block=self._buffer.finish().reshape((self._length, *self._like.shape[1:])))


class _Offsets:
    def __init__(self, sink: Sink) -> None:
        self.buffer = sink.buffer(_INT64)
        self.buffer.append(np.zeros(1, np.int64))
        self.rows = 0
        self.total = 0

    def append(self, lengths: NDArray[Any]) -> None:
        if len(lengths):
            ends = np.cumsum(lengths, dtype=np.int64)
            ends += self.total
            self.buffer.append(ends)
            self.rows, self.total = self.rows + len(lengths), int(ends[-1])

    def finish(self) -> Array:
        return self.buffer.finish().reshape((self.rows + 1,))


class _RaggedBuilder:
    def __init__(self, first: Ragged, how: Building, guess: Callable[[], Guess]) -> None:
        self._how = how
        self._like = first.evolve(
            offsets=np.zeros(1), items=Table({}, 0), shapes=None, source_shape=None, attrs={}
        )
        self._rank = 1 if first.shapes is None else int(first.shapes.shape[1])
        self._offsets = _Offsets(how.sink)
        self._shapes = how.sink.buffer(_INT64, _Rows(Guess, (self._rank,), True)) if self._rank > 1 else None
        self._least = np.full(self._rank, np.iinfo(np.int64).max)
        self._most = np.zeros(self._rank, np.int64)
        self._first = _Rows(guess, (), False)  # Gets the first non-empty row's shape.
        self._may_stack = type(first) is Ragged and not first.role and how.layout != "flat"
        self._items = _AnyBuilder(how, self._first if self._may_stack else Guess)

    def append(self, column: Ragged, present: Present) -> None:
        lengths = column.lengths
        self._add_rows(
            _spread(lengths[:, None] if column.shapes is None else np.asarray(column.shapes), present)
        )
        self._items.append(column.items, None)

    def blanks(self, count: int) -> None:
        for start in range(0, count, _STEP):
            self._add_rows(np.zeros((min(_STEP, count - start), self._rank), np.int64))

    def _add_rows(self, shapes: NDArray[Any]) -> None:
        if not len(shapes):
            return
        lengths = shapes[:, 0] if self._rank == 1 else shapes.prod(axis=1)
        self._offsets.append(lengths)
        if self._shapes:
            self._shapes.append(shapes.astype(np.int64, copy=False))
        self._least = np.minimum(self._least, shapes.min(axis=0))
        self._most = np.maximum(self._most, shapes.max(axis=0))
        if not self._first.shape and lengths.any():
            self._first.shape = tuple(shapes[np.argmax(lengths > 0)].tolist())

    def finish(self) -> Column:
        count, items, layout = self._offsets.rows, self._items.finish(), self._how.layout
        shapes = self._shapes.finish().reshape((count, self._rank)) if self._shapes else None
        rows = self._like.evolve(offsets=self._offsets.finish(), items=items, shapes=shapes)
        if not (self._may_stack and isinstance(items, Dense)):
            return rows
        longest: Shape = tuple(self._most.tolist())
        shared = self._least == self._most
        if layout == "auto" and shared.all():
            block = items.block.reshape((count, *longest, *items.shape[1:]))
            source_type = items.source_type if _names_a_zone(items) else rows.source_type
            return Dense(block, (self._rank, *items.stacked), items.meaning, source_type=source_type)
        if shapes is not None and shared[1:].all() and (width := math.prod(longest[1:])):
            block = items.block.reshape((self._offsets.total // width, *longest[1:], *items.shape[1:]))
            offsets = mapped(rows.offsets, lambda flat: flat // width, np.int64)
            rows, longest = (
                rows.evolve(offsets=offsets, items=items.evolve(block=block), shapes=None),
                longest[:1],
            )
        return pad(rows, longest, self._how.fill) if layout == "padded" else rows


class _TableBuilder:
    def __init__(self, first: Table, how: Building) -> None:
        self._like = Table({}, 0, first.role, source_type=first.source_type)
        self._fields = {name: _AnyBuilder(how, Guess) for name in first.fields}
        self._length = 0

    def append(self, column: Table, present: Present) -> None:
        for name, builder in self._fields.items():
            builder.append(column.fields[name], present)
        self._length += len(column if present is None else present)

    def blanks(self, count: int) -> None:
        for builder in self._fields.values():
            builder.blanks(count)
        self._length += count

    def finish(self) -> Table:
        return self._like.evolve(
            fields={name: b.finish() for name, b in self._fields.items()}, length=self._length
        )


class _CategoricalBuilder:
    def __init__(self, first: Categorical, how: Building) -> None:
        self._how = how
        self._like = Categorical(
            np.empty(0), collect(first.categories), first.ordered, source_type=first.source_type
        )
        self._codes = _DenseBuilder(Dense(first.codes), how, Guess)

    def append(self, column: Categorical, present: Present) -> None:
        self._codes.append(Dense(column.codes), present)

    def blanks(self, count: int) -> None:
        self._codes.blanks(count)

    def finish(self) -> Categorical:
        return self._like.evolve(
            codes=self._codes.finish().block, categories=build(self._like.categories, self._how)
        )


class _SparseBuilder:
    def __init__(self, first: Sparse, how: Building) -> None:
        self._source_type = first.source_type
        self._is_vector = len(first.shape) == 1
        self._width = 0
        self._indptr = _Offsets(how.sink)
        self._indices, self._data = _AnyBuilder(how, Guess), _AnyBuilder(how, Guess)

    def append(self, column: Sparse, present: Present) -> None:
        self._indptr.append(_spread(np.diff(column.indptr), present))
        self._indices.append(column.indices, None)
        self._data.append(column.data, None)
        self._width = max(self._width, column.shape[-1])

    def blanks(self, count: int) -> None:
        self._indptr.append(np.zeros(count, np.int64))

    def finish(self) -> Sparse:
        shape = (self._width,) if self._is_vector else (self._indptr.rows, self._width)
        parts = self._indptr.finish(), self._indices.finish(), self._data.finish()
        return Sparse(*parts, shape, source_type=self._source_type)
