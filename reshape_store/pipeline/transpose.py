"""`transpose`: a source in which the matrices at some paths have their axes swapped."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.build.buffers import DiscardingSink, MemorySink
from reshape_store.build.builders import Building, build, collect
from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged
from reshape_store.columns.records import Keyed, Record
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.streams import Stream, as_stream, chained, sliced, stepwise
from reshape_store.errors import Error, ObjectError, suggestion
from reshape_store.external.dense import Reversed
from reshape_store.external.sparse import transposed_sparse
from reshape_store.io.location import Location
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.pipeline.patterns import patterns_of
from reshape_store.pipeline.selection import Selection
from reshape_store.sources.base import Bulk, Entry, Group, Source
from reshape_store.sources.session import Session


def transposing(source: Source, patterns: Sequence[str], file: Location, session: Session) -> Source:
    """A path that matches nothing is an error at once, before any work."""
    if not patterns:
        return source
    root, wanted = source.root(), _wanted(patterns)
    matched: set[str] = set()
    seen: list[str] = []
    _search(root, "", wanted, matched, seen)
    _require(patterns, matched, file, seen)
    return _Transposing(source.format, _members(root, wanted, session))


@dataclasses.dataclass
class _Transposing:
    format: str
    _root: Group

    def root(self) -> Group:
        return self._root


def transposed_tree(root: Record | Keyed, patterns: Sequence[str], file: Location) -> Record | Keyed:
    """The same for what has been loaded from a store."""
    matched: set[str] = set()

    def visit(node: Any, path: tuple[str, ...], wanted: Selection | None) -> Any:
        if wanted and wanted.is_selected:
            try:
                return build(_transposed(node, Session()), Building(MemorySink()))
            except ObjectError as error:
                raise Error(f"{file}: {'/'.join(path)}: {error.args[0]}") from error
        if wanted and isinstance(node, Keyed) and node.rest:
            return node.evolve(rest=visit(node.rest, path, wanted))
        if not (wanted and isinstance(node, Record)):
            return node
        fields, wanted = node.fields.items(), wanted.among(node.fields)
        return node.evolve(
            fields={name: visit(each, (*path, name), wanted.below(name, matched)) for name, each in fields}
        )

    found: Record | Keyed = visit(root, (), _wanted(patterns) if patterns else None)
    _require(patterns, matched, file, ("/".join(path) for path, _ in root.walk()))
    return found


def _wanted(patterns: Sequence[str]) -> Selection:
    return Selection(False, patterns_of(patterns), frozenset())


def _require(patterns: Sequence[str], matched: set[str], file: Location, known: Iterable[str]) -> None:
    for pattern in patterns:
        if pattern not in matched:
            raise Error(f"{file}: no variable to transpose matches {pattern!r}. {suggestion(pattern, known)}")


def _search(members: Group, prefix: str, wanted: Selection, matched: set[str], seen: list[str]) -> None:
    seen += [prefix + name for name in members.names[: max(0, 10_000 - len(seen))]]
    wanted = wanted.among(members.names)
    for place, name in enumerate(members.names):
        below = wanted.below(name, matched)
        if below and {each.given for each in below.select} - matched:
            try:
                entry = members.open(place)
            except ObjectError:
                # The walk meets it again, and knows how to report it.
                matched.update(each.given for each in below.select)
                continue
            if isinstance(entry, Group):
                _search(entry, f"{prefix}{name}/", below, matched, seen)


def _members(members: Group, wanted: Selection, session: Session) -> Group:
    wanted = wanted.among(members.names)
    below = [wanted.below(name, set()) for name in members.names]

    def member(place: int) -> Entry:
        entry, own = members.open(place), below[place]
        if own and own.is_selected:
            return _transposed(entry, session)
        return _members(entry, own, session) if own and isinstance(entry, Group) else entry

    return dataclasses.replace(members, open=member, bulk=members.bulk and _Apart(members.bulk, below))


@dataclasses.dataclass
class _Apart:
    """Members on the way to a transposed matrix stay out of a keyed column, so that each is opened."""

    bulk: Bulk
    below: list[Selection | None]

    def signature(self, places: Indices) -> Sequence[Hashable]:
        return [None if self.below[at] else like for at, like in zip(places, self.bulk.signature(places))]

    def column(self, places: Indices) -> Column:
        return self.bulk.column(places)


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
        return transposed_sparse(entry if isinstance(entry, Sparse) else _one_sparse(entry), session)
    if entry.source_shape:
        (height, width), cells = entry.source_shape, entry
    else:
        height, width = len(entry), _width(first)
        cells = _cells(entry, width)
    turned = _swapped(cells, height, width, session)
    return turned.evolve(source_shape=(width, height), source_type=entry.source_type, attrs=entry.attrs)


def _no_matrix(cause: str) -> ObjectError:
    return ObjectError(f"only a matrix or rows of one length can be transposed, and it {cause}")


def _pieces(column: Column) -> Iterator[Column]:
    if isinstance(column, Stream):
        for batch in column.read(0, len(column)):
            yield from _pieces(batch)
    else:
        yield column


def _one_sparse(rows: Column) -> Sparse:
    """A matrix that comes as runs of rows. Its entries stay in the source, and are read run by run."""
    lengths, width, done = [np.zeros(1, np.int64)], 0, 0
    indices: list[Column] = []
    data: list[Column] = []

    def again(start: int, stop: int, name: str, count: int) -> Stream:
        def read(a: int, b: int) -> list[Column]:
            parts = [getattr(piece, name) for piece in _pieces(sliced(rows, start, stop))]
            return [sliced(chained(parts), a, b)]

        return Stream(count, read)

    for piece in _pieces(rows):
        if not isinstance(piece, Sparse):
            raise _no_matrix("has rows of several kinds")
        lengths.append(np.diff(piece.indptr))
        indices.append(again(done, done + len(piece), "indices", len(piece.indices)))
        data.append(again(done, done + len(piece), "data", len(piece.data)))
        width, done = max(width, piece.shape[-1]), done + len(piece)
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
        for piece in _pieces(sliced(rows, first, last)):
            lengths = piece.lengths if isinstance(piece, Ragged) else np.array([_width(piece)])
            if len(piece) and (_width(piece) != width or (lengths != width).any()):
                raise _no_matrix(f"has rows of {width:,} and of {lengths[lengths != width][0]:,} elements")
            assert isinstance(piece, Dense | Ragged)
            items = piece.items if isinstance(piece, Ragged) else Dense(piece.values, meaning=piece.meaning)
            yield sliced(items, max(0, start - done), min(len(items), stop - done))
            done += len(items)

    return Stream(len(rows) * width, read)


def _swapped(cells: Column, height: int, width: int, session: Session) -> Stream:
    like = collect(sliced(cells, 0, min(1, len(cells))))
    if not len(cells):
        return as_stream(collect(cells))
    if not isinstance(like, Dense) or not like.nbytes:
        return _swapped_in_memory(cells, height, width, session)
    cell = np.dtype(f"V{like.nbytes}" if like.nbytes not in (1, 2, 4, 8) else f"u{like.nbytes}")

    def numbers(start: int, stop: int) -> Iterator[NDArray[Any]]:
        for piece in _pieces(sliced(cells, start, stop)):
            if len(piece) and not _is_like(piece, like):
                raise _Unlike
            assert isinstance(piece, Dense) or not len(piece)
            for at in range(0, len(piece), step := max(1, session.budget.batch // cell.itemsize)):
                yield np.ascontiguousarray(piece[at : at + step, ...]).reshape(-1).view(cell)

    turned = Reversed(numbers, (height, width), cell, session, seekable=False)
    other: list[Stream] = []

    def read(start: int, stop: int) -> Iterator[Column]:
        if start == stop:
            yield like.slice_rows(0, 0)
            return
        done = start
        try:
            for piece in () if other else turned.elements(start, stop):
                yield like.evolve_rows(
                    block=piece.view(like.dtype).reshape(len(piece), *like.shape[1:]), attrs={}
                )
                done += len(piece)
        except _Unlike:
            other.append(_swapped_in_memory(cells, height, width, session))
        if other:
            yield from other[0].read(done, stop)

    return Stream(len(cells), read)


class _Unlike(Exception):
    """Some cell is absent, or of another type than the first."""


def _is_like(piece: Column, like: Dense) -> bool:
    traits = ("dtype", "meaning", "stacked")
    return (
        isinstance(piece, Dense)
        and piece.shape[1:] == like.shape[1:]
        and all(getattr(piece, each) == getattr(like, each) for each in traits)
    )


def _swapped_in_memory(cells: Column, height: int, width: int, session: Session) -> Stream:
    """Cells that differ in size, such as text, cannot be moved in blocks."""
    flat = cells.evolve_rows()
    size = build(flat, Building(DiscardingSink(), "flat")).nbytes
    session.require(size, "transposing a matrix that holds more than numbers of one type")
    held = collect(flat)

    def piece(start: int, stop: int) -> Column:
        column, row = np.divmod(np.arange(start, stop), height)
        return held.gather(Ranges.each(row * width + column)).evolve(source_type="", attrs={})

    return stepwise(len(held), max(1, session.budget.batch * len(held) // max(size, 32 * len(held))), piece)
