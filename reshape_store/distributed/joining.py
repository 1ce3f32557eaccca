"""Put a new builder in the state that it would have after the rows of several others, and read no values.

The builder's own `finish` then settles the layout. Each function here mirrors one builder's `append`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build import builders
from reshape_store.build.buffers import Buffer, Discarded, Guess, Sink
from reshape_store.build.builders import Building
from reshape_store.columns.arrays import Array, Computed, LazyArray, rows_of
from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Text
from reshape_store.columns.records import Table
from reshape_store.columns.sparse import Sparse
from reshape_store.distributed.pieces import PieceBuffer

Builder = builders._AnyBuilder


class MergeError(Exception):
    """The slots of absent rows lie in one variant of a piece, and belong in another of the whole."""


def join(whole: Builder, pieces: Sequence[Builder], has_blanks: bool = False) -> None:
    """`has_blanks` says that some rows may be the slots of an outer column's absent rows."""
    # With no rows yet, a new kind costs nothing. Later it would write tags for all rows before it.
    tags = [
        [whole._tag(_example(piece._variants[tag], kind)) for kind, tag in piece._tags.items()]
        for piece in pieces
    ]
    if any(piece._mask for piece in pieces):
        has_blanks, whole._mask = True, whole._how.sink.buffer(np.dtype(np.uint8))
    if has_blanks and any(own and own[0] for own in tags):
        raise MergeError
    variants: list[list[Any]] = [[] for _ in whole._variants]
    for piece, own in zip(pieces, tags):
        whole._note_kind(piece._if_empty)
        if whole._mask:
            _extend(whole._mask, piece._mask.finish() if piece._mask else _full(piece.length, 0, np.uint8))
        if whole._union:
            for buffer, array in zip(whole._union, _union_arrays(piece, own or [0], whole._counts)):
                _extend(buffer, array)
        for tag, count in zip(own or [0], piece._counts):
            whole._counts[tag] += count
        for tag, variant in zip(own, piece._variants):
            variants[tag].append(variant)
        if variants and not own:
            variants[0].append(_blank(whole, piece.length))
        whole.length += piece.length
    for tag, variant in enumerate(whole._variants):
        _join_variant(variant, variants[tag], has_blanks and tag == 0)


def _join_variant(whole: Any, pieces: list[Any], has_blanks: bool) -> None:
    match whole:
        case builders._DenseBuilder():
            for piece in pieces:
                _extend(whole._buffer, piece._buffer.finish())
                whole._length += piece._length
        case builders._RaggedBuilder():
            _join_offsets(whole._offsets, [piece._offsets for piece in pieces])
            for piece in pieces:
                if whole._shapes:
                    _extend(whole._shapes, piece._shapes.finish())
                whole._least = np.minimum(whole._least, piece._least)
                whole._most = np.maximum(whole._most, piece._most)
                whole._first.shape = whole._first.shape or piece._first.shape
            join(whole._items, [piece._items for piece in pieces])
        case builders._TableBuilder():
            whole._length = sum(piece._length for piece in pieces)
            for name, field in whole._fields.items():
                join(field, [piece._fields[name] for piece in pieces], has_blanks)
        case builders._CategoricalBuilder():
            _join_variant(whole._codes, [piece._codes for piece in pieces], has_blanks)
        case builders._SparseBuilder():
            whole._width = max(piece._width for piece in pieces)
            _join_offsets(whole._indptr, [piece._indptr for piece in pieces])
            join(whole._indices, [piece._indices for piece in pieces])
            join(whole._data, [piece._data for piece in pieces])
        case _:
            raise TypeError(f"a {type(whole).__name__} cannot be joined")


def _example(variant: Any, kind: Any) -> Column:
    """A batch that gives a builder like this one."""
    example: Column
    match variant:
        case builders._RaggedBuilder() if not isinstance(variant._like, Text) and kind[2][1] is not None:
            example = variant._like.evolve(shapes=np.empty((0, variant._rank), np.int64))
        case builders._TableBuilder():
            example = variant._like.evolve(fields=dict.fromkeys(variant._fields, Table({}, 0)))
        case builders._CategoricalBuilder():
            example = variant._like.evolve(codes=variant._codes._like.block)
        case builders._SparseBuilder():
            shape = (0,) if variant._is_vector else (0, 0)
            example = Sparse(np.zeros(1), Table({}, 0), Table({}, 0), shape, source_type=variant._source_type)
        case _:
            example = variant._like
    assert builders._kind(example) == kind
    return example


def _blank(whole: Builder, count: int) -> Any:
    """Stands in for a piece whose rows are all absent, and which so never learnt their kind."""
    example = _example(whole._variants[0], next(iter(whole._tags)))
    variant = Builder(Building(_BlankSink()), Guess)._new_variant(example)
    variant.blanks(count)
    return variant


class _Zeros(Discarded):
    def read(self, start: int, stop: int) -> NDArray[Any]:
        return np.zeros(stop - start, self.dtype)


class _BlankSink(Sink):
    def _new_buffer(self, dtype: np.dtype[Any], guess: Callable[[], Guess]) -> Buffer:
        return _Zeros(dtype)


def _join_offsets(whole: builders._Offsets, pieces: list[builders._Offsets]) -> None:
    for piece in pieces:
        _extend(whole.buffer, _ends(piece.finish(), whole.total))
        whole.rows += piece.rows
        whole.total += piece.total


def _ends(offsets: Array, base: int) -> Array:
    return _computed(len(offsets) - 1, lambda a, b: rows_of(offsets, a + 1, b + 1) + base, np.int64)


def _union_arrays(piece: Builder, own: list[int], counts: list[int]) -> tuple[Array, Array]:
    """A piece's tags and index as the whole has them. `own` is the whole's tag for each of its variants."""
    renamed, bases = np.array(own, np.int32), np.array([counts[tag] for tag in own], np.int64)
    if not piece._union:
        return (
            _full(piece.length, own[0], np.int32),
            _computed(piece.length, lambda a, b: np.arange(a, b) + bases[0], np.int64),
        )
    tags, index = (buffer.finish() for buffer in piece._union)
    return (
        _computed(piece.length, lambda a, b: renamed[rows_of(tags, a, b)], np.int32),
        _computed(piece.length, lambda a, b: rows_of(index, a, b) + bases[rows_of(tags, a, b)], np.int64),
    )


def _full(count: int, value: int, dtype: Any) -> Array:
    return _computed(count, lambda a, b: np.full(b - a, value, dtype), dtype)


def _computed(count: int, compute: Callable[[int, int], NDArray[Any]], dtype: Any) -> Array:
    return LazyArray(Computed(compute, np.empty(0)), (count,), np.dtype(dtype))


def _extend(buffer: Buffer, array: Array) -> None:
    assert isinstance(buffer, PieceBuffer)
    buffer.extend(array)
