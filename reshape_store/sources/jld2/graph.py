"""The objects of a JLD2 file and the references between them, for a census."""

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.kernels.ranges import Indices, Ranges
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.graph.protocol import Described, Edges, ObjectType
from reshape_store.sources.h5.matching import Objects
from reshape_store.sources.jld2.catalog import layout
from reshape_store.sources.jld2.julia import JuliaType, Schema
from reshape_store.sources.jld2.structure import holds_structs, is_struct, references_in, refers_to_parts
from reshape_store.system.threads import prefetch

if TYPE_CHECKING:
    from reshape_store.sources.jld2.decoder import Decoder

_HEADER_START = b"OHDR\x02"
# About the bytes that a small object takes in the file.
_OBJECT_SIZE = 64


def stored_sizes(objects: Objects) -> Indices:
    """The bytes of each dataset's data, or of each group's addresses."""
    return objects.data.lengths + 8 * objects.links.shape[1] if objects.links.size else objects.data.lengths


class Jld2Graph:
    def __init__(self, decoder: "Decoder") -> None:
        self._decoder = decoder
        self.session = decoder.session

    def describe(self, addresses: Indices) -> Iterator[Described]:
        batches = address_batches(addresses, self.session)
        jobs = (functools.partial(self._describe, addresses, start, stop) for start, stop in batches)
        return itertools.chain.from_iterable(prefetch(jobs, self.session.budget.threads))

    def _describe(self, addresses: Indices, start: int, stop: int) -> list[Described]:
        matcher, schema_of = self._decoder.matcher, self._decoder.catalog.schema
        found = []
        for objects in matcher.objects(addresses[start:stop], schema_of, counted=False):
            schema, rows = schema_of(objects.header), start + objects.rows
            if isinstance(schema, Schema):
                kind, edges = self._type(schema), list(self._references(objects, schema))
            elif isinstance(schema, JuliaType):
                kind, edges = ObjectType("DataType"), []
            else:
                kind, edges = ObjectType("group", schema), list(self._links(objects, addresses[rows]))
            found.append(Described(kind, rows, stored_sizes(objects), edges))
        return found

    def nearby(self, addresses: Indices, count: int) -> Indices:
        """The headers around these objects. JLD2 writes an object next to the first one that refers to it."""
        cache, base = self._decoder.cache, self._decoder.h5file.base
        reach = min(_OBJECT_SIZE * count, self.session.budget.batch) // len(addresses)
        starts = np.clip(addresses + base - reach, base, cache.size)
        cover, _ = Ranges(starts, np.clip(addresses + base + reach, base, cache.size) - starts).cover(0)
        data = cache.gather(cover)
        found = np.flatnonzero(data[: -len(_HEADER_START)] == _HEADER_START[0])
        for at, byte in enumerate(_HEADER_START[1:], 1):
            found = found[data[found + at] == byte]
        which = np.searchsorted(cover.offsets, found, "right") - 1
        # The last header of a range may be that of an object of any size.
        is_small = np.diff(which, append=-1) == 0
        guesses: Indices = (found + (cover.starts - cover.offsets[:-1])[which] - base)[is_small]
        return guesses

    def rows(self, addresses: Indices) -> Column:
        return self._decoder.references(addresses, Trail.start().repeat(len(addresses)).inlined())

    def _type(self, schema: Schema) -> ObjectType:
        encoding, catalog = schema.encoding, self._decoder.catalog
        julia = catalog.array_type(schema.element, schema.rank) if schema.rank else encoding.julia
        return ObjectType(julia.text, julia, not schema.rank and is_struct(encoding), holds_structs(encoding))

    def _references(self, objects: Objects, schema: Schema) -> Iterator[Edges]:
        encoding = schema.encoding
        if not (references := references_in(encoding)):
            return
        _, counts, extents = layout(self._decoder.cache, objects, schema)
        self.session.require(max(extents.working_memory, 32 * int(counts.sum())), "listing its references")
        holders, size = np.repeat(np.arange(len(counts)), counts), encoding.size
        step = max(1, self.session.budget.batch // size) * size
        for start, stop, read in extents.read_jobs(0, extents.total, step):
            raw, own = read(), holders[start // size : stop // size]
            for offset, field, is_part in references:
                targets = np.ndarray(len(own), "<i8", raw, offset, (size,)).copy()
                yield Edges(field, own, targets, is_part or refers_to_parts(schema))

    def _links(self, objects: Objects, addresses: Indices) -> Iterator[Edges]:
        holders = np.arange(len(addresses))
        for name, targets in zip(objects.header.links, objects.links.T):
            yield Edges((name,), holders, targets)
        for name, link in objects.header.symbolic_links.items():
            found = [self._decoder.resolve(group, link) for group in addresses.tolist()]
            yield Edges((name,), holders, np.array([each if isinstance(each, int) else 0 for each in found]))
