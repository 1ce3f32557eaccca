"""Follow references and read their targets' elements, in batches that stay within the memory budget."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from reshape_store.build.groups import MAX_JOINED_NAMES, in_row_order
from reshape_store.columns.choices import Absence, absent
from reshape_store.columns.column import Column
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Table
from reshape_store.columns.references import Reference
from reshape_store.columns.streams import MixedPart, Stream, mixed, stepwise
from reshape_store.kernels.ranges import Bytes, Indices, Ranges, cuts, offsets_of
from reshape_store.sources.batching import Trail, address_batches, addresses_at, scatter_of
from reshape_store.sources.graph.reading import TREE_DEPTH
from reshape_store.sources.session import Session
from reshape_store.sources.shuffling import (
    Pointers,
    decoded_in_file_order,
    may_reorder,
    reordered,
    shuffled_pointer,
)
from reshape_store.system.threads import prefetch

# The memory that decoding one object takes.
OBJECT_COST = 128
# A group with this many members is stored as a dictionary in a row, to avoid an array for each name.
MANY_NAMES = 64
_MANY_MEMBER_SETS = 8

# Decodes the objects at some addresses, of which none is null and none closes a cycle.
Targets = Callable[[Indices, Trail], Iterable[MixedPart]]
Follow = Callable[[Indices, Trail], Column]
# Some rows that are groups with the same member names, those names, and `links[group, name]`.
GroupLinks = tuple[Indices, Sequence[str], Indices]
# The start and stop of some bytes, and a function that reads them.
ReadJob = tuple[int, int, Callable[[], Bytes]]


class Contents(Protocol):
    """The bytes of some datasets, end to end."""

    total: int
    cost: int  # The bytes that count against the limit on expansion.

    def read(self) -> Bytes: ...

    def read_jobs(self, start: int, stop: int, step: int) -> Iterator[ReadJob]: ...


class TooLargeError(Exception):
    """The targets of a batch turn out to be too large for one, and it must be cut by these sizes."""

    def __init__(self, sizes: Indices) -> None:
        self.sizes = sizes


def cut_by_size(sizes: Indices, step: int) -> list[tuple[int, int]]:
    """Cut rows into ranges of about `step` bytes. A longer row gets a range of its own."""
    edges = {edge for run in cuts(offsets_of(sizes), step) for edge in run}
    return list(pairwise(sorted(edges.union(np.flatnonzero(sizes > step).tolist()))))


def in_batches(batches: list[tuple[int, int]], batch: Callable[[int, int], Column], threads: int) -> Stream:
    def read(start: int, stop: int) -> Iterable[Column]:
        bounds = [(max(a, start), min(b, stop)) for a, b in batches]
        return prefetch((functools.partial(batch, a, b) for a, b in bounds if a < b), threads)

    return Stream(batches[-1][1], read)


def referenced(addresses: Indices, trail: Trail, session: Session, targets: Targets) -> Column:
    """One row for each address: decoded now if the allowance permits, or else a stream."""
    if not len(addresses):
        return Table({}, 0)
    values = _reference_values(addresses, trail, session)
    if values is None:
        return _followed(addresses, trail, session, targets)
    is_pooled = values >= 0
    parts: list[MixedPart] = [(np.flatnonzero(is_pooled), Reference(values[is_pooled]))]
    if len(rows := np.flatnonzero(~is_pooled)):
        parts.append((rows, _followed(addresses[rows], trail[rows], session, targets)))
    return mixed(len(addresses), parts)


def pooled(addresses: Indices, trail: Trail, session: Session) -> Column | None:
    """A single reference to one object, or None if that is not pooled."""
    values = _reference_values(addresses, trail, session)
    return None if values is None else Reference(values, source_shape=())


def _reference_values(addresses: Indices, trail: Trail, session: Session) -> Indices | None:
    reading = session.reading
    if trail.is_recursive:
        reading.suspect("a struct type lies inside itself")
    if trail.ancestors.shape[1] >= TREE_DEPTH:
        reading.suspect(f"it is nested more than {TREE_DEPTH} references deep")
    if trail.is_inlined:
        return None
    return reading.references(addresses + trail.origin if trail.origin else addresses)


def _followed(addresses: Indices, trail: Trail, session: Session, targets: Targets) -> Column:
    if not may_reorder(trail, session):
        return _in_own_order(addresses, trail, session, targets)
    return decoded_in_file_order(
        np.ascontiguousarray(addresses).view(np.uint8).reshape(-1, 8),
        lambda: [0],
        trail,
        session,
        lambda raw, trail: _in_own_order(addresses_at(raw, 0), trail, session, targets),
    )


def _in_own_order(addresses: Indices, trail: Trail, session: Session, targets: Targets) -> Column:
    # Each level of a descent holds its rows' trails.
    session.spend(trail.ancestors.nbytes)
    batches = address_batches(addresses, session)
    is_eager = len(batches) == 1 and not session.reading.is_partial
    if is_eager and trail.allowance.take(OBJECT_COST * len(addresses)):
        return _batch(addresses, trail, session, targets)
    return _batches(batches, addresses, trail, session, targets)


def _batches(
    batches: list[tuple[int, int]], addresses: Indices, trail: Trail, session: Session, targets: Targets
) -> Stream:
    def batch(start: int, stop: int) -> Column:
        return _batch(addresses[start:stop], trail[start:stop].for_new_batch(session), session, targets)

    # A range of shuffled rows lies all over the file, so each reader of one would read most of the file.
    splittable = not scatter_of(addresses, session)
    return in_batches(batches, batch, session.budget.threads).evolve(splittable=splittable)


def _batch(addresses: Indices, trail: Trail, session: Session, targets: Targets) -> Column:
    count = len(addresses)
    if len(trail.cyclic_rows(addresses)):
        session.reading.refuse("an object lies inside itself")
    session.spend(4 * OBJECT_COST * count, 1)
    rows: Indices | slice = slice(None)
    try:
        if addresses.all():
            return mixed(count, targets(addresses, trail))
        undefined, rows = np.flatnonzero(addresses == 0), np.flatnonzero(addresses)
        parts: list[MixedPart] = [(undefined, absent(len(undefined), Absence.UNDEFINED))]
        if len(rows):
            parts += [(rows[own], part) for own, part in targets(addresses[rows], trail[rows])]
        return mixed(count, parts)
    except TooLargeError as found:
        sizes = np.zeros(count, np.int64)
        sizes[rows] = found.sizes
    return _batches(cut_by_size(sizes, session.budget.batch), addresses, trail, session, targets)


def group_rows(names: Sequence[str], links: Indices, trail: Trail, follow: Follow) -> Column:
    """A row for each of several groups with the same names. `links[group, name]` is a member's address."""
    count = len(links)
    if len(names) < MANY_NAMES:
        return Table({name: follow(each.copy(), trail) for name, each in zip(names, links.T)}, count, "group")
    values = follow(links.reshape(-1), trail.repeat(np.full(count, len(names))))
    entries = Table({"keys": text_column(list(names) * count), "values": values}, len(values))
    return Ragged(np.arange(count + 1) * len(names), entries, role="dict")


