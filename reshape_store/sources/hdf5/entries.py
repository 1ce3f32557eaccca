"""Single objects, opened one level at a time: a file's variables, and the fields of a single struct."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.dense import Dense
from reshape_store.columns.streams import as_stream, flagged, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices
from reshape_store.sources.base import Entry, Group
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.diagnostics import Strided
from reshape_store.sources.following import pooled
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.hdf5 import attributes
from reshape_store.sources.hdf5.chunks import Chunks
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.elements import MAX_TYPE_LENGTH, enum_name, is_complex
from reshape_store.sources.hdf5.graph import ObjectGraph
from reshape_store.sources.hdf5.objects import Objects, Scan
from reshape_store.sources.reshaping import only_row

# HDF5 keeps this much of a dataset's chunks. Where those of one row fit, the next rows cost nothing more.
_CHUNK_CACHE = 1 << 20


def open_object(decoder: Decoder, address: int, trail: Trail) -> Entry:
    addresses = np.array([address])
    decoder.session.spend(0, steps=1)
    if (reference := pooled(addresses, trail, decoder.session)) is not None:
        return reference
    (objects,) = decoder.scan(addresses)
    decoder.session.diagnostics.count_objects(1, objects.scan.overhead)
    if (entry := decoder.entry(objects, trail)) is None:
        entry = plain(decoder, objects, trail)
    attrs = attributes.of_one(decoder, objects.scan)
    # A single reference is its target, unless it adds attributes which the target's other names lack.
    has_own_id = decoder.has_identity(objects) or (bool(attrs) and entry.object_id is not None)
    object_id = address + decoder.origin if has_own_id else entry.object_id
    entry = dataclasses.replace(entry, attrs=dict(entry.attrs) | attrs, object_id=object_id)
    return decoder.interpret(objects, trail, entry) if decoder.interpret else entry


def plain(decoder: Decoder, objects: Objects, trail: Trail) -> Entry:
    if objects.what == "group":
        return group(decoder, objects, trail)
    if objects.rank > 0:
        return array(decoder, objects, trail)
    if objects.what == "datatype" or objects.rank:
        return decoder.rows(objects, trail).evolve(source_shape=())
    decoder.session.require(objects.datatype.size, "its one value")
    raw = decoder.contents(objects).read().reshape(1, -1)
    return _value(decoder, decoder.datatype(objects), raw, decoder.descend(objects, [], trail))


def array(decoder: Decoder, objects: Objects, trail: Trail) -> Column:
    datatype, dims, contents = decoder.datatype(objects), objects.dims[0].tolist(), decoder.contents(objects)
    items = decoder.items(objects, trail.deferred(), contents)
    if datatype.family == "array":
        items = transformed(items, lambda part: part.evolve(stacked=()) if isinstance(part, Dense) else part)
    if datatype.family == "compound" and len(datatype.members) > 1 and not is_complex(datatype):
        decoder.session.diagnostics.record_slowdown(
            Strided("structured", datatype.size, len(datatype.members))
        )
    if isinstance(contents, Chunks):
        if not contents.is_splittable(decoder.session.budget.batch):
            items = flagged(as_stream(items), splittable=False)
        height, *edges = map(min, contents.chunkings[0].edges, dims)
        is_cached = contents.total // dims[0] * height <= min(_CHUNK_CACHE, contents.total // 4)
        if height > 1 and edges != dims[1:] and not is_cached:
            decoder.session.diagnostics.record_slowdown(
                Strided("chunks", contents.chunkings[0].nbytes, height)
            )
    is_long = datatype.family == "enum" and len(enum_name(datatype)) > MAX_TYPE_LENGTH
    return as_stream(items).evolve(
        source_shape=tuple(dims) if len(dims) > 1 else None,
        attrs={"enum": dict(datatype.labels)} if is_long else {},
    )


def _value(decoder: Decoder, datatype: Datatype, raw: Bytes, trail: Trail) -> Entry:
    if datatype.family == "compound" and not is_complex(datatype) and datatype.members:

        def field(index: int) -> Entry:
            _, offset, inner = datatype.members[index]
            return _value(decoder, inner, raw[:, offset : offset + inner.size], trail)

        return Group("struct", [each.name for each in datatype.members], field, source_type=datatype.name)
    if datatype.family == "reference":
        addresses = decoder.elements.addresses(raw)
        if addresses[0] and not Scan(decoder.h5file, addresses).is_relation()[0]:
            return open_object(decoder, int(addresses[0]), trail)
    return only_row(decoder.elements.column(datatype, raw, trail))


def group(decoder: Decoder, objects: Objects, trail: Trail) -> Group:
    ((_, names, links),) = objects.by_names()
    if objects.addresses[0] == decoder.h5file.root and decoder.paths.hidden:
        kept = [index for index, name in enumerate(names) if name not in decoder.paths.hidden]
        names, links = [names[index] for index in kept], links[:, kept]
    (addresses,), others = decoder.resolved(objects, links)
    trail, graph = decoder.descend(objects, names, trail), ObjectGraph(decoder)

    def member(index: int) -> Entry:
        if (address := int(addresses[index])) > 0:
            return open_object(decoder, address, trail)
        if isinstance(target := others[-1 - address], UnreadableError):
            raise target
        if isinstance(target, str):
            return decoder.paths.broken_links(target, 1).evolve(source_shape=())
        other = decoder.decoder_of(target)
        return open_object(other, target.address, decoder.trail_in(trail, other))

    def targets(indices: Indices) -> Indices:
        return graph.through_single_references(decoder.in_source(addresses[indices], others))

    return Group("group", names, member, _Bulk(decoder, addresses, trail), graph=graph, addresses=targets)


class _Bulk:
    def __init__(self, decoder: Decoder, addresses: Indices, trail: Trail) -> None:
        self._decoder = decoder
        self._addresses = addresses
        self._trail = trail
        # The members that are known to have no attributes, inside them or of their own.
        self._is_bare = np.zeros(len(addresses), bool)

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        """A key for each member that is equal for similar ones. A link that leaves the file gets None."""
        decoder, addresses = self._decoder, self._addresses[indices]
        found: Any = np.full(len(indices), None)
        rows = np.flatnonzero((addresses > 0) & ~np.isin(addresses, self._trail.ancestors))
        rows = rows[np.argsort(addresses[rows], kind="stable")]
        numbers: dict[Hashable, int] = {}
        for start, stop in address_batches(addresses[rows], decoder.session) if len(rows) else ():
            batch = rows[start:stop]
            classes = decoder.scan(addresses[batch])
            is_bare = not any(classes[0].scan.attributes(but=decoder.own_attributes))
            for objects in classes:
                own = batch[objects.rows]
                if objects.what == "dataset":
                    found[own] = numbers.setdefault(decoder.signature(objects), len(numbers))
                    self._is_bare[indices[own]] = is_bare
                for family, names, _ in objects.by_names() if objects.what == "group" else ():
                    key, marks = frozenset(names), frozenset(objects.class_attrs.items())
                    found[own[family]] = numbers.setdefault((marks, key), len(numbers)) if marks else key
        return list(found.tolist())

    def column(self, indices: Indices) -> Column:
        addresses, trail = self._addresses[indices], self._trail.repeat(len(indices))
        members = [(self._decoder, np.arange(len(indices)), addresses)]
        attrs = {} if self._is_bare[indices].all() else attributes.of_rows(members, trail)
        return as_stream(self._decoder.members(addresses, trail)).evolve(attrs=attrs)
