"""List the links that lead to objects with several names, in a file and in those that it links to."""

import itertools
from collections import defaultdict

import numpy as np

from reshape_store.errors import Error
from reshape_store.kernels.ranges import Indices, Ranges, distinct
from reshape_store.sources.base import LinkEdge, LinkGraph, has_wildcards
from reshape_store.sources.h5.fields import Symbolic
from reshape_store.sources.h5.links import Links
from reshape_store.sources.h5.paths import BrokenLinkError, Paths, Target

# An object's key is its address, with the number of its file above these bits.
_ADDRESS_BITS = 48


def link_graph(root: Paths) -> LinkGraph:
    """An external link counts as hard. Most links that lead to no such object are left out."""
    members = _Links(root).needed_members()
    graph: LinkGraph = {}
    waiting = [Target(root, root.h5file.root)]
    numbers = {waiting[0]: 0}
    for group in waiting:
        paths = group.paths
        for name, member in members.get((paths, group.address), ()):
            target = paths.target(group.address, name, member, itertools.count(1))
            if target not in numbers:
                numbers[target] = len(numbers)
                waiting.append(target)
            is_soft = isinstance(member, Symbolic) and (not member.file or target.paths is paths)
            graph.setdefault(numbers[group], {})[name] = LinkEdge(numbers[target], is_soft)
    return graph


class _Links:
    """Every link that leads somewhere, as arrays, since a file may have millions and few of them matter."""

    def __init__(self, root: Paths) -> None:
        self._files = [root]
        self._names: list[str] = []
        # The soft and external links, by their indices.
        self._symbolic: dict[int, Symbolic] = {}
        groups: list[Indices] = []
        targets: list[Indices] = []
        level, seen = np.array([root.h5file.root]), {root.h5file.root}
        while len(level):
            first = len(targets)
            for number in distinct(level >> _ADDRESS_BITS).tolist():
                addresses = level[level >> _ADDRESS_BITS == number] - (number << _ADDRESS_BITS)
                for owners, links in self._files[number].scan(addresses):
                    groups.append(owners + (number << _ADDRESS_BITS))
                    targets.append(self._add(number, owners, links))
            found = {key for each in targets[first:] for key in each.tolist()} - seen - {-1}
            seen |= found
            level = np.fromiter(found, np.int64, len(found))
        self._groups, self._targets = (np.concatenate([*each, level]) for each in (groups, targets))

    def _add(self, number: int, owners: Indices, links: Links) -> Indices:
        """Add a batch of one file's links, and return the keys of their targets, or -1 for none."""
        paths, addresses = self._files[number], links.addresses
        keys = np.where(addresses >> _ADDRESS_BITS, -1, addresses + (number << _ADDRESS_BITS))
        for at in np.flatnonzero(owners == paths.h5file.root).tolist() if paths.hidden else ():
            keys[at] = -1 if links.names[at] in paths.hidden else keys[at]
        for at in np.flatnonzero(addresses < 0).tolist():
            link = self._symbolic[len(self._names) + at] = links.symbolic[-1 - addresses[at]]
            try:
                target = paths.follow(int(owners[at]), link, itertools.count(1))
            except (Error, BrokenLinkError):
                continue  # It is reported later, if this link is selected.
            if target.paths not in self._files:
                self._files.append(target.paths)
            if not target.address >> _ADDRESS_BITS:
                keys[at] = target.address + (self._files.index(target.paths) << _ADDRESS_BITS)
        self._names += links.names
        return keys

    def needed_members(self) -> dict[tuple[Paths, int], list[tuple[str, int | Symbolic]]]:
        """The members of each group that lead, at any depth, to an object with several names."""
        order = np.argsort(self._targets)
        targets, is_needed = self._targets[order], np.zeros(len(order), bool)
        level = np.union1d(targets[1:][targets[1:] == targets[:-1]], [self._files[0].h5file.root])
        level = level[level >= 0]
        while len(level):
            starts = np.searchsorted(targets, level)
            links = order[Ranges(starts, np.searchsorted(targets, level, "right") - starts).indices()]
            level = distinct(self._groups[links[~is_needed[links]]])
            is_needed[links] = True
        # A name such as `a[1]` keeps the equal pattern from matching `a1`.
        is_needed |= np.fromiter(map(has_wildcards, self._names), bool, len(order)) & (self._targets >= 0)
        members, mask = defaultdict(list), (1 << _ADDRESS_BITS) - 1
        for at in np.flatnonzero(is_needed).tolist():
            group, member = self._groups.item(at), self._symbolic.get(at, self._targets.item(at) & mask)
            members[self._files[group >> _ADDRESS_BITS], group & mask].append((self._names[at], member))
        return members