def can_join_groups(groups: Sequence[GroupLinks]) -> bool:
    """Whether groups have so many sets of members that `joined_group_rows` pays, and fit in one table."""
    names = [each for _, each, _ in groups]
    return (
        len(names) >= _MANY_MEMBER_SETS
        and max(map(len, names)) < MANY_NAMES
        and len(set().union(*names)) <= MAX_JOINED_NAMES
    )


def joined_group_rows(groups: Sequence[GroupLinks], trail: Trail, follow: Follow) -> Table:
    """One table for groups whose members come and go. Each name is followed once, for all that have it."""
    count = len(trail.ancestors)
    # -1 where a group lacks the member.
    members: dict[str, Indices] = defaultdict(lambda: np.full(count, -1, np.int64))
    for rows, names, links in sorted(groups, key=lambda group: group[0][0]):
        for name, addresses in zip(names, links.T):
            members[name][rows] = addresses
    fields = {}
    for name, addresses in members.items():
        present, lacking = np.flatnonzero(addresses >= 0), np.flatnonzero(addresses < 0)
        values = follow(addresses[present], trail[present])
        fields[name] = in_row_order(
            count, [(present, values), (lacking, absent(len(lacking), Absence.NO_MEMBER))]
        )
    return Table(fields, count, "group")


