"""Parse a block of whole lines: `label[:weight] [qid:n] index:value ...`."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.dense import Dense
from reshape_store.columns.sparse import Sparse
from reshape_store.kernels.numerals import Flags, floats, integers
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.text import BadTokenError, bad_token, tokens_between, with_line_feeds, with_margins
from reshape_store.spelling import option

_COMMENT = re.compile(rb"#[^\n]*")


def cleaned(text: bytes) -> bytes:
    """The same lines with no comments, and with only spaces and line feeds between tokens."""
    text = with_line_feeds(text)
    if b"#" in text:
        text = _COMMENT.sub(b"", text)
    return text.replace(b"\t", b" ")


class Lines:
    def __init__(self, block: bytes) -> None:
        self._text = text = with_margins(cleaned(block))
        is_gap = text == ord("\n")
        self._line_ends = np.flatnonzero(is_gap)
        is_gap |= text == ord(" ")
        self._starts, self._stops = tokens_between(is_gap)
        bounds = np.append(0, np.searchsorted(self._starts, self._line_ends))
        counts = np.diff(bounds)
        # For each row, that is each line with a token: its first token, and how many it has.
        self._labels, self._counts = bounds[:-1][counts > 0], counts[counts > 0]
        self._has_qid = self._counts > 1
        seconds = self._starts.take(self._labels + 1, mode="clip")
        for at, letter in enumerate(b"qid:"):
            self._has_qid &= text.take(seconds + at) == letter
        self._colons = np.append(np.flatnonzero(text == ord(":")), len(text))

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def line_feeds(self) -> int:
        return len(self._line_ends) - 1

    def row_fields(self) -> dict[str, NDArray[Any]]:
        """Parse the labels, and also the weights and query ids if the first row has them."""
        tokens = self._labels
        starts, colons, stops = self._split(tokens)
        labels, valid = floats(self._text, starts, colons)
        self._require(
            valid, tokens, "is not a label; a line is `label index:value ...` with one number first"
        )
        found: dict[str, NDArray[Any]] = {"labels": labels}
        weighted = colons < stops
        for name, has in (("a weight", weighted), ("a qid", self._has_qid)):
            self._require(has == has[:1], tokens, inconsistent_row_cause(name, not has[:1].all()))
        if weighted.any():
            found["weights"], valid = floats(self._text, colons + 1, stops)
            self._require(valid, tokens, "has a weight that is not a number")
        if self._has_qid.any():
            found["qid"], valid = integers(self._text, self._starts[tokens + 1] + 4, self._stops[tokens + 1])
            self._require(valid, tokens + 1, "has a qid that is not a whole number from 0")
        return found

    def may_lack_labels(self) -> bool:
        """Whether every row starts with what could as well be its first `index:value`."""
        starts, colons, stops = self._split(self._labels)
        if (colons == stops).any() or self._has_qid.any():
            return False
        return bool(integers(self._text, starts, colons)[1].all())

    def lone_integer(self, row: int) -> int | None:
        """The number on a row that has nothing but digits."""
        tokens = self._labels[[row]]
        numbers, valid = integers(self._text, self._starts[tokens], self._stops[tokens])
        return int(numbers[0]) if valid[0] and self._counts[row] == 1 else None

    def error_in_row(self, row: int, cause: str) -> BadTokenError:
        return self._error(self._labels[row], cause)

    def largest_last_index(self) -> int:
        """The largest index of all, if each row's are in order."""
        starts, colons, _ = self._split((self._labels + self._counts - 1)[self._counts > 1 + self._has_qid])
        indices, valid = integers(self._text, starts, colons)
        return int(indices[valid].max(initial=-1))

    def features(self, base: int, width: int, fixed: bool, dtype: np.dtype[Any]) -> Sparse:
        """Parse the entries into a matrix of at least `width` columns, or exactly that many if `fixed`."""
        is_entry = np.ones(len(self._starts), bool)
        is_entry[self._labels] = is_entry[self._labels[self._has_qid] + 1] = False
        tokens = np.flatnonzero(is_entry)
        indptr = offsets_of(self._counts - 1 - self._has_qid)
        starts, colons, stops = self._split_entries(tokens)
        indices, valid = integers(self._text, starts, colons)
        values, are_numbers = floats(self._text, np.minimum(colons + 1, stops), stops)
        self._require(valid & are_numbers, tokens, "is not `index:value`, a whole number from 0 and a number")
        if base:
            self._require(indices > 0, tokens, f"has the index 0; leave out {option('one_based', True)}")
            indices -= 1
        index_dtype, limit = (np.int32, 2**31 - 1) if width < 2**31 else (np.int64, 2**63 - 1)
        limit = width if fixed else limit
        self._require(indices < limit, tokens, lambda at: _too_wide(int(indices[at]), limit, base, fixed))
        if values.dtype != dtype:
            with np.errstate(over="ignore"):
                values, exact = values.astype(dtype), values
            self._require(np.isinf(values) == np.isinf(exact), tokens, f"has a value too large for {dtype}")
        if not _rising(indices, indptr).all():
            order = np.lexsort((indices, np.repeat(np.arange(len(self)), np.diff(indptr))))
            indices, values, tokens = indices[order], values[order], tokens[order]
            # SciPy would add the two values, and XGBoost would keep one.
            self._require(_rising(indices, indptr), tokens, "repeats an index of its line")
        shape = (len(self), max(width, int(indices.max(initial=-1)) + 1))
        return Sparse(indptr, Dense(indices.astype(index_dtype)), Dense(values), shape)

    def _split(self, tokens: Indices) -> tuple[Indices, Indices, Indices]:
        """Each token's start, first colon and stop. Where it has no colon, that is at its stop."""
        starts, stops = self._starts[tokens], self._stops[tokens]
        return starts, np.minimum(self._colons[np.searchsorted(self._colons, starts)], stops), stops

    def _split_entries(self, tokens: Indices) -> tuple[Indices, Indices, Indices]:
        """Like `_split`, but faster if each token has exactly one colon."""
        heads = np.concatenate([self._labels, self._labels[self._has_qid] + 1])
        _, in_heads, ends = self._split(heads)
        taken = np.searchsorted(self._colons, in_heads[in_heads < ends])
        colons, starts, stops = np.delete(self._colons[:-1], taken), self._starts[tokens], self._stops[tokens]
        if len(colons) == len(tokens) and ((starts <= colons) & (colons < stops)).all():
            return starts, colons, stops
        return self._split(tokens)

    def _require(self, valid: Flags, tokens: Indices, cause: str | Callable[[int], str]) -> None:
        if not valid.all():
            at = int(valid.argmin())
            raise self._error(tokens[at], cause if isinstance(cause, str) else cause(at))

    def _error(self, token: int, cause: str) -> BadTokenError:
        return bad_token(self._text, self._starts[token], self._stops[token], cause)


def inconsistent_row_cause(name: str, has_it: bool) -> str:
    return (
        f"starts a row {'with' if has_it else 'without'} {name}, unlike the rows before it; "
        f"{name} must be on all rows or none, and every row needs a label"
    )


def _rising(indices: Indices, indptr: Indices) -> Flags:
    """Whether each index is the first of its row, or above the one before."""
    rising = np.ones(len(indices) + 1, bool)
    rising[1:-1] = indices[1:] > indices[:-1]
    rising[indptr] = True
    return rising[:-1]


def _too_wide(index: int, limit: int, base: int, fixed: bool) -> str:
    columns = option("columns")
    if not fixed:
        return f"has an index that needs wider integers than the ends of the rows do; state {columns}"
    cause = f"has an index past the {limit:,} columns that {columns} states"
    if index == limit and not base:
        cause += f"; if indices count from 1, add {option('one_based', True)}"
    return cause
