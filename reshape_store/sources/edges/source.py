"""Read a file of edges as a graph with one row for each node, after checking every id."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store import display
from reshape_store.columns.column import Column
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.streams import Outline, Stream
from reshape_store.errors import Error
from reshape_store.external.sorting import MAX_KEYS, Sorter
from reshape_store.io.files import File
from reshape_store.sources.base import Group
from reshape_store.sources.diagnostics import InterleavedEdges, NumbersAsText
from reshape_store.sources.edges.degrees import Degrees
from reshape_store.sources.edges.text import TextEdges, is_edge_text
from reshape_store.sources.expansion import MAX_EXPANSION
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.raw import Numbers
from reshape_store.sources.session import Session
from reshape_store.spelling import option
from reshape_store.system.threads import prefetch

# Every node costs an offset in each of the two variables, whether or not it has an edge.
_NODE_BYTES = 16
_FREE_NODES = 1 << 24
_FREE_STATED_NODES = 1 << 32
_INT32_MAX = 2**31 - 1
# An edge's fields. Its id is its number in the file.
_SOURCES, _TARGETS, _EDGE_IDS = range(3)


class _IdStats(NamedTuple):
    smallest: int
    largest: int
    bad: int
    first_bad: int
    # Whether any id is not 0 where the high half of an id of twice the width would lie.
    has_high_half: bool


def _ids_of(file: File, dtype: str | None, session: Session) -> Numbers | TextEdges:
    if is_edge_text(file, may_be_binary=dtype is not None):
        return TextEdges(file, dtype, session)
    if dtype is None:
        raise Error(
            f"it is not text, so {option('format', 'edges')} needs {option('dtype')}, "
            f"such as {option('dtype', 'int32')}",
            file=file.path,
        )
    return Numbers(file, dtype, 2, "edge")


class EdgeSource:
    format = "edges"

    def __init__(self, file: File, format_options: FormatOptions, session: Session) -> None:
        self._options = format_options
        self._session = session
        self._numbers = _ids_of(file, format_options.dtype, session)
        self._base = int(format_options.one_based)
        self._high_half = 0 if str(format_options.dtype).startswith(">") else 1
        self._is_text = isinstance(self._numbers, TextEdges)
        self._ids = self._checked_ids()
        self._nodes = format_options.nodes or self._ids.largest + 1 - self._base
        free = _FREE_STATED_NODES if format_options.nodes else _FREE_NODES
        # Text counts as its binary form, so that the way in which it is saved makes no difference.
        size = 2 * self._numbers.rows * self._numbers.dtype.itemsize
        limit = min(MAX_KEYS, free + MAX_EXPANSION * size // _NODE_BYTES)
        if self._nodes > limit:
            advice = f"state {option('nodes')} or number the nodes without gaps"
            raise Error(
                f"{self._nodes:,} nodes for {display.counted(self._numbers.rows, 'edge')} "
                f"is past the limit of {limit:,}; the largest id is {self._ids.largest:,}",
                file=file.path,
                hint=advice if self._is_text else f"check {option('dtype')}, and {advice}",
            )
        edges, id_dtype = self._numbers.rows, self._numbers.dtype
        self._sort_dtype = np.dtype(np.int32 if max(self._nodes, edges) < 2**31 else np.int64)
        is_narrow = id_dtype.itemsize <= 4 and edges < 2**31
        self._dtypes = {_TARGETS: id_dtype, _EDGE_IDS: np.dtype(np.int32 if is_narrow else np.int64)}
        itemsize = max(self._sort_dtype.itemsize, id_dtype.itemsize)
        self._sorter = Sorter(self._read_edges, edges, self._nodes, itemsize, session, read_once=False)
        session.diagnostics.record_sort_memory(self._sorter.entry_bytes * edges)
        self._degrees = Degrees(self._numbers, self._base, self._nodes, session)

    def root(self) -> Group:
        further = self._numbers.columns() if isinstance(self._numbers, TextEdges) else []
        names = ["neighbors", "edge_ids"]
        for name, _ in further:
            names.append(unused_name(name, names))

        def member(at: int) -> Column:
            return self._rows((_TARGETS, _EDGE_IDS)[at]) if at < 2 else further[at - 2][1]

        return Group("group", names, member)

    def _rows(self, field: int) -> Stream:
        if field == _TARGETS and self._is_text:
            self._session.diagnostics.record_slowdown(NumbersAsText())
        elif field == _TARGETS:
            self._session.diagnostics.record_slowdown(
                InterleavedEdges(
                    cause="interleaved",
                    stride_bytes=2 * self._numbers.dtype.itemsize,
                    read_per_useful_byte=2,
                    edges=self._numbers.rows,
                    least_id=self._ids.smallest,
                    largest_id=self._ids.largest,
                    overflows_int32=self._numbers.rows > _INT32_MAX,
                )
            )
        if self._session.planning:
            return Outline(self._nodes, partial(self._degrees.rows, self._dtypes[field]))
        return Stream(self._nodes, partial(self._sorter.rows, field, self._dtypes[field]), splittable=False)

    def _read_edges(self, fields: Sequence[int], start: int, stop: int) -> list[NDArray[Any]]:
        ids = self._numbers.read(2 * start, 2 * stop)
        return [
            np.arange(start, stop, dtype=self._sort_dtype)
            if field == _EDGE_IDS
            else (ids[field::2] - self._base).astype(self._sort_dtype, copy=False)
            for field in fields
        ]

    def _checked_ids(self) -> _IdStats:
        edges, step = (
            self._numbers.rows,
            max(1, self._session.budget.batch // (2 * self._numbers.dtype.itemsize)),
        )
        jobs = (partial(self._id_stats, at, min(at + step, edges)) for at in range(0, edges, step))
        smallest, largest, bad, first_bad, has_high_half = zip(*prefetch(jobs, self._session.budget.threads))
        whole = _IdStats(min(smallest), max(largest), sum(bad), min(first_bad), any(has_high_half))
        if not self._is_text:
            self._check_width(whole)
        if whole.bad:
            raise self._bad_id_error(whole)
        return whole

    def _check_width(self, ids: _IdStats) -> None:
        """Refuse ids that seem twice as wide as stated: each would read as an edge to or from node 0."""
        numbers, bits = self._numbers, 8 * self._numbers.dtype.itemsize
        if ids.has_high_half or bits == 64 or numbers.rows % 2 or ids.smallest == ids.largest:
            return
        raise Error(
            f"as {numbers.dtype}, all its {numbers.rows:,} edges "
            f"{'start' if self._high_half == 0 else 'end'} at node 0, so its ids seem to have "
            f"{2 * bits} bits",
            file=numbers.file.path,
            hint=f"check {option('dtype')}. If the graph is such a star, write its ids as int64",
        )

    def _id_stats(self, start: int, stop: int) -> _IdStats:
        ids = self._numbers.read(2 * start, 2 * stop)
        smallest, largest = int(ids.min()), int(ids.max())
        has_high_half = bool(ids[self._high_half :: 2].any())
        end = self._base + self._options.nodes if self._options.nodes else largest + 1
        if self._base <= smallest and largest < end:
            return _IdStats(smallest, largest, 0, self._numbers.rows, has_high_half)
        outside = (ids < self._base) | (ids >= end)
        bad = outside[0::2] | outside[1::2]
        return _IdStats(
            smallest, largest, int(np.count_nonzero(bad)), start + int(bad.argmax()), has_high_half
        )

    def _bad_id_error(self, ids: _IdStats) -> Error:
        nodes, at = self._options.nodes, ids.first_bad
        source, target = self._numbers.read(2 * at, 2 * at + 2).tolist()
        wrong = f"outside {self._base} to {nodes - 1 + self._base:,}" if nodes else f"below {self._base}"
        if isinstance(self._numbers, TextEdges):
            place = f"on line {self._numbers.line_of(at)}"
        else:
            place = f"at byte {2 * at * self._numbers.dtype.itemsize:,}"
        hint = None
        if not self._base and ids.smallest >= 1 and ids.largest == nodes:
            hint = f"if they count from 1, add {option('one_based', True)}"
        elif self._base and ids.smallest == 0:
            hint = f"if they count from 0, leave out {option('one_based', True)}"
        return Error(
            f"{ids.bad:,} of its {display.counted(self._numbers.rows, 'edge')} "
            f"{'has' if ids.bad == 1 else 'have'} an id {wrong}. The first is edge {at:,} "
            f"(from 0; {place}): {source} -> {target}. "
            f"Its ids run from {ids.smallest:,} to {ids.largest:,}",
            file=self._numbers.file.path,
            hint=hint,
        )
