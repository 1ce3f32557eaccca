"""Choose from a census which objects are pooled. Nothing but the census decides."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reshape_store.sources.graph.census import Census, Flags, Site
from reshape_store.sources.graph.reading import FREE_BYTES, MAX_REPEATS, TREE_DEPTH

# A decoder counts neither the variable nor the innermost object, and it must have stopped for a census.
_MAX_HEIGHT = TREE_DEPTH + 2
# Once shared objects are pooled at all, that goes on until the rest is at most this many times its own size.
_SETTLED_REPEATS = 1.25
_REFERENCE_BYTES = 8


class Choice(NamedTuple):
    sites: Flags  # For each site, whether its targets are pooled.
    objects: Flags  # For each object, whether it is pooled.
    recursive: Flags  # For each object, whether it is pooled for its type, and not only because it is shared.


def choose(census: Census) -> Choice:
    chooser = _Chooser(census)
    chooser.pool_recursive_types()
    recursive = chooser.objects.copy()
    chooser.pool_alternatives()
    chooser.pool_shared_objects()
    return Choice(chooser.sites, chooser.objects, recursive)


class _Chooser:
    def __init__(self, census: Census) -> None:
        self._census = census
        self._can_pool = np.array([not site.is_part for site in census.sites], bool)
        self.sites = np.zeros(len(census.sites), bool)
        self.objects = np.zeros(len(census.addresses), bool)

    def pool_recursive_types(self) -> None:
        """Pool the structs on cycles of the type graph, and containers where those do not suffice."""
        census, types = self._census, self._census.types
        self.objects |= census.is_known
        known = np.flatnonzero(np.bincount(census.type_of[census.is_known])).tolist()
        known += [at for at, each in enumerate(types) if each.is_pooled]
        self._pool_types([*known, *(at for cycle in self._cycles() for at in cycle if types[at].is_struct)])
        self._pool_types(
            at
            for cycle in self._cycles()
            if any(types[each].holds_structs or types[each].is_struct for each in cycle)
            for at in cycle
        )
        if self._sites_to_cut() is not None:
            self._pool_types(at for cycle in self._cycles() for at in cycle)
        # What is still too deep has a type of its own at each level.
        while (sites := self._sites_to_cut()) is not None and sites.any():
            self._pool_sites(sites)

    def pool_alternatives(self) -> None:
        """In a graph, pool the structs of each field that has several types.

        Such a field is then one column of references, and not a union that has each type's arrays again.
        """
        if not self.objects.any():
            return
        census, structs = self._census, defaultdict(set)
        for site in census.sites:
            if census.types[site.target].is_struct and not site.is_part:
                structs[site.holder, site.field].add(site.target)
        chosen = [
            census.types[site.target].is_struct and len(structs[site.holder, site.field]) > 1
            for site in census.sites
        ]
        self._pool_sites(np.array(chosen, bool))

    def pool_shared_objects(self) -> None:
        """Pool the sites that save the most, if writing each use of each object would take much room."""
        census = self._census
        size, ends = int(census.sizes.sum()), census.addresses + census.sizes
        # A tree is stopped for a census by its span. Only for a graph is a census certain in any case.
        span = size if self.objects.any() else int(ends.max() - census.addresses[1:].min(initial=ends.max()))
        del ends
        limit: float = 2 * (MAX_REPEATS * span + FREE_BYTES)
        while True:
            expanded = self._expanded()
            if expanded[0] + expanded[self.objects].sum() <= limit:
                return
            edges = (self._can_pool & ~self.sites)[census.site_of]
            targets = census.targets[edges]
            repeated = 1 - 1 / np.bincount(targets)[targets]
            savings = np.bincount(
                census.site_of[edges], expanded[targets] * repeated - _REFERENCE_BYTES, len(self.sites)
            )
            if savings.max() <= 0:
                return
            self._pool_sites(savings >= savings.max() / 4)
            limit = _SETTLED_REPEATS * size

    def _pool_types(self, numbers: Iterable[int]) -> None:
        chosen, types = set(numbers), self._census.types
        # A container that is the variable itself can stay one, unless something else refers to it.
        sites = [
            site.target in chosen and (site.holder > 0 or types[site.target].is_struct)
            for site in self._census.sites
        ]
        self._pool_sites(np.array(sites, bool))

    def _pool_sites(self, sites: Flags) -> None:
        """Pool these sites, and any other with a pooled target, so that each column stays uniform."""
        census = self._census
        while (sites := sites & self._can_pool & ~self.sites).any():
            self.sites |= sites
            self.objects[census.targets[sites[census.site_of]]] = True
            sites[census.site_of[self.objects[census.targets]]] = True

    def _cycles(self) -> list[list[int]]:
        return _cycles([site for site, is_pooled in zip(self._census.sites, self.sites) if not is_pooled])

    def _sites_to_cut(self) -> Flags | None:
        """None, unless the objects that are not pooled form a cycle or a chain that is too long for a tree.

        Then, the sites that lie halfway up such chains.
        """
        census, edges = self._census, ~self.sites[self._census.site_of]
        holders, targets, site_of = census.holders[edges], census.targets[edges], census.site_of[edges]
        sites = np.zeros_like(self.sites)
        for height in range(_MAX_HEIGHT):
            is_holder = np.zeros(len(self.objects), bool)
            is_holder[holders] = True
            edges = is_holder[targets]
            if not edges.any():
                return None
            if height >= _MAX_HEIGHT // 2 and not sites.any():
                sites[site_of[~edges]] = True
                sites &= self._can_pool
            holders, targets, site_of = holders[edges], targets[edges], site_of[edges]
        return sites

    def _expanded(self) -> NDArray[np.float64]:
        """The size of each object together with a copy of all that it refers to and that is not pooled."""
        census, edges = self._census, ~self.sites[self._census.site_of]
        holders, targets = census.holders[edges], census.targets[edges]
        expanded = census.sizes.astype(float)
        added = expanded
        for _ in range(_MAX_HEIGHT):
            if not (edges := (added > 0)[targets]).any():
                break
            added = np.bincount(holders[edges], added[targets[edges]], len(expanded)).astype(
                float, copy=False
            )
            expanded += added
        return expanded


def _cycles(sites: list[Site]) -> list[list[int]]:
    """The strongly connected components of the type graph that have a cycle, by Kosaraju's algorithm."""
    forward: dict[int, set[int]] = defaultdict(set)
    backward: dict[int, set[int]] = defaultdict(set)
    for site in sites:
        forward[site.holder].add(site.target)
        backward[site.target].add(site.holder)
    seen: set[int] = set()
    order = [each for start in list(forward) for each in _postorder(start, forward, seen)]
    seen.clear()
    components = [_postorder(start, backward, seen) for start in reversed(order)]
    return [each for each in components if len(each) > 1 or (each and each[0] in forward[each[0]])]


def _postorder(start: int, edges: dict[int, set[int]], seen: set[int]) -> list[int]:
    """The nodes that `start` leads to and that are not `seen` yet, each after all that it leads to."""
    found, waiting = [], [(start, False)]
    while waiting:
        node, is_done = waiting.pop()
        if is_done:
            found.append(node)
        elif node not in seen:
            seen.add(node)
            waiting += [(node, True), *((each, False) for each in edges[node])]
    return found
