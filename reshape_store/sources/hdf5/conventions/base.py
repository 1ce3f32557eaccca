"""What a convention provides, and the view of an HDF5 object that it works on."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reshape_store.columns.column import Column
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.streams import as_stream, transformed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices
from reshape_store.sources.base import Bulk, Entry, Group
from reshape_store.sources.batching import Trail
from reshape_store.sources.hdf5 import attributes
from reshape_store.sources.hdf5.decoder import Decoder
from reshape_store.sources.hdf5.entries import plain
from reshape_store.sources.hdf5.objects import Objects
from reshape_store.sources.reshaping import categorical, read_whole
from reshape_store.sources.session import Session


@dataclass(frozen=True)
class Item:
    """One object of a file. `entry` is its plain structure, whose members open with their meaning."""

    decoder: Decoder
    objects: Objects
    trail: Trail
    entry: Entry

    @property
    def session(self) -> Session:
        return self.decoder.session

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.entry.attrs

    @property
    def group(self) -> Group:
        return as_group(self.entry)

    @property
    def column(self) -> Column:
        return as_column(self.entry)

    def attrs_without(self, names: Collection[str]) -> dict[str, Any]:
        return {name: value for name, value in self.attrs.items() if name not in names}

    def member(self, name: str) -> Entry:
        """Open a member, with its meaning."""
        return self.group.open(self._index(name))

    def child(self, name: str) -> "Item":
        """Open a member as its plain structure."""
        index = self._index(name)
        ((_, _, links),) = self.objects.by_names()
        addresses = self.decoder.resolved(self.objects, links)[0][0, index : index + 1]
        if addresses[0] <= 0:
            raise UnreadableError(f"its member {name!r} is not in this file")
        (objects,) = self.decoder.scan(addresses)
        trail = self.decoder.descend(self.objects, list(self.group.names), self.trail)
        entry = plain(self.decoder, objects, trail)
        attrs = attributes.of_one(self.decoder, objects.scan)
        return Item(self.decoder, objects, trail, dataclasses.replace(entry, attrs=attrs))

    def _index(self, name: str) -> int:
        if name not in self.group.names:
            raise UnreadableError(f"it has no member {name!r}")
        return self.group.names.index(name)


class Convention(NamedTuple):
    # As in "it is ..., which cannot be decoded".
    name: str
    # The attributes by which it recognizes an object. An object with one never becomes a row of a keyed node.
    marks: tuple[str, ...]
    # Returns the object with its meaning, or None if it does not follow this convention.
    decode: Callable[[Item], Entry | None]


def as_group(entry: Entry) -> Group:
    if not isinstance(entry, Group):
        raise UnreadableError("it has a dataset where it must have a group")
    return entry


def as_column(entry: Entry) -> Column:
    if not isinstance(entry, Column):
        raise UnreadableError("it has a group where it must have a dataset")
    return entry


def beside_members(item: Item, table: Entry, others: Sequence[str], attrs: Mapping[str, Any]) -> Entry:
    """The table that a group stands for. If the group has other members too, it is their sibling `table`."""
    if not others:
        return dataclasses.replace(table, attrs=attrs, object_id=item.entry.object_id)
    return Group(
        "group",
        [unused_name("table", others), *others],
        lambda at: item.member(others[at - 1]) if at else table,
        attrs=attrs,
        object_id=item.entry.object_id,
    )


def coded(codes: Column, categories: Column, ordered: bool, session: Session) -> Column:
    """A categorical column, in which the code -1 stands for a missing value."""
    batch = partial(categorical, read_whole(categories, session, "its categories"), ordered)
    return transformed(as_stream(codes), batch).evolve(attrs={}, source_type="", object_id=None)


def with_members(group: Group, kept: Sequence[int]) -> Group:
    """A group with only the members at these indices."""
    indices, addresses = np.array(kept, np.int64), group.addresses
    return dataclasses.replace(
        group,
        names=[group.names[index] for index in kept],
        open=lambda index: group.open(kept[index]),
        bulk=group.bulk and _Subset(group.bulk, indices),
        addresses=addresses and (lambda own: addresses(indices[own])),
    )


@dataclass(frozen=True)
class _Subset:
    bulk: Bulk
    kept: Indices

    def signature(self, indices: Indices) -> Sequence[Hashable]:
        return self.bulk.signature(self.kept[indices])

    def column(self, indices: Indices) -> Column:
        return self.bulk.column(self.kept[indices])
