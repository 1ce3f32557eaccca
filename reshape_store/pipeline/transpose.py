"""Wrap a source so that the matrices at some paths have their axes swapped."""

import dataclasses
import logging
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import DiscardingSink
from reshape_store.build.builders import Building, build, collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.packing import DIMENSIONS
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Stream, as_stream, chained, sliced, stepwise
from reshape_store.errors import ObjectError
from reshape_store.external.dense import Reversed
from reshape_store.external.sparse import transposed_sparse
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.pipeline.search import Search
from reshape_store.pipeline.selection import Selection
from reshape_store.sources.base import Bulk, Entry, Group, Source
from reshape_store.sources.session import Session

_log = logging.getLogger(__name__)


def transposing(source: Source, patterns: Sequence[str], file: Location, session: Session) -> Source:
    """The source with these matrices transposed. A pattern that matches nothing raises at once."""
    root, search = source.root(), Search(file)
    search.refuse(search.unmatched(root, patterns, "none"), "no variable to transpose")
    return _Transposing(source.format, _group(root, Selection.matching(patterns), session))


@dataclasses.dataclass
class _Transposing:
    format: str
    _root: Group

    def root(self) -> Group:
        return self._root


def _group(group: Group, wanted: Selection, session: Session) -> Group:
    wanted = wanted.among(group.names)
    below = [wanted.below(name, set()) for name in group.names]

    def member(index: int) -> Entry:
        entry, own = group.open(index), below[index]
        if own and own.is_selected:
            return _transposed(entry, session).evolve(object_id=None, object_ids=None)
        return _group(entry, own, session) if own and isinstance(entry, Group) else entry

    # Under its other names, the group still has the matrix as it was.
    bulk = group.bulk and _WithoutTransposed(group.bulk, below)
    return dataclasses.replace(
        group, open=member, bulk=bulk, object_id=None if any(below) else group.object_id
    )


@dataclasses.dataclass
class _WithoutTransposed:
    """Keeps the members that lead to a transposed matrix out of a keyed column, so that each is opened."""

    bulk: Bulk
    below: list[Selection | None]

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        return [None if self.below[at] else each for at, each in zip(indices, self.bulk.signature(indices))]

    def column(self, indices: Indices) -> Column:
        return self.bulk.column(indices)


def _transposed(entry: Entry, session: Session) -> Column:
    if not isinstance(entry, Column):
        raise _no_matrix("has named members")
    if entry.source_shape is not None and len(entry.source_shape) != 2:
        raise _no_matrix(f"has {len(entry.source_shape)} dimensions")
    if isinstance(entry, Padded):
        entry = entry.as_ragged().evolve(source_shape=entry.source_shape, attrs=entry.attrs)
    first = entry if isinstance(entry, Sparse) else collect(sliced(entry, 0, min(1, len(entry))))
    if isinstance(first, Sparse):
        if len(first.shape) != 2:
            raise _no_matrix("is a sparse vector")
        matrix = entry if isinstance(entry, Sparse) else _one_sparse(entry)
        return transposed_sparse(matrix.evolve(indptr=np.asarray(matrix.indptr)), session)
    if entry.source_shape:
        (height, width), cells = entry.source_shape, entry
    else:
        height, width = len(entry), _width(first)
        cells = _cells(entry, width)
    transposed = _swapped(cells, height, width, session)
    attrs = {
        name: value[::-1] if name == DIMENSIONS and isinstance(value, list) else value
        for name, value in entry.attrs.items()
    }
    return transposed.evolve(source_shape=(width, height), source_type=entry.source_type, attrs=attrs)


def _no_matrix(cause: str) -> ObjectError:
    return ObjectError(f"only a matrix or rows of one length can be transposed, and it {cause}")


def _batches(column: Column) -> Iterator[Column]:
    if isinstance(column, Stream):
        for batch in column.read(0, len(column)):
            yield from _batches(batch)
    else:
        yield column


def _one_sparse(rows: Column) -> Sparse:
    """Join batches of sparse rows into one matrix, whose entries are read again when needed."""
    lengths, width, done = [np.zeros(1, np.int64)], 0, 0
    indices: list[Column] = []
    data: list[Column] = []

    def reread(start: int, stop: int, name: str, count: int) -> Stream:
        def read(a: int, b: int) -> list[Column]:
            parts = [getattr(batch, name) for batch in _batches(sliced(rows, start, stop))]
            return [sliced(chained(parts), a, b)]

        return Stream(count, read)

    for batch in _batches(rows):
        if not isinstance(batch, Sparse):
            raise _no_matrix("has rows of several types")
        lengths.append(np.diff(batch.indptr))
        indices.append(reread(done, done + len(batch), "indices", len(batch.indices)))
        data.append(reread(done, done + len(batch), "data", len(batch.data)))
        width, done = max(width, batch.shape[-1]), done + len(batch)
    parts = np.concatenate(lengths).cumsum(), chained(indices), chained(data)
    return Sparse(*parts, (done, width), source_type=rows.source_type, attrs=rows.attrs)


