"""Split a block of lines into fields, and parse a column of them."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.kernels.numerals import MAX_LENGTH, Flags, floats, integers
from reshape_store.kernels.ranges import Bytes, Indices, offsets_of
from reshape_store.sources.text import BadTokenError, bad_token, tokens_between, with_margins

# A spreadsheet quotes a comment that has a comma in it.
_COMMENT_LINE = re.compile(rb'\n[ \t]*+"?[#%][^\n]*+')
# A # that starts a field, as in the colour #ff0000, or that is within quotes or braces, is data.
# The limit keeps the search linear.
_TRAILING_COMMENT = re.compile(rb'#(?<![,;|]#)(?<!\t#(?=\S))[^"}\n]{0,1000}+(?=\n|\Z)')
_MISSING = (b"NA", b"N/A", b"n/a", b"NULL", b"null", b"None")
_EXACT = 2**53


def without_comment_lines(lines: bytes) -> bytes:
    """Make the lines that start with # or % empty."""
    return _COMMENT_LINE.sub(b"\n", b"\n" + lines)[1:] if b"#" in lines or b"%" in lines else lines


def without_trailing_comments(lines: bytes, delimiter: bytes | None, width: int) -> bytes:
    """Remove the comments after edges, unless a # may be part of a further column's text."""
    return _TRAILING_COMMENT.sub(b"", lines) if b"#" in lines and not (delimiter and width > 2) else lines


class Cells(NamedTuple):
    """Some fields of a block, as places in its text."""

    text: Bytes
    starts: Indices
    stops: Indices

    def take(self, which: Indices | Flags) -> "Cells":
        return Cells(self.text, self.starts[which], self.stops[which])

    def error(self, at: int, cause: str) -> BadTokenError:
        return bad_token(self.text, self.starts[at], self.stops[at], cause)

    def require(self, valid: Flags, cause: str) -> None:
        if not valid.all():
            raise self.error(int(valid.argmin()), cause)

    def end_with(self, ending: bytes) -> Flags:
        found: Flags = self.stops - self.starts >= len(ending)
        for back, character in enumerate(reversed(ending), 1):
            found &= self.text[self.stops - back] == character
        return found

    def contain(self, characters: bytes) -> Flags:
        places = np.flatnonzero(np.isin(self.text, list(characters)))
        return np.searchsorted(places, self.starts) < np.searchsorted(places, self.stops)

    def are_missing(self) -> Flags:
        lengths = self.stops - self.starts
        found: Flags = lengths == 0
        if len(words := np.flatnonzero(self.text[self.starts] > ord("9"))):
            for word in _MISSING:
                found[words] |= (lengths[words] == len(word)) & self.take(words).end_with(word)
        return found

    def integers(self) -> tuple[Indices, Flags]:
        """Parse whole numbers with an optional sign. Also return which fields are valid."""
        signs = self.text[self.starts]
        is_negative = signs == ord("-")
        starts = np.minimum(self.starts + (is_negative | (signs == ord("+"))), self.stops)
        numbers, valid = integers(self.text, starts, self.stops)
        return np.negative(numbers, out=numbers, where=is_negative), valid

    def floats(self) -> tuple[NDArray[Any], Flags]:
        """Parse any numbers. A whole one that a float would round is not valid."""
        numbers, valid = floats(*self)
        if (is_large := np.abs(numbers) >= _EXACT).any():
            valid &= ~is_large | self.contain(b".eEfF")
        return numbers, valid

    def with_decimal_points(self) -> "Cells":
        """Exchange commas and points, so that only numbers with a decimal comma parse."""
        text = self.text.copy()
        text[self.text == ord(",")], text[self.text == ord(".")] = ord("."), ord(",")
        return self._replace(text=text)

    def node_ids(self) -> Indices:
        """Parse whole numbers, which may be written as floats, as `np.savetxt` does by default."""
        ids, valid = self.integers()
        if valid.all():
            return ids
        others = self.take(~valid)
        numbers, are_numbers = floats(*others)
        are_whole = are_numbers & (np.abs(numbers) < _EXACT) & (numbers == np.rint(numbers))
        others.require(are_whole, "is not a node id, which is a whole number of up to 63 bits")
        if valid.any():
            others.require(~others.end_with(b".000"), "may have a thousands separator; write ids without one")
        ids[~valid] = numbers
        return ids


class Fields:
    """The fields of the lines of a block that are not blank. Without a delimiter, blanks separate them."""

    def __init__(self, lines: bytes, delimiter: bytes | None) -> None:
        text = with_margins(lines)
        is_gap = text == ord(delimiter) if delimiter else _are_blank(text)
        if b'"' in lines or b"{" in lines:
            text, is_gap = _respecting_quotes(text, is_gap)
        line_ends = np.flatnonzero(text == ord("\n"))
        is_gap[line_ends] = True
        if delimiter:
            stops = np.flatnonzero(is_gap)
            starts = np.append(MAX_LENGTH, stops[:-1] + 1)
            if b" " in lines or (delimiter != b"\t" and b"\t" in lines):
                solid = np.append(0, np.flatnonzero(is_gap | ~_are_blank(text)))
                starts = solid[np.searchsorted(solid, starts)]
                stops = np.maximum(starts, solid[np.searchsorted(solid, stops) - 1] + 1)
        else:
            starts, stops = tokens_between(is_gap)
        if b'"' in lines:
            is_quoted = (text[starts] == ord('"')) & (text[stops - 1] == ord('"')) & (stops - starts > 1)
            starts, stops = starts + is_quoted, stops - is_quoted
        self.cells = Cells(text, starts, stops)
        bounds = np.append(0, np.searchsorted(stops, line_ends, "right"))
        # For each row: its line in the block, its first field, and how many fields it has.
        self.lines = np.flatnonzero(np.diff(offsets_of(stops - starts)[bounds]))
        self._firsts, self._counts = bounds[self.lines], np.diff(bounds)[self.lines]

    def column(self, number: int) -> Cells:
        return self.cells.take(self._firsts + number)

    def require_width(self, width: int) -> None:
        if len(wrong := np.flatnonzero(self._counts != width)):
            first, count = self._firsts[wrong[0]], self._counts[wrong[0]]
            start, stop = self.cells.starts[first], self.cells.stops[first + count - 1]
            cause = f"has {count} field{'s' * int(count != 1)}, and the first edge has {width}"
            raise bad_token(self.cells.text, start, min(stop, start + MAX_LENGTH), cause)


def _are_blank(text: Bytes) -> Flags:
    found: Flags = (text == ord(" ")) | (text == ord("\t"))
    return found


def _respecting_quotes(text: Bytes, is_gap: Flags) -> tuple[Bytes, Flags]:
    """Remove the gaps within quotes or within NetworkX's braces, and make each doubled quote one."""
    is_quote = text == ord('"')
    is_quoted = np.logical_xor.accumulate(is_quote)
    steps = (text == ord("{")).view(np.int8) - (text == ord("}")).view(np.int8)
    is_enclosed = is_quoted | (np.cumsum(steps * ~is_quoted, dtype=np.int32) != 0)
    if (is_open := is_enclosed[text == ord("\n")]).any():
        raise BadTokenError(int(is_open.argmax()), "a quote or a brace has no partner on its line")
    is_kept = ~(is_quote & is_quoted & np.roll(is_quote, 1))
    return text[is_kept], (is_gap & ~is_enclosed)[is_kept]
