"""Find the other names under which excluded data would still be written."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from reshape_store.pipeline.patterns import Patterns, among, patterns_of, step
from reshape_store.sources.base import LinkGraph, has_wildcards

# Starts the name of a link that a store does not hold. No HDF5 name has it.
UNNAMED = "/"


@dataclass(eq=False)
class Aliases:
    """What must be left out of one object, by whichever path it is reached.

    Objects that lose the same parts share an instance, so that they can still be rows of one column.
    """

    # The members to leave out, apart from those that a pattern names.
    excluded: frozenset[str]
    # The patterns that lead into the object by any of its names.
    patterns: Patterns
    below: dict[str, "Aliases"] = field(default_factory=dict)


def find_aliases(graphs: Sequence[LinkGraph], exclude: Iterable[str]) -> tuple[Aliases | None, list[str]]:
    """What to leave out below the root, and the paths of the links among that which no pattern names."""
    patterns = patterns_of(exclude)
    found = [_aliases_in(shared_part(each), patterns) for each in graphs]
    roots = frozenset(root for root, _ in found if root)
    return _united(roots, {}) if roots else None, list(dict.fromkeys(p for _, paths in found for p in paths))


def shared_part(graph: LinkGraph) -> LinkGraph:
    """Only the links that lead, at any depth, to an object with several names. No others give aliases."""
    needed = _shared(graph)
    referrers = defaultdict(list)
    for group, links in graph.items():
        for link in links.values():
            if link.target in graph or link.target in needed:
                referrers[link.target].append(group)
    waiting = list(needed)
    while waiting:
        new = set(referrers[waiting.pop()]) - needed
        needed |= new
        waiting += new
    # A name such as `a[1]` keeps the equal pattern from matching `a1`.
    part = {
        group: {name: link for name, link in links.items() if link.target in needed or has_wildcards(name)}
        for group, links in graph.items()
        if group in needed
    }
    return {group: links for group, links in part.items() if links}


def _shared(graph: LinkGraph) -> set[int]:
    """The objects with several names. The root has one without any link."""
    counts = Counter(link.target for links in graph.values() for link in links.values())
    return {number for number, count in counts.items() if count > 1 or number == 0}


def _aliases_in(graph: LinkGraph, patterns: Patterns) -> tuple[Aliases | None, list[str]]:
    named, entering = _named(graph, patterns)
    owned = [graph[group][name].target for group, name in named if not graph[group][name].is_soft]
    objects = _contents(graph, owned, holders=_ancestors(graph, (group for group, _ in named)) - {*owned})
    excluded: dict[int, set[str]] = defaultdict(set)
    for group, links in graph.items():
        for name, link in links.items():
            if link.target in objects and (group, name) not in named:
                excluded[group].add(name)
    return _merged(graph, excluded, named, entering).get(0), _paths(graph, excluded, named)


def _united(parts: frozenset[Aliases], known: dict[frozenset[Aliases], Aliases]) -> Aliases:
    """Leave out what any of the parts does, each of which is for one of a store's sources."""
    if len(parts) == 1:
        return next(iter(parts))
    if parts not in known:
        known[parts] = Aliases(
            frozenset(name for each in parts for name in each.excluded),
            frozenset(pattern for each in parts for pattern in each.patterns),
        )
        for name in {name for each in parts for name in each.below}:
            below = frozenset(each.below[name] for each in parts if name in each.below)
            known[parts].below[name] = _united(below, known)
    return known[parts]


def _named(graph: LinkGraph, patterns: Patterns) -> tuple[set[tuple[int, str]], dict[int, Patterns]]:
    """The links at which patterns end, and the patterns that go on into each object with several names."""
    named: set[tuple[int, str]] = set()
    entering: dict[int, Patterns] = {}
    shared, waiting = _shared(graph), {(0, patterns)}
    while waiting:
        number, patterns = waiting.pop()
        if number in shared:
            entering[number] = entering.get(number, frozenset()) | patterns
        links = graph.get(number, {})
        patterns = among(patterns, links)
        for name, link in links.items():
            ended, going = step(patterns, name)
            if ended:
                named.add((number, name))
            elif going:
                waiting.add((link.target, going))
    return named, entering


def _ancestors(graph: LinkGraph, objects: Iterable[int]) -> set[int]:
    """The objects, and the groups on the shortest path of hard links to each."""
    parents, queue = {0: 0}, [0]
    for group in queue:
        for target, is_soft in graph.get(group, {}).values():
            if not is_soft and target not in parents:
                parents[target] = group
                queue.append(target)
    found = {0}
    for number in objects:
        while number not in found:
            found.add(number)
            number = parents.get(number, 0)
    return found


def _contents(graph: LinkGraph, objects: list[int], holders: set[int]) -> set[int]:
    """The objects and all that they hold. A link back up to one of their `holders` is not followed."""
    found, waiting = {0} | holders, list(objects)
    while waiting:
        if (number := waiting.pop()) not in found:
            found.add(number)
            waiting += [link.target for link in graph.get(number, {}).values() if not link.is_soft]
    return found - holders - {0}


def _merged(
    graph: LinkGraph,
    excluded: dict[int, set[str]],
    named: set[tuple[int, str]],
    entering: dict[int, Patterns],
) -> dict[int, Aliases]:
    """The Aliases of each affected object. Partition refinement merges equal ones despite cycles."""
    referrers = defaultdict(list)
    for group, links in graph.items():
        for name, link in links.items():
            if name not in excluded.get(group, ()) and (group, name) not in named:
                referrers[link.target].append((group, name))
    waiting = list({*excluded, *entering})
    below: dict[int, dict[str, int]] = {number: {} for number in waiting}
    while waiting:
        number = waiting.pop()
        for group, name in referrers[number]:
            if group not in below:
                waiting.append(group)
            below.setdefault(group, {})[name] = number
    own = {each: (frozenset(excluded.get(each, ())), entering.get(each, frozenset())) for each in below}
    classes, count = dict.fromkeys(below, 0), 0
    while True:
        seen: dict[Hashable, int] = {}
        classes = {
            number: seen.setdefault(
                (own[number], frozenset((name, classes[target]) for name, target in members.items())), number
            )
            for number, members in below.items()
        }
        if len(seen) == count:
            break
        count = len(seen)
    instances = {number: Aliases(*own[number]) for number in seen.values()}
    for number, instance in instances.items():
        instance.below = {name: instances[classes[target]] for name, target in below[number].items()}
    return {number: instances[first] for number, first in classes.items()}


def _paths(graph: LinkGraph, excluded: dict[int, set[str]], named: set[tuple[int, str]]) -> list[str]:
    found, prefixes, queue = [], {0: ""}, [0]
    for group in queue:
        for name, link in graph.get(group, {}).items():
            if (group, name) in named or name.startswith(UNNAMED):
                continue
            if name in excluded.get(group, ()):
                found.append(prefixes[group] + name)
            elif link.target in graph and link.target not in prefixes:
                prefixes[link.target] = f"{prefixes[group]}{name}/"
                queue.append(link.target)
    return found