def _width(rows: Column) -> int:
    """The one length that all these rows have."""
    if isinstance(rows, Dense) and rows.has_array_rows:
        if (rank := rows.block.ndim - (rows.meaning in ("int128", "uint128"))) > 2:
            raise _no_matrix(f"has {rank} dimensions")
        return rows.shape[1]
    if type(rows) is not Ragged or rows.role or rows.shapes is not None:
        raise _no_matrix("has rows that are not vectors")
    return int(rows.lengths[0]) if len(rows) else 0


def _cells(rows: Column, width: int) -> Stream:
    """The rows' elements end to end."""

    def read(start: int, stop: int) -> Iterator[Column]:
        first, last = (start // width, -(-stop // width)) if width else (0, len(rows))
        done = first * width
        for batch in _batches(sliced(rows, first, last)):
            lengths = batch.lengths if isinstance(batch, Ragged) else np.array([_width(batch)])
            if len(batch) and (_width(batch) != width or (lengths != width).any()):
                raise _no_matrix(f"has rows of {width:,} and of {lengths[lengths != width][0]:,} elements")
            assert isinstance(batch, Dense | Ragged)
            items = batch.items if isinstance(batch, Ragged) else Dense(batch.values, meaning=batch.meaning)
            yield sliced(items, max(0, start - done), min(len(items), stop - done))
            done += len(items)

    return Stream(len(rows) * width, read)


def _swapped(cells: Column, height: int, width: int, session: Session) -> Stream:
    first = collect(sliced(cells, 0, min(1, len(cells))))
    if not len(cells):
        return as_stream(collect(cells))
    if not isinstance(first, Dense) or not first.nbytes:
        return _swapped_in_memory(cells, height, width, session)
    cell = np.dtype(f"V{first.nbytes}" if first.nbytes not in (1, 2, 4, 8) else f"u{first.nbytes}")

    def numbers(start: int, stop: int) -> Iterator[NDArray[Any]]:
        for batch in _batches(sliced(cells, start, stop)):
            if len(batch) and not _is_same_type(batch, first):
                raise _MixedCellsError
            assert isinstance(batch, Dense) or not len(batch)
            for at in range(0, len(batch), step := max(1, session.budget.batch // cell.itemsize)):
                yield np.ascontiguousarray(batch[at : at + step, ...]).reshape(-1).view(cell)

    transposed = Reversed(numbers, (height, width), cell, session, seekable=False)
    fallback: list[Stream] = []

    def read(start: int, stop: int) -> Iterator[Column]:
        if start == stop:
            yield first.slice_rows(0, 0)
            return
        done = start
        try:
            for batch in () if fallback else transposed.elements(start, stop):
                yield first.evolve_rows(
                    block=batch.view(first.dtype).reshape(len(batch), *first.shape[1:]), attrs={}
                )
                done += len(batch)
        except _MixedCellsError:
            fallback.append(_swapped_in_memory(cells, height, width, session))
        if fallback:
            yield from fallback[0].read(done, stop)

    # Any part of the result takes reading the whole matrix.
    return Stream(len(cells), read, splittable=False)


class _MixedCellsError(Exception):
    """Some cell is absent, or of another type than the first."""


def _is_same_type(batch: Column, first: Dense) -> bool:
    traits = ("dtype", "meaning", "stacked")
    return (
        isinstance(batch, Dense)
        and batch.shape[1:] == first.shape[1:]
        and all(getattr(batch, each) == getattr(first, each) for each in traits)
    )


def _swapped_in_memory(cells: Column, height: int, width: int, session: Session) -> Stream:
    """Transpose in memory, for cells such as text that differ in size and so cannot be moved in blocks."""
    _log.info(
        "Transposing a %s by %s matrix in memory, since its cells differ in size or type", height, width
    )
    flat = cells.evolve_rows()
    size = build(flat, Building(DiscardingSink(), "flat")).nbytes
    session.require(size, "transposing a matrix that holds more than numbers of one type")
    in_memory = collect(flat)

    def batch(start: int, stop: int) -> Column:
        column, row = np.divmod(np.arange(start, stop), height)
        return in_memory.gather(Ranges.each(row * width + column)).evolve(source_type="", attrs={})

    return stepwise(
        len(in_memory), max(1, session.budget.batch * len(in_memory) // max(size, 32 * len(in_memory))), batch
    )
