"""Read LibSVM text in two passes: one finds the rows and their labels, and one parses the features."""

import contextlib
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.streams import Stream, sliced, stepwise
from reshape_store.errors import Error, ObjectError, file_errors
from reshape_store.external.spill import Spill
from reshape_store.io.files import File
from reshape_store.sources.base import Group
from reshape_store.sources.diagnostics import NumbersAsText
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.libsvm.lines import Lines, cleaned, inconsistent_row_cause
from reshape_store.sources.session import Session
from reshape_store.sources.text import BadTokenError, TextFile, in_order
from reshape_store.spelling import option

_ROW = re.compile(rb"^(\xef\xbb\xbf)? *+[-+.0-9][^ \n]*+ ++(qid|[0-9]++):", re.MULTILINE)
_SNIFFED = 64 << 10
# The fields that come before the features on a line.
_ROW_FIELDS = {"labels": np.float64, "weights": np.float64, "qid": np.int64}


def looks_like_libsvm(file: File) -> bool:
    start = TextFile(file, _SNIFFED).read(0, _SNIFFED)
    return b"\0" not in start[:1024] and _ROW.search(cleaned(start)) is not None


class _Block(NamedTuple):
    offset: int
    size: int
    first_line: int
    first_row: int


class LibsvmSource:
    format = "libsvm"

    def __init__(self, file: File, format_options: FormatOptions, session: Session) -> None:
        format_options.check(self.format, file.path)
        self._text = TextFile(file, session.budget.batch)
        self._options = format_options
        self._session = session
        self._blocks: list[_Block] = []
        self._row_fields: dict[str, Spill] = {}
        self._rows = 0
        self._largest = -1
        self._may_lack_labels = True
        # What the first and last rows hold, if just an integer; and the two largest labels, rising.
        self._lone_integers: list[int | None] = []
        self._top_labels = np.empty(0)
        with file_errors(file.path):
            self._find_rows()
        if not self._rows:
            raise Error("it has no rows, only blank lines and comments", file=file.path)
        self._check_weights()
        self._refuse_count(self._blocks[0], 0)
        self._refuse_count(self._blocks[-1], -1)

    def _check_weights(self) -> None:
        path, weighted = self._text.path, option("weighted", True)
        if self._options.weighted and "weights" not in self._row_fields:
            raise Error("its rows do not start with label:weight", file=path, hint=f"leave out {weighted}")
        if self._may_lack_labels and not self._options.weighted:
            raise Error(
                "its rows seem to have no labels, since each starts with `a:b`",
                file=path,
                hint="if that is index:value, put a label such as 0 before each row; "
                f"if it is label:weight, add {weighted}",
            )

    def _refuse_count(self, block: _Block, row: int) -> None:
        """Refuse a first or last line that counts the rows or columns, which would pass for a label."""
        if (count := self._lone_integers[row]) is None or count < 2 or self._largest < 0:
            return
        if count == self._rows - 1:
            what = "rows"
        elif count in (self._largest, self._largest + 1) and count > self._top_labels[0]:
            what = "columns"
        else:
            return
        cause = f"is the number of {what}; remove the line or, if it is a label, write it as {count}.0"
        bad = Lines(self._text.read(block.offset, block.size)).error_in_row(row, cause)
        raise Error(bad.describe(block.first_line), file=self._text.path)

    def root(self) -> Group:
        names = ["features", *self._row_fields]
        return Group(
            "group",
            names,
            lambda at: (
                self._row_field(names[at]) if at else Stream(self._rows, self._features, splittable=False)
            ),
        )

    def _find_rows(self) -> None:
        line = 1
        scans = in_order(((len(text), partial(_scan, at, text)) for at, text in self._texts()), self._session)
        try:
            for scan in scans:
                if scan.rows:
                    self._add_row_fields(scan)
                    self._note_labels(scan)
                    self._blocks.append(_Block(scan.offset, scan.size, line, self._rows))
                if scan.error:
                    raise scan.error
                self._rows += scan.rows
                self._largest = max(self._largest, scan.largest)
                line += scan.line_feeds
        except BadTokenError as bad:
            raise ObjectError(bad.describe(line)) from None

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        for offset, text in self._text.blocks(self._session):
            if b"#" in text:
                self._session.diagnostics.omit(
                    f"{self._text.path}: its comments, which start with #, are left out"
                )
            yield offset, text

    def _add_row_fields(self, scan: "_BlockScan") -> None:
        if not self._row_fields:
            self._row_fields = {
                name: Spill(self._session, self._session.budget.spill_buffer) for name in scan.row_fields
            }
        for name, called in (("weights", "a weight"), ("qid", "a qid")):
            if (name in scan.row_fields) != (name in self._row_fields):
                lines = Lines(self._text.read(scan.offset, scan.size))
                raise lines.error_in_row(0, inconsistent_row_cause(called, name in scan.row_fields))
        if not self._session.planning:
            for name, values in scan.row_fields.items():
                self._row_fields[name].append(values)

    def _note_labels(self, scan: "_BlockScan") -> None:
        self._may_lack_labels &= scan.may_lack_labels
        self._lone_integers = [(self._lone_integers or scan.lone_integers)[0], scan.lone_integers[1]]
        self._top_labels = np.sort(np.append(self._top_labels, scan.row_fields["labels"]))[-2:]

    def _row_field(self, name: str) -> Stream:
        def read(start: int, stop: int) -> Dense:
            values = np.zeros(stop - start, _ROW_FIELDS[name])
            if len(values) and not self._session.planning:
                self._row_fields[name].read_into(start * values.itemsize, values)
            return Dense(values)

        return stepwise(self._rows, max(1, self._session.budget.batch // 8), read)

    def _features(self, start: int, stop: int) -> Iterator[Column]:
        self._session.diagnostics.record_slowdown(NumbersAsText())
        if start == stop:
            return iter([self._parsed(_Block(0, 0, 1, start), b"", start, stop)])
        first = bisect_right(self._blocks, start, key=lambda block: block.first_row) - 1
        last = bisect_left(self._blocks, stop, key=lambda block: block.first_row)
        jobs = (
            (block.size, partial(self._parsed, block, self._text.read(block.offset, block.size), start, stop))
            for block in self._blocks[first:last]
        )
        return in_order(jobs, self._session)

    def _parsed(self, block: _Block, text: bytes, start: int, stop: int) -> Column:
        format_options, base = self._options, int(self._options.one_based)
        width = format_options.columns or min(max(0, self._largest + 1 - base), 2**63 - 1)
        try:
            rows = Lines(text).features(
                base, width, bool(format_options.columns), np.dtype(np.dtype(format_options.dtype).name)
            )
        except BadTokenError as bad:
            # Not an UnreadableError: the features are the point of the file, and are never skipped.
            raise ObjectError(bad.describe(block.first_line)) from None
        return sliced(rows, max(0, start - block.first_row), min(len(rows), stop - block.first_row))


class _BlockScan(NamedTuple):
    offset: int
    size: int
    line_feeds: int
    rows: int
    largest: int
    row_fields: dict[str, NDArray[Any]]
    may_lack_labels: bool = False
    lone_integers: tuple[int | None, int | None] = (None, None)
    error: BadTokenError | None = None


def _scan(offset: int, text: bytes) -> _BlockScan:
    lines = Lines(text)
    try:
        counts = lines.line_feeds, len(lines), lines.largest_last_index()
        ends = (lines.lone_integer(0), lines.lone_integer(-1)) if len(lines) else (None, None)
        return _BlockScan(offset, len(text), *counts, lines.row_fields(), lines.may_lack_labels(), ends)
    except BadTokenError as error:
        # Rows are compared with the block's first, so return that too: it may differ from earlier blocks.
        first = next(filter(len, map(Lines, text.splitlines(keepends=True))))
        with contextlib.suppress(BadTokenError):
            return _BlockScan(offset, len(text), 0, 1, -1, first.row_fields(), error=error)
        raise
