"""The further columns of an edge list, such as weights. Each is kept as text until its type is known."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.ragged import Text
from reshape_store.columns.streams import Stream, chained, sliced
from reshape_store.external.spill import Spill
from reshape_store.kernels.numerals import MAX_LENGTH, Flags
from reshape_store.kernels.ranges import Bytes, Indices, Ranges
from reshape_store.sources.edges.fields import Cells
from reshape_store.sources.reshaping import with_missing
from reshape_store.sources.text import BadTokenError, with_margins

Notation = Literal["integer", "decimal point", "decimal comma"]

# A column has the first of these that fits all its values.
_PARSERS: dict[Notation, Callable[[Cells], tuple[NDArray[Any], Flags]]] = {
    "integer": Cells.integers,
    "decimal point": Cells.floats,
    "decimal comma": lambda cells: cells.with_decimal_points().floats(),
}


class Piece(NamedTuple):
    """One block's part of a column."""

    characters: Bytes
    offsets: Indices
    notations: set[Notation]
    starts_with_numbers: bool = False
    # Whether a comma is followed by other than three digits, and so is no thousands separator.
    has_decimal_comma: bool = False
    # The first value that is not a plain number.
    oddity: BadTokenError | None = None


class Attribute:
    def __init__(self, name: str, spill: Spill) -> None:
        self.name = name
        self.is_empty = True
        self._spill = spill
        self._notations = set(_PARSERS)
        self._has_decimal_comma = self._starts_with_numbers = False
        self._oddity = ""
        # For each block: its number of rows, and where its offsets are in the spill. The characters follow.
        self._blocks: list[tuple[int, int]] = []

    def piece(self, cells: Cells) -> Piece:
        """Examine a block's fields. Any thread may call this."""
        ranges = Ranges(cells.starts, cells.stops - cells.starts)
        piece = Piece(np.asarray(Dense(cells.text).gather(ranges)), ranges.offsets, set(_PARSERS))
        values = cells.take(~cells.are_missing())
        # Text is slow to fail as numbers, so a column that is known to be text is not tried again.
        if not self._notations or values.integers()[1].all():
            return piece._replace(starts_with_numbers=bool(len(values.starts)))
        valid = values.floats()[1]
        has_commas = values.contain(b",")
        if valid.all():
            notations: set[Notation] = {"decimal point"}
            if not values.contain(b".").any():
                notations.add("decimal comma")
            return piece._replace(notations=notations, starts_with_numbers=True)
        with_comma = _PARSERS["decimal comma"](values)[1]
        return piece._replace(
            notations={"decimal comma"} if with_comma.all() else set(),
            starts_with_numbers=bool((valid | with_comma).mean() >= 0.5),
            has_decimal_comma=bool((has_commas & ~_may_be_thousands(values)).any()),
            oddity=values.error(int(valid.argmin()), "is not a plain number"),
        )

    def add(self, piece: Piece, first_line: int) -> None:
        if self.is_empty:
            self.is_empty, self._starts_with_numbers = not len(piece.characters), piece.starts_with_numbers
        if piece.oddity and not self._oddity:
            self._oddity = piece.oddity.describe(first_line)
        self._notations = self._notations & piece.notations
        self._has_decimal_comma |= piece.has_decimal_comma
        self._blocks.append((len(piece.offsets) - 1, self._spill.append(piece.offsets)))
        self._spill.append(piece.characters)

    @property
    def warning(self) -> str | None:
        """Why a column that starts with mostly numbers is text, if it is."""
        if self._notation is None and self._starts_with_numbers:
            return f"{self._oddity}, so its column is kept as text"
        return None

    @property
    def _notation(self) -> Notation | None:
        fitting = self._notations - (set() if self._has_decimal_comma else {"decimal comma"})
        return next((each for each in _PARSERS if each in fitting), None)

    def rows(self) -> Stream:
        return chained([Stream(count, partial(self._read, count, at)) for count, at in self._blocks])

    def _read(self, count: int, at: int, start: int, stop: int) -> Iterator[Column]:
        offsets = self._spill.read(at, count + 1, np.dtype(np.int64))
        characters = self._spill.read(at + offsets.nbytes, int(offsets[-1]), np.dtype(np.uint8))
        if (notation := self._notation) is None:
            yield sliced(Text(offsets, Dense(characters)), start, stop)
            return
        bounds = offsets[start : stop + 1] + MAX_LENGTH
        cells = Cells(with_margins(characters.tobytes()), bounds[:-1], bounds[1:])
        is_missing = cells.are_missing()
        present = _PARSERS[notation](cells.take(~is_missing))[0]
        numbers = np.zeros(stop - start, present.dtype)
        numbers[~is_missing] = present
        yield with_missing(Dense(numbers), is_missing)


def _may_be_thousands(values: Cells) -> Flags:
    """Whether each value is like 12,345, and not like 0,345 or 1,5."""
    found: Flags = (values.text[values.stops - 4] == ord(",")) & (values.text[values.starts] != ord("0"))
    return found
