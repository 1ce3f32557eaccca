"""Decode the objects of an HDF5 file a column at a time."""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.streams import MixedPart, identified, mixed
from reshape_store.errors import UnreadableError
from reshape_store.kernels.ranges import Indices, Ranges, offsets_of
from reshape_store.sources.base import Entry
from reshape_store.sources.batching import Trail, address_batches
from reshape_store.sources.expansion import FILL_DISCOUNT
from reshape_store.sources.following import (
    MANY_NAMES,
    Contents,
    TooLargeError,
    can_join_groups,
    group_rows,
    joined_group_rows,
    referenced,
)
from reshape_store.sources.graph.protocol import ObjectType
from reshape_store.sources.h5.datatypes import Datatype
from reshape_store.sources.h5.extents import Extents
from reshape_store.sources.h5.fields import NO_DATA, MessageType, Symbolic
from reshape_store.sources.h5.file import H5File
from reshape_store.sources.h5.paths import BrokenLinkError, Outcome, Paths, Target, by_outcome
from reshape_store.sources.hdf5 import pytables
from reshape_store.sources.hdf5.chunks import Chunks
from reshape_store.sources.hdf5.elements import (
    MAX_TYPE_LENGTH,
    POINTERS,
    ElementDecoder,
    is_complex,
    row_type,
)
from reshape_store.sources.hdf5.file_search import link_target, virtual_source
from reshape_store.sources.hdf5.files import Files
from reshape_store.sources.hdf5.library import Library
from reshape_store.sources.hdf5.objects import Objects, Scan, Storage
from reshape_store.sources.hdf5.storage import Ranged, external, unwritten

# What an object's header counts for in its size. The smallest headers take about this much.
HEADER_BYTES = 96

# How a group's members make up its row: each as a field; as the values of a dictionary; as the columns of an
# array of structs; or as the parts of one value.
GroupForm = Literal["fields", "dictionary", "columns", "parts"]


