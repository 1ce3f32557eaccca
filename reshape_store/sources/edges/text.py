"""Parse an edge list that is text, in one pass, into a spill file of the ids that the binary form holds."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.streams import Stream
from reshape_store.errors import Error, ObjectError
from reshape_store.external.spill import Spill
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.edges.attributes import Attribute, Piece
from reshape_store.sources.edges.fields import Fields, without_comment_lines, without_trailing_comments
from reshape_store.sources.edges.header import Dialect, Head
from reshape_store.sources.session import Session
from reshape_store.sources.signatures import is_gzip, is_text
from reshape_store.sources.text import BadTokenError, TextFile, in_order, with_line_feeds
from reshape_store.spelling import option

_SNIFFED = 1024
_ID = np.dtype(np.int64)
# Too little for `is_text` to be sure of.
_SHORT_TEXT = re.compile(rb"(\xef\xbb\xbf)?\d+[ \t,;]+\d[\d \t,;\r\n]*")


def is_edge_text(file: File, *, may_be_binary: bool) -> bool:
    """Whether to read a file as text. Without a dtype, all that has no control characters is."""
    if may_be_binary and not is_gzip(file):
        return is_text(file) or bool(_SHORT_TEXT.fullmatch(file.read(0, _SNIFFED)))
    return is_text(file) or not re.search(rb"[\0-\x08]", TextFile(file, _SNIFFED).read(0, _SNIFFED))


class _Block(NamedTuple):
    offset: int
    size: int
    # How many bytes come before the first edge once the comments are removed, and the next line's number.
    skipped: int
    first_line: int


class _Parsed(NamedTuple):
    block: _Block
    ids: Indices
    pieces: list[Piece]


class TextEdges:
    """The ids of a text, with the interface of `Numbers`."""

    def __init__(self, file: File, dtype: str | None, session: Session) -> None:
        self.file = file
        self.rows = 0
        self._session = session
        self._text = TextFile(file, session.budget.batch)
        self._head = Head()
        self._stated = np.dtype(dtype).newbyteorder("=") if dtype else None
        self._ids = Spill(session, session.budget.spill_buffer)
        self._attributes: dict[int, Attribute] = {}
        # The blocks that have edges, and the number of the first edge of each.
        self._blocks: list[_Block] = []
        self._first_rows: list[int] = []
        # The largest magnitude of an id, apart from those of the first edge.
        self._largest = 0
        try:
            self._parse()
        except BadTokenError as bad:
            raise Error(bad.describe(1), file=file.path) from None
        except ObjectError as error:
            raise Error(error.cause, file=file.path, hint=error.hint) from None
        first = self._ids.read(0, 2, _ID).tolist()
        self._refuse_counts(*first)
        is_narrow = max(self._largest, *map(abs, first)) < 2**31
        self.dtype = np.dtype(np.int32 if is_narrow else np.int64) if self._stated is None else self._stated
        for number in self._head.titles:
            session.diagnostics.omit(f"{file.path}: line {number + 1}, a title above the edges, is left out")
        for each in self._attributes.values():
            if each.warning:
                session.diagnostics.warn(f"{file.path}: {each.warning}")

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._ids.read(start * _ID.itemsize, stop - start, _ID).astype(self.dtype, copy=False)

    def columns(self) -> list[tuple[str, Stream]]:
        """The further columns, without the empty ones that trailing delimiters make."""
        return [
            (each.name or f"column{at + 1}", each.rows())
            for at, each in self._attributes.items()
            if each.name or not each.is_empty
        ]

    def line_of(self, edge: int) -> int:
        at = bisect_right(self._first_rows, edge) - 1
        block = self._blocks[at]
        lines = without_comment_lines(with_line_feeds(self._text.read(block.offset, block.size)))
        fields = self._fields(lines[block.skipped :])
        return block.first_line + int(fields.lines[edge - self._first_rows[at]])

    @property
    def _dialect(self) -> Dialect:
        assert self._head.dialect
        return self._head.dialect

    def _parse(self) -> None:
        jobs = ((block.size, partial(self._parsed, block, lines)) for block, lines in self._blocks_of_edges())
        for block, ids, pieces in in_order(jobs, self._session):
            if not len(ids):
                continue
            self._blocks.append(block)
            self._first_rows.append(self.rows)
            self._largest = int(np.abs(ids[0 if self.rows else 1 :]).max(initial=self._largest))
            self.rows += len(ids)
            self._ids.append(ids)
            for attribute, piece in zip(self._attributes.values(), pieces):
                attribute.add(piece, block.first_line)
        if self._head.titles and not self.rows:
            raise self._head.no_edge()
        if not self.rows:
            raise ObjectError("it has no edges, only blank lines and comments")

    def _blocks_of_edges(self) -> Iterator[tuple[_Block, bytes]]:
        line = 0
        for offset, text in self._text.blocks(self._session):
            if not line and text.startswith(b"%%MatrixMarket"):
                hint = "load it with scipy.io.mmread, and pass it to `rs.save`"
                raise ObjectError("it is a Matrix Market file, which is not an edge list", hint=hint)
            size, text = len(text), with_line_feeds(text)
            lines, skipped = without_comment_lines(text), 0
            self._note_comments(text, lines)
            if not self._head.dialect:
                skipped = self._head.skip(lines, line)
                if self._head.dialect:
                    self._add_attributes()
            if self._head.dialect:
                first_line = line + 1 + lines.count(b"\n", 0, skipped)
                yield _Block(offset, size, skipped, first_line), lines[skipped:]
            line += lines.count(b"\n")

    def _add_attributes(self) -> None:
        spill = Spill(self._session, self._session.budget.spill_buffer)
        for at, name in enumerate(self._dialect.names):
            if at not in self._dialect.id_columns:
                self._attributes[at] = Attribute(name, spill)

    def _parsed(self, block: _Block, lines: bytes) -> _Parsed:
        try:
            fields = self._fields(lines)
            fields.require_width(len(self._dialect.names))
            ids = np.stack([self._node_ids(fields, at) for at in self._dialect.id_columns], axis=1)
        except BadTokenError as bad:
            raise ObjectError(bad.describe(block.first_line)) from None
        return _Parsed(block, ids, [each.piece(fields.column(at)) for at, each in self._attributes.items()])

    def _fields(self, lines: bytes) -> Fields:
        delimiter, names, _ = self._dialect
        cleaned = without_trailing_comments(lines, delimiter, len(names))
        self._note_comments(lines, cleaned)
        return Fields(cleaned, delimiter)

    def _note_comments(self, text: bytes, cleaned: bytes) -> None:
        if len(cleaned) < len(text):
            self._session.diagnostics.omit(f"{self.file.path}: its comments are left out")

    def _node_ids(self, fields: Fields, column: int) -> Indices:
        cells = fields.column(column)
        ids = cells.node_ids()
        if self._stated is not None:
            limits = np.iinfo(self._stated)
            fits = (ids >= limits.min) & (ids <= limits.max)
            cells.require(fits, f"does not fit {self._stated}; leave out {option('dtype')}")
        return ids

    def _refuse_counts(self, first: int, second: int) -> None:
        """Refuse a first line that counts the nodes and the edges, which would pass for an edge."""
        if not any(self._dialect.names) and second == self.rows - 1 > 1 and first >= self._largest:
            raise Error(
                f"line {self.line_of(0)}: {first} and {second} seem to be the numbers of nodes and edges",
                file=self.file.path,
                hint="remove the line or, if it is an edge, put a header such as source,target above it",
            )
