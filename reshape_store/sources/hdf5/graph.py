"""The objects of an HDF5 source and the references between them, for a census.

An object's address here is its address in its file plus the origin of that file.
"""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.streams import as_stream, mixed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Bytes, Indices, offsets_of
from reshape_store.sources.batching import address_batches
from reshape_store.sources.graph.protocol import Described, Edges
from reshape_store.sources.h5.block import rows_by_key
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.hdf5 import attributes
from reshape_store.sources.hdf5.decoder import Decoder, GroupForm
from reshape_store.sources.hdf5.numbers import native
from reshape_store.sources.hdf5.objects import Objects
from reshape_store.sources.session import MAX_DEPTH


class ObjectGraph:
    def __init__(self, decoder: Decoder) -> None:
        self.session = decoder.session
        self._files = decoder.files

    def _by_file(self, addresses: Indices) -> Iterator[tuple[Decoder, Indices, Indices]]:
        """Each file's decoder, the indices of the objects in it, and their addresses there."""
        decoders = list(self._files.decoders.values())
        files = np.searchsorted([each.origin for each in decoders], addresses, "right") - 1
        for rows in rows_by_key(files):
            decoder = decoders[files[rows[0]]]
            yield decoder, rows, addresses[rows] - decoder.origin

    def _scan(self, addresses: Indices) -> Iterator[tuple[Decoder, Indices, Objects]]:
        """The objects by class, each with its decoder and the indices of its scan's addresses among these."""
        for decoder, rows, own in self._by_file(addresses):
            for start, stop in address_batches(own, self.session):
                for objects in decoder.scan(own[start:stop]):
                    yield decoder, rows[start:stop], objects

    def describe(self, addresses: Indices) -> list[Described]:
        found = [
            each._replace(rows=rows[each.rows])
            for decoder, rows, objects in self._scan(addresses)
            for each in _describe(decoder, objects)
        ]
        if targets := [edges.targets for each in found for edges in each.edges]:
            followed = self.through_single_references(np.concatenate(targets))
            for own, start in zip(targets, accumulate(map(len, targets), initial=0)):
                own[:] = followed[start : start + len(own)]
        return found

    def through_single_references(self, addresses: Indices) -> Indices:
        """Replace each dataset that is one reference by its target, since it is read as that target."""
        followed, waiting = addresses.copy(), np.flatnonzero(addresses)
        for _ in range(MAX_DEPTH):
            if not len(waiting):
                break
            distinct, which = np.unique(followed[waiting], return_inverse=True)
            targets = self._single_targets(distinct)[which]
            waiting, targets = waiting[targets >= 0], targets[targets >= 0]
            followed[waiting] = targets
            waiting = waiting[targets > 0]
        followed[waiting] = 0
        return followed

    def _single_targets(self, addresses: Indices) -> Indices:
        """The target of each dataset that is one reference, and -1 for other objects, damaged ones too."""
        targets = np.full(len(addresses), -1, np.int64)
        try:
            for decoder, rows, objects in self._scan(addresses):
                if objects.rank == 0 and objects.datatype.family == "reference":
                    for edges in _references(decoder, objects):
                        targets[rows[objects.rows[edges.holders]]] = edges.targets
        except UnreadableError:
            if len(addresses) > 1:
                return np.concatenate([self._single_targets(half) for half in np.array_split(addresses, 2)])
        return targets

    def nearby(self, addresses: Indices, count: int) -> Indices:
        """The named objects around the first of these. What references lead to usually has a name too."""
        ((decoder, _, (address,)),) = self._by_file(addresses[:1])
        named = decoder.paths.named_addresses(count)
        at = int(np.searchsorted(named, address))
        return named[max(0, at - count // 2) : at + count // 2] + decoder.origin

    def rows(self, addresses: Indices) -> Column:
        files = list(self._by_file(addresses))
        parts = [
            (rows, decoder.members(own, decoder.trail_at(len(own)).inlined())) for decoder, rows, own in files
        ]
        return as_stream(mixed(len(addresses), parts)).evolve(attrs=attributes.of_rows(files))


def _describe(decoder: Decoder, objects: Objects) -> Iterator[Described]:
    if objects.what != "group":
        edges = list(_references(decoder, objects))
        yield Described(decoder.object_type(objects, []), objects.rows, decoder.sizes(objects), edges)
        return
    for own, names, links in objects.by_names():
        links, others = decoder.resolved(objects[own], links)
        for rows, form in decoder.group_forms(objects[own], links):
            groups = objects[own[rows]]
            edges = list(_members(decoder, names, decoder.in_source(links[rows], others), form))
            kind = decoder.object_type(groups, names)
            if form == "columns":
                kind = kind._replace(is_struct=False, holds_structs=True)
            yield Described(kind, groups.rows, decoder.sizes(groups), edges)


def _members(decoder: Decoder, names: list[str], targets: Indices, form: GroupForm) -> Iterator[Edges]:
    """The references of some groups. `targets[group, name]` is a member's address."""
    holders = np.arange(len(targets))
    if form == "dictionary":
        yield Edges((), holders.repeat(len(names)), targets.reshape(-1))
        return
    for name, members in zip(names, targets.T):
        if form != "columns":
            yield Edges((name,), holders, members, are_parts=form == "parts")
            continue
        for objects in decoder.scan(members - decoder.origin):
            for edges in _references(decoder, objects):
                yield Edges((name,), objects.rows[edges.holders], edges.targets)


def _references(decoder: Decoder, objects: Objects) -> Iterator[Edges]:
    """The references in some datasets."""
    datatype = decoder.datatype(objects)
    if objects.what != "dataset" or not datatype.size or not datatype.holds("reference"):
        return
    contents, ends, size = decoder.contents(objects), offsets_of(objects.counts)[1:], datatype.size
    step = max(1, decoder.session.budget.batch // size) * size
    for start, stop, read in contents.read_jobs(0, contents.total, step):
        holders = np.searchsorted(ends, np.arange(start // size, stop // size), "right")
        yield from _edges(decoder, datatype, read().reshape(-1, size), holders, ())


def _edges(
    decoder: Decoder, datatype: Datatype, raw: Bytes, holders: Indices, field: tuple[str, ...]
) -> Iterator[Edges]:
    """The references in some elements, of which `raw` has one in each row."""
    if not len(raw) or not datatype.size or not datatype.holds("reference"):
        return
    match datatype.family:
        case "reference":
            addresses = decoder.elements.addresses(raw)
            is_followed = (addresses != 0) & ~decoder.are_relations(addresses)
            yield Edges(field, holders, np.where(is_followed, addresses + decoder.origin, 0))
        case "compound":
            for name, offset, inner in datatype.members:
                yield from _edges(
                    decoder, inner, raw[:, offset : offset + inner.size], holders, (*field, name)
                )
        case "array" if size := datatype.element.size:
            items = np.ascontiguousarray(raw).reshape(-1, size)
            yield from _edges(decoder, datatype.element, items, holders.repeat(datatype.size // size), field)
        case "list" if size := datatype.element.size:
            items = decoder.h5file.cache.gather(decoder.h5file.locate(raw, size)).reshape(-1, size)
            yield from _edges(
                decoder, datatype.element, items, holders.repeat(native(raw[:, :4], "<u4")), field
            )
