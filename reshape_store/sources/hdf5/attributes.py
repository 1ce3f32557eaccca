"""Attributes as plain values: of one object, or of all the members that become one column."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from reshape_store.build.builders import collect
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column, ObjectPath
from reshape_store.columns.python import to_attribute
from reshape_store.columns.ragged import Text
from reshape_store.columns.streams import mixed
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.following import OBJECT_COST
from reshape_store.sources.graph.reading import TREE_DEPTH, Reading
from reshape_store.sources.h5.paths import Target, by_outcome
from reshape_store.sources.hdf5 import pytables
from reshape_store.sources.hdf5.decoder import HEADER_BYTES, Decoder
from reshape_store.sources.hdf5.objects import Scan

# The bytes of numbers that take as long to convert as one Python list does.
_LIST_COST = 2048


class _References(Text):
    def decode(self, data: bytes) -> ObjectPath:
        return ObjectPath(super().decode(data))

    def decode_all(self) -> list[ObjectPath]:
        return list(map(ObjectPath, super().decode_all()))


def values(
    decoder: Decoder, scan: Scan, names: Collection[str] | None = None
) -> Iterator[tuple[str, int, Any]]:
    """Each attribute's name, its owner's index in the scan, and its value. A reference becomes a path."""

    def marked(addresses: Indices) -> Column:
        text = decoder.paths.column(addresses)
        return _References(text.offsets, text.items)

    def paths(addresses: Indices, _: Trail) -> Column:
        null, known = np.flatnonzero(addresses == 0), np.flatnonzero(addresses)
        parts = [
            (null, absent(len(null), Absence.UNDEFINED)),
            (known, marked(addresses[known])),
        ]
        return mixed(len(addresses), parts)

    elements = dataclasses.replace(decoder.elements, follow=paths, paths=marked, counted=())
    session = decoder.session
    for name, datatype, dims, owners, raw in scan.attributes(names, () if names else decoder.own_attributes):
        if datatype.holds("bits") and decoder.is_pytables:
            datatype = pytables.with_booleans(datatype)
        found = [None] * len(owners)
        if dims is not None and datatype.size:
            count = len(owners) * math.prod(dims)
            if not count:  # Its empty rows take no space in the file, but each becomes a list.
                session.spend(_LIST_COST * len(owners) * math.prod(itertools.takewhile(bool, dims)))
            trail = Trail.start().repeat(count).for_new_batch(session)
            column = collect(elements.column(datatype, raw.reshape(count, datatype.size), trail))
            found = to_attribute(column.evolve(source_shape=(len(owners), *dims)))
        yield from ((name, owner, value) for owner, value in zip(owners.tolist(), found))


def of_one(decoder: Decoder, scan: Scan) -> dict[str, Any]:
    return {name: value for name, _, value in sorted(values(decoder, scan), key=lambda each: each[0])}


def of_rows(files: list[tuple[Decoder, Indices, Indices]], holders: Trail | None = None) -> dict[str, Any]:
    """The attributes of objects that become rows: a list with one entry per row, or one shared value.

    `files` has each decoder with the numbers and addresses of its rows. `holders` is their trail, unless they
    are the rows of an object table. An attribute of an object inside the rows is named by its path, as in
    `signal/unit`. Those of a pooled object inside them are left to its object table.
    """
    found: dict[tuple[str, str], list[Any]] = {}
    count, reading = sum(len(rows) for _, rows, _ in files), files[0][0].session.reading
    # Decoding counts the same objects, so this search has a count of its own.
    search = Reading(has_census=reading.has_census)

    def visit(decoder: Decoder, addresses: Indices, rows: Indices, prefixes: Any, trail: Trail) -> None:
        references = None if trail.is_inlined else reading.references(addresses + decoder.origin)
        is_pooled = np.zeros(len(addresses), bool) if references is None else references >= 0
        if len(cyclic := trail.cyclic_rows(addresses)) or trail.ancestors.shape[1] >= TREE_DEPTH:
            reading.suspect("its groups lie inside themselves, or are nested deeply")
        is_wanted = ~is_pooled | (prefixes == "")
        is_wanted[cyclic] = False
        wanted = np.flatnonzero(is_wanted)
        wanted = wanted[np.argsort(addresses[wanted], kind="stable")]
        search.count(addresses[wanted] + decoder.origin, np.full(len(wanted), HEADER_BYTES))
        decoder.session.spend(4 * OBJECT_COST * len(wanted), steps=1)
        for start, stop in address_batches(addresses[wanted], decoder.session) if len(wanted) else ():
            own = wanted[start:stop]
            classes, positions, paths = (
                decoder.scan(addresses[own]),
                rows[own].tolist(),
                prefixes[own].tolist(),
            )
            for name, owner, value in values(decoder, classes[0].scan):
                if (key := (paths[owner], name)) not in found:
                    decoder.session.spend(8 * count)
                    found[key] = [None] * count
                found[key][positions[owner]] = value
            entered = [
                each[np.flatnonzero(~is_pooled[own[each.rows]])] for each in classes if each.what == "group"
            ]
            # The members in this file are searched together, since each group may have other names.
            here: list[tuple[Indices, Indices, Any, Trail]] = []
            for objects in filter(len, entered):
                for family, names, links in objects.by_names():
                    groups = own[objects.rows[family]]
                    inner = prefixes[groups, None] + np.array([f"{name}/" for name in names], object)
                    below = trail[groups].descend(addresses[groups]).repeat(np.full(len(groups), len(names)))
                    links, others = decoder.resolved(objects[family], links)
                    links, inner, owners = (
                        links.reshape(-1),
                        inner.reshape(-1),
                        rows[groups].repeat(len(names)),
                    )
                    for at, target in by_outcome(links, others):
                        if target is None:
                            here.append((links[at], owners[at], inner[at], below[at]))
                        elif isinstance(target, Target):
                            other_trail = decoder.trail_in(below[at], decoder.decoder_of(target))
                            visit(
                                decoder.decoder_of(target),
                                np.full(len(at), target.address),
                                owners[at],
                                inner[at],
                                other_trail,
                            )
            if here:
                *members, trails = zip(*here)
                below = trails[0].with_ancestors(np.concatenate([each.ancestors for each in trails]))
                links, owners, inner = map(np.concatenate, members)
                visit(decoder, links, owners, inner, below)

    for decoder, rows, addresses in files:
        trail = holders or decoder.trail_at(len(rows)).inlined()
        visit(decoder, addresses, rows, np.full(len(rows), "", object), trail)
    named: dict[str, Any] = {}
    for (path, name), each in sorted(found.items(), reverse=True):
        while path + name in named:  # A name may have a slash too.
            path += "./"
        named[path + name] = each[0] if _is_shared(each) else each
    return dict(sorted(named.items()))


def _is_shared(values: list[Any]) -> bool:
    """Whether all the values are identical. Equality would confuse 1, 1.0 and True, or 0.0 and -0.0."""
    first, text = values[0], repr(values[0])
    return not isinstance(first, list) and all(
        type(each) is type(first) and repr(each) == text for each in values
    )
