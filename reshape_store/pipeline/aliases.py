"""Find the other names under which excluded data would still be written."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from reshape_store.pipeline.patterns import Patterns, among, patterns_of, step
from reshape_store.sources.base import LinkGraph


@dataclass(eq=False)
class Aliases:
    """What must be left out of one object, by whichever path it is reached.

    Objects that lose the same parts share an instance, so that they can still be rows of one column.
    """

    # The members to leave out.
    excluded: frozenset[str]
    # The patterns that lead into a dataset's fields.
    fields: Patterns
    below: dict[str, "Aliases"] = field(default_factory=dict)


def find_aliases(graph: LinkGraph, exclude: Iterable[str]) -> tuple[Aliases | None, list[str]]:
    """What to leave out below the root, and the paths of the links among that which no pattern names."""
    named, fields = _named(graph, patterns_of(exclude))
    owned = [graph[group][name].target for group, name in named if not graph[group][name].is_soft]
    objects = _contents(graph, owned, holders=_ancestors(graph, (group for group, _ in named)) - {*owned})
    excluded: dict[int, set[str]] = defaultdict(set)
    for group, links in graph.items():
        for name, link in links.items():
            if link.target in objects or (group, name) in named:
                excluded[group].add(name)
    return _merged(graph, excluded, fields).get(0), _unnamed(graph, excluded, named)


def _named(graph: LinkGraph, patterns: Patterns) -> tuple[set[tuple[int, str]], dict[int, Patterns]]:
    """The links at which patterns end, and the patterns that go on into each dataset."""
    named: set[tuple[int, str]] = set()
    fields: dict[int, Patterns] = {}
    waiting = {(0, patterns)}
    while waiting:
        number, patterns = waiting.pop()
        if number not in graph:
            fields[number] = fields.get(number, frozenset()) | patterns
            continue
        patterns = among(patterns, graph[number])
        for name, link in graph[number].items():
            ended, going = step(patterns, name)
            if ended:
                named.add((number, name))
            elif going:
                waiting.add((link.target, going))
    return named, fields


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
    graph: LinkGraph, excluded: dict[int, set[str]], fields: dict[int, Patterns]
) -> dict[int, Aliases]:
    """The Aliases of each affected object. Partition refinement merges equal ones despite cycles."""
    referrers = defaultdict(list)
    for group, links in graph.items():
        for name, link in links.items():
            if name not in excluded.get(group, ()):
                referrers[link.target].append((group, name))
    waiting = list({*excluded, *fields})
    below: dict[int, dict[str, int]] = {number: {} for number in waiting}
    while waiting:
        number = waiting.pop()
        for group, name in referrers[number]:
            if group not in below:
                waiting.append(group)
            below.setdefault(group, {})[name] = number
    own = {each: (frozenset(excluded.get(each, ())), fields.get(each, frozenset())) for each in below}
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


def _unnamed(graph: LinkGraph, excluded: dict[int, set[str]], named: set[tuple[int, str]]) -> list[str]:
    found, prefixes, queue = [], {0: ""}, [0]
    for group in queue:
        for name, link in graph.get(group, {}).items():
            if name in excluded.get(group, ()):
                found += [] if (group, name) in named else [prefixes[group] + name]
            elif link.target in graph and link.target not in prefixes:
                prefixes[link.target] = f"{prefixes[group]}{name}/"
                queue.append(link.target)
    return found
