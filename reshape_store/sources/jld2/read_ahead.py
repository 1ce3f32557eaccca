"""Open the columns of a wide table many at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.streams import Stream, sliced
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, offsets_of
from reshape_store.sources.base import Entry
from reshape_store.sources.batching import Allowance, Trail
from reshape_store.sources.following import OBJECT_COST, cut_by_size
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.matching import Objects
from reshape_store.sources.jld2.catalog import layout
from reshape_store.sources.jld2.encoded import Encoded
from reshape_store.sources.jld2.julia import Schema
from reshape_store.sources.jld2.structure import inside, user_attributes

# The window grows by this factor while columns are opened in order, and starts after this many of them.
_GROWTH = 8
# Sampling a column of up to this many bytes would read most of it.
_SHORT = 16 << 10
# Opening a column of more than this many bytes takes far less time than decoding it.
_LONG = 128 << 10


@dataclass(eq=False)
class _Vectors:
    """The columns of one type in a window."""

    schema: Schema
    extents: Extents
    counts: Indices
    trail: Trail


@dataclass
class _Decoded:
    """What has been decoded of the latest window that was read from. The columns themselves hold no data."""

    window: range
    allowance: Allowance
    items: dict[_Vectors, Column | None] = field(default_factory=dict)  # None if one of them is damaged.


class ColumnReader:
    """Opens each column as `Encoded.value` does, but matches headers and decodes for a window of columns.

    Only a reader that goes through the columns in order gets windows, so selecting a few reads no others.
    """

    def __init__(self, references: Encoded) -> None:
        self._references = references
        self._decoder = references.decoder
        self._window = range(0)
        self._opened: dict[int, tuple[Stream, int]] = {}  # With the bytes of each one's header.
        self._decoded = _Decoded(self._window, Allowance(0))

    def __len__(self) -> int:
        return len(self._references)

    def open(self, at: int) -> Entry:
        if at not in self._window:
            is_next = self._window.stop <= at < self._window.stop + _GROWTH
            self._move_window(at, _GROWTH * max(1, len(self._window)) if is_next and at >= _GROWTH else 1)
        if at not in self._opened:
            return self._references[at].value()
        stream, overhead = self._opened[at]
        self._decoder.session.diagnostics.count_objects(1, overhead)
        return stream

    def _move_window(self, start: int, count: int) -> None:
        session, references = self._decoder.session, self._references[start : start + count]
        self._window, self._opened = range(start, start + 1), {}
        if count == 1 or references.encoding.datatype.family != "reference":
            return
        addresses = references.view("<i8")
        sizes = np.maximum(references.distances(), OBJECT_COST)
        addresses = addresses[: cut_by_size(sizes, session.budget.batch)[0][1]]
        self._window = range(start, start + len(addresses))
        if not addresses.all() or len(references.trail[: len(addresses)].cyclic_rows(addresses)):
            return
        catalog = self._decoder.catalog
        try:
            for objects in self._decoder.matcher.objects(
                addresses, lambda header: (catalog.schema(header), *user_attributes(header)), counted=False
            ):
                self._add(objects, addresses[objects.rows], references.trail[objects.rows])
        except UnreadableError:
            self._opened = {}  # The error is raised again for the column that has it.

    def _add(self, objects: Objects, addresses: Indices, trail: Trail) -> None:
        decoder, window = self._decoder, self._window
        schema = decoder.catalog.schema(objects.header)
        if not isinstance(schema, Schema) or schema.rank != 1 or user_attributes(objects.header):
            return
        if schema.encoding.has_references and decoder.session.reading.is_partial:
            return
        _, counts, extents = layout(decoder.cache, objects, schema)
        if not counts.all() or counts.max() * schema.encoding.size > decoder.session.budget.batch:
            return
        # Long columns of pointers gain nothing here, and only one that is opened alone can be reordered.
        if counts.max() * schema.encoding.size > _LONG and schema.encoding.datatype.pointers():
            return
        vectors = _Vectors(schema, extents, counts, inside(trail, addresses, schema))
        empty = Stream(0, lambda *_: (), source_type=decoder.catalog.array_type(schema.element, 1).text)

        def column(at: int, address: int, first: int, count: int) -> Stream:
            def read(start: int, stop: int) -> Iterable[Column]:
                items = self._items(window, vectors)
                if type(items) is Dense and not items.stacked:  # The common case, kept short for speed.
                    return [items.evolve(block=items.block[first + start : first + stop])]
                if items is not None:
                    return [sliced(items, first + start, first + stop)]
                alone = self._references[at].value()
                assert isinstance(alone, Stream)
                return alone.read(start, stop)

            return empty.evolve(length=count, read=read, object_id=address)

        positions, overhead = window.start + objects.rows, objects.overhead
        for each in np.column_stack([positions, addresses, offsets_of(counts)[:-1], counts]).tolist():
            self._opened[each[0]] = column(*each), overhead

    def _items(self, window: range, vectors: _Vectors) -> Column | None:
        decoded = self._decoded
        if decoded.window is not window:
            decoded = self._decoded = _Decoded(window, Allowance(self._decoder.session.budget.eager_decode))
        if vectors not in decoded.items:
            trail = replace(vectors.trail, allowance=decoded.allowance)
            if self._decoder.session.planning and not _are_short_numbers(vectors):
                trail = trail.deferred()  # A plan samples each column, and counts the objects in it.
            try:
                # Naming the decoder gives numbers as one array, which is quicker to slice than a lazy one.
                decoded.items[vectors] = self._decoder.items(
                    vectors.schema.encoding, vectors.extents, vectors.counts, trail, Encoded.column
                )
            except UnreadableError:
                decoded.items[vectors] = None
        return decoded.items[vectors]


def _are_short_numbers(vectors: _Vectors) -> bool:
    encoding = vectors.schema.encoding
    return encoding.dtype is not None and bool(vectors.counts.max() * encoding.size <= _SHORT)