class Decoder:
    """For plain HDF5. A format that gives objects a meaning of its own overrides some of this."""

    format: ClassVar[str] = "hdf5"
    # Groups in the root that only hold what references lead to.
    hidden: ClassVar[tuple[str, ...]] = ()
    # The attributes that say what an object is, and all those that are the format's own and not carried over.
    class_attrs: ClassVar[tuple[str, ...]] = ()
    own_attributes: ClassVar[tuple[str, ...]] = ()
    # False if the format gives groups a meaning of its own, in `groups`.
    has_plain_groups: ClassVar[bool] = True

    def __init__(self, h5file: H5File, files: "Files[Decoder]", origin: int) -> None:
        self.origin = origin  # Where it would start if all the files of a source lay end to end.
        self.h5file = h5file
        self.session = h5file.session
        self.files = files
        self.paths = Paths(h5file, self.hidden, lambda name: files.linked(h5file, name, link_target).paths)
        self.library = Library(h5file)
        self.elements = ElementDecoder(
            h5file, self.library, lambda: self.is_pytables, self.references, self.paths.column
        )
        self._checked: set[int] = set()
        # Gives an object that was opened by name the meaning of the convention that it follows.
        self.interpret: Callable[[Objects, Trail, Entry], Entry] | None = None

    def decoder_of(self, target: Target) -> "Decoder":
        """The decoder of the file that a link leads to."""
        return self.files.decoders[target.paths.h5file]

    @cached_property
    def is_pytables(self) -> bool:
        return any(Scan(self.h5file, np.array([self.h5file.root])).attributes(["PYTABLES_FORMAT_VERSION"]))

    def scan(self, addresses: Indices) -> list[Objects]:
        scan = Scan(self.h5file, addresses)
        if len(scan.messages.all(MessageType.COMMENT)):
            self.session.diagnostics.omit(
                f"{self.h5file.file.path}: the comments on its objects are left out"
            )
        if scan.messages.has_second_names():
            self.session.diagnostics.record_link()
        return scan.classes(self.class_attrs)

    def references(self, addresses: Indices, trail: Trail) -> Column:
        targets = partial(self._targets, by_name=False)
        if self.session.reading.references(addresses + self.origin) is None:
            return referenced(addresses, trail, self.session, targets)
        # A relation stays a path even where a link has made its target pooled.
        is_related = self.are_relations(addresses)
        related, others = np.flatnonzero(is_related), np.flatnonzero(~is_related)
        parts = [
            (related, self.paths.column(addresses[related])),
            (others, referenced(addresses[others], trail[others], self.session, targets)),
        ]
        return mixed(len(addresses), parts)

    def are_relations(self, addresses: Indices) -> NDArray[np.bool_]:
        """Which references lead to NWB objects, and so are not followed."""
        distinct, which = np.unique(addresses, return_inverse=True)
        found, first = np.zeros(len(distinct), bool), int(0 in distinct[:1])
        if len(known := distinct[first:]):
            for start, stop in address_batches(known, self.session):
                found[first + start : first + stop] = Scan(self.h5file, known[start:stop]).is_relation()
        return found[which]

    def members(self, addresses: Indices, trail: Trail) -> Column:
        return referenced(addresses, trail, self.session, partial(self._targets, by_name=True))

    def _targets(self, addresses: Indices, trail: Trail, by_name: bool) -> list[MixedPart]:
        found, sizes = self.scan(addresses), np.zeros(len(addresses), np.int64)
        scan = found[0].scan
        is_related = np.zeros(len(addresses), bool) if by_name else scan.is_relation()
        parts: list[MixedPart] = [(np.flatnonzero(is_related), self.paths.column(addresses[is_related]))]
        if is_related.any():
            found = [each[np.flatnonzero(~is_related[each.rows])] for each in found]
        for objects in found:
            sizes[objects.rows] = objects.counts * objects.datatype.size
        if len(addresses) > 1 and sizes.sum() > self.session.budget.recut_batch:
            raise TooLargeError(sizes)
        self.session.diagnostics.count_objects(
            len(addresses) - int(is_related.sum()), 8 * len(addresses) + scan.overhead
        )
        for objects in filter(len, found):
            self.session.reading.count(objects.addresses + self.origin, self.sizes(objects))
            rows = self.rows(objects, trail[objects.rows])
            # Another file's origin depends on the order of opening, which differs among Dask workers.
            has_ids = self.has_identity(objects) and not self.origin
            parts.append((objects.rows, identified(rows, objects.addresses) if has_ids else rows))
        return parts

    def has_identity(self, objects: Objects) -> bool:
        """Whether two uses of one of these objects are recorded as such. Numbers and strings are copied."""
        is_struct = objects.datatype.family == "compound" and not is_complex(objects.datatype)
        return objects.what == "group" or (objects.what == "dataset" and (objects.rank > 0 or is_struct))

    def sizes(self, objects: Objects) -> Indices:
        """The bytes of each object, without what it refers to."""
        if objects.what == "group":
            owners = objects.scan.links.owners
            counts = np.searchsorted(owners, objects.rows, "right") - np.searchsorted(owners, objects.rows)
            return HEADER_BYTES + 8 * counts
        return HEADER_BYTES + objects.counts * objects.datatype.size

    def object_type(self, objects: Objects, names: list[str]) -> ObjectType:
        """The type of datasets, or of groups with these members. Plain groups all have one type."""
        if objects.what != "dataset":
            return ObjectType(objects.what)
        datatype = self.datatype(objects)
        is_compound = datatype.family == "compound"
        name = (is_compound and datatype.name) or _describe(datatype)[:MAX_TYPE_LENGTH]
        if objects.rank > 0:
            return ObjectType(f"array of {name}", self.signature(objects), holds_structs=is_compound)
        return ObjectType(name, self.signature(objects), is_struct=is_compound)

    def group_forms(self, objects: Objects, links: Indices) -> Iterator[tuple[Indices, GroupForm]]:
        """Split groups with the same names by how they are decoded. Yields their indices and form."""
        yield np.arange(len(links)), "fields" if links.shape[1] < MANY_NAMES else "dictionary"

    def descend(self, objects: Objects, names: list[str], trail: Trail) -> Trail:
        """The trail of what these objects hold."""
        kind = self.object_type(objects, names)
        return trail.descend(objects.addresses, kind if kind.is_struct or kind.holds_structs else None)

    def signature(self, objects: Objects) -> Hashable:
        """A key that is equal for datasets which can be rows of one column. Text lengths do not count."""
        datatype = self.datatype(objects)
        return "text" if datatype.family in ("text", "long text") else datatype, objects.rank

    def entry(self, objects: Objects, trail: Trail) -> Entry | None:
        """One object as the format interprets it, with its parts left unread; or None if it is plain HDF5."""
        return None

    def rows(self, objects: Objects, trail: Trail) -> Column:
        """One row for each object."""
        if objects.what == "group":
            parts, groups = [], list(objects.by_names())
            has_symbolic_links = any((links < 0).any() for _, _, links in groups)
            if self.has_plain_groups and not has_symbolic_links and can_join_groups(groups):
                return joined_group_rows(groups, trail.descend(objects.addresses), self.members)
            for own, names, links in groups:
                inside = self.descend(objects[own], names, trail[own])
                parts.append((own, self.groups(objects[own], names, links, inside)))
            return mixed(len(objects), parts)
        if objects.what == "datatype":
            description = f"a named datatype: {_describe(objects.datatype)}"
            return text_column([description] * len(objects), "description", "datatype")
        if objects.rank == NO_DATA:
            return absent(len(objects), Absence.NOTHING, _describe(objects.datatype)[:MAX_TYPE_LENGTH])
        items = self.items(objects, trail)
        if not objects.rank:
            return items
        shapes = objects.dims if objects.rank > 1 else None
        return Ragged(offsets_of(objects.counts), items, shapes, source_type=row_type(objects.datatype))

    def groups(self, objects: Objects, names: list[str], links: Indices, trail: Trail) -> Column:
        """One row for each of these groups, which have the same member names."""
        links, others = self.resolved(objects, links)

        def follow(addresses: Indices, trail: Trail) -> Column:
            parts: list[MixedPart] = []
            for rows, target in by_outcome(addresses, others):
                if isinstance(target, UnreadableError):
                    raise target
                if isinstance(target, str):
                    parts.append((rows, self.paths.broken_links(target, len(rows))))
                elif target:
                    column = self.decoder_of(target).members(
                        np.full(len(rows), target.address),
                        self.trail_in(trail[rows], self.decoder_of(target)),
                    )
                    parts.append((rows, column))
                else:
                    parts.append((rows, self.members(addresses[rows], trail[rows])))
            return mixed(len(addresses), parts)

        return group_rows(names, links, trail, follow if others else self.members)

    def resolved(self, objects: Objects, links: Indices) -> tuple[Indices, list[Outcome]]:
        """Replace symbolic links by addresses. One with no target here is -1 minus its index in the list."""
        if not (links < 0).any():
            return links, []
        others: dict[Outcome, int] = {}
        # A group that is shared stands here once for each use.
        addresses, first, uses = np.unique(objects.addresses, return_index=True, return_inverse=True)
        links, groups = links[first], addresses.tolist()
        for row, column in np.argwhere(links < 0).tolist():
            target = self.paths.resolve(groups[row], objects.scan.links.symbolic[-1 - links[row, column]])
            if isinstance(target, Target) and target.paths is self.paths:
                links[row, column] = target.address
            else:
                links[row, column] = -1 - others.setdefault(target, len(others))
        return links[uses], list(others)

    def in_source(self, links: Indices, others: list[Outcome]) -> Indices:
        """The result of `resolved` as addresses plus their files' origins, with 0 for no target."""
        found = [
            each.address + self.decoder_of(each).origin if isinstance(each, Target) else 0 for each in others
        ]
        addresses = links + self.origin
        addresses[links < 0] = np.array(found, np.int64)[-1 - links[links < 0]]
        return addresses

    def trail_at(self, count: int) -> Trail:
        """The trail of objects in this file that nothing holds."""
        return dataclasses.replace(Trail.start().repeat(count), origin=self.origin)

    def trail_in(self, trail: Trail, other: "Decoder") -> Trail:
        """Shift a trail into another file's addresses, so that objects of the two files stay distinct."""
        ancestors = trail.ancestors + (self.origin - other.origin)
        return dataclasses.replace(trail, ancestors=ancestors, origin=other.origin)

    def datatype(self, objects: Objects) -> Datatype:
        if objects.datatype.holds("bits") and (self.is_pytables or pytables.are_leaves(objects)):
            return pytables.with_booleans(objects.datatype)
        return objects.datatype

    def items(self, objects: Objects, trail: Trail, contents: Contents | None = None) -> Column:
        """The elements of datasets, end to end."""
        datatype = self.datatype(objects)
        trail = self.descend(objects, [], trail) if datatype.holds("reference") else trail
        return self.elements.items(datatype, contents or self.contents(objects), objects.counts, trail)

    def contents(self, objects: Objects) -> Contents:
        scan, sizes = objects.scan, objects.counts * objects.datatype.size
        if not sizes.any():
            return Extents(self.h5file.cache, Ranges(sizes, sizes), sizes)
        match objects.storage:
            case Storage.CHUNKED:
                return Chunks(objects, self.library)
            case Storage.UNWRITTEN:
                return unwritten(objects)
            case Storage.EXTERNAL:
                return external(objects, lambda name: self.files.data(self.h5file, name))
            case Storage.VIRTUAL:
                return self._virtual(objects)
        stored = scan.sizes[objects.rows]
        ranges = Ranges(scan.starts[objects.rows], np.where(stored == -1, sizes, np.minimum(stored, sizes)))
        self.h5file.cache.check(ranges)
        return Extents(self.h5file.cache, ranges, sizes)

    def _virtual(self, objects: Objects) -> Contents:
        if objects.datatype.holds(*POINTERS):
            raise UnreadableError(
                "it is a virtual dataset of pointers, which is not read", hint="convert its sources"
            )
        addresses, dims, size = objects.addresses.tolist(), objects.dims.tolist(), objects.datatype.size
        for address in addresses:
            self.check_sources(address, ())
        contents = Ranged(
            objects,
            lambda row, a, b: self.library.virtual(addresses[row], tuple(dims[row]), a // size, b // size),
        )
        # It may be mostly fill values, or map datasets that are.
        contents.cost //= FILL_DISCOUNT
        return contents

    def check_sources(self, address: int, above: tuple[Target, ...]) -> None:
        """Refuse a virtual dataset with an untrusted, missing or short source, all of which HDF5 accepts."""
        if Target(self.paths, address) in above:
            raise UnreadableError("it is a virtual dataset that is made of itself")
        if address in self._checked:
            return
        for file, path, min_shape in dict.fromkeys(self.library.virtual_sources(address)):
            file, path = ("" if file == "." else file.replace("%%", "%")), path.replace("%%", "%")
            try:
                owner = self.files.linked(self.h5file, file, virtual_source) if file else self
                target = owner.paths.follow(owner.h5file.root, Symbolic(path), itertools.count(1))
            except BrokenLinkError as cause:
                raise UnreadableError(
                    f"it is a virtual dataset, and its source {file}:{path} {cause}"
                ) from None
            decoder, source = self.decoder_of(target), target.address
            (objects,) = decoder.scan(np.array([source]))
            if objects.storage == Storage.VIRTUAL:
                decoder.check_sources(source, (*above, Target(self.paths, address)))
            elif objects.storage == Storage.EXTERNAL or objects.what != "dataset":
                raise UnreadableError(
                    f"it is a virtual dataset, and its source {file}:{path} is no plain dataset"
                )
            dims = objects.dims[0].tolist()
            if min_shape and (len(min_shape) != len(dims) or any(map(operator.gt, min_shape, dims))):
                raise UnreadableError(
                    f"it is a virtual dataset, and its source {file}:{path} has the shape {tuple(dims)}, "
                    f"where it needs at least {min_shape}"
                )
            decoder.library.check_source(source)
        self._checked.add(address)


def _describe(datatype: Datatype) -> str:
    family = datatype.family
    if family in ("int", "uint", "float", "bits", "time"):
        return f"{family}{8 * datatype.size}"
    inner = [(f"{each.name}: " if each.name else "") + _describe(each.datatype) for each in datatype.members]
    inner += [*map(str, datatype.dims), *(f"{name}={value}" for name, value in datatype.labels)]
    return f"{family}({', '.join(inner)})" if inner else family
