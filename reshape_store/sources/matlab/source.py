"""Open a MAT file of v5 to v7."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.streams import as_stream
from reshape_store.io.files import File
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Group
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.graph.protocol import Described, Edges
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.matlab.decoder import Decoder, object_type
from reshape_store.sources.matlab.elements import Matrices
from reshape_store.sources.matlab.variables import Variables
from reshape_store.sources.session import Session


class Mat5Source:
    format = "mat5"

    def __init__(self, file: File, start: bytes, session: Session) -> None:
        variables = Variables(file, start, session)
        self._decoder = Decoder(variables, session)
        # In the order of v7.3, which sorts them.
        self._names = sorted(variables.addresses)
        self._addresses = np.array([variables.addresses[name] for name in self._names], np.int64)

    def root(self) -> Group:
        decoder, addresses = self._decoder, self._addresses
        return Group(
            "group",
            self._names,
            lambda index: decoder.open(int(addresses[index]), Trail.start()),
            _Bulk(decoder, addresses),
            graph=_Graph(decoder),
            addresses=lambda indices: addresses[indices],
        )


def _scanned(decoder: Decoder, addresses: Indices) -> Iterator[tuple[Indices, Matrices]]:
    """The matrices by kind, each with their indices among the addresses."""
    for start, stop in address_batches(addresses, decoder.session) if len(addresses) else ():
        for matrices in decoder.elements.scan(addresses[start:stop]):
            yield start + matrices.rows, matrices


class _Bulk:
    def __init__(self, decoder: Decoder, addresses: Indices) -> None:
        self._decoder, self._addresses = decoder, addresses

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        """Variables are alike if they have one class and the same fields."""
        found: list[Hashable] = [None] * len(indices)
        for rows, each in _scanned(self._decoder, self._addresses[indices]):
            key = (each.name, each.form == "sparse", frozenset(each.fields))
            for row in rows.tolist():
                found[row] = key
        return found

    def column(self, indices: Indices) -> Column:
        return as_stream(self._decoder.members(self._addresses[indices], Trail.start().repeat(len(indices))))


class _Graph:
    """Nothing in the file is shared, but a census also finds recursive structs and very deep nesting."""

    def __init__(self, decoder: Decoder) -> None:
        self.session, self._decoder = decoder.session, decoder

    def describe(self, addresses: Indices) -> list[Described]:
        return [
            self._described(rows[own], matrices[own])
            for rows, matrices in _scanned(self._decoder, addresses)
            for own in rows_by_key(np.minimum(matrices.counts, 2))
        ]

    def _described(self, rows: Indices, matrices: Matrices) -> Described:
        kind, counts = object_type(matrices), matrices.counts
        if not matrices.width:
            return Described(kind, rows, matrices.stops - matrices.addresses, [])
        if matrices.fields and counts[0] != 1:
            kind = kind._replace(is_struct=False, holds_structs=True)
        children, holders = self._decoder.elements.children(matrices), np.arange(len(rows)).repeat(counts)
        paths: list[tuple[str, ...]] = [(name,) for name in matrices.fields] or [()]
        edges = [Edges(path, holders, each.copy()) for path, each in zip(paths, children.T) if len(each)]
        return Described(
            kind, rows, matrices.starts - matrices.addresses + 8 * matrices.width * counts, edges
        )

    def nearby(self, addresses: Indices, count: int) -> Indices:
        """None are known, since a matrix is found only through the one that holds it."""
        return addresses[:0]

    def rows(self, addresses: Indices) -> Column:
        return as_stream(self._decoder.members(addresses, Trail.start().repeat(len(addresses)).inlined()))
