"""Decode the numeric, char and sparse arrays of a MAT file of v5 to v7."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Table
from reshape_store.columns.streams import MixedPart, mixed, stepwise
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.matlab.elements import UTF8, Elements, Matrices, Tags, damaged
from reshape_store.sources.matlab.values import NUMBERS, are_strings, char_rows, column_pointers, sparse_rows
from reshape_store.sources.session import Session

_WRONG_SIZE = "its data does not have the size that its dimensions give"
_UINT8 = 2


class _Stored(NamedTuple):
    """The real or imaginary parts of some arrays. MATLAB stores them in the smallest type that is exact."""

    dtype: np.dtype[Any]
    ranges: Ranges


class Arrays:
    def __init__(self, elements: Elements, session: Session) -> None:
        self._elements, self._session = elements, session

    def numbers(self, matrices: Matrices) -> Iterator[tuple[Indices, Ragged]]:
        """Split numeric arrays by how they are stored. Yields the indices and the rows of each part."""
        name, counts = matrices.name, matrices.counts
        tags = [] if matrices.form == "void" else self._tags(matrices, 1 + matrices.is_complex)
        # `[]` gets a part of its own, since it may take the class of its neighbours.
        for own in rows_by_key(counts > 0, matrices.dims.max(axis=1) > 0, *(each.types for each in tags)):
            stored = [self._stored(each, own, counts[own]) for each in tags]
            if counts[own[0]]:
                items, type_name = self._items(stored, name), matrices.type_name
            else:
                items, type_name = Dense(np.empty(0, NUMBERS[name])), name
            yield own, Ragged(offsets_of(counts[own]), items, matrices.dims[own], source_type=type_name)

    def chars(self, matrices: Matrices) -> Column:
        (tags,), dims, counts = self._tags(matrices, 1), matrices.dims, matrices.counts
        self._session.require(8 * max(tags.data.total, int(counts.sum())), "its text")
        # MATLAB has been known to write no data for an array of spaces.
        is_blank = tags.data.lengths == 0
        # The dimensions count characters, so they do not tell the size of UTF-8 that is not ASCII.
        is_wide = (tags.types == UTF8) & (tags.data.lengths != counts) & ~is_blank
        is_string = are_strings(dims) & (counts > 0)
        parts: list[MixedPart] = []
        for own in rows_by_key(tags.types, is_blank, is_wide, is_wide & is_string):
            first, data = own[0], tags.data[own]
            if is_blank[first]:
                self._session.spend(total := int(counts[own].sum()))
                parts.append((own, char_rows(dims[own], np.full(total, ord(" "), np.uint8), self._session)))
            elif not is_wide[first]:
                codes = self._elements.numbers(data, self._stored(tags, own, counts[own]).dtype)
                unit = np.dtype("u1" if tags.types[first] == UTF8 else "u4" if codes.itemsize > 2 else "u2")
                codes = codes.view("u1") if codes.itemsize == 1 else codes
                parts.append((own, char_rows(dims[own], _exactly(codes, unit), self._session)))
            elif is_string[first]:
                items = Dense(self._elements.numbers(data, np.dtype("u1")))
                parts.append((own, Text(data.offsets, items, source_type="char")))
            else:
                parts += [(row, self._wide_chars(dims[row], tags.data[row])) for row in own[:, None]]
        return mixed(len(matrices), parts)

    def _wide_chars(self, dims: Indices, data: Ranges) -> Column:
        """One array in UTF-8. MATLAB's dimensions count the units of UTF-16, and SciPy's count characters."""
        text = self._elements.numbers(data, np.dtype("u1")).tobytes().decode(errors="replace")
        for size in (2, 4):
            if len(codes := np.frombuffer(text.encode(f"utf-{8 * size}-le"), f"<u{size}")) == dims.prod():
                return char_rows(dims, codes, self._session)
        raise damaged(_WRONG_SIZE)

    def sparse(self, matrices: Matrices) -> Column:
        if matrices.dims.shape[1] != 2:
            raise damaged("it is sparse, but does not have two dimensions")
        indices, pointers, *values = self._tags(matrices, 3 + matrices.is_complex)
        if matrices.name == "logical":
            # MATLAB writes one byte for each, even under a tag that says they are doubles.
            is_bytes = values[0].data.lengths * 4 <= indices.data.lengths
            values[0] = values[0]._replace(types=np.where(is_bytes, _UINT8, values[0].types))

        def vectors(tags: list[Tags], own: Indices, counts: Indices, name: str) -> Ragged:
            stored = [self._stored(each, own, counts, may_be_longer=True) for each in tags]
            return Ragged(offsets_of(counts), self._items(stored, name))

        parts: list[MixedPart] = []
        for own in rows_by_key(*(each.types for each in (indices, pointers, *values))):
            widths, heights = matrices.dims[own].T
            stored = vectors([pointers], own, widths + 1, "int64")
            self._session.require(24 * len(stored.items), "its column pointers")
            indptr, counts = column_pointers(stored)
            rows, data = vectors([indices], own, counts, "int64"), vectors(values, own, counts, matrices.name)
            parts.append((own, sparse_rows(matrices.name, heights, indptr, rows, data)))
        return mixed(len(matrices), parts)

    def _tags(self, matrices: Matrices, count: int) -> list[Tags]:
        found = [self._elements.tags(matrices.starts, matrices.stops)]
        while len(found) < count:
            found.append(self._elements.tags(found[-1].following, matrices.stops))
        return found

    def _stored(self, tags: Tags, own: Indices, counts: Indices, *, may_be_longer: bool = False) -> _Stored:
        dtype, data = self._elements.dtype(int(tags.types[own[0]])), tags.data[own]
        sizes = counts * float(dtype.itemsize)
        if (sizes > data.lengths if may_be_longer else sizes != data.lengths).any():
            raise damaged(_WRONG_SIZE)
        return _Stored(dtype, Ranges(data.starts, counts * dtype.itemsize))

    def _items(self, stored: list[_Stored], name: str) -> Column:
        """The numbers of some arrays end to end, in the type of their class. Many become a stream."""
        wanted = np.dtype(NUMBERS[name])

        def batch(start: int, stop: int) -> Column:
            real, *imaginary = (
                _exactly(
                    self._elements.numbers(
                        ranges.cut(start * dtype.itemsize, stop * dtype.itemsize)[1], dtype
                    ),
                    wanted,
                )
                for dtype, ranges in stored
            )
            if not imaginary:
                return Dense(real)
            if wanted.kind != "f":
                return Table({"real": Dense(real), "imag": Dense(imaginary[0])}, len(real))
            return Dense(np.column_stack([real, *imaginary]).view(f"c{2 * wanted.itemsize}")[:, 0])

        total = stored[0].ranges.total // stored[0].dtype.itemsize
        step = max(1, self._session.budget.batch // (wanted.itemsize * len(stored)))
        return batch(0, total) if total <= step else stepwise(total, step, batch)


def _exactly(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        converted = numbers.astype(dtype, copy=False)
        is_exact = dtype.kind == "b" or np.can_cast(numbers.dtype, dtype)
        if not (is_exact or np.array_equal(converted, numbers, equal_nan=True)):
            raise damaged("it has numbers that its class cannot hold")
    return converted