def elements(
    contents: Contents,
    counts: Indices,
    size: int,
    trail: Trail,
    session: Session,
    decode: Callable[[Bytes, Trail], Column],
    has_references: bool,
    pointers: Pointers,
    cost: int = 1,
) -> Column:
    """The elements of some datasets, end to end: decoded now if the allowance permits, or as a stream.

    `cost` is how many bytes are read for each byte of an element, which makes the batches that much shorter.
    """
    total = contents.total // size if size else int(counts.sum())
    session.spend(contents.cost if size else total)

    stored = _Elements(contents, counts, size, trail, session, decode, has_references, pointers, cost)
    if trail.allowance.take(max(total, contents.total)):
        return stored.batch(0, total, contents.read(), trail)
    if not size:
        return stepwise(
            total, session.budget.batch, lambda start, stop: stored.batch(start, stop, contents.read(), trail)
        )
    return Stream(total, stored.read)


class _Elements(NamedTuple):
    """The arguments of `elements`. In closures that call each other, they would outlive their batch."""

    contents: Contents
    counts: Indices
    size: int
    trail: Trail
    session: Session
    decode: Callable[[Bytes, Trail], Column]
    has_references: bool
    pointers: Pointers
    cost: int

    def batch(self, start: int, stop: int, raw: Bytes, trail: Trail) -> Column:
        if self.has_references:
            which, own = Ranges(self.counts, self.counts).cut(start, stop)
            trail = trail[which].repeat(own.lengths)
        else:
            trail = trail.with_ancestors(np.empty((stop - start, 0), np.int64))
        return self.decode(raw.reshape(stop - start, self.size), trail)

    def read(self, start: int, stop: int) -> Iterator[Column]:
        size, trail, session = self.size, self.trail, self.session

        def job(low: int, high: int, read: Callable[[], Bytes]) -> tuple[Column, bool]:
            """One batch. If it shows the elements to be shuffled, all the remaining ones, and True."""
            first, raw = low // size, read().reshape(-1, size)
            if may_reorder(trail, session):
                pointer = shuffled_pointer(raw, stop - first, self.pointers, trail, session)
                if pointer is not None:
                    return self._shuffled(first, stop, pointer), True
            return self.batch(first, high // size, raw, trail.for_new_batch(session)), False

        jobs = (functools.partial(job, *each) for each in self._read_jobs(start, stop))
        # Bare references are decoded ahead when they are followed. Here that would only hold more of them.
        threads = 0 if self.has_references and size == 8 else session.budget.threads
        for column, is_rest in prefetch(jobs, threads):
            yield column
            if is_rest:
                break

    def _read_jobs(self, start: int, stop: int) -> Iterator[ReadJob]:
        step = max(1, self.session.budget.batch // (self.cost * self.size))
        return self.contents.read_jobs(start * self.size, stop * self.size, step * self.size)

    def _shuffled(self, start: int, stop: int, pointer: int) -> Stream:
        def decode_rows(rows: Indices, raw: Bytes) -> Column:
            owners = np.searchsorted(offsets_of(self.counts), start + rows, "right") - 1
            return self.decode(raw, self.trail[owners].for_new_batch(self.session))

        def read_range(first: int, end: int) -> Iterable[Column]:
            if end - first < stop - start:
                return self.read(start + first, start + end)
            stored = (raw().reshape(-1, self.size) for _, _, raw in self._read_jobs(start, stop))
            return reordered(stored, pointer, decode_rows, self.session)

        return Stream(stop - start, read_range, splittable=False)
