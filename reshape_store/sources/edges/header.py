"""Find the first edge of a text, and from it and the line above it the delimiter and the columns."""

import re
from typing import NamedTuple

from reshape_store.sources.edges.fields import Fields, without_trailing_comments
from reshape_store.sources.text import BadTokenError

_DELIMITERS = (b",", b";", b"|", b"\t", None)
_MAX_TITLES = 20
_MAX_COLUMNS = 1000
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?")
_STARTS_WITH_NUMBER = re.compile(rb'[ \t]*+"?[-+]?\d')
_FILLED_LINE = re.compile(rb'^[ \t,;|"]*+[^\n]++', re.MULTILINE)
# These match a column's name in lower case, without its punctuation.
_SOURCE = re.compile(r"(node)?(source|src|from)(node)?(id|idx|index)?")
_TARGET = re.compile(r"(node)?(target|tgt|dst|dest|destination|to)(node)?(id|idx|index)?")
_ROW_NUMBER = re.compile(r"|unnamed0|index|edgeid")
_DOUBTFUL = re.compile(r"id|weights?|time(stamp)?")
_NAME_THEM = "name the columns of the node ids source and target"


class Dialect(NamedTuple):
    delimiter: bytes | None
    # A name for each column, which is empty where the file gives none.
    names: list[str]
    # The columns of the sources and the targets.
    id_columns: tuple[int, int]


class Head:
    """Reads the lines before the first edge. An error's line counts from the start of the file."""

    def __init__(self) -> None:
        self.dialect: Dialect | None = None
        # The lines so far that are no edges, by their numbers from 0. In the end the header is not one.
        self.titles: dict[int, bytes] = {}

    def skip(self, lines: bytes, first_line: int) -> int:
        """Return how many bytes of a block come before the first edge, which may be all."""
        for found in _FILLED_LINE.finditer(lines):
            number, line = first_line + lines.count(b"\n", 0, found.start()), found[0]
            if dialect := self._dialect(number, line):
                self.dialect = dialect
                return found.start()
            self.titles[number] = line
            if _STARTS_WITH_NUMBER.match(line) or len(self.titles) > _MAX_TITLES:
                raise self.no_edge()
        return len(lines)

    def no_edge(self) -> BadTokenError:
        number, line = self.titles.popitem()
        return _error(
            number,
            line,
            "is not an edge: two node ids, which are whole numbers, separated by a comma, a tab or spaces",
        )

    def _dialect(self, number: int, line: bytes) -> Dialect | None:
        """The dialect in which this line is an edge, if there is one."""
        for delimiter in _DELIMITERS:
            if len(row := _split(number, line, delimiter)) < 2:
                continue
            above, names = self._header(delimiter)
            filled = len(_without_empty_end(row))
            is_header = len(names) > 1 and filled <= len(names) <= len(row) and _are_names(names)
            columns = _id_columns(names if is_header else [])
            if not all(_NUMBER.fullmatch(row[at]) for at in columns or (0, 1)):
                continue
            if columns is None:
                cause = f"does not say which columns hold an edge; {_NAME_THEM}"
                raise _error(above, self.titles[above], cause)
            if is_header:
                del self.titles[above]
            elif 1 < len(names) == filled - 1 and _are_names(names):
                # R writes row names so.
                cause = f"has {len(names)} names for {filled} columns; name each, or start a title with #"
                raise _error(above, self.titles[above], cause)
            self._refuse_edges_among_titles(delimiter, filled)
            names = [*names, *[""] * len(row)][: len(row)] if is_header else [""] * len(row)
            # With no further column to hold blanks or be empty, tabs and spaces may be mixed.
            return Dialect(None if (delimiter, len(row)) == (b"\t", 2) else delimiter, names, columns)
        return None

    def _header(self, delimiter: bytes | None) -> tuple[int, list[str]]:
        """The line that may be the header, split. It is the last, unless one above names the ids."""
        rows = [(at, _without_empty_end(_split(at, line, delimiter))) for at, line in self.titles.items()]
        named = [each for each in rows if all(_named_columns(each[1]))]
        return (named or rows or [(-1, [])])[-1]

    def _refuse_edges_among_titles(self, delimiter: bytes | None, width: int) -> None:
        for number, line in self.titles.items():
            row = _without_empty_end(_split(number, line, delimiter))
            if len(row) == width and not _are_names(row):
                raise _error(number, line, "is neither an edge nor a header; start a title with #")


def _split(number: int, line: bytes, delimiter: bytes | None) -> list[str]:
    try:
        width = len(Fields(without_trailing_comments(line, None, 0), delimiter).cells.starts)
        text, starts, stops = Fields(without_trailing_comments(line, delimiter, width), delimiter).cells
    except BadTokenError:
        return []
    if len(starts) > _MAX_COLUMNS:
        raise _error(number, line, f"has more than {_MAX_COLUMNS:,} fields, and a line holds one edge")
    return [text[a:b].tobytes().decode(errors="surrogateescape") for a, b in zip(starts, stops)]


def _without_empty_end(fields: list[str]) -> list[str]:
    return fields[: max((at + 1 for at, each in enumerate(fields) if each), default=0)]


def _are_names(fields: list[str]) -> bool:
    # pandas numbers the columns that have no names, after an empty name for its index.
    return fields[:3] == ["", "0", "1"] or not any(map(_NUMBER.fullmatch, fields[:2]))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _named_columns(names: list[str]) -> list[list[int]]:
    """The columns that are named as sources, and those that are named as targets."""
    return [
        [at for at, name in enumerate(names) if each.fullmatch(_plain(name))] for each in (_SOURCE, _TARGET)
    ]


def _id_columns(names: list[str]) -> tuple[int, int] | None:
    """The columns of the sources and the targets, or None if the names leave them in doubt."""
    plain, (sources, targets) = list(map(_plain, names)), _named_columns(names)
    if len(sources) == len(targets) == 1:
        return sources[0], targets[0]
    first = int(len(names) > 2 and all(plain[1:3]) and bool(_ROW_NUMBER.fullmatch(plain[0])))
    is_doubtful = len(names) > first + 2 and _DOUBTFUL.fullmatch(plain[first])
    if is_doubtful or sources[:1] not in ([], [first]) or targets[:1] not in ([], [first + 1]):
        return None
    return first, first + 1


def _error(number: int, line: bytes, cause: str) -> BadTokenError:
    return BadTokenError(number, f"{line[:60].decode(errors='backslashreplace')!r} {cause}")
